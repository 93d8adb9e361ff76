//! The keys that sign and verify tokens, kept in memory so that no transaction reads a file.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};

use super::refusal::{Code, Refusal, Result};
use crate::{
    grant::{Keyring, RootKey, Verifier},
    kernel::store::{
        Read,
        tables::{ENVIRONMENT, KEYS},
    },
    model::EnvironmentId,
};

/// A linked environment's root keys, in hexadecimal, by id.
pub(crate) type RootKeys = BTreeMap<u32, String>;

pub(crate) struct Keys {
    /// The active root key and, during a rotation, its successor.
    signers: RwLock<Vec<Arc<RootKey>>>,
    /// It knows retired keys too, so that their grants can still be shown. Those are on the revocation list.
    verifier: RwLock<Arc<Verifier>>,
    /// One for each destination, so that no destination's key ever verifies another's tokens, or ours.
    linked: Mutex<HashMap<EnvironmentId, (RootKeys, Arc<Verifier>)>>,
    /// Held during a rotation.
    pub rotation_lock: tokio::sync::Mutex<()>,
}

/// A verifier for this environment's tokens, with empty caches.
fn new_verifier(db: &dyn Read) -> Result<Verifier> {
    Ok(Verifier::new(db.all(&KEYS).into_vec()?.into_iter().map(|key| (key.id, key.public_key)).collect()))
}

/// A verifier for another environment's tokens. A key that is not valid verifies nothing.
pub(crate) fn foreign_verifier<'a>(keys: impl IntoIterator<Item = (&'a u32, &'a String)>) -> Verifier {
    Verifier::new(keys.into_iter().filter_map(|(&id, key)| Some((id, key.parse().ok()?))).collect::<Keyring>())
}

impl Keys {
    pub fn new(db: &dyn Read, root: RootKey) -> Result<Self> {
        Ok(Self {
            signers: RwLock::new(vec![Arc::new(root)]),
            verifier: RwLock::new(Arc::new(new_verifier(db)?)),
            linked: Mutex::default(),
            rotation_lock: tokio::sync::Mutex::default(),
        })
    }

    pub fn verifier(&self) -> Arc<Verifier> {
        Arc::clone(&self.verifier.read())
    }

    pub fn verifier_for(&self, environment: &EnvironmentId, keys: &RootKeys) -> Arc<Verifier> {
        let mut linked = self.linked.lock();
        if let Some((_, verifier)) = linked.get(environment).filter(|(known, _)| known == keys) {
            return Arc::clone(verifier);
        }
        let verifier = Arc::new(foreign_verifier(keys));
        linked.insert(environment.clone(), (keys.clone(), Arc::clone(&verifier)));
        verifier
    }

    /// The key that `db` holds as active. So whether a rotation's commit is still to come, has failed or has succeeded,
    /// nothing is signed by a key that the same commit does not name.
    pub fn signer(&self, db: &dyn Read) -> Result<Arc<RootKey>> {
        let active = db.need(&KEYS, &db.need(&ENVIRONMENT, &())?.root_key.into())?;
        let signer = self.signers.read().iter().find(|key| key.public() == active.public_key).cloned();
        signer.ok_or_else(|| Refusal::new(Code::Unavailable, "the root key was rotated meanwhile; try again"))
    }

    /// Takes `next` into use as `db` has it. If that commit then fails, the verifier knows one key that signed nothing.
    pub fn add(&self, db: &dyn Read, previous: Arc<RootKey>, next: RootKey) -> Result<()> {
        *self.verifier.write() = Arc::new(new_verifier(db)?);
        *self.signers.write() = vec![previous, Arc::new(next)];
        Ok(())
    }
}
