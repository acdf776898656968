//! Hashes, HMACs, and keys that are derived with them.

use std::cell::RefCell;

use deno_core::{JsBuffer, op2};
use deno_error::JsErrorBox;
use hmac::{KeyInit, SimpleHmac};
use serde::Deserialize;
use sha2::digest::{Digest, FixedOutput, Update};
use subtle::ConstantTimeEq;

use crate::cell::hooks::collectable;
use crate::cell::ops::{Outcome, thrown};

#[derive(Clone, Copy, Deserialize)]
pub enum Hash {
    #[serde(rename = "MD5")]
    Md5,
    #[serde(rename = "SHA-1")]
    Sha1,
    #[serde(rename = "SHA-224")]
    Sha224,
    #[serde(rename = "SHA-256")]
    Sha256,
    #[serde(rename = "SHA-384")]
    Sha384,
    #[serde(rename = "SHA-512")]
    Sha512,
    #[serde(rename = "SHA3-256")]
    Sha3_256,
    #[serde(rename = "SHA3-384")]
    Sha3_384,
    #[serde(rename = "SHA3-512")]
    Sha3_512,
}

/// Evaluates `$body` with `$D` as the type of a [`Hash`].
macro_rules! with_hash {
    ($hash:expr, $D:ident => $body:expr) => {
        with_hash!($hash, $D => $body;
            Md5 md5, Sha1 sha1, Sha224 sha2, Sha256 sha2, Sha384 sha2, Sha512 sha2,
            Sha3_256 sha3, Sha3_384 sha3, Sha3_512 sha3)
    };
    ($hash:expr, $D:ident => $body:expr; $($name:ident $library:ident),*) => {
        match $hash {$(
            Hash::$name => {
                type $D = $library::$name;
                $body
            }
        )*}
    };
}
pub(super) use with_hash;

impl Hash {
    pub fn of(self, data: &[u8]) -> Vec<u8> {
        with_hash!(self, D => D::digest(data).to_vec())
    }
}

/// A hash or an HMAC under way.
trait Running {
    fn add(&mut self, data: &[u8]);
    fn copy(&self) -> Box<dyn Running>;
    fn so_far(&self) -> Vec<u8>;
}

impl<T: Update + FixedOutput + Clone + 'static> Running for T {
    fn add(&mut self, data: &[u8]) {
        self.update(data);
    }

    fn copy(&self) -> Box<dyn Running> {
        Box::new(self.clone())
    }

    fn so_far(&self) -> Vec<u8> {
        self.clone().finalize_fixed().to_vec()
    }
}

struct Hasher(RefCell<Box<dyn Running>>);
collectable!(Hasher);

#[derive(Deserialize)]
struct Settings {
    hash: Hash,
    key: Option<JsBuffer>,
}

#[op2]
#[cppgc]
pub fn op_hash_new(#[serde] settings: Settings) -> Result<Hasher, JsErrorBox> {
    let running: Box<dyn Running> = with_hash!(settings.hash, D => match &settings.key {
        Some(key) => Box::new(SimpleHmac::<D>::new_from_slice(key).map_err(thrown)?),
        None => Box::new(D::default()),
    });
    Ok(Hasher(running.into()))
}

#[op2(fast)]
pub fn op_hash_update(#[cppgc] hasher: &Hasher, #[buffer] data: &[u8]) {
    hasher.0.borrow_mut().add(data);
}

#[op2]
#[cppgc]
pub fn op_hash_copy(#[cppgc] hasher: &Hasher) -> Hasher {
    Hasher(hasher.0.borrow().copy().into())
}

#[op2]
#[buffer]
pub fn op_hash_finish(#[cppgc] hasher: &Hasher) -> Vec<u8> {
    hasher.0.borrow().so_far()
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Derivation {
    Pbkdf2 {
        hash: Hash,
        iterations: std::num::NonZeroU32,
    },
    Hkdf {
        hash: Hash,
        info: JsBuffer,
    },
    Scrypt {
        n: u32,
        r: u32,
        p: u32,
    },
}

impl Derivation {
    fn fill(self, secret: &[u8], salt: &[u8], output: &mut [u8]) -> Outcome<()> {
        match self {
            Self::Pbkdf2 { hash, iterations } => {
                with_hash!(hash, D => pbkdf2::pbkdf2::<SimpleHmac<D>>(secret, salt, iterations.get(), output)?);
            }
            Self::Hkdf { hash, info } => {
                with_hash!(hash, D => hkdf::SimpleHkdf::<D>::new(Some(salt), secret).expand(&info, output)?);
            }
            Self::Scrypt { n, .. } if !n.is_power_of_two() => {
                return Err("N must be a power of two.".into());
            }
            Self::Scrypt { n, r, p } => {
                let parameters = scrypt::Params::new(n.ilog2() as u8, r, p)?;
                scrypt::scrypt(secret, salt, &parameters, output)?;
            }
        }
        Ok(())
    }
}

#[op2]
pub fn op_derive(
    #[serde] method: Derivation,
    #[buffer] secret: &[u8],
    #[buffer] salt: &[u8],
    #[buffer] output: &mut [u8],
) -> Result<(), JsErrorBox> {
    method.fill(secret, salt, output).map_err(thrown)
}

/// Takes the same time wherever they differ.
#[op2(fast)]
pub fn op_equal(#[buffer] a: &[u8], #[buffer] b: &[u8]) -> bool {
    a.ct_eq(b).into()
}
