//! What the operations of one loaded document share.

use std::sync::Arc;

use url::Url;

use super::auth::{Credentials, Places};
use super::document::Document;
use super::security::Schemes;
use super::servers::Servers;
use crate::Failure;
use crate::config::{self, Shared};
use crate::schema::Definitions;

pub struct Service {
    pub name: String,
    pub config: config::Api,
    pub shared: Arc<Shared>,
    pub document: Arc<Document>,
    pub definitions: Arc<Definitions>,
    pub servers: Servers,
    pub credentials: Credentials,
}

impl Service {
    /// `location` is the document's own URL, unless it is a file.
    pub fn new(
        name: &str,
        config: &config::Api,
        shared: &Arc<Shared>,
        document: Document,
        location: Option<&Url>,
    ) -> Result<Self, Failure> {
        let document = Arc::new(document);
        let servers = Servers::new(name, config, &document, location);
        let base = servers.base().ok();
        let places = Places {
            document: location,
            base: base.as_ref(),
        };
        let credentials = Credentials::new(
            name,
            config,
            Schemes::new(&document),
            places,
            &shared.redactor,
        )?;
        let referred = Arc::clone(&document);
        Ok(Self {
            name: name.to_owned(),
            config: config.clone(),
            shared: Arc::clone(shared),
            definitions: Definitions::new(move |reference| referred.follow(reference)),
            document,
            servers,
            credentials,
        })
    }
}
