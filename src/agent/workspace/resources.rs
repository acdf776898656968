//! The files of a workspace as MCP resources.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::model::{ContentBlock, Resource, ResourceContents};
use runcell_sdk::{Call, Caller, Code, Context, Failure, Gate, Result};
use url::Url;

use super::Workspace;

/// A run links to the last of the files that it wrote.
const MOST_LINKS: usize = 20;

fn media_type(path: &str) -> Option<&'static str> {
    mime_guess::from_path(path).first_raw()
}

impl Workspace {
    /// What the addresses of a caller's files start with. A remote caller learns no path of ours.
    fn base(&self, caller: &Caller) -> Option<Url> {
        match caller.remote {
            true => Url::parse("workspace:///").ok(),
            false => Url::from_directory_path(&self.dir).ok(),
        }
    }

    /// A link to each file that the run has written.
    pub fn links(&self, context: &Context) -> Vec<ContentBlock> {
        let link = |(path, size): &(String, u64)| {
            let mut url = self.base(&context.caller)?;
            url.path_segments_mut()
                .ok()?
                .pop_if_empty()
                .extend(path.split('/'));
            let mut resource = Resource::new(url, path).with_size(*size);
            resource.mime_type = media_type(path).map(str::to_owned);
            Some(ContentBlock::resource_link(resource))
        };
        let files = context.files();
        let latest = &files[files.len().saturating_sub(MOST_LINKS)..];
        latest.iter().filter_map(link).collect()
    }

    fn path_in(&self, caller: &Caller, uri: &str) -> Option<String> {
        let decoded = |url: Url| {
            let path = percent_encoding::percent_decode_str(url.path()).decode_utf8();
            Some((url.scheme().to_owned(), path.ok()?.into_owned()))
        };
        let (own_scheme, root) = decoded(self.base(caller)?)?;
        let (scheme, path) = decoded(Url::parse(uri).ok()?)?;
        let inside = Path::new(&path).strip_prefix(root).ok()?;
        (scheme == own_scheme).then(|| inside.to_string_lossy().into_owned())
    }

    /// Reads the file that a link names, as a snippet would.
    pub async fn read_link(
        &self,
        gate: &Gate,
        context: &Arc<Context>,
        uri: &str,
    ) -> Result<ResourceContents> {
        let Some(path) = self.path_in(&context.caller, uri) else {
            return Err(Failure::new(
                Code::FileNotFound,
                "That is no file of the workspace.",
            ));
        };
        let call = Call::built_in("workspace.read")
            .with("path", &path)
            .with("raw", true);
        let bytes = gate.call(context, call).await?.body;
        let contents = match str::from_utf8(&bytes) {
            Ok(text) if super::as_text(&bytes).is_some() => ResourceContents::text(text, uri),
            _ => ResourceContents::blob(BASE64_STANDARD.encode(&bytes), uri),
        };
        Ok(match media_type(&path) {
            Some(media) => contents.with_mime_type(media),
            None => contents,
        })
    }
}
