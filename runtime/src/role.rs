//! What a process of this program is started as, and the arguments that tell it so.

use std::ffi::OsString;

use crate::limits;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Zygote,
    Cell,
}

/// What is fixed when an isolate is made. Each profile has its own zygote.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Profile {
    pub memory_mb: u32,
    /// Whether its cells run hosted functions, and not snippets.
    pub functions: bool,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Self::Zygote => "--as-zygote",
            Self::Cell => "--as-cell",
        }
    }

    pub fn arguments(self, profile: Profile) -> [String; 3] {
        let purpose = if profile.functions {
            "functions"
        } else {
            "snippets"
        };
        [
            self.argument().to_owned(),
            profile.memory_mb.to_string(),
            purpose.to_owned(),
        ]
    }

    /// The reverse of [`Role::arguments`].
    pub fn from_arguments(arguments: &[OsString]) -> Option<(Self, Profile)> {
        let [role, memory_mb, purpose] = arguments else {
            return None;
        };
        let role = [Self::Zygote, Self::Cell]
            .into_iter()
            .find(|known| role == known.argument())?;
        let profile = Profile {
            memory_mb: memory_mb.to_str()?.parse().ok()?,
            functions: purpose == "functions",
        };
        Some((role, profile))
    }
}

impl Profile {
    /// How much replies may add to the memory limit. A function's limit is all that it gets.
    pub(crate) fn reply_room(self) -> usize {
        if self.functions {
            0
        } else {
            limits::REPLY_HEAP_BYTES
        }
    }
}
