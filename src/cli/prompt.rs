//! Talks to the person at the terminal: questions, hidden input, and the progress bar.

use std::io::IsTerminal;
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use indicatif::{ProgressBar, ProgressStyle};
use runcell_platform::operations::SECRET_BYTES;
use runcell_sdk::{Approver, Ask, Failure, Progress, Result};
use runcell_store::approvals;

use super::input::read_input;
use super::print;

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::new_spinner);

pub fn is_possible() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub async fn confirm(question: String) -> bool {
    let ask = move || {
        // Not `suspend`, whose lock Ctrl-C would wait for.
        BAR.disable_steady_tick();
        BAR.finish_and_clear();
        eprint!("{} [y/N] ", print::plain(&question));
        let answer = std::io::stdin().lines().next().and_then(Result::ok);
        BAR.reset();
        answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    };
    tokio::task::spawn_blocking(ask).await.unwrap_or(false)
}

/// A value from a prompt that does not show it, or else from standard input without its last line
/// break.
pub fn secret(prompt: &str) -> Result<String> {
    let text = if std::io::stdin().is_terminal() {
        rpassword::prompt_password(prompt)?
    } else {
        read_input("-".as_ref(), 16 * SECRET_BYTES)?
    };
    let line = text.strip_suffix('\n').map_or(text.as_str(), |line| {
        line.strip_suffix('\r').unwrap_or(line)
    });
    if line.is_empty() {
        Err(Failure::invalid_request(
            "The value is empty. Pipe it in, or run this in a terminal.",
        ))
    } else {
        Ok(line.to_owned())
    }
}

pub struct Person;

impl Approver for Person {
    fn is_interactive(&self) -> bool {
        true
    }

    fn ask(
        &self,
        Ask {
            operation,
            reason,
            detail,
        }: Ask,
    ) -> BoxFuture<'_, Result<()>> {
        let detail = if detail.is_null() {
            String::new()
        } else {
            format!("\n{detail:#}")
        };
        Box::pin(async move {
            if confirm(format!("{operation}: {reason}{detail}\nGo ahead?")).await {
                Ok(())
            } else {
                Err(approvals::rejected(&operation))
            }
        })
    }
}

pub fn progress_bar() -> Option<Progress> {
    std::io::stderr().is_terminal().then(|| {
        Arc::new(|message: &str, done, total| {
            let template = if total > 1 {
                "{spinner} {msg} [{bar:30}] {pos}/{len}"
            } else {
                "{spinner} {msg}"
            };
            BAR.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_spinner())
                    .progress_chars("=> "),
            );
            BAR.enable_steady_tick(std::time::Duration::from_millis(100));
            BAR.set_length(total);
            BAR.set_position(done);
            BAR.set_message(print::plain(message));
        }) as Progress
    })
}

pub fn clear_progress() {
    BAR.finish_and_clear();
}
