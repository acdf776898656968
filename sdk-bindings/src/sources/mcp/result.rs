//! A tool's result as the value that a snippet gets.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::{Code, Failure, Format, Redactor, Reply, text};

/// The field under which a structured value has the blocks that are not text.
const OTHER_BLOCKS: &str = "_content";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    /// `toolResult` is its name in the first revision.
    #[serde(borrow, alias = "toolResult")]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

struct Block<'a> {
    json: &'a str,
    /// Set for a block of text.
    text: Option<String>,
}

impl<'a> Block<'a> {
    fn read(json: &'a RawValue) -> Self {
        #[derive(Deserialize)]
        struct Text {
            #[serde(rename = "type")]
            kind: String,
            text: String,
        }
        let block = serde_json::from_str::<Text>(json.get())
            .ok()
            .filter(|block| block.kind == "text");
        let text = block
            .map(|block| block.text)
            .or_else(|| serde_json::from_str(json.get()).ok());
        Self {
            json: json.get(),
            text,
        }
    }
}

/// With `is_whole`, the reply has an envelope with every block as it came.
pub fn read(json: &str, is_whole: bool, redactor: &Redactor) -> Result<Reply, Failure> {
    let unreadable =
        |error| Failure::upstream(format!("The tool's result could not be read: {error}."));
    let result: ToolResult<'_> = serde_json::from_str(json).map_err(unreadable)?;
    let blocks = result
        .content
        .map(|content| serde_json::from_str(content.get()).unwrap_or(vec![content]));
    let blocks: Vec<Block<'_>> = blocks.into_iter().flatten().map(Block::read).collect();
    if result.is_error == Some(true) {
        let texts: Vec<&str> = blocks
            .iter()
            .filter_map(|block| block.text.as_deref())
            .collect();
        let body = result
            .structured_content
            .and_then(|body| serde_json::from_str(body.get()).ok());
        return Err(tool_failure(texts.join("\n"), body, redactor));
    }
    let mut reply = match result.structured_content {
        Some(structured) => Reply::new(Format::Json, with_other_blocks(structured.get(), &blocks)),
        None => from_blocks(blocks),
    };
    if is_whole {
        let content = result.content.map_or("[]", RawValue::get);
        let mut envelope = Map::new();
        envelope.insert("status".into(), 200.into());
        envelope.insert("headers".into(), Map::new().into());
        envelope.insert(
            "content".into(),
            serde_json::from_str(content).map_err(unreadable)?,
        );
        reply.envelope = Some(envelope);
    }
    Ok(reply)
}

/// Text beside a structured value is that value again, or a summary of it. Images and links are
/// not.
fn with_other_blocks(structured: &str, blocks: &[Block<'_>]) -> String {
    let others = blocks.iter().filter(|block| block.text.is_none());
    let others = Vec::from_iter(others.map(|block| block.json)).join(",");
    if others.is_empty() {
        return structured.to_owned();
    }
    let fields = match structured
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    {
        Some(fields) if fields.trim().is_empty() => String::new(),
        Some(fields) => format!("{fields},"),
        None => format!(r#""value":{structured},"#),
    };
    format!(r#"{{{fields}"{OTHER_BLOCKS}":[{others}]}}"#)
}

fn from_blocks(mut blocks: Vec<Block<'_>>) -> Reply {
    if let [
        Block {
            text: Some(text), ..
        },
    ] = blocks.as_mut_slice()
    {
        let format = if is_structured(text) {
            Format::Json
        } else {
            Format::Text
        };
        return Reply::new(format, std::mem::take(text));
    }
    if blocks.is_empty() {
        return Reply::new(Format::Json, "null");
    }
    // Python's SDK sends a list as a block for each item.
    let is_list = blocks.iter().all(|block| block.text.is_some());
    let item = |block: Block<'_>| match block.text.filter(|_| is_list) {
        Some(text) if is_structured(&text) => text,
        Some(text) => Value::from(text).to_string(),
        None => block.json.to_owned(),
    };
    let items = Vec::from_iter(blocks.into_iter().map(item)).join(",");
    Reply::new(Format::Json, format!("[{items}]"))
}

/// Whether text is a JSON object or array. `42` and `true` stay the text that they may be.
fn is_structured(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub fn tool_failure(mut message: String, body: Option<Value>, redactor: &Redactor) -> Failure {
    if message.is_empty() {
        message = "The tool failed without a message.".to_owned();
    }
    // Before the cut, which could leave the start of a credential that no longer matches.
    redactor.text(&mut message);
    let failure = Failure::new(Code::UpstreamError, text::clipped(&message, 4000))
        .with("from_tool", true)
        .edit("The message is the tool's own.");
    match body.filter(|body| body.to_string().len() <= 64 << 10) {
        Some(body) => failure.with("body", body),
        None => failure,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(result: &str) -> String {
        let reply = read(result, false, &Redactor::default()).unwrap();
        String::from_utf8(reply.into_json().into()).unwrap()
    }

    #[test]
    fn every_block_of_a_result_is_in_its_value() {
        let image = r#"{"type":"image","data":"AA==","mimeType":"image/png"}"#;
        let text = |text: &str| format!(r#"{{"type":"text","text":{}}}"#, Value::from(text));
        let blocks = |blocks: &[&str]| format!(r#"{{"content":[{}]}}"#, blocks.join(","));
        assert_eq!(value(&blocks(&[])), "null");
        assert_eq!(value(&blocks(&[&text("42")])), r#""42""#);
        assert_eq!(
            value(&blocks(&[&text(r#"{"a":1}"#), &text("b")])),
            r#"[{"a":1},"b"]"#
        );
        assert_eq!(
            value(&blocks(&[&text("a"), image])),
            format!("[{},{image}]", text("a"))
        );
        let beside = format!(
            r#"{{"content":[{},{image}],"structuredContent":{{"a":1}}}}"#,
            text("a")
        );
        assert_eq!(value(&beside), format!(r#"{{"a":1,"_content":[{image}]}}"#));
    }

    #[test]
    fn a_structured_value_keeps_its_numbers_and_its_depth() {
        let deep = format!(
            "{}123456789012345678901234567890{}",
            "[".repeat(500),
            "]".repeat(500)
        );
        assert_eq!(value(&format!(r#"{{"structuredContent":{deep}}}"#)), deep);
    }
}
