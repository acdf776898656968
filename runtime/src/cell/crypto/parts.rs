//! What every kind of key pair is made of, and can be asked to do.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64_URL;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::hash::Hash;
use crate::cell::ops::Outcome;

/// A field of a JWK.
#[derive(Clone, PartialEq)]
pub struct Part(pub Vec<u8>);

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_URL.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_URL.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(serde::de::Error::custom)
    }
}

impl Part {
    pub fn some(bytes: impl AsRef<[u8]>) -> Option<Self> {
        Some(Self(bytes.as_ref().to_vec()))
    }
}

pub fn required(part: &Option<Part>) -> Outcome<&[u8]> {
    Ok(&part
        .as_ref()
        .ok_or("The key lacks a part that this needs. It may be a public key.")?
        .0)
}

/// A JWK's public part may be left out beside its private one, but must not be another key's.
pub fn check_match(given: &Option<Part>, derived: &Option<Part>) -> Outcome<()> {
    match given.is_none() || given == derived {
        true => Ok(()),
        false => Err("The key's public and private parts do not match.".into()),
    }
}

/// A way to write a key in DER.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Pkcs8,
    Spki,
    Sec1,
    Pkcs1Private,
    Pkcs1Public,
}

pub const WRONG_FORMAT: &str = "A key of this kind has no such format.";

#[derive(Deserialize)]
pub struct Scheme {
    hash: Option<Hash>,
    /// For RSA, the length of a PSS salt. Without it, the padding is that of PKCS #1 v1.5.
    pub salt: Option<usize>,
    /// For ECDSA, whether the signature is DER, and not two numbers end to end.
    #[serde(default)]
    pub der: bool,
}

impl Scheme {
    pub fn hash(&self) -> Outcome<Hash> {
        Ok(self.hash.ok_or("This key needs a hash.")?)
    }
}

pub trait KeyPair: Sized {
    fn decode(format: Format, der: &[u8]) -> Outcome<Self>;

    fn encode(&self, format: Format) -> Outcome<Vec<u8>>;

    /// Checks the key, and adds the parts that follow from the others.
    fn complete(&self) -> Outcome<Self>;

    fn sign(&self, scheme: &Scheme, data: &[u8]) -> Outcome<Vec<u8>>;

    fn verify(&self, scheme: &Scheme, data: &[u8], signature: &[u8]) -> Outcome<bool>;
}
