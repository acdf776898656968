//! The rules that a spec must keep by itself, whatever release it is applied to.

use std::collections::HashSet;

use runcell_sdk::Result;

use super::{Assets, FileSet, Function, I18n, MAX_FILES, Mode, Site, Spec, Trigger};
use crate::model::cron::Schedule;
use crate::model::expose::Expose;
use crate::model::fault::{invalid, require};
use crate::model::names::{
    SECRET_NAME_RULE, check_asset_key, is_locale, is_plain_name, is_secret_name, is_subdomain,
    path_problem,
};
use crate::model::route;

pub const FUNCTION_BYTES: u64 = 32 << 20;
const MAX_TRIGGERS: usize = 20;

fn each(
    names: &Option<Vec<String>>,
    path: &str,
    holds: impl Fn(&str) -> bool,
    rule: &str,
) -> Result<()> {
    names
        .iter()
        .flatten()
        .position(|name| !holds(name))
        .map_or(Ok(()), |at| {
            Err(invalid(
                &format!("{path}[{at}]"),
                format!("it must be {rule}"),
            ))
        })
}

fn apart<'a>(
    kept: impl IntoIterator<Item = &'a String>,
    removed: &Option<Vec<String>>,
    path: &str,
) -> Result<()> {
    let removed: HashSet<_> = removed.iter().flatten().collect();
    kept.into_iter()
        .find(|name| removed.contains(name))
        .map_or(Ok(()), |name| {
            Err(invalid(path, format!("`{name}` is both given and removed")))
        })
}

pub fn rules(spec: &mut Spec) -> Result<()> {
    require(
        spec.idempotency_key
            .as_ref()
            .is_none_or(|key| key.len() <= 200),
        "idempotency_key",
        "it is over 200 bytes",
    )?;
    require(
        spec.migrations().len() <= 10_000,
        "database.migrations",
        "there are over 10,000",
    )?;
    spec.expose().map_or(Ok(()), Expose::check)?;
    let mut ids = HashSet::new();
    for (at, migration) in spec.migrations().iter().enumerate() {
        require(
            ids.insert(&migration.id),
            &format!("database.migrations[{at}].id"),
            "another migration has it",
        )?;
    }
    if let Some(secrets) = &spec.secrets {
        each(
            &secrets.require,
            "secrets.require",
            is_secret_name,
            SECRET_NAME_RULE,
        )?;
        each(
            &secrets.delete,
            "secrets.delete",
            is_secret_name,
            SECRET_NAME_RULE,
        )?;
        apart(secrets.require.iter().flatten(), &secrets.delete, "secrets")?;
    }
    if let Some(subdomains) = &spec.subdomains {
        let rule = "up to 63 small letters, digits and inner hyphens, not starting with `prj-`";
        for (field, names) in [
            ("set", &subdomains.set),
            ("add", &subdomains.add),
            ("remove", &subdomains.remove),
        ] {
            each(names, &format!("subdomains.{field}"), is_subdomain, rule)?;
        }
        require(
            subdomains.set.is_none() || (subdomains.add.is_none() && subdomains.remove.is_none()),
            "subdomains",
            "give `set`, or `add` and `remove`",
        )?;
        apart(
            subdomains.add.iter().flatten(),
            &subdomains.remove,
            "subdomains",
        )?;
    }
    let name_rule = "up to 64 letters, digits, `_` and `-`";
    if let Some(functions) = &spec.functions {
        require(
            functions.replace.is_none() || functions.patch.is_none(),
            "functions",
            "give `replace` or `patch`, not both",
        )?;
        if let Some(patch) = &functions.patch {
            each(
                &patch.delete,
                "functions.patch.delete",
                is_plain_name,
                name_rule,
            )?;
            apart(
                patch.set.iter().flat_map(|set| set.keys()),
                &patch.delete,
                "functions.patch",
            )?;
        }
    }
    for (path, name, given) in spec.given_functions() {
        require(
            is_plain_name(name),
            &path,
            &format!("a function's name must be {name_rule}"),
        )?;
        function(given, &path)?;
    }
    if let Some(all) = spec
        .functions
        .as_ref()
        .and_then(|functions| functions.replace.as_ref())
    {
        for route in spec.routes.iter().flat_map(|routes| &routes.replace) {
            route.require_function(|name| all.contains_key(name))?;
        }
    }
    spec.site.as_ref().map_or(Ok(()), site)?;
    spec.assets.as_ref().map_or(Ok(()), assets)?;
    spec.i18n
        .as_ref()
        .and_then(Option::as_ref)
        .map_or(Ok(()), i18n)?;
    spec.routes
        .as_mut()
        .map_or(Ok(()), |given| route::normalize(&mut given.replace))
}

