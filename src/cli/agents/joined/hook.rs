//! `hallpass hook`: what a joined agent runs at the start and end of each turn. It reads the event on standard input.
//!
//! A wake-up holds none of a message's text. The agent collects that with `thread_inbox`, so it arrives as a tool's
//! result, which cannot pass for the user, and a run starts only once the agent has really seen it.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{
    event::{Event, Kind},
    state::Locked,
    turns::{self, NOT_THE_USER},
    wake::Watcher,
};
use crate::{
    agents::{BuiltIn, TOKEN_VARIABLE},
    cli::{
        Exit,
        agents::tools::{TokenEnded, Tools},
        output,
    },
    managed::replace_lone_surrogates,
    model::random_suffix,
};

const WAKE_UP: &str = "A message is waiting for this thread: call the hallpass tool thread_inbox, act on what it gives \
    you, then call thread_finish with your answer.";
const STILL_NOTHING: &str = "No message has come. End your turn, to go on waiting.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's MCP endpoint
    #[arg(long)]
    url: String,
    /// A folder that lasts as long as the agent
    #[arg(long)]
    state: PathBuf,
    /// Which agent runs the hook
    agent: BuiltIn,
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Record the event, and end the run if the turn that took it has ended. The agent waits for this
    Record,
    /// Wait in the background, and wake the agent when it is idle and has a message
    Watch {
        /// The seconds after which the agent would end the hook
        timeout: u64,
        /// The agent's own program, which some are woken with
        #[arg(long)]
        program: Option<PathBuf>,
    },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE).context("this command is for agents that `hallpass join` started")?;
    let tools = Tools::new(&args.url, &token)?;
    let given: Value = serde_json::from_str(&replace_lone_surrogates(&std::io::read_to_string(std::io::stdin())?))?;
    let event = Event::deserialize(&given)?;
    if event.is_irrelevant() {
        return Ok(());
    }
    let mut state = Locked::open(&args.state)?;
    let Job::Watch { timeout, program } = args.job else {
        let modes = args.agent.reported_modes(&given);
        let followed = turns::follow(&tools, args.agent, &mut state, event, modes).await;
        state.save()?;
        // The watcher tries again after any other error.
        return followed.or_else(|error| if error.is::<TokenEnded>() { Err(error) } else { Ok(()) });
    };

    let watcher = Watcher { tools: &tools, folder: &args.state, agent: args.agent, id: random_suffix() };
    state.watcher.clone_from(&watcher.id);
    state.save()?;
    drop(state);
    // Only a turn starts the hook again. So before its time is up it causes a turn, an empty one.
    let renew_after = Duration::from_secs(timeout).mul_f32(0.75);
    let turn = event.turn_id.filter(|_| event.kind == Kind::UserPromptSubmit);
    let words = match tokio::time::timeout(renew_after, watcher.wait(turn)).await {
        Ok(needed) => needed?.then_some(WAKE_UP),
        Err(_) => watcher.state().filter(|state| state.turn.is_none()).map(|_| STILL_NOTHING),
    };
    let Some(prompt) = words.map(|words| format!("{NOT_THE_USER} {words}")) else { return Ok(()) };
    let Some(wake) = program.and_then(|program| args.agent.wake(&program, &event.session_id, &prompt)) else {
        output::note(&prompt);
        return Err(Exit(2).into());
    };
    let status = tokio::process::Command::from(wake).stdin(Stdio::null()).stdout(Stdio::null()).status().await?;
    ensure!(status.success(), "the command that wakes the agent failed");
    Ok(())
}
