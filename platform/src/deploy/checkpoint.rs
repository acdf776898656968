//! The points of a deploy at which the tests kill it. A release build has none.

/// Ends the process at once if `RUNCELL_CRASH_AT` is `name`.
pub fn reach(name: &str) {
    if cfg!(debug_assertions)
        && std::env::var("RUNCELL_CRASH_AT").is_ok_and(|wanted| wanted == name)
    {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
