//! Builds a `World` from a snapshot's threads and live grants.

use super::{edges::Judge, world::World};
use crate::{
    grant::{Denial, Keyring, Refused, RootKey, Scope, VerifiedGrant, Verifier},
    model::GrantId,
    service::{
        ReadTx, Refusal, Result,
        audit::usage_counters,
        context::{counters::Usage, unless_refused},
        grants::{self, Terms},
    },
    store::tables::{GRANT_ORDER, GRANTS, Holder, THREADS},
};

impl World {
    pub fn load(tx: ReadTx) -> Result<Self> {
        let mut world = Self::of_threads(tx.db.all(&THREADS).into_vec()?);
        world.add_own_projects(tx)?;
        world.add_attachments(tx)?;
        // One grant's questions come together, so its token is verified once however few the verifier keeps.
        for id in tx.db.all(&GRANT_ORDER) {
            if tx.context.stopping.is_cancelled() {
                return Err(Refusal::stopping());
            }
            let record = tx.db.need(&GRANTS, &id?)?;
            if record.revoked_at.is_some() {
                continue;
            }
            let live = |grant: VerifiedGrant| Ok(grant.check_live(&tx, tx.now).map(|()| grant)?);
            let Some(grant) = unless_refused(grants::usable(tx, &record).and_then(live))? else { continue };
            let (terms, usage) = (Terms::of(grant.scope()), usage_counters::usage(tx, &record.id)?);
            let judge = match record.holder {
                Holder::Remote { .. } => Judge::Token(grant),
                _ => Judge::Stored(record.id.clone()),
            };
            let at = world.add_grant(Some(record.id), record.holder, terms, record.created_at, usage)?;
            world.add_edges(tx, at, &judge)?;
        }
        Ok(world)
    }

    /// Adds a grant that is not stored, and gives its position. Its token is signed with a key that is thrown away.
    pub fn suppose(&mut self, tx: ReadTx, holder: Holder, terms: Terms) -> Result<usize> {
        let here = &tx.context.environment;
        let scope = match &holder {
            Holder::Thread(thread) => Scope::for_environment(here, here, []).with_source_thread(thread),
            Holder::Environment(source) => Scope::for_environment(source, here, []),
            Holder::Remote { thread, environment, .. } => {
                Scope::for_environment(here, environment, []).with_source_thread(thread)
            }
        };
        let key = RootKey::generate(0);
        let verifier = Verifier::new(Keyring::default().with(key.id(), key.public()));
        let grant = key.mint(&GrantId::generate(), &terms.bound(scope)).and_then(|token| verifier.verify(&token));
        let judge = Judge::Token(grant.map_err(|cause| Refused::from(Denial::from(cause)))?);
        let at = self.add_grant(None, holder, terms, tx.now, Usage::default())?;
        self.add_edges(tx, at, &judge)?;
        Ok(at)
    }
}
