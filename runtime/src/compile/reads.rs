//! Puts a probe beside each place where a snippet reads a field, for `js/misreads.js`.
//!
//! The read itself stays as it is. V8 quotes code in errors such as `page.items is not iterable`,
//! so the probe for a read that might be quoted waits for the nearest place that would not be.

mod paths;
mod probes;

use std::mem::{replace, take};

use paths::{Chain, OwnFields, Path};
use probes::Probes;
use swc_common::util::take::Take;
use swc_common::{EqIgnoreSpan, Mark};
use swc_ecma_ast::{
    ArrowExpr, AssignExpr, AwaitExpr, BinExpr, BinaryOp, Callee, Class, CondExpr, Expr,
    ExprOrSpread, ForHead, ForOfStmt, Function, Id, Ident, LabeledStmt, Module, NewExpr, OptCall,
    OptChainBase, OptChainExpr, Pat, Stmt, TaggedTpl, UnaryExpr, UnaryOp, UpdateExpr,
    VarDeclarator, YieldExpr,
};
use swc_ecma_visit::{VisitMut, VisitMutWith};

/// Returns the variables that the probes need.
pub fn watch(module: &mut Module, source: &str, unresolved: Mark) -> Vec<String> {
    let mut watcher = Watcher {
        probes: Probes::new(source, OwnFields::of(module)),
        unresolved,
        waiting: Vec::new(),
        is_quoted: false,
        fallback: None,
    };
    module.visit_mut_with(&mut watcher);
    watcher.probes.variables()
}

struct Watcher<'a> {
    probes: Probes<'a>,
    /// Marks a global.
    unresolved: Mark,
    waiting: Vec<Expr>,
    is_quoted: bool,
    /// Numbers the `a.x ?? a.y` around this node. If one of its reads finds a field, none is wrong.
    fallback: Option<u32>,
}

/// The operands of a run of `??` and `||`.
fn alternatives(mut node: &mut Expr) -> Vec<&mut Expr> {
    let mut operands = Vec::new();
    while is_fallback(node) {
        let Expr::Bin(pair) = node.unwrap_parens_mut() else {
            unreachable!("a fallback has two operands")
        };
        operands.push(&mut *pair.right);
        node = &mut pair.left;
    }
    operands.push(node);
    operands.reverse();
    operands
}

fn is_fallback(node: &Expr) -> bool {
    let pair = node.unwrap_parens().as_bin();
    pair.is_some_and(|pair| matches!(pair.op, BinaryOp::NullishCoalescing | BinaryOp::LogicalOr))
}

/// What a test looks at, as `a.x` in `!a.x`, `a.x !== undefined` and `Array.isArray(a.x)`.
fn subject_of(test: &Expr) -> &Expr {
    match test.unwrap_parens() {
        Expr::Unary(unary) => subject_of(&unary.arg),
        Expr::Bin(pair) => subject_of(&pair.left),
        Expr::Call(call) if call.args.len() == 1 => &call.args[0].expr,
        other => other,
    }
}

