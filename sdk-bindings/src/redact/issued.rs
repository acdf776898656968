//! The latest tokens of one account, so that the set to redact does not grow for ever.

use std::collections::VecDeque;

use secrecy::{ExposeSecret, SecretString};

use super::Redactor;

/// A reply may still echo a token for a while after it is replaced.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Issued(VecDeque<SecretString>);

impl Issued {
    pub fn add(&mut self, token: &str, redactor: &Redactor) {
        match self
            .0
            .iter()
            .position(|known| known.expose_secret() == token)
        {
            Some(at) => drop(self.0.remove(at)),
            None => redactor.add(token),
        }
        self.0.push_back(token.into());
        if self.0.len() > KEPT
            && let Some(old) = self.0.pop_front()
        {
            redactor.forget(old.expose_secret());
        }
    }
}
