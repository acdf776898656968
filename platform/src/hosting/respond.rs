//! Answers a visitor: by a route if one matches, and else with a file.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use runcell_sdk::{Code, Failure, Result};

use super::pages::{self, Navigation, Page};
use super::protect::{add_own, protect};
use super::{api, files, routed};
use crate::backend::Keys;
use crate::data::assets::{self, Asset};
use crate::http::{Host, text_of};
use crate::model::release::File;
use crate::model::route::Target;
use crate::model::rules::{Place, Redirect};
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

pub async fn respond(
    platform: &Arc<Platform>,
    address: &Address<'_>,
    request: Request,
) -> Response {
    let outcome = match platform.site(address.label).await {
        Ok(Some(site)) => {
            let (head, body) = request.into_parts();
            let visitor = Visitor {
                platform,
                site: &site,
                address,
                head,
            };
            visitor.answer(body).await
        }
        Ok(None) => Ok(unowned(bare(StatusCode::NOT_FOUND))),
        Err(failure) => Err(failure),
    };
    outcome.unwrap_or_else(|failure| unowned(failed(address, &failure)))
}

/// For a response that is no site's own.
fn unowned(mut response: Response) -> Response {
    protect(response.headers_mut(), None);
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
    platform: &'a Arc<Platform>,
    site: &'a Arc<Site>,
    address: &'a Address<'a>,
    head: Parts,
}

impl<'a> Visitor<'a> {
    fn reads(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    fn navigation(&self) -> Navigation {
        let header = |name| text_of(&self.head.headers, name).unwrap_or_default();
        match self.reads() {
            true if header("sec-fetch-mode") == "navigate" => Navigation::Certain,
            true if header("accept").contains("text/html") => Navigation::Likely,
            _ => Navigation::None,
        }
    }

    fn place<'b>(&'b self, path: &'b str) -> Place<'b> {
        Place {
            host: &self.address.host.name,
            path,
            query: self.head.uri.query().unwrap_or_default(),
        }
    }

    fn route(&self, path: &str) -> Option<&'a Target> {
        let mut routes = self
            .site
            .release
            .routes
            .iter()
            .filter(|route| route.matches(path));
        routes
            .find(|route| route.allows(self.head.method.as_str()))
            .filter(|route| !(route.takes_every_path() && self.has_file(path)))
            .map(|route| &route.target)
    }

    fn has_file(&self, path: &str) -> bool {
        let release = &self.site.release;
        let is_page =
            || pages::find(release, path).is_some() || pages::canonical(release, path).is_some();
        self.reads() && (path.starts_with(assets::PREFIX) || is_page())
    }

    /// A route or a file of the site's own keeps its path, for a request that has no key.
    fn is_for_the_api(&self, path: &str) -> bool {
        let is_free = || self.route(path).is_none() && !self.has_file(path);
        api::has_path(self.head.uri.path()) && (api::has_key(&self.head.headers) || is_free())
    }

    fn origin(&self) -> String {
        format!("{}{}", self.address.scheme, self.address.host.authority)
    }

    fn config(&self, path: &str) -> Option<Response> {
        let is_offered =
            path.starts_with("/_run402/") && self.reads() && self.site.release.publishes_key();
        is_offered.then(|| api::config(self.platform, self.site, &self.origin(), path))?
    }

    fn protected(&self, mut response: Response) -> Response {
        protect(response.headers_mut(), Some(&self.site.release));
        response
    }

