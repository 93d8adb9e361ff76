//! Retiring a root key, which ends the grants that it signed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    grant::Token,
    kernel::{
        ReadTx, Refusal, Result, Service, User,
        grants::{self, GrantView},
        identity::keys,
        store::tables::{GrantRecord, Holder, KeyRecord, KeyState},
    },
    model::GrantId,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Retirement {
    #[serde(flatten)]
    pub key: KeyRecord,
    pub revoked_grant_ids: Vec<GrantId>,
}

/// The live grants whose current token the key signed. One that reaches another environment was signed there.
fn grants_under(tx: ReadTx, key: u32) -> Result<Vec<GrantRecord>> {
    grants::all_live(tx, |record| {
        !matches!(record.holder, Holder::Remote { .. })
            && record.token.parse::<Token>().and_then(|token| token.root_key_id()) == Ok(Some(key))
    })
}

impl Service {
    /// What retiring the key would end. Once the key is no longer active, that can only get less.
    pub async fn grants_under_key(self: &Arc<Self>, id: u32) -> Result<Vec<GrantView>> {
        self.read_long(move |tx| {
            grants_under(tx, keys::find(tx, id)?.id)?.into_iter().map(|record| grants::describe(tx, record)).collect()
        })
        .await
    }
}

impl User {
    /// Revokes the key's grants and marks it in one commit, and only then deletes its secret. After a crash between the
    /// two, the next start deletes the file.
    pub async fn retire_key(&self, id: u32) -> Result<Retirement> {
        let retired = self.write(move |tx| {
            let mut key = keys::find(tx.read(), id)?;
            if key.state == KeyState::Active {
                return Err(Refusal::conflict(format!("key {id} signs new grants; run `hallpass keys rotate` first")));
            }
            let live = grants_under(tx.read(), id)?;
            let revoked_grant_ids = grants::revoke_each(tx, live, &format!("the user retired key {id}"))?;
            keys::mark_retired(tx, &mut key)?;
            Ok(Retirement { key, revoked_grant_ids })
        });
        let retired = retired.await?;
        self.delete_secret(id).map(|()| retired)
    }
}
