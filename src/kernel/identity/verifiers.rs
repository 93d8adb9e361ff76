//! The credentials of other servers, which may ask for decisions and do nothing else.

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::credentials::{self, Subject};
use crate::{
    kernel::{
        Code, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::{
            input,
            page::{Page, Paging},
        },
        store::Table,
    },
    model::{Timestamp, random_suffix},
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

fn remove(tx: &mut WriteTx, Stored { verifier, credential }: &Stored, by: &By) -> Result<()> {
    tx.db.remove(&VERIFIERS, &verifier.id)?;
    credentials::withdraw(tx, credential)?;
    Event::new(by, Fact::VerifierRemoved { verifier_id: &verifier.id, name: &verifier.name }).record(tx)
}

pub(in crate::kernel) fn remove_all(tx: &mut WriteTx, by: &By) -> Result<()> {
    tx.db.all(&VERIFIERS).into_vec()?.iter().try_for_each(|stored| remove(tx, stored, by))
}

impl Service {
    pub fn list_verifiers(&self, paging: &Paging) -> Result<Page<Verifier>> {
        self.read(|tx| paging.of_table(tx.db, &VERIFIERS, |stored| stored.verifier.id.clone(), |it| Ok(it.verifier)))
    }
}

impl User {
    /// The token is given this once.
    pub async fn add_verifier(&self, name: &str) -> Result<(Verifier, SecretString)> {
        let name = input::name("name", name)?;
        self.write(move |tx| {
            let others = tx.db.all(&VERIFIERS).into_vec()?;
            input::check_unique("verifier", &name, others.iter().map(|it| (&it.verifier.id, &it.verifier.name)))?;
            let verifier = Verifier { id: format!("vf_{}", random_suffix()), name, created_at: tx.now };
            let (token, credential) = credentials::issue(tx, Subject::Verifier(verifier.id.clone()), None)?;
            tx.db.put(&VERIFIERS, &verifier.id, &Stored { verifier: verifier.clone(), credential })?;
            Event::new(&By::User, Fact::VerifierAdded { verifier_id: &verifier.id, name: &verifier.name })
                .record(tx)?;
            Ok((verifier, token))
        })
        .await
    }

    pub async fn remove_verifier(&self, id: String) -> Result<()> {
        self.write(move |tx| {
            let missing = || {
                Refusal::new(Code::NotFound, "there is no verifier with that id; `hallpass verifier list` shows them")
            };
            remove(tx, &tx.db.get(&VERIFIERS, &id)?.ok_or_else(missing)?, &By::User)
        })
        .await
    }
}
