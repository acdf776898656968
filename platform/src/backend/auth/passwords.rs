//! Passwords are kept as Argon2id hashes.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use runcell_sdk::{Failure, Result};
use tokio::sync::Semaphore;

pub const LENGTHS: std::ops::RangeInclusive<usize> = 6..=1024;

/// A hash takes a core and 19 MB.
static TURNS: Semaphore = Semaphore::const_new(2);

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let turn = TURNS.acquire().await.map_err(Failure::internal)?;
    let hold = move || {
        let _turn = turn;
        work()
    };
    Ok(tokio::task::spawn_blocking(hold).await?)
}

pub async fn hash(password: String) -> Result<String> {
    let hash = in_turn(move || Argon2::default().hash_password(password.as_bytes())).await?;
    Ok(hash.map_err(Failure::internal)?.to_string())
}

/// It takes as long without a hash, so that the time does not tell who has an account.
pub async fn verify(password: String, hash: Option<String>) -> Result<bool> {
    in_turn(move || match hash {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), hash.as_str())
            .is_ok(),
        None => {
            let _ = std::hint::black_box(Argon2::default().hash_password(password.as_bytes()));
            false
        }
    })
    .await
}
