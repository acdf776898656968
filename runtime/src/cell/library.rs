//! The JavaScript that is built into the program. A module is compiled and run at its first use.

use std::cell::RefCell;
use std::collections::HashMap;

use deno_core::{op2, v8};

use super::replies::text;
use super::{hooks, script};

/// Each module's name and code, from `js/build.mjs`.
const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

thread_local! {
    static COMPILED: RefCell<HashMap<&'static str, v8::Global<v8::Module>>> = RefCell::default();

}

/// Returns the module's exports, or `None` with an exception.
pub fn load<'s>(scope: &mut v8::PinScope<'s, '_>, name: &str) -> Option<v8::Local<'s, v8::Value>> {
    let module = compiled(scope, name)?;
    if module.get_status() == v8::ModuleStatus::Uninstantiated {
        module.instantiate_module(scope, imported)?;
    }
    script::evaluate_now(scope, module)?;
    Some(module.get_module_namespace())
}

fn compiled<'s>(scope: &mut v8::PinScope<'s, '_>, name: &str) -> Option<v8::Local<'s, v8::Module>> {
    let &(name, code) = MODULES.iter().find(|(known, _)| *known == name)?;
    if let Some(module) = COMPILED.with_borrow(|all| all.get(name).cloned()) {
        return Some(v8::Local::new(scope, module));
    }
    // V8 then reads the text where it is, in pages that all cells share.
    let code = match code.is_ascii() {
        true => v8::String::new_external_onebyte_static(scope, code.as_bytes())?,
        false => text(scope, code.as_bytes()),
    };
    let module = script::compile_module(scope, &format!("runcell:{name}"), code)?;
    let kept = v8::Global::new(scope, module);
    COMPILED.with_borrow_mut(|all| all.insert(name, kept));
    Some(module)
}

/// A module imports only the shared ones, which are all in the top folder.
fn imported<'s>(
    context: v8::Local<'s, v8::Context>,
    specifier: v8::Local<'s, v8::String>,
    _: v8::Local<'s, v8::FixedArray>,
    _: v8::Local<'s, v8::Module>,
) -> Option<v8::Local<'s, v8::Module>> {
    hooks::in_callback(context, |scope| {
        let path = specifier.to_rust_string_lossy(scope);
        compiled(scope, path.rsplit('/').next()?)
    })
}

#[op2(reentrant)]
pub fn op_library<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    #[string] name: &str,
) -> v8::Local<'s, v8::Value> {
    load(scope, name).unwrap_or_else(|| v8::undefined(scope).into())
}
