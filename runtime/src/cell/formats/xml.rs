//! XML as plain objects: `@name` for an attribute, `#text` for text beside them, and an array for
//! an element that repeats.

use deno_core::op2;
use deno_error::JsErrorBox;
use quick_xml::Writer;
use quick_xml::events::{BytesStart, BytesText, Event};
use roxmltree::{Document, Node, ParsingOptions};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::cell::ops::{Outcome, thrown};

const TEXT: &str = "#text";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// The elements that are arrays even when there is one.
    #[serde(default)]
    arrays: Vec<String>,
}

fn name_of(node: Node<'_, '_>, namespace: Option<&str>, local: &str) -> String {
    match namespace.and_then(|namespace| node.lookup_prefix(namespace)) {
        Some(prefix) => format!("{prefix}:{local}"),
        None => local.to_owned(),
    }
}

fn value_of(node: Node<'_, '_>, options: &Options) -> Value {
    let mut fields = Map::new();
    let inherited = |namespace| {
        node.parent()
            .is_some_and(|parent| parent.namespaces().any(|own| own == namespace))
    };
    for namespace in node.namespaces().filter(|&namespace| !inherited(namespace)) {
        let name = namespace
            .name()
            .map_or("@xmlns".to_owned(), |prefix| format!("@xmlns:{prefix}"));
        fields.insert(name, namespace.uri().into());
    }
    for attribute in node.attributes() {
        let name = name_of(node, attribute.namespace(), attribute.name());
        fields.insert(format!("@{name}"), attribute.value().into());
    }
    for child in node.children().filter(Node::is_element) {
        let name = name_of(child, child.tag_name().namespace(), child.tag_name().name());
        let value = value_of(child, options);
        match fields.get_mut(&name) {
            Some(Value::Array(earlier)) => earlier.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
            None if options.arrays.contains(&name) => drop(fields.insert(name, vec![value].into())),
            None => drop(fields.insert(name, value)),
        }
    }
    let is_leaf = !node.children().any(|child| child.is_element());
    let has_words = node
        .children()
        .any(|child| child.is_text() && child.text().is_some_and(|text| !text.trim().is_empty()));
    // Text with elements inside it reads whole only with theirs.
    let text: String = match is_leaf || has_words {
        true => node
            .descendants()
            .filter(Node::is_text)
            .filter_map(|part| part.text())
            .collect(),
        false => String::new(),
    };
    if fields.is_empty() {
        return text.into();
    }
    if !text.is_empty() {
        fields.insert(TEXT.to_owned(), text.into());
    }
    fields.into()
}

/// Returns JSON.
#[op2]
#[string]
pub fn op_xml_parse(#[string] text: &str, #[serde] options: Options) -> Result<String, JsErrorBox> {
    let settings = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let document = Document::parse_with_options(text, settings).map_err(thrown)?;
    Ok(value_of(document.root(), &options).to_string())
}

fn checked(name: &str) -> Outcome<&str> {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    match starts_well
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.:".contains(c))
    {
        true => Ok(name),
        false => Err(format!("{name:?} cannot be a name in XML.").into()),
    }
}

fn text_of(value: &Value) -> Outcome<String> {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return Err("An attribute or a text cannot be an object or an array.".into()),
    };
    match text.contains(|c| c < ' ' && !"\t\n\r".contains(c)) {
        true => Err("XML cannot hold a control character.".into()),
        false => Ok(text),
    }
}

fn write_element(writer: &mut Writer<Vec<u8>>, name: &str, value: &Value) -> Outcome<()> {
    let alone;
    let fields = match value {
        Value::Array(items) => {
            return items
                .iter()
                .try_for_each(|item| write_element(writer, name, item));
        }
        Value::Object(fields) => fields,
        text => {
            alone = Map::from_iter([(TEXT.to_owned(), text.clone())]);
            &alone
        }
    };
    let mut start = BytesStart::new(checked(name)?);
    for (key, field) in fields {
        if let Some(attribute) = key.strip_prefix('@') {
            start.push_attribute((checked(attribute)?, text_of(field)?.as_str()));
        }
    }
    writer.write_event(Event::Start(start.borrow()))?;
    for (key, field) in fields.iter().filter(|(key, _)| !key.starts_with('@')) {
        match key == TEXT {
            true => writer.write_event(Event::Text(BytesText::new(&text_of(field)?)))?,
            false => write_element(writer, key, field)?,
        }
    }
    Ok(writer.write_event(Event::End(start.to_end()))?)
}

fn write(json: &str) -> Outcome<String> {
    let value: Value = serde_json::from_str(json)?;
    let lone = value
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.iter().next());
    let (name, root) = lone
        .filter(|(_, root)| !root.is_array())
        .ok_or("A document has one root element, as in { orders: { order: [...] } }.")?;
    let mut writer = Writer::new(Vec::new());
    write_element(&mut writer, name, root)?;
    Ok(String::from_utf8(writer.into_inner())?)
}

#[op2]
#[string]
pub fn op_xml_write(#[string] json: &str) -> Result<String, JsErrorBox> {
    write(json).map_err(thrown)
}
