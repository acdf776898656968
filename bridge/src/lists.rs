//! The lists that a run is reading with `r.paginate`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use runcell_sdk::paging::{Fetch, Pages, Position, Timing};
use runcell_sdk::{Call, Failure, Format, ListCall, Reply, Result, lock};

use crate::calls::Recorder;

#[derive(Default)]
pub struct Lists(Mutex<HashMap<u32, Pages>>);

impl Lists {
    /// Returns the first page. `items` is where the list is in it, if the snippet has said.
    pub async fn open(
        &self,
        recorder: &Recorder,
        id: u32,
        call: Call,
        items: Option<Vec<String>>,
    ) -> Result<Reply> {
        let path = call.path.join(".");
        let described = recorder
            .gate
            .describe_list(&recorder.context.caller, call)
            .await;
        let (mut description, call) =
            described.map_err(|failure| recorder.refused(&path, failure))?;
        description.items = items;
        let source = Arc::new(Source {
            recorder: recorder.clone(),
            call,
        });
        self.read(id, Pages::new(description, source)).await
    }

    pub async fn next(&self, id: u32) -> Result<Reply> {
        let pages = lock(&self.0).remove(&id);
        let pages = pages.ok_or_else(|| Failure::invalid_argument("list", "it is not open."))?;
        self.read(id, pages).await
    }

    pub async fn close(&self, id: u32) -> Reply {
        let pages = lock(&self.0).remove(&id);
        if let Some(pages) = pages {
            pages.close().await;
        }
        end()
    }

    async fn read(&self, id: u32, mut pages: Pages) -> Result<Reply> {
        let Some(page) = pages.next().await? else {
            return Ok(end());
        };
        lock(&self.0).insert(id, pages);
        Ok(page)
    }
}

fn end() -> Reply {
    Reply::new(Format::Json, "null")
}

struct Source {
    recorder: Recorder,
    call: ListCall,
}

impl Fetch for Source {
    fn page(&self, position: Position, timing: Timing) -> BoxFuture<'static, Result<Reply>> {
        let recorder = self.recorder.clone();
        let call = self.call.at(position, timing);
        Box::pin(async move { recorder.call(call).await })
    }

    fn writes(&self) -> u64 {
        self.recorder.context.writes_to(&self.call.path[0])
    }
}
