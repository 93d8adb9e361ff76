//! Minting, narrowing and editing grants.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    changes, index, limits, linked, stored,
    terms::GrantChange,
    view::{self, GrantView},
};
use crate::{
    grant::{Denial, InvalidToken, Scope, Token},
    kernel::{
        Code, ReadTx, Refusal, Result, User, WriteTx,
        audit::{By, Fact, GrantDetail},
        context::{preconditions::IfMatch, projects, threads},
        store::tables::{GRANT_ORDER, GRANTS, GRANTS_BY_THREAD, GrantRecord, Holder},
    },
    model::{EnvironmentId, GrantId, InteractionMode, Operation, ProjectId, RuntimeMode, Terms, ThreadId, Timestamp},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewGrant {
    pub source_thread_id: ThreadId,
    pub target_project_ids: Vec<ProjectId>,
    /// The linked environment that the projects are in. By default, this one.
    pub environment_id: Option<EnvironmentId>,
    /// By default, all but `start` and `cancel`.
    pub operations: Option<Vec<Operation>>,
    /// By default, the source thread's at this moment.
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// RFC 3339, rounded down to a second. By default, never.
    pub expires_at: Option<Timestamp>,
    /// How many sends and starts it allows in all. By default, any number.
    pub max_tasks: Option<u64>,
}

impl NewGrant {
    pub fn with_terms(source_thread_id: ThreadId, environment_id: Option<EnvironmentId>, terms: Terms) -> Self {
        Self {
            source_thread_id,
            environment_id,
            target_project_ids: terms.target_project_ids.into_iter().collect(),
            operations: Some(terms.operations.into_iter().collect()),
            max_runtime_mode: Some(terms.max_runtime_mode),
            max_interaction_mode: Some(terms.max_interaction_mode),
            expires_at: terms.expires_at,
            max_tasks: terms.max_tasks,
        }
    }

    /// Who would hold the grant, and on which terms. It refuses whatever minting would.
    pub fn terms(&self, tx: ReadTx) -> Result<(Holder, Terms)> {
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
            max_tasks: self.max_tasks.map(Some),
        };
        let own_modes = source.modes.as_caller(&tx.context.config.limits);
        let (holder, defaults) = match self.environment_id.as_ref().filter(|id| **id != tx.context.environment) {
            Some(environment) => {
                let (holder, most) = linked::offer(tx, source.id.clone(), environment)?;
                (
                    holder,
                    Terms {
                        operations: Operation::DEFAULT
                            .iter()
                            .copied()
                            .filter(|it| most.operations.contains(it))
                            .collect(),
                        ..Terms::defaults(own_modes.meet(most.ceiling()))
                    },
                )
            }
            None => (Holder::Thread(source.id.clone()), Terms::defaults(own_modes)),
        };
        let terms = checked(tx, &holder, &defaults, &change)?;
        Ok((holder, terms))
    }
}

