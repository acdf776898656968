//! What is kept of a sign-in, and where.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Account;
use crate::{Failure, Result, Vault, lock};

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Tells this sign-in from the next.
    pub id: String,
    pub client: Client,
    /// `None` once they have been revoked.
    pub tokens: Option<Tokens>,
    /// Those that the sign-in asked for.
    pub scopes: BTreeSet<String>,
    /// Those that the source has asked for since.
    pub wanted_scopes: BTreeSet<String>,
}

/// runcell, as one authorization server knows it.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub has_secret_in_body: bool,
    pub redirect_url: Url,
    pub token_url: Url,
    pub revocation_url: Option<Url>,
    /// RFC 8707's name for what the tokens are for.
    pub resource: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

impl Tokens {
    pub fn is_due(&self) -> bool {
        self.refresh.is_some() && self.renew_at.is_some_and(|time| time <= Timestamp::now())
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= Timestamp::now())
    }
}

impl Account {
    pub(super) fn vault(&self) -> Result<&dyn Vault> {
        self.sign_in
            .shared
            .vault
            .as_deref()
            .ok_or_else(|| Failure::internal("there is no vault"))
    }

    pub(super) async fn read(&self) -> Result<Option<Record>> {
        self.parse(self.vault()?.read(&self.key).await?)
    }

    pub(super) async fn take_turn(&self) -> Result<(Box<dyn Send>, Option<Record>)> {
        let (turn, json) = self.vault()?.take_turn(&self.key).await?;
        Ok((turn, self.parse(json)?))
    }

    pub(super) async fn write(&self, record: Option<&Record>) -> Result<()> {
        record.inspect(|record| self.redact(record));
        let json = record.map(serde_json::to_string).transpose()?;
        self.vault()?.write(&self.key, json.as_deref()).await
    }

    fn parse(&self, json: Option<String>) -> Result<Option<Record>> {
        let record = json.as_deref().map(serde_json::from_str).transpose()?;
        Ok(record.inspect(|record| self.redact(record)))
    }

    fn redact(&self, Record { client, tokens, .. }: &Record) {
        let mut all = lock(&self.sign_in.issued);
        let issued = all.entry(self.key.clone()).or_default();
        let tokens = tokens
            .iter()
            .flat_map(|tokens| tokens.refresh.iter().chain([&tokens.access]));
        for secret in tokens.chain(&client.secret) {
            issued.add(secret, &self.sign_in.shared.redactor);
        }
    }
}
