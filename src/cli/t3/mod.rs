//! `hallpass t3`

mod connect;
pub(super) mod status;
mod wrap;

use anyhow::Result;

use super::context::Context;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Pair with the T3 Code on this machine, and have it start its agents under hallpass
    Connect(connect::Args),
    /// Show what is connected, what is not and why
    Status,
    /// Put T3 Code's settings back, and revoke the grants of its threads. It needs no server
    Disconnect,
    /// Start an agent for T3 Code
    #[command(hide = true)]
    Wrap(wrap::Args),
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Connect(args) => connect::connect(context, args).await,
        Command::Status => status::run(context).await,
        Command::Disconnect => connect::disconnect(context).await,
        Command::Wrap(args) => wrap::run(context, args).await,
    }
}
