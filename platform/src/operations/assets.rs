//! `r.assets`.

use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{Channel, Code, Context, Failure, Format, Operation, Reply, Result};
use runcell_store::lists::Paging;
use runcell_store::{Db, page, reserve};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{RemoveKey, Removed, declare, opening};
use crate::data::assets::{self, Asset};
use crate::data::content;
use crate::model::content::{Piece, Source};
use crate::model::names::{check_asset_key, check_content_type};
use crate::model::spec::{Content, NewAsset, Visibility};
use crate::model::{ProjectId, fault};
use crate::platform::Platform;
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const KEY: &[&str] = &["project_id", "key"];
    vec![
        declare(
            Write,
            "assets.put",
            &["project_id", "key", "source"],
            "Store a file under a key, and get its URL",
        )
        .returns(opening(local, put)),
        declare(
            Read,
            "assets.get",
            KEY,
            "Get an asset's content: parsed JSON, text or a Uint8Array, by its type",
        )
        .giving_stored_data()
        .replies::<Value, _, _>(opening(local, get)),
        declare(
            Read,
            "assets.ls",
            &["project_id"],
            "List a project's assets",
        )
        .returns(opening(local, list)),
        declare(Destructive, "assets.rm", KEY, "Delete an asset")
            .when("plan_only", Read)
            .returns(opening(local, delete)),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Put {
    project_id: Option<ProjectId>,
    key: String,
    /// A string, a Uint8Array, or { data, encoding?, content_type? }.
    source: Value,
    content_type: Option<String>,
    visibility: Option<Visibility>,
}

async fn put(platform: Arc<Platform>, input: Put, context: Arc<Context>) -> Result<Asset> {
    let project = platform.project(&context.caller, input.project_id).await?;
    check_asset_key(&input.key, "key")?;
    let given: Content = fault::parse(input.source, "source")?;
    let Some(bytes) = given.bytes().cloned() else {
        return Err(Failure::invalid_argument(
            "source",
            "give the content itself, not a path or a hash.",
        ));
    };
    let new = NewAsset {
        key: input.key,
        sha256: given.sha256,
        size: given.size,
        content_type: input.content_type.or(given.content_type),
        visibility: input.visibility,
        is_immutable: true,
    };
    if let Some(media) = &new.content_type {
        check_content_type(media, "source")?;
    }
    let piece = Piece {
        sha256: new.sha256.clone(),
        size: new.size,
        source: Source::Bytes(bytes),
    };
    platform.upload(&project.id, vec![piece], &context).await?;
    let save = move |db: Db<'_>, project: &ProjectId| {
        if !content::has(db, project, &new.sha256, new.size)? {
            return Err(new.sha256.missing());
        }
        assets::put(db, project, &new)
    };
    let origin = platform.origin_of(&project).await?;
    Ok(platform.change(&project.id, save).await?.at(&origin))
}

#[derive(Deserialize, JsonSchema)]
struct Get {
    project_id: Option<ProjectId>,
    key: String,
}

/// The envelope of an asset for the REST API, which serves the bytes as they are.
#[derive(Serialize, Deserialize)]
pub struct AssetHead {
    pub content_type: String,
}

async fn get(
    platform: Arc<Platform>,
    Get { project_id, key }: Get,
    context: Arc<Context>,
) -> Result<Reply> {
    let site = platform.site_for(&context.caller, project_id).await?;
    let project = &site.project.id;
    let asset = platform
        .read(project, move |db, project| assets::load(db, project, &key))
        .await?;
    let limit = platform.settings.reply_bytes;
    if asset.size_bytes > limit as u64 {
        let message = format!("The asset is over {} MB.", limit >> 20);
        return Err(Failure::new(Code::ReplyTooLarge, message).edit("Download it from its URL."));
    }
    let mut held = context.buffer();
    held.push(&platform.blobs.read(project, &asset.sha256).await?, limit)?;
    let content_type = asset.content_type;
    let reply = match context.caller.channel {
        Channel::Api | Channel::Proxy => {
            Reply::verbatim(Some(&content_type), held.into()).within(&AssetHead { content_type })
        }
        _ if asset.size_bytes == 0 => Reply::new(Format::Text, held),
        _ => Reply::typed(Some(&content_type), held.into()),
    };
    Ok(site.reply_for(&context.caller, reply))
}

#[derive(Deserialize, JsonSchema)]
struct List {
    project_id: Option<ProjectId>,
    #[serde(default)]
    prefix: String,
    #[serde(flatten)]
    paging: Paging,
}

page!(Assets { assets: Asset });

async fn list(platform: Arc<Platform>, input: List, context: Arc<Context>) -> Result<Assets> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let origin = platform.origin_of(&project).await?;
    let page = assets::list(&platform.store, &project.id, &input.prefix, input.paging).await?;
    Ok(page.map(|asset| asset.at(&origin)).into())
}

async fn delete(
    platform: Arc<Platform>,
    input: RemoveKey,
    context: Arc<Context>,
) -> Result<Removed> {
    let RemoveKey {
        project_id,
        key,
        plan_only,
    } = input;
    let project = platform.project(&context.caller, project_id).await?;
    let delete = move |db: Db<'_>, project: &ProjectId| {
        assets::load(db, project, &key)?;
        if !plan_only {
            assets::remove(db, project, &key)?;
        }
        Ok(Removed {
            deleted: !plan_only,
            affected: vec![key],
        })
    };
    let removed = platform.change(&project.id, delete).await?;
    if removed.deleted && reserve::is_disk_full(&platform.settings.store.home) {
        platform.make_room(&project.id).await;
    }
    Ok(removed)
}
