//! Tells where an error was made, in the text that the caller sent.

use std::cell::RefCell;
use std::fmt::Write;

use deno_core::v8;

use crate::compile::{Position, Positions};

thread_local! {
    /// The caller's scripts by name. Frames in any other script are the runtime's own, and are left out.
    static SCRIPTS: RefCell<Vec<(String, Positions)>> = RefCell::default();
}

pub struct Frame {
    function: Option<String>,
    pub script: String,
    pub position: Position,
}

pub fn register(script: &str, positions: Positions) {
    SCRIPTS.with_borrow_mut(|scripts| {
        scripts.retain(|(name, _)| name != script);
        scripts.push((script.to_owned(), positions));
    });
}

/// Maps V8's 1-based line and 0-based column.
pub fn locate(script: &str, line: usize, column: usize) -> Option<Position> {
    SCRIPTS.with_borrow(|scripts| {
        let (_, positions) = scripts.iter().find(|(name, _)| name == script)?;
        Some(positions.original(line.saturating_sub(1), column))
    })
}

pub fn frames(scope: &mut v8::PinScope<'_, '_>, error: v8::Local<'_, v8::Value>) -> Vec<Frame> {
    let Some(trace) = v8::Exception::get_stack_trace(scope, error) else { return Vec::new() };
    (0..trace.get_frame_count())
        .filter_map(|index| {
            let frame = trace.get_frame(scope, index)?;
            let script = frame.get_script_name(scope)?.to_rust_string_lossy(scope);
            let position = locate(&script, frame.get_line_number(), frame.get_column().saturating_sub(1))?;
            let function = frame.get_function_name(scope).map(|name| name.to_rust_string_lossy(scope));
            Some(Frame { function: function.filter(|name| !name.is_empty()), script, position })
        })
        .collect()
}

/// Writes `error.stack`.
pub fn format<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    error: v8::Local<'s, v8::Value>,
    _: v8::Local<'s, v8::Array>,
) -> v8::Local<'s, v8::Value> {
    v8::tc_scope!(let scope, scope);
    let mut text = error.to_rust_string_lossy(scope);
    for Frame { function, script, position: Position { line, column } } in frames(scope, error) {
        let _ = match function {
            Some(function) => write!(text, "\n    at {function} ({script}:{line}:{column})"),
            None => write!(text, "\n    at {script}:{line}:{column}"),
        };
    }
    v8::String::new(scope, &text).unwrap_or_else(|| v8::String::empty(scope)).into()
}
