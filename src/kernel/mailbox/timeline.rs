//! A thread's timeline, and the texts of its messages and answers.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::files::ExtrasView;
use crate::{
    kernel::{
        ReadTx, Result, Service, WriteTx,
        context::{
            page::{Page, Paging},
            threads::{self, OpenThread},
        },
        store::tables::{ITEMS, TEXTS},
    },
    model::{
        CreatedBy, EnvironmentId, GrantId, Item, ItemType, Message, MessageKind, ProjectId, Run, RunId, RunStatus,
        Thread, ThreadId, Timestamp,
    },
};

/// The title of the items that the server writes itself.
pub(crate) const NOTE_TITLE: &str = "hallpass";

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
        let sender = message.and_then(|message| message.sender());
        let environment = sender.map(|sender| &sender.address.environment);
        Self {
            created_by: message.map_or(CreatedBy::Agent, Message::created_by),
            message_kind: message.map(|message| message.kind()),
            sender_thread_id: sender.map(|sender| sender.address.thread.clone()),
            sender_project_id: sender.map(|sender| sender.project.clone()),
            sender_title: sender.map(|sender| sender.title.clone()),
            sender_environment_id: environment.filter(|&id| *id != tx.context.environment).cloned(),
            grant_id: message.and_then(|message| message.grant().cloned()),
            correlation_id: correlation_id.into(),
            in_reply_to_run_id: message.and_then(|message| message.in_reply_to().cloned()),
            attached_thread_ids: message.map(|message| message.attached().to_vec()).unwrap_or_default(),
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
    /// A run's status, or `refused` for a tool call that was not allowed.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal_reason: Option<String>,
    pub title: Option<String>,
    pub text: String,
    #[serde(flatten)]
    pub cut: Cut,
    #[serde(flatten)]
    pub provenance: Provenance,
    #[serde(flatten)]
    pub extras: ExtrasView,
    /// `web`, `mcp`, `provider` or `server`.
    pub creation_source: String,
    pub updated_at: Timestamp,
}

const ITEM_PREFIX: &str = "item_";

pub(crate) fn position_of(item_id: &str) -> Option<u64> {
    item_id.strip_prefix(ITEM_PREFIX)?.parse().ok()
}

/// An item with its whole text.
pub(crate) fn describe(tx: ReadTx, thread: &ThreadId, item: Item) -> Result<ItemView> {
    let creation_source = match item.message.as_ref().map(|message| message.kind()) {
        Some(MessageKind::User) => "web",
        Some(MessageKind::Send | MessageKind::Reply | MessageKind::Question | MessageKind::Answer) => "mcp",
        Some(MessageKind::Result | MessageKind::Notice) => "server",
        None => "provider",
    };
    Ok(ItemView {
        position: item.position,
        item_id: format!("{ITEM_PREFIX}{}", item.position),
        provenance: Provenance::of(tx, item.message.as_ref(), &item.correlation_id),
        extras: item.message.as_ref().map(|message| (&message.extras).into()).unwrap_or_default(),
        run_id: item.run,
        message_id: item.message.map(|message| message.id),
        kind: item.kind,
        status: if item.refusal.is_some() { "refused" } else { item.status.as_str() }.into(),
        refusal_reason: item.refusal,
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

pub(super) fn store_text(tx: &mut WriteTx, thread: &mut OpenThread, text: &str) -> Result<u64> {
    let serial = thread.row.next_serial();
    tx.db.put(&TEXTS, &(thread.id.clone(), serial), &text.into())?;
    Ok(serial)
}

/// An item of `run` with the stored text `text`, for the end of the timeline.
pub(super) fn item(tx: &WriteTx, thread: &Thread, run: &Run, kind: ItemType, text: u64) -> Item {
    Item {
        position: thread.item_count,
        kind,
        run: run.id.clone(),
        text,
        title: None,
        status: RunStatus::Completed,
        message: None,
        refusal: None,
        correlation_id: run.message.correlation_id.clone(),
        updated_at: tx.now,
    }
}

/// Stores an item, new or changed.
pub(super) fn put(tx: &mut WriteTx, thread: &mut OpenThread, item: &Item) -> Result<u64> {
    thread.row.item_count = thread.item_count.max(item.position + 1);
    tx.db.put(&ITEMS, &(thread.id.clone(), item.position), item)?;
    Ok(item.position)
}

pub(super) fn append_message(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    run: &Run,
    kind: ItemType,
    message: Message,
) -> Result<u64> {
    let item = item(tx, thread, run, kind, message.text);
    put(tx, thread, &Item { correlation_id: message.correlation_id.clone(), message: Some(message), ..item })
}

/// Something that a thread's own agent said or did.
#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub kind: ItemType,
    pub title: Option<String>,
    pub text: String,
    pub status: RunStatus,
    pub refusal: Option<String>,
}

/// Adds `entry` to the timeline, or puts it in place of the item at `position`. Gives its position.
pub(crate) fn record(
    tx: &mut WriteTx,
    thread: &mut OpenThread,
    run: &Run,
    position: Option<u64>,
    entry: Entry,
) -> Result<u64> {
    let old = match position {
        Some(position) => {
            let item = tx.db.need(&ITEMS, &(thread.id.clone(), position))?;
            tx.db.put(&TEXTS, &(thread.id.clone(), item.text), &entry.text)?;
            item
        }
        None => {
            let text = store_text(tx, thread, &entry.text)?;
            item(tx, thread, run, entry.kind, text)
        }
    };
    put(
        tx,
        thread,
        &Item { title: entry.title, status: entry.status, refusal: entry.refusal, updated_at: tx.now, ..old },
    )
}

/// Marks as interrupted what an ended run left unfinished.
pub(super) fn close_items(tx: &mut WriteTx, thread: &mut OpenThread, run: &Run) -> Result<()> {
    let items = after(tx.read(), &thread.id, None).rev();
    let own = items.take_while(|item| !item.as_ref().is_ok_and(|item| item.run != run.id));
    let unfinished: Vec<_> = own.filter(|item| !item.as_ref().is_ok_and(|item| item.status.has_ended())).collect();
    for item in unfinished {
        put(tx, thread, &Item { status: RunStatus::Interrupted, updated_at: tx.now, ..item? })?;
    }
    Ok(())
}

/// The items after a position, or all of them.
pub(crate) fn after<'a>(
    tx: ReadTx<'a>,
    thread: &ThreadId,
    position: Option<u64>,
) -> impl DoubleEndedIterator<Item = Result<Item, crate::kernel::store::Error>> + use<'a> {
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
