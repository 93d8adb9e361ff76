//! Grants as the user and their holders see them.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ReadTx, Result, Service,
    access::{self, Question, Using},
    credentials::ThreadCredential,
    grant_index,
    grant_terms::Terms,
    grants,
    page::{Page, Paging},
    tally,
    timeline::Budget,
};
use crate::{
    grant::{Action, Basis, Denial, Refused, Target},
    model::{EnvironmentId, GrantId, ThreadId, Timestamp, string_enum},
    store::tables::{GRANT_ORDER, GRANTS, GRANTS_BY_THREAD, GrantRecord, Holder, REACH, Reach, THREADS},
};

string_enum! {
    pub(crate) enum GrantState {
        Active = "active",
        Revoked = "revoked",
        Expired = "expired",
    }
}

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
    #[serde(flatten)]
    pub terms: Terms,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    /// The Biscuit token, in URL-safe base64. A thread is never shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The checks of each of the token's blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datalog: Option<Vec<Vec<String>>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GrantFilter {
    pub source_thread: Option<ThreadId>,
    pub state: Option<GrantState>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplyRight {
    pub thread_id: ThreadId,
    pub grant_id: GrantId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_id: Option<EnvironmentId>,
}

/// The answer of `grant_list`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OwnGrants {
    pub grants: Vec<GrantView>,
    pub reply_to: Vec<ReplyRight>,
    pub next_cursor: Option<usize>,
}

pub(crate) fn state(tx: ReadTx, record: &GrantRecord) -> Result<GrantState> {
    if record.revoked_at.is_some() {
        return Ok(GrantState::Revoked);
    }
    match grants::verified(tx, record)?.check_live(&tx, tx.now) {
        Ok(()) => Ok(GrantState::Active),
        Err(Denial::Revoked) => Ok(GrantState::Revoked),
        Err(Denial::Expired(_)) => Ok(GrantState::Expired),
        Err(fault) => Err(Refused::from(fault).into()),
    }
}

pub(crate) fn describe(tx: ReadTx, record: GrantRecord) -> Result<GrantView> {
    let here = || tx.service.environment.clone();
    let (source_environment_id, environment_id) = match &record.holder {
        Holder::Thread(_) => (here(), here()),
        Holder::Environment(source) => (source.clone(), here()),
        Holder::Abroad { environment, .. } => (here(), environment.clone()),
    };
    Ok(GrantView {
        state: state(tx, &record)?,
        terms: Terms::of(grants::verified(tx, &record)?.scope()),
        last_used_at: tally::usage(tx, &record.id)?.last_used_at,
        source_thread_id: record.holder.thread().cloned(),
        source_environment_id,
        environment_id,
        id: record.id,
        created_at: record.created_at,
        revoked_at: record.revoked_at,
        token: None,
        datalog: None,
    })
}

pub(crate) fn describe_with_token(tx: ReadTx, record: GrantRecord) -> Result<GrantView> {
    let grant = grants::verified(tx, &record)?;
    let datalog = grant.blocks().iter().map(|block| block.iter().map(ToString::to_string).collect()).collect();
    Ok(GrantView { token: Some(record.token.clone()), datalog: Some(datalog), ..describe(tx, record)? })
}

impl Service {
    pub fn grant(&self, id: &GrantId) -> Result<GrantView> {
        self.read(|tx| describe_with_token(tx, grants::find(tx, id)?))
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
                let fits = filter.state.is_none() || filter.state == Some(state(tx, &record)?);
                Ok(fits.then_some(record))
            };
            let records = ids.filter_map(|id| wanted(id).transpose());
            paging.collect(records, |record| record.serial, |record| describe_with_token(tx, record))
        })
    }

    /// What a thread may use, from the `cursor`th entry on: its live grants, then its rights to reply.
    pub fn own_grants(&self, credential: &ThreadCredential, cursor: usize) -> Result<OwnGrants> {
        self.read(|tx| {
            let thread = access::active_thread(tx, credential)?;
            let held = grant_index::live_grants(tx, &thread.id)?;
            let mut rights = Vec::new();
            for reached in tx.db.scan(&REACH, &thread.id) {
                let reached = reached?;
                let Reach::Sender(sender) = reached.reach else { continue };
                let environment_id = Some(sender.environment.clone()).filter(|id| *id != self.environment);
                let right = ReplyRight { thread_id: sender.thread.clone(), grant_id: reached.grant, environment_id };
                let question = Question {
                    using: Using::Id(right.grant_id.to_string()),
                    ..Question::new(access::party(tx, &thread), Action::Send(None), Target::Unknown(sender))
                };
                let exists = right.environment_id.is_some() || tx.db.has(&THREADS, &right.thread_id)?;
                if exists && question.decide_unpaused(tx).is_ok_and(|allowed| matches!(allowed.basis, Basis::Reply(_)))
                {
                    rights.push(right);
                }
            }

            let (total, skipped_rights) = (held.len() + rights.len(), cursor.saturating_sub(held.len()));
            let (mut budget, mut grants) = (Budget::new(), Vec::new());
            for record in held.into_iter().skip(cursor) {
                let grant = describe(tx, record)?;
                if !budget.spend(&grant) {
                    return Ok(OwnGrants { next_cursor: Some(cursor + grants.len()), grants, reply_to: Vec::new() });
                }
                grants.push(grant);
            }
            let reply_to: Vec<_> =
                rights.into_iter().skip(skipped_rights).take_while(|right| budget.spend(right)).collect();
            let next = cursor.saturating_add(grants.len() + reply_to.len());
            Ok(OwnGrants { grants, reply_to, next_cursor: (next < total).then_some(next) })
        })
    }
}
