//! Who may sign in to a team server: tokens and wallets, and their roles in orgs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use runcell_sdk::{Caller, Context, Declaration, Effect, Operation, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lists::{Nothing, Paging, page};
use super::store::{Db, params};
use super::time::Time;
use super::{Platform, content, spec, tier};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const TOKEN_PREFIX: &str = "rct_";

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    ReadOnly,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    pub org_id: String,
    pub display_name: String,
    pub role: Role,
    status: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Principal {
    /// A token's id, or a wallet's address.
    pub id: String,
    /// `token` or `wallet`.
    pub kind: String,
    pub display_name: Option<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub revoked_at: Option<Time>,
    #[serde(default)]
    pub memberships: Vec<Membership>,
    /// Whether the server had one org at most when this was read.
    #[serde(skip)]
    pub only_org: bool,
}

/// Principals by their proof, with the store's version when they were read.
#[derive(Default)]
pub struct Cache(Mutex<(u64, HashMap<String, Arc<Principal>>)>);

fn memberships(db: Db<'_>, principal: &str) -> Result<Vec<Membership>> {
    db.all("SELECT org_id, org_id AS display_name, role, 'active' AS status FROM memberships WHERE principal_id = $1 ORDER BY org_id", params![principal])
}

pub fn count_orgs(db: Db<'_>) -> Result<i64> {
    Ok(db
        .value("SELECT COUNT(DISTINCT org_id) FROM memberships", &[])?
        .unwrap_or(0))
}

fn join(db: Db<'_>, principal: &str, orgs: &[String], role: Role) -> Result<()> {
    for org in orgs {
        if !spec::is_subdomain(org) {
            return Err(Failure::invalid_request(format!(
                "`{org}` cannot name an org. Use small letters, digits and hyphens."
            )));
        }
        tier::ensure_org(db, org, None)?;
        db.execute(
            "INSERT INTO memberships VALUES ($1, $2, $3) ON CONFLICT (principal_id, org_id) DO UPDATE SET role = $3",
            params![principal, org, role],
        )?;
    }
    Ok(())
}

impl Platform {
    /// Returns the id and the token, which is not kept.
    pub async fn create_token(
        &self,
        orgs: Vec<String>,
        role: Role,
        name: Option<String>,
        expires_at: Option<Time>,
    ) -> Result<(String, String)> {
        let id = crate::new_id("tok");
        let token = format!("{TOKEN_PREFIX}{}", hex::encode(crate::random::<32>()));
        let values = params![
            id,
            content::sha256(&token),
            name,
            Time::now().0,
            expires_at.map(|time| time.0)
        ]
        .clone();
        self.store
            .transaction(move |db| {
                db.execute(
                    "INSERT INTO principals VALUES ($1, 'token', $2, $3, $4, $5, NULL)",
                    &values,
                )?;
                join(db, &id, &orgs, role).map(|()| (id, token))
            })
            .await
    }

    pub async fn allow_wallet(&self, address: String, orgs: Vec<String>, role: Role) -> Result<()> {
        self.store.transaction(move |db| {
            // Allowing a revoked wallet again gives it these orgs alone.
            db.execute("DELETE FROM memberships WHERE principal_id IN (SELECT id FROM principals WHERE id = $1 AND revoked_at IS NOT NULL)", params![address])?;
            let sql = "INSERT INTO principals VALUES ($1, 'wallet', $2, NULL, $3, NULL, NULL) ON CONFLICT (id) DO UPDATE SET revoked_at = NULL";
            db.execute(sql, params![address, address.to_lowercase(), Time::now().0])?;
            join(db, &address, &orgs, role)
        }).await?;
        self.store.settle().await;
        Ok(())
    }

    pub async fn revoke(&self, id: String) -> Result<()> {
        let values = params![id.to_lowercase(), Time::now().0].clone();
        let unknown = super::not_found("token", &id, "`runcell tokens list`");
        let sql =
            "UPDATE principals SET revoked_at = COALESCE(revoked_at, $2) WHERE lower(id) = $1";
        let changed = self.store.run(move |db| db.execute(sql, &values)).await?;
        self.store.settle().await;
        if changed == 0 { Err(unknown) } else { Ok(()) }
    }

    pub async fn principals(&self) -> Result<Vec<Principal>> {
        self.store
            .run(|db| {
                let all: Vec<Principal> =
                    db.all("SELECT * FROM principals ORDER BY created_at", &[])?;
                all.into_iter()
                    .map(|principal| {
                        Ok(Principal {
                            memberships: memberships(db, &principal.id)?,
                            ..principal
                        })
                    })
                    .collect()
            })
            .await
    }

    pub async fn by_token(&self, token: &str) -> Result<Option<Arc<Principal>>> {
        self.by_proof(content::sha256(token)).await
    }

