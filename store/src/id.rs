//! Ids, hashes and random bytes.

use sha2::{Digest, Sha256};

/// A prefix and 64 random bits, such as `res_0123456789abcdef`.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<8>()))
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// In hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether a name could be one step of a host name.
pub fn is_label(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(fits) && name.trim_matches('-') == name
}

/// Declares a type for one kind of id, so that no other text can be passed in its place. With a
/// prefix, it can make new ones.
#[macro_export]
macro_rules! id_type {
    ($(#[$about:meta])* $name:ident $(, $prefix:literal)?) => {
        $(#[$about])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        #[schemars(inline, description = "")]
        pub struct $name(String);

        $(impl $name {
            pub fn random() -> Self {
                Self($crate::id::new_id($prefix))
            }
        })?

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(&self.0)
            }
        }

        impl $crate::ToParam for $name {
            fn to_param(&self) -> $crate::Param {
                self.0.to_param()
            }
        }
    };
}
