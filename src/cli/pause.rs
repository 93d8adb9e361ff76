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
        /// Also interrupt every run. Until `resume`, only your own messages start another
        #[arg(long)]
        interrupt: bool,
    },
    /// Lift the pause
    Resume,
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::Pause { reason, interrupt } => {
            let state: PauseState = api.post_as("/pause", &NewPause { reason, interrupt: Some(interrupt) }).await?;
            let runs = if interrupt {
                "Every run on this machine was interrupted, and only your own messages start another."
            } else {
                "Runs that have started go on; `hallpass pause --interrupt` stops them all."
            };
            let calls = "Calls across projects are refused, and what they queued waits, until `hallpass resume`.";
            out.say(&state, &format!("Paused. {calls}\n{runs}"))
        }
        Command::Resume => out.say(&api.act::<PauseState>("/resume").await?, "Calls across projects are allowed."),
    }
}
