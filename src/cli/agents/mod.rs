//! The commands that have to do with agents, and those that agents themselves run.

pub(super) mod approval;
mod doctor;
mod hook;
mod join;
mod script;
mod scripted;
mod terminal;
mod tools;

use anyhow::Result;

use super::Context;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// See and answer what agents wait to be allowed to do
    #[command(subcommand)]
    Approval(approval::Command),
    /// Start your own agent in this terminal, as a thread
    Join(join::Args),
    /// Print a thread's configuration for any MCP client; its last token stops working
    Connect {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
    },
    /// Check the server, its folder, confinement and each agent
    Doctor,
    #[command(hide = true)]
    ScriptedAgent(scripted::Args),
    #[command(hide = true)]
    Hook(hook::Args),
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Approval(command) => approval::run(context, command).await,
        Command::Join(args) => join::run(context, args).await,
        Command::Connect { thread } => join::connect(context, &thread).await,
        Command::Doctor => doctor::run(context).await,
        Command::ScriptedAgent(args) => scripted::run(args).await,
        Command::Hook(args) => hook::run(args).await,
    }
}