fn function(function: &Function, path: &str) -> Result<()> {
    let field = |name: &str| format!("{path}.{name}");
    require(
        function.runtime.as_deref() == Some("node22"),
        &field("runtime"),
        "it must be `node22`",
    )?;
    require(
        function
            .class
            .as_deref()
            .is_none_or(|class| class == "standard"),
        &field("class"),
        "it must be `standard`",
    )?;
    if let Some(Some(gate)) = &function.require_role {
        gate.check(&field("require_role"))?;
    }
    let config = function.config.clone().unwrap_or_default();
    require(
        config.timeout_seconds != Some(0),
        &field("config.timeout_seconds"),
        "it must be 1 or more",
    )?;
    require(
        config.memory_mb != Some(0),
        &field("config.memory_mb"),
        "it must be 1 or more",
    )?;
    file_names(function.files.as_ref(), &field("files"))?;
    require(
        function.entry().is_some(),
        path,
        "give `source`, or `files` with an `entrypoint` among them",
    )?;
    let bytes: u64 = function
        .source
        .iter()
        .chain(function.files.iter().flat_map(FileSet::values))
        .map(|content| content.size)
        .sum();
    require(
        bytes <= FUNCTION_BYTES,
        path,
        "its code is over the limit of 32 MB",
    )?;
    if let Some(cron) = &function.schedule {
        Schedule::parse(cron, None).map_err(|cause| invalid(&field("schedule"), cause))?;
    }
    let triggers = function.triggers.as_deref().unwrap_or_default();
    require(
        triggers.len() <= MAX_TRIGGERS,
        &field("triggers"),
        "there may be 20 at most",
    )?;
    let mut ids = HashSet::new();
    for (
        at,
        Trigger {
            id,
            kind,
            cron,
            timezone,
            misfire_policy,
            overlap_policy,
            mailbox,
            events,
            run,
        },
    ) in triggers.iter().enumerate()
    {
        let field = |name: &str| format!("{path}.triggers[{at}].{name}");
        require(
            id.as_ref()
                .is_some_and(|id| (1..=200).contains(&id.len()) && ids.insert(id)),
            &field("id"),
            "each trigger needs an id of its own",
        )?;
        require(
            kind.as_deref() == Some("schedule") && mailbox.is_none() && events.is_none(),
            &field("type"),
            "it must be `schedule`, without a mailbox",
        )?;
        Schedule::parse(cron.as_deref().unwrap_or_default(), timezone.as_deref())
            .map_err(|cause| invalid(&field("cron"), cause))?;
        require(
            misfire_policy
                .as_deref()
                .is_none_or(|policy| policy == "skip"),
            &field("misfire_policy"),
            "it must be `skip`",
        )?;
        require(
            overlap_policy
                .as_deref()
                .is_none_or(|policy| policy == "allow"),
            &field("overlap_policy"),
            "it must be `allow`",
        )?;
        require(
            run.as_ref()
                .and_then(|run| run.event_type.as_ref())
                .is_some_and(|name| !name.is_empty()),
            &field("run.event_type"),
            "it is required",
        )?;
    }
    Ok(())
}

