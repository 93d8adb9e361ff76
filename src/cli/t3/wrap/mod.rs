//! `hallpass t3 wrap`, which T3 Code runs in place of an agent.
//!
//! It starts the agent confined, and stays between the two, so that T3's token for a thread never reaches the agent.

mod launcher;
mod process;
mod session;
mod t3_side;

use std::{env, process::Command};

use anyhow::{Context as _, Result};
use secrecy::{ExposeSecret, SecretString};

use self::{
    launcher::{Launcher, TAKEN_TOKEN},
    session::Session,
    t3_side::T3Side,
};
use crate::{
    agents::t3::{Purpose, Start, Unfamiliar},
    cli::context::Context,
    t3::Setup,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent's id in T3 Code's settings
    instance: String,
    /// T3 Code's arguments for it
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    let setup = Setup::read(&context.folder, &args.instance)?;
    let mut t3 = T3Side::new(&setup);
    let Start { arguments, purpose } = match read_start(&setup, args.arguments) {
        Ok(start) => start,
        Err(unfamiliar) => return t3.refuse_start(unfamiliar.into()).await,
    };
    match purpose {
        Purpose::Helper { output_files } => exec(Launcher::new(context, &setup, arguments).helper(output_files).await?),
        Purpose::Session { token: Some(token), .. } if env::args().any(|it| it.contains(token.expose_secret())) => {
            // Any process can read another's arguments.
            let mut again = Command::new(env::current_exe()?);
            again.arg("--data-dir").arg(context.folder.path()).args(["t3", "wrap", "--", &args.instance]);
            again.args(arguments).env(TAKEN_TOKEN, token.expose_secret());
            exec(again)
        }
        Purpose::Session { token, conversation } => {
            t3.conversation = conversation;
            let token = token.or_else(|| env::var(TAKEN_TOKEN).ok().map(SecretString::from));
            match Session::open(Launcher::new(context, &setup, arguments), &t3, token).await {
                Ok(session) => session.run().await,
                Err(error) => t3.refuse_start(error).await,
            }
        }
    }
}

fn read_start(setup: &Setup, arguments: Vec<String>) -> Result<Start, Unfamiliar> {
    let mut names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_unknown =
        |name: &str| name.starts_with("T3_") && name.contains("MCP") && setup.agent.token_variable() != Some(name);
    match names.find(|name| is_unknown(name)) {
        Some(name) => Err(Unfamiliar(format!("it set the variable {name}"))),
        None => setup.agent.read_start(arguments),
    }
}

#[cfg(unix)]
fn exec(mut command: Command) -> Result<()> {
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

#[cfg(not(unix))]
fn exec(_: Command) -> Result<()> {
    None.context("the wrapper runs only on Unix")
}
