//! Finds what a module imports, and turns a snippet's imports into statements.

use swc_common::util::take::Take;
use swc_common::{BytePos, DUMMY_SP};
use swc_ecma_ast::{
    ArrowExpr, AwaitExpr, BinExpr, CallExpr, Callee, Class, CondExpr, EsVersion, ExportAll, Expr,
    Function, Ident, IdentName, IfStmt, ImportDecl, ImportSpecifier, KeyValuePatProp, Lit,
    MemberExpr, ModuleDecl, ModuleItem, NamedExport, ObjectPat, Pat, Stmt, Str, SwitchStmt,
    TryStmt, VarDecl, VarDeclKind, VarDeclarator,
};
use swc_ecma_parser::{EsSyntax, Lexer, Parser, StringInput, Syntax};
use swc_ecma_visit::{Visit, VisitWith};

use super::FIRST_BYTE;
use super::shape::ENTRY;
use crate::modules::ImportKind;

#[derive(Debug, PartialEq)]
pub struct Found {
    pub specifier: String,
    pub kind: ImportKind,
    /// Whether the module cannot run without it.
    pub is_certain: bool,
    /// Those in the braces of an `import`.
    pub names: Vec<String>,
}

/// The imports of JavaScript whose specifiers are written out. Code that does not parse has none.
pub fn scan(code: &str) -> Vec<Found> {
    let syntax = Syntax::Es(EsSyntax {
        allow_return_outside_function: true,
        import_attributes: true,
        explicit_resource_management: true,
        ..EsSyntax::default()
    });
    let input = StringInput::new(code, FIRST_BYTE, FIRST_BYTE + BytePos(code.len() as u32));
    let mut scan = Scan::default();
    if let Ok(program) =
        Parser::new_from(Lexer::new(syntax, EsVersion::latest(), input, None)).parse_program()
    {
        program.visit_with(&mut scan);
    }
    scan.found
}

#[derive(Default)]
struct Scan {
    found: Vec<Found>,
    /// How many of the nodes around this one may never run it, or may catch its failure.
    conditions: usize,
}

fn text(literal: &Str) -> String {
    literal.value.to_string_lossy().into_owned()
}

/// The name under which the other module exports it. `None` for `* as`.
fn imported_name(specifier: &ImportSpecifier) -> Option<String> {
    match specifier {
        ImportSpecifier::Named(named) => Some(match &named.imported {
            Some(name) => name.atom().to_string(),
            None => named.local.sym.to_string(),
        }),
        ImportSpecifier::Default(_) => Some("default".to_owned()),
        ImportSpecifier::Namespace(_) => None,
    }
}

impl Scan {
    fn declared(&mut self, source: &Str, names: Vec<String>) {
        self.found.push(Found {
            specifier: text(source),
            kind: ImportKind::Import,
            is_certain: true,
            names,
        });
    }
}

macro_rules! conditional {
    ($($method:ident: $node:ty),*) => {$(
        fn $method(&mut self, node: &$node) {
            self.conditions += 1;
            node.visit_children_with(self);
            self.conditions -= 1;
        }
    )*};
}

impl Visit for Scan {
    conditional!(
        visit_function: Function, visit_arrow_expr: ArrowExpr, visit_class: Class,
        visit_try_stmt: TryStmt, visit_if_stmt: IfStmt, visit_switch_stmt: SwitchStmt,
        visit_cond_expr: CondExpr, visit_bin_expr: BinExpr
    );

    fn visit_import_decl(&mut self, node: &ImportDecl) {
        self.declared(
            &node.src,
            node.specifiers.iter().filter_map(imported_name).collect(),
        );
    }

    fn visit_export_all(&mut self, node: &ExportAll) {
        self.declared(&node.src, Vec::new());
    }

    fn visit_named_export(&mut self, node: &NamedExport) {
        let named = node.specifiers.iter().filter_map(|one| one.as_named());
        if let Some(source) = &node.src {
            self.declared(
                source,
                named.map(|one| one.orig.atom().to_string()).collect(),
            );
        }
    }

    fn visit_call_expr(&mut self, node: &CallExpr) {
        node.visit_children_with(self);
        let kind = match &node.callee {
            Callee::Import(_) => ImportKind::Import,
            // The second is what esbuild leaves in a bundle.
            Callee::Expr(callee)
                if callee.is_ident_ref_to("require") || callee.is_ident_ref_to("__require") =>
            {
                ImportKind::Require
            }
            _ => return,
        };
        let specifier = match node.args.first().map(|first| &*first.expr) {
            Some(Expr::Lit(Lit::Str(literal))) => text(literal),
            Some(Expr::Tpl(template)) if template.exprs.is_empty() => {
                template.quasis[0].raw.to_string()
            }
            _ => return,
        };
        self.found.push(Found {
            specifier,
            kind,
            is_certain: kind == ImportKind::Require && self.conditions == 0,
            names: Vec::new(),
        });
    }
}

/// Takes the imports out of a snippet, and returns statements that do the same.
pub(super) fn take_as_statements(items: &mut Vec<ModuleItem>) -> Vec<Stmt> {
    let mut statements = Vec::new();
    items.retain_mut(|item| {
        let ModuleItem::ModuleDecl(ModuleDecl::Import(import)) = item else {
            return true;
        };
        statements.push(as_statement(import.take()));
        false
    });
    statements
}

/// `import a, { b as c } from "m"` becomes `const { default: a, b: c } = await entry.import("m", "default", "b")`.
fn as_statement(import: ImportDecl) -> Stmt {
    let mut patterns = Vec::new();
    let mut fields = Vec::new();
    let mut arguments = vec![text(&import.src)];
    for specifier in &import.specifiers {
        let local = Pat::from(specifier.local().clone());
        let Some(name) = imported_name(specifier) else {
            patterns.push(local);
            continue;
        };
        let key = Str::from(name.as_str()).into();
        fields.push(
            KeyValuePatProp {
                key,
                value: local.into(),
            }
            .into(),
        );
        arguments.push(name);
    }
    patterns.push(Pat::Object(ObjectPat {
        span: DUMMY_SP,
        props: fields,
        optional: false,
        type_ann: None,
    }));

    let span = import.span;
    let method = MemberExpr {
        span,
        obj: Ident::new_no_ctxt(ENTRY.into(), span).into(),
        prop: IdentName::from("import").into(),
    };
    let call = CallExpr {
        span,
        callee: Callee::Expr(method.into()),
        args: arguments
            .into_iter()
            .map(|text| Box::new(Expr::from(text)).into())
            .collect(),
        ..CallExpr::default()
    };
    let declare = |name| VarDeclarator {
        span,
        name,
        init: Some(
            AwaitExpr {
                span,
                arg: call.clone().into(),
            }
            .into(),
        ),
        definite: false,
    };
    Stmt::from(VarDecl {
        span,
        kind: VarDeclKind::Const,
        decls: patterns.into_iter().map(declare).collect(),
        ..VarDecl::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_import_that_always_runs_is_certain() {
        let code = "import a from 'a'; export * from 'b'; const c = require(`c`); import('d'); \
                    try { require('e') } catch {} x && require('f'); require(name); // require('g')";
        let found = scan(code);
        let seen = found.iter().map(|one| (&*one.specifier, one.is_certain));
        let wanted = [
            ("a", true),
            ("b", true),
            ("c", true),
            ("d", false),
            ("e", false),
            ("f", false),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), wanted);
    }
}
