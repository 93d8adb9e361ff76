//! `hallpass pause` and `resume`

use anyhow::Result;

use super::Context;
use crate::{http::api::keys::NewPause, kernel::admin::pause::PauseState};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Stop all calls across projects, and the delivery of what they queued, until `resume`
    Pause {
        /// A note for whoever finds the server paused
        #[arg(long, allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// Lift the pause
    Resume,
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::Pause { reason } => out.say(
            &api.post_as::<PauseState>("/pause", &NewPause { reason }).await?,
            "Paused. Calls across projects are refused, and what they queued waits, until `hallpass resume`.\n\
             Runs that have started go on; `hallpass thread interrupt` stops one.",
        ),
        Command::Resume => out.say(&api.act::<PauseState>("/resume").await?, "Calls across projects are allowed."),
    }
}
