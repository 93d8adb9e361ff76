//! Turning the updates of one run into timeline items and a final answer.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, MessageId, PlanEntryStatus, SessionUpdate, ToolCallId, ToolCallStatus, ToolCallUpdate,
};

use super::{answer, call::Call, redact::Redactor};
use crate::{
    agents::{BuiltIn, Signal},
    kernel::mailbox::timeline::{Entry, NOTE_TITLE},
    model::{ActionKind, ItemType, RunStatus, text},
    service::requests::approvals::Action,
};

/// The most characters that are kept of one answer: as many as a message can hold.
const LONGEST_ANSWER: usize = 120_000;
const MOST_ITEMS: usize = 10_000;
/// The most bytes of text in one run's items.
const MOST_TEXT: usize = 16 << 20;

struct Slot {
    entry: Entry,
    /// Its place in the timeline, once it has been stored.
    position: Option<u64>,
    changed: bool,
}

/// An entry that the timeline lacks, or has in an older form.
pub(super) struct Unsaved {
    pub index: usize,
    pub position: Option<u64>,
    pub entry: Entry,
}

/// The files that a call changed, or the command that it ran.
pub(super) struct Effect {
    pub files: Vec<String>,
    pub command: Option<String>,
}

#[derive(Default)]
pub(super) struct Transcript {
    folder: PathBuf,
    redactor: Redactor,
    slots: Vec<Slot>,
    calls: HashMap<ToolCallId, (usize, Call)>,
    /// The answer that is still being written.
    open: Option<usize>,
    /// The answers that the agent gave an id. It may come back to one after other updates.
    named: HashMap<MessageId, usize>,
    /// The answer that the agent wrote to last.
    latest: Option<usize>,
    plan: Option<usize>,
    unasked: Vec<Action>,
    effects: Vec<Effect>,
    /// Whether the agent has said that its last words are an error of its model's.
    pub model_failed: bool,
    size: usize,
}

impl Transcript {
    pub fn set_author(&mut self, folder: PathBuf, redactor: Redactor) {
        (self.folder, self.redactor) = (folder, redactor);
    }

