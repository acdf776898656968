//! The API as a project's own functions have it. `@run402/functions` calls it with `fetch`, and the
//! request never leaves this process.

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use runcell_sdk::{Call, Context, Failure, Result, json};
use serde_json::{Map, Value};
use url::Url;

use super::{Area, Keys};
use crate::http::{Refusal, json_response, text_of};
use crate::platform::{Platform, Site};
use crate::sandbox::OwnApi;

/// What `RUN402_API_BASE` is. A page cannot use it, and has its own origin for that.
const HOST: &str = "api.runcell.internal";

pub struct Inside<'a> {
    pub platform: &'a Platform,
    pub site: &'a Arc<Site>,
}

/// The variables that the package reads. The service key is not the project's: a function could give
/// that away, and it deploys and sets secrets.
pub fn environment(platform: &Platform, site: &Site) -> [(&'static str, String); 3] {
    [
        ("RUN402_API_BASE", format!("http://{HOST}")),
        ("RUN402_ANON_KEY", platform.anon_key(&site.project)),
        ("RUN402_SERVICE_KEY", platform.function_key(&site.project)),
    ]
}

impl Inside<'_> {
    /// `adminDb().sql`, which is `r.sql` with the right to write.
    async fn sql(&self, context: &Arc<Context>, request: Request<Bytes>) -> Result<Response> {
        let is_json =
            text_of(request.headers(), "content-type").is_some_and(|media| media.contains("json"));
        let arguments: Map<String, Value> = match is_json {
            true => json::parse_arguments(request.body())?,
            false => {
                Map::from_iter([("sql".into(), String::from_utf8_lossy(request.body()).into())])
            }
        };
        let call = Call::named("projects.sql", arguments).with("allow_write", true);
        let reply = self
            .platform
            .sandbox()
            .gate
            .get()?
            .call(context, call)
            .await?;
        Ok(json_response(StatusCode::OK, reply.into_json()))
    }
}

#[async_trait]
impl OwnApi for Inside<'_> {
    fn is_at(&self, url: &Url) -> bool {
        url.host_str() == Some(HOST)
    }

    async fn answer(&self, context: &Arc<Context>, request: Request<Bytes>) -> Response {
        let uri = request.uri().clone();
        let path = uri.path();
        if let Some(area) = Area::of(path) {
            return area
                .answer(
                    self.platform,
                    Keys::Inside(self.site),
                    request.map(Body::from),
                )
                .await;
        }
        let outcome = match path == format!("/projects/v1/admin/{}/sql", self.site.project.id) {
            true => self.sql(context, request).await,
            false => Err(unknown(path)),
        };
        outcome.map_err(Refusal::from).into_response()
    }
}

fn unknown(path: &str) -> Failure {
    let message = format!(
        "A function cannot call {}. Of @run402/functions, runcell has db, adminDb and auth.",
        runcell_sdk::text::clipped(path, 200)
    );
    Failure::new(runcell_sdk::Code::UnsupportedFeature, message).edit("For files, use r.assets.")
}
