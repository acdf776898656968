//! V8's side of loading the user's modules. `js/modules.js` decides what to load, and when.

use std::cell::RefCell;
use std::collections::HashMap;

use deno_core::{op2, serde_v8, v8};
use deno_error::JsErrorBox;
use serde::Serialize;

use super::imports::{self, File, Format};
use super::replies::text;
use super::script::{self, syntax_error};
use super::{hooks, library, stack, system};
use crate::modules::{Import, Resolved};
use crate::{Fault, compile};

/// As `exportsOf` in `js/modules.js` passes them.
const COMMON_JS_PARAMETERS: [&str; 6] = [
    "exports",
    "require",
    "module",
    "__filename",
    "__dirname",
    "process",
];
/// Bundlers replace this, so packages read it without asking whether there is a `process`.
const BUILD_MODE: &str = "process.env.NODE_ENV";

type Module = v8::Global<v8::Module>;

#[derive(Default)]
struct Registry {
    /// A module's handle is its place here.
    modules: Vec<Module>,
    names: HashMap<Module, String>,
    /// What each specifier means, by the module that imports it.
    links: HashMap<(Module, String), Module>,
}

thread_local! {
    static REGISTRY: RefCell<Registry> = RefCell::default();
}

fn register(scope: &v8::PinScope<'_, '_>, module: v8::Local<'_, v8::Module>, name: &str) -> u32 {
    let module = v8::Global::new(scope, module);
    REGISTRY.with_borrow_mut(|registry| {
        registry.names.insert(module.clone(), name.to_owned());
        registry.modules.push(module);
        registry.modules.len() as u32 - 1
    })
}

fn module_of<'s>(scope: &v8::PinScope<'s, '_>, handle: u32) -> v8::Local<'s, v8::Module> {
    REGISTRY.with_borrow(|registry| v8::Local::new(scope, &registry.modules[handle as usize]))
}

/// A result that JavaScript unwraps, so that a fault keeps its code and its place.
#[derive(Serialize)]
#[serde(transparent)]
struct Outcome<T>(Result<T, Fault>);

#[op2]
#[serde]
pub fn op_resolve(#[serde] import: Import) -> Outcome<Resolved> {
    Outcome(imports::resolve(&import))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Unit<'s> {
    code: serde_v8::Value<'s>,
    is_declared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    handle: Option<u32>,
    specifiers: Vec<String>,
    run: Option<serde_v8::Value<'s>>,
}

fn js<'s>(value: impl Into<v8::Local<'s, v8::Value>>) -> serde_v8::Value<'s> {
    value.into().into()
}

#[op2]
#[serde]
pub fn op_compile<'s>(scope: &mut v8::PinScope<'s, '_>, #[string] name: &str) -> Outcome<Unit<'s>> {
    Outcome(File::read(name).and_then(|file| compile_file(scope, name, file)))
}

fn compile_file<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    name: &str,
    file: File,
) -> Result<Unit<'s>, Fault> {
    let File {
        compiled,
        format,
        is_declared,
        map,
    } = file;
    stack::register(name, compiled.positions, map);
    let code = text(scope, compiled.code.as_bytes());
    let mut unit = Unit {
        code: js(code),
        is_declared,
        handle: None,
        specifiers: Vec::new(),
        run: None,
    };
    if format == Format::Json {
        return Ok(unit);
    }
    v8::tc_scope!(let scope, scope);
    if format != Format::Module {
        // The second is for code that declares a `process` of its own.
        let choices = [&COMMON_JS_PARAMETERS[..], &COMMON_JS_PARAMETERS[..5]];
        let tries = if compiled.code.contains("process") {
            2
        } else {
            1
        };
        let compile =
            |parameters: &&[&str]| script::compile_function(scope, name, code, parameters);
        unit.run = choices[..tries].iter().find_map(compile).map(js);
    }
    if unit.run.is_some() {
        return Ok(unit);
    }
    let with_process = (imports::serves_snippets() && compiled.code.contains(BUILD_MODE))
        .then(|| format!("{}\nimport process from 'node:process';", compiled.code))
        .map(|code| text(scope, code.as_bytes()));
    let mut choices = with_process
        .into_iter()
        .chain([code])
        .filter(|_| format != Format::CommonJs);
    let Some(module) = choices.find_map(|code| script::compile_module(scope, name, code)) else {
        let message = scope.message();
        return Err(syntax_error(scope, message));
    };
    unit.handle = Some(register(scope, module, name));
    unit.specifiers = specifiers_of(scope, module);
    Ok(unit)
}

fn specifiers_of(scope: &v8::PinScope<'_, '_>, module: v8::Local<'_, v8::Module>) -> Vec<String> {
    let requests = module.get_module_requests();
    let specifier = |index| {
        let request = v8::Local::<v8::ModuleRequest>::try_from(requests.get(scope, index)?).ok()?;
        Some(request.get_specifier().to_rust_string_lossy(scope))
    };
    (0..requests.length()).filter_map(specifier).collect()
}

/// The names that `code` imports from `specifier`.
#[op2]
#[serde]
pub fn op_imported_names(#[string] code: &str, #[string] specifier: &str) -> Vec<String> {
    let found = system::while_compiling(|| compile::imports::scan(code)).into_iter();
    let matching = found.filter(|import| import.specifier == specifier);
    matching.flat_map(|import| import.names).collect()
}

