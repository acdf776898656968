//! What a spec would do to a project's assets.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runcell_sdk::{Code, Failure, Result, json};
use runcell_store::Db;
use runcell_store::id::sha256;
use serde::Serialize;
use serde_json::Value;

use super::assets::{self, Asset};
use crate::model::ProjectId;
use crate::model::diff::Changes;
use crate::model::plan::Prune;
use crate::model::spec::{Confirmation, NewAsset, ValidSpec};

const SAMPLE_KEYS: usize = 20;

#[derive(Default, PartialEq)]
pub struct AssetChanges {
    added: Vec<String>,
    changed: Vec<String>,
    deleted: Vec<String>,
    sync: Option<Sync>,
}

#[derive(PartialEq)]
struct Sync {
    prefix: String,
    pruned: Vec<String>,
    confirmation: Confirmation,
}

impl AssetChanges {
    pub fn of(db: Db<'_>, project: &ProjectId, spec: &ValidSpec) -> Result<Self> {
        let mut changes = Self::default();
        for new in &spec.assets {
            match assets::find(db, project, &new.key)? {
                None => changes.added.push(new.key.clone()),
                Some(old) if old.is_served_as(&Asset::replacing(Some(&old), new)) => {}
                Some(_) => changes.changed.push(new.key.clone()),
            }
        }
        for key in spec.deleted_assets() {
            changes
                .deleted
                .extend(assets::find(db, project, key)?.map(|asset| asset.key));
        }
        if let Some(sync) = spec.asset_sync() {
            let held = assets::under(db, project, &sync.prefix)?.into_iter();
            let mut held: BTreeMap<_, _> = held.map(|asset| (asset.key, asset.sha256)).collect();
            let base_revision = sha256(serde_json::to_vec(&held)?);
            for key in spec
                .assets
                .iter()
                .map(|new| &new.key)
                .chain(&changes.deleted)
            {
                held.remove(key);
            }
            let pruned: Vec<_> = held.into_keys().collect();
            let confirmation = Confirmation {
                base_revision,
                delete_set_digest: sha256(serde_json::to_vec(&pruned)?),
                expected_delete_count: pruned.len(),
            };
            changes.sync = Some(Sync {
                prefix: sync.prefix.clone(),
                pruned,
                confirmation,
            });
        }
        Ok(changes)
    }

    pub fn removed(&self) -> Vec<String> {
        let pruned = self.sync.iter().flat_map(|sync| &sync.pruned);
        self.deleted.iter().chain(pruned).cloned().collect()
    }

    pub fn diff(&self) -> Changes {
        Changes {
            added: self.added.clone(),
            changed: self.changed.clone(),
            removed: self.removed(),
        }
    }

    pub fn prune(&self) -> Option<Prune> {
        let Sync {
            prefix,
            pruned,
            confirmation,
        } = self.sync.as_ref()?;
        Some(Prune {
            base_revision: confirmation.base_revision.clone(),
            delete_set_digest: confirmation.delete_set_digest.clone(),
            expected_delete_count: pruned.len(),
            prefix: prefix.clone(),
            prune: true,
            sample_keys: pruned.iter().take(SAMPLE_KEYS).cloned().collect(),
            confirm: Some(confirmation.clone()),
        })
    }

    pub fn check_confirmed(&self, spec: &ValidSpec) -> Result<()> {
        let Some(Sync {
            prefix,
            pruned,
            confirmation,
        }) = &self.sync
        else {
            return Ok(());
        };
        let failure = match spec.asset_sync().and_then(|sync| sync.confirm.as_ref()) {
            Some(given) if given == confirmation => return Ok(()),
            None if pruned.is_empty() => return Ok(()),
            None => Failure::new(
                Code::AssetSyncConfirmationRequired,
                format!(
                    "The sync would delete {} assets under `{prefix}`.",
                    pruned.len()
                ),
            ),
            Some(_) => Failure::new(
                Code::AssetSyncDrift,
                format!("The assets under `{prefix}` have changed since the prune was confirmed."),
            ),
        };
        Err(failure
            .with("asset_sync", self.prune())
            .edit("Review `asset_sync`, then put its `confirm` in assets.sync."))
    }
}

/// An asset as Run402's clients expect it in a plan.
pub fn plan_entry(db: Db<'_>, project: &ProjectId, new: &NewAsset, origin: &str) -> Result<Value> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        asset: &'a Asset,
        asset_ref: Reference<'a>,
    }
    #[derive(Serialize)]
    struct Reference<'a> {
        url: Option<&'a str>,
        immutable_url: Option<&'a str>,
        cdn_url: Option<&'a str>,
        cdn_immutable_url: Option<&'a str>,
        sri: String,
        etag: String,
        content_digest: String,
    }
    let old = assets::find(db, project, &new.key)?;
    let mut asset = Asset::replacing(old.as_ref(), new).at(origin);
    if !new.is_immutable {
        asset.immutable_url = None;
    }
    let digest = BASE64_STANDARD.encode(asset.sha256.to_bytes());
    let asset_ref = Reference {
        url: asset.url.as_deref(),
        immutable_url: asset.immutable_url.as_deref(),
        cdn_url: asset.url.as_deref(),
        cdn_immutable_url: asset.immutable_url.as_deref(),
        sri: format!("sha256-{digest}"),
        etag: format!("\"{}\"", asset.sha256),
        content_digest: format!("sha-256=:{digest}:"),
    };
    Ok(json::value(&Entry {
        asset: &asset,
        asset_ref,
    }))
}
