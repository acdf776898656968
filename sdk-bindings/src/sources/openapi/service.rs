//! What the operations of one loaded document share.

use std::sync::Arc;

use url::Url;

use super::auth::{Credentials, Places};
use super::document::Document;
use super::security::Schemes;
use super::servers::Servers;
use super::sign_in;
use crate::config::{self, Shared};
use crate::schema::Definitions;
use crate::sign_in::SignIn;
use crate::{Account, Caller, Failure};

pub struct Service {
    pub name: String,
    pub config: config::Api,
    pub shared: Arc<Shared>,
    pub document: Arc<Document>,
    pub definitions: Arc<Definitions>,
    pub servers: Servers,
    pub credentials: Credentials,
    sign_in: Option<Arc<SignIn>>,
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
        let schemes = Schemes::new(&document);
        let sign_in = sign_in::of_api(name, config, &schemes, places, shared)?;
        let mut config = config.clone();
        config.auth.take_if(|_| sign_in.is_some());
        let credentials = Credentials::new(name, &config, schemes, places, &shared.redactor)?;
        let referred = Arc::clone(&document);
        Ok(Self {
            name: name.to_owned(),
            config,
            shared: Arc::clone(shared),
            definitions: Definitions::new(move |reference| referred.follow(reference)),
            document,
            servers,
            credentials,
            sign_in,
        })
    }

    pub fn account(&self, caller: &Caller) -> Option<Account> {
        Some(self.sign_in.as_ref()?.account(Some(caller)))
    }
}