    pub fn record(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.append(chunk),
            SessionUpdate::ToolCall(call) => {
                // An id that is used again names a new call, which must inherit nothing.
                if let Some((_, known)) = self.calls.get(&call.tool_call_id)
                    && matches!(known.status, ToolCallStatus::Completed | ToolCallStatus::Failed)
                {
                    self.calls.remove(&call.tool_call_id);
                }
                self.update_call(call.into());
            }
            SessionUpdate::ToolCallUpdate(update) => self.update_call(update),
            SessionUpdate::SessionInfoUpdate(info) => {
                if let Some(signal) = signal_in(info.meta) {
                    self.model_failed = signal == Signal::ModelFailed;
                }
            }
            SessionUpdate::Plan(plan) => {
                let mark = |status| if status == PlanEntryStatus::Completed { 'x' } else { ' ' };
                let steps =
                    plan.entries.into_iter().map(|step| format!("- [{}] {}\n", mark(step.status), step.content));
                let text = text::clip(&steps.collect::<String>(), LONGEST_ANSWER).into();
                let entry = Entry {
                    kind: ItemType::ProposedPlan,
                    title: None,
                    text,
                    status: RunStatus::Completed,
                    refusal: None,
                };
                self.plan = Some(self.put(self.plan, entry));
            }
            _ => {}
        }
    }

    /// Records a permission request. Returns its call, and what that would do unless it is one of hallpass's own tools.
    pub fn request(&mut self, update: ToolCallUpdate) -> (ToolCallId, Option<Action>) {
        let id = update.tool_call_id.clone();
        let action = self.change_call(id.clone(), |call| {
            call.asked = true;
            call.update(update);
        });
        (id, action)
    }

    pub fn refuse(&mut self, id: &ToolCallId, why: &str) {
        self.change_call(id.clone(), |call| call.refusal = Some(why.into()));
    }

    fn update_call(&mut self, update: ToolCallUpdate) {
        let (id, mut is_unasked) = (update.tool_call_id.clone(), false);
        let action = self.change_call(id, |call| {
            let was = call.status;
            call.update(update);
            is_unasked = !call.asked && was != call.status && call.status == ToolCallStatus::Completed;
        });
        self.unasked.extend(action.filter(|_| is_unasked));
    }

    fn change_call(&mut self, id: ToolCallId, change: impl FnOnce(&mut Call)) -> Option<Action> {
        let (index, mut call) = self.calls.remove(&id).map_or_else(Default::default, |(at, call)| (Some(at), call));
        if index.is_none() {
            self.close_answer();
        }
        let was = index.map_or(RunStatus::Running, |index| self.slots[index].entry.status);
        change(&mut call);
        let action = call.action(&self.folder);
        let status = match call.status {
            _ if call.refusal.is_some() => RunStatus::Failed,
            ToolCallStatus::Completed => RunStatus::Completed,
            ToolCallStatus::Failed => RunStatus::Failed,
            _ => RunStatus::Running,
        };
        if status != was {
            self.note_effect(&call, &action, status);
        }
        let (title, refusal) = (Some(action.title.clone()), call.refusal.clone());
        let mut text = action.detail.clone();
        if action.kind == ActionKind::Execute && status.has_ended() && refusal.is_none() {
            text += &call.output.describe(status == RunStatus::Completed, &self.redactor);
        }
        let entry = Entry { kind: ItemType::ToolCall, title, text, status, refusal };
        let (index, ours) = (self.put(index, entry), call.is_hallpass_tool());
        self.calls.insert(id, (index, call));
        (!ours).then_some(action)
    }

    /// An edit counts once it has succeeded, and a command once it has ended in any way.
    fn note_effect(&mut self, call: &Call, action: &Action, status: RunStatus) {
        let in_project = |path: &String| {
            self.redactor.redact(&Path::new(path).strip_prefix(&self.folder).unwrap_or(path.as_ref()).to_string_lossy())
        };
        let effect = match (action.kind, status) {
            _ if call.refusal.is_some() => return,
            (ActionKind::Edit, RunStatus::Completed) => {
                Effect { files: action.paths.iter().map(in_project).collect(), command: None }
            }
            (ActionKind::Execute, RunStatus::Completed | RunStatus::Failed) => {
                Effect { files: Vec::new(), command: Some(self.redactor.redact(call.command_line())) }
            }
            _ => return,
        };
        self.effects.push(effect);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// The calls that have completed with no request for permission, since this was last called.
    pub fn take_unasked(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.unasked)
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Marks as interrupted the calls that have not ended.
    pub fn abandon_calls(&mut self) {
        for slot in
            self.slots.iter_mut().filter(|slot| slot.entry.kind == ItemType::ToolCall && !slot.entry.status.has_ended())
        {
            (slot.entry.status, slot.changed) = (RunStatus::Interrupted, true);
        }
    }

    /// The run has ended, which has closed its items in the timeline. What comes next is new.
    pub fn end_run(&mut self) {
        (self.open, self.latest) = (None, None);
        self.named.clear();
        for slot in self.slots.iter_mut().filter(|slot| !slot.entry.status.has_ended()) {
            slot.entry.status = RunStatus::Interrupted;
        }
    }

    fn append(&mut self, chunk: ContentChunk) {
        // A subagent reports to its agent, not to the sender.
        if signal_in(chunk.meta) == Some(Signal::Subagent) {
            return;
        }
        let is_attachment = !matches!(chunk.content, ContentBlock::Text(_));
        let more = &answer::as_text(chunk.content);
        let continued = match &chunk.message_id {
            _ if is_attachment && self.open.is_some() => self.open,
            Some(id) => self.named.get(id).copied(),
            None => {
                self.open.or(self.latest.filter(|&at| answer::continues_sentence(&self.slots[at].entry.text, more)))
            }
        };
        if continued.is_none() && more.trim().is_empty() {
            return;
        }
        if continued != self.open {
            self.close_answer();
        }
        let (kind, status) = (ItemType::AssistantMessage, RunStatus::Running);
        let index = continued
            .unwrap_or_else(|| self.put(None, Entry { kind, title: None, text: String::new(), status, refusal: None }));
        self.named.extend(chunk.message_id.map(|id| (id, index)));
        (self.open, self.latest) = (Some(index), Some(index));
        let slot = &mut self.slots[index];
        // No character is longer than four bytes, so this keeps enough without counting characters each time.
        if slot.entry.text.len() <= 4 * LONGEST_ANSWER {
            let more = text::clip(more, LONGEST_ANSWER + 1);
            slot.entry.text += more;
            slot.changed = true;
            self.size += more.len();
        }
    }

    /// Makes whatever the agent says next a new answer.
    pub fn end_answer(&mut self) {
        self.close_answer();
        self.latest = None;
        self.named.clear();
    }

    /// Marks the open answer as complete, though the agent may still go on with it.
    fn close_answer(&mut self) {
        if let Some(index) = self.open.take() {
            let slot = &mut self.slots[index];
            (slot.entry.status, slot.changed) = (RunStatus::Completed, true);
        }
    }

    /// Adds a note of hallpass's own.
    pub fn note(&mut self, kind: ItemType, status: RunStatus, text: String) {
        self.end_answer();
        self.put(None, Entry { kind, title: Some(NOTE_TITLE.into()), text, status, refusal: None });
    }

    fn put(&mut self, index: Option<usize>, entry: Entry) -> usize {
        self.size += entry.text.len();
        let Some(index) = index else {
            self.slots.push(Slot { entry, position: None, changed: true });
            return self.slots.len() - 1;
        };
        let slot = &mut self.slots[index];
        self.size -= slot.entry.text.len();
        slot.changed |= slot.entry != entry;
        slot.entry = entry;
        index
    }

    /// Which limit the run has passed, if any.
    pub fn exceeded_limit(&self) -> Option<String> {
        (self.slots.len() > MOST_ITEMS || self.size > MOST_TEXT).then(|| {
            format!("flooded the timeline (the limit is {MOST_ITEMS} items or {} MiB in one run)", MOST_TEXT >> 20)
        })
    }

    pub fn has_changes(&self) -> bool {
        self.slots.iter().rev().any(|slot| slot.changed)
    }

    pub fn take_changes(&mut self) -> Vec<Unsaved> {
        let redactor = &self.redactor;
        let changed = self.slots.iter_mut().enumerate().filter(|(_, slot)| slot.changed);
        changed
            .map(|(index, slot)| {
                slot.changed = false;
                let title = slot.entry.title.as_ref().map(|title| storable(title, redactor));
                let entry = Entry {
                    text: storable(&slot.entry.text, redactor),
                    title,
                    refusal: slot.entry.refusal.clone(),
                    ..slot.entry
                };
                Unsaved { index, position: slot.position, entry }
            })
            .collect()
    }

    pub fn saved(&mut self, index: usize, position: u64) {
        self.slots[index].position = Some(position);
    }

    /// The answer that the agent wrote to last, since [`Self::end_answer`].
    pub fn answer(&self) -> Option<String> {
        self.latest.map(|index| storable(&self.slots[index].entry.text, &self.redactor))
    }

    /// Whether no tool call has begun since that answer.
    pub fn ends_with_answer(&self) -> bool {
        self.open.is_some()
    }

    pub fn take_answer(&mut self) -> Option<String> {
        let answer = self.answer();
        self.end_answer();
        answer
    }
}

fn signal_in(meta: Option<serde_json::Map<String, serde_json::Value>>) -> Option<Signal> {
    let meta = meta?.into();
    BuiltIn::ALL.iter().find_map(|agent| agent.read_meta(&meta))
}

fn storable(whole: &str, redactor: &Redactor) -> String {
    const NOTE: &str = "\n[the rest was cut]";
    let whole = redactor.redact(whole);
    if text::clip(&whole, LONGEST_ANSWER).len() == whole.len() {
        return whole;
    }
    format!("{}{NOTE}", text::clip(&whole, LONGEST_ANSWER - NOTE.len()))
}
