//! A list that is being read: what has been given so far, and whether that can be all of it.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_fn_stream::TryStreamEmitter;
use serde_json::{Map, Value};

use super::ahead::{Ahead, Fetch};
use super::fields::Field;
use super::names::{self, Says, Takes};
use super::page::{Expected, Page, Unreadable};
use super::position::{Position, Unit};
use super::slots::Slots;
use crate::operation::Timing;
use crate::{Code, Failure, Operation, Reply, text};

const EXPLICIT_FORM: &str = "Page it by hand: r.paginate(op, args, { items: (page) => …, next: \
                             (page, args) => nextArgs | undefined }).";

/// What is known of a list before its first page.
pub struct Description {
    /// How a snippet writes the operation.
    name: String,
    route: String,
    slots: Slots,
    /// Where the items are in a page, if the snippet has said.
    pub items: Option<Vec<String>>,
    pub may_fetch_ahead: bool,
}

impl Description {
    /// `call` is `{ arguments, query }` as the caller gave them.
    pub fn new(operation: &Operation, call: &Value) -> Result<Self, Failure> {
        let route = operation.route.as_ref().map(|route| route.path.as_str());
        let slots = Slots::new(operation.shape()?, route, call);
        Ok(Self::of(
            &operation.expression(),
            route.unwrap_or_default(),
            slots,
        ))
    }

    pub(super) fn of(name: &str, route: &str, slots: Slots) -> Self {
        Self {
            name: name.to_owned(),
            route: route.to_owned(),
            slots,
            items: None,
            may_fetch_ahead: true,
        }
    }
}

/// A page on its way to the cell.
pub struct Batch {
    reply: Reply,
    list: Option<Vec<String>>,
    /// How many of its first items were on the page before.
    repeated: usize,
}

impl Batch {
    pub(super) fn into_reply(self) -> Reply {
        let mut envelope = Map::new();
        envelope.insert("list".into(), self.list.into());
        envelope.insert("repeated".into(), self.repeated.into());
        Reply {
            envelope: Some(envelope),
            ..self.reply
        }
    }
}

/// Why reading stops before the end.
pub enum Halt {
    /// The snippet has left its loop.
    Closed,
    /// The list goes on, and this way of paging does not reach the rest.
    Stuck(Failure),
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct List {
    pub slots: Slots,
    name: String,
    route: String,
    path: Option<Vec<String>>,
    source: Arc<dyn Fetch>,
    ahead: Ahead,
    reader: TryStreamEmitter<Batch, Failure>,
    is_closed: Arc<AtomicBool>,
    /// The items before the next page, those before the first included, if that is known.
    reached: Option<u64>,
    /// How many pages and items the snippet has had.
    pub pages: u64,
    pub given: usize,
    pub longest_page: usize,
    /// The field that gives the total, and its value on the first page.
    total: Option<(Vec<String>, u64)>,
    /// Whether positions are counts, and so move when an earlier item comes or goes.
    shifts: bool,
    writes: u64,
    seen_ids: HashSet<u64>,
    seen_pages: HashSet<u64>,
    seen_fields: HashSet<Vec<String>>,
}

impl List {
    pub fn new(
        description: Description,
        source: Arc<dyn Fetch>,
        reader: TryStreamEmitter<Batch, Failure>,
        is_closed: Arc<AtomicBool>,
    ) -> Self {
        Self {
            reached: description.slots.skipped(),
            slots: description.slots,
            name: description.name,
            route: description.route,
            path: description.items,
            ahead: Ahead::new(Arc::clone(&source), description.may_fetch_ahead),
            writes: source.writes(),
            source,
            reader,
            is_closed,
            pages: 0,
            given: 0,
            longest_page: 0,
            total: None,
            shifts: false,
            seen_ids: HashSet::new(),
            seen_pages: HashSet::new(),
            seen_fields: HashSet::new(),
        }
    }

    /// Fetches and gives the first page.
    pub async fn begin(&mut self) -> Result<Arc<Page>, Halt> {
        let first = self.fetch(Position::FIRST).await?;
        let is_asked_size = |field: &Field| {
            let mut sizes = self.slots.taking(Takes::Size);
            sizes.any(|size| size.name.plain() == field.name.plain())
        };
        let is_more_than_page = |field: &&Field| field.number() > Some(first.len() as u64);
        let counts = first
            .saying(Says::Count)
            .chain(first.own_counts())
            .filter(is_more_than_page);
        let mut totals = first
            .saying(Says::Total)
            .chain(counts.filter(|count| !is_asked_size(count)));
        self.total = totals.find_map(|total| Some((total.path.clone(), total.number()?)));
        drop(totals);
        self.give(&first, 0).await?;
        Ok(first)
    }

