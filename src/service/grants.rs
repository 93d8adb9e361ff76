//! Minting, narrowing, editing and revoking grants.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Code, ReadTx, Refusal, Result, Service, WriteTx,
    audit::Event,
    grant_index,
    grant_terms::{GrantChange, Terms},
    grant_view::{self, GrantView},
    limits,
    links::{inbound, outbound},
    projects, revocations, runs, threads,
};
use crate::{
    grant::{Denial, InvalidToken, Refused, Scope, Token, VerifiedGrant},
    model::{EnvironmentId, GrantId, InteractionMode, Operation, ProjectId, RuntimeMode, ThreadId, Timestamp},
    store::{
        Change,
        tables::{GRANT_ORDER, GRANTS, GRANTS_BY_THREAD, GrantRecord, Holder, REVOKED},
    },
};

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewGrant {
    pub source_thread_id: ThreadId,
    pub target_project_ids: Vec<ProjectId>,
    /// The linked environment that the projects are in. By default, this one.
    pub environment_id: Option<EnvironmentId>,
    /// By default, all five.
    pub operations: Option<Vec<Operation>>,
    /// By default, the source thread's at this moment.
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// RFC 3339, rounded down to a second. By default, never.
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revocation {
    #[serde(flatten)]
    pub grant: GrantView,
    /// How many queued messages this call cancelled.
    pub cancelled: usize,
    /// How many messages under it are still queued here, and how many are being worked on.
    pub queued: usize,
    pub running: usize,
}

pub(crate) fn find(tx: ReadTx, id: &GrantId) -> Result<GrantRecord> {
    tx.db.get(&GRANTS, id)?.ok_or_else(|| {
        Refusal::new(Code::GrantNotFound, format!("there is no grant {id}; `hallpass grant list --all` shows them"))
    })
}

/// The stored token, verified.
pub(crate) fn verified(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    if let Holder::Abroad { environment, .. } = &record.holder {
        return outbound::verify(tx, environment, &record.token)
            .map_err(|refused| Refused::under(record.id.clone(), refused.denial));
    }
    let verify = || tx.verifier.unwrap_or(&tx.service.keys().verifier).verify(&record.token.parse()?);
    verify().map_err(|invalid| Refused::under(record.id.clone(), invalid.into()))
}

/// The stored token, for deciding a call.
pub(crate) fn usable(tx: ReadTx, record: &GrantRecord) -> Result<VerifiedGrant, Refused> {
    if revocations::is_unstored(tx, record).map_err(|fault| Denial::Unavailable(fault.message))? {
        return Err(Refused::under(record.id.clone(), Denial::Revoked));
    }
    verified(tx, record)
}

impl NewGrant {
    /// Who would hold the grant, and on which terms. It refuses whatever minting would.
    pub fn plan(&self, tx: ReadTx) -> Result<(Holder, Terms)> {
        let source = threads::find(tx, &self.source_thread_id)?;
        if source.archived {
            return Err(Refusal::invalid(format!("the thread {} is archived; unarchive it first", source.id)));
        }
        let change = GrantChange {
            target_project_ids: Some(self.target_project_ids.clone()),
            operations: self.operations.clone(),
            max_runtime_mode: self.max_runtime_mode,
            max_interaction_mode: self.max_interaction_mode,
            expires_at: self.expires_at.map(Some),
        };
        let (holder, defaults) = match self.environment_id.as_ref().filter(|id| **id != tx.service.environment) {
            Some(environment) => {
                let (holder, most) = outbound::offer(tx, source.id, environment)?;
                (
                    holder,
                    Terms { operations: most.operations.clone(), ..Terms::defaults(source.modes.meet(most.ceiling())) },
                )
            }
            None => (Holder::Thread(source.id), Terms::defaults(source.modes)),
        };
        let terms = checked(tx, &holder, &defaults, &change)?;
        Ok((holder, terms))
    }
}

/// The terms of a new token.
pub(crate) fn checked(tx: ReadTx, holder: &Holder, from: &Terms, change: &GrantChange) -> Result<Terms> {
    let terms = from.changed(change, tx.now)?;
    if let Holder::Abroad { environment, .. } = holder {
        let terms = outbound::within(tx, environment, terms)?;
        return limits::check(tx, holder, &terms).map(|()| terms);
    }
    limits::check(tx, holder, &terms)?;
    let own = holder.thread().map(|thread| threads::find(tx, thread)).transpose()?.map(|thread| thread.project);
    for project in change.target_project_ids.iter().flatten() {
        projects::find(tx, project).map_err(|missing| match missing.code {
            Code::ProjectNotFound => Refusal::invalid(missing.message),
            _ => missing,
        })?;
        if Some(project) == own.as_ref() {
            return Err(Refusal::invalid(format!(
                "{project} is the thread's own project, which needs no grant; leave it out"
            )));
        }
    }
    Ok(terms)
}

fn sign(tx: ReadTx, id: &GrantId, holder: &Holder, terms: &Terms) -> Result<Token> {
    let here = &tx.service.environment;
    let scope = match holder {
        Holder::Thread(thread) => Scope::for_thread(&tx.service.address(thread), []),
        Holder::Abroad { thread, environment, .. } => {
            return outbound::attenuate(tx, environment, &terms.bound(Scope::default().with_source_thread(thread)))?
                .map_err(unwritable);
        }
        Holder::Environment(source) => Scope::for_environment(source, here, []),
    };
    super::keys::signer(tx)?.mint(id, &terms.bound(scope)).map_err(unwritable)
}

fn unwritable(cause: InvalidToken) -> Refusal {
    Refusal::invalid(format!("the token cannot be written: {cause}. Editing the grant makes a new, short one"))
}

/// Stores a grant's current token, and records what it now allows.
pub(super) fn save(tx: &mut WriteTx, record: &GrantRecord, actor: &str, kind: &str) -> Result<()> {
    let grant = verified(tx.read(), record)?;
    tx.db.put(&GRANTS, &record.id, record)?;
    grant_index::add(tx, record, grant.scope())?;
    announce(tx, record)?;
    let detail = json!({ "holder": record.holder, "terms": Terms::of(grant.scope()), "keyId": grant.root_key_id() });
    event(tx, record, actor, kind).detail(detail).record(tx)
}

fn event(tx: &WriteTx, record: &GrantRecord, actor: &str, kind: &str) -> Event {
    Event::by(actor, kind).grant(record.id.clone()).thread(record.holder.thread().map(|id| tx.service.address(id)))
}

fn announce(tx: &mut WriteTx, record: &GrantRecord) -> Result<()> {
    tx.db.announce(Change::Authority);
    if let Some(thread) = record.holder.thread() {
        tx.db.announce(Change::Thread(thread.clone()));
    }
    let Holder::Abroad { environment, .. } = &record.holder else { return Ok(()) };
    outbound::note_change(tx, environment, record, false)
}

/// Cancels what is queued under a grant. Across a link, the other end does the same when it hears.
pub(crate) fn cancel_queued(tx: &mut WriteTx, record: &GrantRecord) -> Result<usize> {
    match &record.holder {
        Holder::Thread(_) => {}
        Holder::Environment(source) => inbound::note_cancelled(tx, source, &record.id)?,
        Holder::Abroad { environment, .. } => outbound::note_change(tx, environment, record, true)?,
    }
    runs::cancel_under(tx, &record.id, None)
}

pub(crate) fn mint(tx: &mut WriteTx, holder: Holder, terms: &Terms) -> Result<GrantRecord> {
    grant_index::drop_expired(tx)?;
    let id = GrantId::generate();
    let newest = tx.db.all(&GRANT_ORDER).next_back().transpose()?;
    let serial = newest.map(|id| tx.db.need(&GRANTS, &id)).transpose()?.map_or(1, |newest| newest.serial + 1);
    let token = sign(tx.read(), &id, &holder, terms)?.expose().into();
    let record = GrantRecord { id, serial, holder, token, created_at: tx.now, revoked_at: None };
    tx.db.put(&GRANT_ORDER, &serial, &record.id)?;
    if let Some(thread) = record.holder.thread() {
        tx.db.put(&GRANTS_BY_THREAD, &(thread.clone(), serial), &record.id)?;
    }
    save(tx, &record, "user", "grant.created")?;
    Ok(record)
}

/// Gives a live grant the token that `next` makes from its record and its terms.
fn replace(
    tx: &mut WriteTx,
    id: &GrantId,
    kind: &str,
    next: impl FnOnce(ReadTx, &mut GrantRecord, Terms) -> Result<Token>,
) -> Result<GrantView> {
    let mut record = find(tx.read(), id)?;
    let grant = verified(tx.read(), &record)?;
    if let Err(ended) = usable(tx.read(), &record).and_then(|_| Ok(grant.check_live(&tx.read(), tx.now)?)) {
        return Err(Refusal::conflict(format!("{ended}, so it cannot be changed; make a new one")));
    }
    grant_index::remove(tx, &record, grant.scope())?;
    record.token = next(tx.read(), &mut record, Terms::of(grant.scope()))?.expose().into();
    save(tx, &record, "user", kind)?;
    grant_view::describe_with_token(tx.read(), record)
}

/// Ends a grant and all that was derived from it. Doing so again changes nothing.
pub(crate) fn revoke(tx: &mut WriteTx, mut record: GrantRecord, actor: &str, why: &str) -> Result<GrantRecord> {
    if record.revoked_at.is_some() {
        return Ok(record);
    }
    let grant = verified(tx.read(), &record)?;
    let first_own = if let Holder::Abroad { first_block, .. } = record.holder { first_block } else { 0 };
    let id = grant.revocation_ids().get(first_own).ok_or_else(|| unwritable(InvalidToken::Malformed))?;
    tx.db.put(&REVOKED, id, &tx.now)?;
    record.revoked_at = Some(tx.now);
    tx.db.put(&GRANTS, &record.id, &record)?;
    grant_index::end(tx, &record, grant.scope())?;
    announce(tx, &record)?;
    let detail = json!({ "revocationId": id.to_string(), "reason": why });
    event(tx, &record, actor, "grant.revoked").detail(detail).record(tx)?;
    Ok(record)
}

pub(crate) fn revoke_for_user(tx: &mut WriteTx, id: &GrantId, cancel_queued: bool) -> Result<Revocation> {
    let record = revoke(tx, find(tx.read(), id)?, "user", "the user revoked it")?;
    let cancelled = if cancel_queued { self::cancel_queued(tx, &record)? } else { 0 };
    let open = runs::open_under(tx.read(), id)?;
    let running = open.iter().filter(|(_, run)| run.status.is_active()).count();
    let grant = grant_view::describe_with_token(tx.read(), record)?;
    Ok(Revocation { grant, cancelled, queued: open.len() - running, running })
}

impl Service {
    pub async fn create_grant(self: &Arc<Self>, new: NewGrant) -> Result<GrantView> {
        self.write(move |tx| {
            let (holder, terms) = new.plan(tx.read())?;
            let record = mint(tx, holder, &terms)?;
            grant_view::describe_with_token(tx.read(), record)
        })
        .await
        .inspect_err(|refusal| self.count_refusal("user", "mint", refusal.code))
    }

    /// Appends a block to the stored token.
    pub async fn narrow_grant(self: &Arc<Self>, id: GrantId, change: GrantChange) -> Result<GrantView> {
        self.write(move |tx| {
            replace(tx, &id, "grant.narrowed", |tx, record, old| {
                let terms = old.changed(&change, tx.now)?;
                if let Some(excess) = terms.excess_over(&old) {
                    let message = format!(
                        "the grant does not allow {excess}, and narrowing cannot add it; edit the grant instead"
                    );
                    return Err(Refusal::invalid(message));
                }
                let block = terms.narrowing(&change);
                if block == Scope::default() {
                    return Err(Refusal::invalid(
                        "nothing to narrow; give projects, operations, a ceiling or an expiry",
                    ));
                }
                record.token.parse::<Token>().and_then(|token| token.attenuate(&block)).map_err(unwritable)
            })
        })
        .await
    }

    /// Mints a new token under the same id.
    pub async fn edit_grant(self: &Arc<Self>, id: GrantId, change: GrantChange) -> Result<GrantView> {
        self.write(move |tx| {
            replace(tx, &id, "grant.edited", |tx, record, old| {
                sign(tx, &record.id, &record.holder, &checked(tx, &record.holder, &old, &change)?)
            })
        })
        .await
        .inspect_err(|refusal| self.count_refusal("user", "mint", refusal.code))
    }
}
