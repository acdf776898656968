//! Writes `error.stack`, with places in the text that people wrote.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt::Write;

use deno_core::v8;
use sourcemap::DecodedMap;

use super::imports::{self, MapPlace};
use super::replies::text;
use crate::compile::Positions;
use crate::job::Position;
use crate::modules::beside;

pub const SNIPPET: &str = "snippet";

struct Script {
    positions: Positions,
    map_place: Option<MapPlace>,
    /// Read when a place in the script is first shown.
    map: OnceCell<Option<DecodedMap>>,
}

thread_local! {
    /// The caller's scripts by name. Frames in any other script are the runtime's own, and are left out.
    static SCRIPTS: RefCell<HashMap<String, Script>> = RefCell::default();
}

pub fn register(name: &str, positions: Positions, map_place: Option<MapPlace>) {
    let script = Script {
        positions,
        map_place,
        map: OnceCell::new(),
    };
    SCRIPTS.with_borrow_mut(|scripts| scripts.insert(name.to_owned(), script));
}

impl Script {
    fn through_map(&self, name: &str, at: Position) -> Option<(String, Position)> {
        let place = self.map_place.as_ref()?;
        let read = || match place {
            MapPlace::DataUrl(url) => {
                sourcemap::decode_data_url(&url.replacen(";charset=utf-8", "", 1)).ok()
            }
            MapPlace::File(name) => {
                sourcemap::decode_slice(imports::read(name).ok()?.code.as_bytes()).ok()
            }
        };
        let map = self.map.get_or_init(read).as_ref()?;
        let token = map.lookup_token(at.line - 1, at.column - 1)?;
        let home = match place {
            MapPlace::DataUrl(_) => name,
            MapPlace::File(name) => name,
        };
        let position = Position {
            line: token.get_src_line().checked_add(1)?,
            column: token.get_src_col().checked_add(1)?,
        };
        Some((beside(home, token.get_source()?), position))
    }
}

/// Maps V8's 1-based line and 0-based column to a file and a place in it.
pub fn locate(name: &str, line: usize, column: usize) -> Option<(String, Position)> {
    SCRIPTS.with_borrow(|scripts| {
        let script = scripts.get(name)?;
        let position = script.positions.original(line.saturating_sub(1), column);
        let mapped = script.through_map(name, position);
        Some(mapped.unwrap_or_else(|| (name.to_owned(), position)))
    })
}

/// Some packages set `Error.prepareStackTrace` for a moment, to learn who called them.
fn own_formatter<'s>(scope: &v8::PinScope<'s, '_>) -> Option<v8::Local<'s, v8::Function>> {
    let global = scope.get_current_context().global(scope);
    let class = global
        .get(scope, text(scope, b"Error").into())?
        .to_object(scope)?;
    class
        .get(scope, text(scope, b"prepareStackTrace").into())?
        .try_into()
        .ok()
}

/// `report` in `js/errors.js` reads the first place back out of this text.
pub fn format<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    error: v8::Local<'s, v8::Value>,
    sites: v8::Local<'s, v8::Array>,
) -> v8::Local<'s, v8::Value> {
    v8::tc_scope!(let scope, scope);
    let by_package =
        own_formatter(scope).and_then(|format| format.call(scope, error, &[error, sites.into()]));
    if let Some(stack) = by_package {
        return stack;
    }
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
            let line = ask("getLineNumber")?.parse().ok()?;
            let column: usize = ask("getColumnNumber")?.parse().ok()?;
            let (file, Position { line, column }) =
                locate(&script, line, column.saturating_sub(1))?;
            Some(format!("{file}:{line}:{column}"))
        };
        let _ = match (place(), ask("getFunctionName")) {
            (None, _) => continue,
            (Some(place), Some(function)) => write!(stack, "\n    at {function} ({place})"),
            (Some(place), None) => write!(stack, "\n    at {place}"),
        };
    }
    text(scope, stack.as_bytes()).into()
}
