//! Finds the app: its folder, and its manifest or else its static site.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use runcell_platform::folder::Folder;
use runcell_platform::model::fault::{invalid, unsupported};
use runcell_platform::model::spec::{FileError, Files, Unresolved, ValidSpec};
use runcell_sdk::{Code, Failure, Result, text};
use runcell_store::id::sha256;
use serde_json::{Value, json};

use super::leave::Leave;
use super::manifest::Manifest;
use super::{BuildMode, Up, unbuilt};

const MANIFEST_BYTES: usize = 64 << 20;
const CLONE_TIME: Duration = Duration::from_secs(240);

pub struct Found {
    pub folder: Folder,
    pub manifest: Manifest,
    pub description: String,
    /// The folder's path or the repository's URL, which is the same on the next run.
    identity: String,
    /// Holds a clone for as long as it is needed.
    clone: Option<tempfile::TempDir>,
}

fn no_app(message: impl Into<String>) -> Failure {
    Failure::new(Code::AppNotFound, message).edit(
        "Pass the app's folder as `source`. It needs an index.html or a run402.json: see the docs \
         topic `manifest`.",
    )
}

impl Found {
    pub async fn validate(&self) -> Result<ValidSpec, Unresolved> {
        self.folder.validate(self.manifest.spec.clone()).await
    }

    pub fn has_build(&self) -> bool {
        !self.manifest.commands().is_empty()
    }

    /// Tells the project of a Git source from others. A folder has its link for that.
    pub fn clone_key(&self, given: Option<&str>) -> Option<String> {
        let name = self.name(given, &self.identity);
        self.clone
            .as_ref()
            .map(|_| sha256(json!([self.identity, name, null, self.folder.home]).to_string()))
    }

    fn name(&self, given: Option<&str>, place: &str) -> String {
        let last = place
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or("app")
            .trim_end_matches(".git");
        text::clipped(given.or(self.manifest.project_name()).unwrap_or(last), 100)
    }

    pub fn project_name(&self, given: Option<&str>) -> Result<String> {
        if self.manifest.shares_a_project() {
            return Err(invalid(
                "lifecycle.project",
                "it is `shared`, so name the project with `project_id`",
            ));
        }
        let without_branch = self
            .identity
            .split('#')
            .next()
            .filter(|_| self.clone.is_some());
        Ok(self.name(given, without_branch.unwrap_or(&self.identity)))
    }
}

/// The entry of `folder` with this name, in any letter case.
fn entry(folder: &Path, name: &str) -> Option<String> {
    let names: Vec<_> = std::fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names
        .iter()
        .find(|found| *found == name)
        .or_else(|| names.iter().find(|found| found.eq_ignore_ascii_case(name)))
        .cloned()
}

impl Up {
    pub(super) async fn discover(&self) -> Result<Found> {
        let source = self
            .input
            .source
            .as_deref()
            .or(self.input.dir.as_deref())
            .unwrap_or(".");
        let clone = if source.contains("://") || source.starts_with("git@") {
            Some(self.clone(source).await?)
        } else {
            None
        };
        let root = match &clone {
            Some(clone) => clone.path().canonicalize()?,
            None => self.local_folder(source).await?,
        };
        let identity = if clone.is_some() {
            source.to_owned()
        } else {
            root.display().to_string()
        };
        let mut folder = Folder {
            base: root.clone(),
            root,
            home: self.shipper.home.clone(),
            is_plain: false,
        };

        let named = self.input.manifest.clone().or_else(|| {
            Folder::MANIFESTS
                .iter()
                .find_map(|name| entry(&folder.root, name))
        });
        let (json, mut description) = match named {
            Some(name) if !name.to_lowercase().ends_with(".json") => {
                return Err(unsupported(
                    "manifest",
                    "A manifest is JSON. runcell never executes a TypeScript config.",
                ));
            }
            Some(name) => {
                let broken = |cause: FileError| {
                    Failure::new(Code::InvalidSpec, cause.to_string())
                        .with("path", &name)
                        .edit("Correct the manifest: see the docs topic `manifest`.")
                };
                let json =
                    serde_json::from_str(&folder.text(&name, MANIFEST_BYTES).map_err(broken)?);
                let json = json.map_err(|error| {
                    broken(format!("{name} is not valid JSON: {error}.").into())
                })?;
                folder.base = folder
                    .locate(&name)
                    .map_err(broken)?
                    .parent()
                    .map_or(folder.base, Path::to_owned);
                (json, format!("Found {name}."))
            }
            None => {
                folder.is_plain = true;
                let note = match folder.root.join(".gitignore").exists() {
                    true => " What its .gitignore hides is left out.",
                    false => "",
                };
                (static_site(&folder)?, format!("Found a static site.{note}"))
            }
        };
        let manifest = Manifest::read(json, self.input.name.as_deref())?;
        if self.input.build_mode.or(manifest.build_mode()) == Some(BuildMode::Remote) {
            return Err(unsupported("build_mode", "Use `sandbox` or `local`."));
        }
        if let unlisted @ [_, ..] = unlisted_migrations(&folder, &manifest).as_slice() {
            let files = text::clipped(&unlisted.join(", "), 500);
            description +=
                &format!(" Not applied, since database.migrations does not list them: {files}.");
        }
        Ok(Found {
            folder,
            manifest,
            description,
            identity,
            clone,
        })
    }