impl Watcher<'_> {
    fn quoted<T>(&mut self, is_quoted: bool, visit: impl FnOnce(&mut Self) -> T) -> T {
        let was_quoted = replace(&mut self.is_quoted, is_quoted);
        let result = visit(self);
        self.is_quoted = was_quoted;
        result
    }

    /// The probes that `visit` leaves waiting.
    fn gather(&mut self, visit: impl FnOnce(&mut Self)) -> Vec<Expr> {
        let outer = take(&mut self.waiting);
        visit(self);
        replace(&mut self.waiting, outer)
    }

    /// Puts the probes that `visit` leaves before `node`, if they may stand there.
    fn around(&mut self, node: &mut Expr, visit: impl FnOnce(&mut Self, &mut Expr)) {
        if self.is_quoted {
            return visit(self, node);
        }
        let waiting = self.gather(|watcher| visit(watcher, node));
        probes::precede(node, waiting);
    }

    /// Watches the fields that `node` reads, and then each of `onward` from its value.
    fn watch(&mut self, node: &mut Expr, onward: &[Path], fallback: Option<u32>) {
        let Chain { root, path } = Chain::of(node);
        let paths = onward.iter().map(|rest| [&path[..], rest].concat());
        let paths: Vec<Path> = paths.filter(|path| !path.is_empty()).collect();
        match root {
            Expr::Ident(name) if name.ctxt.outer() == self.unresolved => {}
            Expr::Ident(_) => self.wait_for(root, &paths, fallback),
            Expr::Await(wait) => {
                wait.visit_mut_with(self);
                self.probes.once_settled(&mut wait.arg, &paths, fallback);
            }
            _ => {
                let is_local = |name: &&Ident| name.ctxt.outer() != self.unresolved;
                if let Some(names) =
                    paths::variables_of(root).filter(|names| names.iter().all(is_local))
                {
                    self.waiting
                        .extend(self.probes.by_variable(names, fallback));
                }
                self.visit_inside(root);
                // A call around a link of `a?.b().c` would end that chain's short circuit.
                let may_be_data = matches!(root, Expr::Call(_) | Expr::Member(_) | Expr::Bin(_));
                if may_be_data && !self.is_quoted {
                    self.probes.in_passing(root, &paths, fallback);
                }
            }
        }
    }

    fn wait_for(&mut self, value: &Expr, paths: &[Path], fallback: Option<u32>) {
        let probes = self.probes.beside(value, paths, fallback);
        self.waiting.extend(probes);
    }

    fn visit_inside(&mut self, node: &mut Expr) {
        match is_fallback(node) {
            true => self.watch_alternatives(alternatives(node)),
            false => node.visit_mut_children_with(self),
        }
    }

    fn watch_alternatives(&mut self, operands: Vec<&mut Expr>) {
        let outer = self.fallback;
        let number = outer.unwrap_or_else(|| self.probes.next_number());
        let mut first: Option<Id> = None;
        for (at, operand) in operands.into_iter().enumerate() {
            let Chain { root, path } = Chain::of(operand);
            let variable = root.as_ident().map(|name| name.to_id());
            let is_same = variable.is_some() && variable == first;
            // `page.items ?? page` falls back on the object itself.
            let itself = (is_same && path.is_empty()).then(|| root.clone());
            // Only the first is sure to run, and another's variable may not be set yet.
            self.quoted(self.is_quoted && (at == 0 || is_same), |watcher| {
                watcher.around(operand, |watcher, operand| match itself {
                    Some(itself) => watcher.wait_for(&itself, &[Path::new()], Some(number)),
                    None => watcher.watch(operand, &[Path::new()], Some(number)),
                });
            });
            if !path.is_empty() {
                self.fallback = Some(number);
                first = first.or(variable);
            }
        }
        self.fallback = outer;
    }

    /// For a member that is called or written to. It has to stay a member, and is no read.
    fn watch_receiver(&mut self, member: &mut Expr) {
        self.quoted(true, |watcher| match paths::receiver(member) {
            Some(receiver) => receiver.visit_mut_with(watcher),
            None => member.visit_mut_with(watcher),
        });
    }

    fn in_function(&mut self, visit: impl FnOnce(&mut Self)) {
        let fallback = self.fallback.take();
        self.quoted(false, visit);
        self.fallback = fallback;
    }

    /// The probes for the patterns among a function's parameters.
    fn for_parameters<'p>(
        &mut self,
        parameters: impl Iterator<Item = &'p Pat>,
        argument: impl Fn(usize) -> Expr,
    ) -> Vec<Expr> {
        let patterns = parameters.map(paths::in_pattern).enumerate();
        let patterns = patterns.filter(|(_, paths)| !paths.is_empty());
        patterns
            .flat_map(|(at, paths)| self.probes.beside(&argument(at), &paths, None))
            .collect()
    }
}

