//! Posts a document, and reads the answer's `data` and `errors`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use url::Url;

use crate::config::{self, Shared};
use crate::http::{self, MovedWrite, Redirects};
use crate::operation::Request;
use crate::sign_in::{Account, SignIn};
use crate::{Buffer, Code, Context, Failure, Result, text};

const WAIT: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// The whole document.
    pub query: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_name: Option<String>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    errors: Option<Vec<Value>>,
}

#[derive(Clone)]
pub struct Endpoint {
    pub name: String,
    pub url: Url,
    pub headers: HeaderMap,
    pub account: Option<Account>,
    pub shared: Arc<Shared>,
}

impl Endpoint {
    pub fn new(name: &str, config: &config::Graphql, shared: &Arc<Shared>) -> Result<Self> {
        if !http::is_http(&config.url) {
            return Err(Failure::invalid_config(format!(
                "[graphql.{name}]: `url` must start with http:// or https://."
            )));
        }
        let auth = config.auth.clone().unwrap_or_default();
        let mut headers = config.headers.clone();
        let bearer = auth
            .token
            .as_ref()
            .map(|token| format!("Bearer {}", token.expose_secret().trim()));
        headers.extend(bearer.map(|bearer| (AUTHORIZATION.to_string(), bearer.into())));
        let mut headers = http::header_map(&format!("graphql.{name}"), &headers, &shared.redactor)?;
        let sign_in = (!headers.contains_key(AUTHORIZATION))
            .then(|| SignIn::new(name, config.url.clone(), auth, config.credentials, shared));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static(
            "application/graphql-response+json, application/json",
        ));
        http::accept_gzip(&mut headers);
        Ok(Self {
            name: name.to_owned(),
            url: config.url.clone(),
            headers,
            account: sign_in.transpose()?.map(|sign_in| sign_in.account(None)),
            shared: Arc::clone(shared),
        })
    }

    /// The `data` of a query of runcell's own.
    pub async fn ask(&self, query: &str, limit: usize) -> Result<String> {
        let question = Question {
            query: query.to_owned(),
            ..Question::default()
        };
        let data = tokio::time::timeout(
            WAIT,
            self.attempt(&question, Buffer::default(), limit, true),
        )
        .await;
        let data =
            data.map_err(|_| Failure::upstream(format!("It did not answer within {WAIT:?}.")))??;
        let mut json = String::from_utf8_lossy(&data).into_owned();
        self.shared.redactor.text(&mut json);
        Ok(json)
    }

    /// The `data` of a call.
    pub async fn call(
        &self,
        question: &Question,
        request: &Request,
        context: &Context,
    ) -> Result<Bytes> {
        let mut retries = 0;
        loop {
            let attempt = self
                .attempt(
                    question,
                    context.buffer(),
                    self.shared.reply_bytes,
                    request.repeatable,
                )
                .await;
            let wait = attempt
                .as_ref()
                .err()
                .and_then(|failure| http::backoff(failure, retries, request, context));
            let Some(wait) = wait else { return attempt };
            retries += 1;
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(
        &self,
        question: &Question,
        buffer: Buffer,
        limit: usize,
        is_read: bool,
    ) -> Result<Bytes> {
        let uncertain = |failure: Failure| {
            if is_read {
                failure
            } else {
                failure.may_have_landed()
            }
        };
        let mut request = reqwest::Request::new(Method::POST, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        *request.body_mut() = Some(serde_json::to_vec(question)?.into());
        let execute = async |request| {
            http::client(&self.url)?
                .execute(request)
                .await
                .map_err(|error| match error.is_connect() {
                    true => http::unreachable(&self.url, error),
                    false => uncertain(http::unreachable(&self.url, error)),
                })
        };
        let send = |request| Account::send_as(self.account.as_ref(), request, &execute);
        let redirects = Redirects {
            most: 5,
            moved_write: MovedWrite::Repeats,
            allows: &|from, to| from.origin() == to.origin(),
        };
        let mut response = redirects.follow(request, send).await?;
        let body = http::read(&mut response, buffer, limit)
            .await
            .map_err(uncertain)?;
        match serde_json::from_slice(&body) {
            Ok(Answer {
                data,
                errors: Some(errors),
            }) if !errors.is_empty() => Err(self.errors(&response, errors, data)),
            Ok(Answer {
                data: Some(data), ..
            }) if response.status().is_success() => Ok(body.slice_ref(data.get().as_bytes())),
            _ => Err(self.refusal(&response, &body)),
        }
    }

    fn errors(&self, response: &Response, errors: Vec<Value>, data: Option<&RawValue>) -> Failure {
        let messages = errors.iter().filter_map(|error| error["message"].as_str());
        let mut said = Vec::from_iter(messages).join(" ");
        self.shared.redactor.text(&mut said);
        let advice = match data {
            Some(_) => "`data` has the part that worked, and a mutation in it has taken effect.",
            None => "`errors` has the source's reasons.",
        };
        Failure::new(
            Code::GraphqlError,
            format!("`{}` answered: {}", self.name, text::clipped(&said, 2000)),
        )
        .with("status", response.status().as_u16())
        .with("errors", errors)
        .with("data", data)
        .with_retry_after(http::retry_after(response))
        .edit(advice)
    }

    fn refusal(&self, response: &Response, body: &[u8]) -> Failure {
        let status = response.status();
        let mut said = String::from_utf8_lossy(body).into_owned();
        self.shared.redactor.text(&mut said);
        let said = text::one_line(&text::clipped(&said, 400));
        let code = if status.is_success() {
            Code::UpstreamError
        } else {
            Code::Http(status.as_u16())
        };
        Failure::new(
            code,
            format!(
                "`{}` answered {status}, with no GraphQL result: {said}",
                self.name
            ),
        )
        .with("status", status.as_u16())
        .with_retry_after(http::retry_after(response))
        .retry("Check the source's `url` and credentials.")
    }
}
