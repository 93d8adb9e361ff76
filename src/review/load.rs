//! What a review reads from the store, and the changes to it that a preview supposes.

use std::collections::HashMap;

use crate::{
    grant::{Denial, Keyring, Refused, RootKey, Scope, VerifiedGrant, Verifier},
    kernel::{
        ReadTx, Refusal, Result,
        access::Inquiry,
        audit::usage_counters,
        context::{counters::Usage, unless_refused},
        grants::{Terms, tasks},
        store::tables::Holder,
    },
    model::{GrantId, ProjectId, Thread, Timestamp},
    service::requests::allowed_commands,
};

#[derive(Clone)]
pub(super) struct Loaded {
    /// None for a grant that is only supposed.
    pub id: Option<GrantId>,
    pub holder: Holder,
    pub token: VerifiedGrant,
    pub created_at: Timestamp,
    pub usage: Usage,
    pub tasks_used: u64,
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub threads: Vec<Thread>,
    /// The live ones, oldest first.
    pub grants: Vec<Loaded>,
    /// How many commands each project allows for good.
    pub commands: HashMap<ProjectId, usize>,
}

impl Snapshot {
    pub fn load(tx: ReadTx) -> Result<Self> {
        let (mut live, mut commands) = (Vec::new(), HashMap::new());
        for id in tx.db.grant_ids() {
            if tx.context.stopping.is_cancelled() {
                return Err(Refusal::stopping());
            }
            let record = tx.db.need_grant(&id?)?;
            if record.revoked_at.is_some() {
                continue;
            }
            let Some(token) = unless_refused(Inquiry::for_analysis(tx).live_token(&record))? else { continue };
            let usage = usage_counters::usage(tx, &record.id)?;
            live.push(Loaded {
                tasks_used: tasks::used(tx, &record.id)?,
                id: Some(record.id),
                holder: record.holder,
                token,
                created_at: record.created_at,
                usage,
            });
        }
        for allowed in allowed_commands::all(tx) {
            *commands.entry(allowed?.project_id).or_default() += 1;
        }
        Ok(Self { threads: tx.db.threads().into_vec()?, grants: live, commands })
    }

    /// With one more grant, which comes last.
    pub fn with_grant(mut self, tx: ReadTx, holder: Holder, terms: &Terms) -> Result<Self> {
        let token = supposed_token(tx, &holder, terms)?;
        self.grants.push(Loaded {
            id: None,
            holder,
            token,
            created_at: tx.now(),
            usage: Usage::default(),
            tasks_used: 0,
        });
        Ok(self)
    }

    /// With the grant at `position` on other terms or, with none, revoked.
    pub fn with_terms(mut self, tx: ReadTx, position: usize, terms: Option<&Terms>) -> Result<Self> {
        match terms {
            Some(terms) => self.grants[position].token = supposed_token(tx, &self.grants[position].holder, terms)?,
            None => drop(self.grants.remove(position)),
        }
        Ok(self)
    }
}

/// It is signed with a key that is thrown away.
pub(super) fn supposed_token(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<VerifiedGrant> {
    let here = &tx.context.environment;
    let scope = match holder {
        Holder::Thread(thread) => Scope::for_environment(here, here, []).with_source_thread(thread),
        Holder::Environment(source) => Scope::for_environment(source, here, []),
        Holder::Remote { thread, environment, .. } => {
            Scope::for_environment(here, environment, []).with_source_thread(thread)
        }
    };
    let key = RootKey::generate(0);
    let verifier = Verifier::new(Keyring::default().with(key.id(), key.public()));
    let token = key.mint(&GrantId::generate(), &terms.bound(scope)).and_then(|it| verifier.verify(&it));
    Ok(token.map(VerifiedGrant::for_analysis).map_err(|cause| Refused::from(Denial::from(cause)))?)
}
