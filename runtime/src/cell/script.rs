//! Hands code to V8, and says what it found wrong.

use std::cell::Cell;

use deno_core::v8::script_compiler::{self, CompileOptions, NoCacheReason, Source};
use deno_core::{op2, v8};

use super::replies::text;
use super::stack;
use crate::job::Position;
use crate::{Fault, compile};

thread_local! {
    static IS_EAGER: Cell<bool> = const { Cell::new(false) };
}

/// Whether each function is compiled with its module, so that no copy of the process has to.
pub fn compile_eagerly(is_eager: bool) {
    IS_EAGER.set(is_eager);
}

#[op2(fast)]
pub fn op_compile_eagerly() {
    compile_eagerly(true);
}

fn options() -> CompileOptions {
    match IS_EAGER.get() {
        true => CompileOptions::EagerCompile,
        false => CompileOptions::NoCompileOptions,
    }
}

pub fn source(
    scope: &v8::PinScope<'_, '_>,
    name: &str,
    code: v8::Local<'_, v8::String>,
    is_module: bool,
) -> Source {
    let name = text(scope, name.as_bytes()).into();
    let origin = v8::ScriptOrigin::new(
        scope, name, 0, 0, false, 0, None, false, false, is_module, None,
    );
    Source::new(code, Some(&origin))
}

pub fn compile_module<'s>(
    scope: &v8::PinScope<'s, '_>,
    name: &str,
    code: v8::Local<'_, v8::String>,
) -> Option<v8::Local<'s, v8::Module>> {
    let mut source = source(scope, name, code, true);
    script_compiler::compile_module2(scope, &mut source, options(), NoCacheReason::NoReason)
}

/// Compiles `code` as the body of a function.
pub fn compile_function<'s>(
    scope: &v8::PinScope<'s, '_>,
    name: &str,
    code: v8::Local<'_, v8::String>,
    parameters: &[&str],
) -> Option<v8::Local<'s, v8::Function>> {
    let mut source = source(scope, name, code, false);
    let parameters: Vec<_> = parameters
        .iter()
        .map(|name| text(scope, name.as_bytes()))
        .collect();
    script_compiler::compile_function(
        scope,
        &mut source,
        &parameters,
        &[],
        options(),
        NoCacheReason::NoReason,
    )
}

/// Runs a linked module that awaits nothing, unless it has started already. `None` if it threw.
pub fn evaluate_now(
    scope: &mut v8::PinScope<'_, '_>,
    module: v8::Local<'_, v8::Module>,
) -> Option<()> {
    if module.get_status() == v8::ModuleStatus::Instantiated {
        let outcome = module.evaluate(scope)?;
        v8::Local::<v8::Promise>::try_from(outcome)
            .ok()?
            .mark_as_handled();
    }
    if module.get_status() == v8::ModuleStatus::Errored {
        scope.throw_exception(module.get_exception());
        return None;
    }
    Some(())
}

/// With the file's name first, unless it is the snippet.
pub fn syntax_error(
    scope: &mut v8::PinScope<'_, '_>,
    message: Option<v8::Local<'_, v8::Message>>,
) -> Fault {
    let Some(message) = message else {
        return compile::too_deep().at(Position::START);
    };
    let text = message.get(scope).to_rust_string_lossy(scope);
    let text = text
        .trim_start_matches("Uncaught ")
        .trim_start_matches("SyntaxError: ");
    let script = message.get_script_resource_name(scope);
    let script = script.map(|name| name.to_rust_string_lossy(scope));
    let line = message.get_line_number(scope).unwrap_or(1);
    match script.and_then(|script| stack::locate(&script, line, message.get_start_column())) {
        Some((file, position)) if file != stack::SNIPPET => {
            Fault::syntax(text).in_file(&file).at(position)
        }
        Some((_, position)) => Fault::syntax(text).at(position),
        None => Fault::syntax(text).at(Position::START),
    }
}