    async fn answer(self, body: Body) -> Result<Response> {
        let Some(path) = plain_path(self.head.uri.path()) else {
            return Ok(self.protected(bare(StatusCode::BAD_REQUEST)));
        };
        let site = self.site;
        if self.is_for_the_api(&path) {
            let request = Request::from_parts(self.head, body);
            let mut response = Box::pin(api::answer(self.platform, Keys::Of(site), request)).await;
            protect(response.headers_mut(), Some(&site.release));
            return Ok(response);
        }
        if let Some(config) = self.config(&path) {
            return Ok(self.protected(config));
        }
        match self.route(&path) {
            Some(Target::Function { name }) => return Box::pin(self.call(name, body)).await,
            Some(Target::Static { file }) if let Some(served) = site.release.file(file) => {
                let page = Page {
                    file: served.file,
                    class: served.cache_class(&path),
                    status: StatusCode::OK,
                    asset: None,
                };
                return self.own_page(page, &path).await;
            }
            _ => {}
        }
        if let Some(key) = path.strip_prefix(assets::PREFIX).filter(|_| self.reads()) {
            return Ok(self.protected(Box::pin(self.asset(key.to_owned())).await?));
        }
        let found = match pages::find(&site.release, &path) {
            None => pages::retired(self.platform, site, &path).await?,
            found => found,
        };
        let canonical = found
            .is_none()
            .then(|| pages::canonical(&site.release, &path))
            .flatten();
        let has_file = found.is_some() || canonical.is_some();
        let rule = site.rules.redirects.find(&self.place(&path), has_file);
        if let Some(rule) = rule.or_else(|| self.bar(found.as_ref()?.asset?, &path)) {
            return Box::pin(self.follow(rule, &path, body)).await;
        }
        match found {
            Some(page) if self.reads() => self.own_page(page, &path).await,
            _ if let Some(refusal) = self.wrong_method(&path, found.is_some()) => {
                Ok(self.protected(refusal))
            }
            _ if let Some(path) = canonical.filter(|_| self.reads()) => {
                let query = self.head.uri.query().map(|query| format!("?{query}"));
                let target = encode_path(&path) + &query.unwrap_or_default();
                Ok(self.protected(with(
                    bare(StatusCode::TEMPORARY_REDIRECT),
                    header::LOCATION,
                    &target,
                )))
            }
            _ => {
                let page = pages::fallback(&site.release, &path, self.navigation());
                Box::pin(self.stand_in(page, &path)).await
            }
        }
    }

    /// The rule that refuses a file by its own name, when `path` is another way to it.
    fn bar(&self, asset: &str, path: &str) -> Option<Redirect> {
        let own = (path[1..] != *asset).then(|| format!("/{asset}"))?;
        let rule = self.site.rules.redirects.find(&self.place(&own), true)?;
        rule.status.is_client_error().then_some(rule)
    }

    /// Does what a line of `_redirects` says.
    async fn follow(
        self,
        Redirect { status, target }: Redirect,
        path: &str,
        body: Body,
    ) -> Result<Response> {
        if status.is_redirection() {
            return Ok(self.protected(with(bare(status), header::LOCATION, &target)));
        }
        let release = &self.site.release;
        let target = target
            .split(['?', '#'])
            .next()
            .and_then(plain_path)
            .unwrap_or_default();
        if let Some(Target::Function { name }) = self.route(&target) {
            return self.call(name, body).await;
        }
        let page =
            pages::find(release, &target).or_else(|| pages::find(release, &format!("{target}/")));
        match page {
            None if !status.is_success() => Ok(self.protected(bare(status))),
            None => {
                let page = pages::fallback(release, path, Navigation::None);
                self.stand_in(page, path).await
            }
            Some(page) => {
                self.stand_in(Some(Page::stand_in(page.file, status)), path)
                    .await
            }
        }
    }

    /// `None` unless the path takes other methods.
    fn wrong_method(&self, path: &str, has_file: bool) -> Option<Response> {
        let routes = self
            .site
            .release
            .routes
            .iter()
            .filter(|route| route.matches(path));
        let mut allowed = BTreeSet::from_iter(routes.flat_map(|route| route.allowed()));
        if has_file {
            allowed.extend(["GET", "HEAD"]);
        }
        let allowed = Some(Vec::from_iter(allowed).join(", ")).filter(|list| !list.is_empty())?;
        Some(with(
            bare(StatusCode::METHOD_NOT_ALLOWED),
            header::ALLOW,
            &allowed,
        ))
    }

    async fn own_page(&self, page: Page<'_>, path: &str) -> Result<Response> {
        let mut response = self.protected(self.send(page.file, page.class).await?);
        add_own(
            response.headers_mut(),
            &self.site.rules.headers,
            &self.place(path),
            true,
        );
        Ok(response)
    }

    /// Answers for a path that has no file of its own.
    async fn stand_in(mut self, page: Option<Page<'_>>, path: &str) -> Result<Response> {
        let Some(Page {
            file,
            class,
            status,
            ..
        }) = page.filter(|_| self.reads())
        else {
            return Ok(self.protected(bare(StatusCode::NOT_FOUND)));
        };
        if !status.is_success() {
            self.head.headers.remove(header::RANGE);
            self.head.headers.remove(header::IF_NONE_MATCH);
        }
        let mut response = self.protected(self.send(file, class).await?);
        if !status.is_success() {
            *response.status_mut() = status;
        }
        add_own(
            response.headers_mut(),
            &self.site.rules.headers,
            &self.place(path),
            false,
        );
        Ok(response)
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
        let navigates = self.navigation() != Navigation::None;
        let origin = self.origin();
        let request = Request::from_parts(self.head, body);
        let mut response =
            routed::call(self.platform, self.site, name, &origin, navigates, request).await?;
        protect(response.headers_mut(), Some(&self.site.release));
        Ok(response)
    }
}
