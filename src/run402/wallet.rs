//! Wallets: a local secp256k1 key, and the `SIGN-IN-WITH-X` header that it signs. Nothing here
//! moves money.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use k256::ecdsa::{RecoveryId, Signature, SigningKey, VerifyingKey};
use runcell_sdk::{Authenticator, Caller, Failure, Result};
use runcell_store::Time;
use runcell_store::home::write_private;
use runcell_store::id::random;
use runcell_store::identity::WalletName;
use serde::{Deserialize, Serialize};
use sha3::{Digest, Keccak256};

pub const HEADER: &str = "sign-in-with-x";
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

pub struct Wallet {
    pub label: String,
    key: SigningKey,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    label: String,
    address: String,
    private_key: String,
}

fn path(home: &Path) -> PathBuf {
    home.join("wallet.json")
}

/// This machine's wallet. It is cheap enough for every run, since it does no arithmetic on the key.
pub fn name(home: &Path) -> Option<WalletName> {
    serde_json::from_slice(&std::fs::read(path(home)).ok()?).ok()
}

/// The wallet that `caller` acts as.
pub fn of(caller: &Caller, home: &Path) -> Option<WalletName> {
    match &caller.authenticator {
        Some(Authenticator {
            proof: runcell_sdk::Proof::Wallet,
            id,
        }) => Some(WalletName {
            local_label: "remote".to_owned(),
            address: id.clone(),
        }),
        _ if caller.remote => None,
        _ => name(home),
    }
}

impl Wallet {
    pub fn load(home: &Path) -> Result<Option<Self>> {
        let Ok(bytes) = std::fs::read(path(home)) else {
            return Ok(None);
        };
        let read = || {
            let stored: Stored = serde_json::from_slice(&bytes).ok()?;
            Some(Self {
                label: stored.label,
                key: SigningKey::from_slice(&hex::decode(stored.private_key).ok()?).ok()?,
            })
        };
        read().map(Some).ok_or_else(|| {
            Failure::invalid_config(format!(
                "{} is damaged. Restore it from a backup.",
                path(home).display()
            ))
        })
    }

    /// Returns the one that exists, if there is one: a key is never replaced.
    pub fn create(home: &Path, label: &str) -> Result<Self> {
        let wallet = Self {
            label: label.to_owned(),
            key: SigningKey::from_slice(&random::<32>()).map_err(Failure::internal)?,
        };
        let stored = Stored {
            label: label.to_owned(),
            address: wallet.address(),
            private_key: hex::encode(wallet.key.to_bytes()),
        };
        write_private(&path(home), &serde_json::to_vec(&stored)?, false)?;
        Ok(Self::load(home)?.unwrap_or(wallet))
    }

    pub fn address(&self) -> String {
        address_of(self.key.verifying_key())
    }

    /// The header for one request.
    pub fn sign_in(&self, url: &url::Url) -> String {
        let now = Time::now().timestamp();
        let mut proof = Proof {
            domain: url.host_str().unwrap_or_default().to_owned(),
            address: self.address(),
            statement: "Sign in to Run402".to_owned(),
            uri: url[..url::Position::AfterPath].to_owned(),
            version: "1".to_owned(),
            chain_id: "eip155:84532".to_owned(),
            kind: "eip191".to_owned(),
            nonce: hex::encode(random::<16>()),
            issued_at: format!("{now:.3}"),
            expiration_time: format!("{:.3}", now + LIFETIME),
            resources: Vec::new(),
            signature: String::new(),
        };
        let (signature, recovery) = self.key.sign_prehash_recoverable(&proof.digest());
        proof.signature = format!(
            "0x{}{:02x}",
            hex::encode(signature.to_bytes()),
            recovery.to_byte() + 27
        );
        BASE64_STANDARD.encode(serde_json::to_vec(&proof).unwrap_or_default())
    }
}

fn address_of(key: &VerifyingKey) -> String {
    with_checksum(&Keccak256::digest(&key.to_sec1_point(false).as_bytes()[1..])[12..])
}

/// EIP-55.
fn with_checksum(address: &[u8]) -> String {
    let digits = hex::encode(address);
    let hash = hex::encode(Keccak256::digest(&digits));
    let cased = digits.chars().zip(hash.chars()).map(|(digit, mark)| {
        if mark >= '8' {
            digit.to_ascii_uppercase()
        } else {
            digit
        }
    });
    "0x".chars().chain(cased).collect()
}