    async fn local_folder(&self, source: &str) -> Result<PathBuf> {
        if self.context.caller.remote {
            let failure = Failure::new(
                Code::PolicyDenied,
                "A remote caller cannot name a folder on the server.",
            );
            return Err(failure.run(
                "runcell mcp --server URL --allow-writes",
                "Through the proxy, `up` reads your own folder. Or use `deploy`.",
            ));
        }
        let home = dirs::home_dir().and_then(|home| home.canonicalize().ok());
        let working = std::env::current_dir()?.canonicalize()?;
        let path = source
            .strip_prefix("~/")
            .zip(home.as_ref())
            .map_or_else(|| PathBuf::from(source), |(rest, home)| home.join(rest));
        let root = path
            .canonicalize()
            .ok()
            .filter(|root| root.is_dir())
            .ok_or_else(|| no_app(format!("{} is not a folder.", path.display())))?;
        // Clients start their servers in these two, so they are not a sign of where the user works.
        let is_catch_all =
            |folder: &Path| folder.parent().is_none() || Some(folder) == home.as_deref();
        if is_catch_all(&root) || root == self.shipper.home {
            return Err(no_app(format!(
                "{} is not an app's folder.",
                root.display()
            )));
        }
        let inside = root
            .strip_prefix(&working)
            .ok()
            .filter(|_| working.parent().is_some());
        let is_hidden = |inside: &Path| {
            inside
                .iter()
                .any(|step| step.as_encoded_bytes().starts_with(b"."))
        };
        let holds_state =
            root.starts_with(&self.shipper.home) && !working.starts_with(&self.shipper.home);
        if holds_state || inside.is_none_or(|inside| is_catch_all(&working) && is_hidden(inside)) {
            self.allow(Leave::Folder(&root)).await?;
        }
        Ok(root)
    }

    async fn clone(&self, source: &str) -> Result<tempfile::TempDir> {
        let failed = |cause: String| {
            Failure::new(Code::CloneFailed, cause)
                .edit("Check the URL, and that the repository is public.")
        };
        if !self.is_person() && !source.starts_with("https://") {
            return Err(failed(
                "Over MCP, a Git source must be an https:// URL.".to_owned(),
            ));
        }
        self.allow(Leave::Git(source)).await?;
        let clone = tempfile::Builder::new()
            .prefix("runcell-clone-")
            .tempdir()?;
        let (url, reference) = source
            .split_once('#')
            .map_or((source, None), |(url, reference)| {
                (url, Some(format!("--branch={reference}")))
            });
        let mut git = tokio::process::Command::new("git");
        git.args(["clone", "--quiet", "--depth=1"])
            .args(reference)
            .arg("--")
            .arg(url)
            .arg(clone.path());
        git.env("GIT_TERMINAL_PROMPT", "0")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        if !self.is_person() {
            // An agent's clone does not get the user's credential helpers.
            git.envs([
                ("GIT_ALLOW_PROTOCOL", "https"),
                ("GIT_CONFIG_GLOBAL", "/dev/null"),
                ("GIT_CONFIG_SYSTEM", "/dev/null"),
            ])
            .env("HOME", clone.path());
        }
        let output = self
            .context
            .untimed(tokio::time::timeout(CLONE_TIME, git.output()))
            .await
            .map_err(|_| failed("git did not finish in time.".to_owned()))?;
        let output =
            output.map_err(|error| failed(format!("git could not be started: {error}.")))?;
        if output.status.success() {
            Ok(clone)
        } else {
            Err(failed(text::clipped(
                String::from_utf8_lossy(&output.stderr).trim(),
                1000,
            )))
        }
    }
}

