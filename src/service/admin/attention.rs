//! All that waits for the user, here and under this side's hand-offs on linked machines.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Result, Service,
        context::{
            page::{Page, Paging},
            threads,
        },
        grants::{self, GrantState, tasks},
        links::{self, view::LinkView},
        mailbox::{
            budgets, runs,
            undelivered::{self, Recipients, Undelivered},
        },
    },
    model::{
        EnvironmentId, HeldReason, HostRule, ProjectId, RunId, RunStatus, Thread, ThreadId, Timestamp, string_enum,
        text,
    },
    service::{
        hosts::{agent_status::AgentStatus, failures},
        network::waiting,
        requests::{
            approvals::{self, Approval},
            grant_requests::{self, GrantRequestView},
        },
    },
};

string_enum! {
    pub(crate) enum AttentionKind {
        Approval = "approval",
        GrantRequest = "grant_request",
        AgentBlocked = "agent_blocked",
        GrantExpired = "grant_expired",
        LinkDown = "link_down",
        Hold = "hold", ResultWithheld = "result_withheld", WorkLimit = "work_limit",
        GrantExhausted = "grant_exhausted",
        Network = "network",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attention)]
pub(crate) struct AttentionItem {
    pub kind: AttentionKind,
    /// Of the approval, the request, the thread, the grant, the link or the held run. For a linked machine, of the run there.
    /// For a refused host, `PROJECT/HOST`.
    pub id: String,
    /// One line. It may hold an agent's words: show it as untrusted text.
    pub summary: String,
    pub thread_id: Option<ThreadId>,
    pub project_id: Option<ProjectId>,
    pub run_id: Option<RunId>,
    /// Given for what is on a linked machine, and must be answered there.
    pub environment_id: Option<EnvironmentId>,
    pub held_reason: Option<HeldReason>,
    pub since: Option<Timestamp>,
    pub approval: Option<Approval>,
    /// For an approval on a linked machine whose link lists `read`: the start of what the agent asks for, in its words.
    pub remote_action: Option<String>,
    pub grant_request: Option<GrantRequestView>,
    /// A refused host, as the entry that would allow it. An agent chose it.
    pub host: Option<HostRule>,
}

impl AttentionItem {
    fn new(kind: AttentionKind, id: impl ToString, summary: &str) -> Self {
        Self {
            kind,
            id: id.to_string(),
            summary: text::one_line(text::clip(summary, 300)).into(),
            thread_id: None,
            project_id: None,
            run_id: None,
            environment_id: None,
            held_reason: None,
            since: None,
            approval: None,
            remote_action: None,
            grant_request: None,
            host: None,
        }
    }

    fn in_thread(self, thread: &ThreadId, project: &ProjectId, run: Option<&RunId>) -> Self {
        Self { thread_id: Some(thread.clone()), project_id: Some(project.clone()), run_id: run.cloned(), ..self }
    }

    fn order(&self) -> String {
        format!("{}.{:016}.{}", self.kind as u8, self.since.map_or(0, Timestamp::as_millisecond), self.id)
    }
}

fn held(sender: Option<&ThreadId>, thread: &ThreadId, reason: HeldReason) -> String {
    let sender = sender.map_or("you", ThreadId::as_str);
    format!("A message from {sender} to {thread} is held: {}", reason.as_str().replace('_', " "))
}

/// By kind, then oldest first.
pub(crate) fn all(tx: ReadTx) -> Result<Vec<AttentionItem>> {
    let mut items = Vec::new();
    for it in approvals::pending(tx)? {
        let summary = format!("{} waits for your approval: {}", it.thread_id, it.action.title);
        let item = AttentionItem::new(AttentionKind::Approval, &it.id, &summary).in_thread(
            &it.thread_id,
            &it.project_id,
            Some(&it.run_id),
        );
        items.push(AttentionItem { since: Some(it.created_at), approval: Some(it), ..item });
    }
    for it in grant_requests::all(tx)? {
        let item = AttentionItem::new(AttentionKind::GrantRequest, &it.id, &it.summary()).in_thread(
            &it.thread_id,
            &it.project_id,
            None,
        );
        items.push(AttentionItem { since: Some(it.created_at), grant_request: Some(it), ..item });
    }
    for thread in threads::stuck(tx) {
        add_thread(tx, &thread?, &mut items)?;
    }
    add_undelivered(tx, &mut items)?;
    for spent in budgets::exhausted(tx)? {
        let thread = threads::find(tx, &spent.thread)?;
        let summary = format!(
            "{} has started threads or asked for results {} times since you last wrote to it, and may do so no more \
             until you continue it: `hallpass thread continue {0}`",
            thread.id, spent.count
        );
        let item = AttentionItem::new(AttentionKind::WorkLimit, &thread.id, &summary);
        items.push(AttentionItem { since: Some(spent.last_at), ..item.in_thread(&thread.id, &thread.project, None) });
    }
    add_exhausted_grants(tx, &mut items)?;
    for refused in waiting::all(tx)? {
        let host = refused.target.rule();
        let item =
            AttentionItem::new(AttentionKind::Network, format!("{}/{host}", refused.project), &refused.summary());
        let (thread_id, project_id) = (refused.thread, Some(refused.project));
        items.push(AttentionItem { thread_id, project_id, host: Some(host), since: Some(refused.since), ..item });
    }
    for link in links::view::all(tx)?.into_iter().filter(|link| link.state == GrantState::Active) {
        add_link(link, &mut items);
    }
    items.sort_by_cached_key(AttentionItem::order);
    Ok(items)
}

