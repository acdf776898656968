//! The session with one source: started when it is first needed, and again when it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use rmcp::model::{
    ClientConfig, ErrorCode, Implementation, PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    RunningService,
};
use rmcp::transport::IntoTransport;
use rmcp::{ClientHandler, RoleClient, ServiceError};
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, watch};

use super::program::{self, LastWords};
use super::remote::Remote;
use super::sse::SseTransport;
use super::{incoming, streamable};
use crate::config::{self, Shared};
use crate::sign_in::SignIn;
use crate::{Account, Code, Failure, http, text};

const START_TIME: Duration = Duration::from_secs(60);
pub const MAX_PAGES: usize = 1000;

pub type Session = RunningService<RoleClient, Client>;

pub struct Connection {
    pub name: String,
    pub shared: Arc<Shared>,
    pub client: Client,
    config: config::Mcp,
    remote: Option<Remote>,
    last_words: LastWords,
    /// The lock is held while a session starts, so that only one does.
    session: Mutex<Option<Arc<Session>>>,
}

#[derive(Clone)]
pub struct Client {
    /// Whether the tools may have changed since they were listed.
    pub has_changed: Arc<AtomicBool>,
    changes: watch::Sender<()>,
}

impl Client {
    pub fn note_change(&self) {
        self.has_changed.store(true, Ordering::Relaxed);
        self.changes.send_replace(());
    }
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            Default::default(),
            Implementation::new("runcell", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.note_change();
    }
}

pub fn is_open(session: &Session) -> bool {
    !session.is_closed() && !session.is_transport_closed()
}

impl Connection {
    pub fn new(
        name: &str,
        config: config::Mcp,
        shared: Arc<Shared>,
        changes: watch::Sender<()>,
    ) -> Result<Self, Failure> {
        let invalid =
            |problem: &str| Err(Failure::invalid_config(format!("[mcp.{name}]: {problem}.")));
        match (&config.command, &config.url) {
            (Some(_), None) if !config.headers.is_empty() => {
                return invalid("`headers` go with `url`. A program takes `env`");
            }
            (None, Some(_)) if !config.env.is_empty() || !config.args.is_empty() => {
                return invalid("`args` and `env` go with `command`");
            }
            (Some(_), None) if config.auth.is_some() => return invalid("`auth` goes with `url`"),
            (Some(_), Some(_)) | (None, None) => return invalid("give either `command` or `url`"),
            _ => {}
        }
        let headers = http::header_map(&format!("mcp.{name}"), &config.headers, &shared.redactor)?;
        for (name, value) in &config.env {
            shared.redactor.add_named(name, value.expose_secret());
        }
        let auth = config.auth.clone().unwrap_or_default();
        let resource = config
            .url
            .clone()
            .filter(|_| !headers.contains_key(AUTHORIZATION));
        if resource.is_none() && config.auth.is_some() {
            return invalid("give `auth` or an Authorization header, and not both");
        }
        let sign_in = resource.map(|url| SignIn::new(name, url, auth, config.credentials, &shared));
        let account = sign_in.transpose()?.map(|sign_in| sign_in.account(None));
        let remote = config.url.clone().map(|url| Remote {
            url,
            headers,
            account,
            signed_in_as: Arc::default(),
            shared: Arc::clone(&shared),
        });
        Ok(Self {
            name: name.to_owned(),
            client: Client {
                has_changed: Arc::default(),
                changes,
            },
            shared,
            config,
            remote,
            last_words: LastWords::default(),
            session: Mutex::default(),
        })
    }

    pub fn account(&self) -> Option<&Account> {
        self.remote.as_ref()?.account.as_ref()
    }

    /// A connection to the same source that shares nothing with this one.
    pub fn for_account(&self, account: Account) -> Self {
        Self {
            name: self.name.clone(),
            shared: Arc::clone(&self.shared),
            client: Client {
                has_changed: Arc::default(),
                changes: self.client.changes.clone(),
            },
            config: self.config.clone(),
            remote: self.remote.clone().map(|remote| Remote {
                account: Some(account),
                ..remote
            }),
            last_words: LastWords::default(),
            session: Mutex::default(),
        }
    }

