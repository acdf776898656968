//! Assets: files by key that live apart from releases, and are served under `/_blob/`.

use runcell_sdk::{Code, Failure, Result};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Param, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::content::ContentHash;
use crate::model::release::guess_content_type;
use crate::model::spec::{NewAsset, ValidSpec, Visibility};
use crate::model::{ProjectId, encode_path};

pub const PREFIX: &str = "/_blob/";
const SELECT: &str = "SELECT name AS \"key\", sha256, size AS size_bytes, content_type, visibility,
    updated_at FROM assets WHERE project_id = $1";
const UNDER_PREFIX: &str = "AND substr(name, 1, length(CAST($2 AS TEXT))) = $2 ORDER BY name";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    pub key: String,
    pub sha256: ContentHash,
    pub size_bytes: u64,
    pub content_type: String,
    pub visibility: Visibility,
    updated_at: Time,
    /// Null for a private asset.
    pub url: Option<String>,
    /// Cached for a year. It stops answering when the key gets other content.
    pub immutable_url: Option<String>,
}

impl Asset {
    /// The asset that `new` makes in the place of `old`.
    pub fn replacing(old: Option<&Self>, new: &NewAsset) -> Self {
        Self {
            key: new.key.clone(),
            sha256: new.sha256.clone(),
            size_bytes: new.size,
            content_type: new
                .content_type
                .clone()
                .unwrap_or_else(|| guess_content_type(&new.key)),
            // New content does not publish a key that was private.
            visibility: new
                .visibility
                .or(old.map(|old| old.visibility))
                .unwrap_or_default(),
            updated_at: Time::now(),
            url: None,
            immutable_url: None,
        }
    }

    pub fn is_served_as(&self, other: &Self) -> bool {
        self.sha256 == other.sha256
            && self.content_type == other.content_type
            && self.visibility == other.visibility
    }

    /// The query of its immutable URL.
    pub fn version(&self) -> String {
        format!("v={}", &self.sha256[..16])
    }

    /// With its URLs on a site.
    pub fn at(mut self, origin: &str) -> Self {
        if self.visibility == Visibility::Public {
            let url = format!("{origin}{PREFIX}{}", encode_path(&self.key));
            self.immutable_url = Some(format!("{url}?{}", self.version()));
            self.url = Some(url);
        }
        self
    }
}

pub fn find(db: Db<'_>, project: &ProjectId, key: &str) -> Result<Option<Asset>> {
    db.one(&format!("{SELECT} AND name = $2"), params![project, key])
}

pub fn load(db: Db<'_>, project: &ProjectId, key: &str) -> Result<Asset> {
    let unknown =
        || Failure::not_found(Code::AssetNotFound, "asset", key, "r.assets.ls(project_id)");
    find(db, project, key)?.ok_or_else(unknown)
}

pub fn under(db: Db<'_>, project: &ProjectId, prefix: &str) -> Result<Vec<Asset>> {
    db.all(
        &format!("{SELECT} {UNDER_PREFIX}"),
        params![project, prefix],
    )
}

pub async fn list(
    store: &Store,
    project: &ProjectId,
    prefix: &str,
    paging: Paging,
) -> Result<Page<Asset>> {
    let sql = format!("{SELECT} {UNDER_PREFIX}");
    paging.select(store, &sql, params![project, prefix]).await
}

pub fn put(db: Db<'_>, project: &ProjectId, new: &NewAsset) -> Result<Asset> {
    let asset = Asset::replacing(find(db, project, &new.key)?.as_ref(), new);
    db.write(
        "INSERT INTO assets (project_id, name, sha256, size, content_type, visibility, updated_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (project_id, name)
        DO UPDATE SET sha256 = $3, size = $4, content_type = $5, visibility = $6, updated_at = $7",
        params![
            project,
            asset.key,
            asset.sha256,
            asset.size_bytes,
            asset.content_type,
            Param::name(&asset.visibility),
            asset.updated_at
        ],
    )?;
    Ok(asset)
}

pub fn remove(db: Db<'_>, project: &ProjectId, key: &str) -> Result<()> {
    db.write(
        "DELETE FROM assets WHERE project_id = $1 AND name = $2",
        params![project, key],
    )
}

/// Puts and deletes what the spec says.
pub fn apply(db: Db<'_>, project: &ProjectId, spec: &ValidSpec) -> Result<()> {
    for new in &spec.assets {
        put(db, project, new)?;
    }
    spec.deleted_assets()
        .iter()
        .try_for_each(|key| remove(db, project, key))
}
