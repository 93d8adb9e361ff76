//! `hallpass approval`

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::{
        Context,
        client::text,
        describe::Names,
        output::{self, Column, field},
    },
    model::ThreadId,
};

const COMMANDS: &[Column] = &[("ID", "id"), ("PROJECT", "projectId"), ("SINCE", "createdAt"), ("COMMAND", "command")];

/// Every kind of id has the form of a thread's, and nothing of that form can alter a path.
type Id = ThreadId;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List what waits for you, with each command or edit in full
    #[command(alias = "ls")]
    List,
    /// Let the agent go ahead
    #[command(alias = "approve")]
    Allow {
        /// Its id, as the list shows it
        id: Id,
        /// Also allow this exact command in this project from now on
        #[arg(long)]
        always: bool,
        /// The number, id or name of your answer, if the agent asks a question
        #[arg(long, allow_hyphen_values = true)]
        choice: Option<String>,
    },
    /// Tell the agent no
    #[command(alias = "deny")]
    Refuse {
        /// Its id, as the list shows it
        id: Id,
        /// Tell the agent why, or what to do instead
        #[arg(long, allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// List the commands that are always allowed
    Commands,
    /// Have such a command ask again
    Forget {
        /// Its id, as the list shows it
        id: Id,
    },
}

pub(in crate::cli) fn print(approval: &Value, names: &Names, indent: &str) -> Result<()> {
    let line = |line: String| output::print(&format!("{indent}{line}"));
    let [id, thread, project, kind, title] =
        ["id", "threadId", "projectId", "kind", "title"].map(|key| field(approval, key));
    line(format!("{id}  {thread} in {project} asks ({kind}): {title}"))?;
    let ended = approval["grantState"].as_str().filter(|state| *state != "active");
    let ended = ended.map(|state| format!(", under a grant that is now {state}")).unwrap_or_default();
    line(format!("  The work came from {}{ended}.", names.author(&serde::Deserialize::deserialize(approval)?)))?;
    for (label, key) in [("Steered by", "steeredBy"), ("Paths", "paths")] {
        if approval[key].as_array().is_some_and(|all| !all.is_empty()) {
            line(format!("  {label}: {}", field(approval, key)))?;
        }
    }
    for (number, choice) in (1..).zip(approval["choices"].as_array().into_iter().flatten()) {
        line(format!("  --choice {number}: {}", field(choice, "name")))?;
    }
    output::quote(&format!("{indent}  "), text(approval, "detail"))
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::List => match api.items("/approvals", &[]).await? {
            items if out.json || items.is_empty() => out.table(items, &[], "Nothing waits for you."),
            items => {
                let names = Names::fetch(&api, out).await?;
                items.iter().try_for_each(|approval| print(approval, &names, ""))
            }
        },
        Command::Allow { id, always, choice } => {
            let approval =
                api.post(&format!("/approvals/{id}/allow"), json!({ "always": always, "choice": choice })).await?;
            let scope =
                if always { format!(" in {} from now on", field(&approval, "projectId")) } else { String::new() };
            out.say(&approval, &format!("Allowed{scope}: {}", field(&approval, "title")))
        }
        Command::Refuse { id, reason } => {
            let approval = api.post(&format!("/approvals/{id}/refuse"), json!({ "reason": reason })).await?;
            out.say(&approval, &format!("Refused: {}", field(&approval, "title")))
        }
        Command::Commands => {
            out.table(api.items("/allowed-commands", &[]).await?, COMMANDS, "No command is always allowed.")
        }
        Command::Forget { id } => {
            api.delete(&format!("/allowed-commands/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Forgot {id}. That command asks again."))
        }
    }
}
