//! Cuts lists and failures down to what a result has room for.

use runcell_sdk::text;
use serde::Serialize;
use serde_json::Value;

use crate::Failure;

const ERROR_PART_BYTES: usize = 4 << 10;

/// How many of the leading items fit a budget of items and bytes.
pub fn fitting<T: Serialize>(items: &[T], (count, mut bytes): (usize, usize)) -> usize {
    let fits = |item: &&T| {
        let size = serde_json::to_string(item).map_or(usize::MAX, |json| json.len() + 1);
        bytes.checked_sub(size).map(|left| bytes = left).is_some()
    };
    items.iter().take(count).take_while(fits).count()
}

pub fn bounded(mut failure: Failure) -> Failure {
    let cut = |text: &str| {
        let mut bytes = ERROR_PART_BYTES;
        while Value::from(text::clipped(text, bytes)).to_string().len() > ERROR_PART_BYTES + 2 {
            bytes = bytes * 3 / 4;
        }
        text::clipped(text, bytes)
    };
    failure.code = text::clipped(&failure.code, 64);
    failure.message = cut(&failure.message);
    failure
        .next_actions
        .truncate(fitting(&failure.next_actions, (4, ERROR_PART_BYTES)));
    let mut room = 2 * ERROR_PART_BYTES;
    failure.details.retain(|key, detail| {
        let json = detail.to_string();
        if json.len() > ERROR_PART_BYTES {
            *detail = cut(detail.as_str().unwrap_or(&json)).into();
        }
        room.checked_sub(key.len() + json.len().min(ERROR_PART_BYTES))
            .map(|left| room = left)
            .is_some()
    });
    failure
}
