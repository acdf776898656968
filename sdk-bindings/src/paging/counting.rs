//! Lists that take an offset or the number of a page, and leave the counting to their caller.

use std::sync::Arc;

use super::list::{Halt, List};
use super::names::{Says, Takes};
use super::page::Page;
use super::position::Position;
use super::slots::Slot;
use crate::Code;

/// Reads the list if a parameter counts its items or pages. Returns whether one does.
pub async fn count(list: &mut List, first: &Arc<Page>) -> Result<bool, Halt> {
    let is_count = |slot: &&Slot| {
        let counts = matches!(slot.takes, Some(Takes::Offset | Takes::Page | Takes::Start));
        counts && (slot.given.is_none() || slot.given_number().is_some())
    };
    let mut slots: Vec<Slot> = list.slots.iter().filter(is_count).cloned().collect();
    // A service that takes both an offset and a page says which one it went by.
    let is_by_page = first.number(Says::Page).is_some() && first.number(Says::Offset).is_none();
    slots.sort_by_key(|slot| {
        let is_unused = is_by_page && slot.takes != Some(Takes::Page);
        (
            slot.takes == Some(Takes::Start),
            slot.given.is_none(),
            is_unused,
            slot.takes,
        )
    });
    for slot in slots {
        if slot.takes == Some(Takes::Page) {
            return count_pages(list, &slot, Arc::clone(first))
                .await
                .map(|()| true);
        }
        match calibrate(list, &slot, first).await? {
            Offset::Next(offset) => {
                return count_items(list, &slot, Arc::clone(first), offset)
                    .await
                    .map(|()| true);
            }
            Offset::AtEnd => return list.finish(first).map(|()| true),
            Offset::NotOne if slot.takes == Some(Takes::Start) => {}
            Offset::NotOne => return Err(miscounts(list, &slot)),
        }
    }
    Ok(false)
}

fn miscounts(list: &List, slot: &Slot) -> Halt {
    list.unsure(format!("`{}` does not seem to count items", slot.label()))
}

enum Offset {
    /// The offset of the second page.
    Next(u64),
    AtEnd,
    /// The parameter counts something else.
    NotOne,
}

/// Finds out whether `slot` counts items, and from 0 or 1, by asking for the last item again.
async fn calibrate(list: &List, slot: &Slot, first: &Page) -> Result<Offset, Halt> {
    let stated = slot
        .given_number()
        .or(first.number(Says::Offset))
        .or(slot.first_number());
    let next = stated.unwrap_or(0) + first.len() as u64;
    let is_echoed = first
        .saying(Says::Offset)
        .any(|echo| echo.name.plain() == slot.name.plain());
    let is_sure = slot.takes == Some(Takes::Offset) || (is_echoed && stated <= Some(1));
    if first.is_empty() {
        return Ok(if is_sure {
            Offset::AtEnd
        } else {
            Offset::NotOne
        });
    }
    // A total shows a miscount in the end.
    let has_more = list.more(first) == Some(true);
    if is_sure && has_more && list.has_total() && first.len() > 1 {
        return Ok(Offset::Next(next));
    }
    // In a page of one or two, the last item's offset may be that of the first.
    let last_try = if first.len() <= 2 { next + 1 } else { next - 1 };
    for offset in next - 1..=last_try {
        let probe = list.try_guess(slot.at_count(offset)).await?;
        // Airtable's `offset` is a token, which its last page leaves out.
        if probe.is_none() && slot.is_text() && is_sure && !has_more {
            return Ok(Offset::AtEnd);
        }
        // A service may round an offset down to a page, or refuse one inside a page.
        let Some(probe) = probe.filter(|probe| probe.identities != first.identities) else {
            continue;
        };
        let overlap = first.identities.overlap(&probe.identities);
        return Ok(match overlap {
            0 if offset < next || (probe.is_empty() && !is_sure) => Offset::NotOne,
            0 if !is_sure => return Err(miscounts(list, slot)),
            0..=2 if probe.len() == overlap && !has_more => Offset::AtEnd,
            2 if stated.is_some() => Offset::Next(next),
            0..=2 => Offset::Next(offset + overlap as u64),
            // The service drops some items after it has counted them.
            _ if is_sure => Offset::Next(next),
            _ => Offset::NotOne,
        });
    }
    Ok(if is_sure {
        Offset::Next(next)
    } else {
        Offset::NotOne
    })
}

