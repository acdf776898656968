//! The code of a probe, and of the places that hold one. `PROBES` in `js/misreads.js` takes each
//! out again when a function is turned into text.

use serde::Serialize;
use swc_common::util::take::Take;
use swc_common::{BytePos, DUMMY_SP};
use swc_ecma_ast::{
    ArrowExpr, AssignExpr, AssignOp, AssignPat, BlockStmt, CallExpr, Callee, ComputedPropName,
    Expr, ExprOrSpread, ExprStmt, Function, Ident, MemberExpr, MemberProp, ObjectPat, Pat, RestPat,
    SeqExpr, Stmt, Str, VarDecl, VarDeclarator,
};

use super::paths::{Key, OwnFields, Path};
use crate::compile::FIRST_BYTE;
use crate::compile::shape::ENTRY;
use crate::limits;

const MOST_STEPS: usize = 12;

/// As `Site` in `js/misreads.js`.
#[derive(Serialize)]
struct Site<'a> {
    number: u32,
    path: Vec<&'a Key>,
    line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    built: Vec<&'a String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<&'a String>,
}

pub struct Probes<'a> {
    source: &'a str,
    /// Where each line ends. It is filled for the first probe.
    line_ends: Vec<usize>,
    pub own: OwnFields,
    numbers: u32,
    sites: usize,
}

fn name(text: &str) -> Ident {
    Ident::new_no_ctxt(text.into(), DUMMY_SP)
}

/// It is true once its probe has seen enough, so that a loop pays for just one look.
fn flag(site: usize) -> String {
    format!("$runcell_{site}")
}

fn call(callee: Expr, args: Vec<ExprOrSpread>) -> Expr {
    Expr::Call(CallExpr {
        callee: Callee::Expr(callee.into()),
        args,
        ..CallExpr::default()
    })
}

fn probe(method: &str, site: Str, values: impl IntoIterator<Item = Expr>) -> Expr {
    let callee = MemberExpr {
        span: DUMMY_SP,
        obj: name(ENTRY).into(),
        prop: MemberProp::Ident(name(method).into()),
    };
    let arguments = [site.into()].into_iter().chain(values);
    call(callee.into(), arguments.map(Into::into).collect())
}

impl Site<'_> {
    fn literal(&self) -> Option<Str> {
        let json = serde_json::to_string(self).ok()?;
        Some(Str {
            span: DUMMY_SP,
            raw: Some(serde_json::to_string(&json).ok()?.into()),
            value: json.into(),
        })
    }
}

impl<'a> Probes<'a> {
    pub fn new(source: &'a str, own: OwnFields) -> Self {
        Self {
            source,
            line_ends: Vec::new(),
            own,
            numbers: 0,
            sites: 0,
        }
    }

    pub fn variables(&self) -> Vec<String> {
        (1..=self.sites).map(flag).collect()
    }

    pub fn next_number(&mut self) -> u32 {
        self.numbers += 1;
        self.numbers
    }

