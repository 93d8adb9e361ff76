//! `grant_list`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    budget::{Budget, json_size},
    tool::{Effect, Route, Tool},
};
use crate::{
    grant::{Action, Basis, Target},
    kernel::{
        ReadTx, Result, Service,
        access::{self, AccessRequest, Caller, GrantSelector, Inquiry},
        context::unless_refused,
        grants::{self, GrantView, linked},
        store::tables::{GrantRecord, Holder, Reach, Reached},
    },
    model::{EnvironmentId, GrantId, Operation, ProjectId, RemoteProject, Thread, ThreadId},
};

/// Show what the user has granted this thread (projects, operations, mode ceilings, expiry, budget of tasks), each
/// project's name, agents and models, and under replyTo the threads that messaged you and that you may answer.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GrantList {
    /// The nextCursor of the page before.
    cursor: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OwnGrants {
    /// On the first page: its own, then those of its grants.
    pub projects: Vec<KnownProject>,
    pub grants: Vec<GrantView>,
    pub reply_to: Vec<ReplyRight>,
    pub next_cursor: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplyRight {
    pub thread_id: ThreadId,
    pub grant_id: GrantId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_id: Option<EnvironmentId>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KnownProject {
    project_id: ProjectId,
    name: String,
    /// Those that the caller may start there.
    agents: Vec<String>,
    models: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment_id: Option<EnvironmentId>,
    /// The name of that environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<String>,
}

/// The room for them in a result.
const PROJECT_BYTES: usize = 16 * 1024;

fn known_projects(tx: ReadTx, thread: &Thread, held: &[GrantRecord]) -> Result<Vec<KnownProject>> {
    let mut reached = vec![(tx.context.environment.clone(), thread.project.clone(), true)];
    for record in held {
        let grant = grants::verified(tx, record)?;
        let there =
            if let Holder::Remote { environment, .. } = &record.holder { environment } else { &tx.context.environment };
        let may_start = grant.scope().operations().contains(&Operation::Start);
        for project in grant.scope().projects() {
            match reached.iter_mut().find(|known| (&known.0, &known.1) == (there, &project)) {
                Some(known) => known.2 |= may_start,
                None => reached.push((there.clone(), project, may_start)),
            }
        }
    }
    let (mut known, mut room) = (Vec::new(), PROJECT_BYTES);
    for (environment, id, may_start) in reached {
        let (project, machine) = match linked::outbound(tx, &environment)? {
            Some(link) => (link.projects.into_iter().find(|it| it.id == id), Some(link.peer.name)),
            None => (tx.db.project(&id)?.map(RemoteProject::from), None),
        };
        let project = project.map(|it| if may_start && thread.may_start_threads() { it } else { it.without_agents() });
        let Some(RemoteProject { id, name, agents, models }) = project else { continue };
        let environment_id = machine.is_some().then_some(environment);
        let project = KnownProject { project_id: id, name, agents, models, environment_id, machine };
        let Some(left) = room.checked_sub(json_size(&project)) else { break };
        room = left;
        known.push(project);
    }
    Ok(known)
}

impl Tool for GrantList {
    const NAME: &str = "grant_list";
    const TITLE: &str = "List your grants";
    const EFFECT: Effect = Effect::ReadOnly;

    type Output = OwnGrants;

    /// The cursor counts the live grants, then the rights to reply.
    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<OwnGrants> {
        service.read(|tx| {
            let thread = caller.credential()?.active_thread(tx)?;
            let (held, rights) = (grants::live_grants(tx, &thread.id)?, reply_rights(tx, &thread)?);
            let (total, skipped_rights) = (held.len() + rights.len(), self.cursor.saturating_sub(held.len()));
            let projects = if self.cursor == 0 { known_projects(tx, &thread, &held)? } else { Vec::new() };
            let (mut budget, mut grants) = (Budget::beside(&projects), Vec::new());
            for record in held.into_iter().skip(self.cursor) {
                let grant = grants::describe(tx, record)?;
                if !budget.spend(&grant) {
                    return Ok(OwnGrants {
                        next_cursor: Some(self.cursor + grants.len()),
                        projects,
                        grants,
                        reply_to: Vec::new(),
                    });
                }
                grants.push(grant);
            }
            let reply_to: Vec<_> = rights.into_iter().skip(skipped_rights).take_while(|it| budget.spend(it)).collect();
            let next = self.cursor.saturating_add(grants.len() + reply_to.len());
            Ok(OwnGrants { projects, grants, reply_to, next_cursor: (next < total).then_some(next) })
        })
    }
}

fn reply_rights(tx: ReadTx, thread: &Thread) -> Result<Vec<ReplyRight>> {
    let mut rights = Vec::new();
    for reached in tx.db.reach(&thread.id) {
        let Reached { reach: Reach::Sender(sender), grant, .. } = reached? else { continue };
        let environment_id = Some(sender.environment.clone()).filter(|_| !tx.context.is_local(&sender));
        let right = ReplyRight { thread_id: sender.thread.clone(), grant_id: grant, environment_id };
        let request = AccessRequest {
            using: GrantSelector::Id(right.grant_id.to_string()),
            ..AccessRequest::new(access::caller_party(tx, thread), Action::Send(None), Target::Unknown(sender))
        };
        let exists = right.environment_id.is_some() || tx.db.has_thread(&right.thread_id)?;
        if exists
            && unless_refused(Inquiry::new(tx).decide_unpaused(&request))?
                .is_some_and(|it| matches!(it.basis, Basis::Reply(_)))
        {
            rights.push(right);
        }
    }
    Ok(rights)
}
