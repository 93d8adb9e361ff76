//! Reaching other environments: invites, TLS, signed requests, forwarded calls and the collecting of replies.

mod client;
mod connections;
mod exchange;
mod files;
pub(crate) mod invite;
mod pairing;
pub(crate) mod signature;
mod sync;
pub(crate) mod tls;

pub(crate) use connections::Links;
