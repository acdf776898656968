//! Follows redirects. The clients never do, since each caller has its own rule for where they may
//! lead.

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Request, Response, StatusCode};
use url::Url;

use crate::Failure;

/// What a 301 or a 302 does to a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MovedWrite {
    /// It is not followed, since a GET in its place would succeed without having written.
    Stops,
    /// A POST becomes a GET, as in a browser.
    BecomesGet,
    /// It is sent again as it is.
    Repeats,
}

pub struct Redirects<'a> {
    pub most: usize,
    pub moved_write: MovedWrite,
    /// Whether a redirect from the first URL to the second is followed.
    pub allows: &'a (dyn Fn(&Url, &Url) -> bool + Sync),
}

impl Redirects<'_> {
    /// Passes `request` to `send`, and then each request that it is redirected to. A redirect that
    /// is not followed is the response.
    pub async fn follow<Sending>(
        &self,
        mut request: Request,
        send: impl Fn(Request) -> Sending,
    ) -> Result<Response, Failure>
    where
        Sending: Future<Output = Result<Response, Failure>>,
    {
        for _ in 0..self.most {
            let response = send(copy(&request)?).await?;
            let target = location(&response).filter(|to| (self.allows)(request.url(), to));
            let Some((target, method)) =
                target.zip(self.method_after(response.status(), request.method()))
            else {
                return Ok(response);
            };
            if method != request.method() {
                *request.body_mut() = None;
                request.headers_mut().remove(CONTENT_TYPE);
                request.headers_mut().remove(CONTENT_LENGTH);
            }
            *request.method_mut() = method;
            *request.url_mut() = target;
        }
        send(request).await
    }

    fn method_after(&self, status: StatusCode, method: &Method) -> Option<Method> {
        let is_safe = method.is_safe() || method == "QUERY";
        match (status.as_u16(), self.moved_write) {
            (303, _) if method != Method::HEAD => Some(Method::GET),
            (301 | 302, MovedWrite::Stops) if !is_safe => None,
            (301 | 302, MovedWrite::BecomesGet) if method == Method::POST => Some(Method::GET),
            _ => Some(method.clone()),
        }
    }
}

pub fn copy(request: &Request) -> Result<Request, Failure> {
    let copy = request.try_clone();
    copy.ok_or_else(|| Failure::internal("a request body is a stream"))
}

/// Where a response redirects to, if it does.
pub fn location(response: &Response) -> Option<Url> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let target = response.headers().get(LOCATION).filter(|_| is_redirect)?;
    let target = response
        .url()
        .join(&String::from_utf8_lossy(target.as_bytes()));
    target.ok().filter(super::is_http)
}
