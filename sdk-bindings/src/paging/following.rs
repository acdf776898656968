//! Lists whose pages say where the next one is: by a URL, a token, an offset or a number.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use url::Url;

use super::fields::Field;
use super::list::{Halt, List};
use super::names::{self, Name, Says, Takes};
use super::page::{Page, is_sentinel};
use super::position::Position;
use super::slots::{Slot, Slots};
use super::{items, link};

/// How many leads are tried. A document may declare a token twice, where only one is read.
const MOST_LEADS: usize = 3;

/// Where each page of a list gives the next position. The first page settles it.
#[derive(Debug)]
pub enum Lead {
    /// A field with a URL to fetch.
    Link(Vec<String>),
    /// A field with a URL that cannot be fetched, and whose query has this parameter's value.
    Query(Vec<String>, Slot),
    /// Fields whose values go into parameters.
    Tokens(Vec<(Vec<String>, Slot)>),
    /// A field with the id of the item that the next page starts at.
    FirstId(Vec<String>, Slot),
}

impl Lead {
    /// The leads that a first page could mean, the likeliest first.
    pub fn find(page: &Page, slots: &Slots) -> Vec<Self> {
        let mut nexts: Vec<&Field> = page.fields.iter().filter(|field| is_next(field)).collect();
        // A field about this list comes before one about something inside it.
        let own: Vec<_> = page.saying(Says::Next).map(|field| &field.path).collect();
        nexts.sort_by_key(|field| (!own.contains(&&field.path), !field.is_header));
        let (links, tokens): (Vec<&Field>, Vec<&Field>) = nexts.iter().partition(|field| {
            let text = field.value.as_str().unwrap_or_default();
            !field.name.has_word("token cursor marker") && link::is_url(text, page.url())
                || field.path[0] == "link"
        });
        let link = links.iter().map(|field| Self::Link(field.path.clone()));
        let in_query = links.iter().flat_map(|field| {
            let positions = slots.iter().filter(|slot| is_position(slot));
            positions.map(|slot| Self::Query(field.path.clone(), slot.clone()))
        });
        let leads = link
            .chain(by_name(&tokens, slots))
            .chain(
                tokens
                    .iter()
                    .filter_map(|field| by_first_id(field, page, slots)),
            )
            .chain(tokens.iter().flat_map(|field| by_kind(field, slots)))
            .chain(in_query)
            .chain(page.fields.iter().filter_map(|field| by_echo(field, slots)));
        let mut positions = HashSet::new();
        let leads = leads.filter(|lead| {
            lead.position(page)
                .is_some_and(|next| positions.insert(next))
        });
        leads.take(MOST_LEADS).collect()
    }

    /// Where the page after `page` is, if it gives one.
    pub fn position(&self, page: &Page) -> Option<Position> {
        let field = |path: &[String]| page.field(path).filter(|field| field.is_set());
        match self {
            Self::Link(path) => {
                let field = field(path)?;
                let url = link::resolve(page.url()?, field.value.as_str()?)?;
                let is_allowed = field.is_header || link::is_near(page.url()?, &url);
                is_allowed.then_some(Position::Link(url))
            }
            Self::Query(path, slot) => {
                let base = Url::parse("http://source.invalid").ok()?;
                let url = base.join(field(path)?.value.as_str()?).ok()?;
                let mut pairs = url.query_pairs();
                let (_, value) =
                    pairs.find(|(key, _)| Name::of(&[key]).plain() == slot.name.plain())?;
                slot.at(&Value::from(value))
            }
            Self::FirstId(path, slot) => {
                let (path, id) = slot.fitted(&field(path)?.value)?;
                Some(Position::Id(path, id))
            }
            Self::Tokens(tokens) => {
                let values = tokens
                    .iter()
                    .filter_map(|(path, slot)| slot.fitted(&field(path)?.value));
                let values: Vec<_> = values.collect();
                (!values.is_empty()).then_some(Position::Values(values))
            }
        }
    }

