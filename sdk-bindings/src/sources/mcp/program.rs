//! Starts a source's program, and keeps the last of what it prints.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use rmcp::RoleClient;
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use super::keeper;
use super::lines::Lines;
use crate::config::{self, Shared};
use crate::{lock, text};

/// All that a source's program inherits. The rest of our environment may hold other sources'
/// credentials.
const BASE_ENVIRONMENT: [&str; 8] = [
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TMPDIR",
];
const LINES_KEPT: usize = 12;

/// The last lines of a program's standard error, which usually say why it ended.
#[derive(Clone, Default)]
pub struct LastWords(Arc<Mutex<VecDeque<String>>>);

impl LastWords {
    pub fn text(&self) -> String {
        text::one_line(&lock(&self.0).make_contiguous().join(" "))
    }

    async fn keep(self, source: String, stderr: ChildStderr, shared: Arc<Shared>) {
        let mut stderr = BufReader::new(stderr);
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut stderr)
            .take(64 << 10)
            .read_until(b'\n', &mut bytes)
            .await
        {
            let mut line = String::from_utf8_lossy(&bytes).into_owned();
            bytes.clear();
            shared.redactor.text(&mut line);
            tracing::debug!(source, "{}", line.trim_end());
            let mut lines = lock(&self.0);
            lines.push_back(text::clipped(line.trim(), 300));
            if lines.len() > LINES_KEPT {
                lines.pop_front();
            }
        }
    }
}

/// The program ends when the transport is dropped.
pub fn start(
    source: &str,
    config: &config::Mcp,
    shared: &Arc<Shared>,
    last_words: &LastWords,
) -> std::io::Result<Lines<RoleClient, ChildStdout, ChildStdin>> {
    let mut command = keeper::command(config.command.as_deref().unwrap_or_default())?;
    let inherited = BASE_ENVIRONMENT
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    let own = config
        .env
        .iter()
        .map(|(name, value)| (name, value.expose_secret()));
    command
        .args(&config.args)
        .env_clear()
        .envs(inherited)
        .envs(own);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    if let Some(folder) = &config.cwd {
        command.current_dir(folder);
    }
    let mut child = command.spawn()?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(std::io::ErrorKind::BrokenPipe.into());
    };
    lock(&last_words.0).clear();
    tokio::spawn(
        last_words
            .clone()
            .keep(source.to_owned(), stderr, Arc::clone(shared)),
    );
    tokio::spawn(async move { child.wait().await });
    Ok(Lines::new(stdout, stdin, shared.reply_bytes))
}
