//! Finds the calls on `r` that a snippet plainly makes, so that a misspelt one fails the run before
//! any is sent. A call is not plain if the code might catch its failure, or looks before it calls.

use std::collections::HashSet;

use swc_common::{BytePos, Span, Spanned};
use swc_ecma_ast::{
    ArrowExpr, AwaitExpr, BindingIdent, CallExpr, Expr, ForOfStmt, Function, Ident, Lit,
    MemberExpr, MemberProp, Module, ReturnStmt, TryStmt,
};
use swc_ecma_visit::{Visit, VisitWith};

use crate::limits;

/// The methods of a promise, and of `Promise`, that can take a failure.
const CATCHERS: [&str; 3] = ["catch", "allSettled", "any"];

/// Each link of a chain is asked for its path, so without a bound the time would be quadratic.
const MAX_LINKS: usize = 16;

pub struct Site {
    pub path: Vec<String>,
    pub at: BytePos,
    /// It is in a function, or its promise is handed on, so a catch anywhere may take its failure.
    fails_elsewhere: bool,
}

/// There are none if the snippet has just one, which fails by itself soon enough.
pub fn plain(module: &Module) -> Vec<Site> {
    let mut search = Search::default();
    module.visit_with(&mut search);
    if search.seen < 2 || search.has_own_r || search.probed.contains(&None) {
        return Vec::new();
    }
    let Search {
        mut sites,
        probed,
        catches,
        ..
    } = search;
    let mut paths = HashSet::new();
    sites.retain(|site| !(catches && site.fails_elsewhere));
    sites.retain(|site| !probed.contains(&site.path.first().cloned()));
    sites.retain(|site| paths.insert(site.path.clone()));
    sites.truncate(limits::PLAIN_CALLS);
    sites
}

#[derive(Default)]
struct Search {
    sites: Vec<Site>,
    /// Also counts the calls that are not plain.
    seen: usize,
    /// The namespaces that are used as values. `None` is `r` itself.
    probed: HashSet<Option<String>>,
    /// The calls whose failure is thrown where they stand.
    awaited: HashSet<Span>,
    catches: bool,
    has_own_r: bool,
    is_caught: bool,
    is_in_function: bool,
    /// How many functions with a parameter `r` are around this node.
    shadows: usize,
}

pub fn name_of(member: &MemberExpr) -> Option<String> {
    match &member.prop {
        MemberProp::Ident(name) => Some(name.sym.to_string()),
        MemberProp::Computed(key) => match &*key.expr {
            Expr::Lit(Lit::Str(text)) => Some(text.value.to_string_lossy().into_owned()),
            _ => None,
        },
        MemberProp::PrivateName(_) => None,
    }
}

fn method_of(call: &CallExpr) -> String {
    let member = call.callee.as_expr().and_then(|callee| callee.as_member());
    member.and_then(name_of).unwrap_or_default()
}

fn is_r(ident: &Ident) -> bool {
    ident.sym == "r"
}

impl Search {
    /// The names after `r`, if the expression is nothing else.
    fn path_of(&self, expression: &Expr) -> Option<Vec<String>> {
        self.path_within(expression, MAX_LINKS)
    }

    fn path_within(&self, expression: &Expr, links: usize) -> Option<Vec<String>> {
        let links = links.checked_sub(1)?;
        match expression {
            Expr::Ident(ident) if is_r(ident) && self.shadows == 0 => Some(Vec::new()),
            Expr::Member(member) => {
                let mut path = self.path_within(&member.obj, links)?;
                path.push(name_of(member)?);
                Some(path)
            }
            Expr::Call(call) => self
                .path_within(call.callee.as_expr()?, links)
                .filter(|path| *path == ["project"]),
            _ => None,
        }
    }

    fn note(&mut self, path: Vec<String>, at: BytePos, call: &CallExpr) {
        self.seen += 1;
        if !self.is_caught {
            let fails_elsewhere = self.is_in_function || !self.awaited.contains(&call.span);
            self.sites.push(Site {
                path,
                at,
                fails_elsewhere,
            });
        }
    }

    fn note_awaited(&mut self, promise: &Expr) {
        let Some(call) = promise.unwrap_parens().as_call() else {
            return;
        };
        self.awaited.insert(call.span);
        let list = call.args.first().and_then(|first| first.expr.as_array());
        if let Some(list) = list.filter(|_| method_of(call) == "all") {
            for element in list.elems.iter().flatten() {
                self.note_awaited(&element.expr);
            }
        }
    }

    fn caught(&mut self, visit: impl FnOnce(&mut Self)) {
        self.catches = true;
        let was_caught = std::mem::replace(&mut self.is_caught, true);
        visit(self);
        self.is_caught = was_caught;
    }

    fn in_function(&mut self, shadows: bool, visit: impl FnOnce(&mut Self)) {
        let was_inside = std::mem::replace(&mut self.is_in_function, true);
        self.shadows += usize::from(shadows);
        visit(self);
        self.shadows -= usize::from(shadows);
        self.is_in_function = was_inside;
    }
}

