//! What a source sends, as messages for rmcp.

use rmcp::model::{
    CallToolResult, ContentBlock, ErrorCode, ErrorData, ListToolsResult, RequestId,
    ServerJsonRpcMessage, ServerResult, Tool,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::message::{Envelope, Members, members, mend_surrogates, salvage_id};
use crate::{Failure, text};

/// The code of an error that runcell has put in the place of a source's answer. Its data is a
/// [`Failure`].
const STAND_IN: ErrorCode = ErrorCode(-32_987);

/// A result with one of these members is for a snippet. It passes through rmcp as text, so that no
/// number, depth or unknown block is lost on the way.
const CARRIED: [&str; 9] = [
    "content",
    "structuredContent",
    "isError",
    "toolResult",
    "resources",
    "resourceTemplates",
    "contents",
    "prompts",
    "messages",
];

/// `None` for what is no message, such as a line of a log. `asked` is the request that it must
/// answer, where the transport knows.
pub fn read(json: &str, asked: Option<&RequestId>) -> Option<ServerJsonRpcMessage> {
    let json = mend_surrogates(json.trim_start_matches('\u{feff}'));
    let envelope: Envelope<'_> = match serde_json::from_str(&json) {
        Ok(envelope) => envelope,
        Err(error) => {
            let id = salvage_id(&json, &json).or(asked.cloned())?;
            return Some(stand_in(id, &unreadable(error)));
        }
    };
    if envelope.method.is_some() {
        return serde_json::from_str(&json).ok();
    }
    let id = asked.cloned().or(envelope.id.map(as_we_sent_it))?;
    if let Some(error) = envelope.error {
        return Some(ServerJsonRpcMessage::error(read_error(error), Some(id)));
    }
    let Some(result) = envelope.result else {
        return Some(stand_in(
            id,
            &unreadable("it has neither a result nor an error"),
        ));
    };
    Some(match read_result(result) {
        Ok(result) => ServerJsonRpcMessage::response(result, id),
        Err(error) => stand_in(id, &unreadable(error)),
    })
}

/// Our ids are numbers, which some servers give back as text.
fn as_we_sent_it(id: RequestId) -> RequestId {
    id.to_string().parse().map_or(id, RequestId::Number)
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::upstream(format!("The source's answer could not be read: {cause}."))
}

pub fn stand_in(id: RequestId, failure: &Failure) -> ServerJsonRpcMessage {
    let error = ErrorData::new(
        STAND_IN,
        failure.message.clone(),
        serde_json::to_value(failure).ok(),
    );
    ServerJsonRpcMessage::error(error, Some(id))
}

/// The failure that [`stand_in`] put into an error.
pub fn stood_in(error: &ErrorData) -> Option<Failure> {
    serde_json::from_value(error.data.clone().filter(|_| error.code == STAND_IN)?).ok()
}

/// The JSON of a result that was carried.
pub fn carried(result: CallToolResult) -> String {
    match result.content.into_iter().next() {
        Some(ContentBlock::Text(block)) => block.text,
        _ => "{}".to_owned(),
    }
}

fn read_error(json: &RawValue) -> ErrorData {
    let error = members(json);
    let code = member(&error, "code")
        .map(ErrorCode)
        .filter(|code| *code != STAND_IN);
    let message: String =
        member(&error, "message").unwrap_or_else(|| text::clipped(json.get(), 4000));
    ErrorData::new(
        code.unwrap_or(ErrorCode::INTERNAL_ERROR),
        message,
        member(&error, "data"),
    )
}

fn read_result(json: &RawValue) -> serde_json::Result<ServerResult> {
    let mut result = members(json);
    if CARRIED.iter().any(|name| result.contains_key(*name)) {
        let carrier = CallToolResult::success(vec![ContentBlock::text(json.get())]);
        return Ok(ServerResult::CallToolResult(carrier));
    }
    let Some(tools) = result.swap_remove("tools") else {
        return serde_json::from_str(json.get());
    };
    let tools: Option<Vec<&RawValue>> = serde_json::from_str(tools.get())?;
    let mut list = ListToolsResult::with_all_items(
        tools.into_iter().flatten().filter_map(read_tool).collect(),
    );
    list.next_cursor = member(&result, "nextCursor").filter(|cursor: &String| !cursor.is_empty());
    Ok(ServerResult::ListToolsResult(list))
}

/// One broken tool must not take the others with it, so each part that is ill-formed is left out.
/// A tool without a schema takes anything, and one without annotations is destructive.
fn read_tool(json: &RawValue) -> Option<Tool> {
    let tool = members(json);
    let schema = |name: &str| -> Option<Map<String, Value>> {
        member(&tool, name).or_else(|| serde_json::from_str(&member::<String>(&tool, name)?).ok())
    };
    let name: String = member(&tool, "name").filter(|name: &String| !name.is_empty())?;
    let description = member::<String>(&tool, "description").map(Into::into);
    let mut read = Tool::new_with_raw(name, description, schema("inputSchema").unwrap_or_default());
    read.title = member(&tool, "title");
    read.output_schema = schema("outputSchema").map(Into::into);
    read.annotations = member(&tool, "annotations");
    Some(read)
}

pub fn member<T: DeserializeOwned>(members: &Members<'_>, name: &str) -> Option<T> {
    serde_json::from_str(members.get(name)?.get()).ok()
}
