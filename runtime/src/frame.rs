//! The messages on a cell's socket: a fixed header, then a payload.

use crate::limits;

pub const HEADER_BYTES: usize = 14;
/// The largest payload that the server takes from a cell.
pub const MAX_PAYLOAD: usize = limits::ARGUMENT_BYTES;
/// The largest plan, fault or list of misreads.
pub const REPORT_BYTES: usize = 256 << 10;

/// The failure that answers a cancelled transfer.
pub const CANCELLED: &str = r#"{"code":"RUN_EXCEPTION","message":"It was cancelled."}"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    // To the cell.
    /// The payload is the input, then the code from `split` on.
    Snippet,
    CheckSnippet,
    FindMembers,
    /// The payload is the head, then the body from `split` on.
    Function,
    LoadFunction,
    CheckFunction,
    PackFunction,
    Probe,
    /// `tag` is the encoding. The payload is the envelope, then the body from `split` on.
    Reply,
    // From the cell.
    /// A snippet's plain calls, as JSON. It comes first, and has no answer.
    Plan,
    Call,
    /// The payload is JSON, then bytes from `split` on. `tag` is 1 if it has an effect outside.
    Transfer,
    /// Gives up the transfer that has this `id`, which is then answered with a failure.
    Cancel,
    Members,
    Resolve,
    Read,
    /// `tag` is the level.
    Log,
    /// `id` counts the lines that were not sent.
    LogsDropped,
    /// The fields that a snippet never found, as JSON. It comes just before the end.
    Misreads,
    /// An empty payload is `undefined`.
    Value,
    Fault,
    OutOfMemory,
    OutOfStack,
    Crashed,
}

impl Kind {
    const ALL: [Self; 24] = [
        Self::Snippet,
        Self::CheckSnippet,
        Self::FindMembers,
        Self::Function,
        Self::LoadFunction,
        Self::CheckFunction,
        Self::PackFunction,
        Self::Probe,
        Self::Reply,
        Self::Plan,
        Self::Call,
        Self::Transfer,
        Self::Cancel,
        Self::Members,
        Self::Resolve,
        Self::Read,
        Self::Log,
        Self::LogsDropped,
        Self::Misreads,
        Self::Value,
        Self::Fault,
        Self::OutOfMemory,
        Self::OutOfStack,
        Self::Crashed,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub tag: u8,
    pub id: u32,
    pub split: u32,
    pub length: u32,
}

impl Header {
    pub fn new(kind: Kind, length: usize) -> Self {
        Self {
            kind,
            tag: 0,
            id: 0,
            split: 0,
            length: u32::try_from(length).unwrap_or(u32::MAX),
        }
    }

    /// Whether the outcome of this request is worth a wait, once its cell has ended.
    pub fn has_effect(self) -> bool {
        self.kind == Kind::Call || (self.kind == Kind::Transfer && self.tag == 1)
    }

    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[0] = self.kind as u8;
        bytes[1] = self.tag;
        bytes[2..].copy_from_slice(
            [self.id, self.split, self.length]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        bytes
    }

    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let (words, _) = bytes[2..].as_chunks();
        let [id, split, length] = [0, 1, 2].map(|index| u32::from_le_bytes(words[index]));
        let kind = *Kind::ALL.get(usize::from(bytes[0]))?;
        (split <= length).then_some(Self {
            kind,
            tag: bytes[1],
            id,
            split,
            length,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_header_that_decodes_encodes_to_the_same_bytes(kind in 0..26u8, mut bytes: [u8; HEADER_BYTES]) {
            bytes[0] = kind;
            if let Some(header) = Header::decode(&bytes) {
                prop_assert_eq!(header.encode(), bytes);
            }
        }
    }
}