    fn line_of(&mut self, at: BytePos) -> usize {
        if self.line_ends.is_empty() {
            let ends = memchr::memchr_iter(b'\n', self.source.as_bytes());
            self.line_ends = ends.chain([self.source.len()]).collect();
        }
        let offset = at.0.saturating_sub(FIRST_BYTE.0) as usize;
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    /// `None` if there is nothing to watch.
    fn site(&mut self, path: &Path, fallback: Option<u32>) -> Option<Str> {
        let is_own =
            |key: &Key| matches!(key, Key::Field(name) if self.own.assigned.contains(name));
        let keys = path.iter().map(|step| &step.key).take(MOST_STEPS);
        let keys: Vec<&Key> = keys.take_while(|key| !is_own(key)).collect();
        let names_a_field = keys.iter().any(|key| matches!(key, Key::Field(_)));
        if self.sites >= limits::WATCHED_READS || !(names_a_field || fallback.is_some()) {
            return None;
        }
        self.sites += 1;
        let line = self.line_of(path.last().map_or(FIRST_BYTE, |step| step.at));
        let number = self.next_number();
        let built = keys.iter().filter_map(|key| match key {
            Key::Field(name) => self.own.built.get(name),
            Key::Index(_) => None,
        });
        let site = Site {
            number,
            line,
            fallback,
            built: built.collect(),
            path: keys,
            keys: Vec::new(),
        };
        site.literal()
    }

    /// `flag ||= look(site, values)`, for the latest site.
    fn look(&self, site: Str, values: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::Assign(AssignExpr {
            span: DUMMY_SP,
            op: AssignOp::OrAssign,
            left: name(&flag(self.sites)).into(),
            right: probe("look", site, values).into(),
        })
    }

    /// Probes for a value that can be named again.
    pub fn beside(&mut self, value: &Expr, paths: &[Path], fallback: Option<u32>) -> Vec<Expr> {
        let look = |path| {
            let site = self.site(path, fallback)?;
            Some(self.look(site, [value.clone()]))
        };
        paths.iter().filter_map(look).collect()
    }

    /// A probe for `object[key]`.
    pub fn by_variable(
        &mut self,
        [object, key]: [&Ident; 2],
        fallback: Option<u32>,
    ) -> Option<Expr> {
        if self.sites >= limits::WATCHED_READS {
            return None;
        }
        let line = self.line_of(key.span.lo);
        let number = self.next_number();
        let OwnFields {
            assigned,
            built,
            names,
        } = &self.own;
        let keys = Vec::from_iter(names.iter().filter(|name| !assigned.contains(*name)));
        if keys.is_empty() {
            return None;
        }
        let site = Site {
            number,
            line,
            fallback,
            built: keys.iter().filter_map(|name| built.get(*name)).collect(),
            path: Vec::new(),
            keys,
        };
        let site = site.literal()?;
        self.sites += 1;
        Some(self.look(site, [object.clone().into(), key.clone().into()]))
    }

    /// Has a value pass through its probes.
    pub fn in_passing(&mut self, value: &mut Expr, paths: &[Path], fallback: Option<u32>) {
        self.wrap("pass", value, paths, fallback);
    }

    /// Has a promise pass through probes that look at its value.
    pub fn once_settled(&mut self, promise: &mut Expr, paths: &[Path], fallback: Option<u32>) {
        self.wrap("follow", promise, paths, fallback);
    }

    fn wrap(&mut self, method: &str, value: &mut Expr, paths: &[Path], fallback: Option<u32>) {
        for site in paths.iter().filter_map(|path| self.site(path, fallback)) {
            *value = probe(method, site, [value.take()]);
        }
    }
}

/// `(probes, node)`
pub fn precede(node: &mut Expr, probes: Vec<Expr>) {
    if !probes.is_empty() {
        let exprs = probes.into_iter().chain([node.take()]).map(Box::new);
        *node = Expr::Seq(SeqExpr {
            span: DUMMY_SP,
            exprs: exprs.collect(),
        });
    }
}

/// `(probes, 0)`
fn then_zero(probes: Vec<Expr>) -> Box<Expr> {
    let mut zero = Expr::from(0.0);
    precede(&mut zero, probes);
    zero.into()
}

pub fn statement(probes: Vec<Expr>) -> Stmt {
    Stmt::Expr(ExprStmt {
        span: DUMMY_SP,
        expr: then_zero(probes),
    })
}

pub fn block(statements: impl Into<Vec<Stmt>>) -> Stmt {
    Stmt::Block(BlockStmt {
        stmts: statements.into(),
        ..BlockStmt::default()
    })
}

/// `{} = (probes, 0)`, which can stand between any two variables that are declared.
pub fn declarator(probes: Vec<Expr>) -> Option<VarDeclarator> {
    let nothing = ObjectPat {
        span: DUMMY_SP,
        props: Vec::new(),
        optional: false,
        type_ann: None,
    };
    (!probes.is_empty()).then(|| VarDeclarator {
        span: DUMMY_SP,
        name: nothing.into(),
        init: Some(then_zero(probes)),
        definite: false,
    })
}

pub fn item() -> Ident {
    name("$runcell_item")
}

/// `for (const pattern of …) body` becomes `for (const item of …) { probes; const pattern = item; body }`.
pub fn unpack_in_body(head: &mut VarDecl, body: &mut Stmt, probes: Vec<Expr>) {
    if probes.is_empty() {
        return;
    }
    let mut unpacking = head.clone();
    unpacking.decls[0].init = Some(item().into());
    head.decls[0].name = item().into();
    *body = block([statement(probes), unpacking.into(), body.take()]);
}

/// `arguments[at]`
pub fn from_arguments(at: usize) -> Expr {
    let index = ComputedPropName {
        span: DUMMY_SP,
        expr: at.into(),
    };
    Expr::Member(MemberExpr {
        span: DUMMY_SP,
        obj: name("arguments").into(),
        prop: index.into(),
    })
}

/// A function with a pattern among its parameters can have no directive, so the probes come first.
pub fn begin_function(function: &mut Function, probes: Vec<Expr>) {
    if let Some(body) = function.body.as_mut().filter(|_| !probes.is_empty()) {
        body.stmts.insert(0, statement(probes));
    }
}

pub fn argument(at: usize) -> Ident {
    name(&format!("$runcell_argument_{at}"))
}

/// An arrow has no `arguments`, so one of the same length takes them and hands them on.
pub fn begin_arrow(arrow: &mut ArrowExpr, probes: Vec<Expr>) {
    if probes.is_empty() {
        return;
    }
    let parameters = || arrow.params.iter().enumerate();
    let taken = |(at, pattern): (usize, &Pat)| match pattern {
        Pat::Assign(_) => Pat::Assign(AssignPat {
            span: DUMMY_SP,
            left: argument(at).into(),
            right: Expr::undefined(DUMMY_SP),
        }),
        Pat::Rest(rest) => Pat::Rest(RestPat {
            arg: argument(at).into(),
            ..rest.clone()
        }),
        _ => argument(at).into(),
    };
    let handed = |(at, pattern): (usize, &Pat)| ExprOrSpread {
        spread: pattern.is_rest().then_some(DUMMY_SP),
        expr: argument(at).into(),
    };
    let params = parameters().map(taken).collect();
    let args = parameters().map(handed).collect();
    let mut body = call(std::mem::take(arrow).into(), args);
    precede(&mut body, probes);
    *arrow = ArrowExpr {
        params,
        body: Box::new(body.into()),
        ..ArrowExpr::default()
    };
}
