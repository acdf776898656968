//! Turns TypeScript into JavaScript with swc.
//!
//! Hostile input can overflow the stack or take unbounded time here, so this runs inside a cell.

mod calls;
mod check;
mod globals;
pub mod imports;
mod positions;
mod reads;
mod shape;

use std::borrow::Cow;
use std::collections::BTreeSet;

pub use positions::Positions;
use swc_common::sync::Lrc;
use swc_common::{BytePos, GLOBALS, Globals, Mark, SourceMap, Spanned};
use swc_ecma_ast::{EsVersion, Expr, ExprStmt, Module, Program};
use swc_ecma_codegen::text_writer::JsWriter;
use swc_ecma_codegen::{Config, Emitter};
use swc_ecma_parser::error::{Error, SyntaxError};
use swc_ecma_parser::{Lexer, Parser, StringInput, Syntax, TsSyntax};
use swc_ecma_transforms_base::fixer::fixer;
use swc_ecma_transforms_base::helpers::{HELPERS, Helpers, inject_helpers};
use swc_ecma_transforms_base::{hygiene, resolver};
use swc_ecma_transforms_proposal::decorator_2022_03::decorator_2022_03;
use swc_ecma_transforms_typescript::typescript;

use crate::job::{PlainCall, Position};
use crate::{Fault, limits};

/// swc reserves position 0 for nodes that have none.
const FIRST_BYTE: BytePos = BytePos(1);

pub struct Compiled {
    pub code: String,
    pub positions: Positions,
    /// The calls that a snippet plainly makes.
    pub calls: Vec<PlainCall>,
}

/// Compiles a snippet to an expression: an async function whose result is the snippet's value.
///
/// The function takes one argument, which calls a value with `r` if it is a function and else
/// returns it. It has a further parameter for each read that is watched.
pub fn snippet(source: &str) -> Result<Compiled, Fault> {
    let text = without_fence(source);
    let fail = |(at, fault): (BytePos, Fault)| fault.at(Position::of(source, at));
    GLOBALS.set(&Globals::new(), || {
        let module = parse(&text).map_err(fail)?;
        check::snippet(&module).map_err(fail)?;
        let located = |site: calls::Site| {
            let Position { line, column } = Position::of(source, site.at);
            PlainCall {
                path: site.path,
                line,
                column,
            }
        };
        let calls = calls::plain(&module).into_iter().map(located).collect();
        let mut parameters = vec![shape::ENTRY.to_owned()];
        let program = strip_types(module, &text, |module, unresolved| {
            shape::function_body(module);
            parameters.extend(reads::watch(module, source, unresolved));
        });
        Ok(Compiled {
            calls,
            ..emit(&program, source, Some(&parameters))
        })
    })
}

/// Compiles a module of a hosted function.
pub fn module(source: &str) -> Result<Compiled, Fault> {
    let fail = |(at, fault): (BytePos, Fault)| fault.at(Position::of(source, at));
    GLOBALS.set(&Globals::new(), || {
        let module = parse(source).map_err(fail)?;
        check::module(&module).map_err(fail)?;
        Ok(emit(&strip_types(module, source, |_, _| {}), source, None))
    })
}

/// The names that a module takes from `r`.
pub fn members_of_r(source: &str) -> Result<BTreeSet<String>, Fault> {
    GLOBALS.set(&Globals::new(), || {
        let module = parse(source).map_err(|(_, fault)| fault)?;
        let mut names = BTreeSet::new();
        strip_types(module, source, |module, unresolved| {
            names = globals::members_of_r(module, unresolved)
        });
        Ok(names)
    })
}

pub(crate) fn too_deep() -> Fault {
    Fault::syntax(format!(
        "The code nests more than {} deep. Move inner parts into variables.",
        limits::NESTING
    ))
}

/// Blanks a Markdown fence around the whole input, so that every position stays where it was.
fn without_fence(source: &str) -> Cow<'_, str> {
    let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
    let fenced = || {
        let opened = source.trim_start_matches(blank);
        let mark = opened
            .chars()
            .next()
            .filter(|mark| matches!(mark, '`' | '~'))?;
        let fence = &opened[..opened.len() - opened.trim_start_matches(mark).len()];
        let after = &opened[fence.len()..];
        let body = match after.split_once('\n') {
            Some((language, body)) if !language.contains(mark) => body,
            Some(_) => return None,
            None => after,
        };
        let inner = body
            .trim_end()
            .strip_suffix(fence)
            .filter(|_| fence.len() >= 3)?;
        Some(format!("{}{inner}", " ".repeat(source.len() - body.len())))
    };
    fenced().map_or(Cow::Borrowed(source), Cow::Owned)
}

