//! `runcell console`.

use std::io::IsTerminal;
use std::sync::Arc;

use runcell_sdk::{Channel, Result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::wiring::Life;
use super::{Global, print};
use crate::console::local::Console;
use crate::console::{self, PATH};
use crate::signal::stop_signal;

fn offer(global: &Global, link: &str, opens_browser: bool) {
    match global.json {
        true => print::json(&Value::from_iter([("url", link)])),
        false => print::line(link),
    }
    if opens_browser && let Err(error) = open::that_detached(link) {
        eprintln!("No browser could be opened: {error}.");
    }
}

/// Returns when the person presses Enter.
async fn enter() -> Option<()> {
    let read = || std::io::stdin().lines().next()?.ok().map(drop);
    tokio::task::spawn_blocking(read).await.ok()?
}

pub(super) async fn open(global: &Global, opens_browser: bool) -> Result<()> {
    if let Some(server) = &global.server {
        let link = format!("{}{PATH}", server.as_str().trim_end_matches('/'));
        eprintln!("Sign in there with your token.");
        offer(global, &link, opens_browser);
        return Ok(());
    }
    let app = global.app(Life::Server)?;
    app.gate.catalog.prefetch();
    app.follow_config();
    let person = app.caller(Channel::Terminal);
    let usual = console::usual_address(app.home());
    let (console, listener) = Console::bind(Arc::clone(&app.agent), person, usual).await?;
    let target = Arc::clone(&app.target);
    tokio::spawn(async move { target.attend().await });

    let is_attended = std::io::stdin().is_terminal();
    let again = if is_attended {
        " Press Enter for another."
    } else {
        ""
    };
    eprintln!("This link signs in once, within ten minutes.{again} Ctrl-C stops the console.");
    offer(global, &console.new_link(), opens_browser);
    let offer_more = async {
        while is_attended && enter().await.is_some() {
            offer(global, &console.new_link(), opens_browser);
        }
        std::future::pending().await
    };
    tokio::select! {
        () = Arc::clone(&console).serve(listener, CancellationToken::new()) => {}
        () = stop_signal() => {}
        () = offer_more => {}
    }
    Ok(())
}
