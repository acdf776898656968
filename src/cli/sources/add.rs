//! `runcell add`: finds out what a target is by loading it as each thing that it could be.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use runcell_platform::sql_source::sqlite_file;
use runcell_sdk::{Catalog, Code, Failure, Listing, Result};
use serde::Serialize;

use super::section::Section;
use crate::cli::install::absolute;
use crate::cli::{Global, print, prompt};
use crate::config::edit::Draft;
use crate::config::{Origin, is_url};
use crate::sources;

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// An OpenAPI document, a GraphQL or MCP endpoint, a GraphQL schema, or a database
    #[arg(value_name = "URL|FILE", required_unless_present = "command")]
    target: Option<String>,
    /// An MCP server's program
    #[arg(last = true, conflicts_with = "target")]
    command: Vec<String>,
    /// Where the API is that a document or a schema describes
    #[arg(long)]
    url: Option<String>,
    /// A header to send. Write a secret as '${VARIABLE}'
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = |text: &str| split(text, ':'))]
    header: Vec<(String, String)>,
    /// A variable for the program
    #[arg(long, value_name = "NAME=VALUE", value_parser = |text: &str| split(text, '='))]
    env: Vec<(String, String)>,
    /// Let agents write through it
    #[arg(long)]
    writes: bool,
    /// Accept the proposed `read` lines
    #[arg(short, long)]
    yes: bool,
}

fn split(text: &str, mark: char) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once(mark)
        .ok_or(format!("put `{mark}` after the name"))?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    OpenApi,
    Mcp,
    Graphql,
    Sql,
}

impl Kind {
    fn table(self) -> &'static str {
        match self {
            Self::OpenApi => "api",
            Self::Mcp => "mcp",
            Self::Graphql => "graphql",
            Self::Sql => "sql",
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::OpenApi => "an OpenAPI document",
            Self::Mcp => "an MCP server",
            Self::Graphql => "a GraphQL API",
            Self::Sql => "a database",
        }
    }
}

impl Arguments {
    /// What the target could be. Of those that need a sign-in, the first is taken.
    fn guesses(&self) -> Result<Vec<(Kind, Section)>> {
        let plain = Section {
            headers: self.header.iter().cloned().collect(),
            env: self.env.iter().cloned().collect(),
            writes: self.writes,
            ..Section::default()
        };
        let Some(target) = &self.target else {
            return Ok(vec![(Kind::Mcp, self.program(plain)?)]);
        };
        let at = |kind, url: &str| {
            (
                kind,
                Section {
                    url: Some(url.to_owned()),
                    ..plain.clone()
                },
            )
        };
        let document = |spec: &str| {
            (
                Kind::OpenApi,
                Section {
                    spec: Some(spec.to_owned()),
                    base_url: self.url.clone(),
                    ..plain.clone()
                },
            )
        };
        if target.starts_with("postgres://") || target.starts_with("postgresql://") {
            return Ok(vec![at(Kind::Sql, target)]);
        }
        if is_url(target) || target.starts_with("${") {
            let mut guesses = vec![document(target)];
            let is_document = self.url.is_some()
                || [".json", ".yaml", ".yml"]
                    .iter()
                    .any(|ending| target.ends_with(ending));
            if !is_document {
                let mut endpoints = [Kind::Mcp, Kind::Graphql];
                endpoints.rotate_left(target.to_lowercase().contains("graphql").into());
                guesses.extend(endpoints.map(|kind| at(kind, target)));
            }
            guesses.extend(target.starts_with("${").then(|| at(Kind::Sql, target)));
            return Ok(guesses);
        }
        let file = absolute(sqlite_file(target).unwrap_or(target).as_ref())?;
        let start = start_of(&file).map_err(|error| {
            Failure::invalid_request(format!(
                "The target is no URL, and no file that can be read: {}.",
                error.kind()
            ))
            .instead("Start a URL with https:// or postgres://, and put a command after `--`.")
        })?;
        if start.starts_with("SQLite format 3") || sqlite_file(target).is_some() {
            return Ok(vec![at(Kind::Sql, &format!("sqlite:{file}"))]);
        }
        let is_sdl = [".graphql", ".graphqls", ".gql", ".sdl"]
            .iter()
            .any(|ending| file.to_lowercase().ends_with(ending));
        if !is_sdl && !start.contains("\"__schema\"") {
            return Ok(vec![document(&file)]);
        }
        let unplaced = || {
            Failure::invalid_request("A GraphQL schema does not say where its API is.")
                .instead("Give that with --url.")
        };
        let (kind, section) = at(Kind::Graphql, self.url.as_ref().ok_or_else(unplaced)?);
        Ok(vec![(
            kind,
            Section {
                schema: Some(file),
                ..section
            },
        )])
    }

    /// It starts where it was added, so that its relative paths hold.
    fn program(&self, plain: Section) -> Result<Section> {
        let mut words = self.command.iter().cloned();
        let is_here = |word: &String| Path::new(word).is_relative() && Path::new(word).exists();
        let cwd = self
            .command
            .iter()
            .any(is_here)
            .then(std::env::current_dir)
            .transpose()?;
        Ok(Section {
            command: words.next(),
            args: words.collect(),
            cwd: cwd.map(|cwd| cwd.display().to_string()),
            ..plain
        })
    }
}

