//! `hallpass queue`

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::{
    Context,
    describe::Names,
    output::Column,
    responses::{Author, QueueEffect, Typed},
    thread,
};
use crate::model::RunId;

const COLUMNS: &[Column] = &[
    ("RUN", "runId"),
    ("FROM", "from"),
    ("HELD", "heldReason"),
    ("GRANT", "grantId"),
    ("STATE", "grantState"),
    ("TEXT", "text"),
];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the messages whose runs have not started
    #[command(alias = "ls")]
    List {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Cancel a queued message
    Cancel {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// The run's id, from `hallpass queue list`
        run: RunId,
    },
    /// Let a held message start in its turn
    Release {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// The run's id, from `hallpass queue list`
        run: RunId,
    },
    /// Cancel every queued message, and reset the loop count
    Clear {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Reset the loop count, and queue again what the loop limit held
    Continue {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let queue = async |name: &str| api.thread(name).await.map(|id| format!("/threads/{id}/queue"));
    match command {
        Command::List { thread } => {
            let mut items = api.items_as::<Typed<Author>>(&queue(&thread).await?, &[]).await?;
            let names = Names::fetch(&api, out).await?;
            items.iter_mut().filter(|_| !out.json).for_each(|item| item.json["from"] = names.author(item).into());
            out.table(items.into_iter().map(|item| item.json).collect(), COLUMNS, "The queue is empty.")
        }
        Command::Cancel { thread, run } => {
            out.say(&api.delete(&format!("{}/{run}", queue(&thread).await?)).await?, &format!("Cancelled {run}."))
        }
        Command::Release { thread, run } => {
            let effect =
                api.post_as::<QueueEffect>(&format!("{}/{run}/release", queue(&thread).await?), json!({})).await?;
            out.say(
                &effect,
                &if effect.released == 0 { format!("{run} was not held.") } else { format!("Released {run}.") },
            )
        }
        Command::Clear { thread } => {
            let effect: Typed<QueueEffect> = api.fetch(api.request(Method::DELETE, &queue(&thread).await?)).await?;
            out.say(&effect, &format!("Cancelled {}, and reset the loop count.", effect.cancelled))
        }
        Command::Continue { thread } => thread::run(context, thread::Command::Continue { thread }).await,
    }
}
