//! The master key, and the sealing and signing that derive from it.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hmac::{Hmac, Mac};
use runcell_sdk::{Failure, Result};
use sha2::{Digest, Sha256};

use crate::home::write_private;
use crate::id::random;
use crate::{Db, params};

const VARIABLE: &str = "RUNCELL_MASTER_KEY";
const FILE: &str = "master.key";

#[derive(Clone)]
pub struct Keys([u8; 32]);

impl Keys {
    pub(crate) fn load(home: &Path, is_shared: bool) -> Result<Self> {
        let secret = match std::env::var(VARIABLE) {
            Ok(secret) if secret.trim().len() >= 32 => secret,
            Err(_) if !is_shared => {
                let path = home.join(FILE);
                if !path.exists() {
                    write_private(&path, hex::encode(random::<32>()).as_bytes(), false)?;
                }
                std::fs::read_to_string(path)?
            }
            _ => {
                let advice = "the same 32 or more random characters on every replica, as from \
                              `openssl rand -hex 32`";
                return Err(Failure::invalid_config(format!(
                    "Set {VARIABLE} to {advice}. It encrypts the secrets."
                )));
            }
        };
        Ok(Self(Sha256::digest(secret.trim()).into()))
    }

    /// Marks a new store as this key's, and fails for one that is another's.
    pub(crate) fn claim(&self, db: Db<'_>) -> Result<()> {
        if db.setting("key")?.is_none() {
            let sql =
                "INSERT INTO settings (name, value) VALUES ('key', $1) ON CONFLICT DO NOTHING";
            db.write(sql, params![self.fingerprint()])?;
        }
        if db.setting("key")? == Some(self.fingerprint()) {
            return Ok(());
        }
        Err(Failure::invalid_config(format!(
            "The master key is not the one that this store was made with. Restore {FILE} or \
             {VARIABLE}."
        )))
    }

    /// Tells one store from another, and says nothing of its key.
    pub fn fingerprint(&self) -> String {
        self.sign("fingerprint", "")[..16].to_owned()
    }

    fn mac(&self, purpose: &str, message: &str) -> Hmac<Sha256> {
        let mac = <Hmac<Sha256> as hmac::KeyInit>::new_from_slice(&self.0)
            .expect("HMAC takes a key of any length");
        mac.chain_update(purpose)
            .chain_update([0])
            .chain_update(message)
    }

    pub fn sign(&self, purpose: &str, message: &str) -> String {
        hex::encode(self.mac(purpose, message).finalize().into_bytes())
    }

    pub fn verify(&self, purpose: &str, message: &str, signature: &str) -> bool {
        hex::decode(signature)
            .is_ok_and(|signature| self.mac(purpose, message).verify_slice(&signature).is_ok())
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.mac("seal", "").finalize().into_bytes())
    }

    /// Encrypts `value` so that it opens only under the same `place`.
    pub fn seal(&self, place: &str, value: &str) -> Result<String> {
        let nonce = random::<24>();
        let sealed = self.cipher().encrypt(
            &nonce.into(),
            Payload {
                msg: value.as_bytes(),
                aad: place.as_bytes(),
            },
        );
        Ok(BASE64_STANDARD.encode([&nonce[..], &sealed.map_err(Failure::internal)?].concat()))
    }

    pub fn unseal(&self, place: &str, sealed: &str) -> Result<String> {
        let open = || {
            let bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, msg) = bytes.split_first_chunk::<24>()?;
            String::from_utf8(
                self.cipher()
                    .decrypt(
                        &(*nonce).into(),
                        Payload {
                            msg,
                            aad: place.as_bytes(),
                        },
                    )
                    .ok()?,
            )
            .ok()
        };
        open().ok_or_else(|| {
            Failure::internal(format!(
                "The stored value of {place} is damaged. Set it again."
            ))
        })
    }
}