    fn field<'a>(&self, page: &'a Page) -> Option<&'a Field> {
        match self {
            Self::Link(path) | Self::Query(path, _) | Self::FirstId(path, _) => page.field(path),
            Self::Tokens(tokens) => {
                let mut fields = tokens.iter().filter_map(|(path, _)| page.field(path));
                fields.find(|field| field.is_set())
            }
        }
    }
}

fn is_next(field: &Field) -> bool {
    let is_named_so = field.name.is_about_next() && field.says != Some(Says::Nothing);
    let is_link_part = field.name.is_about_next() && field.name.has_word("href url uri");
    let is_next = field.says == Some(Says::Next) || is_named_so || is_link_part;
    is_next && field.is_set() && !field.value.is_boolean()
}

fn is_position(slot: &Slot) -> bool {
    slot.takes
        .is_some_and(|takes| takes != Takes::Size && takes != Takes::Before)
}

/// `nextPageToken` goes into `pageToken`. Route 53 and MediaWiki need several such at once.
fn by_name(fields: &[&Field], slots: &Slots) -> Option<Lead> {
    let pair = |field: &&Field| {
        let mut slots = slots.iter().filter(|slot| slot.takes != Some(Takes::Size));
        let slot = slots.find(|slot| slot.name.stem() == field.name.stem())?;
        slot.fitted(&field.value)?;
        Some((field.path.clone(), slot.clone()))
    };
    let is_count = |(_, slot): &(_, Slot)| matches!(slot.takes, Some(Takes::Offset | Takes::Page));
    let (counts, tokens): (Vec<_>, Vec<_>) = fields.iter().filter_map(pair).partition(is_count);
    if tokens.is_empty() {
        return counts
            .into_iter()
            .next()
            .map(|count| Lead::Tokens(vec![count]));
    }
    Some(Lead::Tokens(tokens))
}

/// Meilisearch echoes `from`, which is the first item's id, and `next` is another such id.
fn by_first_id(field: &Field, page: &Page, slots: &Slots) -> Option<Lead> {
    let id = items::id(page.item(0)?)?;
    let is_echoed = |slot: &&Slot| {
        let mut echoes = page.saying(Says::Offset);
        echoes.any(|echo| echo.name.plain() == slot.name.plain() && echo.value == id)
    };
    let slot = slots.taking(Takes::Start).find(is_echoed)?;
    // It runs backwards, which no count does.
    let is_id = field.name.plain() == "next" && field.number()? < id.as_u64()?;
    is_id.then(|| Lead::FirstId(field.path.clone(), slot.clone()))
}

/// `next_offset` goes into `skip`, and `endCursor` into `after`.
fn by_kind(field: &Field, slots: &Slots) -> Vec<Lead> {
    let is_number = field.number().is_some();
    let kinds: &[Takes] = match names::takes(&field.name.stem()) {
        _ if field.says != Some(Says::Next) => &[],
        Some(Takes::Offset | Takes::Start) => &[Takes::Offset, Takes::Start],
        Some(Takes::Page) if is_number => &[Takes::Page],
        // A bare `next: 2` could be a page or an offset, and counting finds out which.
        _ if is_number => &[Takes::Token, Takes::Cursor, Takes::After],
        _ => &[
            Takes::Token,
            Takes::Cursor,
            Takes::After,
            Takes::Start,
            Takes::Page,
            Takes::Offset,
        ],
    };
    let candidates = kinds.iter().flat_map(|&takes| slots.taking(takes));
    candidates
        .map(|slot| Lead::Tokens(vec![(field.path.clone(), slot.clone())]))
        .collect()
}