    /// An open session, and the tools that it has now.
    pub async fn open(&self) -> Result<(Arc<Session>, Vec<Tool>), Failure> {
        let silent = || {
            Failure::upstream(format!(
                "The source `{}` did not answer within {START_TIME:?}.",
                self.name
            ))
        };
        let mut current = self.session.lock().await;
        let opening = async {
            // A session that cannot list its tools is lost, whichever way the source says so.
            if let Some(session) = current.clone().filter(|session| is_open(session))
                && let Ok(tools) = list_tools(&session).await
            {
                return Ok((session, tools));
            }
            if let Some(lost) = current.take() {
                lost.cancellation_token().cancel();
            }
            let session = Arc::new(self.start().await?);
            match list_tools(&session).await {
                Ok(tools) => Ok((session, tools)),
                Err(ServiceError::McpError(error))
                    if let Some(failure) = incoming::stood_in(&error)
                        && failure.code == Code::SourceNeedsSignIn =>
                {
                    Err(failure)
                }
                Err(error) => Err(self
                    .failed("did not list its tools", &cause_of(&error))
                    .await),
            }
        };
        let opened = tokio::time::timeout(START_TIME, opening)
            .await
            .unwrap_or_else(|_| Err(silent()));
        *current = opened.as_ref().ok().map(|(session, _)| Arc::clone(session));
        opened
    }

    /// Some older servers exit on a method that they do not know, so the handshake is tried first.
    async fn start(&self) -> Result<Session, Failure> {
        let failure = match self.start_as(ClientLifecycleMode::Initialize).await {
            Ok(session) => return Ok(session),
            Err(failure) if failure.code == Code::SourceNeedsSignIn => return Err(failure),
            Err(failure) => failure,
        };
        let explained = self.failed("did not start", &failure.message).await;
        let preferred_versions = vec![ProtocolVersion::LATEST];
        match self
            .start_as(ClientLifecycleMode::Discover { preferred_versions })
            .await
        {
            Err(failure) if failure.code != Code::SourceNeedsSignIn => {}
            outcome => return outcome,
        }
        let may_be_older = matches!(failure.status(), Some(400 | 404 | 405 | 406 | 415 | 501));
        let Some(remote) = self.remote.clone().filter(|_| may_be_older) else {
            return Err(explained);
        };
        let older = async {
            match SseTransport::open(remote.for_new_session()).await? {
                Some(transport) => self
                    .serve(transport, ClientLifecycleMode::Initialize)
                    .await
                    .map(Some),
                None => Ok(None),
            }
        };
        match older.await {
            Ok(session) => session.ok_or(explained),
            Err(failure) if failure.code == Code::SourceNeedsSignIn => Err(failure),
            Err(failure) => Err(self.failed("did not start", &failure.message).await),
        }
    }

    async fn start_as(&self, mode: ClientLifecycleMode) -> Result<Session, Failure> {
        match &self.remote {
            Some(remote) => {
                self.serve(streamable::transport(remote.for_new_session()), mode)
                    .await
            }
            None => {
                self.serve(
                    program::start(&self.name, &self.config, &self.shared, &self.last_words)?,
                    mode,
                )
                .await
            }
        }
    }

    async fn serve<Error, Adapter>(
        &self,
        transport: impl IntoTransport<RoleClient, Error, Adapter>,
        mode: ClientLifecycleMode,
    ) -> Result<Session, Failure>
    where
        Error: std::error::Error + Send + Sync + 'static,
    {
        let session = self
            .client
            .clone()
            .serve_with_lifecycle(transport, mode)
            .await;
        session.map_err(|error| match error {
            ClientInitializeError::JsonRpcError(error)
                if let Some(failure) = incoming::stood_in(&error) =>
            {
                failure
            }
            // The outer error names Rust types.
            ClientInitializeError::TransportError { error, .. } => {
                Failure::upstream(text::causes(&*error.error))
            }
            error => Failure::upstream(text::causes(&error)),
        })
    }

    pub async fn failed(&self, what: &str, cause: &str) -> Failure {
        // Its last words may still be in the pipe.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let mut message = format!(
            "The source `{}` {what}: {}.",
            self.name,
            cause.trim_end_matches('.')
        );
        let printed = self.last_words.text();
        if !printed.is_empty() {
            message = format!("{message} It printed: {printed}");
        }
        Failure::upstream(message).retry("The next call starts it again.")
    }
}

pub fn cause_of(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => error.message.to_string(),
        ServiceError::TransportSend(error) => text::causes(&*error.error),
        error => text::causes(error),
    }
}

async fn list_tools(session: &Session) -> Result<Vec<Tool>, ServiceError> {
    let mut tools = Vec::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let page = match session
            .list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor)))
            .await
        {
            // It has only resources or prompts.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                return Ok(tools);
            }
            page => page?,
        };
        tools.extend(page.tools);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    Err(ServiceError::ListPaginationExceeded {
        max_pages: MAX_PAGES,
    })
}
