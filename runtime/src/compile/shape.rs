//! Decides what a snippet's value is, and rewrites its statements to return it.

use swc_common::util::take::Take;
use swc_common::{DUMMY_SP, Spanned};
use swc_ecma_ast::{
    CallExpr, Callee, ClassDecl, Decl, DefaultDecl, ExportSpecifier, Expr, FnDecl, Ident, Module,
    ModuleDecl, ModuleExportName, ModuleItem, ReturnStmt, Stmt, VarDecl, VarDeclKind,
    VarDeclarator,
};
use swc_ecma_visit::{Visit, VisitWith};

/// The wrapper's parameter. It calls a function with `r`, even where the snippet has declared
/// another `r`.
pub const ENTRY: &str = "$runcell_entry";
const DEFAULT_EXPORT: &str = "$runcell_default";

pub fn is_empty(item: &ModuleItem) -> bool {
    matches!(item, ModuleItem::Stmt(Stmt::Empty(_)))
}

/// Takes a module without types, and leaves the statements of a function.
pub fn function_body(module: &mut Module) {
    let imports = super::imports::take_as_statements(&mut module.body);
    let mut default = None;
    let items = module
        .body
        .take()
        .into_iter()
        .filter(|item| !is_empty(item));
    let mut body: Vec<Stmt> = items
        .filter_map(|item| without_export(item, &mut default))
        .collect();
    // swc declares the variable of a namespace after the last statement.
    body.sort_by_key(|statement| !declares_namespace(statement));
    // `export default main; main()` has been called already.
    let default = default
        .filter(|name| !matches!(body.last(), Some(last @ Stmt::Expr(_)) if mentions(last, name)));
    if let Some(name) = default.or_else(|| uncalled_function(&body)) {
        body.push(returning(entered(name.into())));
    } else if let Some(last) = body.last_mut() {
        if let Stmt::Expr(statement) = last
            && is_function(&statement.expr)
        {
            statement.expr = entered(*statement.expr.take());
        }
        return_value_of(last);
    }
    module.body = imports
        .into_iter()
        .chain(body)
        .map(ModuleItem::Stmt)
        .collect();
    module.shebang = None;
}

fn without_export(item: ModuleItem, default: &mut Option<Ident>) -> Option<Stmt> {
    let value: Expr = match item {
        ModuleItem::Stmt(statement) => return Some(statement),
        ModuleItem::ModuleDecl(ModuleDecl::ExportDecl(export)) => return Some(export.decl.into()),
        ModuleItem::ModuleDecl(ModuleDecl::ExportDefaultExpr(export)) => *export.expr,
        ModuleItem::ModuleDecl(ModuleDecl::ExportDefaultDecl(export)) => match export.decl {
            DefaultDecl::Fn(function) => match function.ident {
                Some(ident) => {
                    *default = Some(ident.clone());
                    return Some(
                        Decl::Fn(FnDecl {
                            ident,
                            declare: false,
                            function: function.function,
                        })
                        .into(),
                    );
                }
                None => function.into(),
            },
            DefaultDecl::Class(class) => match class.ident {
                Some(ident) => {
                    return Some(
                        Decl::Class(ClassDecl {
                            ident,
                            declare: false,
                            class: class.class,
                        })
                        .into(),
                    );
                }
                None => class.into(),
            },
            DefaultDecl::TsInterfaceDecl(_) => return None,
        },
        ModuleItem::ModuleDecl(ModuleDecl::ExportNamed(export)) => {
            for specifier in export.specifiers {
                if let ExportSpecifier::Named(named) = specifier
                    && named
                        .exported
                        .is_some_and(|name| name.atom().as_ref() == "default")
                    && let ModuleExportName::Ident(local) = named.orig
                {
                    *default = Some(local);
                }
            }
            return None;
        }
        ModuleItem::ModuleDecl(_) => return None,
    };
    if let Expr::Ident(name) = value {
        *default = Some(name);
        return None;
    }
    let name = default
        .insert(Ident::new_no_ctxt(DEFAULT_EXPORT.into(), DUMMY_SP))
        .clone();
    let decls = vec![VarDeclarator {
        span: DUMMY_SP,
        name: name.into(),
        init: Some(value.into()),
        definite: false,
    }];
    Some(
        VarDecl {
            kind: VarDeclKind::Const,
            decls,
            ..VarDecl::default()
        }
        .into(),
    )
}

