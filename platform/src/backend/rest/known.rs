//! Keeps each project's catalog for a moment, and sees to it that its database grants what its
//! live release exposes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use moka::future::Cache;
use runcell_sdk::{Failure, Result};

use super::catalog::{self, Catalog};
use crate::data::journal;
use crate::data::projects::Project;
use crate::model::ProjectId;
use crate::platform::{Platform, Site};

/// SQL outside a deploy may change a key or a type, which no error would show.
const LIFE: Duration = Duration::from_secs(30);

/// By project and revision.
static CATALOGS: LazyLock<Cache<(ProjectId, i64), Arc<Catalog>>> = LazyLock::new(|| {
    Cache::builder()
        .max_capacity(256)
        .time_to_live(LIFE)
        .build()
});

fn key(project: &Project) -> (ProjectId, i64) {
    (project.id.clone(), project.revision)
}

pub async fn kept(site: &Site) -> Option<Arc<Catalog>> {
    CATALOGS.get(&key(&site.project)).await
}

pub async fn fresh(platform: &Platform, site: &Site) -> Result<Arc<Catalog>> {
    let key = key(&site.project);
    CATALOGS.invalidate(&key).await;
    let read = Box::pin(CATALOGS.try_get_with(key, read(platform, site)));
    read.await.map_err(Arc::unwrap_or_clone)
}

async fn read(platform: &Platform, site: &Site) -> Result<Arc<Catalog>> {
    let project = &site.project.id;
    let databases = &platform.databases;
    if !databases.exposes(project, &site.release.exposure()).await? {
        catch_up(platform, project).await?;
    }
    let catalog = databases.select(project, catalog::QUERY).await?.pop();
    Ok(Arc::new(
        catalog.ok_or_else(|| Failure::internal("no catalog"))?,
    ))
}

/// After an import, or a process that died between the database and the store.
async fn catch_up(platform: &Platform, project: &ProjectId) -> Result<()> {
    // A deploy that is under way, or has yet to be finished, is ahead of the live release.
    let Some(_alone) = platform.try_lock(project).await? else {
        return Ok(());
    };
    if journal::migrating_projects(&platform.store)
        .await?
        .contains(project)
    {
        return Ok(());
    }
    platform.expose_as_live(project).await
}
