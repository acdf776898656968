//! Ed25519 and X25519 keys, which are 32 bytes each.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use p256::pkcs8::der::asn1::{BitStringRef, OctetStringRef};
use p256::pkcs8::der::{Decode, Encode};
use p256::pkcs8::{
    AlgorithmIdentifierRef, ObjectIdentifier, PrivateKeyInfoRef, SubjectPublicKeyInfoRef,
};
use serde::{Deserialize, Serialize};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use super::parts::{Format, KeyPair, Part, Scheme, WRONG_FORMAT, check_match, required};
use crate::cell::ops::Outcome;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Curve {
    Ed25519,
    X25519,
}

impl Curve {
    /// From RFC 8410.
    fn algorithm(self) -> AlgorithmIdentifierRef<'static> {
        let oid = ObjectIdentifier::new_unwrap(match self {
            Self::Ed25519 => "1.3.101.112",
            Self::X25519 => "1.3.101.110",
        });
        AlgorithmIdentifierRef {
            oid,
            parameters: None,
        }
    }

    fn of(algorithm: AlgorithmIdentifierRef<'_>) -> Outcome<Self> {
        let mut all = [Self::Ed25519, Self::X25519].into_iter();
        Ok(all
            .find(|curve| curve.algorithm() == algorithm)
            .ok_or(WRONG_FORMAT)?)
    }
}

#[derive(Serialize, Deserialize)]
pub struct OkpKey {
    crv: Curve,
    x: Option<Part>,
    d: Option<Part>,
}

fn bytes(part: &Option<Part>) -> Outcome<[u8; 32]> {
    Ok(required(part)?
        .try_into()
        .map_err(|_| "The key must have 32 bytes.")?)
}

impl OkpKey {
    pub fn generate(crv: Curve) -> Outcome<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        Self {
            crv,
            x: None,
            d: Part::some(secret),
        }
        .complete()
    }

    fn require(&self, curve: Curve) -> Outcome<&Self> {
        Ok(Some(self)
            .filter(|key| key.crv == curve)
            .ok_or("Ed25519 keys only sign, and X25519 keys only agree.")?)
    }

    pub fn agree(&self, other: &Self) -> Outcome<Vec<u8>> {
        let own = bytes(&self.require(Curve::X25519)?.d)?;
        let shared = x25519(own, bytes(&other.require(Curve::X25519)?.x)?);
        match shared == [0; 32] {
            true => Err("The other key is of small order.".into()),
            false => Ok(shared.to_vec()),
        }
    }
}

impl KeyPair for OkpKey {
    fn decode(format: Format, der: &[u8]) -> Outcome<Self> {
        let (algorithm, x, d) = match format {
            Format::Pkcs8 => {
                let info = PrivateKeyInfoRef::from_der(der)?;
                let secret = <&OctetStringRef>::from_der(info.private_key.as_bytes())?;
                (info.algorithm, None, Part::some(secret.as_bytes()))
            }
            Format::Spki => {
                let info = SubjectPublicKeyInfoRef::from_der(der)?;
                (
                    info.algorithm,
                    Part::some(info.subject_public_key.raw_bytes()),
                    None,
                )
            }
            _ => return Err(WRONG_FORMAT.into()),
        };
        Self {
            crv: Curve::of(algorithm)?,
            x,
            d,
        }
        .complete()
    }

    fn encode(&self, format: Format) -> Outcome<Vec<u8>> {
        let algorithm = self.crv.algorithm();
        match format {
            Format::Pkcs8 => {
                let secret = OctetStringRef::new(required(&self.d)?)?.to_der()?;
                Ok(PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(&secret)?).to_der()?)
            }
            Format::Spki => {
                let subject_public_key = BitStringRef::from_bytes(required(&self.x)?)?;
                Ok(SubjectPublicKeyInfoRef {
                    algorithm,
                    subject_public_key,
                }
                .to_der()?)
            }
            _ => Err(WRONG_FORMAT.into()),
        }
    }

    fn complete(&self) -> Outcome<Self> {
        let x = Part::some(match (&self.d, self.crv) {
            (None, _) => bytes(&self.x)?,
            (d, Curve::Ed25519) => SigningKey::from_bytes(&bytes(d)?)
                .verifying_key()
                .to_bytes(),
            (d, Curve::X25519) => x25519(bytes(d)?, X25519_BASEPOINT_BYTES),
        });
        check_match(&self.x, &x)?;
        Ok(Self {
            crv: self.crv,
            x,
            d: self.d.clone(),
        })
    }

    fn sign(&self, _: &Scheme, data: &[u8]) -> Outcome<Vec<u8>> {
        let secret = bytes(&self.require(Curve::Ed25519)?.d)?;
        Ok(SigningKey::from_bytes(&secret)
            .sign(data)
            .to_bytes()
            .to_vec())
    }

    fn verify(&self, _: &Scheme, data: &[u8], signature: &[u8]) -> Outcome<bool> {
        let key = VerifyingKey::from_bytes(&bytes(&self.require(Curve::Ed25519)?.x)?);
        let verdict =
            key.and_then(|key| key.verify_strict(data, &Signature::from_slice(signature)?));
        Ok(verdict.is_ok())
    }
}