impl VisitMut for Watcher<'_> {
    fn visit_mut_expr(&mut self, node: &mut Expr) {
        self.around(node, |watcher, node| {
            watcher.watch(node, &[Path::new()], watcher.fallback);
        });
    }

    fn visit_mut_stmt(&mut self, node: &mut Stmt) {
        let visit = |watcher: &mut Self| node.visit_mut_children_with(watcher);
        let waiting = self.quoted(false, |watcher| watcher.gather(visit));
        if !waiting.is_empty() {
            *node = probes::block([probes::statement(waiting), node.take()]);
        }
    }

    /// Nothing may come between a label and its loop.
    fn visit_mut_labeled_stmt(&mut self, node: &mut LabeledStmt) {
        node.body.visit_mut_children_with(self);
    }

    fn visit_mut_for_of_stmt(&mut self, node: &mut ForOfStmt) {
        self.quoted(true, |watcher| node.right.visit_mut_with(watcher));
        node.body.visit_mut_with(self);
        if let ForHead::VarDecl(head) = &mut node.left
            && let [item] = &head.decls[..]
        {
            let paths = paths::in_pattern(&item.name);
            let probes = self.probes.beside(&probes::item().into(), &paths, None);
            probes::unpack_in_body(head, &mut node.body, probes);
        }
    }

    fn visit_mut_var_declarators(&mut self, nodes: &mut Vec<VarDeclarator>) {
        for mut node in take(nodes) {
            match &mut node.init {
                Some(value) if !node.name.is_ident() => {
                    let mut paths = paths::in_pattern(&node.name);
                    if paths.is_empty() {
                        paths.push(Path::new());
                    }
                    let visit = |watcher: &mut Self| watcher.watch(value, &paths, None);
                    let waiting = self.quoted(true, |watcher| watcher.gather(visit));
                    nodes.extend(probes::declarator(waiting));
                }
                value => value.visit_mut_with(self),
            }
            nodes.push(node);
        }
    }

    fn visit_mut_function(&mut self, node: &mut Function) {
        self.in_function(|watcher| node.body.visit_mut_with(watcher));
        let parameters = node.params.iter().map(|parameter| &parameter.pat);
        let probes = self.for_parameters(parameters, probes::from_arguments);
        probes::begin_function(node, probes);
    }

    fn visit_mut_arrow_expr(&mut self, node: &mut ArrowExpr) {
        self.in_function(|watcher| node.body.visit_mut_with(watcher));
        let probes = self.for_parameters(node.params.iter(), |at| probes::argument(at).into());
        probes::begin_arrow(node, probes);
    }

    fn visit_mut_class(&mut self, node: &mut Class) {
        self.in_function(|watcher| node.body.visit_mut_with(watcher));
    }

    fn visit_mut_cond_expr(&mut self, node: &mut CondExpr) {
        let subject = subject_of(&node.test);
        let is_chosen = |branch: &Expr| branch.unwrap_parens().eq_ignore_span(subject);
        let falls_back = !subject.is_ident() && (is_chosen(&node.cons) || is_chosen(&node.alt));
        let mut branches = vec![&mut *node.cons, &mut *node.alt];
        self.quoted(false, |watcher| {
            if !falls_back {
                node.test.visit_mut_with(watcher);
                return branches
                    .iter_mut()
                    .for_each(|one| one.visit_mut_with(watcher));
            }
            let outer = watcher.fallback;
            watcher.fallback = outer.or_else(|| Some(watcher.probes.next_number()));
            node.test.visit_mut_with(watcher);
            watcher.watch_alternatives(branches);
            watcher.fallback = outer;
        });
    }

    fn visit_mut_bin_expr(&mut self, node: &mut BinExpr) {
        node.left.visit_mut_with(self);
        let is_quoted = self.is_quoted && !node.op.may_short_circuit();
        self.quoted(is_quoted, |watcher| node.right.visit_mut_with(watcher));
    }

    fn visit_mut_callee(&mut self, node: &mut Callee) {
        if let Callee::Expr(callee) = node {
            self.watch_receiver(callee);
        }
    }

    fn visit_mut_opt_chain_expr(&mut self, node: &mut OptChainExpr) {
        self.quoted(true, |watcher| match &mut *node.base {
            // A probe for the key of `a?.[b.c]` would read `b` even where the chain does not.
            OptChainBase::Member(member) => member.obj.visit_mut_with(watcher),
            OptChainBase::Call(call) => call.visit_mut_with(watcher),
        });
    }

    fn visit_mut_opt_call(&mut self, node: &mut OptCall) {
        self.watch_receiver(&mut node.callee);
        node.args.visit_mut_with(self);
    }

    fn visit_mut_new_expr(&mut self, node: &mut NewExpr) {
        self.watch_receiver(&mut node.callee);
        node.args.visit_mut_with(self);
    }

    fn visit_mut_tagged_tpl(&mut self, node: &mut TaggedTpl) {
        self.watch_receiver(&mut node.tag);
        node.tpl.visit_mut_with(self);
    }

    fn visit_mut_expr_or_spread(&mut self, node: &mut ExprOrSpread) {
        self.quoted(node.spread.is_some(), |watcher| {
            node.expr.visit_mut_with(watcher);
        });
    }

    fn visit_mut_await_expr(&mut self, node: &mut AwaitExpr) {
        self.quoted(false, |watcher| node.arg.visit_mut_with(watcher));
    }

    /// V8 quotes what is around a `yield*` too.
    fn visit_mut_yield_expr(&mut self, node: &mut YieldExpr) {
        if !node.delegate {
            self.quoted(false, |watcher| node.arg.visit_mut_with(watcher));
        }
    }

    fn visit_mut_assign_expr(&mut self, node: &mut AssignExpr) {
        if let Some(target) = node.left.as_mut_simple() {
            target.visit_mut_with(self);
        }
        // `sum.cents += order.cents` sets a field of one object, and still reads another's.
        let target = node.left.as_simple().and_then(|target| target.as_member());
        let own = target
            .and_then(paths::field_of)
            .and_then(|name| self.probes.own.assigned.take(&name));
        self.quoted(node.left.is_pat(), |watcher| {
            node.right.visit_mut_with(watcher);
        });
        self.probes.own.assigned.extend(own);
    }

    fn visit_mut_update_expr(&mut self, node: &mut UpdateExpr) {
        self.watch_receiver(&mut node.arg);
    }

    fn visit_mut_unary_expr(&mut self, node: &mut UnaryExpr) {
        match node.op {
            UnaryOp::Delete => self.watch_receiver(&mut node.arg),
            _ => node.arg.visit_mut_with(self),
        }
    }

    /// A pattern's members are written to.
    fn visit_mut_pat(&mut self, _: &mut Pat) {}
}
