//! The commands. All but `serve` and the offline tools are HTTP clients of the running server.

mod agents;
mod audit;
mod backup;
mod choices;
mod clean;
mod client;
mod confined;
mod console;
mod context;
mod data_folder;
mod demo;
mod describe;
mod diff;
mod grant;
mod grant_request;
mod handoffs;
mod help;
mod keys;
mod link;
mod logging;
mod network;
mod output;
mod pause;
mod project;
mod queue;
mod resolve;
mod review;
mod scratch;
mod serve;
mod status;
mod t3;
mod thread;
mod time;
mod timeline;
mod trace;
mod verifier;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result};
use clap::{CommandFactory, Parser, Subcommand};

use self::{
    context::Context,
    output::{Exit, Output},
};
use crate::kernel::store::Folder;

/// Lets one coding agent hand work to agents in other projects, as far as you permit.
#[derive(Parser)]
#[command(name = "hallpass", version, max_term_width = help::WIDTH)]
struct Cli {
    /// The server's data folder [default: the platform's state folder]
    #[arg(long, global = true, env = "HALLPASS_DATA_DIR", value_name = "DIR", help_heading = "Global options")]
    data_dir: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Options),
    /// Show what waits for you, such as approvals, refused hosts and held messages
    Status,
    /// List the tasks that threads have handed to other threads, newest first
    Handoffs(handoffs::Options),
    /// Show what a worker has changed, or save its commits
    Diff(diff::Options),
    /// Remove workers' merged branches and finished workspaces
    Clean(clean::Options),
    /// Create projects, and choose what their agents can see
    #[command(subcommand)]
    Project(project::Command),
    /// Choose the hosts that confined agents may reach
    #[command(subcommand)]
    Network(network::Command),
    /// Create threads, send them messages, and read their timelines
    #[command(subcommand)]
    Thread(thread::Command),
    /// See and manage the messages that wait for a thread
    #[command(subcommand)]
    Queue(queue::Command),
    /// Let a thread reach other projects, and take that back
    #[command(subcommand)]
    Grant(grant::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Connect T3 Code, so that its threads need grants too
    #[command(subcommand)]
    T3(t3::Command),
    /// Try a hand-off between scripted agents in the console, on a scratch folder
    Demo(demo::Options),
    #[command(flatten)]
    Console(console::Command),
    #[command(flatten)]
    Link(link::Command),
    #[command(flatten)]
    Review(review::Command),
    /// Read, export and verify the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Show a chain of hand-offs and replies as a tree
    Trace {
        /// The chain's id, which each message and audit entry shows
        #[arg(allow_hyphen_values = true)]
        correlation_id: String,
    },
    /// Manage the keys that sign grants
    #[command(subcommand, alias = "key")]
    Keys(keys::Command),
    #[command(flatten)]
    Pause(pause::Command),
    #[command(flatten)]
    Backup(backup::Command),
    #[command(flatten)]
    Verifier(verifier::Command),
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

async fn run(cli: Cli) -> Result<()> {
    let folder = cli.data_dir.or_else(data_folder::default).context("there is no home folder; give --data-dir")?;
    let context = &Context { folder: Folder::new(std::path::absolute(folder)?), out: Output { json: cli.json } };
    match cli.command {
        Command::Serve(options) => serve::run(context, options).await,
        Command::Status => status::run(context).await,
        Command::Handoffs(options) => handoffs::run(context, options).await,
        Command::Diff(options) => diff::run(context, options).await,
        Command::Clean(options) => clean::run(context, options).await,
        Command::Project(command) => project::run(context, command).await,
        Command::Network(command) => network::run(context, command).await,
        Command::Thread(command) => thread::run(context, command).await,
        Command::Queue(command) => queue::run(context, command).await,
        Command::Grant(command) => grant::run(context, command).await,
        Command::Agents(command) => agents::run(context, command).await,
        Command::T3(command) => t3::run(context, command).await,
        Command::Demo(options) => demo::run(options).await,
        Command::Console(command) => console::run(context, command).await,
        Command::Link(command) => link::run(context, command).await,
        Command::Review(command) => review::run(context, command).await,
        Command::Audit(command) => audit::run(context, command).await,
        Command::Keys(command) => keys::run(context, command).await,
        Command::Trace { correlation_id } => trace::run(context, &correlation_id).await,
        Command::Pause(command) => pause::run(context, command).await,
        Command::Backup(command) => backup::run(context, command).await,
        Command::Verifier(command) => verifier::run(context, command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hallpass", &mut script);
            output::print(String::from_utf8(script)?.trim_end())
        }
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| help::exit(Cli::command(), error));
    let _ = crate::link::tls::provider().install_default();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A read of standard input cannot be cancelled, and must not keep the process alive.
        runtime.shutdown_timeout(std::time::Duration::from_millis(200));
        outcome
    });
    logging::flush();
    match outcome.map_err(anyhow::Error::downcast::<Exit>) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(Exit(status))) => status.into(),
        Err(Err(error)) => {
            output::warn(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_help(command: &clap::Command) -> Vec<String> {
        let own = command.get_arguments().filter(|arg| arg.get_help().is_none());
        let below = command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(without_help);
        own.map(|arg| format!("{} {}", command.get_name(), arg.get_id())).chain(below).collect()
    }

    #[test]
    fn every_argument_has_help() {
        assert_eq!(without_help(&Cli::command()), [""; 0]);
    }
}
