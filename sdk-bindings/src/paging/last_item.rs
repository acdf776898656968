//! Lists that go on from an item: its id, or a cursor that it carries.
//!
//! `after` may as well be a time, and the list may run the other way. So each guess is tested
//! against the first page before it is believed.

use std::sync::Arc;

use serde_json::Value;

use super::items;
use super::list::{Halt, List};
use super::names::{Says, Takes};
use super::page::Page;
use super::position::Position;
use super::slots::Slot;

/// What of a page goes into the parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Anchor {
    LastCursor,
    LastId,
    /// For a list that starts at its newest page, and has the oldest item first in each.
    FirstId,
}

struct Guess {
    slot: Slot,
    anchor: Anchor,
}

enum Outcome {
    Wrong,
    /// The guess is right, and nothing follows the first page.
    AtEnd,
    /// The second page, and how many of its items were on the first.
    GoesOn(Arc<Page>, usize),
}

const GUESSES: [(Takes, Anchor); 8] = [
    (Takes::Cursor, Anchor::LastCursor),
    (Takes::After, Anchor::LastCursor),
    (Takes::Token, Anchor::LastCursor),
    (Takes::After, Anchor::LastId),
    (Takes::Before, Anchor::LastId),
    (Takes::Cursor, Anchor::LastId),
    (Takes::Start, Anchor::LastId),
    (Takes::Before, Anchor::FirstId),
];

/// Reads the list if a parameter takes one of its items. Returns whether one does.
pub async fn step(list: &mut List, first: &Arc<Page>) -> Result<bool, Halt> {
    let guesses = GUESSES.into_iter().flat_map(|(takes, anchor)| {
        let slots = list.slots.taking(takes).cloned();
        slots.map(move |slot| Guess { slot, anchor })
    });
    let guesses: Vec<Guess> = guesses.collect();
    let is_bounded = guesses.iter().any(|guess| guess.slot.given.is_some());
    let mut is_at_end = false;
    for guess in guesses {
        // Once the end is found, only the items before the first page are left to look for.
        let is_needless = is_bounded || (guess.anchor != Anchor::FirstId && first.len() > 1);
        if is_at_end && is_needless {
            continue;
        }
        match guess.test(list, first).await? {
            Outcome::Wrong => {}
            Outcome::AtEnd => is_at_end = true,
            Outcome::GoesOn(second, repeated) => {
                list.give(&second, repeated).await?;
                return guess.follow(list, second).await.map(|()| true);
            }
        }
    }
    if is_at_end {
        list.finish(first)?;
    }
    Ok(is_at_end)
}

impl Guess {
    /// The position from the item that is `back` places before the last.
    fn position(&self, page: &Page, back: usize) -> Option<Position> {
        let last = || page.item(page.len().checked_sub(back + 1)?);
        let stated = || {
            page.saying(Says::LastId)
                .find(|id| id.is_set() && back == 0)
        };
        let value: Value = match self.anchor {
            Anchor::LastCursor => items::cursor(last()?)?,
            Anchor::LastId => stated()
                .map(|id| id.value.clone())
                .or_else(|| items::id(last()?))?,
            Anchor::FirstId => items::id(page.item(0)?)?,
        };
        self.slot.at(&value)
    }

    /// An empty answer would prove nothing, since a wrong guess may get one too. So unless more is
    /// known to follow, this starts one item early, and expects the last item again.
    async fn test(&self, list: &List, first: &Page) -> Result<Outcome, Halt> {
        let can_start_early = first.len() > 1 && self.anchor != Anchor::FirstId;
        if !can_start_early || list.more(first) == Some(true) {
            return self.test_from(list, first, 0).await;
        }
        match self.test_from(list, first, 1).await? {
            // If the item itself is included, starting early in a page of two gives that page
            // again.
            Outcome::Wrong if first.len() == 2 => self.test_from(list, first, 0).await,
            outcome => Ok(outcome),
        }
    }

    async fn test_from(&self, list: &List, first: &Page, back: usize) -> Result<Outcome, Halt> {
        let Some(position) = self.position(first, back) else {
            return Ok(Outcome::Wrong);
        };
        let Some(second) = list.try_guess(position).await? else {
            return Ok(Outcome::Wrong);
        };
        let repeated = first.identities.overlap(&second.identities);
        // Some services include the item that they are to go on from.
        let joins_up = repeated == back || repeated == back + 1;
        if !joins_up || list.has_given_any(&second, repeated) {
            return Ok(Outcome::Wrong);
        }
        if second.len() > repeated {
            return Ok(Outcome::GoesOn(second, repeated));
        }
        let is_proven = repeated > 0 || (first.len() == 1 && !list.looks_full(first));
        let is_end = is_proven && list.more(first) != Some(true);
        Ok(if is_end {
            Outcome::AtEnd
        } else {
            Outcome::Wrong
        })
    }

    async fn follow(&self, list: &mut List, mut page: Arc<Page>) -> Result<(), Halt> {
        let label = self.slot.label();
        while page.states_more() != Some(false) {
            let Some(position) = self.position(&page, 0) else {
                return Err(list.stuck(format!("its last item has nothing to pass as `{label}`")));
            };
            let next = list.fetch(position).await?;
            let repeated = page.identities.overlap(&next.identities).min(1);
            if list.has_given_any(&next, repeated) && next.len() > repeated {
                return Err(list.stuck(format!("`{label}` leads back to items that it gave")));
            }
            if next.len() == repeated {
                if next.states_more() == Some(true) {
                    return Err(list.stuck("a page is empty, and gives nothing to go on from"));
                }
                return list.finish(&next);
            }
            list.give(&next, repeated).await?;
            page = next;
        }
        list.finish(&page)
    }
}
