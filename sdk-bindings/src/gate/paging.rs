//! The server's half of `r.paginate`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Failure, Operation};

/// Which page `r.paginate` wants. Both fields are empty for the first.
#[derive(Debug, Deserialize)]
pub struct Page {
    /// Stands for the URL of a `Link` header.
    pub(super) cursor: Option<usize>,
    /// A value for the operation's [`Position`].
    pub(super) at: Option<Value>,
}

/// The parameter with which an operation is told where in its list to start.
#[derive(Serialize)]
pub(super) struct Position<'a> {
    pub name: &'a str,
    counts_pages: bool,
    is_number: bool,
    default: Value,
}

impl<'a> Position<'a> {
    pub fn of(operation: &'a Operation) -> Result<Option<Self>, Failure> {
        let shape = operation.shape()?;
        let position = |(name, schema): (&'a String, &Value)| {
            let plain = name
                .replace(|c: char| !c.is_ascii_alphabetic(), "")
                .to_ascii_lowercase();
            let counts_pages = match plain.as_str() {
                "offset" | "pageoffset" | "skip" => false,
                "page" | "pagenumber" | "pagenum" | "pageno" | "pageindex" => true,
                _ => return None,
            };
            let parts = shape.definitions.parts(schema);
            let mut types = parts
                .iter()
                .flat_map(|part| [&part["type"], &part["type"][0], &part["type"][1]]);
            let is_number = types.any(|kind| kind == "integer" || kind == "number");
            let default = json!(parts.iter().find_map(|part| part.get("default")));
            // A `page` that is not a number may be the name of one.
            (is_number || name == "offset").then_some(Self {
                name,
                counts_pages,
                is_number,
                default,
            })
        };
        let parameters = shape.input["properties"].as_object().into_iter().flatten();
        Ok(parameters
            .filter_map(position)
            .min_by_key(|position| (position.counts_pages, position.name != "offset")))
    }
}
