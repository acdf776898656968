//! What the fuzzer calls. Each takes any input, and panics only if it has found a fault.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::platform::release::State;
use crate::platform::spec::{self, Spec};
use crate::platform::tier::Tier;

/// A spec that is accepted has a wire form that is accepted too, and means the same.
pub fn spec(json: &[u8]) -> Option<()> {
    let read = |json| spec::parse::<Spec>(json, "")?.resolve(None);
    let resolved = read(serde_json::from_slice(json).ok()?).ok()?;
    let again = read(serde_json::json!(resolved.spec)).expect("the wire form is valid");
    assert_eq!(again.digest, resolved.digest);
    State::default()
        .apply(&resolved.spec, Tier::Team)
        .ok()
        .map(drop)
}

/// Without a key, no header signs anyone in.
pub fn signature(json: &[u8]) {
    assert!(crate::wallet::verify(&BASE64_STANDARD.encode(json), |_| true).is_err());
}
