//! A chain of hand-offs and replies as a tree: each message stands under the one that its sender was working on.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{
        Address, EnvironmentId, GrantId, HeldReason, MessageKind, ProjectId, Run, RunId, RunStatus, ThreadId,
        Timestamp, text,
    },
    service::{
        Code, ReadTx, Refusal, Result, Service,
        audit::{
            Entry,
            search::{self, AuditFilter},
        },
        mailbox::timeline,
    },
    store::tables::{self, RUNS, THREADS},
};

const MAX_MESSAGES: usize = 1000;
const EXCERPT_CHARS: usize = 200;
/// How many of a thread's newest runs are searched for the one during which it messaged a neighbour.
const MAX_RUNS_SEARCHED: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    pub correlation_id: String,
    /// Depth first, and oldest first among siblings.
    pub messages: Vec<TracedMessage>,
    /// Whether only the newest 1,000 are given.
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TracedMessage {
    /// 0 for a message that nothing here is known to have caused.
    pub depth: usize,
    /// Its audit entry. A message of the user's, or within one project, has none.
    pub seq: Option<u64>,
    pub kind: MessageKind,
    pub at: Timestamp,
    /// Null for the user.
    pub sender_thread_id: Option<ThreadId>,
    pub sender_project_id: Option<ProjectId>,
    pub thread_id: ThreadId,
    pub project_id: Option<ProjectId>,
    /// Each is given only for a thread of another environment.
    pub sender_environment_id: Option<EnvironmentId>,
    pub environment_id: Option<EnvironmentId>,
    pub grant_id: Option<GrantId>,
    pub run_id: Option<RunId>,
    /// The run during which it was sent.
    pub sender_run_id: Option<RunId>,
    /// As they are now. They are null once the thread is deleted.
    pub status: Option<RunStatus>,
    pub held_reason: Option<HeldReason>,
    pub excerpt: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    run_id: Option<RunId>,
    sender_run_id: Option<RunId>,
    sender_project_id: Option<ProjectId>,
}

impl TracedMessage {
    fn new(
        tx: ReadTx,
        kind: MessageKind,
        at: Timestamp,
        from: Option<Address>,
        to: Address,
        detail: Detail,
    ) -> Result<Self> {
        let foreign = |address: &Address| Some(address.environment.clone()).filter(|id| *id != tx.context.environment);
        let thread = tx.db.get(&THREADS, &to.thread)?.filter(|_| foreign(&to).is_none());
        let run = thread.as_ref().zip(detail.run_id.as_ref()).map(|(thread, id)| tables::run(tx.db, &thread.id, id));
        let run = run.transpose()?.flatten();
        let whole = run.as_ref().map(|run| timeline::text(tx, &to.thread, run.message.text)).transpose()?;
        Ok(Self {
            depth: 0,
            seq: None,
            kind,
            at,
            sender_environment_id: from.as_ref().and_then(foreign),
            sender_thread_id: from.map(|from| from.thread),
            sender_project_id: detail.sender_project_id,
            environment_id: foreign(&to),
            thread_id: to.thread,
            project_id: thread.map(|thread| thread.project),
            grant_id: None,
            run_id: detail.run_id,
            sender_run_id: detail.sender_run_id,
            status: run.as_ref().map(|run| run.status),
            held_reason: run.and_then(|run| run.held),
            excerpt: whole.map(|whole| text::clip(&whole, EXCERPT_CHARS).into()),
        })
    }

    /// The message that an entry records, if it records one.
    fn logged(tx: ReadTx, Entry { seq, at, event, .. }: Entry) -> Result<Option<Self>> {
        let kind = event.kind.strip_prefix("message.").and_then(|kind| kind.parse().ok());
        let (Some(kind), Some(to)) = (kind, event.thread.as_deref().and_then(address)) else { return Ok(None) };
        let from = event.actor.strip_prefix("thread:").and_then(address);
        let message = Self::new(tx, kind, at, from, to, Detail::deserialize(event.detail).unwrap_or_default())?;
        Ok(Some(Self { seq: Some(seq), grant_id: event.grant_id, ..message }))
    }

