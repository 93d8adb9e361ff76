//! The credentials of other servers, which may ask for decisions and do nothing else.

use std::{ops::Bound, sync::Arc};

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, Refusal, Result, Service, WriteTx,
    audit::Event,
    credentials::{self, Subject},
    page::{self, Page, Paging},
};
use crate::{
    model::{Timestamp, random_suffix},
    store::Table,
};

static VERIFIERS: Table<String, Stored> = Table::new("verifiers");

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Verifier {
    /// The audit log calls it `verifier:ID`.
    pub id: String,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    verifier: Verifier,
    /// Its token's digest.
    credential: String,
}

fn record(tx: &mut WriteTx, kind: &str, verifier: &Verifier) -> Result<()> {
    Event::by_user(kind).detail(json!({ "verifierId": verifier.id, "name": verifier.name })).record(tx)
}

impl Service {
    /// The token is given this once. Two may share a name, so that a server can move to a new token with no gap.
    pub async fn add_verifier(self: &Arc<Self>, name: &str) -> Result<(Verifier, SecretString)> {
        let name = page::name("name", name)?;
        self.write(move |tx| {
            let verifier = Verifier { id: format!("vf_{}", random_suffix()), name, created_at: tx.now };
            let (token, credential) = credentials::issue(tx, Subject::Verifier(verifier.id.clone()), None)?;
            tx.db.put(&VERIFIERS, &verifier.id, &Stored { verifier: verifier.clone(), credential })?;
            record(tx, "verifier.added", &verifier)?;
            Ok((verifier, token))
        })
        .await
    }

    pub fn list_verifiers(&self, paging: &Paging) -> Result<Page<Verifier>> {
        let after = paging.after::<String>()?;
        self.read(|tx| {
            let from = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let rows = tx.db.range(&VERIFIERS, from, Bound::Unbounded);
            paging.collect(rows, |stored| stored.verifier.id.clone(), |stored| Ok(stored.verifier))
        })
    }

    pub async fn remove_verifier(self: &Arc<Self>, id: String) -> Result<()> {
        self.write(move |tx| {
            let missing = || {
                Refusal::new(Code::NotFound, "there is no verifier with that id; `hallpass verifier list` shows them")
            };
            let Stored { verifier, credential } = tx.db.get(&VERIFIERS, &id)?.ok_or_else(missing)?;
            tx.db.remove(&VERIFIERS, &id)?;
            credentials::withdraw(tx, &credential)?;
            record(tx, "verifier.removed", &verifier)
        })
        .await
    }
}
