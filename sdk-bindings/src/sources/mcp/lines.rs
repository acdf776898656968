//! MCP over a pair of streams, a message to a line. It serves runcell's own clients and its
//! sources.

use bytes::{Buf, BytesMut};
use futures_util::StreamExt;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, ServerJsonRpcMessage,
};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, RoleServer};
use tokio::io::{AsyncRead, AsyncWrite, Empty};
use tokio_util::codec::{Decoder, FramedRead};

use super::incoming;
use super::message::{Envelope, mend_request, salvage_id};
use crate::context::reply_too_large;

/// How much of each end of a line that is too long is kept, to find its id in.
const END_BYTES: usize = 512;
/// The buffer of a longer line is given back.
const KEPT_BYTES: usize = 64 << 10;

pub struct Lines<Role: ServiceRole, Input, Output: AsyncWrite> {
    lines: FramedRead<Input, Splitter>,
    writer: AsyncRwTransport<Role, Empty, Output>,
}

pub enum Line {
    Whole(BytesMut),
    TooLong {
        head: String,
        tail: String,
        limit: usize,
    },
}

/// What is done with a line.
pub enum Verdict<Role: ServiceRole> {
    Deliver(RxJsonRpcMessage<Role>),
    Answer(TxJsonRpcMessage<Role>),
    Ignore,
    HangUp,
}

pub trait ReadsLines: ServiceRole {
    fn judge(line: Line) -> Verdict<Self>;
}

impl<Role, Input, Output> Lines<Role, Input, Output>
where
    Role: ServiceRole,
    Input: AsyncRead,
    Output: AsyncWrite + Send + Unpin + 'static,
{
    /// `limit` is the bytes of the longest message.
    pub fn new(input: Input, output: Output, limit: usize) -> Self {
        let splitter = Splitter {
            limit,
            searched: 0,
            head: None,
        };
        Self {
            lines: FramedRead::new(input, splitter),
            writer: AsyncRwTransport::new(tokio::io::empty(), output),
        }
    }
}

impl<Role, Input, Output> Transport<Role> for Lines<Role, Input, Output>
where
    Role: ReadsLines,
    Input: AsyncRead + Send + Unpin,
    Output: AsyncWrite + Send + Unpin + 'static,
{
    type Error = std::io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            match Role::judge(self.lines.next().await?.ok()?) {
                Verdict::Deliver(message) => return Some(message),
                // A task of its own, since this future may be dropped at any await.
                Verdict::Answer(message) => drop(tokio::spawn(self.writer.send(message))),
                Verdict::Ignore => {}
                Verdict::HangUp => return None,
            }
        }
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.writer.close().await
    }
}

impl ReadsLines for RoleClient {
    fn judge(line: Line) -> Verdict<Self> {
        match line {
            Line::Whole(line) => incoming::read(&String::from_utf8_lossy(&line), None)
                .map_or(Verdict::Ignore, Verdict::Deliver),
            Line::TooLong { head, tail, limit } => match salvage_id(&head, &tail) {
                Some(id) => Verdict::Deliver(incoming::stand_in(id, &reply_too_large(limit))),
                None if head.contains("\"method\"") || !head.starts_with('{') => Verdict::Ignore,
                // Some call waits for it, and only this ends the wait.
                None => Verdict::HangUp,
            },
        }
    }
}

impl ReadsLines for RoleServer {
    fn judge(line: Line) -> Verdict<Self> {
        let refuse = |error, id| Verdict::Answer(ServerJsonRpcMessage::error(error, id));
        let line = match line {
            Line::Whole(line) => line,
            Line::TooLong { head, tail, limit } => {
                let message = format!(
                    "A message may be {} MB, which `request_mb` under [limits] sets, and this one \
                     is larger. For large files, use `up`.",
                    limit >> 20
                );
                return refuse(
                    ErrorData::invalid_request(message, None),
                    salvage_id(&head, &tail),
                );
            }
        };
        if let Ok(message) = serde_json::from_slice(&line)
            && !is_custom(&message)
        {
            return Verdict::Deliver(message);
        }
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}');
        let invalid =
            |error| ErrorData::invalid_request(format!("The message is not valid: {error}."), None);
        let error = match mend_request(line)
            .and_then(|json| serde_json::from_str(&json).map_err(invalid))
        {
            Ok(message) => return Verdict::Deliver(message),
            Err(error) => error,
        };
        // An answer to what has no id could start an exchange of errors that never ends.
        let id = serde_json::from_str(line).map_or_else(
            |_| salvage_id(line, line),
            |envelope: Envelope<'_>| envelope.id,
        );
        match id {
            Some(id) => refuse(error, Some(id)),
            None if line.starts_with("[{") => refuse(
                ErrorData::invalid_request("Send each message by itself.", None),
                None,
            ),
            None => Verdict::Ignore,
        }
    }
}

/// rmcp takes a known request with ill-formed parameters for an unknown one.
fn is_custom(message: &ClientJsonRpcMessage) -> bool {
    let JsonRpcMessage::Request(message) = message else {
        return false;
    };
    matches!(message.request, ClientRequest::CustomRequest(_))
}

/// Splits at newlines, and keeps only the ends of a line that is too long.
struct Splitter {
    limit: usize,
    /// How much of the buffer is known to have no newline.
    searched: usize,
    /// The start of the line that is being dropped.
    head: Option<String>,
}

impl Decoder for Splitter {
    type Item = Line;
    type Error = std::io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Line>> {
        let end = memchr::memchr(b'\n', &buffer[self.searched..]).map(|at| self.searched + at);
        if self.head.is_none() && end.unwrap_or(buffer.len()) > self.limit {
            self.head = Some(String::from_utf8_lossy(&buffer[..END_BYTES]).into_owned());
        }
        let Some(end) = end else {
            if self.head.is_some() {
                buffer.advance(buffer.len().saturating_sub(END_BYTES));
            }
            self.searched = buffer.len();
            return Ok(None);
        };
        let line = buffer.split_to(end + 1);
        self.searched = 0;
        if line.len() > KEPT_BYTES || self.head.is_some() {
            *buffer = BytesMut::from(&buffer[..]);
        }
        let Some(head) = self.head.take() else {
            return Ok(Some(Line::Whole(line)));
        };
        let tail = String::from_utf8_lossy(&line[end.saturating_sub(END_BYTES)..]).into_owned();
        Ok(Some(Line::TooLong {
            head,
            tail,
            limit: self.limit,
        }))
    }

    /// What follows the last newline is a message that was cut short.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Line>> {
        self.decode(buffer)
    }
}
