//! A thread's timeline and texts, and cutting them to the size of a tool's result.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ReadTx, Result, Service, WriteTx,
    page::{Page, Paging},
    threads,
};
use crate::{
    model::{
        CreatedBy, EnvironmentId, GrantId, Item, ItemType, Message, MessageKind, ProjectId, Run, RunId, RunStatus,
        Thread, ThreadId, Timestamp,
    },
    store::tables::{ITEMS, TEXTS},
};

/// A tool's result stays under 64 KiB of JSON. The rest is room for its fixed fields.
const RESULT_BYTES: usize = 58 * 1024;

/// The room left in one tool result.
pub(crate) struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(RESULT_BYTES)
    }

    /// Takes the room for `value`, if there is that much.
    pub fn spend(&mut self, value: &impl Serialize) -> bool {
        let size = serde_json::to_vec(value).map_or(usize::MAX, |json| json.len() + 1);
        self.0.checked_sub(size).map(|left| self.0 = left).is_some()
    }

    /// At most `most` characters of `text` from character `offset` on, and no more than there is room for.
    pub fn excerpt(&mut self, text: &str, offset: usize, most: usize) -> (String, Cut) {
        let mut rest = text.chars().skip(offset).peekable();
        let (mut shown, mut count) = (String::new(), 0);
        while let Some(c) = rest.next_if(|&c| count < most && json_bytes(c) <= self.0) {
            self.0 -= json_bytes(c);
            shown.push(c);
            count += 1;
        }
        let text_truncated = rest.peek().is_some();
        (shown, Cut { text_truncated, next_text_offset: text_truncated.then(|| offset + count) })
    }
}

fn json_bytes(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => c.len_utf8(),
    }
}

/// Stands beside a text that may have been cut.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cut {
    pub text_truncated: bool,
    /// In characters.
    pub next_text_offset: Option<usize>,
}

/// Where a message came from, as every list of messages gives it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Provenance {
    pub created_by: CreatedBy,
    pub message_kind: Option<MessageKind>,
    pub sender_thread_id: Option<ThreadId>,
    pub sender_project_id: Option<ProjectId>,
    pub sender_title: Option<String>,
    /// Given only for a sender in another environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender_environment_id: Option<EnvironmentId>,
    pub grant_id: Option<GrantId>,
    pub correlation_id: String,
    pub in_reply_to_run_id: Option<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attached_thread_ids: Vec<ThreadId>,
}

impl Provenance {
    /// With no message, that of the thread's own agent.
    pub fn of(tx: ReadTx, message: Option<&Message>, correlation_id: &str) -> Self {
        let sender = message.and_then(|message| message.sender.as_ref());
        let environment = sender.map(|sender| &sender.address.environment);
        Self {
            created_by: message.map_or(CreatedBy::Agent, Message::created_by),
            message_kind: message.map(|message| message.kind),
            sender_thread_id: sender.map(|sender| sender.address.thread.clone()),
            sender_project_id: sender.map(|sender| sender.project.clone()),
            sender_title: sender.map(|sender| sender.title.clone()),
            sender_environment_id: environment.filter(|&id| *id != tx.service.environment).cloned(),
            grant_id: message.and_then(|message| message.grant.clone()),
            correlation_id: correlation_id.into(),
            in_reply_to_run_id: message.and_then(|message| message.in_reply_to.clone()),
            attached_thread_ids: message.map(|message| message.attached.clone()).unwrap_or_default(),
        }
    }

    pub fn of_run(tx: ReadTx, run: &Run) -> Self {
        Self::of(tx, Some(&run.message), &run.message.correlation_id)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Item)]
pub(crate) struct ItemView {
    pub position: u64,
    pub item_id: String,
    pub run_id: RunId,
    pub message_id: Option<String>,
    #[serde(rename = "type")]
    pub kind: ItemType,
    pub status: RunStatus,
    pub title: Option<String>,
    pub text: String,
    #[serde(flatten)]
    pub cut: Cut,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// `web`, `mcp`, `provider` or `server`.
    pub creation_source: String,
    pub updated_at: Timestamp,
}

const ITEM_PREFIX: &str = "item_";

pub(super) fn position_of(item_id: &str) -> Option<u64> {
    item_id.strip_prefix(ITEM_PREFIX)?.parse().ok()
}

/// An item with its whole text.
pub(crate) fn describe(tx: ReadTx, thread: &ThreadId, item: Item) -> Result<ItemView> {
    let creation_source = match item.message.as_ref().map(|message| message.kind) {
        Some(MessageKind::User) => "web",
        Some(MessageKind::Send | MessageKind::Reply) => "mcp",
        Some(MessageKind::Result) => "server",
        None => "provider",
    };
    Ok(ItemView {
        position: item.position,
        item_id: format!("{ITEM_PREFIX}{}", item.position),
        provenance: Provenance::of(tx, item.message.as_ref(), &item.correlation_id),
        run_id: item.run,
        message_id: item.message.map(|message| message.id),
        kind: item.kind,
        status: item.status,
        title: item.title,
        text: text(tx, thread, item.text)?,
        cut: Cut::default(),
        creation_source: creation_source.into(),
        updated_at: item.updated_at,
    })
}

pub(crate) fn text(tx: ReadTx, thread: &ThreadId, serial: u64) -> Result<String> {
    Ok(tx.db.need(&TEXTS, &(thread.clone(), serial))?)
}

pub(crate) fn store_text(tx: &mut WriteTx, thread: &mut Thread, text: &str) -> Result<u64> {
    let serial = thread.next_serial();
    tx.db.put(&TEXTS, &(thread.id.clone(), serial), &text.into())?;
    Ok(serial)
}

/// An item of `run` with the stored text `text`, for the end of the timeline.
pub(crate) fn item(tx: &WriteTx, thread: &Thread, run: &Run, kind: ItemType, text: u64) -> Item {
    Item {
        position: thread.item_count,
        kind,
        run: run.id.clone(),
        text,
        title: None,
        status: RunStatus::Completed,
        message: None,
        correlation_id: run.message.correlation_id.clone(),
        updated_at: tx.now,
    }
}

/// Stores an item, new or changed. The caller saves the thread.
pub(crate) fn put(tx: &mut WriteTx, thread: &mut Thread, item: &Item) -> Result<u64> {
    thread.item_count = thread.item_count.max(item.position + 1);
    tx.db.put(&ITEMS, &(thread.id.clone(), item.position), item)?;
    Ok(item.position)
}

pub(super) fn append_message(tx: &mut WriteTx, thread: &mut Thread, run: &Run, message: Message) -> Result<u64> {
    let item = item(tx, thread, run, ItemType::UserMessage, message.text);
    put(tx, thread, &Item { correlation_id: message.correlation_id.clone(), message: Some(message), ..item })
}

/// The items after a position, or all of them.
pub(crate) fn after<'a>(
    tx: ReadTx<'a>,
    thread: &ThreadId,
    position: Option<u64>,
) -> impl DoubleEndedIterator<Item = Result<Item, crate::store::Error>> + use<'a> {
    let key = position.map(|position| (thread.clone(), position));
    tx.db.scan_from(&ITEMS, thread, key.as_ref().map_or(Bound::Unbounded, Bound::Excluded))
}

impl Service {
    /// Oldest first, with tool calls and whole texts.
    pub fn timeline(&self, id: &ThreadId, paging: &Paging) -> Result<Page<ItemView>> {
        self.read(|tx| {
            threads::find(tx, id)?;
            paging.collect(after(tx, id, paging.after()?), |item| item.position, |item| describe(tx, id, item))
        })
    }
}
