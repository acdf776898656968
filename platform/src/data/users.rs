//! The people who have signed up to a project's app, and their sessions.

use std::time::Duration;

use runcell_sdk::{Code, Failure, Result};
use runcell_store::id::{new_id, random, sha256};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::ProjectId;

const USERS_PER_PROJECT: u64 = 100_000;
/// Past this, a user's oldest session ends.
const SESSIONS_PER_USER: u32 = 50;
const REFRESH_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const SELECT: &str = "SELECT id, email, created_at FROM app_users WHERE project_id = $1";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct User {
    /// What `auth.uid()` gives.
    pub id: String,
    pub email: String,
    created_at: Time,
}

/// A user with the hash of their password, as an export has them.
#[derive(Serialize, Deserialize)]
pub struct Account {
    id: String,
    email: String,
    password_hash: String,
    created_at: i64,
}

pub struct Session {
    pub id: String,
    pub user: User,
    pub signed_in_at: Time,
    /// Only its hash is kept.
    pub refresh_token: String,
}

pub fn add(db: Db<'_>, project: &ProjectId, email: String, hash: &str) -> Result<User> {
    if by_email(db, project, &email)?.is_some() {
        let failure = Failure::new(
            Code::UserExists,
            "That email address has signed up already.",
        );
        return Err(failure.edit("Sign in."));
    }
    let sql = "SELECT COUNT(*) FROM app_users WHERE project_id = $1";
    if db.count(sql, params![project])? >= USERS_PER_PROJECT {
        let failure = Failure::new(Code::TierLimitExceeded, "A project may have 100,000 users.");
        return Err(failure.edit("Its owner can delete some."));
    }
    let account = Account {
        id: Uuid::new_v4().to_string(),
        email,
        password_hash: hash.to_owned(),
        created_at: Time::now().0,
    };
    account.insert(db, project)?;
    Ok(account.split().0)
}

/// With the hash of their password.
pub fn by_email(db: Db<'_>, project: &ProjectId, email: &str) -> Result<Option<(User, String)>> {
    let sql = "SELECT * FROM app_users WHERE project_id = $1 AND email = $2";
    Ok(db.one(sql, params![project, email])?.map(Account::split))
}

pub fn by_id(db: Db<'_>, project: &ProjectId, id: &str) -> Result<Option<User>> {
    db.one(&format!("{SELECT} AND id = $2"), params![project, id])
}

pub async fn list(store: &Store, project: &ProjectId, paging: Paging) -> Result<Page<User>> {
    paging
        .select(store, &format!("{SELECT} ORDER BY email"), params![project])
        .await
}

pub fn remove(db: Db<'_>, project: &ProjectId, id: &str) -> Result<()> {
    db.write(
        "DELETE FROM app_users WHERE project_id = $1 AND id = $2",
        params![project, id],
    )
}

impl Account {
    pub fn all(db: Db<'_>, project: &ProjectId) -> Result<Vec<Self>> {
        db.all(
            "SELECT * FROM app_users WHERE project_id = $1",
            params![project],
        )
    }

    pub fn insert(&self, db: Db<'_>, project: &ProjectId) -> Result<()> {
        let sql = "INSERT INTO app_users (project_id, id, email, password_hash, created_at)
            VALUES ($1, $2, $3, $4, $5)";
        db.write(
            sql,
            params![
                project,
                self.id,
                self.email,
                self.password_hash,
                self.created_at
            ],
        )
    }

    fn split(self) -> (User, String) {
        let user = User {
            id: self.id,
            email: self.email,
            created_at: Time(self.created_at),
        };
        (user, self.password_hash)
    }
}

fn new_token() -> String {
    hex::encode(random::<32>())
}

impl Session {
    pub fn begin(db: Db<'_>, project: &ProjectId, user: User) -> Result<Self> {
        let now = Time::now();
        let session = Self {
            id: new_id("ses"),
            user,
            signed_in_at: now,
            refresh_token: new_token(),
        };
        let user = &session.user.id;
        let sql = "DELETE FROM app_sessions WHERE project_id = $1 AND user_id = $2 AND id NOT IN (
            SELECT id FROM app_sessions WHERE project_id = $1 AND user_id = $2
            ORDER BY expires_at DESC LIMIT $3)";
        db.write(sql, params![project, user, SESSIONS_PER_USER - 1])?;
        let sql = "INSERT INTO app_sessions (id, project_id, user_id, token_hash, signed_in_at, expires_at)
            VALUES ($1, $2, $3, $4, $5, $6)";
        let hash = sha256(&session.refresh_token);
        db.write(
            sql,
            params![session.id, project, user, hash, now, now + REFRESH_LIFE],
        )?;
        Ok(session)
    }

    /// Replaces a refresh token, so that it works once.
    pub fn renew(db: Db<'_>, project: &ProjectId, token: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Row {
            id: String,
            user_id: String,
            signed_in_at: Time,
        }
        let refresh_token = new_token();
        let now = Time::now();
        let sql = "UPDATE app_sessions SET token_hash = $3, expires_at = $5
            WHERE project_id = $1 AND token_hash = $2 AND expires_at > $4
            RETURNING id, user_id, signed_in_at";
        let values = params![
            project,
            sha256(token),
            sha256(&refresh_token),
            now,
            now + REFRESH_LIFE
        ];
        let Some(row) = db.one::<Row>(sql, values)? else {
            return Ok(None);
        };
        Ok(by_id(db, project, &row.user_id)?.map(|user| Self {
            id: row.id,
            user,
            signed_in_at: row.signed_in_at,
            refresh_token,
        }))
    }

    pub fn end(
        db: Db<'_>,
        project: &ProjectId,
        id: Option<String>,
        token: Option<String>,
    ) -> Result<()> {
        let sql = "DELETE FROM app_sessions WHERE project_id = $1 AND (id = $2 OR token_hash = $3)";
        db.write(sql, params![project, id, token.map(sha256)])
    }

    /// `None` once it has ended.
    pub fn user(db: Db<'_>, project: &ProjectId, id: &str) -> Result<Option<User>> {
        let sql = format!("{SELECT} AND id = (SELECT user_id FROM app_sessions WHERE id = $2)");
        db.one(&sql, params![project, id])
    }
}
