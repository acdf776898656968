//! Who may sign in to a team server: tokens, wallets and people, and their roles in orgs.

use std::collections::BTreeMap;
use std::sync::Arc;

use moka::sync::Cache;
use runcell_sdk::{Authenticator, Caller, Code, Failure, Proof, Result, Writes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::id::{self, sha256};
use crate::{Db, Param, Store, Time, params, promptly};

const TOKEN_PREFIX: &str = "rct_";
const CACHED_PRINCIPALS: u64 = 10_000;
/// The tier of an org that is made without one.
const FIRST_TIER: &str = "prototype";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    ReadOnly,
}

impl std::fmt::Display for Role {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    pub org_id: String,
    display_name: String,
    pub role: Role,
    status: String,
}

impl Membership {
    pub fn new(org: &str, role: Role) -> Self {
        Self {
            org_id: org.to_owned(),
            display_name: org.to_owned(),
            role,
            status: "active".to_owned(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Principal {
    /// A token's id, or a wallet's address.
    pub id: String,
    pub kind: Proof,
    pub display_name: Option<String>,
    created_at: Time,
    pub expires_at: Option<Time>,
    pub revoked_at: Option<Time>,
    #[serde(default)]
    pub memberships: Vec<Membership>,
    /// Whether the server had one org at most when this was read.
    #[serde(skip)]
    pub only_org: bool,
}

impl Principal {
    pub fn membership(&self, org: &str) -> Option<&Membership> {
        self.memberships.iter().find(|own| own.org_id == org)
    }

    /// Makes `anyone` this principal, in the org of `membership`.
    pub fn calling(&self, anyone: Caller, membership: Option<&Membership>) -> Caller {
        let is_admin = |membership: &Membership| membership.role == Role::Admin;
        let may_write = membership.map_or_else(|| self.memberships.iter().any(is_admin), is_admin);
        Caller {
            principal: self.id.clone(),
            org: membership.map(|own| own.org_id.clone()),
            only_org: self.only_org,
            is_admin: membership.is_some_and(is_admin),
            writes: if may_write {
                anyone.writes
            } else {
                Writes::None
            },
            authenticator: Some(Authenticator {
                proof: self.kind,
                id: self.id.clone(),
            }),
            ..anyone
        }
    }

    fn is_current(&self) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|end| end > Time::now())
    }
}

/// Someone whom an identity provider vouches for.
pub struct Person {
    pub issuer: String,
    pub subject: String,
    pub name: String,
    /// By org.
    pub roles: BTreeMap<String, Role>,
}

/// All of a wallet that may be shown.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WalletName {
    #[serde(alias = "label")]
    pub local_label: String,
    pub address: String,
}

#[derive(Serialize)]
pub struct NewToken {
    /// It is not kept.
    pub token: String,
    pub id: String,
}

impl NewToken {
    pub fn random() -> Self {
        Self {
            token: format!("{TOKEN_PREFIX}{}", hex::encode(id::random::<32>())),
            id: id::new_id("tok"),
        }
    }
}

pub fn memberships(db: Db<'_>, principal: &str) -> Result<Vec<Membership>> {
    let sql = "SELECT org_id, org_id AS display_name, role, 'active' AS status FROM memberships
        WHERE principal_id = $1 ORDER BY org_id";
    db.all(sql, params![principal])
}

pub fn count_orgs(db: Db<'_>) -> Result<u64> {
    db.count("SELECT COUNT(DISTINCT org_id) FROM memberships", params![])
}

/// Makes the org if it is new, and says whether it was.
pub fn ensure_org(db: Db<'_>, org: &str) -> Result<bool> {
    let sql = "INSERT INTO orgs (id, tier, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    Ok(db.execute(sql, params![org, FIRST_TIER, Time::now()])? == 1)
}

fn name_setting(principal: &str) -> String {
    format!("name:{principal}")
}

/// The name that a principal has chosen, or else the one that its token was given.
pub fn display_name(db: Db<'_>, principal: &str) -> Result<Option<String>> {
    match db.setting(&name_setting(principal))? {
        None => db.value(
            "SELECT display_name FROM principals WHERE id = $1",
            params![principal],
        ),
        chosen => Ok(chosen),
    }
}

pub async fn set_display_name(store: &Store, principal: &str, name: &str) -> Result<()> {
    store.set_setting(&name_setting(principal), name).await
}

fn join(db: Db<'_>, principal: &str, orgs: &[String], role: Role) -> Result<()> {
    for org in orgs {
        if !id::is_label(org) {
            let message =
                format!("`{org}` cannot name an org. Use small letters, digits and hyphens.");
            return Err(Failure::invalid_request(message));
        }
        ensure_org(db, org)?;
        let sql = "INSERT INTO memberships (principal_id, org_id, role) VALUES ($1, $2, $3)
            ON CONFLICT (principal_id, org_id) DO UPDATE SET role = $3";
        db.write(sql, params![principal, org, Param::name(&role)])?;
    }
    Ok(())
}

pub struct Identities {
    store: Store,
    /// By proof, with the store's version when each was read.
    known: Cache<String, (u64, Arc<Principal>)>,
}

impl Identities {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            known: Cache::new(CACHED_PRINCIPALS),
        }
    }

    pub async fn create_token(
        &self,
        new: &NewToken,
        orgs: Vec<String>,
        role: Role,
        name: Option<String>,
        expires_at: Option<Time>,
    ) -> Result<()> {
        let id = new.id.clone();
        let proof = sha256(&new.token);
        let create = move |db: Db<'_>| {
            let sql =
                "INSERT INTO principals (id, kind, proof, display_name, created_at, expires_at)
                VALUES ($1, 'token', $2, $3, $4, $5)";
            db.write(sql, params![id, proof, name, Time::now(), expires_at])?;
            join(db, &id, &orgs, role)
        };
        self.store.transaction(create).await
    }

    pub async fn allow_wallet(&self, address: String, orgs: Vec<String>, role: Role) -> Result<()> {
        let allow = move |db: Db<'_>| {
            // Allowing a revoked wallet again gives it these orgs alone.
            let forget = "DELETE FROM memberships WHERE principal_id IN
                (SELECT id FROM principals WHERE id = $1 AND revoked_at IS NOT NULL)";
            db.write(forget, params![address])?;
            let add = "INSERT INTO principals (id, kind, proof, created_at)
                VALUES ($1, 'wallet', $2, $3) ON CONFLICT (id) DO UPDATE SET revoked_at = NULL";
            db.write(add, params![address, address.to_lowercase(), Time::now()])?;
            join(db, &address, &orgs, role)
        };
        self.store.transaction(allow).await?;
        self.store.settle().await;
        Ok(())
    }

    pub async fn revoke(&self, id: &str) -> Result<()> {
        let sql =
            "UPDATE principals SET revoked_at = COALESCE(revoked_at, $2) WHERE lower(id) = $1";
        if self
            .store
            .execute(sql, params![id.to_lowercase(), Time::now()])
            .await?
            == 0
        {
            return Err(Failure::not_found(
                Code::TokenNotFound,
                "token",
                id,
                "`runcell tokens list`",
            ));
        }
        self.store.settle().await;
        Ok(())
    }

    pub async fn list(&self) -> Result<Vec<Principal>> {
        let read = |db: Db<'_>| {
            let mut all: Vec<Principal> =
                db.all("SELECT * FROM principals ORDER BY created_at", params![])?;
            for principal in &mut all {
                principal.memberships = memberships(db, &principal.id)?;
            }
            Ok(all)
        };
        self.store.run(read).await
    }

    pub async fn by_token(&self, token: &str) -> Result<Option<Arc<Principal>>> {
        self.by_proof(sha256(token)).await
    }

    /// Enters a person at their first visit, and again when their roles have changed.
    pub async fn by_person(&self, person: Person) -> Result<Option<Arc<Principal>>> {
        // No token's hash and no wallet's address starts so.
        let digest = sha256(format!("{}\0{}", person.issuer, person.subject));
        let proof = format!("oidc:{digest}");
        let roles_of = |known: &Principal| {
            BTreeMap::from_iter(
                known
                    .memberships
                    .iter()
                    .map(|own| (own.org_id.clone(), own.role)),
            )
        };
        let has_roles = |known: &Arc<Principal>| roles_of(known) == person.roles;
        if let Some(known) = self.by_proof(proof.clone()).await?.filter(has_roles) {
            return Ok(Some(known));
        }
        let own = proof.clone();
        let enter = move |db: Db<'_>| {
            let id = format!("usr_{}", &digest[..32]);
            let add = "INSERT INTO principals (id, kind, proof, display_name, created_at)
      VALUES ($1, 'oidc', $2, $3, $4) ON CONFLICT DO NOTHING";
            db.write(add, params![id, own, person.name, Time::now()])?;
            db.write(
                "DELETE FROM memberships WHERE principal_id = $1",
                params![id],
            )?;
            for (org, role) in person.roles {
                join(db, &id, &[org], role)?;
            }
            Self::read_in(db, own)
        };
        let principal = self.store.transaction(enter).await?;
        self.known.invalidate(&proof);
        Ok(principal.filter(|principal| principal.is_current()))
    }

    pub async fn by_wallet(&self, address: &str) -> Result<Option<Arc<Principal>>> {
        self.by_proof(address.to_lowercase()).await
    }

    /// For one who has proved who they are some other way.
    pub async fn by_id(&self, id: &str) -> Result<Option<Arc<Principal>>> {
        let proof = self
            .store
            .value("SELECT proof FROM principals WHERE id = $1", params![id]);
        match promptly(proof).await? {
            Some(proof) => self.by_proof(proof).await,
            None => Ok(None),
        }
    }

    /// `None` also for one that is revoked or has expired.
    async fn by_proof(&self, proof: String) -> Result<Option<Arc<Principal>>> {
        let version = self.store.version();
        let principal = match self.known.get(&proof) {
            Some((seen, principal)) if seen == version => principal,
            _ => {
                let wanted = proof.clone();
                let read = self.store.run(move |db| Self::read_in(db, wanted));
                let Some(principal) = promptly(read).await? else {
                    return Ok(None);
                };
                self.known.insert(proof, (version, Arc::clone(&principal)));
                principal
            }
        };
        Ok(principal.is_current().then_some(principal))
    }

    fn read_in(db: Db<'_>, proof: String) -> Result<Option<Arc<Principal>>> {
        let sql = "SELECT * FROM principals WHERE proof = $1";
        let Some(mut principal) = db.one::<Principal>(sql, params![proof])? else {
            return Ok(None);
        };
        principal.memberships = memberships(db, &principal.id)?;
        principal.only_org = count_orgs(db)? <= 1;
        Ok(Some(Arc::new(principal)))
    }
}
