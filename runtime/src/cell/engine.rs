//! The V8 in a cell: starts it, and drives a job until its JavaScript has sent a result.

use std::borrow::Cow;
use std::time::Duration;

use deno_core::v8::script_compiler::{CompileOptions, NoCacheReason, Source};
use deno_core::{Extension, ExtensionFileSource, JsRuntime, RuntimeOptions, ascii_str_include, v8};

use super::ops::{self, Driver};
use super::replies::{self, text};
use super::{hooks, link, modules, stack, system};
use crate::job::Position;
use crate::{Fault, Profile, Program, compile};

pub const SNIPPET: &str = "snippet";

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

macro_rules! modules {
    ($($file:literal),*) => {
        &[$(ExtensionFileSource::new(concat!("runcell:/", $file), ascii_str_include!(concat!("../../js/", $file)))),*]
    };
}

const MODULES: &[ExtensionFileSource] = modules![
    "console.js",
    "encode.js",
    "errors.js",
    "inspect.js",
    "main.js",
    "native.js",
    "paging.js",
    "random.js",
    "run.js",
    "sdk.js",
    "text.js",
    "timers.js",
    "url.js"
];

const FUNCTION_MODULES: &[ExtensionFileSource] = modules!["function.js", "http.js", "subtle.js"];

pub struct Engine {
    profile: Profile,
    runtime: JsRuntime,
    driver: Driver,
    rehearsals: u32,
}

impl Engine {
    pub fn new(profile: Profile) -> Self {
        v8::V8::set_flags_from_string(FLAGS);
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
            extensions: vec![Extension {
                name: "runcell",
                ops: Cow::Borrowed(ops::ALL),
                esm_files: [
                    MODULES,
                    if profile.functions {
                        FUNCTION_MODULES
                    } else {
                        &[]
                    },
                ]
                .concat()
                .into(),
                esm_entry_point: Some(if profile.functions {
                    "runcell:/function.js"
                } else {
                    "runcell:/main.js"
                }),
                ..Extension::default()
            }],
            ..RuntimeOptions::default()
        });
        hooks::install(runtime.v8_isolate(), profile.reply_room());
        runtime
            .v8_isolate()
            .set_capture_stack_trace_for_uncaught_exceptions(false, 0);
        runtime
            .v8_isolate()
            .set_prepare_stack_trace_callback(stack::format);
        runtime
            .v8_isolate()
            .set_host_import_module_with_phase_dynamically_callback(refuse_import);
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
                    );
                }
                let files = [(
                    "index.ts".to_owned(),
                    include_str!("../../js/rehearsal-function.ts").to_owned(),
                )]
                .into();
                let head = br#"{"env":{},"method":"POST","url":"http://localhost/?id=1","headers":[["host","localhost"]]}"#;
                self.run_function(
                    &Program {
                        entry: "index.ts".to_owned(),
                        files,
                    },
                    Some((head, b"{}")),
                );
            },
        );
    }

    /// Answers a request, given as its head and its body. Without one, only checks that the program
    /// can be linked.
    pub fn run_function(&mut self, program: &Program, request: Option<(&[u8], &[u8])>) {
        let state = self.runtime.op_state();
        deno_core::scope!(scope, self.runtime);
        match (modules::link(scope, program, request.is_none()), request) {
            (Err(fault), _) => link::fail(&fault),
            (Ok(_), None) => link::finish(&[]),
            (Ok(entry), Some((head, body))) => {
                state
                    .borrow_mut()
                    .put(ops::Entry(v8::Global::new(scope, entry)));
                let job = [
                    text(scope, head).into(),
                    ops::byte_array(scope, body),
                    entry.get_module_namespace(),
                ];
                drive(scope, &self.driver, &job);
            }
        }
    }

    pub fn run_snippet(&mut self, code: &str) {
        let compiled = match system::while_compiling(|| compile::snippet(code)) {
            Ok(compiled) => compiled,
            Err(fault) => return link::fail(&fault),
        };
        stack::register(SNIPPET, compiled.positions);
        deno_core::scope!(scope, self.runtime);
        v8::tc_scope!(let scope, scope);
        let name = text(scope, SNIPPET.as_bytes());
        let source = text(scope, compiled.code.as_bytes());
        let origin = v8::ScriptOrigin::new(
            scope,
            name.into(),
            0,
            0,
            false,
            0,
            None,
            false,
            false,
            false,
            None,
        );
        // A snippet calls nearly every function that it has, and compiling one later means parsing
        // it twice.
        let mut source = Source::new(source, Some(&origin));
        let eager = CompileOptions::EagerCompile;
        match v8::script_compiler::compile(scope, &mut source, eager, NoCacheReason::NoReason)
            .and_then(|script| script.run(scope))
        {
            Some(body) => drive(scope, &self.driver, &[body]),
            // V8 knows early errors that swc leaves to it, such as a name declared twice.
            None => {
                let message = scope.message();
                link::fail(&syntax_error(scope, message));
            }
        }
    }
}

pub fn syntax_error(
    scope: &mut v8::PinScope<'_, '_>,
    message: Option<v8::Local<'_, v8::Message>>,
) -> Fault {
    let Some(message) = message else {
        return compile::too_deep().at(Position::START);
    };
    let text = message.get(scope).to_rust_string_lossy(scope);
    let script = message
        .get_script_resource_name(scope)
        .map(|name| name.to_rust_string_lossy(scope));
    let line = message.get_line_number(scope).unwrap_or(1);
    let position =
        script.and_then(|script| stack::locate(&script, line, message.get_start_column()));
    compile::syntax_error(
        text.trim_start_matches("Uncaught ")
            .trim_start_matches("SyntaxError: "),
    )
    .at(position.unwrap_or(Position::START))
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

/// The compiler refuses `import()`, so only `eval` gets here.
fn refuse_import<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: v8::Local<'s, v8::Data>,
    _: v8::Local<'s, v8::Value>,
    _: v8::Local<'s, v8::String>,
    _: v8::ModuleImportPhase,
    _: v8::Local<'s, v8::FixedArray>,
) -> Option<v8::Local<'s, v8::Promise>> {
    let resolver = v8::PromiseResolver::new(scope)?;
    let error = v8::Exception::type_error(scope, text(scope, compile::NO_IMPORTS.as_bytes()));
    resolver.reject(scope, error);
    Some(resolver.get_promise(scope))
}
