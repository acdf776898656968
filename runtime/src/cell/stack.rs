//! Writes `error.stack`, with places in the text that the caller sent.

use std::cell::RefCell;
use std::fmt::Write;

use deno_core::v8;

use super::replies::text;
use crate::compile::Positions;
use crate::job::Position;

thread_local! {
    /// The caller's scripts by name. Frames in any other script are the runtime's own, and are left out.
    static SCRIPTS: RefCell<Vec<(String, Positions)>> = RefCell::default();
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

/// `report` in `js/errors.js` reads the first place back out of this text.
pub fn format<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    error: v8::Local<'s, v8::Value>,
    sites: v8::Local<'s, v8::Array>,
) -> v8::Local<'s, v8::Value> {
    v8::tc_scope!(let scope, scope);
    let mut stack = error.to_rust_string_lossy(scope);
    for index in 0..sites.length() {
        let ask = |method: &str| {
            let site = sites.get_index(scope, index)?;
            let method = site
                .to_object(scope)?
                .get(scope, text(scope, method.as_bytes()).into())?;
            let answer =
                v8::Local::<v8::Function>::try_from(method)
                    .ok()?
                    .call(scope, site, &[])?;
            (!answer.is_null_or_undefined()).then(|| answer.to_rust_string_lossy(scope))
        };
        let place = || {
            let script = ask("getFileName")?;
            let line = ask("getLineNumber")?;
            let column = ask("getColumnNumber")?;
            let Position { line, column } = locate(
                &script,
                line.parse().ok()?,
                column.parse::<usize>().ok()?.saturating_sub(1),
            )?;
            Some(format!("{script}:{line}:{column}"))
        };
        let _ = match (place(), ask("getFunctionName")) {
            (None, _) => continue,
            (Some(place), Some(function)) => write!(stack, "\n    at {function} ({place})"),
            (Some(place), None) => write!(stack, "\n    at {place}"),
        };
    }
    text(scope, stack.as_bytes()).into()
}
