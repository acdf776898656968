//! What the fuzzer calls. It takes any input, and panics only if it has found a fault.

use std::sync::Arc;

use crate::config;
use crate::schema::{Names, Room, Style, Writer};
use crate::sources::openapi::{Api, to_json};

/// Reads an API document, and writes the types of each of its operations.
pub fn document(text: &str) -> Option<()> {
    let shared = config::Shared {
        vault: None,
        redactor: Default::default(),
        cache: Default::default(),
        reply_bytes: 0,
    };
    let api = Api::new(
        "api",
        config::Api {
            spec: "api.json".to_owned(),
            ..Default::default()
        },
        Arc::new(shared),
    );
    let listing = api.ok()?.read(to_json(text.to_owned()).ok()?).ok()?;
    let mut names = Names::default();
    for shape in listing
        .operations
        .iter()
        .filter_map(|operation| operation.shape().ok())
    {
        for style in [
            Style::Full,
            Style::Brief(Room {
                fields: 20,
                ..Room::INPUT
            }),
        ] {
            let mut writer = Writer {
                names: &mut names,
                definitions: &shape.definitions,
                style,
            };
            shape
                .output
                .iter()
                .chain([&shape.input])
                .for_each(|schema| drop(writer.write(schema, 0)));
        }
    }
    names.declare();
    Some(())
}