/// An address in its usual spelling. One in mixed case must have the right checksum.
pub fn parse_address(text: &str) -> Option<String> {
    let digits = text.strip_prefix("0x")?;
    let address = with_checksum(&hex::decode(digits).ok().filter(|bytes| bytes.len() == 20)?);
    (address == text || digits == digits.to_lowercase() || digits == digits.to_uppercase())
        .then_some(address)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    domain: String,
    address: String,
    statement: String,
    uri: String,
    version: String,
    chain_id: String,
    #[serde(rename = "type")]
    kind: String,
    nonce: String,
    issued_at: String,
    expiration_time: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    signature: String,
}

impl Proof {
    /// The EIP-191 hash of the EIP-4361 message.
    fn digest(&self) -> [u8; 32] {
        let Self {
            domain,
            address,
            statement,
            uri,
            version,
            nonce,
            issued_at,
            expiration_time,
            ..
        } = self;
        let chain = self.chain_id.trim_start_matches("eip155:");
        let mut message = format!(
            "{domain} wants you to sign in with your Ethereum account:\n{address}\n\n\
             {statement}\n\nURI: {uri}\nVersion: {version}\n\
             Chain ID: {chain}\nNonce: {nonce}\nIssued At: {issued_at}\nExpiration Time: {expiration_time}"
        );
        if !self.resources.is_empty() {
            message += &format!("\nResources:\n- {}", self.resources.join("\n- "));
        }
        Keccak256::digest(format!(
            "\x19Ethereum Signed Message:\n{}{message}",
            message.len()
        ))
        .into()
    }

    fn signer(&self) -> Option<String> {
        let bytes = hex::decode(self.signature.trim_start_matches("0x")).ok()?;
        let (recovery, signature) = bytes.split_last()?;
        let key = VerifyingKey::recover_from_prehash(
            &self.digest(),
            &Signature::from_slice(signature).ok()?,
            RecoveryId::from_byte(recovery % 27)?,
        );
        Some(address_of(&key.ok()?))
    }
}

/// The address that signed `header` for one of our domains, or what is wrong with it.
pub fn verify(header: &str, is_ours: impl Fn(&str) -> bool) -> Result<String, &'static str> {
    let proof = BASE64_STANDARD
        .decode(header)
        .ok()
        .and_then(|json| serde_json::from_slice::<Proof>(&json).ok())
        .ok_or("is malformed")?;
    let fields = [
        &proof.domain,
        &proof.statement,
        &proof.uri,
        &proof.version,
        &proof.chain_id,
        &proof.nonce,
    ];
    let times = proof
        .issued_at
        .parse::<Timestamp>()
        .ok()
        .zip(proof.expiration_time.parse::<Timestamp>().ok());
    // A line break would let one signed message be read as another set of fields.
    let (issued, expires) = times
        .filter(|_| proof.kind == "eip191" && !fields.iter().any(|field| field.contains('\n')))
        .ok_or("is malformed")?;
    let age = Timestamp::now().duration_since(issued);
    if !is_ours(&proof.domain.to_lowercase()) {
        Err("is for another domain")
    } else if expires <= Timestamp::now() || age > LIFETIME || age < -CLOCK_SKEW {
        Err("has expired, or its clock is wrong")
    } else {
        proof
            .signer()
            .filter(|signer| signer.eq_ignore_ascii_case(&proof.address))
            .ok_or("was not signed by its address")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]

        #[test]
        fn no_change_to_a_header_signs_in_another_address(at: prop::sample::Index, byte in 32..127u8) {
            let wallet = Wallet { label: String::new(), key: SigningKey::from_slice(&[7; 32]).unwrap() };
            let header = wallet.sign_in(&"http://localhost:1/a".parse().unwrap());
            prop_assert_eq!(verify(&header, |domain| domain == "localhost"), Ok(wallet.address()));
            prop_assert_eq!(verify(&header, |domain| domain == "elsewhere"), Err("is for another domain"));
            let mut json = BASE64_STANDARD.decode(&header).unwrap();
            *at.get_mut(&mut json) = byte;
            let changed = verify(&BASE64_STANDARD.encode(json), |domain| domain == "localhost");
            prop_assert!(changed.is_err() || changed == Ok(wallet.address()));
        }
    }
}
