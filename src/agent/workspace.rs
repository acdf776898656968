//! `r.workspace`: one folder for handing files to and from the user, and for keeping data between
//! runs.

mod folder;
mod name;
pub mod resources;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use folder::{Folder, Listed, Usage};
use name::Name;
use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{
    Caller, Context, Declaration, Failure, Format, Operation, Reply, Result, bind, lock, schema,
    text,
};
use runcell_store::lists::Paging;
use runcell_store::page;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub struct Workspace {
    dir: PathBuf,
    quota_bytes: u64,
    reply_bytes: usize,
    /// By folder. A write holds its folder's lock, so that two cannot pass the quota together.
    usage: Mutex<HashMap<PathBuf, Arc<Mutex<Usage>>>>,
}

impl Workspace {
    pub fn new(dir: PathBuf, quota_bytes: u64, reply_bytes: usize) -> Self {
        Self {
            dir,
            quota_bytes,
            reply_bytes,
            usage: Mutex::default(),
        }
    }

    /// A member of a team has one of their own, under a name that no path can spell.
    fn dir_of(&self, caller: &Caller) -> PathBuf {
        if !caller.remote {
            return self.dir.clone();
        }
        let owner = Sha256::digest(format!("{:?}", (&caller.org, &caller.principal)));
        self.dir.join(".members").join(hex::encode(&owner[..16]))
    }

    /// On this machine, a path may be the whole one that a link gave.
    fn name(&self, caller: &Caller, path: &str) -> Result<Name> {
        if caller.remote {
            return Name::parse(path);
        }
        let inside = Path::new(path)
            .strip_prefix(&self.dir)
            .ok()
            .and_then(Path::to_str);
        let advice = || format!("The user can put a file in {}.", self.dir.display());
        Name::parse(inside.unwrap_or(path)).map_err(|failure| failure.edit(advice()))
    }

    async fn in_folder<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.dir_of(caller);
        let folder = Folder {
            usage: Arc::clone(lock(&self.usage).entry(path.clone()).or_default()),
            path,
            quota_bytes: self.quota_bytes,
        };
        tokio::task::spawn_blocking(|| work(folder)).await?
    }
}

pub fn operations(workspace: &Arc<Workspace>) -> Vec<Operation> {
    let summary = "Save a file for the user or for a later run: text, bytes, or a value as JSON";
    let write = Declaration::new(Write, "workspace.write", &["path", "data"], summary)
        .describe("It makes the folders, and replaces a file of that name. The run's result links to the file.")
        .returns(bind(workspace, write));
    let summary = "Read a local file from the workspace folder: parsed if it is .json, else text or a Uint8Array";
    let read = Declaration::new(Read, "workspace.read", &["path"], summary)
        .giving_stored_data()
        .replies::<Value, _, _>(bind(workspace, read));
    let summary = "List the files that the user or an earlier run put in the workspace folder";
    let list = Declaration::new(Read, "workspace.list", &["folder"], summary)
        .returns(bind(workspace, list));
    let summary = "Delete a file from the workspace folder";
    let remove = Declaration::new(Destructive, "workspace.remove", &["path"], summary)
        .returns(bind(workspace, remove));
    vec![write, read, list, remove]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteInput {
    /// Relative to the workspace, as in `reports/may.csv`.
    path: String,
    data: Value,
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    path: String,
    size: u64,
}

fn bytes_of(mut data: Value, name: &Name) -> Result<Vec<u8>> {
    if let Some(bytes) = schema::tagged_bytes(&data) {
        return Ok(bytes);
    }
    match data {
        Value::String(text) => Ok(text.into()),
        _ if name.is_json() => {
            schema::untag_bytes(&mut data);
            Ok(serde_json::to_vec(&data)?)
        }
        _ => Err(Failure::invalid_argument(
            "data",
            "only a .json file takes a value. Pass a Uint8Array or text, as from CSV.stringify.",
        )),
    }
}

async fn write(
    workspace: Arc<Workspace>,
    input: WriteInput,
    context: Arc<Context>,
) -> Result<Changed> {
    let name = workspace.name(&context.caller, &input.path)?;
    let bytes = bytes_of(input.data, &name)?;
    let path = name.to_string();
    let size = bytes.len() as u64;
    let work = move |folder: Folder| folder.write(&name, &bytes);
    workspace.in_folder(&context.caller, work).await?;
    context.note_file(&path, Some(size));
    Ok(Changed { path, size })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadInput {
    path: String,
    /// Returns the exact bytes.
    #[serde(default)]
    raw: bool,
}

/// `None` unless it is UTF-8, or says by its mark what else, and has only what text has.
fn as_text(bytes: &[u8]) -> Option<String> {
    let is_binary = |c: char| c.is_ascii_control() && !"\t\n\r\x0c\x1b".contains(c);
    let text = text::decode(bytes.to_vec()).ok()?;
    (!text.contains(is_binary)).then_some(text)
}

async fn read(workspace: Arc<Workspace>, input: ReadInput, context: Arc<Context>) -> Result<Reply> {
    let name = workspace.name(&context.caller, &input.path)?;
    let limit = workspace.reply_bytes;
    let mut held = context.buffer();
    let work = move |folder: Folder| {
        let bytes = folder.read(&name, |size| held.check(size, limit))?;
        let text = if input.raw { None } else { as_text(&bytes) };
        let format = match &text {
            None => Format::Bytes,
            Some(text) if name.is_json() && serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                Format::Json
            }
            Some(_) => Format::Text,
        };
        held.push(text.as_ref().map_or(&bytes, String::as_bytes), limit)?;
        Ok(Reply::new(format, held))
    };
    workspace.in_folder(&context.caller, work).await
}

#[derive(Deserialize, JsonSchema)]
struct ListInput {
    /// Only the files in this folder, at any depth.
    folder: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

page!(Files { files: Listed });

#[derive(Serialize, JsonSchema)]
struct Contents {
    /// Where the user finds the workspace, if it is on their machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    dir: Option<PathBuf>,
    #[serde(flatten)]
    files: Files,
}

async fn list(
    workspace: Arc<Workspace>,
    input: ListInput,
    context: Arc<Context>,
) -> Result<Contents> {
    let inside = input
        .folder
        .filter(|path| !matches!(&**path, "" | "." | "./" | "/"));
    let inside = inside
        .map(|path| workspace.name(&context.caller, &path))
        .transpose()?;
    let work = move |folder: Folder| folder.list(inside.as_ref());
    let files = workspace.in_folder(&context.caller, work).await?;
    Ok(Contents {
        dir: (!context.caller.remote).then(|| workspace.dir.clone()),
        files: input.paging.cut(files).into(),
    })
}

#[derive(Deserialize, JsonSchema)]
struct RemoveInput {
    path: String,
}

async fn remove(
    workspace: Arc<Workspace>,
    input: RemoveInput,
    context: Arc<Context>,
) -> Result<Changed> {
    let name = workspace.name(&context.caller, &input.path)?;
    let path = name.to_string();
    let work = move |folder: Folder| folder.remove(&name);
    let size = workspace.in_folder(&context.caller, work).await?;
    context.note_file(&path, None);
    Ok(Changed { path, size })
}
