//! The V8 in a cell: starts it, and drives a job until its JavaScript has sent a result.

use std::time::Duration;

use deno_core::v8::script_compiler::{CompileOptions, NoCacheReason};
use deno_core::{Extension, JsRuntime, OpDecl, RuntimeOptions, v8};

use super::ops::{self, Driver};
use super::replies::{self, text};
use super::stack::SNIPPET;
use super::{
    codec, crypto, formats, hooks, imports, library, link, modules, script, stack, system,
};
use crate::{Fault, Profile, compile};

const FLAGS: &str = concat!(
    // A fork keeps only the thread that made it.
    "--single-threaded",
    // V8 recurses on a long method chain. In KB.
    " --stack-size=16000",
    // What the zygote compiled must stay compiled.
    " --no-flush-bytecode",
    // Nothing waits on a cell's collections but the cell, so one pause is cheaper than many steps.
    " --no-incremental-marking",
    // A cell holds no secret from its own snippet, and its scripts never repeat.
    " --no-compilation-cache",
);

/// V8 compiles warm functions in batches. A short request would pay for one that its template began.
const FUNCTION_FLAGS: &str = "--baseline-batch-compilation-threshold=65536";

/// What the names of the native functions that we take from `deno_web` start with.
const WEB_OPS: [&str; 4] = ["op_base64_atob", "op_base64_btoa", "op_encoding_", "op_url"];

const LOADER_OPS: &[OpDecl] = &[
    library::op_library(),
    script::op_compile_eagerly(),
    modules::op_resolve(),
    modules::op_compile(),
    modules::op_imported_names(),
    modules::op_facade(),
    modules::op_link(),
    modules::op_instantiate(),
    modules::op_evaluate(),
    modules::op_evaluate_now(),
];

/// What a function's cell is asked to do. As `TASKS` in `js/function.js`.
#[derive(Clone, Copy)]
pub enum Task {
    Request,
    Load,
    Check,
    Rehearsal,
}

impl Task {
    fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Load => "load",
            Self::Check => "check",
            Self::Rehearsal => "rehearsal",
        }
    }
}

fn extension() -> Extension {
    let web = deno_web::deno_web::lazy_init().ops;
    let is_wanted = |op: &&OpDecl| WEB_OPS.iter().any(|start| op.name.starts_with(start));
    let own = [ops::OPS, LOADER_OPS, codec::OPS, crypto::OPS, formats::OPS]
        .into_iter()
        .flatten();
    Extension {
        name: "runcell",
        ops: own.chain(web.iter().filter(is_wanted)).copied().collect(),
        ..Extension::default()
    }
}

pub struct Engine {
    profile: Profile,
    runtime: JsRuntime,
    driver: Driver,
    rehearsals: u32,
}

impl Engine {
    pub fn new(profile: Profile) -> Self {
        v8::V8::set_flags_from_string(FLAGS);
        if profile.functions {
            v8::V8::set_flags_from_string(FUNCTION_FLAGS);
        }
        let limit = (profile.memory_mb as usize) << 20;
        let parameters = v8::CreateParams::default()
            .set_max_old_generation_size_in_bytes(limit)
            // Three semi-spaces of 8 MB: a reply of a few megabytes is parsed without a collection.
            .set_initial_young_generation_size_in_bytes(24 << 20)
            .set_max_young_generation_size_in_bytes(24 << 20)
            .set_code_range_size_in_bytes(32 << 20)
            .array_buffer_allocator(hooks::buffer_allocator(limit));
        let mut runtime = JsRuntime::new(RuntimeOptions {
            v8_platform: Some(v8::new_single_threaded_default_platform(false).make_shared()),
            create_params: Some(parameters),
            extensions: vec![extension()],
            ..RuntimeOptions::default()
        });
        let isolate = runtime.v8_isolate();
        hooks::install(isolate, profile.reply_room());
        isolate.set_capture_stack_trace_for_uncaught_exceptions(false, 0);
        isolate.set_prepare_stack_trace_callback(stack::format);
        isolate.set_host_import_module_with_phase_dynamically_callback(modules::import_dynamically);
        isolate.set_host_initialize_import_meta_object_callback(modules::describe_module);
        if !profile.functions {
            imports::serve_snippets();
        }
        start_library(
            &mut runtime,
            if profile.functions {
                "function.js"
            } else {
                "main.js"
            },
        );
        let driver = runtime.op_state().borrow_mut().take();
        Self {
            profile,
            runtime,
            driver,
            rehearsals: 0,
        }
    }

