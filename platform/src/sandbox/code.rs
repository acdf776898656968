//! A function's stored files, as a cell takes them.

use runcell_runtime::Profile;
use runcell_runtime::modules::Program;
use runcell_sdk::{Result, text};

use crate::data::blobs::read_source;
use crate::model::content::Sources;
use crate::model::fault::invalid;
use crate::model::release::Function;

/// The one file of a function that was packed with its imports. It holds a [`Program`].
pub const PACKED: &str = "runcell-packed-1.json";

pub fn profile(function: &Function) -> Profile {
    // Each size has a zygote of its own, so there are only so many sizes.
    Profile {
        memory_mb: function.memory_mb.next_multiple_of(32),
        functions: true,
    }
}

/// A function's source, if `sources` has all of it.
pub async fn program(function: &Function, sources: &Sources) -> Result<Option<Program>> {
    // Errors name the file, and a lone `source` has no name that its author would know.
    let shown = |name: &str| match name {
        "index.ts" if function.files.len() == 1 => "source".to_owned(),
        _ => name.to_owned(),
    };
    let mut program = Program {
        entry: shown(&function.entry),
        ..Program::default()
    };
    for (name, file) in &function.files {
        let Some(source) = sources.get(&file.sha256) else {
            return Ok(None);
        };
        let path = format!("functions: {name}");
        let code = text::decode(read_source(source).await?.into());
        let code = code.map_err(|cause| invalid(&path, cause))?;
        if function.entry == PACKED && name == PACKED {
            return serde_json::from_str(&code).map_err(|cause| invalid(&path, cause));
        }
        program.files.insert(shown(name), code);
    }
    Ok(Some(program))
}
