//! The commands that have to do with agents, and those that agents themselves run.

pub(super) mod approval;
mod connect;
mod doctor;
mod envelope;
mod join;
mod joined;
mod mcp;
mod script;
mod scripted;
mod setup;
mod tools;

use anyhow::Result;

use self::joined::hook;
use super::Context;
use crate::managed::Tree;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Find your agents, start the server, and make projects of your folders
    Setup(setup::Args),
    /// Stop the server, and the agents that it runs
    Stop,
    /// Start the server anew with its last options, as after a change to hallpass.toml or an upgrade
    Restart,
    /// See and answer what agents wait to be allowed to do
    #[command(subcommand)]
    Approval(approval::Command),
    /// Start your own agent in this terminal, as a thread
    Join(join::Args),
    /// Print a thread's configuration for any MCP client; its last token stops working
    Connect(connect::Args),
    /// Serve a thread's tools on standard input and output, for an MCP client that has no HTTP
    ///
    /// It reads HALLPASS_MCP_URL and HALLPASS_THREAD_TOKEN. `hallpass connect THREAD --stdio` prints both.
    Mcp,
    /// Check the server, its folder, confinement and each agent
    Doctor,
    #[command(hide = true)]
    ScriptedAgent(scripted::Args),
    #[command(hide = true)]
    Hook(hook::Args),
    /// Ends an agent's processes once standard input closes, which it does when the server dies
    #[command(hide = true)]
    Watchdog {
        /// The marker in their environment. Standard input gives the id of their process group
        marker: String,
    },
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Setup(args) => setup::run(context, args).await,
        Command::Stop => setup::stop(context).await,
        Command::Restart => setup::restart(context).await,
        Command::Approval(command) => approval::run(context, command).await,
        Command::Join(args) => join::run(context, args).await,
        Command::Connect(args) => connect::run(context, args).await,
        Command::Mcp => mcp::bridge(tools::Tools::from_environment()?).await,
        Command::Doctor => doctor::run(context).await,
        Command::ScriptedAgent(args) => scripted::run(args).await,
        Command::Hook(args) => hook::run(args).await,
        Command::Watchdog { marker } => {
            let group = std::io::read_to_string(std::io::stdin())?.parse().ok();
            Tree { group, marker }.terminate().await;
            Ok(())
        }
    }
}
