//! Maps a place in compiled code back to the text that the caller sent.

use swc_common::{BytePos, LineCol};

use super::FIRST_BYTE;
use crate::job::Position;

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    pub(super) fn of(source: &str, at: BytePos) -> Self {
        let before =
            &source[..source.floor_char_boundary(at.0.saturating_sub(FIRST_BYTE.0) as usize)];
        let line = before
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .trim_start_matches('\u{feff}');
        Self {
            line: before.matches('\n').count() as u32 + 1,
            column: line.encode_utf16().count() as u32 + 1,
        }
    }
}

pub struct Positions {
    source: String,
    /// In the order of the compiled code.
    mappings: Vec<(BytePos, LineCol)>,
    wrapper_lines: usize,
}

impl Positions {
    pub(super) fn new(
        source: &str,
        mappings: Vec<(BytePos, LineCol)>,
        wrapper_lines: usize,
    ) -> Self {
        Self {
            source: source.to_owned(),
            mappings,
            wrapper_lines,
        }
    }

    /// For code that runs as it was written.
    pub fn unchanged() -> Self {
        Self::new("", Vec::new(), 0)
    }

    /// `line` and `column` count from 0.
    pub fn original(&self, line: usize, column: usize) -> Position {
        if self.source.is_empty() {
            return Position {
                line: line as u32 + 1,
                column: column as u32 + 1,
            };
        }
        let wanted = (line.saturating_sub(self.wrapper_lines), column);
        let end = self
            .mappings
            .partition_point(|(_, at)| (at.line as usize, at.col as usize) <= wanted);
        let real = |at: &BytePos| !at.is_dummy() && at.0 as usize <= self.source.len() + 1;
        let found = self.mappings[..end]
            .iter()
            .rev()
            .map(|&(at, _)| at)
            .find(real);
        found.map_or(Position::START, |at| Position::of(&self.source, at))
    }
}
