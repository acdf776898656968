//! Which project has each subdomain.

use runcell_sdk::{Code, Failure, Result};
use runcell_store::{Db, params};

use crate::model::ProjectId;
use crate::model::release::Release;

pub fn owner(db: Db<'_>, name: &str) -> Result<Option<ProjectId>> {
    db.value(
        "SELECT project_id FROM subdomains WHERE name = $1",
        params![name],
    )
}

/// Fails if another project has one of the release's.
pub fn check(db: Db<'_>, project: &ProjectId, release: &Release) -> Result<()> {
    for name in &release.subdomains {
        if owner(db, name)?.is_some_and(|owner| owner != *project) {
            let message = format!("Another project has the subdomain `{name}`.");
            return Err(Failure::new(Code::SubdomainTaken, message)
                .with("path", "subdomains")
                .edit("Choose another."));
        }
    }
    Ok(())
}

/// Takes the release's, beside those that the project has.
pub fn claim(db: Db<'_>, project: &ProjectId, release: &Release) -> Result<()> {
    check(db, project, release)?;
    let sql = "INSERT INTO subdomains (name, project_id) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    release
        .subdomains
        .iter()
        .try_for_each(|name| db.write(sql, params![name, project]))
}

pub fn replace(db: Db<'_>, project: &ProjectId, release: &Release) -> Result<()> {
    db.write(
        "DELETE FROM subdomains WHERE project_id = $1",
        params![project],
    )?;
    claim(db, project, release)
}
