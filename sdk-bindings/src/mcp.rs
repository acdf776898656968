//! An MCP server as a source: each tool is an operation.

use std::collections::{HashMap, VecDeque};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, Implementation, ProtocolVersion, Tool,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::watch;

use crate::catalog::Source;
use crate::config::{self, Shared};
use crate::operation::{Handler, Request};
use crate::schema::{self, Shape};
use crate::{Context, Effect, Failure, Format, Listing, Operation, Reply, http, lock, text};

const START_TIME: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 1000;
/// A server without a session does not announce changes, so its list is read again after this long.
const SESSIONLESS_LIST_LIFE: Duration = Duration::from_secs(60);
/// All that a source's program inherits. The rest of our environment may hold other sources' credentials.
const BASE_ENVIRONMENT: [&str; 8] = [
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TMPDIR",
];

type Session = RunningService<RoleClient, Client>;

pub struct Server {
    name: String,
    config: config::Mcp,
    headers: reqwest::header::HeaderMap,
    shared: Arc<Shared>,
    client: Client,
    session: Mutex<Option<(Arc<Session>, Instant)>>,
    /// The last lines of the program's standard error, which usually say why it ended.
    last_words: Arc<Mutex<VecDeque<String>>>,
}

#[derive(Clone)]
struct Client {
    changed: Arc<AtomicBool>,
    changes: watch::Sender<()>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            Default::default(),
            Implementation::new("runcell", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changed.store(true, Ordering::Relaxed);
        self.changes.send_replace(());
    }
}

impl Server {
    pub fn new(
        name: &str,
        config: config::Mcp,
        shared: Arc<Shared>,
        changes: watch::Sender<()>,
    ) -> Result<Self, Failure> {
        let problem = match (&config.command, &config.url) {
            (Some(_), None) if !config.headers.is_empty() => {
                "`headers` go with `url`. A program takes `env`"
            }
            (None, Some(_)) if !config.env.is_empty() || !config.args.is_empty() => {
                "`args` and `env` go with `command`"
            }
            (Some(_), Some(_)) | (None, None) => "give either `command` or `url`",
            _ => "",
        };
        if !problem.is_empty() {
            return Err(Failure::invalid_config(format!("[mcp.{name}]: {problem}.")));
        }
        let headers = http::header_map(&format!("mcp.{name}"), &config.headers, &shared.redactor)?;
        config
            .env
            .iter()
            .for_each(|(name, value)| shared.redactor.add_named(name, value.expose_secret()));
        let client = Client {
            changed: Arc::default(),
            changes,
        };
        Ok(Self {
            name: name.to_owned(),
            config,
            headers,
            shared,
            client,
            session: Mutex::default(),
            last_words: Arc::default(),
        })
    }

    fn open_session(&self) -> Option<Arc<Session>> {
        let session = lock(&self.session)
            .as_ref()
            .map(|(session, _)| Arc::clone(session));
        session.filter(|session| !session.is_closed() && !session.is_transport_closed())
    }

