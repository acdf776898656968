//! `${VAR}` in the config's strings.

use std::collections::BTreeSet;
use std::path::Path;

use runcell_sdk::{Redactor, text};
use toml::de::{DeTable, DeValue};

use super::{MAX_BYTES, SOURCE_TABLES};

/// Where in the file, and what is wrong there.
type Problem = (usize, String);

/// The environment variables that a config's file needs.
pub fn variables(path: &Path) -> Vec<String> {
    variables_in(&text::read(path, MAX_BYTES).unwrap_or_default())
}

/// Those that `text` names outside its comment lines, and has no default for.
pub fn variables_in(text: &str) -> Vec<String> {
    let text = text.replace("$${", "");
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let names = lines
        .flat_map(|line| line.split("${").skip(1))
        .filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()));
    BTreeSet::from_iter(names.filter(|name| !name.contains(":-")))
        .into_iter()
        .collect()
}

/// Returns the names of the sources that are left out.
pub fn expand_all(config: &mut DeTable<'_>, redactor: &Redactor) -> Result<Vec<String>, Problem> {
    let mut left_out = Vec::new();
    for (key, section) in config.iter_mut() {
        match section.get_mut() {
            DeValue::Table(sources) if SOURCE_TABLES.contains(&&**key.get_ref()) => {
                left_out.extend(expand_sources(sources, redactor)?)
            }
            _ => expand(section, false, redactor)?,
        }
    }
    Ok(left_out)
}

/// A source with `optional = true` is left out while one of its variables is not set.
fn expand_sources(sources: &mut DeTable<'_>, redactor: &Redactor) -> Result<Vec<String>, Problem> {
    let mut left_out = Vec::new();
    for (name, mut source) in std::mem::take(sources) {
        let optional = match source.get_mut() {
            DeValue::Table(settings) => settings.remove("optional"),
            _ => None,
        };
        let is_optional =
            optional.is_some_and(|optional| optional.get_ref().as_bool() == Some(true));
        match expand(&mut source, false, redactor) {
            Ok(()) => drop(sources.insert(name, source)),
            Err((_, problem)) if is_optional => {
                tracing::warn!("The source `{name}` is left out: {problem}.");
                left_out.push(name.to_string());
            }
            Err(problem) => return Err(problem),
        }
    }
    Ok(left_out)
}

/// The tables in which any value may be a credential. `auth` also holds names and URLs, and the
/// source itself marks its secret parts.
const VALUE_TABLES: [&str; 3] = ["headers", "env", "query"];

pub fn may_hold_credentials(table: &str) -> bool {
    table == "auth" || VALUE_TABLES.contains(&table)
}

/// Replaces `${VAR}` and `${VAR:-default}` in every string. `$${` stands for `${`.
fn expand(
    value: &mut toml::Spanned<DeValue<'_>>,
    is_credential: bool,
    redactor: &Redactor,
) -> Result<(), Problem> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let mut expanded = String::new();
            let mut rest = &**text;
            while let Some((before, after)) = rest.split_once("${") {
                if let Some(before) = before.strip_suffix('$') {
                    expanded = expanded + before + "${";
                    rest = after;
                    continue;
                }
                let (name, after) = after
                    .split_once('}')
                    .ok_or((offset, "`${` has no closing `}`".to_owned()))?;
                let (name, default) = name
                    .split_once(":-")
                    .map_or((name, None), |(name, default)| (name, Some(default)));
                let unset = || {
                    (
                        offset,
                        format!(
                            "the environment variable {name} is not set. Set it where runcell \
                             starts"
                        ),
                    )
                };
                let found = std::env::var(name)
                    .ok()
                    .filter(|found| !found.is_empty() || default.is_none());
                let found = found.or(default.map(str::to_owned)).ok_or_else(unset)?;
                if is_credential {
                    redactor.add_possible(name, &found);
                }
                expanded = expanded + before + &found;
                rest = after;
            }
            *text = (expanded + rest).into();
        }
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| expand(item, is_credential, redactor))?,
        DeValue::Table(table) => {
            for (key, field) in table.iter_mut() {
                let key: &str = key.get_ref();

                let holds_values = field
                    .get_ref()
                    .as_table()
                    .is_some_and(|inner| inner.values().all(|v| v.get_ref().is_str()));
                let opens = VALUE_TABLES.contains(&key) && holds_values;
                expand(field, is_credential || opens, redactor)?;
            }
        }
        _ => {}
    }
    Ok(())
}