fn file_names(files: Option<&FileSet>, path: &str) -> Result<()> {
    require(
        files.is_none_or(|files| files.len() <= MAX_FILES),
        path,
        "there are over 200,000 files",
    )?;
    let problem = files
        .into_iter()
        .flat_map(FileSet::keys)
        .find_map(|name| Some((name, path_problem(name)?)));
    problem.map_or(Ok(()), |(name, problem)| {
        Err(invalid(&format!("{path}.{name}"), problem))
    })
}

fn site(site: &Site) -> Result<()> {
    require(
        site.replace.is_none() || site.patch.is_none(),
        "site",
        "give `replace` or `patch`, not both",
    )?;
    file_names(site.replace.as_ref(), "site.replace")?;
    if let Some(patch) = &site.patch {
        file_names(patch.put.as_ref(), "site.patch.put")?;
        apart(
            patch.put.iter().flat_map(FileSet::keys),
            &patch.delete,
            "site.patch",
        )?;
    }
    if let Some(public) = &site.public_paths {
        require(
            public.replace.is_some() == (public.mode == Mode::Explicit),
            "site.public_paths.replace",
            "it goes with `mode: explicit`, and only with that",
        )?;
        for url in public
            .replace
            .iter()
            .flat_map(|paths| paths.keys())
            .filter(|url| *url != "/")
        {
            let inner = url
                .strip_prefix('/')
                .map(|rest| rest.strip_suffix('/').unwrap_or(rest));
            require(
                inner.is_some_and(|inner| path_problem(inner).is_none()),
                &format!("site.public_paths.replace.{url}"),
                "it must be a plain path that starts with `/`",
            )?;
        }
    }
    if let Some(Some(embedding)) = &site.embedding {
        each(
            &embedding.frame_ancestors,
            "site.embedding.frame_ancestors",
            |key| key == "localhost",
            "the key `localhost`, not an origin",
        )?;
    }
    let is_local = |path: &String| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"\\?#".contains(&byte))
    };
    require(
        site.sign_in_path.iter().flatten().all(is_local),
        "site.sign_in_path",
        "it must be a path on the site, such as `/login`",
    )
}

fn assets(assets: &Assets) -> Result<()> {
    let count =
        assets.put.as_ref().map_or(0, Vec::len) + assets.delete.as_ref().map_or(0, Vec::len);
    require(count <= MAX_FILES, "assets", "a spec may name 200,000")?;
    let mut keys = HashSet::new();
    for (at, asset) in assets.put.iter().flatten().enumerate() {
        let path = format!("assets.put[{at}].key");
        check_asset_key(asset.key.as_deref().unwrap_or_default(), &path)?;
        require(keys.insert(&asset.key), &path, "another asset has it")?;
    }
    apart(keys.into_iter().flatten(), &assets.delete, "assets")?;
    require(
        assets.sync.as_ref().is_none_or(|sync| sync.prune),
        "assets.sync.prune",
        "it must be true",
    )
}

fn i18n(i18n: &I18n) -> Result<()> {
    let is_cookie = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
    };
    require(
        i18n.locales.len() <= 50 && i18n.detect.len() <= 10,
        "i18n",
        "there may be 50 locales and 10 sources at most",
    )?;
    each(
        &Some(i18n.locales.clone()),
        "i18n.locales",
        is_locale,
        "a tag such as `pt-BR`",
    )?;
    let is_source = |source: &str| {
        source == "accept-language" || source.strip_prefix("cookie:").is_some_and(is_cookie)
    };
    each(
        &Some(i18n.detect.clone()),
        "i18n.detect",
        is_source,
        "`accept-language` or `cookie:<name>`",
    )?;
    require(
        i18n.locales.contains(&i18n.default_locale),
        "i18n.default_locale",
        "it must be one of `locales`",
    )
}
