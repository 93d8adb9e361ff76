//! Keeps a thread's credential out of all that is stored or logged: whoever may read a thread must not become it.

use secrecy::{ExposeSecret, SecretString};

#[derive(Clone, Default)]
pub(super) struct Redactor(Option<SecretString>);

impl Redactor {
    pub fn new(credential: SecretString) -> Self {
        Self(Some(credential))
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.as_ref().map_or_else(|| text.into(), |secret| text.replace(secret.expose_secret(), "[credential]"))
    }
}
