//! The modules of Node.js: those that a cell has, and what to use in place of the others.

/// Each is a file in `js/node/`, or a row in `js/builtins.js`.
const PRESENT: [&str; 24] = [
    "assert",
    "assert/strict",
    "async_hooks",
    "buffer",
    "console",
    "crypto",
    "events",
    "module",
    "path",
    "path/posix",
    "perf_hooks",
    "process",
    "querystring",
    "stream",
    "stream/consumers",
    "stream/promises",
    "stream/web",
    "string_decoder",
    "timers",
    "timers/promises",
    "url",
    "util",
    "util/types",
    "zlib",
];

/// Modules that need a machine, with advice for a snippet and for a function.
const ABSENT: [(&str, &str, &str); 6] = [
    (
        "fs",
        "There are no files. Data comes and goes through `r`.",
        "There are no files. Use `r.assets` or `r.sql`, or import a JSON file.",
    ),
    (
        "dgram dns http http2 https net tls",
        "There is no network. Call an API through `r`; the `docs` tool lists them.",
        "Use `fetch` to make a request, and the default export to answer one.",
    ),
    (
        "child_process cluster worker_threads",
        "Nothing can be started. Use `Promise.all` to make calls at once.",
        "Nothing can be started. Use `Promise.all` to make calls at once.",
    ),
    (
        "node:sqlite",
        "Use `r.project(id).sql`, or a SQL source.",
        "Use `r.sql`.",
    ),
    (
        "os process",
        "There is no machine or environment. The server adds credentials to each call on `r`.",
        "There is no machine to describe. Secrets are in `process.env`.",
    ),
    (
        "constants diagnostics_channel domain inspector punycode readline repl sys \
         trace_events tty v8 vm wasi",
        "Use the language's own built-ins, and `console` for output.",
        "Use the language's own built-ins, and `console` for output.",
    ),
];

#[derive(Debug, PartialEq)]
pub enum Builtin<'a> {
    Present(&'a str),
    /// With the message that says so.
    Absent(String),
}

/// `None` unless `specifier` names a module of Node.js. `for_snippet` is false in a package.
pub fn find(specifier: &str, for_snippet: bool) -> Option<Builtin<'_>> {
    let name = specifier.strip_prefix("node:").unwrap_or(specifier);
    let is_withheld = for_snippet && name == "process";
    if PRESENT.contains(&name) && !is_withheld {
        return Some(Builtin::Present(name));
    }
    let family = name.trim_end_matches("/promises");
    let row = ABSENT.iter().find(|(names, ..)| {
        names
            .split(' ')
            .any(|absent| absent == family || absent == specifier)
    });
    let advice = match row {
        Some((_, snippet, _)) if for_snippet => snippet,
        Some((_, _, function)) => function,
        None if name != specifier => "The docs topic `javascript` lists the modules that are.",
        None => return None,
    };
    Some(Builtin::Absent(format!(
        "node:{name} is not available. {advice}"
    )))
}