fn add_exhausted_grants(tx: ReadTx, items: &mut Vec<AttentionItem>) -> Result<()> {
    for (grant, exhausted) in tasks::exhausted(tx)? {
        let holder = grant.holder.thread().map(|id| threads::find(tx, id)).transpose()?;
        let name = holder.as_ref().map_or("A link", |thread| thread.id.as_str());
        let tasks = if exhausted.max_tasks == 1 { "task" } else { "tasks" };
        let summary =
            format!("{name} has used up the budget of its grant {}: {} {tasks}", grant.id, exhausted.max_tasks);
        let mut item = AttentionItem::new(AttentionKind::GrantExhausted, &grant.id, &summary);
        if let Some(thread) = holder {
            item = item.in_thread(&thread.id, &thread.project, None);
        }
        items.push(AttentionItem { since: Some(exhausted.since), ..item });
    }
    Ok(())
}

/// One item for each grant under which results wait.
fn add_undelivered(tx: ReadTx, items: &mut Vec<AttentionItem>) -> Result<()> {
    let mut listed = HashSet::new();
    for Undelivered { to, grant, since, .. } in undelivered::list(tx, Recipients::All)? {
        let grant = grants::newest_renewal(tx, grants::find(tx, &grant)?)?;
        let id = &grant.id;
        if !listed.insert(id.clone()) {
            continue;
        }
        let (kind, until) = if !tx.context.is_local(&to) {
            let machine = grants::linked::name_of(tx, &to.environment)?;
            (
                AttentionKind::ResultWithheld,
                format!("its grant on {machine} and the link's grant {id} both let it wait"),
            )
        } else if grants::state(tx, &grant)? == GrantState::Expired {
            (AttentionKind::GrantExpired, format!("you renew its expired grant {id}"))
        } else {
            let cause = "a limit or a change has taken the project, or the operation wait, from it";
            (AttentionKind::ResultWithheld, format!("its grant {id} lets it wait again: {cause}"))
        };
        let mut item = AttentionItem::new(kind, id, &format!("Results for {} are withheld until {until}", to.thread));
        if tx.context.is_local(&to) {
            item = item.in_thread(&to.thread, &threads::find(tx, &to.thread)?.project, None);
        }
        items.push(AttentionItem { since: Some(since), ..item });
    }
    Ok(())
}

fn add_thread(tx: ReadTx, thread: &Thread, items: &mut Vec<AttentionItem>) -> Result<()> {
    if let Some(block) = failures::needing_attention(thread, tx.now()) {
        let next_step = AgentStatus::of(thread).next_step.unwrap_or_default();
        let cause = text::single_spaced(&block.cause);
        let summary = format!("{} is blocked. {next_step} The cause: {}", thread.id, text::shorten(&cause, 150));
        let item = AttentionItem::new(AttentionKind::AgentBlocked, &thread.id, &summary);
        items.push(AttentionItem { since: Some(block.since), ..item.in_thread(&thread.id, &thread.project, None) });
    }
    for run in runs::queued(tx, &thread.id, true).take(thread.held as usize) {
        let run = run?;
        // One item above stands for all that a blocked agent holds.
        let Some(reason) = run.held().filter(|reason| *reason != HeldReason::AgentBlocked) else { continue };
        let summary = held(run.message.sender().map(|it| &it.address.thread), &thread.id, reason);
        let item = AttentionItem::new(AttentionKind::Hold, &run.id, &summary).in_thread(
            &thread.id,
            &thread.project,
            Some(&run.id),
        );
        items.push(AttentionItem { held_reason: Some(reason), since: Some(run.requested_at), ..item });
    }
    Ok(())
}

fn add_link(link: LinkView, items: &mut Vec<AttentionItem>) {
    let environment_id = Some(link.environment_id);
    if let Some(error) = link.last_error {
        let item =
            AttentionItem::new(AttentionKind::LinkDown, &link.id, &format!("The link {} is down: {error}", link.name));
        items.push(AttentionItem { environment_id: environment_id.clone(), since: link.last_contact_at, ..item });
    }
    for run in link.hand_offs {
        let (kind, what) = match run.held_reason {
            Some(reason) => (AttentionKind::Hold, held(Some(&run.sender_thread_id), &run.thread_id, reason)),
            None if run.status == RunStatus::Waiting => {
                (AttentionKind::Approval, format!("{} waits for an approval", run.thread_id))
            }
            None => continue,
        };
        let action = run.approval.as_ref().map(|action| format!(". It asks for: {action}")).unwrap_or_default();
        let item = AttentionItem::new(kind, &run.run_id, &format!("{what}. Answer it on {}{action}", link.name));
        let item = item.in_thread(&run.thread_id, &run.project_id, Some(&run.run_id));
        items.push(AttentionItem {
            environment_id: environment_id.clone(),
            held_reason: run.held_reason,
            remote_action: run.approval,
            ..item
        });
    }
}

impl Service {
    pub async fn attention(self: &Arc<Self>, paging: Paging) -> Result<Page<AttentionItem>> {
        self.read_long(move |tx| paging.of_sorted(all(tx)?, AttentionItem::order)).await
    }
}