async fn count_items(
    list: &mut List,
    slot: &Slot,
    mut page: Arc<Page>,
    mut offset: u64,
) -> Result<(), Halt> {
    while !page.is_empty() && list.more(&page) != Some(false) {
        let Some(next) = next_page(list, &page, slot.at_count(offset)).await? else {
            break;
        };
        if is_repeat(list, &page, &next) {
            return end_at_repeat(list, slot, &page);
        }
        let repeated = repeated(list, &page, &next);
        if repeated > 1 && slot.takes == Some(Takes::Start) && page.number(Says::Offset).is_none() {
            return Err(miscounts(list, slot));
        }
        list.give(&next, repeated).await?;
        offset += next.len() as u64;
        page = next;
    }
    if page.states_more() == Some(true) {
        return Err(list.stuck("a page is empty, and does not say where the next one starts"));
    }
    list.finish(&page)
}

async fn count_pages(list: &mut List, slot: &Slot, mut page: Arc<Page>) -> Result<(), Halt> {
    let stated = slot
        .given_number()
        .or(page.number(Says::Page))
        .or(slot.first_number());
    // If nothing says whether pages count from 0 or 1, page 1 shows it.
    let mut number = stated.unwrap_or(0);
    loop {
        let more = list.more(&page);
        let is_counted_on = page.page_count().is_some_and(|count| count > list.pages);
        if more == Some(false)
            || (page.is_empty() && page.states_more().is_none() && !is_counted_on)
        {
            break;
        }
        number += 1;
        let Some(next) = next_page(list, &page, slot.at_count(number)).await? else {
            break;
        };
        if number == 1 && is_first_again(list, slot, &page, &next).await? {
            continue;
        }
        if is_repeat(list, &page, &next) {
            return end_at_repeat(list, slot, &page);
        }
        list.give(&next, repeated(list, &page, &next)).await?;
        page = next;
    }
    list.finish(&page)
}

/// Whether page 1 is the page that came without a number.
async fn is_first_again(list: &List, slot: &Slot, first: &Page, one: &Page) -> Result<bool, Halt> {
    if list.has_given(one) {
        return Ok(true);
    }
    if one.identities.are_ids {
        let repeated = first.identities.overlap(&one.identities);
        if !list.has_given_any(one, repeated) {
            return Ok(false);
        }
    } else if one.identities == first.identities {
        // The rows are all alike, and so would two pages of them be.
        if !list.looks_full(first) && list.more(first) != Some(true) {
            return Ok(true);
        }
    } else if list.fetch(Position::FIRST).await?.identities == first.identities {
        return Ok(false);
    }
    Err(list.unsure(format!(
        "its pages cannot be told apart, so pass the number of its first page as `{}`",
        slot.label()
    )))
}

/// `None` where the source answers a request past the end with an error.
async fn next_page(
    list: &mut List,
    page: &Page,
    position: Position,
) -> Result<Option<Arc<Page>>, Halt> {
    let is_expected = list.more(page) == Some(true);
    let failure = match list.advance(page, position).await {
        Ok(next) => return Ok(Some(next)),
        Err(failure) => failure,
    };
    let has_all =
        list.has_all_items(page) || page.page_count().is_some_and(|count| count <= list.pages);
    // After a full page, a 400 may be a limit on how deep the list can be read.
    let is_end = match failure.status() {
        Some(404 | 416) => true,
        Some(400 | 422) => has_all || !list.looks_full(page),
        _ => false,
    };
    if is_end && !is_expected {
        return Ok(None);
    }
    if failure.code == Code::InvalidArgument {
        return Err(list.stuck(failure.message.trim_end_matches('.')));
    }
    Err(failure.into())
}

fn is_repeat(list: &List, page: &Page, next: &Page) -> bool {
    // A lone row without an id is taken for the same one, unless more are known to follow.
    let is_lone_twin = next.len() == 1 && next.identities == page.identities;
    list.has_given(next) || (is_lone_twin && list.more(page) != Some(true))
}

/// Past the end, some services give their last page again. Others ignore the parameter, and give
/// the whole list each time.
fn end_at_repeat(list: &List, slot: &Slot, page: &Page) -> Result<(), Halt> {
    let label = slot.label();
    if list.more(page) == Some(true) {
        return Err(list.stuck(format!("it gives the same page whatever `{label}` is")));
    }

    // One that takes text may want a token, which a last page leaves out.
    if list.pages == 1 && !slot.is_text() && list.looks_full(page) && !list.has_all_items(page) {
        return Err(list.unsure(format!("it gives the same full page whatever `{label}` is")));
    }
    list.finish(page)
}

/// How many items a page shares with the one before, as it does when an item has come in between.
fn repeated(list: &List, page: &Page, next: &Page) -> usize {
    // Rows without ids may really be alike. A total shows in the end if one was dropped wrongly.
    let can_tell = next.identities.are_ids
        || (list.has_total() && page.identities.are_distinct() && page.len() > 1);
    if can_tell {
        page.identities.overlap(&next.identities)
    } else {
        0
    }
}
