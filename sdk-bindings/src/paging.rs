//! `r.paginate`: reads a list to its end, whichever kind of source it comes from.
//!
//! A list ends only on evidence. Each way of paging checks its guess against what the source sends
//! back, and what no way can explain is an error, never a short list.

mod ahead;
mod counting;
mod doubts;
mod fields;
mod following;
mod items;
mod last_item;
mod link;
mod list;
mod names;
mod page;
mod position;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use ahead::Fetch;
use following::Lead;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
pub use list::{Batch, Description};
use list::{Halt, List};
pub use page::says_more;
pub use position::Position;

pub use crate::operation::Timing;
use crate::{Failure, Reply};

/// The pages of one list, fetched as they are asked for.
pub struct Pages {
    batches: BoxStream<'static, Result<Batch, Failure>>,
    is_closed: Arc<AtomicBool>,
}

impl Pages {
    pub fn new(description: Description, source: Arc<dyn Fetch>) -> Self {
        let is_closed = Arc::new(AtomicBool::new(false));
        let closed = Arc::clone(&is_closed);
        let batches = async_fn_stream::try_fn_stream(|reader| async move {
            let mut list = List::new(description, source, reader, closed);
            let outcome = read_to_end(&mut list).await;
            list.settle().await;
            match outcome {
                Ok(()) | Err(Halt::Closed) => Ok(()),
                Err(Halt::Stuck(failure) | Halt::Failed(failure)) => Err(failure),
            }
        });
        Self {
            batches: batches.fuse().boxed(),
            is_closed,
        }
    }

    /// The next page as the cell takes it, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Reply>, Failure> {
        let batch = self.batches.next().await.transpose()?;
        Ok(batch.map(Batch::into_reply))
    }

    /// Asks for nothing more, and waits for the pages that are on their way.
    pub async fn close(mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.batches.next().await;
    }
}

/// Tries each way of paging, from the one that the source states to the ones that are guessed.
async fn read_to_end(list: &mut List) -> Result<(), Halt> {
    let first = list.begin().await?;
    if list.more(&first) == Some(false) {
        return list.finish(&first);
    }
    let leads = Lead::find(&first, &list.slots);
    if !leads.is_empty() {
        return following::follow(list, &leads, &first).await;
    }
    if doubts::has_no_next(list, &first) {
        return list.finish(&first);
    }
    if counting::count(list, &first).await? || last_item::step(list, &first).await? {
        return Ok(());
    }
    doubts::settle(list, first).await
}