/// The spec of a folder that has an `index.html` and no manifest.
fn static_site(folder: &Folder) -> Result<Value> {
    let root = &folder.root;
    // Published as a plain site, the app would show its functions' code.
    if let Some(name) = entry(root, "runcell.json") {
        return Err(no_app(format!(
            "{} has {name}, but a manifest must be named run402.json.",
            root.display()
        )));
    }
    let other = [
        "run402.deploy.ts",
        "run402.yaml",
        "run402.yml",
        "run402.toml",
    ]
    .into_iter()
    .find_map(|name| entry(root, name));
    if other.is_none() {
        unbuilt::refuse(root)?;
    }
    match (other, entry(root, "index.html")) {
        (Some(name), _) => {
            return Err(no_app(format!(
                "{} has {name}, but a manifest must be JSON, and a config is never executed.",
                root.display()
            )));
        }
        (None, None) => {
            return Err(no_app(format!(
                "{} has no run402.json, run402.deploy.json, app.json or index.html.",
                root.display()
            )));
        }
        (None, Some(name)) if name != "index.html" => {
            return Err(no_app(format!(
                "{name} must be named index.html, in small letters."
            )));
        }
        _ => {}
    }
    let mut spec = json!({ "site": { "replace": { "__source": "local-dir", "path": "." } } });
    if let Some(migrations) = entry(root, "migrations") {
        let names = sql_files(&root.join(&migrations));
        let step = |name: &String| {
            let id = &name[..name.len() - ".sql".len()];
            json!({ "id": id, "sql_path": format!("{migrations}/{name}") })
        };
        spec["database"] = json!({ "migrations": names.iter().map(step).collect::<Vec<_>>() });
    }
    Ok(spec)
}

/// The names of the migrations in a folder, in order.
fn sql_files(folder: &Path) -> Vec<String> {
    let names = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let is_step = |name: &String| {
        let lower = name.to_lowercase();
        lower.ends_with(".sql") && !lower.ends_with(".down.sql") && !name.starts_with('.')
    };
    let mut names: Vec<_> = names.filter(is_step).collect();
    // 2 comes before 10.
    let number = |name: &str| {
        name.split(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|number| number.parse::<u128>().ok())
    };
    names.sort_by_key(|name| (number(name), name.clone()));
    names
}

/// The SQL files that the manifest leaves out, in `migrations/` and beside those that it lists.
fn unlisted_migrations(folder: &Folder, manifest: &Manifest) -> Vec<String> {
    let paths = manifest
        .spec
        .migrations()
        .iter()
        .filter_map(|migration| migration.sql_path.as_deref());
    let listed: BTreeSet<_> = paths.filter_map(|path| folder.locate(path).ok()).collect();
    let usual = entry(&folder.base, "migrations").and_then(|name| folder.locate(&name).ok());
    let folders: BTreeSet<_> = listed
        .iter()
        .filter_map(|file| file.parent())
        .chain(usual.as_deref())
        .collect();
    let files = folders
        .into_iter()
        .flat_map(|inside| sql_files(inside).into_iter().map(|name| inside.join(name)));
    let unlisted = files.filter(|file| {
        file.canonicalize()
            .is_ok_and(|real| !listed.contains(&real))
    });
    unlisted
        .map(|file| {
            file.strip_prefix(&folder.base)
                .unwrap_or(&file)
                .display()
                .to_string()
        })
        .collect()
}
