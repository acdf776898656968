//! Answers a visitor: by a route if one matches, and else with a file.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, Response, StatusCode, header};
use runcell_runtime::limits::HTTP_BODY_BYTES;
use runcell_sdk::Code;
use unicode_normalization::UnicodeNormalization;

use super::{Site, encode_path, files, locale};
use crate::Result;
use crate::app::App;
use crate::platform::assets::{self, Asset, Visibility};
use crate::platform::release::{CacheClass, File, Served, Target};
use crate::platform::{Platform, functions};
use crate::wire::{read_body, status_of, text_of};

fn plain(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Body::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    response
}

fn bare(status: StatusCode) -> Response<Body> {
    plain(status, format!("{status}\n"))
}

fn with(mut response: Response<Body>, name: header::HeaderName, value: &str) -> Response<Body> {
    response
        .headers_mut()
        .extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    response
}

/// `origin` is the one that the visitor used.
pub async fn respond(
    app: &Arc<App>,
    label: &str,
    origin: &str,
    request: Request<Body>,
) -> Response<Body> {
    let answer = async {
        let platform = app.platform().await?;
        let Some(site) = platform.site(label).await? else {
            return Ok((bare(StatusCode::NOT_FOUND), None));
        };
        Ok::<_, crate::Failure>((
            route(app, platform, &site, origin, request).await?,
            Some(site),
        ))
    };
    // A visitor learns only that it failed. The cause is in the function's log, or in ours.
    let (mut response, site) = answer.await.unwrap_or_else(|failure| {
        if failure.code == Code::InternalError {
            tracing::error!("{label}: {failure}");
        }
        let status = status_of(&failure);
        let request = failure
            .details
            .get("request_id")
            .and_then(|id| id.as_str())
            .map(|id| format!("Request {id}\n"));
        (
            plain(status, format!("{status}\n{}", request.unwrap_or_default())),
            None,
        )
    });
    let headers = response.headers_mut();
    let state = site.as_ref().map(|site| &site.state);
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    // Added beside any policy of a function's own, and a browser enforces both.
    if state.is_some_and(|state| state.framed_by_localhost) {
        headers.append(
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static("frame-ancestors http://localhost:* http://127.0.0.1:*"),
        );
    } else {
        headers.append(
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static("frame-ancestors 'none'"),
        );
        headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    }
    if state.is_some_and(|state| state.noindex) {
        headers.insert("x-robots-tag", HeaderValue::from_static("noindex"));
    }
    response
}

fn is_navigation(head: &Parts) -> bool {
    let wants_page =
        || text_of(&head.headers, "accept").is_some_and(|accept| accept.contains("text/html"));
    matches!(head.method, Method::GET | Method::HEAD)
        && (text_of(&head.headers, "sec-fetch-mode") == Some("navigate") || wants_page())
}

async fn route(
    app: &Arc<App>,
    platform: &Platform,
    site: &Site,
    origin: &str,
    request: Request<Body>,
) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let state = &site.state;
    let Ok(path) = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8() else {
        return Ok(bare(StatusCode::BAD_REQUEST));
    };
    // A function would resolve the dots, and see another path than the one that was routed.
    if !path.starts_with('/')
        || path.contains(['\\', '\0'])
        || path.split('/').any(|step| matches!(step, "." | ".."))
    {
        return Ok(bare(StatusCode::BAD_REQUEST));
    }
    let serve = async |served: Served<'_>| {
        files::serve(
            platform,
            &site.project.id,
            served.file,
            served.cache_class(&path),
            &head,
        )
        .await
    };

    let matching = || state.routes.iter().filter(|route| route.matches(&path));
    match matching()
        .find(|route| route.allows(head.method.as_str()))
        .map(|route| &route.target)
    {
        Some(Target::Function { name }) => {
            let name = name.clone();
            return call(app, site, &name, origin, head, body).await;
        }
        Some(Target::Static { file }) => {
            if let Some(served) = state.file(file) {
                return serve(served).await;
            }
        }
        None => {}
    }
    let reads = matches!(head.method, Method::GET | Method::HEAD);
    if let Some(key) = path.strip_prefix(assets::PREFIX).filter(|_| reads) {
        return asset(platform, site, key.to_owned(), &head).await;
    }
    // macOS and browsers may spell one accented name in different ways.
    let respelled = || {
        [path.nfc().collect::<String>(), path.nfd().collect()]
            .into_iter()
            .find_map(|path| state.direct(&path))
    };
    let found = state.direct(&path).or_else(respelled);
    let mut allowed: Vec<_> = matching().flat_map(|route| route.allowed()).collect();
    match found {
        Some(served) if reads => return serve(served).await,
        Some(_) => allowed.extend(["GET", "HEAD"]),
        None => {}
    }
    if !allowed.is_empty() {
        allowed.sort_unstable();
        allowed.dedup();
        return Ok(with(
            bare(StatusCode::METHOD_NOT_ALLOWED),
            header::ALLOW,
            &allowed.join(", "),
        ));
    }
    if reads && !path.ends_with('/') && state.direct(&format!("{path}/")).is_some() {
        let query = head
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        return Ok(with(
            bare(StatusCode::TEMPORARY_REDIRECT),
            header::LOCATION,
            &format!("{}/{query}", encode_path(&path)),
        ));
    }
    // A single-page app has its own routes.
    let is_page = is_navigation(&head)
        && state.public_paths.is_none()
        && !path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('.'));
    match state.file("index.html").filter(|_| is_page) {
        Some(index) => serve(index).await,
        None => Ok(bare(StatusCode::NOT_FOUND)),
    }
}

