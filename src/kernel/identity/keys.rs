//! Listing and rotating the root keys, and deleting the secret of one that is retired.

use std::io;

use crate::kernel::{
    Code, ReadTx, Refusal, Result, Service, User, WriteTx,
    audit::{By, Event, Fact, checkpoints},
    store::{
        Change, KeyFile,
        tables::{ENVIRONMENT, Environment, KEYS, KeyRecord, KeyState},
    },
};

fn file_fault(cause: impl ToString) -> Refusal {
    Refusal::new(Code::Unavailable, cause.to_string())
}

pub(crate) fn find(tx: ReadTx, id: u32) -> Result<KeyRecord> {
    let missing = || Refusal::new(Code::NotFound, format!("there is no key {id}; `hallpass keys list` shows them"));
    tx.db.get(&KEYS, &id.into())?.ok_or_else(missing)
}

fn save(tx: &mut WriteTx, key: &KeyRecord) -> Result<()> {
    tx.db.announce(Change::Authority);
    Ok(tx.db.put(&KEYS, &key.id.into(), key)?)
}

/// Doing so again changes nothing.
pub(in crate::kernel) fn mark_retired(tx: &mut WriteTx, key: &mut KeyRecord) -> Result<()> {
    if std::mem::replace(&mut key.state, KeyState::Retired) == KeyState::Retired {
        return Ok(());
    }
    save(tx, key)?;
    Event::new(&By::User, Fact::KeyRetired { key_id: key.id, public_key: key.public_key }).record(tx)
}

impl Service {
    pub fn list_keys(&self) -> Result<Vec<KeyRecord>> {
        self.read(|tx| Ok(tx.db.all(&KEYS).into_vec()?))
    }
}

impl User {
    /// The new key's file is durable before the commit that names it. No file is replaced: one that the database does
    /// not know may be from a crash between the two, but also from after the backup that it was restored from.
    pub async fn rotate_key(&self) -> Result<KeyRecord> {
        let _rotating = self.keys.rotation_lock.lock().await;
        let newest = self.list_keys()?.last().map_or(0, |key| key.id);
        let free = (newest + 1..u32::MAX).map(KeyFile::Root).find(|&file| !self.folder.key_path(file).exists());
        let root = self.folder.create_key(free.ok_or_else(|| file_fault("no key id is left"))?).map_err(file_fault)?;
        self.write(|tx| {
            let (environment, previous) = (tx.db.need(&ENVIRONMENT, &())?, tx.context.keys.signer(tx.read().db)?);
            let old = find(tx.read(), environment.root_key)?;
            let new =
                KeyRecord { id: root.id(), public_key: root.public(), state: KeyState::Active, created_at: tx.now };
            Event::new(&By::User, Fact::KeyRotated { key_id: new.id, public_key: new.public_key }).record(tx)?;
            // The old key's last signature covers the entry that names its successor.
            checkpoints::store(tx, 1)?;
            save(tx, &KeyRecord { state: KeyState::Verifying, ..old })?;
            save(tx, &new)?;
            tx.db.put(&ENVIRONMENT, &(), &Environment { root_key: new.id, ..environment })?;
            // Now, since the next request of this commit may mint.
            tx.context.keys.add(tx.read().db, previous, root)?;
            Ok(new)
        })
        .await
    }

    pub fn delete_retired_secrets(&self) -> Result<()> {
        let retired = self.list_keys()?.into_iter().filter(|key| key.state == KeyState::Retired);
        retired.filter_map(|key| self.delete_secret(key.id).err()).for_each(|fault| tracing::warn!(%fault));
        Ok(())
    }

    pub fn delete_secret(&self, id: u32) -> Result<()> {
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
