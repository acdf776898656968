//! One project's database, assets, users and live release. Its secrets and its history stay behind.

use std::path::Path;

use runcell_sdk::{Caller, Failure, Result, text};
use runcell_store::{Db, params};
use serde::{Deserialize, Serialize};

use super::read::{Unpacked, conclude, damaged};
use super::write::Writer;
use super::{Kind, Label, Named, Restored};
use crate::data::assets::{self, Asset};
use crate::data::history::{self, Draft};
use crate::data::projects::{self, Project, Provision};
use crate::data::users::Account;
use crate::data::{content, secrets, subdomains};
use crate::deploy::lock_settled;
use crate::model::ProjectId;
use crate::model::content::Wanted;
use crate::model::plan::Plan;
use crate::model::release::Release;
use crate::model::spec::NewAsset;
use crate::model::tier::Tier;
use crate::platform::Platform;

#[derive(Serialize, Deserialize)]
struct Exported {
    tier: Tier,
    release: Option<Release>,
    assets: Vec<NewAsset>,
    /// Their names alone.
    secrets: Vec<String>,
    /// Rows of the database belong to them.
    #[serde(default)]
    users: Vec<Account>,
}

impl Exported {
    fn read(db: Db<'_>, id: &ProjectId) -> Result<Self> {
        let project = Project::load(db, id)?;
        let live = project.active_release_id.as_ref();
        let as_new = |asset: Asset| NewAsset {
            key: asset.key,
            sha256: asset.sha256,
            size: asset.size_bytes,
            content_type: Some(asset.content_type),
            visibility: Some(asset.visibility),
            is_immutable: true,
        };
        Ok(Self {
            tier: project.tier,
            release: live.map(|_| history::release(db, id, live)).transpose()?,
            assets: assets::under(db, id, "")?.into_iter().map(as_new).collect(),
            secrets: secrets::names(db, id)?,
            users: Account::all(db, id)?,
        })
    }

    fn content(&self) -> Wanted {
        let files = self
            .release
            .iter()
            .flat_map(Release::files)
            .map(|file| (file.sha256.clone(), file.size));
        files
            .chain(
                self.assets
                    .iter()
                    .map(|asset| (asset.sha256.clone(), asset.size)),
            )
            .collect()
    }
}

/// Whoever has the store at hand has every org's projects.
async fn find(platform: &Platform, id_or_name: &str) -> Result<Named> {
    let sql = "SELECT id, name FROM projects WHERE id = $1 OR name = $1";
    let found: Vec<Named> = platform.store.all(sql, params![id_or_name]).await?;
    match found.as_slice() {
        [] => Err(projects::unknown(&id_or_name.to_owned().into())),
        [only] => Ok(only.clone()),
        several => {
            let ids = Vec::from_iter(several.iter().map(|project| &*project.id)).join(", ");
            Err(
                Failure::invalid_request(format!("Several projects have that name: {ids}."))
                    .instead("Give its id."),
            )
        }
    }
}

pub async fn export(platform: &Platform, id_or_name: &str, path: &Path) -> Result<Label> {
    let project = find(platform, id_or_name).await?;
    let id = &project.id;
    let mut writer = Writer::new(platform, path)?;
    // No deploy runs, and no content is removed, while this is held.
    let _alone = lock_settled(platform, id).await?;
    writer.add_database(id).await?;
    let exported = platform.read(id, Exported::read).await?;
    writer
        .add_json(&format!("{id}/project.json"), &exported)
        .await?;
    writer.add_content(id, &exported.content()).await?;
    writer.finish(Kind::Export, vec![project]).await
}

/// What becomes a new project.
struct Import {
    project: Named,
    exported: Exported,
    caller: Caller,
}

impl Import {
    /// Returns the subdomains that another project has.
    fn write(self, db: Db<'_>) -> Result<Vec<String>> {
        let Self {
            project: Named { id, name },
            exported,
            caller,
        } = self;
        let wanted = Provision {
            name: Some(name),
            tier: Some(exported.tier),
            idempotency_key: None,
            database: None,
        };
        projects::provision(
            db,
            id.clone(),
            caller.org.as_deref().unwrap_or_default(),
            &wanted,
        )?;
        content::add(db, &id, &exported.content())?;
        for asset in &exported.assets {
            assets::put(db, &id, asset)?;
        }
        exported
            .users
            .iter()
            .try_for_each(|user| user.insert(db, &id))?;
        let Some(mut release) = exported.release else {
            return Ok(Vec::new());
        };
        let mut taken = Vec::new();
        for name in &release.subdomains {
            taken.extend(subdomains::owner(db, name)?.map(|_| name.clone()));
        }
        release.subdomains.retain(|name| !taken.contains(name));
        let plan = Plan {
            project_id: id.clone(),
            summary: "restored from an export".to_owned(),
            ..Plan::default()
        };
        let draft = Draft::new(&plan, &release, &caller.principal)?;
        let release_id = draft.id.clone();
        draft.write(db)?;
        history::make_live(db, &id, &release_id, &Release::default(), &release)?;
        Ok(taken)
    }
}

/// Makes a new project of it. That keeps its id if it is free, so that links to it hold.
pub async fn restore_export(
    platform: &Platform,
    archive: &Unpacked,
    caller: &Caller,
) -> Result<Restored> {
    archive.check_dialect(platform)?;
    let [Named { id: old, name }] = archive.label.projects.as_slice() else {
        return Err(damaged("an export has one project"));
    };
    let exported: Exported = archive.json(&format!("{old}/project.json"))?;
    let _alone = platform.lock(old).await?;
    let id = match platform.read(old, Project::find).await? {
        Some(_) => ProjectId::random(),
        None => old.clone(),
    };
    let set = |key: &String| {
        format!(
            "Set the secret again: {}",
            text::command(["runcell", "secrets", "set", key, "--project", &id])
        )
    };
    let mut notes = Vec::from_iter(exported.secrets.iter().map(set));
    let restore = async {
        platform.finish_deleting(&id).await?;
        let loaded = archive.load(platform, old, &id).await?;
        if exported.content() != loaded {
            return Err(damaged("its content is not what its project needs"));
        }
        let import = Import {
            project: Named {
                id: id.clone(),
                name: name.clone(),
            },
            exported,
            caller: caller.clone(),
        };
        let taken = platform
            .store
            .transaction(move |db| import.write(db))
            .await?;
        notes.extend(
            taken
                .iter()
                .map(|name| format!("Another project has the subdomain `{name}`.")),
        );
        Ok(())
    };
    let outcome = restore.await;
    Ok(Restored {
        projects: vec![conclude(platform, id, Vec::new(), outcome).await?],
        notes,
    })
}
