//! `hallpass thread`

mod archive;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::{
    Context,
    client::{self, Client},
    describe::Names,
    output::{self, Fields, Output, cell, time_cell},
    timeline,
};
use crate::{
    http::api::{
        queue::{Interrupt, Interruption},
        threads::ThreadToken,
    },
    kernel::Code,
    model::{InteractionMode, RuntimeMode, ThreadId},
    service::{
        admin::{
            queue::{QueueEffect, Said, UserMessage},
            threads::{NewThread, ThreadChange, ThreadView},
        },
        hosts::agent_trust::AgentView,
    },
};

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
    /// One of that agent's models, by its own name for it. With '' the agent's settings decide
    #[arg(long)]
    model: Option<String>,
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
    /// Change a thread's title, modes, agent or model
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
        /// Go on printing what it says and does, until Ctrl-C
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop the active run
    #[command(alias = "stop")]
    Interrupt {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// Cancel the queue too, so that nothing starts in its place
        #[arg(long)]
        cancel_queued: bool,
        /// Cancel the work that it handed to other threads too
        #[arg(long)]
        cancel_handoffs: bool,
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

/// The fields that every list has, with the cells that a list annotates.
fn fields(thread: &ThreadView, project: &str, mode: String, agent: Option<String>) -> Fields {
    vec![
        ("ID", cell(&thread.id)),
        ("PROJECT", cell(&project)),
        ("TITLE", cell(&thread.title)),
        ("STATUS", cell(&thread.status)),
        ("AGENT STATE", cell(&thread.agent_status.agent_state)),
        ("MODE", mode),
        ("INTERACTION", own_mode(thread.sends_as.interaction, thread.modes.interaction)),
        ("AGENT", cell(&agent)),
        ("CONFINEMENT", cell(&thread.trust.confinement)),
        ("QUEUED", cell(&thread.queued_count)),
        ("HELD", cell(&thread.held_count)),
        ("GRANTS", cell(&thread.active_grant_ids)),
    ]
}

fn row(thread: &ThreadView, names: &Names, with_archived: bool) -> Fields {
    let mode = own_mode(thread.sends_as.runtime, thread.modes.runtime);
    let mode = match (&thread.limited, &thread.agent) {
        (None, _) => mode.to_string(),
        (Some(_), Some(_)) => format!("{mode} (limited)"),
        (Some(_), None) => format!("{mode} (limited; its agent may be broader)"),
    };
    let note = if thread.trust.modes_verified { "" } else { " (modes not verified)" };
    let agent = thread.agent.as_ref().map(|agent| format!("{agent}{note}"));
    let agent = agent.or_else(|| (thread.host == "t3").then(|| "T3 Code".into()));
    let mut row = fields(thread, names.readable(thread.project_id.as_str()), mode, agent);
    if with_archived {
        row.push(("ARCHIVED", cell(&thread.archived)));
    }
    row
}

/// The mode in which a thread sends, with the one in which it takes messages if that is broader.
fn own_mode<Mode: PartialEq + std::fmt::Display>(as_caller: Mode, as_target: Mode) -> String {
    if as_caller == as_target { as_caller.to_string() } else { format!("{as_caller} (takes messages as {as_target})") }
}

fn show(out: Output, thread: &ThreadView) -> Result<()> {
    let mut fields = fields(
        thread,
        thread.project_id.as_str(),
        own_mode(thread.sends_as.runtime, thread.modes.runtime),
        thread.agent.clone(),
    );
    fields.extend([
        ("ARCHIVED", cell(&thread.archived)),
        ("MODEL", cell(&thread.model)),
        ("LAST SEEN", time_cell(thread.last_seen_at)),
        ("LIMITED", cell(&thread.limited)),
        ("WARNINGS", cell(&thread.trust.warnings)),
        ("LEFT OUT", cell(&thread.trust.left_out.join("; "))),
        ("NEXT STEP", cell(&thread.agent_status.next_step)),
    ]);
    out.show(thread, fields)?;
    for server in thread.servers.iter().filter(|_| !out.json) {
        output::print(&format!("Its server on port {} is at localhost:{}.", server.port, server.outside))?;
    }
    match thread.agent_status.agent_cause.as_ref().filter(|_| !out.json) {
        Some(cause) => output::print("\nThe cause of its agent's state:").and_then(|()| output::quote("  ", cause)),
        None => Ok(()),
    }
}

/// Creates the thread under its title, if that can be an id and is free, else under a new id.
pub(super) async fn create_titled(api: &Client, mut new: NewThread) -> Result<ThreadView> {
    new.id = new.title.parse().ok();
    match api.post_as("/threads", &new).await {
        Err(error) if client::code(&error) == Some(Code::Conflict) => {
            let taken = cell(&new.id.take());
            let thread = api.post_as("/threads", &new).await?;
            output::warn(&format!("the id {taken} is taken, so name this thread by its own id or as PROJECT/TITLE"));
            Ok(thread)
        }
        other => other,
    }
}

/// Warns if the thread's agent is known to be unable to start.
async fn warn_of_agent(api: &Client, thread: &ThreadView) -> Result<()> {
    let Some(name) = thread.agent.as_deref() else { return Ok(()) };
    let agents: Vec<AgentView> = api.list("/agents").await?;
    agents.iter().filter(|it| it.name == name).filter_map(|it| it.problem.as_deref()).for_each(output::warn);
    Ok(())
}

/// Says whether any of the thread's hand-offs go on.
async fn interrupt(api: &Client, out: Output, path: &str, cancel_queued: bool, cancel_handoffs: bool) -> Result<bool> {
    let stop = Interrupt { cancel_queued: Some(cancel_queued), cancel_handoffs: Some(cancel_handoffs) };
    let done: Interruption = api.post_as(path, &stop).await?;
    let open = Vec::from_iter(done.handoffs.open_handoffs.iter().map(|it| it.thread_id.as_str())).join(", ");
    let next =
        if cancel_handoffs { "Only their own machine's user can stop them" } else { "--cancel-handoffs ends them" };
    let sentences = [
        Some(done.effect.run_id.as_ref().map_or("No run was active.".into(), |run| format!("Interrupted {run}."))),
        cancel_queued.then(|| format!("Cancelled {} queued.", done.effect.cancelled)),
        cancel_handoffs.then(|| format!("Cancelled {} of its hand-offs.", done.handoffs.cancelled_handoffs)),
        (!open.is_empty()).then(|| format!("Its hand-offs to {open} go on. {next}.")),
    ];
    out.say(&done, &Vec::from_iter(sentences.into_iter().flatten()).join(" "))?;
    Ok(!open.is_empty())
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path = async |name: &str, rest: &str| api.thread(name).await.map(|id| format!("/threads/{id}{rest}"));
    match command {
        Command::Create { title, project, id, settings: Settings { mode, interaction_mode, agent, model } } => {
            let project_id = api.project(&project).await?;
            let new = NewThread { id, project_id, title, runtime_mode: mode, interaction_mode, agent, model };
            let thread = match new.id {
                Some(_) => api.post_as("/threads", &new).await?,
                None => create_titled(&api, new).await?,
            };
            warn_of_agent(&api, &thread).await?;
            out.say(&thread, &format!("Created the thread {} in {}.", thread.id, thread.project_id))
        }
        Command::List { project, all } => {
            let project = match project {
                Some(name) => Some(api.project(&name).await?),
                None => None,
            };
            let mut threads = api.threads(project).await?;
            threads.retain(|thread| all || !thread.archived);
            let names = Names::fetch(&api, out).await?;
            let none = "No threads yet. Make one with `hallpass thread create TITLE --project PROJECT`.";
            out.list(&threads, none, |thread| row(thread, &names, all))
        }
        Command::Show { thread } => show(out, &api.get_as(&path(&thread, "").await?).await?),
        Command::Edit { thread, title, settings: Settings { mode, interaction_mode, agent, model }, external } => {
            let agent = if external { Some(None) } else { agent.map(Some) };
            let change = ThreadChange {
                title,
                runtime_mode: mode,
                interaction_mode,
                agent,
                model: model.map(Some),
                archived: None,
            };
            show(out, &api.patch_as(&path(&thread, "").await?, &change).await?)
        }
        Command::Archive { thread } => archive::archive(&api, out, &api.thread(&thread).await?).await,
        Command::Unarchive { thread } => {
            let change = ThreadChange { archived: Some(false), ..ThreadChange::default() };
            let thread: ThreadView = api.patch_as(&path(&thread, "").await?, &change).await?;
            let id = &thread.id;
            out.say(&thread, &format!("Unarchived the thread {id}. The grants that archiving revoked stay revoked."))
        }
        Command::Delete { thread } => archive::delete(&api, out, &api.thread(&thread).await?).await,
        Command::Token { thread } => {
            let token: ThreadToken = api.act(&path(&thread, "/token").await?).await?;
            out.say(&token, &token.token)
        }
        Command::Send { thread, mut text, attach } => {
            if text == "-" {
                text = std::io::read_to_string(std::io::stdin()).context("cannot read the message")?;
            }
            let attached = futures_util::future::try_join_all(attach.iter().map(|name| api.thread(name))).await?;
            let message = UserMessage { text, attached_thread_ids: Some(attached) };
            let said: Said = api.post_as(&path(&thread, "/messages").await?, &message).await?;
            out.say(&said, &format!("Sent, as {}.", said.run_id))
        }
        Command::Attachments { thread } => {
            #[derive(serde::Serialize)]
            struct Attached {
                id: ThreadId,
            }
            let ids = api.list(&path(&thread, "/attachments").await?).await?;
            let attached = Vec::from_iter(ids.into_iter().map(|id| Attached { id }));
            out.list(&attached, "Nothing is attached.", |it| vec![("ID", cell(&it.id))])
        }
        Command::Detach { thread, attached } => {
            let attached = api.thread(&attached).await?;
            api.delete(&path(&thread, &format!("/attachments/{attached}")).await?).await?;
            out.say(&json!({ "id": attached, "detached": true }), &format!("Detached {attached}."))
        }
        Command::Timeline { thread, follow: false } => {
            timeline::print(&api, out, &path(&thread, "/timeline").await?).await
        }
        Command::Timeline { thread, follow: true } => timeline::follow(context, api.thread(&thread).await?).await,
        Command::Interrupt { thread, cancel_queued, cancel_handoffs } => {
            let path = path(&thread, "/interrupt").await?;
            let goes_on = interrupt(&api, out, &path, cancel_queued, cancel_handoffs).await?;
            if goes_on && !cancel_handoffs && !out.json && output::confirm("Cancel them now?")? {
                interrupt(&api, out, &path, cancel_queued, true).await?;
            }
            Ok(())
        }
        Command::NewConversation { thread } => {
            let effect: QueueEffect = api.act(&path(&thread, "/new-conversation").await?).await?;
            out.say(&effect, "Its next message begins a new conversation.")
        }
        Command::Continue { thread } => {
            let path = path(&thread, "").await?;
            let thread = api.get_as(&path).await?;
            warn_of_agent(&api, &thread).await?;
            let effect: QueueEffect = api.act(&format!("{path}/continue")).await?;
            out.say(&effect, &format!("Reset the loop count, and released {} held.", effect.released))
        }
    }
}
