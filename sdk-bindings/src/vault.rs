//! Where sign-ins are kept.

use async_trait::async_trait;

use crate::Result;

/// Keeps text encrypted, for every process that shares a store.
#[async_trait]
pub trait Vault: Send + Sync {
    /// It may be a moment behind another machine's write.
    async fn read(&self, key: &str) -> Result<Option<String>>;

    /// Waits until no other process has its turn at the key, and reads what is there now.
    async fn take_turn(&self, key: &str) -> Result<(Box<dyn Send>, Option<String>)>;

    async fn write(&self, key: &str, text: Option<&str>) -> Result<()>;

    /// Encrypts text that someone else is to hold and bring back.
    async fn seal(&self, key: &str, text: &str) -> Result<String>;

    async fn unseal(&self, key: &str, sealed: &str) -> Result<String>;
}