    /// The principal with this token hash or wallet address, unless it is revoked or has expired.
    pub async fn by_proof(&self, proof: String) -> Result<Option<Arc<Principal>>> {
        let version = self.store.version();
        let known = Some(lock(&self.identities.0))
            .filter(|cache| cache.0 == version)
            .and_then(|cache| cache.1.get(&proof).cloned());
        let principal = match known {
            Some(principal) => principal,
            None => {
                let values = params![proof].clone();
                let read = move |db: Db<'_>| {
                    let Some(found) =
                        db.one::<Principal>("SELECT * FROM principals WHERE proof = $1", &values)?
                    else {
                        return Ok(None);
                    };
                    Ok(Some(Arc::new(Principal {
                        memberships: memberships(db, &found.id)?,
                        only_org: count_orgs(db)? <= 1,
                        ..found
                    })))
                };
                let Some(principal) = self.store.run(read).await? else {
                    return Ok(None);
                };
                let mut cache = lock(&self.identities.0);
                if cache.0 != version {
                    *cache = (version, HashMap::new());
                }
                cache.1.insert(proof, Arc::clone(&principal));
                principal
            }
        };
        Ok((principal.revoked_at.is_none()
            && principal.expires_at.is_none_or(|end| end > Time::now()))
        .then_some(principal))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Whoami {
    principal: Named,
    memberships: Vec<Membership>,
    /// The org of this request.
    org_id: Option<String>,
    active_authenticator: Option<Named>,
    linked_identities: Vec<Named>,
    /// `none`: nobody signs in to runcell through a browser.
    session_grade: &'static str,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Named {
    id: String,
    #[serde(rename = "type")]
    kind: &'static str,
    display_name: Option<String>,
}

fn name_setting(caller: &Caller) -> String {
    format!("name:{}", caller.principal)
}

async fn whoami(app: Arc<App>, _: Nothing, context: Arc<Context>) -> Result<Whoami> {
    let caller = Arc::clone(&context.caller);
    let setting = name_setting(&context.caller);
    let wallet = crate::wallet::Wallet::load(&app.home)?.filter(|_| !caller.remote);
    app.platform()
        .await?
        .store
        .run(move |db| {
            let given: Option<String> = db.value(
                "SELECT display_name FROM principals WHERE id = $1",
                params![caller.principal],
            )?;
            let display_name = db.setting(&setting)?.or(given);
            let active =
                caller
                    .authenticator
                    .clone()
                    .map(|runcell_sdk::Authenticator { proof, id }| Named {
                        id,
                        kind: match proof {
                            runcell_sdk::Proof::Token => "token",
                            runcell_sdk::Proof::Wallet => "wallet",
                            runcell_sdk::Proof::Key => "key",
                        },
                        display_name: None,
                    });
            let own = |org: &String| Membership {
                org_id: org.clone(),
                display_name: org.clone(),
                role: Role::Admin,
                status: "active".to_owned(),
            };
            let wallet = wallet.map(|wallet| Named {
                id: wallet.address(),
                kind: "wallet",
                display_name: Some(wallet.label),
            });
            Ok(Whoami {
                principal: Named {
                    id: caller.principal.clone(),
                    kind: active.as_ref().map_or("local", |active| active.kind),
                    display_name,
                },
                memberships: if caller.remote {
                    memberships(db, &caller.principal)?
                } else {
                    caller.org.iter().map(own).collect()
                },
                org_id: caller.org.clone(),
                linked_identities: active.iter().cloned().chain(wallet).collect(),
                active_authenticator: active,
                session_grade: "none",
            })
        })
        .await
}

#[derive(Deserialize, JsonSchema)]
struct ListOrgs {
    /// Part of a name.
    #[serde(default)]
    query: String,
    #[serde(flatten)]
    paging: Paging,
}

page!(Orgs { orgs: Membership });

async fn list(
    app: Arc<App>,
    ListOrgs { query, paging }: ListOrgs,
    context: Arc<Context>,
) -> Result<Orgs> {
    let all = whoami(app, Nothing {}, context).await?.memberships;
    Ok(paging
        .cut(
            all.into_iter()
                .filter(|org| org.org_id.contains(&query.to_lowercase())),
        )
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Rename {
    #[schemars(length(min = 1, max = 100))]
    name: String,
}

async fn rename(app: Arc<App>, Rename { name }: Rename, context: Arc<Context>) -> Result<Whoami> {
    if name.contains(char::is_control) {
        return Err(Failure::invalid_argument(
            "name",
            "it must be one line of text.",
        ));
    }
    let setting = name_setting(&context.caller);
    app.platform()
        .await?
        .store
        .run(move |db| db.set_setting(&setting, &name))
        .await?;
    whoami(app, Nothing {}, context).await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    vec![
        Declaration::new(
            Effect::Read,
            "orgs.whoami",
            &[],
            "Get who you are signed in as, and your orgs and roles",
        )
        .without_org()
        .within(&crate::platform::PROJECT)
        .returns(app.bind(whoami)),
        Declaration::new(
            Effect::Read,
            "orgs.list",
            &[],
            "List the orgs that you belong to",
        )
        .without_org()
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Effect::Write,
            "orgs.setDisplayName",
            &["name"],
            "Set your display name",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(rename)),
    ]
}
