//! Compiles and links the modules of a hosted function. They can import each other, and nothing
//! else.

use std::cell::RefCell;
use std::collections::HashMap;

use deno_core::v8;

use super::engine::syntax_error;
use super::replies::text;
use super::{stack, system};
use crate::compile::{self, Positions};
use crate::{Fault, Program};

type Module = v8::Global<v8::Module>;

thread_local! {
    /// What each specifier means, by the module that imports it.
    static IMPORTS: RefCell<HashMap<(Module, String), Module>> = RefCell::default();
}

/// Returns the entry module, linked but not yet run. `thorough` also reads plain JavaScript for
/// what cannot work.
pub fn link<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    program: &Program,
    thorough: bool,
) -> Result<v8::Local<'s, v8::Module>, Fault> {
    let entry = compile_file(scope, program, &program.entry, thorough)?;
    let mut modules = vec![(program.entry.as_str(), entry)];
    let mut next = 0;
    while let Some(&(name, module)) = modules.get(next) {
        next += 1;
        let requests = module.get_module_requests();
        for index in 0..requests.length() {
            let Some(Ok(request)) = requests
                .get(scope, index)
                .map(v8::Local::<v8::ModuleRequest>::try_from)
            else {
                continue;
            };
            let specifier = request.get_specifier().to_rust_string_lossy(scope);
            let file = resolve(program, name, &specifier)?;
            let imported = match modules.iter().find(|(known, _)| *known == file) {
                Some(&(_, known)) => known,
                None => {
                    modules
                        .push_mut((file, compile_file(scope, program, file, thorough)?))
                        .1
                }
            };
            let [module, imported] =
                [module, imported].map(|module| v8::Global::new(scope, module));
            IMPORTS.with_borrow_mut(|imports| imports.insert((module, specifier), imported));
        }
    }

    v8::tc_scope!(let scope, scope);
    let linked = entry.instantiate_module(scope, imported);
    IMPORTS.take();
    if linked.is_none() {
        let message = scope.message();
        return Err(syntax_error(scope, message));
    }
    let exports = entry.get_module_namespace().to_object(scope);
    if exports.and_then(|exports| exports.has(scope, text(scope, b"default").into())) != Some(true)
    {
        let entry = &program.entry;
        return Err(compile::syntax_error(format!(
            "{entry} needs a default export that takes a Request and returns a Response."
        )));
    }
    Ok(entry)
}

fn imported<'s>(
    context: v8::Local<'s, v8::Context>,
    specifier: v8::Local<'s, v8::String>,
    _: v8::Local<'s, v8::FixedArray>,
    importer: v8::Local<'s, v8::Module>,
) -> Option<v8::Local<'s, v8::Module>> {
    super::hooks::in_callback(context, |scope| {
        let key = (
            v8::Global::new(scope, importer),
            specifier.to_rust_string_lossy(scope),
        );
        IMPORTS.with_borrow(|imports| Some(v8::Local::new(scope, imports.get(&key)?)))
    })
}

/// Finds a file as a bundler would: with or without its extension, or as a folder's index.
fn resolve<'p>(program: &'p Program, importer: &str, specifier: &str) -> Result<&'p str, Fault> {
    if !specifier.starts_with("./") && !specifier.starts_with("../") {
        let message = format!(
            "{importer} imports `{specifier}`. A function can import only its own files, so \
             bundle packages into it."
        );
        return Err(Fault::new("UNSUPPORTED_FEATURE", message));
    }
    let mut steps: Vec<&str> = importer.split('/').collect();
    steps.pop();
    for step in specifier.split('/') {
        match step {
            "." | "" => {}
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    let path = steps.join("/");
    let stem = path
        .strip_suffix(".js")
        .or(path.strip_suffix(".mjs"))
        .unwrap_or(&path);
    let endings = [".ts", ".mts", ".js", ".mjs", "/index.ts", "/index.js"];
    let mut candidates =
        std::iter::once(path.clone()).chain(endings.map(|ending| format!("{stem}{ending}")));
    let found = candidates.find_map(|name| {
        Some(
            program
                .files
                .get_key_value(name.trim_start_matches('/'))?
                .0
                .as_str(),
        )
    });
    found.ok_or_else(|| {
        compile::syntax_error(format!(
            "{importer} imports `{specifier}`, which is not among the function's files."
        ))
    })
}

fn compile_file<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    program: &Program,
    name: &str,
    thorough: bool,
) -> Result<v8::Local<'s, v8::Module>, Fault> {
    let source = program
        .files
        .get(name)
        .map_or("", String::as_str)
        .trim_start_matches('\u{feff}');
    let in_file = |mut fault: Fault| {
        fault.message = format!("{name}: {}", fault.message);
        fault
    };
    let transpile = || system::while_compiling(|| compile::module(source)).map_err(in_file);
    let (code, positions) = match name.rsplit('.').next() {
        Some("json") => (
            format!(
                "export default JSON.parse({});",
                serde_json::Value::from(source)
            ),
            Positions::unchanged(),
        ),
        Some("js" | "mjs") => {
            if thorough {
                transpile()?;
            }
            (source.to_owned(), Positions::unchanged())
        }
        _ => transpile().map(|compiled| (compiled.code, compiled.positions))?,
    };
    stack::register(name, positions);
    v8::tc_scope!(let scope, scope);
    let origin = v8::ScriptOrigin::new(
        scope,
        text(scope, name.as_bytes()).into(),
        0,
        0,
        false,
        0,
        None,
        false,
        false,
        true,
        None,
    );
    let mut source = v8::script_compiler::Source::new(text(scope, code.as_bytes()), Some(&origin));
    v8::script_compiler::compile_module(scope, &mut source).ok_or_else(|| {
        let message = scope.message();
        in_file(syntax_error(scope, message))
    })
}
