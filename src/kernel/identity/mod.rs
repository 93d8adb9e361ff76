//! Who is calling: the user, a thread or another server. And the keys that speak for this environment.

pub(crate) mod credentials;
pub(crate) mod keys;
pub(crate) mod sessions;
pub(crate) mod user;
pub(crate) mod verifiers;
