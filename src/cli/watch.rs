//! `runcell up --watch`: ships the folder each time that it changes, and shows the app's logs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use runcell_sdk::{Failure, Result};
use serde_json::{Map, Value};
use walkdir::{DirEntry, WalkDir};

use super::terminal::Terminal;
use super::{logs, print, prompt, views};
use crate::up::{Outline, Status};

/// The least time between two looks at the folder. An editor's save is over by the second.
const POLL: Duration = Duration::from_millis(100);

/// The size and the time of each file.
#[derive(PartialEq)]
struct Snapshot(HashMap<PathBuf, (u64, Option<SystemTime>)>);

impl Snapshot {
    fn of(folder: &Path, home: &Path) -> Self {
        let is_watched = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_hidden = name.starts_with('.') && name != ".well-known";
            entry.depth() == 0 || !(is_hidden || name == "node_modules" || entry.path() == home)
        };
        let entries = WalkDir::new(folder)
            .into_iter()
            .filter_entry(is_watched)
            .flatten();
        let files = entries.filter_map(|entry| {
            let about = entry
                .path()
                .metadata()
                .ok()
                .filter(|about| about.is_file())?;
            Some((entry.into_path(), (about.len(), about.modified().ok())))
        });
        Self(files.collect())
    }

    /// The files that are in both, and differ.
    fn rewritten(&self, later: &Self) -> HashSet<PathBuf> {
        let differs =
            |(path, stamp): &(&PathBuf, _)| later.0.get(*path).is_some_and(|now| now != *stamp);
        self.0
            .iter()
            .filter(differs)
            .map(|(path, _)| path.clone())
            .collect()
    }
}

struct Watcher<'a> {
    terminal: &'a Terminal,
    folder: PathBuf,
    /// What the last build rewrote.
    outputs: HashSet<PathBuf>,
}

impl Watcher<'_> {
    async fn look(&self) -> Result<Snapshot> {
        let folder = self.folder.clone();
        let home = self.terminal.app.home().canonicalize().unwrap_or_default();
        Ok(tokio::task::spawn_blocking(move || Snapshot::of(&folder, &home)).await?)
    }

    /// Returns once the folder differs from `shipped`, and has come to rest.
    async fn wait_for_change(&self, shipped: &Snapshot) -> Result<Snapshot> {
        let mut last = None;
        loop {
            let started = Instant::now();
            let now = self.look().await?;
            if now != *shipped && last.as_ref() == Some(&now) {
                return Ok(now);
            }
            last = Some(now);
            // A large folder is looked at less often, so that watching takes a fifth of a core at most.
            tokio::time::sleep(POLL.max(4 * started.elapsed())).await;
        }
    }

    /// The folder as it counts as shipped after a build. A file that was saved meanwhile does not,
    /// unless the build before rewrote it too.
    async fn after_build(&mut self, before: &Snapshot) -> Result<Snapshot> {
        let mut after = self.look().await?;
        let rewritten = before.rewritten(&after);
        after
            .0
            .retain(|path, _| !rewritten.contains(path) || self.outputs.contains(path));
        self.outputs = rewritten;
        Ok(after)
    }

    /// Prints how it went, which may be a failure that the next save mends.
    async fn ship(&self, up: &Map<String, Value>) -> Result<Option<Outline>> {
        let output = self.terminal.output("up", up).await?;
        prompt::clear_progress();
        print::output(&output, self.terminal.json, views::up)?;
        Ok(serde_json::from_str(&output.json).ok())
    }
}

/// `up` is the tool's input.
pub async fn watch(
    terminal: &Terminal,
    source: Option<&str>,
    mut up: Map<String, Value>,
) -> Result<ExitCode> {
    let folder = Path::new(source.unwrap_or(".")).canonicalize();
    let folder =
        folder.map_err(|_| Failure::invalid_request("--watch needs a folder on this machine."))?;
    let mut watcher = Watcher {
        terminal,
        folder,
        outputs: HashSet::new(),
    };
    let (shipped_to, mut project) = tokio::sync::watch::channel(None);
    let ship_changes = async {
        let mut before = watcher.look().await?;
        loop {
            let report = watcher.ship(&up).await?;
            if let Some(report) = report
                .as_ref()
                .filter(|report| report.status == Status::Succeeded)
            {
                // Whoever approved the first has asked for the others.
                up.insert("yes".to_owned(), true.into());
                shipped_to.send_replace(report.project.id.clone());
            }
            if report.is_some_and(|report| report.has_built()) {
                before = watcher.after_build(&before).await?;
            }
            eprintln!("Watching for changes. Ctrl-C stops.");
            before = watcher.wait_for_change(&before).await?;
        }
    };
    let show_logs = async {
        let known = project.wait_for(Option::is_some).await.map(|id| id.clone());
        logs::follow_from_now(terminal, known.ok().flatten()).await
    };
    let target = std::sync::Arc::clone(&terminal.app.target);
    tokio::spawn(async move { target.attend().await });
    tokio::select! {
        outcome = ship_changes => outcome,
        outcome = show_logs => outcome,
    }
}