/// The terms of a new token.
pub(crate) fn checked(tx: ReadTx, holder: &Holder, from: &Terms, change: &GrantChange) -> Result<Terms> {
    let terms = from.changed(change, tx.now)?;
    if let Holder::Remote { environment, .. } = holder {
        let terms = linked::within(tx, environment, terms)?;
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

/// The terms that are left after a narrowing.
pub(crate) fn narrowed(tx: ReadTx, old: &Terms, change: &GrantChange) -> Result<Terms> {
    let terms = old.changed(change, tx.now)?;
    match terms.excess_over(old) {
        None => Ok(terms),
        Some(excess) => Err(Refusal::invalid(format!(
            "the grant does not allow {excess}, and narrowing cannot add it; edit the grant instead"
        ))),
    }
}

fn sign(tx: ReadTx, id: &GrantId, holder: &Holder, terms: &Terms) -> Result<Token> {
    let here = &tx.context.environment;
    let scope = match holder {
        Holder::Thread(thread) => Scope::for_thread(&tx.context.address(thread), []),
        Holder::Remote { thread, environment, .. } => {
            return linked::attenuate(tx, environment, &terms.bound(Scope::default().with_source_thread(thread)))?
                .map_err(unwritable);
        }
        Holder::Environment(source) => Scope::for_environment(source, here, []),
    };
    tx.context.keys.signer(tx.db)?.mint(id, &terms.bound(scope)).map_err(unwritable)
}

fn unwritable(cause: InvalidToken) -> Refusal {
    Refusal::invalid(format!("the token cannot be written: {cause}. Editing the grant makes a new, short one"))
}

pub(crate) fn mint(tx: &mut WriteTx, _: &User, holder: Holder, terms: &Terms) -> Result<GrantRecord> {
    store_new(tx, holder, terms)
}

/// For a link's grant, whose terms the user set in an invite. The caller has checked the invite's secret.
pub(in crate::kernel) fn mint_invited(tx: &mut WriteTx, source: EnvironmentId, terms: &Terms) -> Result<GrantRecord> {
    store_new(tx, Holder::Environment(source), terms)
}

fn store_new(tx: &mut WriteTx, holder: Holder, terms: &Terms) -> Result<GrantRecord> {
    index::drop_expired(tx)?;
    let id = GrantId::generate();
    let newest = tx.db.all(&GRANT_ORDER).next_back().transpose()?;
    let serial = newest.map(|id| tx.db.need(&GRANTS, &id)).transpose()?.map_or(1, |newest| newest.serial + 1);
    let token = sign(tx.read(), &id, &holder, terms)?.expose().into();
    let record = GrantRecord {
        id,
        serial,
        holder,
        token,
        created_at: tx.now,
        revoked_at: None,
        revoked_seq: 0,
        revoked: None,
        renews: None,
        renewed_as: None,
        edited_at: None,
        outlived_at: None,
    };
    tx.db.put(&GRANT_ORDER, &serial, &record.id)?;
    if let Some(thread) = record.holder.thread() {
        tx.db.put(&GRANTS_BY_THREAD, &(thread.clone(), serial), &record.id)?;
    }
    changes::save(tx, &record, &By::User, Fact::GrantCreated)?;
    Ok(record)
}

/// Gives a live grant the token that `next` makes from its record and its terms.
fn replace(
    tx: &mut WriteTx,
    id: &GrantId,
    if_match: &IfMatch,
    fact: fn(GrantDetail) -> Fact,
    next: impl FnOnce(ReadTx, &mut GrantRecord, Terms) -> Result<Token>,
) -> Result<GrantView> {
    let mut record = stored::find(tx.read(), id)?;
    let grant = stored::live(tx.read(), &record).map_err(|ended| match ended.denial {
        Denial::Unavailable(_) | Denial::Invalid(_) => ended.into(),
        _ => Refusal::conflict(format!("{ended}, so it cannot be changed; make a new one")),
    })?;
    if_match.check(&view::describe(tx.read(), record.clone())?)?;
    index::remove(tx, &record, &grant)?;
    let terms = stored::own_terms(&record, &grant);
    record.token = next(tx.read(), &mut record, terms)?.expose().into();
    changes::save(tx, &record, &By::User, fact)?;
    view::describe_with_token(tx.read(), record)
}

impl User {
    /// Appends a block to the stored token.
    pub async fn narrow_grant(&self, id: GrantId, change: GrantChange, if_match: IfMatch) -> Result<GrantView> {
        self.write(move |tx| {
            replace(
                tx,
                &id,
                &if_match,
                |detail: GrantDetail| Fact::GrantNarrowed(detail),
                |tx, record, old| {
                    let block = narrowed(tx, &old, &change)?.narrowing(&change);
                    if block == Scope::default() {
                        return Err(Refusal::invalid(
                            "nothing to narrow; give projects, operations, a ceiling, an expiry or a budget",
                        ));
                    }
                    record.token.parse::<Token>().and_then(|token| token.attenuate(&block)).map_err(unwritable)
                },
            )
        })
        .await
    }

    /// Mints a new token under the same id.
    pub async fn edit_grant(&self, id: GrantId, change: GrantChange, if_match: IfMatch) -> Result<GrantView> {
        self.write(move |tx| {
            replace(
                tx,
                &id,
                &if_match,
                |detail: GrantDetail| Fact::GrantEdited(detail),
                |tx, record, old| {
                    record.edited_at = Some(tx.now);
                    sign(tx, &record.id, &record.holder, &checked(tx, &record.holder, &old, &change)?)
                },
            )
        })
        .await
        .inspect_err(|refusal| self.count_refusal("user", "mint", refusal.code))
    }
}
