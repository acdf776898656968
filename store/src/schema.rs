//! The formats of the store and of its history, and how each is brought up to date.

use runcell_sdk::{Code, Failure, Result};

use crate::backend::{Backend, Lane};
use crate::params;
use crate::sql::Db;

pub struct Schema {
    /// The table that has its version.
    settings: &'static str,
    /// Each entry takes it up one version. A released entry never changes.
    pub migrations: &'static [&'static str],
}

pub const STORE: Schema = Schema {
    settings: "settings",
    migrations: &[
        include_str!("schema/1.sql"),
        include_str!("schema/2.sql"),
        include_str!("schema/3.sql"),
        include_str!("schema/4.sql"),
    ],
};

pub const HISTORY: Schema = Schema {
    settings: "history_settings",
    migrations: &[include_str!("schema/history-1.sql")],
};

impl Schema {
    fn version(&self, db: Db<'_>) -> Result<usize> {
        let sql = format!("SELECT value FROM {} WHERE name = 'version'", self.settings);
        let text = db.value::<String>(&sql, params![])?;
        Ok(text.and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    fn upgrade(&self, db: Db<'_>) -> Result<()> {
        let settings = self.settings;
        db.batch(&format!(
            "CREATE TABLE IF NOT EXISTS {settings} (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
        ))?;
        let Some(pending) = self.migrations.get(self.version(db)?..) else {
            let message =
                "The store was written by a newer runcell, and is left as it is. Upgrade runcell.";
            return Err(Failure::invalid_config(message));
        };
        pending
            .iter()
            .try_for_each(|migration| db.batch(migration))?;
        let sql = format!(
            "INSERT INTO {settings} (name, value) VALUES ('version', $1)
            ON CONFLICT (name) DO UPDATE SET value = $1"
        );
        db.write(&sql, params![self.migrations.len().to_string()])
    }

    pub async fn migrate(&'static self, backend: &Backend) -> Result<()> {
        match backend.run(|db| self.version(db)).await {
            Ok(version) if version == self.migrations.len() => Ok(()),
            Err(failure) if failure.code == Code::DatabaseUnavailable => Err(failure),
            // A new one has no settings to read.
            _ => {
                backend
                    .transaction(Lane::Store, |db| self.upgrade(db))
                    .await
            }
        }
    }
}
