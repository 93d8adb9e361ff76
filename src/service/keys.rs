//! The root key that signs new grants, the verifier for all of them, and rotating and retiring keys.

use std::{io, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    audit::{Event, checkpoints},
    grant_view::{self, GrantView},
    pause,
};
use crate::{
    grant::{RootKey, Token, Verifier},
    model::GrantId,
    store::{
        Change, KeyFile, Read,
        tables::{ENVIRONMENT, Environment, GrantRecord, Holder, KEYS, KeyRecord, KeyState},
    },
};

pub(crate) struct Keys {
    /// Only a cache: see [`signer`].
    root: Arc<RootKey>,
    /// It knows retired keys too, so that their grants can still be shown. Those are on the revocation list.
    pub verifier: Verifier,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Retirement {
    #[serde(flatten)]
    pub key: KeyRecord,
    pub revoked_grant_ids: Vec<GrantId>,
}

impl Keys {
    pub(super) fn load(db: &dyn Read, root: RootKey) -> Result<Self> {
        Ok(Self { root: Arc::new(root), verifier: verifier(db)? })
    }
}

/// A verifier for this environment's tokens, which has seen none yet.
pub(crate) fn verifier(db: &dyn Read) -> Result<Verifier> {
    Ok(Verifier::new(db.all(&KEYS).into_vec()?.into_iter().map(|key| (key.id, key.public_key)).collect()))
}

fn file_fault(cause: impl ToString) -> Refusal {
    Refusal::new(Code::Unavailable, cause.to_string())
}

/// The key that is active in `view`. The transaction at hand decides, so whether a rotation's commit is still to come,
/// has failed or has succeeded, nothing is signed by a key that the same commit does not hold as active.
pub(super) fn signer(tx: ReadTx) -> Result<Arc<RootKey>> {
    let active = tx.db.need(&KEYS, &tx.db.need(&ENVIRONMENT, &())?.root_key.into())?;
    let cached = Arc::clone(&tx.service.keys().root);
    if cached.public() == active.public_key {
        return Ok(cached);
    }
    let stored = tx.service.folder.read_key(KeyFile::Root(active.id)).map_err(file_fault)?;
    let other = || file_fault(format!("the file of key {} holds another key; put the right one back", active.id));
    (stored.public() == active.public_key).then(|| Arc::new(stored)).ok_or_else(other)
}

fn find(tx: ReadTx, id: u32) -> Result<KeyRecord> {
    let missing = || Refusal::new(Code::NotFound, format!("there is no key {id}; `hallpass keys list` shows them"));
    tx.db.get(&KEYS, &id.into())?.ok_or_else(missing)
}

/// The live grants whose current token the key signed. One that reaches another environment was signed there.
fn grants_under(tx: ReadTx, key: u32) -> Result<Vec<GrantRecord>> {
    pause::live_grants(tx, |record| {
        !matches!(record.holder, Holder::Abroad { .. })
            && record.token.parse::<Token>().and_then(|token| token.root_key_id()) == Ok(Some(key))
    })
}

fn save(tx: &mut WriteTx, key: &KeyRecord) -> Result<()> {
    tx.db.announce(Change::Authority);
    Ok(tx.db.put(&KEYS, &key.id.into(), key)?)
}

fn record(tx: &mut WriteTx, kind: &str, key: &KeyRecord) -> Result<()> {
    Event::by_user(kind).detail(json!({ "keyId": key.id, "publicKey": key.public_key })).record(tx)
}

impl Service {
    pub fn keys(&self) -> Arc<Keys> {
        Arc::clone(&self.keys.read())
    }

    pub fn list_keys(&self) -> Result<Vec<KeyRecord>> {
        self.read(|tx| Ok(tx.db.all(&KEYS).into_vec()?))
    }

    /// The new key's file is durable before the commit that names it. No file is replaced: one that the database does
    /// not know may be from a crash between the two, but also from after the backup that it was restored from.
    pub async fn rotate_key(self: &Arc<Self>) -> Result<KeyRecord> {
        self.write(|tx| {
            let environment = tx.db.need(&ENVIRONMENT, &())?;
            let old = find(tx.read(), environment.root_key)?;
            let folder = &tx.service.folder;
            let free = (old.id + 1..u32::MAX).map(KeyFile::Root).find(|&file| !folder.key_path(file).exists());
            let root = folder.create_key(free.ok_or_else(|| file_fault("no key id is left"))?).map_err(file_fault)?;
            let new =
                KeyRecord { id: root.id(), public_key: root.public(), state: KeyState::Active, created_at: tx.now };
            record(tx, "key.rotated", &new)?;
            // The old key's last signature covers the entry that names its successor.
            checkpoints::store(tx, 1)?;
            save(tx, &KeyRecord { state: KeyState::Verifying, ..old })?;
            save(tx, &new)?;
            tx.db.put(&ENVIRONMENT, &(), &Environment { root_key: new.id, ..environment })?;
            // Now, since the next request of this commit may mint. If the commit fails, the verifier knows one key that
            // signed nothing.
            *tx.service.keys.write() = Arc::new(Keys::load(tx.read().db, root)?);
            Ok(new)
        })
        .await
    }

    /// What retiring the key would end. Once the key is no longer active, that can only get less.
    pub async fn grants_under_key(self: &Arc<Self>, id: u32) -> Result<Vec<GrantView>> {
        self.read_long(move |tx| {
            grants_under(tx, find(tx, id)?.id)?.into_iter().map(|record| grant_view::describe(tx, record)).collect()
        })
        .await
    }

    /// Revokes the key's grants and marks it in one commit, and only then deletes its secret. After a crash between the
    /// two, the next start deletes the file.
    pub async fn retire_key(self: &Arc<Self>, id: u32) -> Result<Retirement> {
        let retired = self.write(move |tx| {
            let mut key = find(tx.read(), id)?;
            if key.state == KeyState::Active {
                return Err(Refusal::conflict(format!("key {id} signs new grants; run `hallpass keys rotate` first")));
            }
            let live = grants_under(tx.read(), id)?;
            let revoked_grant_ids = pause::revoke_each(tx, live, &format!("the user retired key {id}"))?;
            if std::mem::replace(&mut key.state, KeyState::Retired) != KeyState::Retired {
                save(tx, &key)?;
                record(tx, "key.retired", &key)?;
            }
            Ok(Retirement { key, revoked_grant_ids })
        });
        let retired = retired.await?;
        self.delete_secret(id).map(|()| retired)
    }

    pub(super) fn delete_retired_secrets(&self) -> Result<()> {
        let retired = self.list_keys()?.into_iter().filter(|key| key.state == KeyState::Retired);
        retired.filter_map(|key| self.delete_secret(key.id).err()).for_each(|fault| tracing::warn!(%fault));
        Ok(())
    }

    fn delete_secret(&self, id: u32) -> Result<()> {
        let path = self.folder.key_path(KeyFile::Root(id));
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(file_fault(format!(
                "key {id} is retired and its grants have ended, but {} cannot be deleted: {error}. Delete it yourself",
                path.display()
            ))),
            _ => Ok(()),
        }
    }
}