/// Among declarations alone: a lone function, or a `main` or `run` that nothing else mentions.
fn uncalled_function(body: &[Stmt]) -> Option<Ident> {
    let declares = |statement: &Stmt| match statement {
        Stmt::Decl(_) => true,
        // Directives, and what an `enum` or a `namespace` was compiled to.
        Stmt::Expr(statement) => {
            statement.expr.is_lit()
                || statement.expr.span().is_dummy()
                || statement.expr.span().is_pure()
        }
        _ => false,
    };
    if !body.iter().all(declares)
        || body
            .last()?
            .as_expr()
            .is_some_and(|last| last.expr.is_lit())
    {
        return None;
    }
    let functions = || {
        body.iter()
            .enumerate()
            .flat_map(|(at, s)| functions_in(s).into_iter().map(move |f| (at, f)))
    };
    if let [only] = body {
        return functions_in(only)
            .first()
            .copied()
            .cloned()
            .filter(|_| functions().count() == 1);
    }
    ["main", "run"].iter().find_map(|wanted| {
        let (home, name) = functions().find(|(_, name)| name.sym == *wanted)?;
        let called = body
            .iter()
            .enumerate()
            .any(|(at, statement)| at != home && mentions(statement, name));
        (!called).then(|| name.clone())
    })
}

fn functions_in(statement: &Stmt) -> Vec<&Ident> {
    match statement {
        Stmt::Decl(Decl::Fn(function)) => vec![&function.ident],
        Stmt::Decl(Decl::Var(variables)) => {
            let functions = variables
                .decls
                .iter()
                .filter(|variable| variable.init.as_deref().is_some_and(is_function));
            functions
                .filter_map(|variable| Some(&variable.name.as_ident()?.id))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn is_function(expression: &Expr) -> bool {
    matches!(expression.unwrap_parens(), Expr::Fn(_) | Expr::Arrow(_))
}

/// Whether it is the bare `var` that swc makes for a namespace.
fn declares_namespace(statement: &Stmt) -> bool {
    let Stmt::Decl(Decl::Var(var)) = statement else {
        return false;
    };
    let is_bare = var.decls.iter().all(|one| one.init.is_none());
    var.span.is_dummy() && var.kind == VarDeclKind::Var && is_bare
}

fn mentions(statement: &Stmt, name: &Ident) -> bool {
    struct Search<'a>(&'a Ident, bool);
    impl Visit for Search<'_> {
        fn visit_ident(&mut self, ident: &Ident) {
            self.1 |= ident.sym == self.0.sym && ident.ctxt == self.0.ctxt;
        }
    }
    let mut search = Search(name, false);
    statement.visit_with(&mut search);
    search.1
}

fn return_value_of(statement: &mut Stmt) {
    fn last_of(statements: &mut [Stmt]) {
        if let Some(last) = statements
            .iter_mut()
            .rfind(|statement| !statement.is_empty())
        {
            return_value_of(last);
        }
    }
    match statement {
        // A compiled `enum` or `namespace` is a declaration, and has no value.
        Stmt::Expr(last) if last.expr.span().is_dummy() || last.expr.span().is_pure() => {}
        Stmt::Expr(last) => *statement = returning(last.expr.take()),
        Stmt::Block(block) => last_of(&mut block.stmts),
        Stmt::If(branches) => std::iter::once(&mut branches.cons)
            .chain(&mut branches.alt)
            .for_each(|s| return_value_of(s)),
        Stmt::Try(attempt) => {
            last_of(&mut attempt.block.stmts);
            if let Some(handler) = &mut attempt.handler {
                last_of(&mut handler.body.stmts);
            }
        }
        _ => {}
    }
}

/// `return await value`, so that a final `try` sees a rejection.
fn returning(value: Box<Expr>) -> Stmt {
    let span = value.span();
    ReturnStmt {
        span,
        arg: Some(swc_ecma_ast::AwaitExpr { span, arg: value }.into()),
    }
    .into()
}

fn entered(function: Expr) -> Box<Expr> {
    let callee = Callee::Expr(Ident::new_no_ctxt(ENTRY.into(), DUMMY_SP).into());
    CallExpr {
        span: function.span(),
        callee,
        args: vec![Box::new(function).into()],
        ..CallExpr::default()
    }
    .into()
}
