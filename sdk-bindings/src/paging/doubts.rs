//! Decides whether a first page that leads nowhere is the whole list.

use std::sync::Arc;

use serde_json::Value;

use super::fields::Field;
use super::following::{self, Lead};
use super::list::{Halt, List};
use super::names::{Says, Takes};
use super::page::{Page, is_sentinel};
use super::slots::Slot;

/// How many unknown fields are tried as the token.
const MOST_TRIES: usize = 3;

/// Whether the page has a place for the next one, and that is empty.
pub fn has_no_next(list: &List, page: &Page) -> bool {
    if list.more(page) == Some(true) || unexplained_position(page).is_some() {
        return false;
    }
    let mut places = page.saying(Says::Next).chain(page.saying(Says::Cursor));
    if list.slots.has(Takes::Offset) || list.slots.has(Takes::Page) {
        // A service with both may leave its cursor empty for a caller that did not start with one.
        return places.any(|place| !place.name.has_word("cursor token marker after"));
    }
    list.slots.declares_next || places.any(|place| !place.is_set())
}

/// Ends the list at its first page, unless something in it or in the operation could be a position.
pub async fn settle(list: &mut List, page: Arc<Page>) -> Result<(), Halt> {
    if let Some(lead) = find_token(list, &page).await? {
        return following::follow(list, &[lead], &page).await;
    }
    if list.more(&page) == Some(true) {
        let next = page.saying(Says::Next).find(|next| next.is_set());
        return Err(list.stuck(match next {
            Some(next) => format!(
                "`{}` fits none of its parameters, and is no link to the same list",
                next.label()
            ),
            None => "nothing says how to ask for them".to_owned(),
        }));
    }
    if let Some(field) = unexplained_position(&page) {
        return Err(list.unsure(format!(
            "`{}` in its reply could be a position",
            field.label()
        )));
    }
    if !page.is_empty() && !list.has_all_items(&page) && !is_surely_short(list, &page) {
        check_parameters(list, &page).await?;
    }
    list.finish(&page)
}

/// A field that could say where the next page is, though it leads to no parameter.
fn unexplained_position(page: &Page) -> Option<&Field> {
    page.fields.iter().find(|field| {
        let could_be = match field.says {
            Some(Says::Next | Says::Cursor) => true,
            Some(_) => false,
            None => field.name.could_be_position() || field.name.is_about_next(),
        };
        could_be && field.is_set() && !is_sentinel(field) && !field.value.is_object()
    })
}

/// For an operation that takes a token, tries the reply's unknown fields as that token.
async fn find_token(list: &List, page: &Page) -> Result<Option<Lead>, Halt> {
    let Some(slot) = token_slot(list) else {
        return Ok(None);
    };
    let is_opaque =
        |field: &&Field| field.says.is_none() && field.is_set() && is_opaque(&field.value);
    let unknown: Vec<&Field> = page.fields.iter().filter(is_opaque).collect();
    for field in unknown.iter().take(MOST_TRIES) {
        let lead = Lead::Tokens(vec![(field.path.clone(), slot.clone())]);
        let Some(position) = lead.position(page) else {
            continue;
        };
        let Some(next) = list.try_guess(position.clone()).await? else {
            continue;
        };
        let has_moved = lead.position(&next).is_some_and(|after| after != position);
        let is_new = !list.has_given_any(&next, 0) && next.identities != page.identities;
        if is_new && (!next.is_empty() || has_moved) {
            return Ok(Some(lead));
        }
    }
    match unknown.get(MOST_TRIES) {
        Some(field) if list.looks_full(page) => Err(list.unsure(format!(
            "`{}` in its reply could be a position",
            field.label()
        ))),
        _ => Ok(None),
    }
}

fn token_slot(list: &List) -> Option<&Slot> {
    let mut slots = list
        .slots
        .taking(Takes::Token)
        .chain(list.slots.taking(Takes::Cursor));
    slots.next()
}

fn is_opaque(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| !text.contains(char::is_whitespace))
}

/// Whether the page is shorter than a size that the document vouches for. A size that the caller
/// alone asked for may be more than the service allows.
fn is_surely_short(list: &List, page: &Page) -> bool {
    let mut sizes = list.slots.taking(Takes::Size);
    let is_vouched = sizes
        .next()
        .is_some_and(|size| size.given.is_none() || size.maximum.is_some());
    let is_short = list
        .slots
        .page_size()
        .is_some_and(|size| (page.len() as u64) < size);
    is_vouched && is_short && !list.looks_full(page)
}

async fn check_parameters(list: &List, page: &Page) -> Result<(), Halt> {
    let is_full = list.looks_full(page);
    let doubt = |slot: &Slot| {
        list.unsure(format!(
            "its parameter `{}` could be a position",
            slot.label()
        ))
    };
    if let Some(slot) = token_slot(list) {
        // Services leave the token out of their last page. But a `cursor` may be something of the
        // last item's, and a bare array has nowhere to put a token.
        let is_bare = page.list.as_ref().is_some_and(Vec::is_empty);
        let is_missing = is_bare || slot.takes == Some(Takes::Cursor);
        return if is_full && is_missing {
            Err(doubt(slot))
        } else {
            Ok(())
        };
    }
    let size = list.slots.taking(Takes::Size).next();
    let could_be_position = |slot: &&Slot| {
        let is_bound = slot.is_time() || slot.name.is_bound() || slot.takes.is_some();
        let is_bare_token = slot.name.plain() == "token";
        match slot.takes {
            Some(Takes::Size) => false,
            _ if slot.name.could_be_position() && !slot.is_time() && !is_bare_token => true,
            _ => (is_bound || is_bare_token) && (is_full || size.is_some()),
        }
    };
    if let Some(slot) = list.slots.iter().find(could_be_position) {
        return Err(doubt(slot));
    }
    let Some(size) = size else {
        return Ok(());
    };
    let cut = format!("`{}` may have cut it, so pass a larger one", size.label());
    if is_full {
        return Err(list.unsure(cut));
    }
    if size.given.is_some() {
        return Ok(());
    }
    match list.try_guess(size.at_count(page.len() as u64 + 1)).await? {
        Some(longer) if longer.len() <= page.len() => Ok(()),
        _ => Err(list.unsure(cut)),
    }
}
