//! Whether a person signs in to an API, and at which of its document's URLs.

use std::sync::Arc;

use url::Url;

use super::auth::Places;
use super::security::Schemes;
use crate::config::{self, Auth, Shared};
use crate::sign_in::SignIn;
use crate::{Failure, Result};

/// Whether `auth` is for a sign-in, whatever the document says.
pub fn is_for_a_person(auth: &Auth) -> bool {
    let has_own = auth.token.is_some() || auth.username.is_some() || auth.password.is_some();
    !has_own && (auth.authorization_url.is_some() || auth.client_secret.is_none())
}

pub fn of_api(
    name: &str,
    config: &config::Api,
    schemes: &Schemes,
    places: Places<'_>,
    shared: &Arc<Shared>,
) -> Result<Option<Arc<SignIn>>> {
    let mut auth = config.auth.clone().unwrap_or_default();
    let scheme = auth.scheme.as_deref();
    let parse = |url| Url::options().base_url(places.base).parse(url).ok();
    let flow = schemes
        .code_flow(scheme)
        .and_then(|(consent, token)| parse(consent).zip(parse(token)));
    let has_no_other_flow =
        flow.is_some() && auth.token_url.is_none() && schemes.token_url(scheme).is_none();
    let signs_in = match &config.auth {
        None => flow.is_some() && config.headers.is_empty() && config.query.is_empty(),
        Some(auth) => is_for_a_person(auth) || (auth.client_id.is_some() && has_no_other_flow),
    };
    let Some(base) = places.base.filter(|_| signs_in) else {
        return Ok(None);
    };

    // A fetched document can change under us, so it does not get to say where credentials go.
    let home = config.base_url.as_ref().or(places.document).unwrap_or(base);
    let mut unconfirmed = (home.origin() != base.origin()).then_some("base_url");
    if let Some((consent, token)) = flow {
        let is_seen = token.origin() == consent.origin() && auth.client_secret.is_none();
        let is_trusted = places.document.is_none() || token.origin() == home.origin() || is_seen;
        unconfirmed =
            unconfirmed.or((!is_trusted && auth.token_url.is_none()).then_some("token_url"));
        auth.authorization_url.get_or_insert(consent);
        auth.token_url.get_or_insert(token);
    }
    if auth.scopes.is_empty() {
        auth.scopes = schemes.required_scopes();
    }
    match unconfirmed {
        None => SignIn::new(name, base.clone(), auth, config.credentials, shared).map(Some),
        Some(_) if config.auth.is_none() => Ok(None),
        Some(setting) => Err(Failure::invalid_config(format!(
            "[api.{name}]: set `{setting}`, to confirm where the sign-in's credentials go."
        ))),
    }
}
