//! The sizes that hold for every run.

use std::time::Duration;

/// The JSON of a run's value, not counting images and audio.
pub const VALUE_BYTES: usize = 4 << 20;
/// The base64 of all the images and audio in a value.
pub const MEDIA_BYTES: usize = 16 << 20;
/// The JSON of one call's arguments, and of all the calls in flight together.
pub const ARGUMENT_BYTES: usize = 24 << 20;
/// A run's heap grows by what its replies take, until this many bytes of them have come.
pub const HELD_REPLY_BYTES: usize = 128 << 20;
/// The most that they can add to it. JSON that is all brackets takes 30 times its size.
pub const REPLY_HEAP_BYTES: usize = 1 << 30;
/// The body of a hosted function's request or response that crosses whole. A larger one streams.
pub const HTTP_BODY_BYTES: usize = 6 << 20;
/// One piece of a response that streams.
pub const CHUNK_BYTES: usize = 64 << 10;
/// One file that is imported.
pub const MODULE_BYTES: u64 = 16 << 20;
/// Calls past this number wait in the cell until an earlier one settles.
pub const CALLS_IN_FLIGHT: usize = 32;
/// How many of a snippet's operations are looked up before it makes a call.
pub const PLAIN_CALLS: usize = 100;
/// How many of the places where a snippet reads a field are watched.
pub const WATCHED_READS: usize = 1000;
/// How deep brackets may nest in source text.
pub const NESTING: usize = 512;
pub const LOG_LINES: usize = 500;
pub const LOG_LINE_BYTES: usize = 2 << 10;
/// How long calls in flight may go on after the deadline.
pub const GRACE: Duration = Duration::from_secs(2);
/// How long a run waits for a free slot.
pub const SLOT_WAIT: Duration = Duration::from_secs(5);

/// Cuts `text` to at most `bytes`, and marks the cut.
pub fn clip(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes - '…'.len_utf8()));
        text.push('…');
    }
}