    /// Runs a snippet of our own that takes the usual paths. It changes nothing that another
    /// snippet could see.
    pub fn rehearse(&mut self) {
        // A real snippet brings names and shapes that V8 has not seen, which take other paths than
        // known ones.
        self.rehearsals += 1;
        let suffix = format!("_{}", self.rehearsals);
        link::rehearse(
            include_str!("../../js/rehearsal.json").replace("_0", &suffix),
            || {
                if !self.profile.functions {
                    return self.run_snippet(
                        &include_str!("../../js/rehearsal.ts").replace("_0", &suffix),
                        b"",
                    );
                }
                let request = include_bytes!("../../js/rehearsal-request.json");
                self.run_function(Task::Rehearsal, request, b"{}");
            },
        );
    }

    /// Leaves a template's heap without garbage, so that no copy has to collect it.
    pub fn tidy(&mut self) {
        script::compile_eagerly(false);
        let isolate = self.runtime.v8_isolate();
        isolate.low_memory_notification();
        // To walk the heap, V8 first finishes sweeping it.
        isolate.get_heap_code_and_metadata_statistics();
    }

    /// `job` is JSON.
    pub fn run_function(&mut self, task: Task, job: &[u8], body: &[u8]) {
        deno_core::scope!(scope, self.runtime);
        let job = [
            text(scope, task.name().as_bytes()).into(),
            text(scope, job).into(),
            ops::byte_array(scope, body),
        ];
        drive(scope, &self.driver, &job);
    }

    /// `input` is JSON, or empty.
    pub fn run_snippet(&mut self, code: &str, input: &[u8]) {
        let compiled = match system::while_compiling(|| compile::snippet(code)) {
            Ok(compiled) => compiled,
            Err(fault) => return link::fail(&fault),
        };
        if !compiled.calls.is_empty() {
            link::announce(&compiled.calls);
        }
        stack::register(SNIPPET, compiled.positions, None);
        deno_core::scope!(scope, self.runtime);
        v8::tc_scope!(let scope, scope);
        if !input.is_empty() {
            define_input(scope, input);
        }
        let code = text(scope, compiled.code.as_bytes());
        // A snippet calls nearly every function that it has, and compiling one later means parsing
        // it twice.
        let mut source = script::source(scope, SNIPPET, code, false);
        let eager = CompileOptions::EagerCompile;
        match v8::script_compiler::compile(scope, &mut source, eager, NoCacheReason::NoReason)
            .and_then(|script| script.run(scope))
        {
            Some(body) => drive(scope, &self.driver, &[body]),
            // V8 knows early errors that swc leaves to it, such as a name declared twice.
            None => {
                let message = scope.message();
                link::fail(&script::syntax_error(scope, message));
            }
        }
    }
}

fn define_input(scope: &mut v8::PinScope<'_, '_>, json: &[u8]) -> Option<bool> {
    let value = v8::json::parse(scope, text(scope, json))?;
    let global = scope.get_current_context().global(scope);
    global.set(scope, text(scope, b"input").into(), value)
}

fn start_library(runtime: &mut JsRuntime, name: &str) {
    deno_core::scope!(scope, runtime);
    v8::tc_scope!(let scope, scope);
    if library::load(scope, name).is_none() {
        let cause = scope
            .exception()
            .map(|error| error.to_rust_string_lossy(scope));
        panic!("{name} did not start: {cause:?}");
    }
}

/// The event loop. It blocks on the socket itself, which saves a wake-up on each call.
fn drive(scope: &mut v8::PinScope<'_, '_>, driver: &Driver, job: &[v8::Local<'_, v8::Value>]) {
    let receiver = v8::undefined(scope).into();
    let [start, turn, settle] =
        [&driver.start, &driver.turn, &driver.settle].map(|f| v8::Local::new(scope, f));
    start.call(scope, receiver, job);
    loop {
        v8::scope!(let scope, scope);
        scope.perform_microtask_checkpoint();
        let Some(wait_ms) = turn
            .call(scope, receiver, &[])
            .and_then(|wait| wait.number_value(scope))
        else {
            return link::fail(&Fault::new(
                "RUN_EXCEPTION",
                "The snippet broke a built-in that the runtime needs.",
            ));
        };
        if wait_ms < 0.0 {
            return;
        }
        // What a timer queued runs before any reply.
        scope.perform_microtask_checkpoint();
        if link::is_readable(Duration::try_from_secs_f64(wait_ms / 1000.0).ok()) {
            let (header, payload) = link::receive();
            let arguments = replies::arguments(scope, header, payload);
            settle.call(scope, receiver, &arguments);
        }
    }
}
