//! What the fuzzer calls. It takes any input, and panics only if it has found a fault.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::run402::wallet;

/// Without a key, no header signs anyone in.
pub fn signature(json: &[u8]) {
    assert!(wallet::verify(&BASE64_STANDARD.encode(json), |_| true).is_err());
}
