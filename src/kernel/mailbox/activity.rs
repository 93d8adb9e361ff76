//! What a run's agent has done: the files that it changed and the commands that it ran.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{ReadTx, Result, WriteTx, context::threads::OpenThread, store::Table},
    model::{Run, ThreadId, text},
};

/// By thread and ordinal.
pub(in crate::kernel) static ACTIVITY: Table<(ThreadId, u64), Activity> = Table::new("run_activity");

pub(crate) const MAX_FILES: usize = 20;
const MAX_COMMANDS: usize = 10;
const MAX_CHARS: usize = 200;

/// The newest entries, oldest first. They are the agent's words: show them as untrusted text.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Activity {
    pub files: Vec<String>,
    pub commands: Vec<String>,
    /// Whether older ones were left out. The timeline has them all.
    pub truncated: bool,
}

pub(crate) fn of(tx: ReadTx, thread: &ThreadId, run: &Run) -> Result<Activity> {
    let stored = run.started_at().map(|_| tx.db.get(&ACTIVITY, &(thread.clone(), run.ordinal))).transpose()?;
    Ok(stored.flatten().unwrap_or_default())
}

pub(crate) fn add(
    tx: &mut WriteTx,
    thread: &OpenThread,
    run: &Run,
    files: &[String],
    command: Option<&str>,
) -> Result<()> {
    let mut activity = of(tx.read(), &thread.id, run)?;
    for file in files {
        activity.truncated |= push(&mut activity.files, file, MAX_FILES);
    }
    activity.truncated |= command.is_some_and(|command| push(&mut activity.commands, command, MAX_COMMANDS));
    Ok(tx.db.put(&ACTIVITY, &(thread.id.clone(), run.ordinal), &activity)?)
}

/// Makes `entry` the newest, and says whether that pushed the oldest out.
fn push(list: &mut Vec<String>, entry: &str, most: usize) -> bool {
    let entry = text::clip(entry, MAX_CHARS);
    list.retain(|known| known != entry);
    list.push(entry.into());
    list.drain(..list.len().saturating_sub(most)).count() > 0
}
