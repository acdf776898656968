//! Answers a visitor: by a route if one matches, and else with a file.

use std::collections::BTreeSet;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use runcell_runtime::limits::HTTP_BODY_BYTES;
use runcell_sdk::{Code, Failure, Result};
use unicode_normalization::UnicodeNormalization;

use super::{files, locale};
use crate::data::assets::{self, Asset};
use crate::functions::{self, Visit};
use crate::http::{Host, read_body, text_of};
use crate::model::release::{File, Release, Served};
use crate::model::route::Target;
use crate::model::spec::{CacheClass, Visibility};
use crate::model::{Origins, encode_path};
use crate::platform::{Platform, Site};

/// A site, as a visitor named it.
pub struct Address<'a> {
    label: &'a str,
    scheme: &'a str,
    host: &'a Host,
}

impl<'a> Address<'a> {
    /// `None` if the host is no site's. `public` is where sites answer, beside `*.localhost`.
    pub fn of(host: &'a Host, public: Option<&'a Origins>) -> Option<Self> {
        let public = public.and_then(|sites| Some((sites.label(&host.name)?, sites.scheme())));
        let local = || Some((Origins::local_label(&host.name)?, "http://"));
        let (label, scheme) = public.or_else(local)?;
        Some(Self {
            label,
            scheme,
            host,
        })
    }
}

fn bare(status: StatusCode) -> Response {
    (status, format!("{status}\n")).into_response()
}

fn with(mut response: Response, name: HeaderName, value: &str) -> Response {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(name, value);
    }
    response
}

pub async fn respond(platform: &Platform, address: &Address<'_>, request: Request) -> Response {
    let (site, outcome) = match platform.site(address.label).await {
        Ok(Some(site)) => {
            let (head, body) = request.into_parts();
            let visitor = Visitor {
                platform,
                site: &site,
                address,
                head,
            };
            let outcome = visitor.answer(body).await;
            (outcome.is_ok().then_some(site), outcome)
        }
        Ok(None) => (None, Ok(bare(StatusCode::NOT_FOUND))),
        Err(failure) => (None, Err(failure)),
    };
    let mut response = outcome.unwrap_or_else(|failure| failed(address, &failure));
    protect(
        response.headers_mut(),
        site.as_ref().map(|site| &*site.release),
    );
    response
}

/// A visitor learns only that it failed. The cause is in the function's log, or in ours.
fn failed(address: &Address<'_>, failure: &Failure) -> Response {
    if failure.code == Code::InternalError {
        tracing::error!("{}: {failure}", address.label);
    }
    let status = failure.code.status();
    match failure.details.get("request_id").and_then(|id| id.as_str()) {
        Some(id) => (status, format!("{status}\nRequest {id}\n")).into_response(),
        None => bare(status),
    }
}

fn protect(headers: &mut HeaderMap, release: Option<&Release>) {
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    let ancestors = if release.is_some_and(|release| release.framed_by_localhost) {
        "frame-ancestors http://localhost:* http://127.0.0.1:*"
    } else {
        headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
        "frame-ancestors 'none'"
    };
    // Added beside any policy of a function's own, and a browser enforces both.
    headers.append(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static(ancestors),
    );
    if release.is_some_and(|release| release.noindex) {
        headers.insert("x-robots-tag", HeaderValue::from_static("noindex"));
    }
}

/// The decoded path, unless it is one that a function would read as another.
fn plain_path(path: &str) -> Option<String> {
    let path = percent_encoding::percent_decode_str(path)
        .decode_utf8()
        .ok()?;
    let has_dots = path.split('/').any(|step| matches!(step, "." | ".."));
    let is_plain = path.starts_with('/') && !path.contains(['\\', '\0']) && !has_dots;
    is_plain.then(|| path.into_owned())
}

struct Visitor<'a> {
    platform: &'a Platform,
    site: &'a Site,
    address: &'a Address<'a>,
    head: Parts,
}

