//! `run402.json`: an app's release, with its project, secrets, build and checks.

use indexmap::IndexMap;
use runcell_platform::model::ProjectId;
use runcell_platform::model::fault::{invalid, parse, unsupported};
use runcell_platform::model::names::{SECRET_NAME_RULE, is_secret_name, is_subdomain};
use runcell_platform::model::spec::Spec;
use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum BuildMode {
    Local,
    Remote,
    Sandbox,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Manifest {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    spec_version: Option<u32>,
    app: App,
    project: Project,
    resources: Resources,
    secrets: IndexMap<String, Secret>,
    build: Build,
    release: Map<String, Value>,
    lifecycle: Lifecycle,
    verify: Verify,
    /// `release`, once it has been read.
    #[serde(skip)]
    pub spec: Spec,
    #[serde(skip)]
    identity: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct App {
    id: Option<String>,
    display_name: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Project {
    name: Option<String>,
    id: Option<ProjectId>,
    origin: Origin,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Origin {
    subdomain: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Resources {
    mailboxes: Map<String, Value>,
    webhooks: Map<String, Value>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Secret {
    pub required: bool,
    pub source_env: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
}

impl Default for Secret {
    fn default() -> Self {
        Self {
            required: true,
            source_env: None,
            _description: None,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Build {
    mode: Option<BuildMode>,
    commands: Vec<Command>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub id: String,
    #[serde(default)]
    pub argv: Vec<String>,
    pub shell: Option<String>,
    pub cwd: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Lifecycle {
    project: Option<Sharing>,
    prune: Option<Pruning>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sharing {
    PerApp,
    Shared,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pruning {
    ApprovalRequired,
    Disabled,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Verify {
    http: Vec<Check>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub id: String,
    pub path: Option<String>,
    pub url: Option<url::Url>,
    expect: Option<Expect>,
    expected_status: Option<u16>,
    #[serde(default)]
    pub retries: u32,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expect {
    status: u16,
}

impl Check {
    pub fn status(&self) -> Option<u16> {
        self.expect
            .as_ref()
            .map(|expect| expect.status)
            .or(self.expected_status)
    }
}

const NAME_PLACEHOLDER: &str = "${input.name}";

impl Manifest {
    /// Reads an app manifest, or a `ReleaseSpec` alone. `name` is the one that `up` was given.
    pub fn read(mut json: Value, name: Option<&str>) -> Result<Self> {
        let is_app = ["release", "spec_version", "app"]
            .iter()
            .any(|key| json.get(key).is_some());
        let mut manifest: Self = if is_app {
            parse(json, "")?
        } else {
            let verify = json
                .as_object_mut()
                .and_then(|fields| fields.shift_remove("verify"))
                .unwrap_or_else(|| Map::new().into());
            Self {
                verify: parse(verify, "verify")?,
                spec: parse(json, "")?,
                ..Self::default()
            }
        };
        if is_app {
            manifest.spec = parse(std::mem::take(&mut manifest.release).into(), "release")?;
        }
        let own_name = manifest
            .project
            .name
            .as_ref()
            .filter(|name| !name.contains(NAME_PLACEHOLDER));
        manifest.identity = own_name.or(manifest.app.id.as_ref()).cloned();
        let name = name
            .or(manifest.app.id.as_deref())
            .unwrap_or_default()
            .to_owned();
        let Project {
            name: project_name,
            origin,
            ..
        } = &mut manifest.project;
        for text in [project_name, &mut origin.subdomain].into_iter().flatten() {
            *text = text.replace(NAME_PLACEHOLDER, &name);
        }
        if let Some(subdomain) = origin.subdomain.clone() {
            if !is_subdomain(&subdomain) {
                return Err(invalid(
                    "project.origin.subdomain",
                    "it must be small letters, digits and inner hyphens",
                ));
            }
            let subdomains = manifest.spec.subdomains.get_or_insert_default();
            subdomains
                .set
                .as_mut()
                .unwrap_or_else(|| subdomains.add.get_or_insert_default())
                .push(subdomain);
        }
        let required: Vec<_> = manifest
            .secrets
            .iter()
            .filter(|(_, secret)| secret.required)
            .map(|(key, _)| key.clone())
            .collect();
        if !required.is_empty() {
            manifest
                .spec
                .secrets
                .get_or_insert_default()
                .require
                .get_or_insert_default()
                .extend(required);
        }
        manifest.check().map(|()| manifest)
    }

    fn check(&self) -> Result<()> {
        if self.spec_version.is_some_and(|version| version != 1) {
            return Err(invalid("spec_version", "it must be 1"));
        }
        for (field, entries) in [
            ("mailboxes", &self.resources.mailboxes),
            ("webhooks", &self.resources.webhooks),
        ] {
            if !entries.is_empty() {
                return Err(unsupported(
                    &format!("resources.{field}"),
                    "There is no email here.",
                ));
            }
        }
        if let Some(key) = self.secrets.keys().find(|key| !is_secret_name(key)) {
            return Err(invalid(
                &format!("secrets.{key}"),
                format!("a name must be {SECRET_NAME_RULE}"),
            ));
        }
        if let Some(at) = self
            .commands()
            .iter()
            .position(|command| command.argv.is_empty() == command.shell.is_none())
        {
            return Err(invalid(
                &format!("build.commands[{at}]"),
                "give `argv` or `shell`",
            ));
        }
        if self.checks().len() > 200 {
            return Err(invalid("verify.http", "there may be 200 checks"));
        }
        let is_whole = |check: &Check| {
            check.status().is_some()
                && check.retries <= 60
                && check.path.as_ref().map_or(check.url.is_some(), |path| {
                    path.starts_with('/') && check.url.is_none()
                })
        };
        if let Some(at) = self.checks().iter().position(|check| !is_whole(check)) {
            return Err(invalid(
                &format!("verify.http[{at}]"),
                "give a `path` that starts with `/` or a `url`, `expect.status`, and 60 `retries` \
                 at most",
            ));
        }
        self.spec.check_supported()
    }

    pub fn project_id(&self) -> Option<ProjectId> {
        self.project
            .id
            .clone()
            .or_else(|| self.spec.project_id.clone())
    }

    pub fn project_name(&self) -> Option<&str> {
        self.project
            .name
            .as_deref()
            .or(self.app.display_name.as_deref())
            .or(self.app.id.as_deref())
            .filter(|name| !name.is_empty())
    }

    /// What tells the app from others, as it is written.
    pub fn identity(&self) -> Option<&str> {
        self.identity.as_deref()
    }

    pub fn shares_a_project(&self) -> bool {
        self.lifecycle.project == Some(Sharing::Shared)
    }

    pub fn forbids_pruning(&self) -> bool {
        self.lifecycle.prune == Some(Pruning::Disabled)
    }

    /// Those that it declares, and those that its release requires.
    pub fn secrets(&self) -> IndexMap<String, Secret> {
        let mut all = self.secrets.clone();
        for key in self
            .spec
            .secrets
            .iter()
            .flat_map(|secrets| &secrets.require)
            .flatten()
        {
            all.entry(key.clone()).or_default().required = true;
        }
        all
    }

    pub fn build_mode(&self) -> Option<BuildMode> {
        self.build.mode
    }

    pub fn commands(&self) -> &[Command] {
        &self.build.commands
    }

    pub fn checks(&self) -> &[Check] {
        &self.verify.http
    }
}
