//! `hallpass approval`

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::{
        Context,
        describe::Names,
        output::{self, cell, local_time},
    },
    http::api::agents::{Allowance, Refusing},
    kernel::grants::GrantState,
    model::ThreadId,
    service::requests::{allowed_commands::AllowedCommand, approvals::Approval},
};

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
        /// Also allow each simple command in this project that begins with these words, such as 'npm test'
        #[arg(long, value_name = "WORDS", conflicts_with = "always")]
        prefix: Option<String>,
        /// Also allow every command for the rest of this run
        #[arg(long, conflicts_with_all = ["always", "prefix"])]
        rest_of_run: bool,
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

pub(in crate::cli) fn print(approval: &Approval, names: &Names, indent: &str) -> Result<()> {
    let line = |line: String| output::print(&format!("{indent}{line}"));
    let Approval { id, thread_id, project_id, action, steered_by, .. } = approval;
    line(format!("{id}  {thread_id} in {project_id} asks ({}): {}", action.kind, cell(&action.title)))?;
    let ended = approval.grant_state.filter(|state| *state != GrantState::Active);
    let ended = ended.map(|state| format!(", under a grant that is now {state}")).unwrap_or_default();
    line(format!("  The work came from {}{ended}.", names.author(&approval.provenance)))?;
    if !steered_by.is_empty() {
        line(format!("  Steered by: {}", cell(steered_by)))?;
    }
    if !action.paths.is_empty() {
        line(format!("  Paths: {}", cell(&action.paths)))?;
    }
    for (number, choice) in (1..).zip(&action.choices) {
        line(format!("  --choice {number}: {}", cell(&choice.name)))?;
    }
    output::quote(&format!("{indent}  "), &action.detail)
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::List => {
            let approvals: Vec<Approval> = api.list("/approvals").await?;
            if out.json || approvals.is_empty() {
                return out.say(&output::last_page(&approvals), "Nothing waits for you.");
            }
            let names = Names::fetch(&api, out).await?;
            approvals.iter().try_for_each(|approval| print(approval, &names, ""))
        }
        Command::Allow { id, always, prefix, rest_of_run, choice } => {
            let allowance = Allowance { always: Some(always), prefix, rest_of_run: Some(rest_of_run), choice };
            let approval: Approval = api.post_as(&format!("/approvals/{id}/allow"), &allowance).await?;
            let scope = match &allowance.prefix {
                Some(prefix) => format!(", and `{prefix} …` in {} from now on", approval.project_id),
                None if always => format!(" in {} from now on", approval.project_id),
                None if rest_of_run => ", and every command for the rest of the run".into(),
                None => String::new(),
            };
            out.say(&approval, &format!("Allowed{scope}: {}", cell(&approval.action.title)))
        }
        Command::Refuse { id, reason } => {
            let approval: Approval = api.post_as(&format!("/approvals/{id}/refuse"), &Refusing { reason }).await?;
            out.say(&approval, &format!("Refused: {}", cell(&approval.action.title)))
        }
        Command::Commands => {
            out.list(&api.list::<AllowedCommand>("/allowed-commands").await?, "No command is always allowed.", |it| {
                vec![
                    ("ID", cell(&it.id)),
                    ("PROJECT", cell(&it.project_id)),
                    ("SINCE", local_time(it.created_at)),
                    ("COMMAND", cell(&it.describe())),
                ]
            })
        }
        Command::Forget { id } => {
            api.delete(&format!("/allowed-commands/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Forgot {id}. That command asks again."))
        }
    }
}
