//! What a command reads: files, standard input, and arguments that are one of a set.

use std::io::Read;
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use runcell_sdk::{Failure, Result, text};
use serde::de::DeserializeOwned;

/// The text of a file, or of standard input for `-`.
pub fn read_input(path: &Path, limit: usize) -> Result<String> {
    let read = if path == "-" {
        read_stdin(limit)
    } else {
        text::read(path, limit)
    };
    read.map_err(|cause| {
        Failure::invalid_request(format!("{} cannot be read: {cause}.", path.display()))
    })
}

fn read_stdin(limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().take(limit as u64 + 1);
    input
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is over the limit of {} MB", limit >> 20));
    }
    text::decode(bytes)
}

/// Parses an enum of another crate by the names that it has in JSON.
pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}
