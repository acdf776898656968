//! Content, which is known by its SHA-256.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use bytes::Bytes;
use runcell_sdk::{Code, Failure};
use runcell_store::id::sha256;
use runcell_store::id_type;

pub const FILE_BYTES: u64 = 5 << 30;

id_type!(ContentHash);

impl ContentHash {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        sha256(bytes).into()
    }

    /// As a client may have written it.
    pub fn is_well_formed(&self) -> bool {
        self.len() == 64 && self.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        hex::decode(&**self).unwrap_or_default()
    }

    /// The failure for content that a spec names, and nobody has.
    pub fn missing(&self) -> Failure {
        let message =
            format!("The spec names the content {self}, which the project does not have.");
        Failure::new(Code::ContentMissing, message)
            .edit("Give the content itself in place of its hash, or upload it first.")
    }
}

/// Sizes by hash.
pub type Wanted = BTreeMap<ContentHash, u64>;

/// The bytes that came with a spec.
pub type Sources = HashMap<ContentHash, Source>;

#[derive(Debug, Clone)]
pub enum Source {
    Bytes(Bytes),
    File(PathBuf),
}

/// Content, and where its bytes are.
#[derive(Debug, Clone)]
pub struct Piece {
    pub sha256: ContentHash,
    pub size: u64,
    pub source: Source,
}

impl Piece {
    pub fn of(bytes: Bytes) -> Self {
        Self {
            sha256: ContentHash::of(&bytes),
            size: bytes.len() as u64,
            source: Source::Bytes(bytes),
        }
    }
}