    /// Fetches one page, with none ahead of it.
    pub async fn fetch(&self, position: Position) -> Result<Arc<Page>, Failure> {
        let reply = self.source.page(position.clone(), Timing::InTurn).await;
        self.read(position, reply)
    }

    /// Fetches a page to test a guess. `None` if the source, or its schema, refuses the guess.
    pub async fn try_guess(&self, position: Position) -> Result<Option<Arc<Page>>, Failure> {
        match self.fetch(position).await {
            Err(failure) if failure.is_refusal() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Fetches the page after `before`.
    pub async fn advance(
        &mut self,
        before: &Page,
        position: Position,
    ) -> Result<Arc<Page>, Failure> {
        let count = position.count();
        self.shifts |= count.is_some();
        let writes = self.source.writes();
        let has_written = std::mem::replace(&mut self.writes, writes) != writes;
        if has_written && self.shifts {
            self.check_unmoved(before).await?;
        }
        let pages_left = if has_written {
            0
        } else {
            self.pages_left(before)
        };
        let likely = (1..pages_left).map_while(|steps| match count? {
            (Unit::Pages, at) => position.with_count(at + steps),
            (Unit::Items, at) => position.with_count(at + steps * before.len() as u64),
        });
        let reply = self
            .ahead
            .fetch(&position, likely, before.reply.body.len())
            .await;
        self.read(position, reply)
    }

    /// A loop that closes each open order would miss every other page of them.
    async fn check_unmoved(&mut self, page: &Page) -> Result<(), Failure> {
        self.ahead.settle().await;
        let again = self.fetch(page.position.clone()).await?;
        if again.identities.hashes.get(page.len().wrapping_sub(1)) == page.identities.hashes.last()
        {
            return Ok(());
        }
        let message = format!(
            "This run's writes have moved the pages of {}, so items would be missed. Read the \
             whole list first: `await Array.fromAsync(r.paginate(…))`.",
            self.name
        );
        Err(Failure::new(Code::UpstreamError, message))
    }

    fn read(
        &self,
        position: Position,
        reply: Result<Reply, Failure>,
    ) -> Result<Arc<Page>, Failure> {
        let reply = reply?;
        let is_declared = !self.slots.declared_lists.is_empty();
        let is_echo = |field: &Field| self.slots.iter().any(|slot| slot.name == field.name);
        let belongs = |field: &Field| match self.pages {
            0 => is_declared || is_echo(field),
            _ => self.seen_fields.contains(&field.path),
        };
        let expected = Expected {
            operation: &format!("{} {}", self.name, self.route),
            list: self.path.as_deref(),
            belongs: &belongs,
            is_declared,
        };
        let name = &self.name;
        Page::read(position, reply.clone(), &expected)
            .map(Arc::new)
            .map_err(|unreadable| {
                let start = text::clipped(&String::from_utf8_lossy(&reply.body), 2000);
                let problem = match unreadable {
                    Unreadable::NoList => format!("returned no list. {EXPLICIT_FORM}"),
                    Unreadable::SeveralLists(names) => {
                        format!(
                            "returned several lists: {}. {EXPLICIT_FORM}",
                            names.join(", ")
                        )
                    }
                    Unreadable::ItemOrPage(key) => format!(
                        "returned an object that may be a list's only item, or a page of `{key}`. \
                         {EXPLICIT_FORM}"
                    ),
                    Unreadable::Error => "returned an error in place of a page.".to_owned(),
                };
                let body = serde_json::from_str(&start).unwrap_or(Value::from(start));
                Failure::new(Code::UpstreamError, format!("{name} {problem}")).with("body", body)
            })
    }

    /// Hands a page to the snippet, less its first `repeated` items, and waits until more is
    /// wanted.
    pub async fn give(&mut self, page: &Page, repeated: usize) -> Result<(), Halt> {
        if page.identities.are_ids {
            let known = self.seen_ids.len();
            self.seen_ids.extend(&page.identities.hashes[repeated..]);
            if self.shifts && self.seen_ids.len() - known < page.len() - repeated {
                return Err(
                    self.unsure("an item came twice, so its order changes between requests")
                );
            }
        }
        if !page.is_empty() {
            self.path.clone_from(&page.list);
        }
        self.seen_pages.insert(page.identities.signature());
        self.seen_fields
            .extend(page.fields.iter().map(|field| field.path.clone()));
        self.reached = self
            .reached
            .map(|reached| reached + (page.len() - repeated) as u64);
        self.longest_page = self.longest_page.max(page.len());
        self.pages += 1;
        self.given += page.len() - repeated;
        let batch = Batch {
            reply: page.reply.clone(),
            list: page.list.clone(),
            repeated,
        };
        self.reader.emit(batch).await;
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Halt::Closed);
        }
        Ok(())
    }

    pub async fn settle(&mut self) {
        self.ahead.settle().await;
    }

