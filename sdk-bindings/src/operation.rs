//! An operation, declared once. `r`, `docs`, the declarations, direct tools and the REST API all
//! derive from it.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::schema::{Checker, Shape};
use crate::text::is_identifier;
use crate::{Context, Effect, Failure, Reply, Route, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    None,
    /// The argument of this name is a secret, so a run that calls it is not stored.
    Takes(&'static str),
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
    /// What a GraphQL field returns of its value.
    pub select: Option<Value>,
}

impl Options {
    /// For a source that is no HTTP API.
    pub(crate) fn refuse_http(&self) -> Result<(), Failure> {
        let given = [
            ("query", !self.query.is_empty()),
            ("content_type", self.content_type.is_some()),
            ("raw", self.raw),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((name, _)) => Err(Failure::invalid_argument(
                name,
                "it is an option of HTTP operations.",
            )),
            None => Ok(()),
        }
    }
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
            select: None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    InTurn,
    /// Nothing waits for it yet, so it is not retried.
    Ahead,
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

/// What a call would do, and the means to do just that.
pub struct Preview {
    pub(crate) detail: Value,
    pub(crate) proceed: BoxFuture<'static, Result<Option<Reply>, Failure>>,
}

impl Preview {
    /// `proceed` is polled once a person has approved `detail`. It gives `None` if that no longer
    /// holds, and the person is then asked again.
    pub fn new<Output: Serialize>(
        detail: Value,
        proceed: impl Future<Output = Result<Option<Output>, Failure>> + Send + 'static,
    ) -> Self {
        let proceed = async { proceed.await?.as_ref().map(Reply::json).transpose() };
        Self {
            detail,
            proceed: Box::pin(proceed),
        }
    }
}

pub trait Handler: Send + Sync {
    /// Called at most once, when the schemas are first needed.
    fn shape(&self) -> Result<Shape, String>;

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>>;

    /// Where a call would connect to, if it may have to.
    fn server(&self) -> Option<url::Url> {
        None
    }

    /// The names of the source's other operations that a call with these arguments runs.
    fn parts(&self, _arguments: &Map<String, Value>) -> Result<Vec<Vec<String>>, Failure> {
        Ok(Vec::new())
    }

    /// What to show a person who is asked to approve the call, if there is something better than
    /// its arguments.
    fn preview<'a>(
        &'a self,
        _arguments: &'a Map<String, Value>,
        _context: &'a Arc<Context>,
    ) -> Option<BoxFuture<'a, Result<Preview, Failure>>> {
        None
    }
}

/// The parts of its signature that a search shows.
pub(crate) struct Brief {
    pub takes: String,
    pub returns: String,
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
    /// Whether its reply is the user's own data, which only an agent gets with anything taken out.
    pub(crate) gives_stored_data: bool,
    pub(crate) is_of_source: bool,
    pub(crate) takes_select: bool,
    /// It describes what other operations reach, so a policy line for it alone would protect nothing.
    pub only_describes: bool,
    /// For an operation of Rust code, the arguments that come by position, before an object with
    /// the rest.
    pub positional: Option<&'static [&'static str]>,
    /// The scope that can bind its first argument.
    pub scope: Option<&'static Scope>,
    /// Whether a caller who has named no org may call it.
    pub without_org: bool,
    /// Set on a step of the wire protocol, which agents do not see: the operation whose policy it
    /// follows.
    pub step_of: Option<&'static str>,
    /// Whether an `ask` line has a person approve it. Of an operation's steps, only one asks.
    pub(crate) asks: bool,
    pub(crate) handler: Box<dyn Handler>,
    shape: OnceLock<Result<Shape, String>>,
    checker: OnceLock<Result<Checker, String>>,
    declares_reply: OnceLock<bool>,
    pub(crate) brief: OnceLock<Brief>,
}

impl Operation {
    /// Whether it needs more than a read does, and yet its name says that it only reads.
    pub fn may_only_read(&self) -> bool {
        let name = self.segments.last().map_or("", String::as_str);
        self.effect != Effect::Read
            && self.read_line_advice().is_some()
            && crate::effect::sounds_like_read(name, &self.summary)
    }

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
            gives_stored_data: false,
            is_of_source: false,
            takes_select: false,
            only_describes: false,
            positional: None,
            without_org: false,
            step_of: None,
            scope: None,
            asks: true,
            handler: Box::new(handler),
            shape: OnceLock::new(),
            checker: OnceLock::new(),
            declares_reply: OnceLock::new(),
            brief: OnceLock::new(),
        }
    }

    /// Its scope, if it can be reached only through that.
    pub(crate) fn enclosing_scope(&self) -> Option<&'static Scope> {
        self.scope.filter(|scope| scope.name == self.segments[0])
    }

    pub fn is_built_in(&self) -> bool {
        !self.is_of_source
    }

    pub fn shape(&self) -> Result<&Shape, Failure> {
        self.shape
            .get_or_init(|| self.handler.shape())
            .as_ref()
            .map_err(|cause| self.malformed(cause))
    }

    /// Whether its source says more of the reply than that it is an object or an array.
    pub(crate) fn declares_reply(&self) -> bool {
        *self.declares_reply.get_or_init(|| {
            let shape = self.shape().ok();
            let output = shape.and_then(|shape| Some((shape.output.as_ref()?, &shape.definitions)));
            output.is_some_and(|(output, definitions)| definitions.says_something(output))
        })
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
        let mut text = "r".to_owned();
        for (at, name) in self.segments.iter().enumerate() {
            text += &match self.enclosing_scope() {
                Some(scope) if at == 0 => format!(".{name}({})", scope.argument),
                _ if is_identifier(name) => format!(".{name}"),
                _ => format!("[{}]", Value::from(name.as_str())),
            };
        }
        text
    }
}
