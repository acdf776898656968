//! Lifts images and audio out of a value, so that they reach the client as content and not as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::model::ContentBlock;
use runcell_runtime::limits::MEDIA_BYTES;
use serde_json::Value;

use super::Paged;

const MAX_BLOCKS: usize = 64;

/// Returns the value, with a stand-in for each block, and the blocks.
pub fn lift(json: &[u8], from_snippet: bool) -> serde_json::Result<(Paged, Vec<ContentBlock>)> {
    let mut blocks = Vec::new();
    let has = |word: &str| memchr::memmem::find(json, word.as_bytes()).is_some();
    let may_hold_media = has(r#""mimeType""#)
        && (has(r#""image""#) || has(r#""audio""#))
        && !runcell_sdk::json::is_too_large_for_a_tree(json);
    if let Some(mut value) = may_hold_media
        .then(|| serde_json::from_slice(json).ok())
        .flatten()
    {
        take_blocks(&mut value, &mut blocks, &mut { MEDIA_BYTES });
        if !blocks.is_empty() {
            let paged = Paged::new(&serde_json::to_vec(&value)?, from_snippet)?;
            return Ok((
                paged.with_original(String::from_utf8_lossy(json).into_owned()),
                blocks,
            ));
        }
    }
    Ok((Paged::new(json, from_snippet)?, blocks))
}

fn take_blocks(value: &mut Value, blocks: &mut Vec<ContentBlock>, room: &mut usize) {
    if let (Some(kind @ ("image" | "audio")), Some(media_type), Some(data)) =
        (value["type"].as_str(), value["mimeType"].as_str(), value["data"].as_str())
        && blocks.len() < MAX_BLOCKS
        && data.len() <= *room
        && media_type.len() <= 200
        // Clients refuse a whole result for one block that is not base64.
        && let Ok(bytes) = BASE64_STANDARD.decode(data)
    {
        *room -= data.len();
        blocks.push(if kind == "image" {
            ContentBlock::image(data, media_type)
        } else {
            ContentBlock::audio(data, media_type)
        });
        value
            .as_object_mut()
            .map(|fields| fields.shift_remove("data"));
        value["size"] = bytes.len().into();
        value["content_block"] = blocks.len().into();
        return;
    }
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| take_blocks(item, blocks, room)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| take_blocks(field, blocks, room)),
        _ => {}
    }
}