/// A `cursor` or an `offset` that is not the one that was sent is the next one.
fn by_echo(field: &Field, slots: &Slots) -> Option<Lead> {
    let is_namesake = |slot: &&Slot| slot.name.plain() == field.name.plain();
    let slot = match slots.iter().find(is_namesake) {
        Some(slot) => slot,
        None if field.says == Some(Says::Cursor) => {
            let kinds = [Takes::Token, Takes::Cursor, Takes::After];
            kinds
                .into_iter()
                .find_map(|takes| slots.taking(takes).next())?
        }
        None => return None,
    };
    let can_lead = match slot.takes {
        Some(Takes::Token | Takes::Cursor) => true,
        Some(Takes::Offset) => field.number().is_none_or(|offset| offset > 1),
        Some(Takes::After) => field.says == Some(Says::Cursor),
        _ => slot.name.could_be_position() && field.number().is_none(),
    };
    let sent = slot.given.as_ref().and_then(|given| slot.fitted(given));
    let is_new = slot.fitted(&field.value) != sent && !field.name.is_something_else();
    (can_lead && is_new).then(|| Lead::Tokens(vec![(field.path.clone(), slot.clone())]))
}

/// Reads the list by the first of `leads` that gets past its first page.
pub async fn follow(list: &mut List, leads: &[Lead], first: &Arc<Page>) -> Result<(), Halt> {
    let mut stuck = None;
    for lead in leads {
        let outcome = follow_one(list, lead, Arc::clone(first)).await;
        let has_moved = list.given > first.len();
        match outcome {
            Err(Halt::Stuck(failure)) if !has_moved => drop(stuck.get_or_insert(failure)),
            Ok(()) if !has_moved && stuck.is_some() => {}
            outcome => return outcome,
        }
    }
    stuck.map_or(Ok(()), |failure| Err(Halt::Stuck(failure)))
}

async fn follow_one(list: &mut List, lead: &Lead, first: Arc<Page>) -> Result<(), Halt> {
    let mut page = first;
    while let Some(position) = next_position(list, lead, &page)? {
        let is_stated = page.states_more() == Some(true);
        // 0 is the end with most services, and a real cursor with a few.
        let may_be_end = !is_stated && lead.field(&page).is_some_and(is_sentinel);
        let next = match list.advance(&page, position).await {
            Err(failure) if may_be_end && failure.is_refusal() => break,
            outcome => outcome?,
        };
        if may_be_end && list.has_given_any(&next, 0) {
            break;
        }
        let is_same_again = next.position == page.position && next.identities == page.identities;
        if is_same_again || (next.identities.are_ids && list.has_given(&next)) {
            // Some services point their last page at itself.
            let is_short = list.pages > 1 && !page.is_empty() && !list.looks_full(&page);
            if (is_same_again && is_short && !is_stated) || list.has_all_items(&page) {
                break;
            }
            return Err(list.stuck("its next page is one that it gave before"));
        }
        let repeated = match next.identities.are_ids {
            true => page.identities.overlap(&next.identities),
            false => 0,
        };
        list.give(&next, repeated).await?;
        page = next;
    }
    list.finish(&page)
}

/// `None` if `page` is the last.
fn next_position(list: &List, lead: &Lead, page: &Page) -> Result<Option<Position>, Halt> {
    let stated = page.states_more();
    let field = lead.field(page).filter(|field| field.is_set());
    let stuck = || list.stuck("a page gives no next one that can be followed");
    match (field, lead.position(page)) {
        _ if stated == Some(false) => Ok(None),
        (Some(field), Some(next)) if !has_ended(page, field, &next) => Ok(Some(next)),
        (Some(_), None) => Err(stuck()),
        _ if stated == Some(true) => Err(stuck()),
        _ => Ok(None),
    }
}

/// Whether `next`, which `field` gives, is a way of saying that `page` is the last.
fn has_ended(page: &Page, field: &Field, next: &Position) -> bool {
    let is_backwards = match (page.position.count(), next.count()) {
        (Some((_, at)), Some((_, next))) => next <= at,
        (None, Some((_, next))) => next == 0,
        _ => false,
    };
    let is_own_url = matches!(next, Position::Link(url) if Some(url) == page.url());
    // Solr, CouchDB and CloudWatch end with an empty page and the same cursor. A page token, by
    // Google's rule and AWS's, ends only by being absent.
    let is_page_token = ["nextpagetoken", "nexttoken"].contains(&field.name.plain().as_str());
    let stands_still = page.is_empty() && *next == page.position && !is_page_token;
    is_backwards || (is_own_url && page.position == Position::FIRST) || stands_still
}
