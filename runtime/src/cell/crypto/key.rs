//! A key pair of any kind. JavaScript holds it as a JWK.

use deno_core::{JsBuffer, op2};
use deno_error::JsErrorBox;
use serde::{Deserialize, Serialize};

use super::ec::{self, EcKey};
use super::hash::Hash;
use super::okp::{self, OkpKey};
use super::parts::{Format, KeyPair, Scheme};
use super::rsa::RsaKey;
use crate::cell::ops::{Outcome, thrown};

#[derive(Serialize, Deserialize)]
#[serde(tag = "kty", rename_all = "UPPERCASE")]
enum Key {
    Rsa(RsaKey),
    Ec(EcKey),
    Okp(OkpKey),
}

/// Evaluates `$body` with `$inner` as the key of whichever kind.
macro_rules! any_kind {
    ($key:expr, $inner:ident => $body:expr) => {
        match $key {
            Key::Rsa($inner) => $body,
            Key::Ec($inner) => $body,
            Key::Okp($inner) => $body,
        }
    };
}

/// A key without the fields that it lacks.
#[derive(Serialize)]
#[serde(transparent)]
struct Jwk(serde_json::Map<String, serde_json::Value>);

fn jwk(key: Outcome<Key>) -> Result<Jwk, JsErrorBox> {
    let mut fields = serde_json::to_value(key.map_err(thrown)?).map_err(thrown)?;
    let mut fields = fields
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    Ok(Jwk(fields))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Rsa { bits: usize, exponent: JsBuffer },
    Ec(ec::Curve),
    Okp(okp::Curve),
}

#[op2]
#[serde]
pub fn op_key_generate(#[serde] kind: Kind) -> Result<Jwk, JsErrorBox> {
    jwk(match kind {
        Kind::Rsa { bits, exponent } => RsaKey::generate(bits, &exponent).map(Key::Rsa),
        Kind::Ec(curve) => EcKey::generate(curve).map(Key::Ec),
        Kind::Okp(curve) => OkpKey::generate(curve).map(Key::Okp),
    })
}

#[op2]
#[serde]
pub fn op_key_complete(#[serde] key: Key) -> Result<Jwk, JsErrorBox> {
    jwk(match key {
        Key::Rsa(key) => key.complete().map(Key::Rsa),
        Key::Ec(key) => key.complete().map(Key::Ec),
        Key::Okp(key) => key.complete().map(Key::Okp),
    })
}

#[op2]
#[serde]
pub fn op_key_from_point(
    #[serde] curve: ec::Curve,
    #[buffer] point: &[u8],
) -> Result<Jwk, JsErrorBox> {
    jwk(EcKey::from_point(curve, point).map(Key::Ec))
}

#[op2]
#[serde]
pub fn op_key_decode(#[serde] format: Format, #[buffer] der: &[u8]) -> Result<Jwk, JsErrorBox> {
    let key = RsaKey::decode(format, der)
        .map(Key::Rsa)
        .or_else(|_| EcKey::decode(format, der).map(Key::Ec))
        .or_else(|_| OkpKey::decode(format, der).map(Key::Okp));
    jwk(key.or(Err(
        "It is not an RSA, P-256, P-384, P-521, Ed25519 or X25519 key in that format.".into(),
    )))
}

#[op2]
#[buffer]
pub fn op_key_encode(#[serde] format: Format, #[serde] key: Key) -> Result<Vec<u8>, JsErrorBox> {
    any_kind!(key, key => key.encode(format)).map_err(thrown)
}

#[op2]
#[buffer]
pub fn op_sign(
    #[serde] key: Key,
    #[serde] scheme: Scheme,
    #[buffer] data: &[u8],
) -> Result<Vec<u8>, JsErrorBox> {
    any_kind!(key, key => key.sign(&scheme, data)).map_err(thrown)
}

#[op2]
pub fn op_verify(
    #[serde] key: Key,
    #[serde] scheme: Scheme,
    #[buffer] data: &[u8],
    #[buffer] signature: &[u8],
) -> Result<bool, JsErrorBox> {
    any_kind!(key, key => key.verify(&scheme, data, signature)).map_err(thrown)
}

#[op2]
#[buffer]
pub fn op_agree(#[serde] own: Key, #[serde] other: Key) -> Result<Vec<u8>, JsErrorBox> {
    match (own, other) {
        (Key::Ec(own), Key::Ec(other)) => own.agree(&other).map_err(thrown),
        (Key::Okp(own), Key::Okp(other)) => own.agree(&other).map_err(thrown),
        _ => Err(thrown("Both keys must be on the same curve.")),
    }
}

#[derive(Deserialize)]
struct Oaep {
    hash: Hash,
    label: Option<JsBuffer>,
    encrypts: bool,
}

#[op2]
#[buffer]
pub fn op_rsa_crypt(
    #[serde] key: Key,
    #[serde] oaep: Oaep,
    #[buffer] data: &[u8],
) -> Result<Vec<u8>, JsErrorBox> {
    let Key::Rsa(key) = key else {
        return Err(thrown("Only an RSA key encrypts."));
    };
    let label = oaep.label.as_deref().unwrap_or_default();
    key.crypt(oaep.hash, label, oaep.encrypts, data)
        .map_err(thrown)
}
