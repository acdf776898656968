//! What the fuzzer calls. It takes any input, and panics only if it has found a fault.

use runcell_sdk::json;

pub use crate::backend::rest::fuzz::query;
use crate::model::release::Release;
use crate::model::spec::Spec;
use crate::model::tier::Tier;

/// A spec that is accepted has a wire form that is accepted too, and means the same.
pub fn spec(json: &[u8]) -> Option<()> {
    let read = |json| Spec::parse(json)?.validate();
    let spec = read(serde_json::from_slice(json).ok()?).ok()?;
    let again = read(json::value(spec.wire())).expect("the wire form is valid");
    assert_eq!(again.digest, spec.digest);
    Release::default().apply(&spec, Tier::Team).ok().map(drop)
}
