//! Which database a release needs.

use runcell_sdk::{Code, Failure, Result};

use crate::data::backups;
use crate::database::Dialect;
use crate::model::ProjectId;
use crate::model::fault::invalid;
use crate::model::release::Release;
use crate::model::spec::{Migration, Sql};
use crate::platform::Platform;

/// Whether the release exposes tables, and the project has yet to get PostgreSQL. It fails if the
/// project cannot.
pub async fn needs_postgres(
    platform: &Platform,
    project: &ProjectId,
    to: &Release,
) -> Result<bool> {
    let databases = &platform.databases;
    if to.expose.is_none() || databases.dialect(project)? == Dialect::Postgresql {
        return Ok(false);
    }
    let is_used = !databases.ledger(project).await?.is_empty()
        || !databases.table_names(project).await?.is_empty()
        || !platform.read(project, backups::list).await?.is_empty();
    if is_used {
        let message = "`database.expose` needs PostgreSQL, and this project has a SQLite database. Nothing was changed.";
        return Err(Failure::new(Code::UnsupportedFeature, message)
            .with("path", "database.expose")
            .edit("Deploy to a new project, which then gets PostgreSQL. Or serve the tables through a function."));
    }
    databases.check_postgres()?;
    Ok(true)
}

/// Refuses a new `require_role` whose columns are neither there nor named by a migration that is to run.
pub async fn check_gates(
    platform: &Platform,
    project: &ProjectId,
    [from, to]: [&Release; 2],
    migrations: &[Migration],
) -> Result<()> {
    for (name, function) in &to.functions {
        let earlier = from
            .functions
            .get(name)
            .and_then(|old| old.require_role.as_ref());
        let Some(gate) = function
            .require_role
            .as_ref()
            .filter(|&gate| earlier != Some(gate))
        else {
            continue;
        };
        let tables = platform.databases.tables_and_views(project).await?;
        let table = tables.iter().find(|table| table.name == gate.table);
        let is_coming = |name: &str| {
            migrations.iter().any(|new| match &new.sql {
                Sql::Text(sql) => sql.to_lowercase().contains(&name.to_lowercase()),
                Sql::Stored { .. } => true,
            })
        };
        let is_there = |column: &str| match table {
            Some(table) => table.has_column(column) || is_coming(column),
            None => is_coming(&gate.table) && is_coming(column),
        };
        if let Some(column) = [&gate.id_column, &gate.role_column]
            .into_iter()
            .find(|column| !is_there(column))
        {
            let problem = format!(
                "the database has no {}.{column}, and no migration makes it",
                gate.table
            );
            return Err(invalid(&format!("functions.{name}.require_role"), problem));
        }
    }
    Ok(())
}