    /// The message that started a run of `thread`. The log has only those that crossed projects.
    fn unlogged(tx: ReadTx, thread: &ThreadId, run: Run) -> Result<Self> {
        let (from, sender_project_id) = run.message.sender.map(|sender| (sender.address, sender.project)).unzip();
        let mut sender_run_id = run.message.in_reply_to;
        if let (None, Some(from)) =
            (&sender_run_id, from.as_ref().filter(|it| it.environment == tx.context.environment))
        {
            sender_run_id = active_at(tx, &from.thread, run.requested_at)?;
        }
        let detail = Detail { run_id: Some(run.id), sender_run_id, sender_project_id };
        let message = Self::new(tx, run.message.kind, run.requested_at, from, tx.context.address(thread), detail)?;
        Ok(Self { grant_id: run.message.grant, ..message })
    }

    /// The run during which it was sent, if that is stored here.
    fn cause(&self, tx: ReadTx) -> Result<Option<(ThreadId, Run)>> {
        let (None, Some(sender), Some(id)) = (&self.sender_environment_id, &self.sender_thread_id, &self.sender_run_id)
        else {
            return Ok(None);
        };
        Ok(tables::run(tx.db, sender, id)?.map(|run| (sender.clone(), run)))
    }
}

/// Reads `ENVIRONMENT/THREAD`.
pub(crate) fn address(text: &str) -> Option<Address> {
    let (environment, thread) = text.split_once('/')?;
    Some(Address::new(environment.parse().ok()?, thread.parse().ok()?))
}

fn active_at(tx: ReadTx, thread: &ThreadId, time: Timestamp) -> Result<Option<RunId>> {
    for run in tx.db.scan(&RUNS, thread).rev().take(MAX_RUNS_SEARCHED) {
        let run = run?;
        if run.started_at.is_some_and(|start| start <= time) && run.completed_at.is_none_or(|end| time <= end) {
            return Ok(Some(run.id));
        }
    }
    Ok(None)
}

/// Adds the messages that led to these, and that the log does not hold.
fn add_causes(tx: ReadTx, correlation_id: &str, messages: &mut Vec<TracedMessage>) -> Result<()> {
    let mut known: HashSet<_> = messages.iter().filter_map(|message| message.run_id.clone()).collect();
    let mut next = 0;
    while let Some(message) = messages.get(next).filter(|_| messages.len() < MAX_MESSAGES) {
        next += 1;
        if message.sender_run_id.as_ref().is_some_and(|id| known.insert(id.clone()))
            && let Some((thread, run)) = message.cause(tx)?
            && run.message.correlation_id == correlation_id
        {
            messages.push(TracedMessage::unlogged(tx, &thread, run)?);
        }
    }
    Ok(())
}

/// Puts messages in depth-first order. It does not recurse, since a chain can be as deep as it is long.
fn as_tree(mut messages: Vec<TracedMessage>) -> Vec<TracedMessage> {
    messages.sort_by_key(|message| (message.at, message.seq));
    let (mut earlier, mut children) = (HashMap::new(), HashMap::<Option<usize>, Vec<usize>>::new());
    for (index, message) in messages.iter().enumerate() {
        // A parent is always earlier, so no circle can hide a message.
        let parent = message.sender_run_id.as_ref().and_then(|id| earlier.get(id)).copied();
        children.entry(parent).or_default().push(index);
        earlier.extend(message.run_id.as_ref().map(|id| (id, index)));
    }
    let mut under =
        |parent, depth| children.remove(&parent).into_iter().flatten().rev().map(move |child| (child, depth));
    let (mut tree, mut stack) = (Vec::new(), Vec::from_iter(under(None, 0)));
    while let Some((index, depth)) = stack.pop() {
        tree.push(TracedMessage { depth, ..messages[index].clone() });
        stack.extend(under(Some(index), depth + 1));
    }
    tree
}

impl Service {
    pub async fn trace(self: &Arc<Self>, correlation_id: String) -> Result<Trace> {
        self.read_long(move |tx| {
            let filter = AuditFilter { correlation_id: Some(correlation_id.clone()), ..AuditFilter::default() };
            let mut messages = search::find(tx, &filter, None, |entries| {
                let logged = entries.filter_map(|entry| entry.and_then(|entry| TracedMessage::logged(tx, entry)).transpose());
                logged.take(MAX_MESSAGES + 1).collect::<Result<Vec<_>>>()
            })?;
            if messages.is_empty() {
                let message = "no message has crossed projects with that correlation id; `hallpass audit list --kind message` \
                               shows those that have";
                return Err(Refusal::new(Code::NotFound, message));
            }
            let truncated = messages.len() > MAX_MESSAGES;
            messages.truncate(MAX_MESSAGES);
            add_causes(tx, &correlation_id, &mut messages)?;
            Ok(Trace { correlation_id, messages: as_tree(messages), truncated })
        })
        .await
    }
}
