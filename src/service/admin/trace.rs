//! A chain of hand-offs and replies as a tree: each message stands under the one that its sender was working on.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        audit::{
            Entry,
            search::{self, AuditFilter},
        },
        grants::linked,
        links,
        mailbox::{handoffs, timeline},
        store::tables,
    },
    model::{
        Address, EnvironmentId, GrantId, HeldReason, MessageKind, ProjectId, Run, RunId, RunStatus, ThreadId,
        Timestamp, text,
    },
};

const MAX_MESSAGES: usize = 1000;
const EXCERPT_CHARS: usize = 200;
/// How many of a thread's newest runs are searched for messages from its own project, which the log does not hold.
const MAX_RUNS_SEARCHED: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    pub correlation_id: String,
    /// Depth first, and oldest first among siblings.
    pub messages: Vec<TracedMessage>,
    /// Whether it has more than the 1,000 messages that are given.
    pub truncated: bool,
    /// Each place where it stops though the chain may go on, as a sentence.
    pub gaps: Vec<String>,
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
    /// The same for their titles, if that environment has told them.
    pub sender_title: Option<String>,
    pub title: Option<String>,
    pub grant_id: Option<GrantId>,
    pub run_id: Option<RunId>,
    /// The run during which it was sent.
    pub sender_run_id: Option<RunId>,
    /// As they are now. They are null once the thread is deleted.
    pub status: Option<RunStatus>,
    pub held_reason: Option<HeldReason>,
    /// Its first 200 characters, and whether there are more.
    pub excerpt: Option<String>,
    pub excerpt_cut: bool,
    /// A run's result that was not sent as a message. Its sender may have waited for it or read it.
    pub not_sent: bool,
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
        let thread = tx.db.thread(&to.thread)?.filter(|_| foreign(&to).is_none());
        let run = thread.as_ref().zip(detail.run_id.as_ref()).map(|(thread, id)| tables::run(tx.db, &thread.id, id));
        let run = run.transpose()?.flatten();
        let whole = run.as_ref().map(|run| timeline::text(tx, &to.thread, run.message.text)).transpose()?;
        let author = run.as_ref().and_then(|run| run.message.sender());
        let author = author.filter(|it| Some(&it.address) == from.as_ref() && foreign(&it.address).is_some());
        Ok(Self {
            sender_title: author.map(|author| author.title.clone()),
            title: None,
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
            status: run.as_ref().map(|run| run.status()),
            held_reason: run.and_then(|run| run.held()),
            excerpt_cut: whole.as_ref().is_some_and(|whole| text::clip(whole, EXCERPT_CHARS).len() < whole.len()),
            not_sent: false,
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
        let (from, sender_project_id) =
            run.message.sender().cloned().map(|sender| (sender.address, sender.project)).unzip();
        let mut sender_run_id = run.message.in_reply_to().cloned();
        if let (None, Some(from)) =
            (&sender_run_id, from.as_ref().filter(|it| it.environment == tx.context.environment))
        {
            sender_run_id = active_at(tx, &from.thread, run.requested_at)?;
        }
        let detail = Detail { run_id: Some(run.id), sender_run_id, sender_project_id };
        let message = Self::new(tx, run.message.kind(), run.requested_at, from, tx.context.address(thread), detail)?;
        Ok(Self { grant_id: run.message.grant().cloned(), ..message })
    }

    /// The result of the run that it started, as an answer to its sender.
    fn result(&self, tx: ReadTx) -> Result<Option<Self>> {
        let (MessageKind::Send, None, Some(id), Some(sender)) =
            (self.kind, &self.environment_id, &self.run_id, &self.sender_thread_id)
        else {
            return Ok(None);
        };
        // The status is null once the thread is deleted.
        let run = self.status.map(|_| tables::run(tx.db, &self.thread_id, id)).transpose()?.flatten();
        let Some((result, at)) = run.and_then(|run| run.result().zip(run.completed_at())) else { return Ok(None) };
        let whole = timeline::text(tx, &self.thread_id, result)?;
        let excerpt = text::clip(&whole, EXCERPT_CHARS);
        Ok(Some(Self {
            depth: 0,
            seq: None,
            kind: MessageKind::Result,
            at,
            sender_thread_id: Some(self.thread_id.clone()),
            sender_project_id: self.project_id.clone(),
            sender_environment_id: None,
            sender_title: None,
            title: self.sender_title.clone(),
            thread_id: sender.clone(),
            project_id: self.sender_project_id.clone(),
            environment_id: self.sender_environment_id.clone(),
            grant_id: self.grant_id.clone(),
            run_id: None,
            sender_run_id: Some(id.clone()),
            status: None,
            held_reason: None,
            excerpt_cut: excerpt.len() < whole.len(),
            excerpt: Some(excerpt.into()),
            not_sent: true,
        }))
    }

    fn remote_sender(&self) -> Option<Address> {
        Some(Address::new(self.sender_environment_id.clone()?, self.sender_thread_id.clone()?))
    }

    fn remote_recipient(&self) -> Option<Address> {
        Some(Address::new(self.environment_id.clone()?, self.thread_id.clone()))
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
    for run in tx.db.runs(thread).rev().take(MAX_RUNS_SEARCHED) {
        let run = run?;
        if run.started_at().is_some_and(|start| start <= time) && run.completed_at().is_none_or(|end| time <= end) {
            return Ok(Some(run.id));
        }
    }
    Ok(None)
}

/// Adds the messages that led to these, and that the log does not hold.
fn add_causes(tx: ReadTx, correlation_id: &str, messages: &mut Vec<TracedMessage>) -> Result<()> {
    let mut known: HashSet<_> = messages.iter().filter_map(|message| message.run_id.clone()).collect();
    let mut next = 0;
    while let Some(message) = messages.get(next).filter(|_| messages.len() <= MAX_MESSAGES) {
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

/// Adds the chain's other messages within each project that it touched. Gives the threads that had too many runs to search.
fn add_neighbours(tx: ReadTx, correlation_id: &str, messages: &mut Vec<TracedMessage>) -> Result<Vec<ThreadId>> {
    let known: HashSet<_> = messages.iter().filter_map(|message| message.run_id.clone()).collect();
    let start = messages.iter().map(|message| message.at).min().unwrap_or(tx.now());
    let senders = messages.iter().filter(|it| it.sender_environment_id.is_none()).map(|it| &it.sender_project_id);
    let projects: BTreeSet<_> = messages.iter().map(|it| &it.project_id).chain(senders).flatten().cloned().collect();
    let mut unsearched = Vec::new();
    for thread in projects.iter().flat_map(|project| tx.db.thread_ids_in(project)) {
        let thread = thread?;
        for (index, run) in tx.db.runs(&thread).rev().enumerate() {
            let run = run?;
            if run.requested_at < start || messages.len() > MAX_MESSAGES {
                break;
            } else if index == MAX_RUNS_SEARCHED {
                unsearched.push(thread.clone());
                break;
            } else if run.message.correlation_id == correlation_id && !known.contains(&run.id) {
                messages.push(TracedMessage::unlogged(tx, &thread, run)?);
            }
        }
    }
    Ok(unsearched)
}

/// Adds the results that no message carried.
fn add_results(tx: ReadTx, messages: &mut Vec<TracedMessage>) -> Result<()> {
    let sent: HashSet<_> =
        messages.iter().filter(|it| it.kind == MessageKind::Result).map(|it| &it.sender_run_id).collect();
    let unsent = messages.iter().filter(|it| !sent.contains(&it.run_id)).filter_map(|it| it.result(tx).transpose());
    let unsent = unsent.collect::<Result<Vec<_>>>()?;
    messages.extend(unsent);
    Ok(())
}

/// Where these messages lead that cannot be seen from here.
fn unseen(tx: ReadTx, messages: &[TracedMessage]) -> Result<Vec<String>> {
    let environments: BTreeSet<_> =
        messages.iter().flat_map(|it| [&it.environment_id, &it.sender_environment_id]).flatten().collect();
    let mut gaps = Vec::new();
    for id in environments {
        gaps.push(format!(
            "It goes on in {}. Trace it there for that part, and for results that were waited for.",
            linked::name_of(tx, id)?
        ));
    }
    let deleted = messages.iter().filter(|it| it.environment_id.is_none() && it.project_id.is_none());
    let deleted: BTreeSet<_> = deleted.map(|it| &it.thread_id).collect();
    gaps.extend(
        deleted.into_iter().map(|id| format!("The thread {id} was deleted, and with it its texts and results.")),
    );
    Ok(gaps)
}

/// Gives each message to another environment what is known here of its thread and its run.
fn describe_remote(tx: ReadTx, messages: &mut [TracedMessage]) -> Result<()> {
    if messages.iter().all(|message| message.remote_recipient().is_none()) {
        return Ok(());
    }
    let mut known = HashMap::new();
    for link in links::view::all(tx)? {
        for run in link.hand_offs {
            known.insert(Address::new(link.environment_id.clone(), run.thread_id), (Some(run.project_id), run.title));
        }
    }
    for message in messages.iter() {
        if let (Some(sender), Some(title)) = (message.remote_sender(), &message.sender_title) {
            known.insert(sender, (message.sender_project_id.clone(), title.clone()));
        }
    }
    for message in messages {
        let Some(to) = message.remote_recipient() else { continue };
        if let (Some(sender), Some(run)) = (&message.sender_thread_id, &message.run_id)
            && let Some(handoff) = handoffs::find(tx, &tx.context.address(sender), run)?
        {
            message.project_id = handoff.project;
        }
        if let Some((project, title)) = known.get(&to) {
            message.project_id = project.clone().or(message.project_id.take());
            message.title = Some(title.clone());
        }
    }
    Ok(())
}

/// A reply from another environment does not say during which run it was sent. It is put under the task whose result
/// comes next from its thread, if that was sent by then, and otherwise under the latest task. `messages` are in order.
fn place_remote_replies(messages: &mut [TracedMessage]) {
    let mut next_results = HashMap::new();
    let mut next_result = vec![None; messages.len()];
    for (index, message) in messages.iter().enumerate().rev() {
        let Some(sender) = message.remote_sender() else { continue };
        if message.kind == MessageKind::Result {
            next_results.insert(sender.clone(), message.sender_run_id.clone());
        }
        next_result[index] = next_results.get(&sender).cloned().flatten();
    }
    let mut tasks = HashMap::<Address, Vec<RunId>>::new();
    for (message, next_result) in messages.iter_mut().zip(next_result) {
        if let Some(to) = message.remote_recipient() {
            tasks.entry(to).or_default().extend(message.run_id.clone());
        }
        let is_unplaced = message.kind == MessageKind::Reply && message.sender_run_id.is_none();
        if let Some(sent) = message.remote_sender().filter(|_| is_unplaced).and_then(|sender| tasks.get(&sender)) {
            message.sender_run_id = next_result.filter(|run| sent.contains(run)).or_else(|| sent.last().cloned());
        }
    }
}

/// Puts messages in depth-first order. It does not recurse, since a chain can be as deep as it is long.
fn as_tree(mut messages: Vec<TracedMessage>) -> Vec<TracedMessage> {
    messages.sort_by_key(|message| (message.at, message.not_sent, message.seq));
    place_remote_replies(&mut messages);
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
            add_causes(tx, &correlation_id, &mut messages)?;
            let unsearched = add_neighbours(tx, &correlation_id, &mut messages)?;
            let truncated = messages.len() > MAX_MESSAGES;
            messages.truncate(MAX_MESSAGES);
            let mut gaps = unseen(tx, &messages)?;
            if truncated {
                gaps.push(format!(
                    "It has more than {MAX_MESSAGES} messages. The newest that crossed projects come first; `hallpass audit \
                     list` has all of those."
                ));
            }
            gaps.extend(unsearched.iter().map(|id| {
                format!("Only the newest {MAX_RUNS_SEARCHED} runs of {id} were searched for messages from its own project.")
            }));
            add_results(tx, &mut messages)?;
            describe_remote(tx, &mut messages)?;
            Ok(Trace { correlation_id, messages: as_tree(messages), truncated, gaps })
        })
        .await
    }
}
