//! The native functions behind the runtime's JavaScript. `js/ops.d.ts` declares them.

use deno_core::{OpDecl, OpState, op2, v8};
use deno_error::JsErrorBox;
use serde::Serialize;

use super::{hooks, link, system};
use crate::frame::{Header, Kind};
use crate::limits;

pub const OPS: &[OpDecl] = &[
    op_register(),
    op_limits(),
    op_call(),
    op_transfer(),
    op_cancel(),
    op_members(),
    op_admit_line(),
    op_log(),
    op_misreads(),
    op_finish(),
    op_respond(),
    op_fail(),
    op_out_of_memory(),
    op_unhandled_rejection(),
    op_clock(),
    op_random(),
];

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub fn thrown(error: impl ToString) -> JsErrorBox {
    JsErrorBox::generic(error.to_string())
}

/// The functions by which the engine drives a run.
pub struct Driver {
    pub start: v8::Global<v8::Function>,
    pub turn: v8::Global<v8::Function>,
    pub settle: v8::Global<v8::Function>,
}

#[op2(fast)]
fn op_register(
    scope: &mut v8::PinScope<'_, '_>,
    state: &mut OpState,
    start: v8::Local<v8::Function>,
    turn: v8::Local<v8::Function>,
    settle: v8::Local<v8::Function>,
) {
    let [start, turn, settle] =
        [start, turn, settle].map(|function| v8::Global::new(scope, function));
    state.put(Driver {
        start,
        turn,
        settle,
    });
}

#[derive(Serialize)]
struct Limits {
    value: u32,
    media: u32,
    arguments: u32,
    response: u32,
    chunk: u32,
}

#[op2]
#[serde]
fn op_limits() -> Limits {
    let sizes = [
        limits::VALUE_BYTES,
        limits::MEDIA_BYTES,
        limits::ARGUMENT_BYTES,
        limits::HTTP_BODY_BYTES,
        limits::CHUNK_BYTES,
    ];
    let [value, media, arguments, response, chunk] = sizes.map(|bytes| bytes as u32);
    Limits {
        value,
        media,
        arguments,
        response,
        chunk,
    }
}

/// Returns false, and sends nothing, if the request is too large.
#[op2(fast)]
fn op_call(id: u32, #[string] request: String) -> bool {
    let fits = request.len() <= limits::ARGUMENT_BYTES;
    if fits {
        link::call(
            Header {
                id,
                ..Header::new(Kind::Call, request.len())
            },
            request.into(),
        );
    }
    fits
}

/// As `op_call`.
#[op2(fast)]
fn op_transfer(id: u32, #[string] step: &str, #[buffer] bytes: &[u8], has_effect: bool) -> bool {
    let header = Header {
        id,
        tag: has_effect.into(),
        split: step.len() as u32,
        ..Header::new(Kind::Transfer, step.len() + bytes.len())
    };
    let fits = header.length as usize <= limits::ARGUMENT_BYTES;
    if fits {
        link::call(header, [step.as_bytes(), bytes].concat());
    }
    fits
}

#[op2(fast)]
fn op_cancel(id: u32) {
    link::cancel(id);
}

#[op2]
#[serde]
fn op_members(#[string] path: &str) -> Vec<String> {
    serde_json::from_slice(&link::ask(Kind::Members, path)).unwrap_or_default()
}

#[op2(fast)]
fn op_admit_line() -> bool {
    link::admit_line()
}

#[op2(fast)]
fn op_log(level: u8, #[string] line: String) {
    link::log(level, line);
}

#[op2(fast)]
fn op_misreads(#[string] json: &str) {
    link::report_misreads(json.as_bytes());
}

/// Returns false, and sends nothing, if the JSON is over `allowance` bytes.
#[op2(nofast)]
fn op_finish(scope: &mut v8::PinScope<'_, '_>, #[string] json: &str, allowance: u32) -> bool {
    hooks::enforce_limit(scope);
    let fits = json.len() <= allowance as usize;
    if fits {
        link::finish(json.as_bytes());
    }
    fits
}

/// Sends a function's response: a line of JSON, then the body.
#[op2(fast)]
fn op_respond(#[string] head: &str, #[buffer] body: &[u8]) {
    link::finish(&[head.as_bytes(), b"\n", body].concat());
}

#[op2(fast)]
fn op_fail(#[string] json: &str) {
    link::end(Kind::Fault, json.as_bytes());
}

#[op2(fast)]
fn op_out_of_memory() {
    system::die(Kind::OutOfMemory)
}

/// Returns the reason in an array of one, or an empty array.
#[op2]
fn op_unhandled_rejection<'s>(scope: &mut v8::PinScope<'s, '_>) -> v8::Local<'s, v8::Array> {
    let reason = hooks::unhandled_rejection(scope).map(|promise| promise.result(scope));
    v8::Array::new_with_elements(scope, reason.as_slice())
}

/// Milliseconds on a monotonic clock.
#[op2(fast)]
fn op_clock() -> f64 {
    static ORIGIN: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    ORIGIN.elapsed().as_secs_f64() * 1000.0
}

#[op2(fast)]
fn op_random(#[buffer] bytes: &mut [u8]) -> Result<(), JsErrorBox> {
    getrandom::fill(bytes).map_err(thrown)
}

/// Copies `bytes` into a `Uint8Array` that counts against the memory limit.
pub fn byte_array<'s>(scope: &mut v8::PinScope<'s, '_>, bytes: &[u8]) -> v8::Local<'s, v8::Value> {
    let buffer = v8::ArrayBuffer::new(scope, bytes.len());
    for (place, &byte) in buffer.get_backing_store().iter().zip(bytes) {
        place.set(byte);
    }
    v8::Uint8Array::new(scope, buffer, 0, bytes.len())
        .map_or_else(|| system::die(Kind::OutOfMemory), Into::into)
}
