//! What the server tells a zygote to do. An order to make a process comes with that process's socket.

pub const ORDER_BYTES: usize = 17;

/// Each names a process by an id that the server chose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Fork { id: u64 },
    ForkTemplate { id: u64 },
    Copy { id: u64, template: u64 },
    Signal { id: u64, signal: i32 },
    LiftCeiling { id: u64 },
}

impl Order {
    pub fn encode(self) -> [u8; ORDER_BYTES] {
        let (tag, id, detail) = match self {
            Self::Fork { id } => (0, id, 0),
            Self::ForkTemplate { id } => (1, id, 0),
            Self::Copy { id, template } => (2, id, template),
            Self::Signal { id, signal } => (3, id, signal as u64),
            Self::LiftCeiling { id } => (4, id, 0),
        };
        let mut bytes = [tag; ORDER_BYTES];
        bytes[1..].copy_from_slice([id, detail].map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; ORDER_BYTES]) -> Option<Self> {
        let (words, _) = bytes[1..].as_chunks();
        let [id, detail] = [0, 1].map(|index| u64::from_le_bytes(words[index]));
        Some(match bytes[0] {
            0 => Self::Fork { id },
            1 => Self::ForkTemplate { id },
            2 => Self::Copy {
                id,
                template: detail,
            },
            3 => Self::Signal {
                id,
                signal: detail as i32,
            },
            4 => Self::LiftCeiling { id },
            _ => return None,
        })
    }
}
