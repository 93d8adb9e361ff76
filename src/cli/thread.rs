//! `hallpass thread`

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context,
    client::{self, Client, given},
    describe::Names,
    output::{self, Column, cell, field},
    responses::{Author, QueueEffect, Secret, Thread, Typed},
};
use crate::{
    model::{InteractionMode, RuntimeMode, ThreadId, Timestamp, text::one_line},
    service::Code,
};

const FIELDS: &[Column] = &[
    ("ID", "id"),
    ("PROJECT", "projectId"),
    ("TITLE", "title"),
    ("STATUS", "status"),
    ("AGENT STATE", "agentState"),
    ("MODE", "runtimeMode"),
    ("INTERACTION", "interactionMode"),
    ("AGENT", "agent"),
    ("CONFINEMENT", "confinement"),
    ("QUEUED", "queuedCount"),
    ("HELD", "heldCount"),
    ("GRANTS", "activeGrantIds"),
    ("ARCHIVED", "archived"),
    ("LAST SEEN", "lastSeenAt"),
];

/// Too long for a list.
const NOTES: &[Column] = &[("LIMITED", "limited"), ("WARNINGS", "warnings"), ("NEXT STEP", "nextStep")];

#[derive(clap::Args)]
pub(super) struct Settings {
    /// What its agent may do unasked [default for a new thread: approval-required]
    #[arg(long, visible_alias = "runtime-mode")]
    mode: Option<RuntimeMode>,
    /// In plan, its agent changes nothing [default for a new thread: default]
    #[arg(long, value_name = "MODE")]
    interaction_mode: Option<InteractionMode>,
    /// The agent that hallpass runs for it, such as claude. Without one, you start the agent
    #[arg(long)]
    agent: Option<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a thread
    #[command(alias = "add")]
    Create {
        /// What to call the thread
        #[arg(allow_hyphen_values = true)]
        title: String,
        /// The project's id or name
        #[arg(long, short)]
        project: String,
        /// [default: the title, if that can be an id and is free]
        #[arg(long)]
        id: Option<ThreadId>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List threads
    #[command(alias = "ls")]
    List {
        /// The project's id or name
        #[arg(long, short)]
        project: Option<String>,
        /// Archived threads too
        #[arg(long, short)]
        all: bool,
    },
    /// Show a thread
    Show {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Change a thread's title, modes or agent
    Edit {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// What to call the thread
        #[arg(long, allow_hyphen_values = true)]
        title: Option<String>,
        #[command(flatten)]
        settings: Settings,
        /// Make it an external thread, whose agent you start yourself
        #[arg(long, conflicts_with = "agent")]
        external: bool,
    },
    /// Archive a thread: revoke its grants, stop its run and cancel its queue
    Archive {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Bring an archived thread back, without its grants
    Unarchive {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Delete a thread and its messages
    #[command(alias = "rm")]
    Delete {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Print a new MCP token for the thread's agent; the last one stops working
    Token {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Send a thread a message as the user
    #[command(alias = "say")]
    Send {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// The message, or - to read it from standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Let it read these threads
        #[arg(long, value_name = "THREAD", value_delimiter = ',')]
        attach: Vec<String>,
    },
    /// List the threads that it may read because you attached them
    Attachments {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Take back the right to read an attached thread
    Detach {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// The attached thread's id or title
        attached: String,
    },
    /// Print a thread's messages and tool calls
    Timeline {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Stop the active run
    #[command(alias = "stop")]
    Interrupt {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// Cancel the queue too, so that nothing starts in its place
        #[arg(long)]
        cancel_queued: bool,
    },
    /// Have its agent begin a new conversation. The thread keeps its timeline, queue and grants
    NewConversation {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Reset the loop count, and queue again what the loop limit or a blocked agent held
    Continue {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
}

impl Settings {
    fn body(&self, title: Option<&str>) -> Value {
        given(
            json!({ "title": title, "runtimeMode": self.mode, "interactionMode": self.interaction_mode, "agent": self.agent }),
        )
    }
}

async fn create(
    api: &Client,
    title: &str,
    project: &str,
    id: Option<ThreadId>,
    settings: &Settings,
) -> Result<Typed<Thread>> {
    let mut body = settings.body(Some(title));
    body["projectId"] = api.project(project).await?.into();
    body["id"] = json!(id.clone().or_else(|| title.parse().ok()));
    match api.post_as("/threads", given(body.clone())).await {
        Err(error) if client::code(&error) == Some(Code::Conflict) && id.is_none() => {
            let taken = cell(&body["id"].take());
            let thread = api.post_as("/threads", given(body)).await?;
            output::warn(&format!("the id {taken} is taken, so name this thread by its own id or as PROJECT/TITLE"));
            Ok(thread)
        }
        other => other,
    }
}

/// Warns if the thread's agent is known to be unable to start.
async fn warn_of_agent(api: &Client, thread: &Thread) -> Result<()> {
    let Some(name) = thread.agent.as_deref() else { return Ok(()) };
    let agents = api.items("/agents", &[]).await?;
    agents.iter().filter(|it| it["name"] == name).filter_map(|it| it["problem"].as_str()).for_each(output::warn);
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TimelineItem {
    position: u64,
    title: Option<String>,
    status: String,
    refusal_reason: Option<String>,
    text: Option<String>,
    updated_at: Timestamp,
    #[serde(flatten)]
    author: Author,
}

fn print_timeline(items: &[TimelineItem], names: &Names) -> Result<()> {
    for item in items {
        let title = item.title.as_ref().map(|title| format!(": {}", one_line(title))).unwrap_or_default();
        let why = item.refusal_reason.as_ref().map(|why| format!(": {}", one_line(why))).unwrap_or_default();
        let status = if item.status == "completed" { String::new() } else { format!(" ({}{why})", item.status) };
        let (time, author) = (output::local_time(item.updated_at), names.author(&item.author));
        output::print(&format!("[{}] {time}, {author}{status}{title}", item.position))?;
        // Indented, so that no text can pass for the heading of another item.
        item.text.iter().flat_map(|text| text.lines()).try_for_each(|line| output::print(&format!("    {line}")))?;
    }
    if items.is_empty() { output::print("The timeline is empty.") } else { Ok(()) }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path = async |name: &str, rest: &str| api.thread(name).await.map(|id| format!("/threads/{id}{rest}"));
    let show = |thread: Value| {
        out.record(&thread, &[FIELDS, NOTES].concat())?;
        match thread["agentCause"].as_str().filter(|_| !out.json) {
            Some(cause) => output::print("\nThe cause of its agent's state:").and_then(|()| output::quote("  ", cause)),
            None => Ok(()),
        }
    };
    let archive = async |name: &str, archived, what| {
        let thread = api.patch(&path(name, "").await?, json!({ "archived": archived })).await?;
        out.say(&thread, &format!("The thread {} {what}", field(&thread, "id")))
    };
    match command {
        Command::Create { title, project, id, settings } => {
            let thread = create(&api, &title, &project, id, &settings).await?;
            warn_of_agent(&api, &thread).await?;
            out.say(&thread, &format!("Created the thread {} in {}.", thread.id, thread.project_id))
        }
        Command::List { project, all } => {
            let project = match project {
                Some(name) => Some(api.project(&name).await?),
                None => None,
            };
            let query = project.as_deref().map(|id| ("projectId", id));
            let threads = api.items_as::<Typed<Thread>>("/threads", query.as_slice()).await?;
            let names = Names::fetch(&api, out).await?;
            let rows = threads.into_iter().filter(|thread| all || !thread.archived).map(|mut thread| {
                thread.json["projectId"] = names.readable(thread.project_id.as_str()).into();
                if let Some(agent) = thread.agent.clone().filter(|_| !out.json && !thread.modes_verified) {
                    thread.json["agent"] = format!("{agent} (modes not verified)").into();
                }
                if thread.limited.is_some() && !out.json {
                    let note = if thread.agent.is_some() { "limited" } else { "limited; its agent may be broader" };
                    thread.json["runtimeMode"] = format!("{} ({note})", thread.runtime_mode).into();
                }
                thread.json
            });
            let columns = &FIELDS[..FIELDS.len() - if all { 1 } else { 2 }];
            out.table(
                rows.collect(),
                columns,
                "No threads yet. Make one with `hallpass thread create TITLE --project PROJECT`.",
            )
        }
        Command::Show { thread } => show(api.get(&path(&thread, "").await?).await?),
        Command::Edit { thread, title, settings, external } => {
            let mut body = settings.body(title.as_deref());
            if external {
                body["agent"] = Value::Null;
            }
            show(api.patch(&path(&thread, "").await?, body).await?)
        }
        Command::Archive { thread } => archive(
            &thread,
            true,
            "is archived, and its grants, its run and its queue have ended. A worktree with uncommitted work is kept.",
        )
        .await,
        Command::Unarchive { thread } => {
            archive(&thread, false, "is not archived. The grants that archiving revoked stay revoked.").await
        }
        Command::Delete { thread } => {
            let id = api.thread(&thread).await?;
            api.delete(&format!("/threads/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Deleted the thread {id}."))
        }
        Command::Token { thread } => {
            let token = api.post_as::<Secret>(&path(&thread, "/token").await?, json!({})).await?;
            out.say(&token, &token.token)
        }
        Command::Send { thread, mut text, attach } => {
            if text == "-" {
                text = std::io::read_to_string(std::io::stdin()).context("cannot read the message")?;
            }
            let attached = futures_util::future::try_join_all(attach.iter().map(|name| api.thread(name))).await?;
            let said = api
                .post(&path(&thread, "/messages").await?, json!({ "text": text, "attachedThreadIds": attached }))
                .await?;
            out.say(&said, &format!("Sent, as {}.", field(&said, "runId")))
        }
        Command::Attachments { thread } => {
            let ids = api.items(&path(&thread, "/attachments").await?, &[]).await?;
            out.table(ids.into_iter().map(|id| json!({ "id": id })).collect(), &FIELDS[..1], "Nothing is attached.")
        }
        Command::Detach { thread, attached } => {
            let attached = api.thread(&attached).await?;
            api.delete(&path(&thread, &format!("/attachments/{attached}")).await?).await?;
            out.say(&json!({ "id": attached, "detached": true }), &format!("Detached {attached}."))
        }
        Command::Timeline { thread } if out.json => {
            out.table(api.items(&path(&thread, "/timeline").await?, &[]).await?, &[], "")
        }
        Command::Timeline { thread } => {
            let items = api.items_as(&path(&thread, "/timeline").await?, &[]).await?;
            print_timeline(&items, &Names::fetch(&api, out).await?)
        }
        Command::Interrupt { thread, cancel_queued } => {
            let effect = api
                .post_as::<QueueEffect>(&path(&thread, "/interrupt").await?, json!({ "cancelQueued": cancel_queued }))
                .await?;
            let stopped =
                effect.run_id.as_ref().map_or("No run was active.".into(), |run| format!("Interrupted {run}."));
            let cancelled =
                if cancel_queued { format!(" Cancelled {} queued.", effect.cancelled) } else { String::new() };
            out.say(&effect, &(stopped + &cancelled))
        }
        Command::NewConversation { thread } => {
            let effect = api.post(&path(&thread, "/new-conversation").await?, json!({})).await?;
            out.say(&effect, "Its next message begins a new conversation.")
        }
        Command::Continue { thread } => {
            let path = path(&thread, "").await?;
            let thread = api.get_as::<Thread>(&path).await?;
            warn_of_agent(&api, &thread).await?;
            let effect = api.post_as::<QueueEffect>(&format!("{path}/continue"), json!({})).await?;
            out.say(&effect, &format!("Reset the loop count, and released {} held.", effect.released))
        }
    }
}
