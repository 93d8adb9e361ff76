//! Renewing an expired grant: a new one on the same terms takes over its work.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, User, WriteTx,
        audit::{By, Event, Fact, usage_counters},
        grants::{self, GrantState, GrantView, NewGrant, Terms, index, linked, tasks},
        links::outbound,
        mailbox::{budgets, runs},
        store::tables::{GRANTS, GrantRecord, Holder, MESSAGED, Messaged},
    },
    model::{EnvironmentId, GrantId, ProjectId, ThreadId, Timestamp},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Renewal {
    /// RFC 3339, rounded down to a second.
    pub expires_at: Timestamp,
}

/// The thread that may renew the grant, and the environment of its projects if that is not this one.
fn check_renewable(tx: ReadTx, old: &GrantRecord) -> Result<(ThreadId, Option<EnvironmentId>)> {
    let problem = match (grants::state(tx, old)?, &old.renewed_as, &old.holder) {
        (GrantState::Revoked, ..) => "it was revoked; make a new one".into(),
        (GrantState::Active, ..) => "it has not expired; edit its expiry instead".into(),
        (_, Some(new), _) => format!("it was renewed already, as {new}"),
        (_, _, Holder::Environment(_)) => "it is a link's, and its other end has ended too; make a new invite".into(),
        (_, _, Holder::Thread(thread)) => return Ok((thread.clone(), None)),
        (_, _, Holder::Remote { thread, environment, .. }) => return Ok((thread.clone(), Some(environment.clone()))),
    };
    Err(Refusal::conflict(format!("the grant cannot be renewed: {problem}")))
}

/// Those of `projects` that still exist or, in another environment, that the link still has.
fn remaining(
    tx: ReadTx,
    holder: &ThreadId,
    environment: Option<&EnvironmentId>,
    projects: &BTreeSet<ProjectId>,
) -> Result<BTreeSet<ProjectId>> {
    if let Some(environment) = environment {
        let (_, offered) = linked::offer(tx, holder.clone(), environment)?;
        return Ok(projects & &offered.target_project_ids);
    }
    let mut existing = BTreeSet::new();
    for id in projects {
        if tx.db.has_project(id)? {
            existing.insert(id.clone());
        }
    }
    Ok(existing)
}

/// The grant that would renew `old`: the same terms with a new expiry, without the projects that are gone.
pub(crate) fn successor(tx: ReadTx, old: &GrantRecord, expires_at: Timestamp) -> Result<NewGrant> {
    let (holder, environment) = check_renewable(tx, old)?;
    let terms = grants::own_terms(old, &grants::verified(tx, old)?);
    let target_project_ids = remaining(tx, &holder, environment.as_ref(), &terms.target_project_ids)?;
    if target_project_ids.is_empty() {
        return Err(Refusal::conflict("the grant cannot be renewed: none of its projects is left; revoke it"));
    }
    Ok(NewGrant::with_terms(holder, environment, Terms { target_project_ids, expires_at: Some(expires_at), ..terms }))
}

fn renew(tx: &mut WriteTx, user: &User, id: &GrantId, expires_at: Timestamp) -> Result<GrantView> {
    let mut old = grants::find(tx.read(), id)?;
    let new = successor(tx.read(), &old, expires_at)?;
    let environment_id = new.environment_id.clone();
    let (holder, terms) = new.terms(tx.read())?;
    let new = GrantRecord { renews: Some(id.clone()), ..grants::mint(tx, user, holder, &terms)? };
    old.renewed_as = Some(new.id.clone());
    tx.db.put(&GRANTS, &new.id, &new)?;
    tx.db.put(&GRANTS, id, &old)?;
    let event = Event::new(&By::User, Fact::GrantRenewed { renewed_as_grant_id: &new.id })
        .grant(id.clone())
        .thread(new.holder.thread().map(|it| tx.context.address(it)));
    event.record(tx)?;

    for Messaged { thread, sender, .. } in tx.db.scan(&MESSAGED, id).into_vec()? {
        index::add_reply_right(tx, &new.id, &thread, &sender, None)?;
    }
    usage_counters::carry_over(tx, id, &new.id)?;
    tasks::carry_over(tx, id, &new.id)?;
    budgets::move_to_grant(tx, id, &new.id)?;
    runs::move_to_grant(tx, id, &new.id)?;

    if let Some(environment) = &environment_id {
        outbound::notify(tx, environment, id, false)?;
    }
    grants::describe_with_token(tx.read(), new)
}

impl User {
    pub async fn renew_grant(&self, id: GrantId, renewal: Renewal) -> Result<GrantView> {
        self.change(move |tx, user| renew(tx, user, &id, renewal.expires_at)).await
    }
}