async fn asset(
    platform: &Platform,
    site: &Site,
    key: String,
    head: &Parts,
) -> Result<Response<Body>> {
    let project = site.project.id.clone();
    let asset = platform
        .store
        .run(move |db| Asset::load(db, &project, &key))
        .await?;
    let version = head.uri.query().filter(|query| query.starts_with("v="));
    let Some(asset) = asset.filter(|asset| {
        asset.visibility == Visibility::Public
            && version.is_none_or(|version| version == asset.version())
    }) else {
        return Ok(bare(StatusCode::NOT_FOUND));
    };
    let class = if version.is_some() {
        CacheClass::ImmutableVersioned
    } else {
        CacheClass::RevalidatingAsset
    };
    let file = File {
        sha256: asset.sha256,
        size: asset.size_bytes,
        content_type: asset.content_type,
    };
    let response = files::serve(platform, &site.project.id, &file, class, head).await?;
    // An asset may be a visitor's upload, which must not run scripts as the site.
    Ok(if file.content_type == "application/pdf" {
        response
    } else {
        with(response, header::CONTENT_SECURITY_POLICY, "sandbox")
    })
}

async fn call(
    app: &Arc<App>,
    site: &Site,
    name: &str,
    origin: &str,
    head: Parts,
    body: Body,
) -> Result<Response<Body>> {
    let target = head
        .uri
        .path_and_query()
        .map_or("/", |target| target.as_str())
        .to_owned();
    let sign_in = site
        .state
        .sign_in_path
        .as_ref()
        .filter(|path| is_navigation(&head) && *path != head.uri.path());
    let takes_gzip = files::takes_gzip(&head);
    let ours = site.state.i18n.iter().flat_map(|i18n| {
        [
            ("x-run402-locale", locale::negotiate(i18n, &head.headers)),
            ("x-run402-default-locale", i18n.default_locale.clone()),
        ]
    });
    let ours = ours.collect();
    let body = read_body(body, HTTP_BODY_BYTES).await?;
    let (mut head, mut body) = functions::invoke(
        app,
        site,
        name,
        format!("{origin}{target}"),
        Request::from_parts(head, body),
        ours,
    )
    .await?
    .into_parts();
    if let Some(path) = sign_in.filter(|_| head.status == StatusCode::UNAUTHORIZED) {
        return Ok(with(bare(StatusCode::SEE_OTHER), header::LOCATION, path));
    }
    head.headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("private, no-store"));
    let is_text = text_of(&head.headers, "content-type")
        .is_some_and(|media| files::compresses(media, body.len() as u64));
    if is_text
        && head.status == StatusCode::OK
        && !head.headers.contains_key(header::CONTENT_ENCODING)
    {
        head.headers
            .append(header::VARY, HeaderValue::from_static("accept-encoding"));
        if takes_gzip {
            body = files::gzip(body).await?;
            head.headers
                .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }
    Ok(Response::from_parts(head, body.into()))
}
