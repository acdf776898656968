//! Fuzzes the parser that `PARSER` names. They share one program, since linking is slow.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = || String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "snippet" => runcell_runtime::fuzz::snippet(&text()),
        "frames" => runcell_runtime::fuzz::frames(bytes),
        "document" => runcell_sdk::fuzz::document(&text()).unwrap_or_default(),
        "spec" => runcell_platform::fuzz::spec(bytes).unwrap_or_default(),
        "query" => _ = runcell_platform::fuzz::query(&text()),
        "signature" => runcell::fuzz::signature(bytes),
        _ => panic!("set PARSER to snippet, frames, document, spec, query or signature"),
    }
});
