//! Assets: files by key that live apart from releases, and are served under `/_blob/`.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runcell_sdk::{Channel, Code, Context, Declaration, Effect, Operation, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::{self, Source};
use super::lists::{Paging, RemoveKey, Removed, page};
use super::release::diff::Changes;
use super::release::guess_content_type;
use super::spec::{self, Content, Spec};
use super::store::{Db, params};
use super::time::Time;
use super::{deploy, not_found};
use crate::app::{App, Handle};
use crate::{Failure, Result};

pub const PREFIX: &str = "/_blob/";
const SELECT: &str = "SELECT name AS \"key\", sha256, size AS size_bytes, content_type, visibility, updated_at FROM assets WHERE project_id = $1";
const UNDER_PREFIX: &str = "AND substr(name, 1, length(CAST($2 AS TEXT))) = $2 ORDER BY name";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    #[default]
    Public,
    Private,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    pub key: String,
    pub sha256: String,
    pub size_bytes: u64,
    pub content_type: String,
    pub visibility: Visibility,
    updated_at: Time,
    /// Null for a private asset.
    url: Option<String>,
    /// Cached for a year. It stops answering when the key gets other content.
    immutable_url: Option<String>,
}

impl Asset {
    /// The asset that `given` makes, and the one that it replaces.
    fn over(db: Db<'_>, project: &str, given: &spec::Asset) -> Result<(Self, Option<Self>)> {
        let key = given.key.clone().unwrap_or_default();
        let old = Self::load(db, project, &key)?;
        let new = Self {
            sha256: given.sha256.clone().unwrap_or_default(),
            size_bytes: given.size_bytes.unwrap_or_default(),
            content_type: given
                .content_type
                .clone()
                .unwrap_or_else(|| guess_content_type(&key)),
            // New content does not publish a key that was private.
            visibility: given
                .visibility
                .or(old.as_ref().map(|old| old.visibility))
                .unwrap_or_default(),
            updated_at: Time::now(),
            url: None,
            immutable_url: None,
            key,
        };
        Ok((new, old))
    }

    pub fn load(db: Db<'_>, project: &str, key: &str) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} AND name = $2"), params![project, key])
    }

    fn save(&self, db: Db<'_>, project: &str) -> Result<()> {
        db.execute(
            "INSERT INTO assets VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (project_id, name)
             DO UPDATE SET sha256 = $3, size = $4, content_type = $5, visibility = $6, updated_at = $7",
            params![
                project,
                self.key,
                self.sha256,
                self.size_bytes,
                self.content_type,
                self.visibility,
                self.updated_at.0
            ],
        )
        .map(drop)
    }

    /// The query of its immutable URL.
    pub fn version(&self) -> String {
        format!("v={}", &self.sha256[..16])
    }

    fn at(self, origin: &str) -> Self {
        let url = (self.visibility == Visibility::Public)
            .then(|| format!("{origin}{PREFIX}{}", super::hosting::encode_path(&self.key)));
        Self {
            immutable_url: url.as_ref().map(|url| format!("{url}?{}", self.version())),
            url,
            ..self
        }
    }
}

fn given(spec: &Spec) -> impl Iterator<Item = &spec::Asset> {
    spec.assets.iter().flat_map(|assets| &assets.put).flatten()
}

/// The spec's assets as Run402's clients expect them in a plan.
pub fn entries(db: Db<'_>, project: &str, spec: &Spec, origin: &str) -> Result<Vec<Value>> {
    let entry = |given: &spec::Asset| {
        let mut asset = Asset::over(db, project, given)?.0.at(origin);
        asset
            .immutable_url
            .take_if(|_| given.immutable == Some(false));
        let digest = BASE64_STANDARD.encode(hex::decode(&asset.sha256).unwrap_or_default());
        let mut entry = json!(asset);
        entry["asset_ref"] = json!({
            "url": asset.url, "immutable_url": asset.immutable_url, "cdn_url": asset.url, "cdn_immutable_url": asset.immutable_url,
            "sri": format!("sha256-{digest}"), "etag": format!("\"{}\"", asset.sha256), "content_digest": format!("sha-256=:{digest}:"),
        });
        Ok(entry)
    };
    given(spec).map(entry).collect()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    base_revision: String,
    delete_set_digest: String,
    expected_delete_count: usize,
}

/// What a spec would do to the assets.
#[derive(Default)]
pub struct AssetChanges {
    added: Vec<String>,
    changed: Vec<String>,
    deleted: Vec<String>,
    /// The prefix, the keys that the prune takes, and what confirms that.
    sync: Option<(String, Vec<String>, Confirmation)>,
}