impl Visit for Search {
    fn visit_expr(&mut self, node: &Expr) {
        match self.path_of(node).filter(|_| !node.is_call()) {
            Some(path) => drop(self.probed.insert(path.into_iter().next())),
            None => node.visit_children_with(self),
        }
    }

    fn visit_call_expr(&mut self, node: &CallExpr) {
        let callee = node.callee.as_expr();
        let Some(path) = callee.and_then(|callee| self.path_of(callee)) else {
            let method = method_of(node);
            return match CATCHERS.contains(&&*method) || (method == "then" && node.args.len() > 1) {
                true => self.caught(|search| node.visit_children_with(search)),
                false => node.visit_children_with(self),
            };
        };
        let paged = node.args.first().filter(|_| path == ["paginate"]);
        if let Some((path, first)) =
            paged.and_then(|first| Some((self.path_of(&first.expr)?, first)))
        {
            self.note(path, first.span_lo(), node);
            return node.args[1..].visit_with(self);
        }
        if path != ["project"] && path != ["paginate"] {
            self.note(path, node.span.lo, node);
        }
        node.args.visit_with(self);
    }

    fn visit_await_expr(&mut self, node: &AwaitExpr) {
        self.note_awaited(&node.arg);
        node.visit_children_with(self);
    }

    fn visit_for_of_stmt(&mut self, node: &ForOfStmt) {
        self.note_awaited(&node.right);
        node.visit_children_with(self);
    }

    fn visit_return_stmt(&mut self, node: &ReturnStmt) {
        if let Some(value) = &node.arg {
            self.note_awaited(value);
        }
        node.visit_children_with(self);
    }

    fn visit_try_stmt(&mut self, node: &TryStmt) {
        match node.handler {
            Some(_) => self.caught(|search| node.block.visit_with(search)),
            None => node.block.visit_with(self),
        }
        node.handler.visit_with(self);
        node.finalizer.visit_with(self);
    }

    fn visit_arrow_expr(&mut self, node: &ArrowExpr) {
        let shadows = node
            .params
            .iter()
            .filter_map(|one| one.as_ident())
            .any(|one| is_r(one));
        self.in_function(shadows, |search| node.visit_children_with(search));
    }

    fn visit_function(&mut self, node: &Function) {
        let shadows = node
            .params
            .iter()
            .filter_map(|one| one.pat.as_ident())
            .any(|one| is_r(one));
        self.in_function(shadows, |search| node.visit_children_with(search));
    }

    fn visit_binding_ident(&mut self, node: &BindingIdent) {
        self.has_own_r |= is_r(node) && self.shadows == 0;
    }

    /// Any other `r`, such as an import or a function of that name.
    fn visit_ident(&mut self, node: &Ident) {
        self.has_own_r |= is_r(node) && self.shadows == 0;
    }
}

#[cfg(test)]
mod tests {
    fn plain(code: &str) -> String {
        let calls = crate::compile::snippet(code).unwrap().calls;
        let paths: Vec<_> = calls.iter().map(|call| call.path.join(".")).collect();
        paths.join(" ")
    }

    #[test]
    fn a_call_is_plain_unless_the_code_probes_for_it_or_catches_it() {
        let cases = [
            ("if (x) r.b['c-d'](); r.a.w()", "a.w b.c-d"),
            (
                "for await (const x of r.paginate(r.b.list, {})) r.project(x).sql()",
                "a.w b.list project.sql",
            ),
            (
                "xs.map((x) => r.b.c(x)); xs.map((r) => r.name.trim())",
                "a.w b.c",
            ),
            ("try { r.b.c() } catch { await r.b.d() }", "a.w b.d"),
            ("const p = r.b.c(); await p.catch(f)", "a.w"),
            ("const p = r.b.c(); try { await p } catch {}", "a.w"),
            ("const ps = [r.b.c()]; await Promise.allSettled(ps)", "a.w"),
            ("const safe = (p) => p.catch(f); await safe(r.b.c())", "a.w"),
            ("const p = r.b.c(); await p", "a.w b.c"),
            (
                "p.catch(f); await Promise.all([r.b.c()]); return r.b.d()",
                "a.w b.c b.d",
            ),
            (
                "p.catch(f); for await (const x of r.paginate(r.b.c)) {}",
                "a.w b.c",
            ),
            (
                "r.b.c().then(f).catch(g); Promise.allSettled([r.b.d()]); r.b.e().then(f, g)",
                "a.w",
            ),
            ("const f = () => r.b.c(); try { f() } catch {}", "a.w"),
            ("if ('c' in r.b) r.b.c()", "a.w"),
            ("if (Object.keys(r).includes('b')) r.b.c()", ""),
            ("r.b.c?.(); r.a.x()", "a.w a.x"),
            ("{ const r = other; r.b.c() }", ""),
            ("", ""),
        ];
        for (code, wanted) in cases {
            assert_eq!(plain(&format!("await r.a.w(); {code}")), wanted, "{code}");
        }
    }
}
