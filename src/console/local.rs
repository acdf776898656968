//! `runcell console`: the page on loopback, for whoever opens its one-time link.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{get, post};
use headers::authorization::Bearer;
use headers::{Authorization, HeaderMapExt};
use runcell_platform::http::{self, Host, text_of};
use runcell_sdk::{Caller, Code, Failure, Result, lock};
use runcell_store::id::{random, sha256};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Answer, PATH, SESSION_PATH, SIGN_IN_PATH, answer_with, arguments};
use crate::agent::{Agent, CALL_TIME, Session};
use crate::sign_in::callback::Waiting;

const LINK_LIFE: Duration = Duration::from_mins(10);

pub struct Console {
    agent: Arc<Agent>,
    person: Arc<Caller>,
    address: SocketAddr,
    /// The hash of the code in the link that has not been used, and when it was made.
    link: Mutex<Option<(String, Instant)>>,
    /// The hashes of their tokens. They end with this process.
    sessions: Mutex<Vec<String>>,
    /// The sign-in to a source that waits for its browser, and so has the callback's port.
    signing_in: tokio::sync::Mutex<Option<JoinHandle<()>>>,
}

#[derive(Serialize)]
struct Opened {
    token: String,
}

fn new_secret() -> String {
    hex::encode(random::<32>())
}

fn bearer_hash(request: &Request) -> Option<String> {
    let bearer = request.headers().typed_get::<Authorization<Bearer>>()?;
    Some(sha256(bearer.token()))
}

fn signed_out(message: &str) -> Failure {
    Failure::new(Code::Unauthenticated, message).run("runcell console", "It prints a new link.")
}

impl Console {
    /// Listens on `usual`, or on another port if that is taken.
    pub async fn bind(
        agent: Arc<Agent>,
        person: Caller,
        usual: SocketAddr,
    ) -> Result<(Arc<Self>, TcpListener)> {
        let listener = match TcpListener::bind(usual).await {
            Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            Ok(listener) => listener,
        };
        let console = Self {
            agent,
            person: Arc::new(person),
            address: listener.local_addr()?,
            link: Mutex::default(),
            sessions: Mutex::default(),
            signing_in: tokio::sync::Mutex::default(),
        };
        Ok((Arc::new(console), listener))
    }

    /// It signs in once, and takes the place of the link before it.
    pub fn new_link(&self) -> String {
        let code = new_secret();
        *lock(&self.link) = Some((sha256(&code), Instant::now()));
        format!("http://{}{PATH}#code={code}", self.address)
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let router = super::api(&self.agent)
            .route(SIGN_IN_PATH, post(begin_sign_in))
            .layer(from_fn_with_state(Arc::clone(&self), identify))
            .route(SESSION_PATH, post(open_session))
            .merge(super::page())
            .route("/", get(async || Redirect::to(PATH)));
        let router: Router = router
            .layer(from_fn_with_state(Arc::clone(&self), check_place))
            .with_state(self);
        let answer = move |_, request| {
            let answering = router.clone().oneshot(request);
            async { answering.await.unwrap_or_else(|never| match never {}) }
        };
        http::serve(listener, answer, stop).await;
    }
}

/// Refuses a page of another origin, and a name that someone has pointed at this address.
async fn check_place(State(console): State<Arc<Console>>, request: Request, next: Next) -> Answer {
    let own = console.address.to_string();
    let origin = text_of(request.headers(), "origin");
    let is_own_page = origin.is_none_or(|origin| origin.strip_prefix("http://") == Some(&own));
    if Host::of(request.headers()).authority != own || !is_own_page {
        return Err(Failure::new(
            Code::Forbidden,
            format!("The console answers only at http://{own}."),
        )
        .into());
    }
    Ok(next.run(request).await)
}

async fn identify(State(console): State<Arc<Console>>, mut request: Request, next: Next) -> Answer {
    if !bearer_hash(&request).is_some_and(|hash| lock(&console.sessions).contains(&hash)) {
        return Err(signed_out("This browser is not signed in.").into());
    }
    request.extensions_mut().insert(Arc::clone(&console.person));
    Ok(next.run(request).await)
}

async fn open_session(State(console): State<Arc<Console>>, request: Request) -> Answer {
    let given = bearer_hash(&request);
    let link = lock(&console.link).take_if(|(hash, _)| Some(&*hash) == given.as_ref());
    if link.is_none_or(|(_, made)| made.elapsed() > LINK_LIFE) {
        return Err(signed_out("That link has been used, or has expired.").into());
    }
    let token = new_secret();
    lock(&console.sessions).push(sha256(&token));
    answer_with(&Opened { token })
}

/// The browser comes back where it does for `runcell connect`, which is the address that a client
/// of the user's own is registered with.
async fn begin_sign_in(State(console): State<Arc<Console>>, request: Request) -> Answer {
    #[derive(Serialize)]
    struct Begun {
        url: String,
    }
    let arguments = arguments(request).await?;
    let source = arguments.get("source").and_then(|name| name.as_str());
    let mut signing_in = console.signing_in.lock().await;
    if let Some(earlier) = signing_in.take() {
        earlier.abort();
        let _ = earlier.await;
    }
    let gate = Arc::clone(&console.agent.gate);
    let session = Session::new(Arc::clone(&console.person));
    let waiting = Waiting::begin(
        &gate,
        &session.context(CALL_TIME),
        source.unwrap_or_default(),
        None,
    )
    .await?;
    let url = waiting.consent.url.clone();
    *signing_in = Some(tokio::spawn(async move {
        // The browser is told how it went.
        let _ = waiting
            .finish(&gate, || session.context(CALL_TIME), async { None })
            .await;
    }));
    answer_with(&Begun { url })
}
