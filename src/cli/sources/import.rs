//! `runcell import`: brings over other clients' MCP servers. It starts none of them.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use runcell_sdk::{Catalog, Failure, Result};
use serde::Serialize;

use super::clients::Settings;
use super::section::Section;
use crate::cli::install::Client;
use crate::cli::{Global, print, prompt};
use crate::config::edit::Draft;
use crate::config::{self, Origin};
use crate::sources;

#[derive(Default, Serialize)]
struct Report {
    servers: Vec<Brought>,
    skipped: Vec<Skipped>,
    /// Whether the config has them now.
    saved: bool,
}

#[derive(Serialize)]
struct Brought {
    name: String,
    target: String,
    from: PathBuf,
    /// The environment variables that it reads.
    variables: Vec<String>,
}

#[derive(Serialize)]
struct Skipped {
    name: String,
    reason: String,
}

fn files(from: Option<&str>) -> Result<Vec<Settings>> {
    let files: Vec<_> = match from.map(|from| (from, Client::from_str(from, true))) {
        None => Client::value_variants()
            .iter()
            .copied()
            .flat_map(Settings::of_client)
            .collect(),
        Some((_, Ok(client))) => Settings::of_client(client),
        Some((file, Err(_))) => vec![Settings::at(Path::new(file))],
    };
    match files.is_empty() {
        true => Err(
            Failure::invalid_request("No client's settings were found.").instead(
                "Name the settings file of an MCP client, or add one source with `runcell add`.",
            ),
        ),
        false => Ok(files),
    }
}

fn is_runcell(name: &str, section: &Section) -> bool {
    let is_program =
        |word: &String| Path::new(word).ends_with("runcell") || word.starts_with("runcell@");
    let serves = |pair: &[String]| is_program(&pair[0]) && pair[1] == "mcp";
    name.eq_ignore_ascii_case("runcell")
        || section.command.iter().any(is_program)
        || section.args.windows(2).any(serves)
}

/// A name that a source can have.
fn name_for(name: &str, catalog: &Catalog) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_'));
    let mut plain = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    plain.drain(..plain.len().saturating_sub(36));
    match catalog.check_name(&plain) {
        Ok(()) => plain,
        Err(_) => format!("mcp_{plain}"),
    }
}

struct Import {
    origin: Origin,
    catalog: Catalog,
    draft: Draft,
    report: Report,
}

impl Import {
    /// The error is the reason to skip it.
    fn bring(&mut self, name: &str, mut section: Section, from: &Path) -> Result<(), String> {
        if is_runcell(name, &section) {
            return Err("it is runcell itself".to_owned());
        }
        let name = name_for(name, &self.catalog);
        if self.draft.has(&name) {
            return Err(format!(
                "there is a source of that name already. This one is in {}",
                from.display()
            ));
        }
        let variables = config::variables_in(&toml::to_string(&section).unwrap_or_default());
        // The client may have had them where runcell does not, and the other sources must still work.
        section.optional = !variables.is_empty();
        let mut draft = self.draft.clone();
        let mut check = || {
            draft.add("mcp", &name, &section)?;
            let config = self
                .origin
                .parse(&draft.text(), &self.catalog.shared.redactor)?;
            sources::add(&self.catalog.successor(), &config, |other| other == name)
        };
        check().map_err(|failure| failure.message)?;
        self.draft = draft;
        self.report.servers.push(Brought {
            name,
            target: section.target(),
            from: from.to_owned(),
            variables,
        });
        Ok(())
    }

    fn show(&self) {
        let show = |mut line: String| {
            self.catalog.shared.redactor.text(&mut line);
            print::line(print::plain(&line));
        };
        for Brought {
            name,
            target,
            from,
            variables,
        } in &self.report.servers
        {
            show(format!("{name}: {target}\n  From {}.", from.display()));
            if !variables.is_empty() {
                show(format!(
                    "  It needs {} where runcell starts.",
                    variables.join(", ")
                ));
            }
        }
        for Skipped { name, reason } in &self.report.skipped {
            show(format!("Skipped {name}: {}.", reason.trim_end_matches('.')));
        }
    }
}

pub async fn import(global: &Global, from: Option<&str>, is_approved: bool) -> Result<()> {
    let origin = global.config_origin()?;
    let _turn = Draft::wait_for_turn(&origin)?;
    let draft = Draft::open(&origin)?;
    let mut import = Import {
        origin,
        catalog: global.empty_catalog()?,
        draft,
        report: Report::default(),
    };
    for file in files(from)? {
        let name = file.path.display().to_string();
        let servers = match file.servers() {
            Ok(servers) => servers,
            Err(cause) if from.is_some() => {
                let failure = Failure::invalid_request(format!("{name} cannot be read: {cause}."));
                return Err(failure.instead(
                    "Name a client or its file. `runcell import --help` lists the clients.",
                ));
            }
            Err(cause) => vec![(name, Err(cause))],
        };
        for (name, section) in servers {
            if let Err(reason) =
                section.and_then(|section| import.bring(&name, section, &file.path))
            {
                import.report.skipped.push(Skipped { name, reason });
            }
        }
    }
    if !global.json {
        import.show();
    }
    let count = import.report.servers.len();
    let path = import.draft.path.display();
    let can_ask = prompt::is_possible() && !global.json;
    import.report.saved = count > 0
        && (is_approved || (can_ask && prompt::confirm(format!("Add these to {path}?")).await));
    if import.report.saved {
        import.draft.save()?;
    }
    match import.report.saved {
        _ if global.json => {
            let mut report = runcell_sdk::json::value(&import.report);
            import.catalog.shared.redactor.value(&mut report);
            print::json(&report);
        }
        true => print::line(format!(
            "Added {count} to {path}. `runcell doctor` tries each. A tool that does not say that it only reads stays hidden, until `[policy] read` lists it or its source has `writes = true`."
        )),
        false if count == 0 => print::line("There is nothing to add."),
        false => print::line("Nothing was added. --yes adds them."),
    }
    Ok(())
}