fn start_of(file: &str) -> std::io::Result<String> {
    let mut start = Vec::new();
    std::fs::File::open(file)?
        .take(256)
        .read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

/// A guess that has held.
struct Found {
    kind: Kind,
    draft: Draft,
    /// `None` until someone has signed in.
    listing: Option<Arc<Listing>>,
}

async fn find(
    catalog: &Catalog,
    origin: &Origin,
    draft: &Draft,
    arguments: &Arguments,
) -> Result<Found> {
    let name = &arguments.name;
    let mut trials = FuturesUnordered::new();
    for (rank, (kind, section)) in arguments.guesses()?.into_iter().enumerate() {
        let mut draft = draft.clone();
        draft.add(kind.table(), name, &section)?;
        trials.push(async move {
            let load = async {
                let trial = catalog.successor();
                let config = origin.parse(&draft.text(), &catalog.shared.redactor)?;
                sources::add(&trial, &config, |other| other == name)?;
                trial.load(name).await
            };
            (
                rank,
                load.await,
                Found {
                    kind,
                    draft,
                    listing: None,
                },
            )
        });
    }
    let mut failed = Vec::new();
    while let Some((rank, outcome, found)) = trials.next().await {
        match outcome {
            Ok(listing) => {
                return Ok(Found {
                    listing: Some(listing),
                    ..found
                });
            }
            Err(failure) => failed.push((rank, catalog.shared.redactor.failure(failure), found)),
        }
    }
    failed.sort_by_key(|(rank, ..)| *rank);
    // A header that was refused is not mended by signing in.
    let needs_sign_in = |(_, failure, _): &(_, Failure, _)| {
        failure.code == Code::SourceNeedsSignIn && arguments.header.is_empty()
    };
    if let Some(at) = failed.iter().position(needs_sign_in) {
        return Ok(failed.swap_remove(at).2);
    }
    let mut failure = failed[0].1.clone();
    if failed
        .iter()
        .any(|(_, other, _)| other.message != failure.message)
    {
        let reasons = failed
            .iter()
            .map(|(_, failure, found)| format!("\n  As {}: {failure}", found.kind.noun()));
        failure = Failure::upstream(String::from_iter(reasons))
            .instead("Check the URL, and give any key with --header.");
    }
    failure.message = format!("Nothing was added. {}", failure.message);
    Err(failure)
}

#[derive(Serialize)]
struct Added<'a> {
    added: &'a str,
    kind: Kind,
    operations: Option<usize>,
    needs_sign_in: bool,
    proposed_reads: Vec<String>,
    reads_accepted: bool,
}

pub async fn add(global: &Global, arguments: Arguments) -> Result<()> {
    let name = &arguments.name;
    let origin = global.config_origin()?;
    let _turn = Draft::wait_for_turn(&origin)?;
    let draft = Draft::open(&origin)?;
    if draft.has(name) {
        let failure =
            Failure::invalid_request(format!("There is a source named `{name}` already."));
        return Err(failure.run(format!("runcell remove {name}"), "Or choose another name."));
    }
    let catalog = global.empty_catalog()?;
    catalog.check_name(name)?;
    let Found {
        kind,
        mut draft,
        listing,
    } = find(&catalog, &origin, &draft, &arguments).await?;

    let operations = listing.iter().flat_map(|listing| &listing.operations);
    let reads = operations.filter(|operation| kind != Kind::Graphql && operation.may_only_read());
    let reads = Vec::from_iter(reads.map(|operation| operation.path.clone()));
    let proposal = format!(
        "These look like reads, but count as writes until the policy says so:\n[policy]\nread = {}",
        toml::Value::from(reads.clone())
    );
    let is_asked = !arguments.yes && !reads.is_empty() && prompt::is_possible();
    let reads_accepted = match is_asked {
        true => prompt::confirm(format!("{proposal}\nAdd that?")).await,
        false => arguments.yes && !reads.is_empty(),
    };
    if reads_accepted {
        draft.mark_as_reads(&reads)?;
    }
    draft.save()?;

    let count = listing.map(|listing| listing.operations.len());
    if global.json {
        print::json(&Added {
            added: name,
            kind,
            operations: count,
            needs_sign_in: count.is_none(),
            proposed_reads: reads,
            reads_accepted,
        });
        return Ok(());
    }
    let added = format!(
        "Added {name}, {}, to {}.",
        kind.noun(),
        draft.path.display()
    );
    print::line(match count {
        Some(1) => format!("{added} It has one operation."),
        Some(count) => format!("{added} It has {count} operations."),
        None => format!("{added} It needs a sign-in: runcell connect {name}"),
    });
    if reads_accepted {
        print::line(print::plain(&format!(
            "Marked as reads: {}.",
            reads.join(", ")
        )));
    } else if !is_asked && !reads.is_empty() {
        print::line(print::plain(&proposal));
    }
    Ok(())
}