impl AssetChanges {
    pub fn plan(db: Db<'_>, project: &str, spec: &Spec) -> Result<Self> {
        let (mut changes, Some(assets)) = (Self::default(), &spec.assets) else {
            return Ok(Self::default());
        };
        for given in given(spec) {
            let (new, old) = Asset::over(db, project, given)?;
            match old {
                None => changes.added.push(new.key),
                Some(old)
                    if (&old.sha256, &old.content_type, old.visibility)
                        != (&new.sha256, &new.content_type, new.visibility) =>
                {
                    changes.changed.push(new.key)
                }
                Some(_) => {}
            }
        }
        for key in assets.delete.iter().flatten() {
            changes
                .deleted
                .extend(Asset::load(db, project, key)?.map(|asset| asset.key));
        }
        if let Some(sync) = &assets.sync {
            let held: Vec<Asset> = db.all(
                &format!("{SELECT} {UNDER_PREFIX}"),
                params![project, sync.prefix],
            )?;
            let mut held: BTreeMap<_, _> = held
                .into_iter()
                .map(|asset| (asset.key, asset.sha256))
                .collect();
            let base_revision = content::sha256(json!(held).to_string());
            given(spec)
                .filter_map(|asset| asset.key.as_ref())
                .chain(&changes.deleted)
                .for_each(|key| drop(held.remove(key)));
            let pruned: Vec<_> = held.into_keys().collect();
            let delete_set_digest = content::sha256(json!(pruned).to_string());
            let confirmation = Confirmation {
                base_revision,
                delete_set_digest,
                expected_delete_count: pruned.len(),
            };
            changes.sync = Some((sync.prefix.clone(), pruned, confirmation));
        }
        Ok(changes)
    }

    fn removed(&self) -> Vec<String> {
        self.deleted
            .iter()
            .chain(self.sync.iter().flat_map(|(_, pruned, _)| pruned))
            .cloned()
            .collect()
    }

    pub fn changes(&self) -> Changes {
        Changes {
            added: self.added.clone(),
            changed: self.changed.clone(),
            removed: self.removed(),
        }
    }

    pub fn describe_sync(&self) -> Option<Value> {
        let (prefix, pruned, confirmation) = self.sync.as_ref()?;
        let mut block = json!(confirmation);
        let more = json!({ "prefix": prefix, "prune": true, "sample_keys": pruned[..pruned.len().min(20)], "confirm": confirmation });
        block.as_object_mut()?.extend(more.as_object()?.clone());
        Some(block)
    }

    pub fn check_confirmed(&self, spec: &Spec) -> Result<()> {
        let given = spec
            .assets
            .as_ref()
            .and_then(|assets| assets.sync.as_ref()?.confirm.as_ref());
        let Some((prefix, pruned, expected)) = &self.sync else {
            return Ok(());
        };
        let (code, message) = match given {
            Some(given) if given == expected => return Ok(()),
            None if pruned.is_empty() => return Ok(()),
            None => (
                Code::AssetSyncConfirmationRequired,
                format!(
                    "The sync would delete {} assets under `{prefix}`.",
                    pruned.len()
                ),
            ),
            Some(_) => (
                Code::AssetSyncDrift,
                format!("The assets under `{prefix}` have changed since the prune was confirmed."),
            ),
        };
        Err(Failure::new(code, message)
            .with("asset_sync", self.describe_sync())
            .edit("Review `asset_sync`, then put its `confirm` in assets.sync."))
    }

    /// Turns a prune into the deletion of the keys that were confirmed, so that no later one can be caught in it.
    pub fn make_explicit(&self, spec: &mut Spec) {
        if let Some(assets) = &mut spec.assets {
            assets.delete = Some(self.removed());
            assets.sync = None;
        }
    }
}

pub fn apply(db: Db<'_>, project: &str, spec: &Spec) -> Result<()> {
    given(spec).try_for_each(|asset| Asset::over(db, project, asset)?.0.save(db, project))?;
    spec.assets
        .iter()
        .flat_map(|assets| &assets.delete)
        .flatten()
        .try_for_each(|key| remove(db, project, key))
}

fn remove(db: Db<'_>, project: &str, key: &str) -> Result<()> {
    db.execute(
        "DELETE FROM assets WHERE project_id = $1 AND name = $2",
        params![project, key],
    )
    .map(drop)
}

fn unknown(key: &str) -> Failure {
    not_found("asset", key, "r.assets.ls(project_id)")
}

#[derive(Deserialize, JsonSchema)]
struct Put {
    project_id: Option<String>,
    key: String,
    /// A string, a Uint8Array, or { data, encoding?, content_type? }.
    source: Value,
    content_type: Option<String>,
    visibility: Option<Visibility>,
}

