//! The native functions behind the runtime's JavaScript. `js/ops.d.ts` declares them.

use std::cell::RefCell;
use std::rc::Rc;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use deno_core::{OpDecl, OpState, op2, v8};
use deno_error::JsErrorBox;
use serde::Serialize;
use url::{Url, quirks};

use super::{hooks, link, system};
use crate::frame::Kind;
use crate::limits;

pub const ALL: &[OpDecl] = &[
    op_register(),
    op_limits(),
    op_call(),
    op_members(),
    op_admit_line(),
    op_log(),
    op_finish(),
    op_respond(),
    op_evaluate(),
    op_hash(),
    op_fail(),
    op_out_of_memory(),
    op_unhandled_rejection(),
    op_clock(),
    op_random(),
    op_base64_encode(),
    op_base64_decode(),
    op_utf8_encode(),
    op_utf8_decode(),
    op_url_parse(),
    op_url_set(),
    op_query_parse(),
    op_query_serialize(),
];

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
}

#[op2]
#[serde]
fn op_limits() -> Limits {
    let sizes = [
        limits::VALUE_BYTES,
        limits::MEDIA_BYTES,
        limits::ARGUMENT_BYTES,
        limits::HTTP_BODY_BYTES,
    ];
    let [value, media, arguments, response] = sizes.map(|bytes| bytes as u32);
    Limits {
        value,
        media,
        arguments,
        response,
    }
}

/// Returns false, and sends nothing, if the request is too large.
#[op2(fast)]
fn op_call(id: u32, #[string] request: String) -> bool {
    let fits = request.len() <= limits::ARGUMENT_BYTES;
    if fits {
        link::call(id, request);
    }
    fits
}

#[op2]
#[serde]
fn op_members(#[string] path: &str) -> Vec<String> {
    serde_json::from_slice(&link::members(path)).unwrap_or_default()
}

#[op2(fast)]
fn op_admit_line() -> bool {
    link::admit_line()
}

#[op2(fast)]
fn op_log(level: u8, #[string] line: String) {
    link::log(level, line);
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

/// The linked entry module of a function, until `op_evaluate` runs it.
pub struct Entry(pub v8::Global<v8::Module>);

#[op2(reentrant)]
fn op_evaluate<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: Rc<RefCell<OpState>>,
) -> v8::Local<'s, v8::Value> {
    let entry = state.borrow_mut().try_take::<Entry>();
    entry
        .and_then(|Entry(module)| v8::Local::new(scope, module).evaluate(scope))
        .unwrap_or_else(|| v8::undefined(scope).into())
}

/// A digest, or an HMAC if `keyed`. Returns null for an unknown algorithm.
#[op2]
fn op_hash<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    #[string] name: &str,
    keyed: bool,
    #[buffer] key: &[u8],
    #[buffer] data: &[u8],
) -> v8::Local<'s, v8::Value> {
    fn hash<D: sha2::Digest + sha2::digest::common::BlockSizeUser>(
        key: Option<&[u8]>,
        data: &[u8],
    ) -> Option<Vec<u8>> {
        use hmac::{KeyInit, Mac, SimpleHmac};
        Some(match key {
            Some(key) => SimpleHmac::<D>::new_from_slice(key)
                .ok()?
                .chain_update(data)
                .finalize()
                .into_bytes()
                .to_vec(),
            None => D::digest(data).to_vec(),
        })
    }
    let key = keyed.then_some(key);
    let bytes = match name {
        "SHA-1" => hash::<sha1::Sha1>(key, data),
        "SHA-256" => hash::<sha2::Sha256>(key, data),
        "SHA-384" => hash::<sha2::Sha384>(key, data),
        "SHA-512" => hash::<sha2::Sha512>(key, data),
        _ => None,
    };
    match bytes {
        Some(bytes) => byte_array(scope, &bytes),
        None => v8::null(scope).into(),
    }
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
    getrandom::fill(bytes).map_err(|error| JsErrorBox::generic(error.to_string()))
}

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[op2]
#[string]
fn op_base64_encode(#[buffer] bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

#[op2]
fn op_base64_decode<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    #[string] text: &str,
) -> v8::Local<'s, v8::Value> {
    match BASE64.decode(text) {
        Ok(bytes) => byte_array(scope, &bytes),
        Err(_) => v8::null(scope).into(),
    }
}

#[op2]
fn op_utf8_encode<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    #[string] text: &str,
) -> v8::Local<'s, v8::Value> {
    byte_array(scope, text.as_bytes())
}

/// Returns null if `fatal` is set and the bytes are not UTF-8.
#[op2]
#[string]
fn op_utf8_decode(#[buffer] bytes: &[u8], fatal: bool) -> Option<String> {
    if fatal {
        str::from_utf8(bytes).ok().map(str::to_owned)
    } else {
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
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

#[derive(Serialize)]
struct UrlParts {
    href: String,
    origin: String,
    protocol: String,
    username: String,
    password: String,
    host: String,
    hostname: String,
    port: String,
    pathname: String,
    search: String,
    hash: String,
}

impl From<Url> for UrlParts {
    fn from(url: Url) -> Self {
        Self {
            origin: quirks::origin(&url),
            protocol: quirks::protocol(&url).into(),
            username: quirks::username(&url).into(),
            password: quirks::password(&url).into(),
            host: quirks::host(&url).into(),
            hostname: quirks::hostname(&url).into(),
            port: quirks::port(&url).into(),
            pathname: quirks::pathname(&url).into(),
            search: quirks::search(&url).into(),
            hash: quirks::hash(&url).into(),
            href: url.into(),
        }
    }
}

#[op2]
#[serde]
fn op_url_parse(#[string] text: &str, #[string] base: Option<String>) -> Option<UrlParts> {
    let base = base.as_deref().map(Url::parse).transpose().ok()?;
    Url::options()
        .base_url(base.as_ref())
        .parse(text)
        .ok()
        .map(UrlParts::from)
}

#[op2]
#[serde]
fn op_url_set(
    #[string] href: &str,
    #[string] part: &str,
    #[string] value: &str,
) -> Option<UrlParts> {
    let mut url = Url::parse(href).ok()?;
    // The URL standard has a setter ignore a value that does not fit.
    match part {
        "protocol" => quirks::set_protocol(&mut url, value).ok()?,
        "username" => quirks::set_username(&mut url, value).ok()?,
        "password" => quirks::set_password(&mut url, value).ok()?,
        "host" => quirks::set_host(&mut url, value).ok()?,
        "hostname" => quirks::set_hostname(&mut url, value).ok()?,
        "port" => quirks::set_port(&mut url, value).ok()?,
        "pathname" => quirks::set_pathname(&mut url, value),
        "search" => quirks::set_search(&mut url, value),
        _ => quirks::set_hash(&mut url, value),
    }
    Some(url.into())
}

#[op2]
#[serde]
fn op_query_parse(#[string] query: &str) -> Vec<(String, String)> {
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

#[op2]
#[string]
fn op_query_serialize(#[serde] pairs: Vec<(String, String)>) -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs)
        .finish()
}
