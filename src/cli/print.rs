//! Output for people, and the exit status that goes with it.

use std::collections::HashMap;
use std::io::Write;
use std::process::ExitCode;

use runcell_sdk::{Code, Failure, NextAction, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agent::Output;

const USAGE_CODES: [Code; 3] = [Code::InvalidRequest, Code::InvalidConfig, Code::NotSignedIn];

/// Writes a line to standard output. A reader that has gone, as `head` does, is not an error.
pub fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn json(value: &impl Serialize) {
    line(runcell_sdk::json::value(value));
}

/// Keeps text from an API or a snippet from driving the terminal.
pub fn plain(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && !matches!(c, '\n' | '\t'),
        "\u{fffd}",
    )
}

pub fn value(value: &Value, json: bool) {
    match value {
        _ if json => line(value),
        Value::String(text) if std::io::IsTerminal::is_terminal(&std::io::stdout()) => {
            line(plain(text))
        }
        Value::String(text) => line(text),
        _ => line(format_args!("{value:#}")),
    }
}

fn status(failure: &Failure) -> ExitCode {
    ExitCode::from(if USAGE_CODES.contains(&failure.code) {
        2
    } else {
        1
    })
}

pub fn failure(failure: &Failure, json: bool) -> ExitCode {
    if json {
        line(Output::failed(failure.clone()).json);
    } else {
        eprintln!("error[{}]: {}", failure.code, plain(&failure.message));
        hints(&failure.next_actions);
    }
    status(failure)
}

pub fn hints(actions: &[NextAction]) {
    for action in actions {
        match action {
            NextAction::RunCliCommand { command, why } => {
                eprintln!("  hint: {}\n        {}", plain(why), plain(command))
            }
            NextAction::EditRequest { why } | NextAction::Retry { why } => {
                eprintln!("  hint: {}", plain(why))
            }
        }
    }
}

/// A tool's result, as far as it tells of a failure.
#[derive(Deserialize)]
struct Ending {
    error: Option<Failure>,
    #[serde(flatten)]
    others: HashMap<String, IgnoredAny>,
}

pub fn json_output(output: &Output) -> Result<ExitCode> {
    line(&output.json);
    if !output.is_error {
        return Ok(ExitCode::SUCCESS);
    }
    let Ending { error, .. } = serde_json::from_str(&output.json)?;
    Ok(error.as_ref().map_or(ExitCode::SUCCESS, status))
}

pub fn output<T: DeserializeOwned>(
    output: &Output,
    json: bool,
    show: impl FnOnce(T),
) -> Result<ExitCode> {
    if json {
        return json_output(output);
    }
    let Ending { error, others } = serde_json::from_str(&output.json)?;
    // A bare failure has nothing but its status beside the error.
    if error.is_none() || others.len() > 1 {
        show(serde_json::from_str(&output.json)?);
    }
    Ok(error.map_or(ExitCode::SUCCESS, |error| failure(&error, false)))
}

/// What a person is shown of a run's result.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ran<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_kind: Option<String>,
    logs: Vec<Line>,
    logs_dropped: Option<u64>,
    warnings: Vec<Warning>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Line {
    line: String,
}

#[derive(Deserialize)]
struct Warning {
    code: String,
    line: u32,
    message: String,
    did_you_mean: Vec<String>,
}

/// Prints logs and errors to standard error, and the value to standard output.
pub fn run(output: &Output, name: &str, code: &str) -> Result<ExitCode> {
    let result: Ran<'_> = serde_json::from_str(&output.json)?;
    result
        .logs
        .iter()
        .for_each(|log| eprintln!("{}", plain(&log.line)));
    if let Some(dropped) = result.logs_dropped {
        eprintln!("({dropped} more lines were dropped)");
    }
    for warning in &result.warnings {
        let guess = warning.did_you_mean.first();
        let guess = guess.map(|field| format!(" Did you mean `{field}`?"));
        let text = format!("{}{}", warning.message, guess.unwrap_or_default());
        eprintln!(
            "warning[{}]: {name}:{}: {}",
            warning.code,
            warning.line,
            plain(&text)
        );
    }
    let Some(error) = &result.error else {
        if result.value_kind.is_none() {
            let json = result.value.map_or("null", RawValue::get);
            serde_json::from_str(json).map_or_else(|_| line(json), |parsed| value(&parsed, false));
        }
        return Ok(ExitCode::SUCCESS);
    };
    eprintln!("error[{}]: {}", error.code, plain(&error.message));
    let number = |key: &str| Some(error.details.get(key)?.as_u64()? as usize);
    if let Some((line, column)) = number("line").zip(number("column")) {
        let source: Vec<char> = code
            .lines()
            .nth(line.saturating_sub(1))
            .unwrap_or_default()
            .chars()
            .collect();
        let starts = source.iter().scan(1, |next, c| {
            Some(std::mem::replace(next, *next + c.len_utf16()))
        });
        let at = starts.take_while(|&start| start < column).count();
        let from = at.saturating_sub(80);
        let shown: String = source[from..].iter().take(160).collect();
        let lead: String = source[from..at]
            .iter()
            .map(|&c| if c == '\t' { c } else { ' ' })
            .collect();
        let margin = " ".repeat(line.to_string().len());
        eprintln!(
            "{margin}--> {name}:{line}:{column}\n{margin} |\n{line} | {}\n{margin} | {lead}^",
            plain(&shown)
        );
    }
    let commands: Vec<_> = error
        .next_actions
        .iter()
        .filter(|a| a.command().is_some())
        .cloned()
        .collect();
    hints(&commands);
    Ok(status(error))
}
