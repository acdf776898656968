//! The place that apps are deployed to: projects, their releases and databases, and the hosting of them.

pub mod approvals;
pub mod assets;
pub mod content;
pub mod database;
pub mod deploy;
pub mod functions;
pub mod hosting;
pub mod identity;
pub mod keys;
pub mod lists;
pub mod operations;
pub mod projects;
pub mod release;
pub mod releases;
pub mod secrets;
pub mod spec;
pub mod sql;
pub mod store;
pub mod tier;
pub mod time;
pub mod upkeep;

use std::path::Path;

use content::Blobs;
use database::Databases;
use keys::Keys;
use runcell_sdk::Operation;
use store::Store;

use crate::app::Handle;
use crate::{Failure, Result, config};

pub static PROJECT: runcell_sdk::Scope = runcell_sdk::Scope {
    name: "project",
    argument: "project_id",
    namespace: "projects",
};

pub struct Platform {
    pub store: Store,
    pub blobs: Blobs,
    pub keys: Keys,
    pub databases: Databases,
    pub sites: hosting::Sites,
    pub identities: identity::Cache,
}

impl Platform {
    pub async fn open(home: &Path, config: &config::Server) -> Result<Self> {
        let store = Store::open(home, config.database.as_ref()).await?;
        let keys = Keys::open(home, &store).await?;
        let databases = Databases::new(home, &store, &keys);
        let blobs = Blobs::open(home, config.blobs.as_deref())?;
        Ok(Self {
            store,
            blobs,
            keys,
            databases,
            sites: Default::default(),
            identities: Default::default(),
        })
    }
}

pub fn built_in(app: &Handle) -> Vec<Operation> {
    let namespaces = [
        projects::operations,
        sql::operations,
        deploy::operations,
        releases::operations,
        secrets::operations,
        functions::operations,
        assets::operations,
        identity::operations,
        operations::operations,
        approvals::operations,
        tier::operations,
    ];
    namespaces
        .into_iter()
        .flat_map(|namespace| namespace(app))
        .collect()
}

/// Also the answer for another org's object, which must look as if it did not exist.
pub fn not_found(kind: &str, id: &str, listed_by: &str) -> Failure {
    let code = format!("{}_NOT_FOUND", kind.to_uppercase());
    let id = runcell_sdk::text::clipped(id, 200);
    Failure::new(code.into(), format!("There is no {kind} `{id}`."))
        .edit(format!("{listed_by} shows what there is."))
}
