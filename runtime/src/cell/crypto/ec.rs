//! Keys on NIST's curves.

use p256::ecdsa::signature::hazmat::{PrehashSigner, PrehashVerifier};
use p256::elliptic_curve::Generate;
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use serde::{Deserialize, Serialize};

use super::parts::{Format, KeyPair, Part, Scheme, WRONG_FORMAT, check_match, required};
use crate::cell::ops::Outcome;

/// SEC 1 starts a point with this when both its coordinates follow.
const UNCOMPRESSED: u8 = 4;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Curve {
    #[serde(rename = "P-256")]
    P256,
    #[serde(rename = "P-384")]
    P384,
    #[serde(rename = "P-521")]
    P521,
}

/// Evaluates `$body` with `$library` as the crate of a [`Curve`].
macro_rules! on_curve {
    ($curve:expr, $library:ident => $body:expr) => {
        on_curve!($curve, $library => $body; P256 p256, P384 p384, P521 p521)
    };
    ($curve:expr, $library:ident => $body:expr; $($name:ident $crate_name:ident),*) => {
        match $curve {$(
            Curve::$name => {
                use $crate_name as $library;
                $body
            }
        )*}
    };
}

#[derive(Serialize, Deserialize)]
pub struct EcKey {
    crv: Curve,
    x: Option<Part>,
    y: Option<Part>,
    d: Option<Part>,
}

impl EcKey {
    pub fn generate(curve: Curve) -> Outcome<Self> {
        on_curve!(curve, lib => Self::from_secret(curve, &lib::SecretKey::try_generate()?.to_bytes()))
    }

    pub fn from_point(curve: Curve, point: &[u8]) -> Outcome<Self> {
        let point = on_curve!(curve, lib => lib::PublicKey::from_sec1_bytes(point)?.to_sec1_point(false).to_bytes());
        let (x, y) = point[1..].split_at(point.len() / 2);
        Ok(Self {
            crv: curve,
            x: Part::some(x),
            y: Part::some(y),
            d: None,
        })
    }

    fn from_secret(curve: Curve, secret: &[u8]) -> Outcome<Self> {
        let point = on_curve!(curve, lib => lib::SecretKey::from_slice(secret)?.public_key().to_sec1_bytes());
        Ok(Self {
            d: Part::some(secret),
            ..Self::from_point(curve, &point)?
        })
    }

    fn point(&self) -> Outcome<Vec<u8>> {
        Ok([&[UNCOMPRESSED], required(&self.x)?, required(&self.y)?].concat())
    }

    fn decode_on(curve: Curve, format: Format, der: &[u8]) -> Outcome<Self> {
        on_curve!(curve, lib => match format {
            Format::Pkcs8 => Self::from_secret(curve, &lib::SecretKey::from_pkcs8_der(der)?.to_bytes()),
            Format::Sec1 => Self::from_secret(curve, &lib::SecretKey::from_sec1_der(der)?.to_bytes()),
            Format::Spki => Self::from_point(curve, &lib::PublicKey::from_public_key_der(der)?.to_sec1_bytes()),
            _ => Err(WRONG_FORMAT.into()),
        })
    }

    pub fn agree(&self, other: &Self) -> Outcome<Vec<u8>> {
        on_curve!(self.crv, lib => {
            let own = lib::SecretKey::from_slice(required(&self.d)?)?;
            let other = lib::PublicKey::from_sec1_bytes(&other.point()?)?;
            let shared = lib::ecdh::diffie_hellman(own.to_nonzero_scalar(), other.as_affine());
            Ok(shared.raw_secret_bytes().to_vec())
        })
    }

    /// The library refuses a digest that is short for the curve. Zeros before it leave its value the same.
    fn digest(&self, scheme: &Scheme, data: &[u8]) -> Outcome<Vec<u8>> {
        let digest = scheme.hash()?.of(data);
        let least: usize = if self.crv == Curve::P256 { 32 } else { 48 };
        Ok([vec![0; least.saturating_sub(digest.len())], digest].concat())
    }
}

impl KeyPair for EcKey {
    fn decode(format: Format, der: &[u8]) -> Outcome<Self> {
        Self::decode_on(Curve::P256, format, der)
            .or_else(|_| Self::decode_on(Curve::P384, format, der))
            .or_else(|_| Self::decode_on(Curve::P521, format, der))
    }

    fn encode(&self, format: Format) -> Outcome<Vec<u8>> {
        on_curve!(self.crv, lib => {
            let secret = || Outcome::Ok(lib::SecretKey::from_slice(required(&self.d)?)?);
            match format {
                Format::Pkcs8 => Ok(secret()?.to_pkcs8_der()?.as_bytes().to_vec()),
                Format::Sec1 => Ok(secret()?.to_sec1_der()?.to_vec()),
                Format::Spki => Ok(lib::PublicKey::from_sec1_bytes(&self.point()?)?.to_public_key_der()?.into_vec()),
                _ => Err(WRONG_FORMAT.into()),
            }
        })
    }

    fn complete(&self) -> Outcome<Self> {
        let whole = match &self.d {
            Some(Part(secret)) => Self::from_secret(self.crv, secret)?,
            None => Self::from_point(self.crv, &self.point()?)?,
        };
        check_match(&self.x, &whole.x)?;
        check_match(&self.y, &whole.y)?;
        Ok(whole)
    }

    fn sign(&self, scheme: &Scheme, data: &[u8]) -> Outcome<Vec<u8>> {
        let digest = self.digest(scheme, data)?;
        on_curve!(self.crv, lib => {
            let key = lib::ecdsa::SigningKey::from_slice(required(&self.d)?)?;
            let signature: lib::ecdsa::Signature = key.sign_prehash(&digest)?;
            Ok(if scheme.der { signature.to_der().as_bytes().to_vec() } else { signature.to_vec() })
        })
    }

    fn verify(&self, scheme: &Scheme, data: &[u8], signature: &[u8]) -> Outcome<bool> {
        let digest = self.digest(scheme, data)?;
        on_curve!(self.crv, lib => {
            let key = lib::ecdsa::VerifyingKey::from_sec1_bytes(&self.point()?)?;
            let read = if scheme.der { lib::ecdsa::Signature::from_der } else { lib::ecdsa::Signature::from_slice };
            Ok(read(signature).is_ok_and(|signature| key.verify_prehash(&digest, &signature).is_ok()))
        })
    }
}
