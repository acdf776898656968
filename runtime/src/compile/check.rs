//! Refuses what parses but may not run: what only a module can do, impossible assignments, and brackets nested past
//! the limit.

use swc_common::{BytePos, Span, Spanned};
use swc_ecma_ast::{
    ArrayLit, ArrayPat, BlockStmt, ComputedPropName, ExportAll, Expr, ExprOrSpread, FunctionBody,
    ImportDecl, MetaPropExpr, MetaPropKind, Module, NamedExport, ObjectLit, ObjectPat, ParenExpr,
    SimpleAssignTarget, Tpl, TsAsExpr, TsInstantiation, TsNonNullExpr, TsSatisfiesExpr,
    TsTypeAssertion,
};
use swc_ecma_visit::{Visit, VisitWith};

use super::too_deep;
use crate::builtins::{self, Builtin};
use crate::{Fault, limits};

pub fn snippet(module: &Module) -> Result<(), (BytePos, Fault)> {
    Check::default().run(module)
}

pub fn module(module: &Module) -> Result<(), (BytePos, Fault)> {
    Check {
        is_module: true,
        ..Check::default()
    }
    .run(module)
}

#[derive(Default)]
struct Check {
    is_module: bool,
    depth: usize,
    refusal: Option<(BytePos, Fault)>,
}

impl Check {
    fn run(mut self, module: &Module) -> Result<(), (BytePos, Fault)> {
        module.visit_with(&mut self);
        self.refusal.map_or(Ok(()), Err)
    }

    fn nested(&mut self, span: Span, inside: impl FnOnce(&mut Self)) {
        if self.depth == limits::NESTING {
            self.refusal.get_or_insert_with(|| (span.lo, too_deep()));
            return;
        }
        self.depth += 1;
        inside(self);
        self.depth -= 1;
    }

    fn only_in_module(&mut self, span: Span) {
        if !self.is_module {
            let message =
                "A snippet is no module: it has no `import.meta`, and cannot export from another.";
            self.refusal
                .get_or_insert_with(|| (span.lo, Fault::syntax(message)));
        }
    }
}

macro_rules! brackets {
    ($($method:ident: $node:ty),*) => {$(
        fn $method(&mut self, node: &$node) {
            self.nested(node.span(), |check| node.visit_children_with(check));
        }
    )*};
}

impl Visit for Check {
    brackets!(
        visit_paren_expr: ParenExpr, visit_array_lit: ArrayLit, visit_object_lit: ObjectLit,
        visit_array_pat: ArrayPat, visit_object_pat: ObjectPat, visit_block_stmt: BlockStmt,
        visit_function_body: FunctionBody, visit_computed_prop_name: ComputedPropName, visit_tpl: Tpl
    );

    fn visit_expr_or_spreads(&mut self, arguments: &[ExprOrSpread]) {
        if let Some(first) = arguments.first() {
            self.nested(first.span(), |check| arguments.visit_children_with(check));
        }
    }

    /// The parser lets any expression stand inside a cast, and the pass that strips types panics on
    /// most.
    fn visit_simple_assign_target(&mut self, node: &SimpleAssignTarget) {
        if matches!(
            node,
            SimpleAssignTarget::Ident(_)
                | SimpleAssignTarget::Member(_)
                | SimpleAssignTarget::SuperProp(_)
        ) {
            return node.visit_children_with(self);
        }
        let mut inner = Box::<Expr>::from(node.clone());
        while let Expr::Paren(ParenExpr { expr, .. })
        | Expr::TsAs(TsAsExpr { expr, .. })
        | Expr::TsInstantiation(TsInstantiation { expr, .. })
        | Expr::TsNonNull(TsNonNullExpr { expr, .. })
        | Expr::TsSatisfies(TsSatisfiesExpr { expr, .. })
        | Expr::TsTypeAssertion(TsTypeAssertion { expr, .. }) = *inner
        {
            inner = expr;
        }
        if !matches!(
            *inner,
            Expr::Ident(_) | Expr::Member(_) | Expr::SuperProp(_)
        ) {
            let message = "Only a variable or a property can be assigned to.";
            self.refusal
                .get_or_insert_with(|| (inner.span_lo(), Fault::syntax(message)));
        }
        node.visit_children_with(self);
    }

    /// One that is never used would be dropped with the types, and its advice with it.
    fn visit_import_decl(&mut self, node: &ImportDecl) {
        let specifier = node.src.value.to_string_lossy();
        if let Some(Builtin::Absent(message)) = builtins::find(&specifier, true)
            && !node.type_only
            && !self.is_module
        {
            self.refusal
                .get_or_insert_with(|| (node.span.lo, Fault::syntax(message)));
        }
    }

    fn visit_named_export(&mut self, node: &NamedExport) {
        if node.src.is_some() && !node.type_only {
            self.only_in_module(node.span);
        }
    }

    fn visit_meta_prop_expr(&mut self, node: &MetaPropExpr) {
        if node.kind == MetaPropKind::ImportMeta {
            self.only_in_module(node.span);
        }
    }

    fn visit_export_all(&mut self, node: &ExportAll) {
        self.only_in_module(node.span);
    }
}
