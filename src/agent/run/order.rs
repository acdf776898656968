//! What a run is to do.

use std::time::Duration;

use runcell_sdk::{Failure, Result, schema};
use serde_json::{Map, Value};

use crate::agent::snippets::Snippet;

const CODE_BYTES: usize = 64 << 10;
const INPUT_BYTES: usize = 1 << 20;

pub struct Order {
    pub code: String,
    /// What the code reads as `input`.
    pub input: Option<Value>,
    /// The name and version of the saved snippet that it is.
    pub snippet: Option<(String, u32)>,
    pub is_scheduled: bool,
}

/// Checks a run's code, and returns its time limit.
pub fn check(code: &str, timeout_seconds: Option<f64>) -> Result<Duration> {
    if code.len() > CODE_BYTES {
        return Err(Failure::invalid_request(format!(
            "`code` is {} bytes, and the limit is 64 KB. Split the work, and pass data on by ref.",
            code.len()
        )));
    }
    match timeout_seconds.unwrap_or(60.0) {
        seconds @ 1.0..=300.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(Failure::invalid_request(
            "`timeout_seconds` must be from 1 to 300.",
        )),
    }
}

pub fn check_input(input: &Map<String, Value>) -> Result<()> {
    if serde_json::to_vec(input)?.len() > INPUT_BYTES {
        let message = "`input` is over 1 MB. Put the data in the workspace, and pass its path.";
        return Err(Failure::invalid_request(message));
    }
    Ok(())
}

impl Order {
    pub fn new(code: String, input: Option<Map<String, Value>>) -> Result<Self> {
        input.as_ref().map(check_input).transpose()?;
        Ok(Self {
            code,
            input: input.map(Value::from),
            snippet: None,
            is_scheduled: false,
        })
    }

    pub fn saved(
        Snippet { about, code }: Snippet,
        input: Option<Map<String, Value>>,
    ) -> Result<Self> {
        let mut input = input.unwrap_or_default();
        if let Some(input_schema) = &about.input_schema {
            input = schema::fit(input_schema, input, "input")?;
        }
        Ok(Self {
            snippet: Some((about.name, about.version)),
            ..Self::new(code, Some(input))?
        })
    }
}
