//! RSA keys.

use getrandom::SysRng;
use rsa::pkcs1::{
    DecodeRsaPrivateKey, DecodeRsaPublicKey, EncodeRsaPrivateKey, EncodeRsaPublicKey,
};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};
use rsa::{BoxedUint, Oaep, Pkcs1v15Sign, PrivateKey, Pss, PublicKey};
use serde::{Deserialize, Serialize};

use super::hash::{Hash, with_hash};
use super::parts::{Format, KeyPair, Part, Scheme, WRONG_FORMAT, required};
use crate::cell::ops::Outcome;

const BITS: std::ops::RangeInclusive<usize> = 1024..=8192;

#[derive(Default, Serialize, Deserialize)]
pub struct RsaKey {
    n: Option<Part>,
    e: Option<Part>,
    d: Option<Part>,
    p: Option<Part>,
    q: Option<Part>,
    dp: Option<Part>,
    dq: Option<Part>,
    qi: Option<Part>,
}

fn number(part: &Option<Part>) -> Outcome<BoxedUint> {
    Ok(BoxedUint::from_be_slice_vartime(required(part)?))
}

fn part(number: &BoxedUint) -> Option<Part> {
    Part::some(number.to_be_bytes_trimmed_vartime())
}

impl From<PublicKey> for RsaKey {
    fn from(key: PublicKey) -> Self {
        Self {
            n: part(key.n()),
            e: part(key.e()),
            ..Self::default()
        }
    }
}

impl From<PrivateKey> for RsaKey {
    fn from(key: PrivateKey) -> Self {
        let prime = |index: usize| part(key.primes().get(index)?);
        Self {
            d: part(key.d()),
            p: prime(0),
            q: prime(1),
            dp: key.dp().and_then(part),
            dq: key.dq().and_then(part),
            qi: key.crt_coefficient().as_ref().and_then(part),
            ..key.to_public_key().into()
        }
    }
}

impl RsaKey {
    pub fn generate(bits: usize, exponent: &[u8]) -> Outcome<Self> {
        if !BITS.contains(&bits) {
            return Err("An RSA key has from 1024 to 8192 bits.".into());
        }
        let exponent = BoxedUint::from_be_slice_vartime(exponent);
        // The search for primes would never end.
        if !(2..=33).contains(&exponent.bit_width()) || !exponent.bit_vartime(0) {
            return Err(
                "The public exponent must be odd and from 3 to 2^33. The usual one is 65537."
                    .into(),
            );
        }
        Ok(PrivateKey::new_with_exp(&mut SysRng, bits, exponent)?.into())
    }

    fn public(&self) -> Outcome<PublicKey> {
        Ok(PublicKey::new_with_size_limits(
            number(&self.n)?,
            number(&self.e)?,
            BITS,
        )?)
    }

    fn private(&self) -> Outcome<PrivateKey> {
        let primes = [&self.p, &self.q].into_iter().flat_map(number).collect();
        Ok(PrivateKey::from_components(
            number(&self.n)?,
            number(&self.e)?,
            number(&self.d)?,
            primes,
        )?)
    }

    pub fn crypt(&self, hash: Hash, label: &[u8], encrypts: bool, data: &[u8]) -> Outcome<Vec<u8>> {
        Ok(with_hash!(hash, D => {
            let padding = Oaep::<D>::new_with_label(label);
            match encrypts {
                true => self.public()?.encrypt(&mut SysRng, padding, data)?,
                false => self.private()?.decrypt_blinded(&mut SysRng, padding, data)?,
            }
        }))
    }
}

fn padding(hash: Hash) -> Pkcs1v15Sign {
    with_hash!(hash, D => Pkcs1v15Sign::new::<D>())
}

impl KeyPair for RsaKey {
    fn decode(format: Format, der: &[u8]) -> Outcome<Self> {
        Ok(match format {
            Format::Pkcs8 => PrivateKey::from_pkcs8_der(der)?.into(),
            Format::Pkcs1Private => PrivateKey::from_pkcs1_der(der)?.into(),
            Format::Spki => PublicKey::from_public_key_der(der)?.into(),
            Format::Pkcs1Public => PublicKey::from_pkcs1_der(der)?.into(),
            Format::Sec1 => return Err(WRONG_FORMAT.into()),
        })
    }

    fn encode(&self, format: Format) -> Outcome<Vec<u8>> {
        Ok(match format {
            Format::Pkcs8 => self.private()?.to_pkcs8_der()?.as_bytes().to_vec(),
            Format::Pkcs1Private => self.private()?.to_pkcs1_der()?.as_bytes().to_vec(),
            Format::Spki => self.public()?.to_public_key_der()?.into_vec(),
            Format::Pkcs1Public => self.public()?.to_pkcs1_der()?.into_vec(),
            Format::Sec1 => return Err(WRONG_FORMAT.into()),
        })
    }

    fn complete(&self) -> Outcome<Self> {
        match self.d {
            Some(_) => self.private().map(Self::from),
            None => self.public().map(Self::from),
        }
    }

    fn sign(&self, scheme: &Scheme, data: &[u8]) -> Outcome<Vec<u8>> {
        let key = self.private()?;
        let hash = scheme.hash()?;
        let digest = hash.of(data);
        Ok(match scheme.salt {
            Some(salt) => {
                with_hash!(hash, D => key.sign_with_rng(&mut SysRng, Pss::<D>::new_with_salt(salt), &digest)?)
            }
            None => key.sign_with_rng(&mut SysRng, padding(hash), &digest)?,
        })
    }

    fn verify(&self, scheme: &Scheme, data: &[u8], signature: &[u8]) -> Outcome<bool> {
        let key = self.public()?;
        let hash = scheme.hash()?;
        let digest = hash.of(data);
        let verdict = match scheme.salt {
            Some(salt) => {
                with_hash!(hash, D => key.verify(Pss::<D>::new_with_salt(salt), &digest, signature))
            }
            None => key.verify(padding(hash), &digest, signature),
        };
        Ok(verdict.is_ok())
    }
}
