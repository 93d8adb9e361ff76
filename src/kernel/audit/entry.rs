//! An entry of the log, and the table that holds them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    chain::Link,
    fact::{By, Fact},
};
use crate::{
    kernel::{
        ReadTx, Result,
        store::{self, Read, Table},
    },
    model::{Address, GrantId, Timestamp},
};

/// By sequence number, from 1. A row is the very line that was hashed, so no later program can spell it differently.
pub(super) static AUDIT: Table<u64, Box<RawValue>> = Table::new("audit");

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditEntry)]
pub(crate) struct Entry {
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
    /// Covers this entry and all before it.
    pub hash: String,
}

pub(super) fn damaged(_: serde_json::Error) -> store::Error {
    store::Error::Damaged("audit")
}

pub(super) fn decode<T: DeserializeOwned>(line: Result<Box<RawValue>, store::Error>) -> Result<T> {
    Ok(serde_json::from_str(line?.get()).map_err(damaged)?)
}

/// The newest entry's place in the chain. Retention never empties the log.
pub(super) fn head(db: &dyn Read) -> Result<Link> {
    db.all(&AUDIT).next_back().map_or_else(|| Ok(Link::origin()), decode)
}

/// How many entries have ever been written.
pub(crate) fn length(tx: ReadTx) -> Result<u64> {
    Ok(head(tx.db)?.seq)
}

/// What happened. It never holds a secret or a message's text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditEvent)]
pub(crate) struct Event {
    /// Such as `grant.revoked`.
    pub kind: String,
    /// `user`, `server`, `thread:ENVIRONMENT/THREAD`, `environment:ID`, `verifier:ID`, `unknown` or `several`.
    pub actor: String,
    /// The thread that it was done to, as `ENVIRONMENT/THREAD`.
    pub thread: Option<String>,
    pub grant_id: Option<GrantId>,
    pub correlation_id: Option<String>,
    pub detail: Value,
}

impl Event {
    pub fn new(by: &By, fact: Fact) -> Self {
        Self {
            kind: fact.kind().into(),
            actor: by.to_string(),
            thread: None,
            grant_id: None,
            correlation_id: None,
            detail: serde_json::json!(fact),
        }
    }
    pub fn thread(self, thread: impl Into<Option<Address>>) -> Self {
        Self { thread: thread.into().map(|thread| thread.to_string()), ..self }
    }

    pub fn grant(self, grant: impl Into<Option<GrantId>>) -> Self {
        Self { grant_id: grant.into(), ..self }
    }

    pub fn correlation(self, id: &str) -> Self {
        Self { correlation_id: Some(id.into()), ..self }
    }
}
