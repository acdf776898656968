//! An operation, declared once. `r`, `docs`, the declarations, direct tools and the REST API all derive from it.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::paging::Timing;
use crate::schema::{Checker, Shape};
use crate::{Context, Effect, Failure, Reply, Route};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    None,
    /// An argument is a secret, so a run that calls it is not stored.
    Takes,
    /// The reply is a secret, so no agent may call it.
    Returns,
}

/// What a snippet passes after a source operation's arguments.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Options {
    /// Goes ahead with a destructive call.
    pub confirm: bool,
    /// Returns the status and headers too.
    pub response: bool,
    /// Parameters that the document does not declare.
    pub query: Map<String, Value>,
    pub validate: bool,
    /// The media type to send the body as.
    pub content_type: Option<String>,
    /// Returns the reply's exact bytes.
    pub raw: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            confirm: false,
            response: false,
            query: Map::new(),
            validate: true,
            content_type: None,
            raw: false,
        }
    }
}

/// A later page, to fetch in place of the URL that the arguments make.
pub struct Link {
    pub url: url::Url,
    /// It leads to a GET of its own, which takes none of the first page's body.
    pub is_get: bool,
}

/// A call that has passed the gate.
pub struct Request {
    pub arguments: Map<String, Value>,
    pub options: Options,
    /// Whether the effect of this call is to read, so that it may be sent again.
    pub repeatable: bool,
    pub link: Option<Link>,
    pub timing: Timing,
}

pub trait Handler: Send + Sync {
    /// Called at most once, when the schemas are first needed.
    fn shape(&self) -> Result<Shape, String>;

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>>;

    fn has_preview(&self) -> bool {
        false
    }

    /// What to show a person who is asked to approve the call, if there is something better than its arguments.
    fn preview<'a>(
        &'a self,
        _arguments: &'a Map<String, Value>,
        _context: &'a Arc<Context>,
    ) -> Option<BoxFuture<'a, Result<Value, Failure>>> {
        None
    }
}

pub struct Operation {
    /// The names after `r.`, starting with the source's.
    pub segments: Vec<String>,
    /// The segments joined by dots. Policies match this.
    pub path: String,
    /// The path that it would have if its name began or ceased to collide with another.
    pub(crate) other_path: Option<String>,
    /// The source's own name for it.
    pub original: String,
    pub route: Option<Route>,
    pub summary: String,
    pub description: String,
    pub deprecated: bool,
    pub effect: Effect,
    /// Whether its name or summary says that it destroys, whatever `effect` says.
    pub(crate) sounds_destructive: bool,
    /// A boolean argument that, when true, changes the effect to this one.
    pub switch: Option<(&'static str, Effect)>,
    pub secrecy: Secrecy,
    /// For a built-in operation, the arguments that come by position, before an object with the rest.
    pub positional: Option<&'static [&'static str]>,
    /// Whether a caller who has named no org may call it.
    pub without_org: bool,
    /// Set on a step of the wire protocol, which agents do not see: the operation whose policy it follows.
    pub step_of: Option<&'static str>,
    pub(crate) handler: Box<dyn Handler>,
    shape: OnceLock<Result<Shape, String>>,
    checker: OnceLock<Result<Checker, String>>,
    pub(crate) brief: OnceLock<String>,
}

impl Operation {
    /// How the user can mark this write as a read, unless it plainly is none.
    pub(crate) fn read_line_advice(&self) -> Option<String> {
        let is_post = self
            .route
            .as_ref()
            .is_none_or(|route| route.method == "POST");
        let says_it_writes =
            self.sounds_destructive || crate::effect::sounds_like_write(self.segments.last()?);
        if !is_post || says_it_writes || self.is_built_in() {
            return None;
        }
        let line = Value::from(globset::escape(&self.path));
        Some(format!(
            " If it only reads, the user can say so in runcell.toml: [policy] read = [{line}]"
        ))
    }

    /// The listing that takes the operation gives it its path.
    pub(crate) fn new(original: String, effect: Effect, handler: impl Handler + 'static) -> Self {
        Self {
            segments: Vec::new(),
            path: String::new(),
            other_path: None,
            original,
            route: None,
            summary: String::new(),
            description: String::new(),
            deprecated: false,
            effect,
            sounds_destructive: false,
            switch: None,
            secrecy: Secrecy::None,
            positional: None,
            without_org: false,
            step_of: None,
            handler: Box::new(handler),
            shape: OnceLock::new(),
            checker: OnceLock::new(),
            brief: OnceLock::new(),
        }
    }

    pub fn takes_project(&self) -> bool {
        self.positional
            .is_some_and(|names| names.first() == Some(&"project_id"))
    }

    pub fn is_built_in(&self) -> bool {
        self.positional.is_some()
    }

    pub fn shape(&self) -> Result<&Shape, Failure> {
        self.shape
            .get_or_init(|| self.handler.shape())
            .as_ref()
            .map_err(|cause| self.malformed(cause))
    }

    pub(crate) fn checker(&self) -> Result<&Checker, Failure> {
        let shape = self.shape()?;
        self.checker
            .get_or_init(|| Checker::new(&shape.input, &shape.definitions))
            .as_ref()
            .map_err(|cause| self.malformed(cause))
    }

    fn malformed(&self, cause: &str) -> Failure {
        Failure::upstream(format!(
            "{} is malformed in its source: {cause}.",
            self.path
        ))
    }

    /// How a snippet writes it, such as `r.mail["send-mail"]`.
    pub fn expression(&self) -> String {
        self.segments
            .iter()
            .enumerate()
            .fold("r".to_owned(), |text, (at, segment)| {
                match segment.as_str() {
                    "project" if at == 0 => text + ".project(project_id)",
                    name if is_identifier(name) => format!("{text}.{name}"),
                    name => format!("{text}[{}]", Value::from(name)),
                }
            })
    }
}

pub(crate) fn is_identifier(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    name.chars().all(fits) && name.starts_with(|c: char| !c.is_ascii_digit())
}
