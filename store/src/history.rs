//! Where runs and refs are recorded. It changes with every run, so on one machine it is a file of its
//! own, which holds up nothing in the store. Replicas have it in the store's database.

use std::path::Path;
use std::sync::Arc;

use runcell_sdk::Result;

use crate::backend::{Backend, File, Lane};
use crate::schema;
use crate::sql::Db;

pub struct History(Arc<Backend>);

impl History {
    pub(crate) async fn in_file(home: &Path) -> Result<Self> {
        let home = home.to_owned();
        let open = move || Backend::in_file(&home, File::History);
        Self::within(Arc::new(tokio::task::spawn_blocking(open).await??)).await
    }

    pub(crate) async fn within(backend: Arc<Backend>) -> Result<Self> {
        schema::HISTORY.migrate(&backend).await?;
        Ok(Self(backend))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.run(work).await
    }

    pub async fn transaction<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.transaction(Lane::History, work).await
    }
}