    async fn connect(&self, mode: ClientLifecycleMode) -> Result<Session, Failure> {
        let client = self.client.clone();
        let session = if let Some(url) = &self.config.url {
            let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                .custom_headers(
                    self.headers
                        .iter()
                        .map(|(name, value)| (name.clone(), value.clone()))
                        .collect::<HashMap<_, _>>(),
                )
                .max_sse_event_size(self.shared.reply_bytes)
                .max_json_response_size(self.shared.reply_bytes);
            client
                .serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(http::client(url)?.clone(), config),
                    mode,
                )
                .await
        } else {
            client.serve_with_lifecycle(self.spawn()?, mode).await
        };
        match session {
            Ok(session) => Ok(session),
            // The outer error names Rust types.
            Err(rmcp::service::ClientInitializeError::TransportError { error, .. }) => {
                Err(self.failed("did not start", &*error.error).await)
            }
            Err(error) => Err(self.failed("did not start", &error).await),
        }
    }

    fn spawn(&self) -> Result<TokioChildProcess, Failure> {
        let program = self.config.command.as_deref().unwrap_or_default();
        let mut command = tokio::process::Command::new(program);
        command
            .args(&self.config.args)
            .env_clear()
            .kill_on_drop(true);
        command.envs(
            BASE_ENVIRONMENT
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs(
            self.config
                .env
                .iter()
                .map(|(name, value)| (name, value.expose_secret())),
        );
        if let Some(folder) = &self.config.cwd {
            command.current_dir(folder);
        }
        let spawned = TokioChildProcess::builder(command)
            .stderr(Stdio::piped())
            .max_line_length(self.shared.reply_bytes)
            .spawn();
        let (process, stderr) = spawned.map_err(|error| {
            Failure::upstream(format!(
                "The source `{}` could not run `{program}`: {error}.",
                self.name
            ))
        })?;
        let (name, shared, last_words) = (
            self.name.clone(),
            Arc::clone(&self.shared),
            Arc::clone(&self.last_words),
        );
        lock(&last_words).clear();
        tokio::spawn(async move {
            let Some(mut stderr) = stderr.map(BufReader::new) else {
                return;
            };
            let mut bytes = Vec::new();
            while let Ok(1..) = (&mut stderr)
                .take(64 << 10)
                .read_until(b'\n', &mut bytes)
                .await
            {
                let mut line = String::from_utf8_lossy(&std::mem::take(&mut bytes)).into_owned();
                shared.redactor.text(&mut line);
                tracing::debug!(source = name, "{}", line.trim_end());
                let mut lines = lock(&last_words);
                lines.push_back(text::clipped(line.trim(), 300));
                if lines.len() > 12 {
                    lines.pop_front();
                }
            }
        });
        Ok(process)
    }

    async fn failed(&self, what: &str, error: &(dyn std::error::Error + Sync)) -> Failure {
        // Its last words may still be in the pipe.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let mut message = format!(
            "The source `{}` {what}: {}.",
            self.name,
            text::causes(error)
        );
        if let Some(url) = &self.config.url {
            message = message.replace(url.as_str(), &url.origin().ascii_serialization());
        }
        let printed = text::one_line(&lock(&self.last_words).make_contiguous().join(" "));
        if !printed.is_empty() {
            message = format!("{message} It printed: {printed}");
        }
        Failure::upstream(message).retry("The next call starts it again.")
    }

    async fn list(self: Arc<Self>) -> Result<Listing, Failure> {
        let session = match self.open_session() {
            Some(session) => session,
            // Some older servers exit on a method that they do not know, so the handshake is tried first.
            None => Arc::new(match self.connect(ClientLifecycleMode::Initialize).await {
                Ok(session) => session,
                Err(failure) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    self.connect(ClientLifecycleMode::Discover { preferred_versions })
                        .await
                        .map_err(|_| failure)?
                }
            }),
        };
        self.client.changed.store(false, Ordering::Relaxed);
        let tools = match session.list_all_tools_with_max_pages(MAX_PAGES).await {
            Ok(tools) => tools.items,
            Err(error) => {
                *lock(&self.session) = None;
                return Err(self.failed("did not list its tools", &error).await);
            }
        };
        *lock(&self.session) = Some((Arc::clone(&session), Instant::now()));
        let operations = tools
            .into_iter()
            .map(|tool| self.operation(tool, &session))
            .collect();
        Ok(Listing::of_source(
            &self.name,
            "an MCP server".to_owned(),
            operations,
            Vec::new(),
        ))
    }

    fn operation(self: &Arc<Self>, tool: Tool, session: &Arc<Session>) -> Operation {
        // The protocol's defaults: a tool that says nothing may destroy.
        let hints = tool.annotations.clone().unwrap_or_default();
        let effect = match (hints.read_only_hint, hints.destructive_hint) {
            (Some(true), _) => Effect::Read,
            (_, Some(false)) => Effect::Write,
            _ => Effect::Destructive,
        };
        let mut description = tool
            .description
            .as_deref()
            .or(tool.title.as_deref())
            .unwrap_or_default()
            .trim()
            .to_owned();
        self.shared.redactor.text(&mut description);
        let name = tool.name.to_string();
        let mut operation = Operation::new(
            name,
            effect,
            Call {
                tool,
                server: Arc::clone(self),
                session: Arc::clone(session),
            },
        );
        operation.summary = text::clipped(
            &text::one_line(description.split_inclusive(". ").next().unwrap_or_default()),
            200,
        );
        operation.description = description;
        operation
    }
}