impl Visitor<'_> {
    fn reads(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    fn navigates(&self) -> bool {
        let header = |name| text_of(&self.head.headers, name).unwrap_or_default();
        self.reads()
            && (header("sec-fetch-mode") == "navigate" || header("accept").contains("text/html"))
    }

    async fn answer(self, body: Body) -> Result<Response> {
        let Some(path) = plain_path(self.head.uri.path()) else {
            return Ok(bare(StatusCode::BAD_REQUEST));
        };
        let release = &self.site.release;
        let mut routes = release.routes.iter().filter(|route| route.matches(&path));
        let route = routes.find(|route| route.allows(self.head.method.as_str()));
        match route.map(|route| &route.target) {
            Some(Target::Function { name }) => Box::pin(self.call(name, body)).await,
            Some(Target::Static { file }) if let Some(served) = release.file(file) => {
                self.serve(served, &path).await
            }
            _ => self.unrouted(&path).await,
        }
    }

    async fn unrouted(&self, path: &str) -> Result<Response> {
        let release = &self.site.release;
        if let Some(key) = path.strip_prefix(assets::PREFIX).filter(|_| self.reads()) {
            return Box::pin(self.asset(key.to_owned())).await;
        }
        // macOS and browsers may spell one accented name in different ways.
        let found = release
            .direct(path)
            .or_else(|| release.direct(&String::from_iter(path.nfc())))
            .or_else(|| release.direct(&String::from_iter(path.nfd())));
        let mut allowed = BTreeSet::new();
        match found {
            Some(served) if self.reads() => return self.serve(served, path).await,
            Some(_) => allowed.extend(["GET", "HEAD"]),
            None => {}
        }
        let routes = release.routes.iter().filter(|route| route.matches(path));
        allowed.extend(routes.flat_map(|route| route.allowed()));
        if !allowed.is_empty() {
            let allowed = Vec::from_iter(allowed).join(", ");
            return Ok(with(
                bare(StatusCode::METHOD_NOT_ALLOWED),
                header::ALLOW,
                &allowed,
            ));
        }
        if self.reads() && !path.ends_with('/') && release.direct(&format!("{path}/")).is_some() {
            let query = self.head.uri.query().map(|query| format!("?{query}"));
            let folder = format!("{}/{}", encode_path(path), query.unwrap_or_default());
            return Ok(with(
                bare(StatusCode::TEMPORARY_REDIRECT),
                header::LOCATION,
                &folder,
            ));
        }
        // A single-page app has its own routes.
        let has_extension = path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('.'));
        let is_page = self.navigates() && release.public_paths.is_none() && !has_extension;
        match release.file("index.html").filter(|_| is_page) {
            Some(index) => self.serve(index, path).await,
            None => Ok(bare(StatusCode::NOT_FOUND)),
        }
    }

    async fn serve(&self, served: Served<'_>, path: &str) -> Result<Response> {
        self.send(served.file, served.cache_class(path)).await
    }

    async fn send(&self, file: &File, class: CacheClass) -> Result<Response> {
        files::serve(
            self.platform,
            &self.site.project.id,
            file,
            class,
            &self.head,
        )
        .await
    }

    async fn asset(&self, key: String) -> Result<Response> {
        let found = self
            .platform
            .read(&self.site.project.id, move |db, project| {
                assets::find(db, project, &key)
            });
        let version = self
            .head
            .uri
            .query()
            .filter(|query| query.starts_with("v="));
        let is_served = |asset: &Asset| {
            asset.visibility == Visibility::Public
                && version.is_none_or(|version| version == asset.version())
        };
        let Some(asset) = found.await?.filter(is_served) else {
            return Ok(bare(StatusCode::NOT_FOUND));
        };
        let class = match version {
            Some(_) => CacheClass::ImmutableVersioned,
            None => CacheClass::RevalidatingAsset,
        };
        let file = File {
            sha256: asset.sha256,
            size: asset.size_bytes,
            content_type: asset.content_type,
        };
        let response = self.send(&file, class).await?;
        // An asset may be a visitor's upload, which must not run scripts as the site.
        Ok(match file.content_type.as_str() {
            "application/pdf" => response,
            _ => with(response, header::CONTENT_SECURITY_POLICY, "sandbox"),
        })
    }

    async fn call(self, name: &str, body: Body) -> Result<Response> {
        let release = &self.site.release;
        let is_elsewhere = |path: &&String| self.navigates() && *path != self.head.uri.path();
        let sign_in = release.sign_in_path.as_ref().filter(is_elsewhere);
        let takes_gzip = files::takes_gzip(&self.head.headers);
        let mut vouched = Vec::new();
        if let Some(i18n) = &release.i18n {
            vouched.push((
                "x-run402-locale",
                locale::negotiate(i18n, &self.head.headers),
            ));
            vouched.push(("x-run402-default-locale", i18n.default_locale.clone()));
        }
        let target = self
            .head
            .uri
            .path_and_query()
            .map_or("/", |target| target.as_str());
        let url = format!(
            "{}{}{target}",
            self.address.scheme, self.address.host.authority
        );
        let request = Request::from_parts(self.head, read_body(body, HTTP_BODY_BYTES).await?);
        let visit = Visit {
            name,
            url,
            request,
            vouched,
        };
        let (mut head, mut body) = functions::invoke(self.platform, self.site, visit)
            .await?
            .into_parts();
        if let Some(path) = sign_in.filter(|_| head.status == StatusCode::UNAUTHORIZED) {
            return Ok(with(bare(StatusCode::SEE_OTHER), header::LOCATION, path));
        }
        let headers = &mut head.headers;
        headers
            .entry(header::CACHE_CONTROL)
            .or_insert(HeaderValue::from_static("private, no-store"));
        let media = text_of(headers, "content-type").unwrap_or_default();
        let is_plain =
            head.status == StatusCode::OK && !headers.contains_key(header::CONTENT_ENCODING);
        if is_plain && files::compresses(media, body.len() as u64) {
            headers.append(header::VARY, HeaderValue::from_static("accept-encoding"));
            if takes_gzip {
                body = files::gzip(body).await?;
                headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            }
        }
        Ok(Response::from_parts(head, body.into()))
    }
}
