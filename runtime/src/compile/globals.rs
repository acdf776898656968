//! Finds what a module takes from the global `r`.

use std::collections::BTreeSet;

use swc_common::Mark;
use swc_ecma_ast::{Expr, MemberExpr, Module, ObjectPatProp, Pat, VarDeclarator};
use swc_ecma_visit::{Visit, VisitWith};

use super::calls::name_of;

struct Search {
    unresolved: Mark,
    names: BTreeSet<String>,
}

/// `module` has been through the resolver, so that another variable named `r` does not count.
pub fn members_of_r(module: &Module, unresolved: Mark) -> BTreeSet<String> {
    let mut search = Search {
        unresolved,
        names: BTreeSet::new(),
    };
    module.visit_with(&mut search);
    search.names
}

impl Search {
    fn is_r(&self, node: &Expr) -> bool {
        let name = node.unwrap_parens().as_ident();
        name.is_some_and(|name| name.sym == "r" && name.ctxt.outer() == self.unresolved)
    }
}

impl Visit for Search {
    fn visit_member_expr(&mut self, node: &MemberExpr) {
        if self.is_r(&node.obj) {
            self.names.extend(name_of(node));
        }
        node.visit_children_with(self);
    }

    fn visit_var_declarator(&mut self, node: &VarDeclarator) {
        if let Pat::Object(pattern) = &node.name
            && node.init.as_deref().is_some_and(|value| self.is_r(value))
        {
            let name = |property: &ObjectPatProp| match property {
                ObjectPatProp::Assign(short) => Some(short.key.sym.to_string()),
                ObjectPatProp::KeyValue(pair) => Some(pair.key.as_ident()?.sym.to_string()),
                ObjectPatProp::Rest(_) => None,
            };
            self.names.extend(pattern.props.iter().filter_map(name));
        }
        node.visit_children_with(self);
    }
}
