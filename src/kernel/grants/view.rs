//! Grants as the user and their holders see them.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    limits::{self, Taken},
    stored, tasks,
};
use crate::{
    kernel::{
        ReadTx, Result, Service,
        audit::usage_counters,
        context::{
            page::{Page, Paging},
            preconditions::Tagged,
        },
        store::tables::{GRANT_ORDER, GRANTS, GRANTS_BY_THREAD, GrantRecord, Holder},
    },
    model::{EnvironmentId, GrantId, GrantState, Revoked, Terms, ThreadId, Timestamp, Usage},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Grant)]
pub(crate) struct GrantView {
    pub id: GrantId,
    pub state: GrantState,
    /// Null for a link, which a whole environment holds.
    pub source_thread_id: Option<ThreadId>,
    pub source_environment_id: EnvironmentId,
    /// The environment that the projects are in.
    pub environment_id: EnvironmentId,
    /// What it gets within the limits.
    #[serde(flatten)]
    pub terms: Terms,
    /// The sends and starts that it has been used for, and the starts that its runs made.
    pub tasks_used: u64,
    /// What the agents of those tasks have reported, on this machine.
    pub usage: Option<Usage>,
    /// What its token allows beyond its terms.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taken_by_limits: Vec<Taken>,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Revoked>,
    /// The expired grant that this one renews, and the grant that renews this one.
    pub renews_grant_id: Option<GrantId>,
    pub renewed_as_grant_id: Option<GrantId>,
    pub last_used_at: Option<Timestamp>,
    /// The Biscuit token, in URL-safe base64. A thread is never shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The checks of each of the token's blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datalog: Option<Vec<Vec<String>>>,
}

impl Tagged for GrantView {
    fn settings(&self) -> impl Serialize {
        (&self.terms, self.state)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GrantFilter {
    pub source_thread: Option<ThreadId>,
    pub state: Option<GrantState>,
}

pub(crate) fn describe(tx: ReadTx, record: GrantRecord) -> Result<GrantView> {
    let here = || tx.context.environment.clone();
    let (source_environment_id, environment_id) = match &record.holder {
        Holder::Thread(_) => (here(), here()),
        Holder::Environment(source) => (source.clone(), here()),
        Holder::Remote { environment, .. } => (here(), environment.clone()),
    };
    let grant = stored::verified(tx, &record)?;
    Ok(GrantView {
        state: stored::state(tx, &record)?,
        terms: stored::own_terms(&record, &grant),
        tasks_used: tasks::used(tx, &record.id)?,
        usage: tasks::cost(tx, &record.id)?,
        taken_by_limits: limits::taken(&grant),
        last_used_at: usage_counters::usage(tx, &record.id)?.last_used_at,
        source_thread_id: record.holder.thread().cloned(),
        source_environment_id,
        environment_id,
        id: record.id,
        created_at: record.created_at,
        revoked_at: record.revoked_at,
        revoked: record.revoked,
        renews_grant_id: record.renews,
        renewed_as_grant_id: record.renewed_as,
        token: None,
        datalog: None,
    })
}

pub(crate) fn describe_with_token(tx: ReadTx, record: GrantRecord) -> Result<GrantView> {
    let grant = stored::verified(tx, &record)?;
    let datalog = grant.blocks().iter().map(|block| block.iter().map(ToString::to_string).collect()).collect();
    Ok(GrantView { token: Some(record.token.clone()), datalog: Some(datalog), ..describe(tx, record)? })
}

impl Service {
    pub fn grant(&self, id: &GrantId) -> Result<GrantView> {
        self.read(|tx| describe_with_token(tx, stored::find(tx, id)?))
    }

    /// Oldest first.
    pub fn list_grants(&self, filter: &GrantFilter, paging: &Paging) -> Result<Page<GrantView>> {
        let after = paging.after::<u64>()?.unwrap_or(0);
        self.read(|tx| {
            let ids = match &filter.source_thread {
                Some(thread) => tx.db.scan_from(&GRANTS_BY_THREAD, thread, Bound::Excluded(&(thread.clone(), after))),
                None => tx.db.range(&GRANT_ORDER, Bound::Excluded(&after), Bound::Unbounded),
            };
            let wanted = |id: Result<GrantId, _>| -> Result<_> {
                let record = tx.db.need(&GRANTS, &id?)?;
                let fits = filter.state.is_none() || filter.state == Some(stored::state(tx, &record)?);
                Ok(fits.then_some(record))
            };
            let records = ids.filter_map(|id| wanted(id).transpose());
            paging.collect(records, |record| record.serial, |record| describe_with_token(tx, record))
        })
    }
}