async fn put(app: Arc<App>, input: Put, context: Arc<Context>) -> Result<Asset> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    spec::check_asset_key(&input.key, "key")?;
    let source: Content = spec::parse(input.source, "source")?;
    let bytes = source.bytes().cloned().ok_or_else(|| {
        Failure::invalid_argument("source", "give the content itself, not a path or a hash.")
    })?;
    let content_type = input.content_type.or(source.content_type);
    content_type
        .as_deref()
        .map_or(Ok(()), |media| spec::check_content_type(media, "source"))?;
    platform
        .upload(
            &project.id,
            vec![(source.sha256.clone(), source.size, Source::Bytes(bytes))],
            &context,
        )
        .await?;

    let key = Some(input.key);
    let sha256 = Some(source.sha256);
    let size_bytes = Some(source.size);
    let given = spec::Asset {
        key,
        sha256,
        size_bytes,
        content_type,
        visibility: input.visibility,
        ..Default::default()
    };
    let id = project.id.clone();
    let origin = app.site_origins().await?.of(&project.label());
    let save = move |db: Db<'_>| {
        let (asset, _) = Asset::over(db, &id, &given)?;
        if !content::missing(db, &id, &[(asset.sha256.clone(), asset.size_bytes)].into())?
            .is_empty()
        {
            return Err(deploy::content_missing(&asset.sha256));
        }
        asset.save(db, &id).map(|()| asset)
    };
    Ok(platform.store.transaction(save).await?.at(&origin))
}

#[derive(Deserialize, JsonSchema)]
struct Get {
    project_id: Option<String>,
    key: String,
}

async fn get(app: Arc<App>, Get { project_id, key }: Get, context: Arc<Context>) -> Result<Reply> {
    let (platform, site) = app.site_for(&context.caller, project_id).await?;
    let id = site.project.id.clone();
    let asset = platform
        .store
        .run(move |db| Asset::load(db, &id, &key)?.ok_or_else(|| unknown(&key)))
        .await?;
    let mut held = context.buffer();
    let limit = app.gate.catalog.shared.reply_bytes;
    if asset.size_bytes > limit as u64 {
        return Err(Failure::new(
            Code::ReplyTooLarge,
            format!("The asset is over {} MB.", limit >> 20),
        )
        .edit("Download it from its URL."));
    }
    held.push(
        &platform.blobs.read(&site.project.id, &asset.sha256).await?,
        limit,
    )?;
    let reply = match context.caller.channel {
        // The REST API serves the bytes as they are.
        Channel::Api | Channel::Proxy => {
            let envelope = json!({ "content_type": asset.content_type })
                .as_object()
                .cloned();
            Reply {
                envelope,
                ..Reply::new(runcell_sdk::Format::Bytes, held)
            }
        }
        _ if asset.size_bytes == 0 => Reply::new(runcell_sdk::Format::Text, held),
        _ => Reply::typed(Some(&asset.content_type), held.into()),
    };
    Ok(if context.caller.channel == Channel::Function {
        reply
    } else {
        site.redactor.reply(reply)
    })
}

#[derive(Deserialize, JsonSchema)]
struct List {
    project_id: Option<String>,
    #[serde(default)]
    prefix: String,
    #[serde(flatten)]
    paging: Paging,
}

page!(Assets { assets: Asset });

async fn list(
    app: Arc<App>,
    List {
        project_id,
        prefix,
        paging,
    }: List,
    context: Arc<Context>,
) -> Result<Assets> {
    let (platform, project) = app.project(&context.caller, project_id).await?;
    let sql = format!("{SELECT} {UNDER_PREFIX} {}", paging.sql());
    let origin = app.site_origins().await?.of(&project.label());
    let assets: Vec<Asset> = platform
        .store
        .run(move |db| db.all(&sql, params![project.id, prefix]))
        .await?;
    Ok(paging
        .finish(assets.into_iter().map(|asset| asset.at(&origin)).collect())
        .into())
}

async fn delete(
    app: Arc<App>,
    RemoveKey {
        project_id,
        key,
        plan_only,
    }: RemoveKey,
    context: Arc<Context>,
) -> Result<Removed> {
    let (platform, project) = app.project(&context.caller, project_id).await?;
    platform
        .store
        .transaction(move |db| {
            Asset::load(db, &project.id, &key)?.ok_or_else(|| unknown(&key))?;
            if !plan_only {
                remove(db, &project.id, &key)?;
            }
            Ok(Removed {
                deleted: !plan_only,
                affected: vec![key],
            })
        })
        .await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Destructive, Read, Write};
    const KEY: &[&str] = &["project_id", "key"];
    vec![
        Declaration::new(
            Write,
            "assets.put",
            &["project_id", "key", "source"],
            "Store a file under a key, and get its URL",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(put)),
        Declaration::new(
            Read,
            "assets.get",
            KEY,
            "Get an asset's content: parsed JSON, text or a Uint8Array, by its type",
        )
        .within(&crate::platform::PROJECT)
        .replies::<Value, _, _>(app.bind(get)),
        Declaration::new(
            Read,
            "assets.ls",
            &["project_id"],
            "List a project's assets",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(Destructive, "assets.rm", KEY, "Delete an asset")
            .when("plan_only", Read)
            .within(&crate::platform::PROJECT)
            .returns(app.bind(delete)),
    ]
}
