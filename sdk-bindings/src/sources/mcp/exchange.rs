//! One request to a source, which is made again if the source has restarted or asks for a pause.

use std::sync::Arc;

use rmcp::ServiceError;
use rmcp::model::{CallToolResult, Tool};

use super::connection::{Connection, Session, cause_of};
use super::incoming;
use super::remote::IS_SENT;
use super::result::tool_failure;
use crate::operation::Request;
use crate::{Code, Context, Failure, Reply, http};

/// What the operations of one listing share.
pub struct Listed {
    pub connection: Arc<Connection>,
    pub session: Arc<Session>,
}

pub struct Exchange<'a> {
    pub listed: &'a Listed,
    /// The tool as the gate knew it when it passed the call.
    pub tool: Option<&'a Tool>,
    pub request: &'a Request,
    pub context: &'a Context,
}

impl Exchange<'_> {
    /// Returns the JSON of the result.
    pub async fn send<Sending>(
        &self,
        send: impl Fn(Arc<Session>) -> Sending,
    ) -> Result<String, Failure>
    where
        Sending: Future<Output = Result<CallToolResult, ServiceError>>,
    {
        self.request.options.refuse_http()?;
        let mut session = Arc::clone(&self.listed.session);
        let mut has_restarted = false;
        for retries in 0.. {
            let error = match send(Arc::clone(&session)).await {
                Ok(result) => return Ok(incoming::carried(result)),
                Err(error) => error,
            };
            let failure = self.explain(&error).await;
            if let Some(wait) = http::backoff(&failure, retries, self.request, self.context) {
                tokio::time::sleep(wait).await;
                continue;
            }
            let is_settled =
                failure.code == Code::ReplyTooLarge || matches!(failure.status(), Some(403 | 429));
            let may_repeat = self.request.repeatable || was_refused(&error);
            let renewed = match has_restarted || is_settled {
                true => None,
                false => self.renew(&session).await,
            };
            match renewed {
                Some((renewed, true)) if may_repeat => session = renewed,
                Some((_, false)) if may_repeat => return Err(self.changed()),
                _ if may_repeat => return Err(failure),
                _ => return Err(failure.may_have_landed()),
            }
            has_restarted = true;
        }
        Err(Failure::internal("the retries did not end"))
    }

    /// If `used` turns out to be lost, the session that replaces it, and whether the tool is the
    /// same there.
    async fn renew(&self, used: &Arc<Session>) -> Option<(Arc<Session>, bool)> {
        let connection = &self.listed.connection;
        let opened = connection.open().await;
        let Ok((session, tools)) = opened else {
            connection.client.note_change();
            return None;
        };
        let is_same_tool = self.tool.is_none_or(|tool| tools.contains(tool));
        let is_new_session = !Arc::ptr_eq(&session, used);
        if is_new_session || !is_same_tool {
            connection.client.note_change();
        }
        is_new_session.then_some((session, is_same_tool))
    }

    fn changed(&self) -> Failure {
        let source = &self.listed.connection.name;
        let message = format!(
            "The source `{source}` has restarted, and this tool has changed. The call had no \
             effect."
        );
        Failure::new(Code::UpstreamError, message).retry("`docs` shows the tool as it is now.")
    }

    async fn explain(&self, error: &ServiceError) -> Failure {
        let connection = &self.listed.connection;
        let ServiceError::McpError(error) = error else {
            return connection
                .failed("ended during the call", &cause_of(error))
                .await;
        };
        match incoming::stood_in(error) {
            Some(failure) if failure.code == Code::SourceNeedsSignIn => failure,
            Some(mut failure) => {
                failure.message = format!(
                    "The source `{}` failed. {}",
                    connection.name, failure.message
                );
                failure
            }
            None => tool_failure(
                error.message.to_string(),
                error.data.clone(),
                &connection.shared.redactor,
            ),
        }
    }

    /// Counts a reply against the run's budget.
    pub fn hold(&self, mut reply: Reply) -> Result<Reply, Failure> {
        let mut held = self.context.buffer();
        held.push(&reply.body, self.listed.connection.shared.reply_bytes)?;
        reply.body = held.into();
        Ok(reply)
    }
}

/// Whether the source turned the request down, or never got it.
fn was_refused(error: &ServiceError) -> bool {
    let ServiceError::McpError(error) = error else {
        return false;
    };
    let Some(failure) = incoming::stood_in(error) else {
        return true;
    };
    match failure.status() {
        Some(status) => status < 500 || failure.message.to_lowercase().contains("session"),
        None => failure
            .details
            .get(IS_SENT)
            .is_some_and(|is_sent| *is_sent == false),
    }
}