    /// Whether the snippet has had this very page. Rows that are all alike cannot show that.
    pub fn has_given(&self, page: &Page) -> bool {
        let identities = &page.identities;
        let can_tell = identities.are_ids || !identities.are_all_alike();
        can_tell && !page.is_empty() && self.seen_pages.contains(&identities.signature())
    }

    /// Whether the snippet has had any of the items after the first `repeated`.
    pub fn has_given_any(&self, page: &Page, repeated: usize) -> bool {
        let mut hashes = page.identities.hashes[repeated..].iter();
        self.has_given(page) || hashes.any(|hash| self.seen_ids.contains(hash))
    }

    pub fn has_total(&self) -> bool {
        self.total.is_some() && self.reached.is_some()
    }

    /// The total on the first page and on `page`.
    fn totals(&self, page: &Page) -> Option<[u64; 2]> {
        let (path, first) = self.total.as_ref()?;
        let latest = page.field(path).and_then(Field::number);
        Some([*first, latest.unwrap_or(*first)])
    }

    /// How many items the total leaves, or `None` if there is none or it is too small to be one.
    fn items_left(&self, page: &Page) -> Option<u64> {
        let [first, latest] = self.totals(page)?;
        first.max(latest).checked_sub(self.reached?)
    }

    pub fn has_all_items(&self, page: &Page) -> bool {
        self.items_left(page) == Some(0)
    }

    fn pages_left(&self, page: &Page) -> u64 {
        let by_items = self.items_left(page).filter(|_| !page.is_empty());
        let by_items = by_items.map(|left| left.div_ceil(page.len() as u64));
        let by_pages = || self.reached.and(page.page_count()?.checked_sub(self.pages));
        by_items.or_else(by_pages).unwrap_or(0)
    }

    /// Whether more follows `page`, which is the latest given, or `None` if nothing shows.
    pub fn more(&self, page: &Page) -> Option<bool> {
        if let Some(stated) = page.states_more() {
            return Some(stated);
        }
        let has_more = self.pages_left(page) > 0 && !self.is_counted_whole(page);
        if has_more || (page.hints_at_more() && !page.is_empty()) {
            return Some(true);
        }
        // On the first page, a total may count that page alone.
        let has_all_items = self.shifts && self.pages > 1 && self.has_all_items(page);
        let has_all_pages = self.reached.is_some() && page.number(Says::Pages) == Some(self.pages);
        (has_all_items || has_all_pages).then_some(false)
    }

    /// Whether some other count agrees with what came, as one of the matches does beside a total
    /// of everything.
    fn is_counted_whole(&self, page: &Page) -> bool {
        let agrees = |field: &Field| {
            let is_count = field
                .name
                .has_word("count total matched matches filtered found");
            let is_of_this_page = field.number() == Some(page.len() as u64) && !page.is_empty();
            is_count && !is_of_this_page && field.number() == self.reached
        };
        match self.reached {
            // Any count of this page's items is 0 too.
            Some(0) => page.own_counts().any(agrees),
            _ => page.fields.iter().any(agrees),
        }
    }

    /// Whether `page` holds as many items as a page may, so that its length proves nothing.
    pub fn looks_full(&self, page: &Page) -> bool {
        let asked = self.slots.page_size();
        if self.pages > 1 {
            return page.len() >= self.longest_page;
        }
        asked.is_some_and(|size| page.len() as u64 >= size) || names::is_usual_page_size(page.len())
    }

    /// Ends the list at `page`, unless its own total says that items are missing.
    pub fn finish(&self, page: &Page) -> Result<(), Halt> {
        let Some(([first, latest], reached)) = self.totals(page).zip(self.reached) else {
            return Ok(());
        };
        // When items go from a list with cursors, the others are not missed.
        let total = if self.shifts {
            first
        } else {
            first.min(latest)
        };
        if reached >= total || (latest >= first && self.is_counted_whole(page)) {
            return Ok(());
        }
        Err(self.stuck(format!(
            "it counts {total}, and its pages ended at {reached}"
        )))
    }

    /// The failure for a list that is known to go on.
    pub fn stuck(&self, cause: impl Display) -> Halt {
        let name = &self.name;
        let message =
            format!("{name} has more items than r.paginate can reach: {cause}. {EXPLICIT_FORM}");
        Halt::Stuck(Failure::new(Code::UpstreamError, message))
    }

    /// The failure for a list that may go on.
    pub fn unsure(&self, cause: impl Display) -> Halt {
        let name = &self.name;
        let message = format!(
            "r.paginate cannot tell whether it has all of {name}: {cause}. If the operation is \
             not paged, call it directly. {EXPLICIT_FORM}"
        );
        Failure::new(Code::UpstreamError, message).into()
    }
}