/// Makes a module that has run already, and exports `values`.
#[op2(reentrant)]
pub fn op_facade(
    scope: &mut v8::PinScope<'_, '_>,
    #[serde] names: Vec<String>,
    values: v8::Local<v8::Array>,
) -> u32 {
    fn run<'s>(
        context: v8::Local<'s, v8::Context>,
        _: v8::Local<'s, v8::Module>,
    ) -> Option<v8::Local<'s, v8::Value>> {
        hooks::in_callback(context, |scope| {
            let resolver = v8::PromiseResolver::new(scope)?;
            resolver.resolve(scope, v8::undefined(scope).into());
            Some(resolver.get_promise(scope).into())
        })
    }
    let names: Vec<_> = names
        .iter()
        .map(|name| text(scope, name.as_bytes()))
        .collect();
    let module = v8::Module::create_synthetic_module(scope, v8::String::empty(scope), &names, run);
    let mut fill = || {
        module.instantiate_module(scope, linked)?;
        for (index, &name) in (0..).zip(&names) {
            module.set_synthetic_module_export(scope, name, values.get_index(scope, index)?)?;
        }
        module.evaluate(scope)
    };
    // A failure leaves an exception, which JavaScript then throws.
    fill();
    register(scope, module, "")
}

#[op2(fast)]
pub fn op_link(importer: u32, #[string] specifier: String, imported: u32) {
    REGISTRY.with_borrow_mut(|Registry { modules, links, .. }| {
        let [importer, imported] =
            [importer, imported].map(|handle| modules.get(handle as usize).cloned());
        links.extend(importer.map(|importer| (importer, specifier)).zip(imported));
    });
}

fn linked<'s>(
    context: v8::Local<'s, v8::Context>,
    specifier: v8::Local<'s, v8::String>,
    _: v8::Local<'s, v8::FixedArray>,
    importer: v8::Local<'s, v8::Module>,
) -> Option<v8::Local<'s, v8::Module>> {
    hooks::in_callback(context, |scope| {
        let key = (
            v8::Global::new(scope, importer),
            specifier.to_rust_string_lossy(scope),
        );
        let found = REGISTRY.with_borrow(|registry| registry.links.get(&key).cloned());
        if found.is_none() {
            let message = format!("`{}` is required in a cycle of imports.", key.1);
            scope.throw_exception(v8::Exception::error(scope, text(scope, message.as_bytes())));
        }
        Some(v8::Local::new(scope, found?))
    })
}

/// Returns the module's namespace, which is filled once it has run.
#[op2]
#[serde]
pub fn op_instantiate<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    handle: u32,
) -> Outcome<serde_v8::Value<'s>> {
    let module = module_of(scope, handle);
    v8::tc_scope!(let scope, scope);
    let is_new = module.get_status() == v8::ModuleStatus::Uninstantiated;
    if is_new && module.instantiate_module(scope, linked).is_none() {
        let message = scope.message();
        return Outcome(Err(syntax_error(scope, message)));
    }
    Outcome(Ok(js(module.get_module_namespace())))
}

#[op2(reentrant)]
pub fn op_evaluate<'s>(scope: &mut v8::PinScope<'s, '_>, handle: u32) -> v8::Local<'s, v8::Value> {
    let promise = module_of(scope, handle).evaluate(scope);
    promise.unwrap_or_else(|| v8::undefined(scope).into())
}

#[op2(nofast, reentrant)]
pub fn op_evaluate_now(scope: &mut v8::PinScope<'_, '_>, handle: u32) -> Result<(), JsErrorBox> {
    let module = module_of(scope, handle);
    if module.is_graph_async() {
        return Err(JsErrorBox::generic(
            "That module awaits at its top level. Use `import`, not `require`.",
        ));
    }
    script::evaluate_now(scope, module);
    Ok(())
}

/// `import()`.
pub fn import_dynamically<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: v8::Local<'s, v8::Data>,
    script: v8::Local<'s, v8::Value>,
    specifier: v8::Local<'s, v8::String>,
    _: v8::ModuleImportPhase,
    _: v8::Local<'s, v8::FixedArray>,
) -> Option<v8::Local<'s, v8::Promise>> {
    let is_file = script.is_string() && script.to_rust_string_lossy(scope) != stack::SNIPPET;
    let importer = if is_file {
        script
    } else {
        v8::String::empty(scope).into()
    };
    let loader = library::load(scope, "modules.js")?.to_object(scope)?;
    let import = loader.get(scope, text(scope, b"importModule").into())?;
    let import = v8::Local::<v8::Function>::try_from(import).ok()?;
    import
        .call(scope, loader.into(), &[specifier.into(), importer])?
        .try_into()
        .ok()
}

/// Fills `import.meta`, as if the app's folder were the root of a disk.
pub extern "C" fn describe_module(
    context: v8::Local<v8::Context>,
    module: v8::Local<v8::Module>,
    meta: v8::Local<v8::Object>,
) {
    hooks::in_callback(context, |scope| {
        let module = v8::Global::new(scope, module);
        let name = REGISTRY.with_borrow(|registry| registry.names.get(&module).cloned());
        let name = name.unwrap_or_default();
        let folder = name.rsplit_once('/').unwrap_or_default().0;
        let fields = [
            ("url", format!("file:///{name}")),
            ("filename", format!("/{name}")),
            ("dirname", format!("/{folder}")),
        ];
        for (key, value) in fields {
            meta.create_data_property(
                scope,
                text(scope, key.as_bytes()).into(),
                text(scope, value.as_bytes()).into(),
            );
        }
    });
}
