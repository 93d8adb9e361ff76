//! `hallpass queue`

use anyhow::Result;

use super::{
    Context,
    describe::Names,
    output::{Fields, cell},
    thread,
};
use crate::{
    model::RunId,
    service::admin::queue::{QueueEffect, QueueItem},
};

fn row(item: &QueueItem, names: &Names) -> Fields {
    vec![
        ("RUN", cell(&item.run_id)),
        ("FROM", cell(&names.author(&item.provenance))),
        ("HELD", cell(&item.held_reason)),
        ("GRANT", cell(&item.provenance.grant_id)),
        ("STATE", cell(&item.grant_state)),
        ("TEXT", cell(&item.text)),
    ]
}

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
            let items = api.list(&queue(&thread).await?).await?;
            let names = Names::fetch(&api, out).await?;
            out.list(&items, "The queue is empty.", |item| row(item, &names))
        }
        Command::Cancel { thread, run } => {
            let effect: QueueEffect = api.delete_as(&format!("{}/{run}", queue(&thread).await?)).await?;
            out.say(&effect, &format!("Cancelled {run}."))
        }
        Command::Release { thread, run } => {
            let effect: QueueEffect = api.act(&format!("{}/{run}/release", queue(&thread).await?)).await?;
            let remaining = Vec::from_iter(effect.held_reasons.iter().map(|reason| reason.as_str())).join(", ");
            let outcome = match effect.released {
                _ if !remaining.is_empty() => {
                    format!("{run} is still held: {remaining}. Each release lifts the first reason.")
                }
                0 => format!("{run} was not held."),
                _ => format!("Released {run}."),
            };
            out.say(&effect, &outcome)
        }
        Command::Clear { thread } => {
            let effect: QueueEffect = api.delete_as(&queue(&thread).await?).await?;
            out.say(&effect, &format!("Cancelled {}, and reset the loop count.", effect.cancelled))
        }
        Command::Continue { thread } => thread::run(context, thread::Command::Continue { thread }).await,
    }
}
