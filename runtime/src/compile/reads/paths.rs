//! Which fields a piece of code names.

use std::collections::{BTreeSet, HashSet};

use swc_common::{BytePos, Spanned};
use swc_ecma_ast::{
    Expr, Ident, Lit, MemberExpr, MemberProp, Module, ObjectPatProp, OptChainBase, Pat, Prop,
    PropName, SimpleAssignTarget, Str, UnaryExpr, UnaryOp, UpdateExpr,
};
use swc_ecma_visit::{Visit, VisitWith};

const MOST_NAMES: usize = 64;
const NAME_BYTES: usize = 48;

#[derive(Clone, serde::Serialize)]
#[serde(untagged)]
pub enum Key {
    Field(String),
    Index(usize),
}

#[derive(Clone)]
pub struct Step {
    pub key: Key,
    pub at: BytePos,
}

pub type Path = Vec<Step>;

/// An expression as a value and the keys that are read from it, as far as the code spells them.
pub struct Chain<'a> {
    pub root: &'a mut Expr,
    pub path: Path,
}

fn member(node: &Expr) -> Option<&MemberExpr> {
    match node {
        Expr::OptChain(chain) => chain.base.as_member(),
        other => other.as_member(),
    }
}

/// The `a` of `a.b` or `a?.[b]`.
fn object_of(node: &mut Expr) -> Option<&mut Expr> {
    match node {
        Expr::Member(member) => Some(&mut member.obj),
        Expr::OptChain(chain) => match &mut *chain.base {
            OptChainBase::Member(member) => Some(&mut member.obj),
            OptChainBase::Call(_) => None,
        },
        _ => None,
    }
}

fn step_of(member: &MemberExpr) -> Option<Step> {
    let key = match &member.prop {
        MemberProp::Ident(name) => Key::Field(name.sym.to_string()),
        MemberProp::Computed(key) => match key.expr.as_lit()? {
            Lit::Str(text) => Key::Field(text.value.as_str()?.to_owned()),
            Lit::Num(number) if number.value.fract() == 0.0 => Key::Index(number.value as usize),
            _ => return None,
        },
        MemberProp::PrivateName(_) => return None,
    };
    let at = member.prop.span_lo();
    Some(Step { key, at })
}

/// The `b` of `a.b` or `a["b"]`.
pub fn field_of(member: &MemberExpr) -> Option<String> {
    match step_of(member)?.key {
        Key::Field(name) => Some(name),
        Key::Index(_) => None,
    }
}

/// The `a` and the `b` of `a[b]`.
pub fn variables_of(node: &Expr) -> Option<[&Ident; 2]> {
    let member = node.as_member()?;
    Some([
        member.obj.as_ident()?,
        member.prop.as_computed()?.expr.as_ident()?,
    ])
}

/// The `a` of `a.b`, if `b` is spelt out.
pub fn receiver(node: &mut Expr) -> Option<&mut Expr> {
    let node = node.unwrap_parens_mut();
    member(node).and_then(step_of)?;
    object_of(node)
}

impl<'a> Chain<'a> {
    pub fn of(node: &'a mut Expr) -> Self {
        let mut root = node.unwrap_parens_mut();
        let mut path = Path::new();
        while let Some(step) = member(root).and_then(step_of) {
            path.push(step);
            let object = object_of(root).expect("a member has an object");
            root = object.unwrap_parens_mut();
        }
        path.reverse();
        Self { root, path }
    }
}

fn spelling(key: &PropName) -> Option<&str> {
    match key {
        PropName::Ident(name) => Some(&name.sym),
        PropName::Str(text) => text.value.as_str(),
        _ => None,
    }
}

/// What a pattern reads from its value.
pub fn in_pattern(pattern: &Pat) -> Vec<Path> {
    let below = |key: Key, at: BytePos, inner: Option<&Pat>| {
        let mut paths = inner.map(in_pattern).unwrap_or_default();
        if paths.is_empty() && matches!(key, Key::Field(_)) {
            paths.push(Path::new());
        }
        let step = Step { key, at };
        for path in &mut paths {
            path.insert(0, step.clone());
        }
        paths
    };
    let in_property = |property: &ObjectPatProp| {
        let (name, inner) = match property {
            ObjectPatProp::Assign(short) => (&*short.key.sym, None),
            ObjectPatProp::KeyValue(pair) => (spelling(&pair.key)?, Some(&*pair.value)),
            ObjectPatProp::Rest(_) => return None,
        };
        let key = Key::Field(name.to_owned());
        Some(below(key, property.span_lo(), inner))
    };
    match pattern {
        Pat::Assign(defaulted) => in_pattern(&defaulted.left),
        Pat::Object(object) => object
            .props
            .iter()
            .filter_map(in_property)
            .flatten()
            .collect(),
        Pat::Array(array) => {
            let items = array.elems.iter().enumerate();
            items
                .flat_map(|(at, item)| below(Key::Index(at), array.span.lo, item.as_ref()))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The fields that the code makes itself, on any object.
#[derive(Default)]
pub struct OwnFields {
    /// Set or deleted.
    pub assigned: HashSet<String>,
    /// Given in an object literal, which may extend a copy of a reply's object.
    pub built: HashSet<String>,
    /// Texts that could be the name of a field, as in `groupBy(rows, "state")`.
    pub names: BTreeSet<String>,
}

impl OwnFields {
    pub fn of(module: &Module) -> Self {
        let mut fields = Self::default();
        module.visit_with(&mut fields);
        fields
    }

    fn note(&mut self, target: Option<&MemberExpr>) {
        self.assigned.extend(target.and_then(field_of));
    }
}

impl Visit for OwnFields {
    fn visit_str(&mut self, node: &Str) {
        let is_name = |text: &&str| {
            let is_word = text.chars().all(|c| c.is_alphanumeric() || c == '_');
            is_word && (1..=NAME_BYTES).contains(&text.len()) && self.names.len() < MOST_NAMES
        };
        self.names
            .extend(node.value.as_str().filter(is_name).map(str::to_owned));
    }

    fn visit_prop(&mut self, node: &Prop) {
        let name = match node {
            Prop::Shorthand(name) => Some(&*name.sym),
            Prop::KeyValue(pair) => spelling(&pair.key).filter(|name| {
                // `{ state: order.state }` only hands on what it reads.
                member(&pair.value).and_then(field_of).as_deref() != Some(name)
            }),
            _ => None,
        };
        self.built.extend(name.map(str::to_owned));
        node.visit_children_with(self);
    }

    fn visit_simple_assign_target(&mut self, node: &SimpleAssignTarget) {
        self.note(node.as_member());
        node.visit_children_with(self);
    }

    fn visit_update_expr(&mut self, node: &UpdateExpr) {
        self.note(member(&node.arg));
        node.visit_children_with(self);
    }

    fn visit_unary_expr(&mut self, node: &UnaryExpr) {
        self.note(member(&node.arg).filter(|_| node.op == UnaryOp::Delete));
        node.visit_children_with(self);
    }
}
