//! `hallpass thread archive` and `delete`, which say what ended with the thread.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cli::{
        client::Client,
        output::{Output, cell},
    },
    kernel::mailbox::timeline::{ItemView, NOTE_TITLE},
    model::{RunStatus, ThreadId, text::one_line},
    service::admin::{
        handoffs::HandoffView,
        threads::{ThreadChange, ThreadView},
    },
};

/// How long the command waits for the server to stop the agent and check its workspace.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) async fn archive(api: &Client, out: Output, id: &ThreadId) -> Result<()> {
    let before: ThreadView = api.get_as(&format!("/threads/{id}")).await?;
    let open = open_handoffs(api, id).await?;
    let (after, workspace) = archive_and_wait(api, &before).await?;
    let done = if before.archived {
        format!("The thread {id} was archived already.")
    } else {
        format!("Archived the thread {id}.")
    };
    out.say(&after, &[vec![done], ended(&before), open, workspace].concat().join("\n"))
}

pub(super) async fn delete(api: &Client, out: Output, id: &ThreadId) -> Result<()> {
    let path = format!("/threads/{id}");
    let before: ThreadView = api.get_as(&path).await?;
    let open = open_handoffs(api, id).await?;
    // What becomes of a workspace is told in the timeline, which goes with the thread.
    let workspace = if before.branch.is_some() { archive_and_wait(api, &before).await?.1 } else { Vec::new() };
    api.delete(&path).await?;
    let lines = [vec![format!("Deleted the thread {id} and its messages.")], ended(&before), open, workspace];
    out.say(&json!({ "id": id, "deleted": true }), &lines.concat().join("\n"))
}

/// Names the threads that have work from `sender`, which outlives it.
async fn open_handoffs(api: &Client, sender: &ThreadId) -> Result<Vec<String>> {
    let mut workers = BTreeSet::new();
    for status in RunStatus::ALL.iter().filter(|status| !status.has_ended()) {
        let filter = [("threadId", sender.as_str()), ("status", status.as_str())];
        let open = api.list_where::<HandoffView>("/handoffs", &filter).await?.into_iter();
        let sent = open.filter(|it| it.sender_thread_id == *sender && it.sender_environment_id.is_none());
        workers.extend(sent.map(|it| it.thread_id));
    }
    let next = "`hallpass thread interrupt` and `hallpass queue cancel` end them";
    Ok(Vec::from_iter((!workers.is_empty()).then(|| format!("Its hand-offs to {} go on; {next}.", cell(&workers)))))
}

/// What archiving takes from a thread that was in this state.
fn ended(thread: &ThreadView) -> Vec<String> {
    let grants = &thread.active_grant_ids;
    let sentences = [
        (!grants.is_empty()).then(|| format!("Revoked its grants: {}.", cell(grants))),
        thread.active_run_id.as_ref().map(|run| format!("Interrupted {run}.")),
        (thread.queued_count > 0).then(|| format!("Cancelled {} queued.", thread.queued_count)),
    ];
    sentences.into_iter().flatten().collect()
}

/// Gives the archived thread, and what the server has said of its workspace.
async fn archive_and_wait(api: &Client, before: &ThreadView) -> Result<(ThreadView, Vec<String>)> {
    let path = format!("/threads/{}", before.id);
    let change = ThreadChange { archived: Some(true), ..ThreadChange::default() };
    if before.branch.is_none() {
        return Ok((api.patch_as(&path, &change).await?, Vec::new()));
    }
    let timeline = format!("{path}/timeline");
    let last_seen = api.list::<ItemView>(&timeline).await?.last().map(|item| item.position.to_string());
    let mut thread: ThreadView = api.patch_as(&path, &change).await?;
    let deadline = Instant::now() + PATIENCE;
    while thread.workspace_pending && Instant::now() < deadline {
        sleep(LOOK_EVERY).await;
        thread = api.get_as(&path).await?;
    }
    let added: Vec<ItemView> = api.list_after(&timeline, &(), last_seen).await?;
    let notes = added.iter().filter(|item| item.title.as_deref() == Some(NOTE_TITLE));
    let mut said = Vec::from_iter(notes.map(|note| one_line(&note.text).into_owned()));
    if thread.workspace_pending {
        said.push("Its workspace is still being checked. `hallpass clean` lists it if it is kept.".into());
    }
    Ok((thread, said))
}