impl Source for Server {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing, Failure>> {
        let silent = Failure::upstream(format!(
            "The source `{}` did not answer within {START_TIME:?}.",
            self.name
        ));
        async {
            tokio::time::timeout(START_TIME, self.list())
                .await
                .unwrap_or(Err(silent))
        }
        .boxed()
    }

    fn is_stale(&self) -> bool {
        let Some(session) = self.open_session() else {
            return true;
        };
        let sessionless = session
            .peer_info()
            .is_some_and(|info| !info.protocol_version.has_initialize());
        let aged = lock(&self.session)
            .as_ref()
            .is_some_and(|(_, listed)| listed.elapsed() > SESSIONLESS_LIST_LIFE);
        self.client.changed.load(Ordering::Relaxed) || (sessionless && aged)
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let session = self
                .open_session()
                .ok_or_else(|| Failure::upstream(format!("`{}` has ended.", self.name)))?;
            match session.list_tools(None).await {
                Ok(_) => Ok(()),
                Err(error) => Err(self.failed("did not answer", &error).await),
            }
        })
    }
}

struct Call {
    tool: Tool,
    server: Arc<Server>,
    session: Arc<Session>,
}

impl Handler for Call {
    fn shape(&self) -> Result<Shape, String> {
        let output = self.tool.output_schema.as_deref().cloned().map(Value::from);
        Ok(Shape::standalone(self.tool.schema_as_json_value(), output))
    }

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(async move {
            let mut arguments = request.arguments;
            arguments.values_mut().for_each(schema::untag_bytes);
            let params =
                CallToolRequestParams::new(self.tool.name.clone()).with_arguments(arguments);
            let mut reply = match self.session.call_tool(params).await {
                Ok(result) => read(result, &self.server.shared)?,
                Err(ServiceError::McpError(error)) => {
                    return Err(tool_error(
                        error.message.into(),
                        error.data,
                        &self.server.shared,
                    ));
                }
                Err(error) => {
                    if matches!(
                        error,
                        ServiceError::TransportClosed | ServiceError::TransportSend(_)
                    ) {
                        lock(&self.server.session)
                            .take_if(|(session, _)| Arc::ptr_eq(session, &self.session));
                    }
                    let failure = self.server.failed("ended during the call", &error).await;
                    return Err(if request.repeatable {
                        failure
                    } else {
                        failure.may_have_landed()
                    });
                }
            };
            let mut held = context.buffer();
            held.push(&reply.body, self.server.shared.reply_bytes)?;
            reply.body = held.into();
            if request.whole_response {
                reply.envelope = Some(
                    [
                        ("status".to_owned(), 200.into()),
                        ("headers".to_owned(), Value::Object(Default::default())),
                    ]
                    .into_iter()
                    .collect(),
                );
            }
            Ok(reply)
        })
    }
}

fn read(result: CallToolResult, shared: &Shared) -> Result<Reply, Failure> {
    let texts: Vec<&str> = result
        .content
        .iter()
        .filter_map(|block| Some(block.as_text()?.text.as_str()))
        .collect();
    let text = texts.join("\n");
    if result.is_error == Some(true) {
        let message = if text.is_empty() {
            "The tool failed without a message.".to_owned()
        } else {
            text
        };
        return Err(tool_error(message, result.structured_content, shared));
    }
    match &result.structured_content {
        Some(structured) => Reply::json(structured),
        None if result.content.is_empty() => Reply::json(&()),
        None if texts.len() < result.content.len() => Reply::json(&result.content),
        None => {
            let is_json = text.trim_start().starts_with(['{', '['])
                && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            Ok(Reply::new(
                if is_json { Format::Json } else { Format::Text },
                text,
            ))
        }
    }
}

fn tool_error(mut message: String, body: Option<Value>, shared: &Shared) -> Failure {
    // Before the cut, which could leave the start of a credential that no longer matches.
    shared.redactor.text(&mut message);
    let failure = Failure::new("UPSTREAM_ERROR", text::clipped(&message, 4000))
        .edit("The message is the tool's own.");
    match body.filter(|body| body.to_string().len() <= 64 << 10) {
        Some(body) => failure.with("body", body),
        None => failure,
    }
}
