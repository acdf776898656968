//! Waits on this machine for a browser to come back from signing in.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use runcell_platform::http;
use runcell_sdk::{Call, Code, Consent, Context, Failure, Gate, Result};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{BEGIN, Changed, FINISH};

/// A client's registration names its port, so the same one is used while it is free.
const USUAL_PORT: u16 = 38417;
const PATH: &str = "/callback";

/// A sign-in that has begun.
pub struct Waiting {
    source: String,
    pub consent: Consent,
    listener: TcpListener,
}

/// The address that a browser asked for, and where to send the text of its page.
type Arrival = (String, oneshot::Sender<String>);

impl Waiting {
    /// `context` is a person's.
    pub async fn begin(
        gate: &Gate,
        context: &Arc<Context>,
        source: &str,
        port: Option<u16>,
    ) -> Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match bind(port.unwrap_or(USUAL_PORT)).await {
            Err(_) if port.is_none() => bind(0).await,
            bound => bound,
        };
        let listener = listener.map_err(|error| {
            Failure::invalid_request(format!("The port cannot be used: {error}."))
        })?;
        let redirect_url = format!("http://{}{PATH}", listener.local_addr()?);
        let call = Call::to(BEGIN)
            .with("source", source)
            .with("redirect_url", redirect_url);
        Ok(Self {
            source: source.to_owned(),
            consent: gate.request(context, call).await?,
            listener,
        })
    }

    /// Takes the address from the browser, or from `pasted`. `context` makes a person's.
    pub async fn finish(
        self,
        gate: &Gate,
        context: impl Fn() -> Arc<Context>,
        pasted: impl Future<Output = Option<String>>,
    ) -> Result<Changed> {
        let (arrive, mut arrivals) = mpsc::channel(1);
        let stop = CancellationToken::new();
        let server = http::serve(
            self.listener,
            move |local, request| answer(arrive.clone(), local, request),
            stop.clone(),
        );
        let finish = async {
            let _stop = stop.drop_guard();
            let (address, page) = tokio::select! {
                Some(arrival) = arrivals.recv() => arrival,
                Some(address) = pasted => (address, oneshot::channel().0),
                () = tokio::time::sleep(Consent::LIFE.unsigned_abs()) => return Err(abandoned()),
            };
            drop(arrivals);
            let call = Call::to(FINISH)
                .with("source", &self.source)
                .with("ticket", &self.consent.ticket)
                .with("address", address);
            let outcome = gate.request(&context(), call).await;
            let _ = page.send(match &outcome {
                Ok(_) => format!(
                    "runcell is signed in to {}. You can close this tab.",
                    self.source
                ),
                Err(failure) => failure.message.clone(),
            });
            outcome
        };
        tokio::join!(server, finish).1
    }
}

fn abandoned() -> Failure {
    Failure::new(
        Code::SignInFailed,
        "Nobody signed in within ten minutes, and nothing was stored.",
    )
    .retry("Start again.")
}

async fn answer(
    arrive: mpsc::Sender<Arrival>,
    local: std::net::SocketAddr,
    request: Request,
) -> axum::response::Response {
    if request.uri().path() != PATH || request.uri().query().is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let (page, text) = oneshot::channel();
    let _ = arrive
        .send((format!("http://{local}{}", request.uri()), page))
        .await;
    text.await
        .unwrap_or_else(|_| "This sign-in is over.".to_owned())
        .into_response()
}