fn parse(text: &str) -> Result<Module, (BytePos, Fault)> {
    let parser = || {
        let syntax = Syntax::Typescript(TsSyntax {
            decorators: true,
            no_early_errors: true,
            ..TsSyntax::default()
        });
        let input = StringInput::new(text, FIRST_BYTE, FIRST_BYTE + BytePos(text.len() as u32));
        Parser::new_from(Lexer::new(syntax, EsVersion::latest(), input, None))
    };
    let mut statements = parser();
    let parsed = statements.parse_typescript_module();
    let recovered = statements
        .take_errors()
        .into_iter()
        .filter(|error| *error.kind() != SyntaxError::ReturnNotAllowed);
    let error: Error = match (parsed, recovered.min_by_key(Spanned::span_lo)) {
        (Ok(module), None) => return Ok(module),
        (Err(fatal), Some(earlier)) if earlier.span_lo() < fatal.span_lo() => earlier,
        (Err(error), _) | (_, Some(error)) => error,
    };

    // A lone function without a name, or a lone object, is an expression but not a statement.
    let mut expression = parser();
    if let Ok(expr) = expression.parse_expr()
        && matches!(*expr, Expr::Fn(_) | Expr::Object(_))
        && expression
            .parse_typescript_module()
            .is_ok_and(|rest| rest.body.iter().all(shape::is_empty))
        && expression.take_errors().is_empty()
    {
        let span = expr.span();
        return Ok(Module {
            span,
            body: vec![ExprStmt { span, expr }.into()],
            shebang: None,
        });
    }
    Err((error.span_lo(), Fault::syntax(error.kind().msg())))
}

fn strip_types(module: Module, text: &str, reshape: impl FnOnce(&mut Module, Mark)) -> Program {
    let unresolved = Mark::new();
    let top_level = Mark::new();
    let config = swc_ecma_transforms_typescript::Config {
        no_empty_export: true,
        native_class_properties: true,
        ..Default::default()
    };
    let mut program = Program::Module(module);
    program.mutate(resolver(unresolved, top_level, true));
    program.mutate(typescript(config, unresolved, top_level));
    // The passes below cost time, and have work to do only where one of these words is in the text.
    let decorated = text.contains("class") && (text.contains('@') || text.contains("accessor"));
    if decorated {
        HELPERS.set(&Helpers::new(false), || {
            program.mutate((decorator_2022_03(), inject_helpers(unresolved)))
        });
    }
    if let Program::Module(module) = &mut program {
        reshape(module, unresolved);
    }
    if decorated
        || ["enum", "namespace", "module"]
            .iter()
            .any(|word| text.contains(word))
    {
        program.mutate(hygiene::hygiene_with_config(hygiene::Config {
            keep_class_names: true,
            top_level_mark: top_level,
            ..Default::default()
        }));
    }
    program.apply(fixer(None))
}

/// With `parameters`, the program is the body of a function.
fn emit(program: &Program, source: &str, parameters: Option<&[String]>) -> Compiled {
    let as_function = parameters.is_some();
    let mut code = Vec::with_capacity(source.len() + 64);
    let mut mappings = Vec::new();
    // The body is printed from its tree, so no input can close the wrapper.
    if let Some(parameters) = parameters {
        code.extend(
            ["(async function (", &parameters.join(", "), ") {\n"]
                .concat()
                .as_bytes(),
        );
    }
    let files = Lrc::<SourceMap>::default();
    let mut writer = JsWriter::new(files.clone(), "\n", &mut code, Some(&mut mappings));
    // Indentation would grow with the square of the nesting.
    writer.set_indent_str("");
    let cfg = Config::default().with_target(EsVersion::latest());
    // Writing to a vector cannot fail.
    let _ = Emitter {
        cfg,
        cm: files,
        comments: None,
        wr: writer,
    }
    .emit_program(program);
    if as_function {
        code.extend(b"\n})");
    }
    let code = String::from_utf8(code).unwrap_or_default();
    Compiled {
        code,
        positions: Positions::new(source, mappings, usize::from(as_function)),
        calls: Vec::new(),
    }
}
