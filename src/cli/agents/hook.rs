//! What a joined agent runs when it falls idle: end the run that it forgot to finish, then wake it for the next.
//!
//! The wake-up holds none of a message's text. The agent collects that with `thread_inbox`, so it arrives as a tool's
//! result, which cannot pass for the user, and a run starts only once the agent has really seen it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::tools::{TokenEnded, Tools};
use crate::{
    agent::TOKEN_VARIABLE,
    cli::Exit,
    model::{random_suffix, text},
};

const WAKE_UP: &str = "[hallpass] This is not the user. A message is waiting for this thread: call the hallpass tool \
    thread_inbox, act on what it gives you, then call thread_finish with your answer.";
const STILL_NOTHING: &str = "[hallpass] This is not the user. No message has come. End your turn, to go on waiting.";
/// How often an agent is woken for one message that it does not collect. Each time costs a turn.
const MOST_WAKE_UPS: usize = 3;
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's MCP endpoint
    #[arg(long)]
    url: String,
    /// A folder that lasts as long as the agent
    #[arg(long)]
    state: PathBuf,
    #[command(subcommand)]
    agent: Agent,
}

#[derive(clap::Subcommand)]
enum Agent {
    /// As a `SessionStart` or `Stop` hook with `asyncRewake`
    Claude {
        /// The seconds after which Claude Code would end the hook
        timeout: u64,
    },
    /// As the `notify` program
    Codex { program: PathBuf, event: String },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE).context("this command is for agents that `hallpass join` started")?;
    let watch = Watch { url: args.url, token, state: &args.state, id: random_suffix() };
    match args.agent {
        Agent::Claude { timeout } => {
            let event: Value = serde_json::from_reader(std::io::stdin())?;
            let answer = (event["hook_event_name"] == "Stop")
                .then(|| event["last_assistant_message"].as_str().unwrap_or_default());
            // Only the end of a turn starts the hook again. So before its time is up it causes a turn, an empty one.
            let patience = Duration::from_secs(timeout).mul_f32(0.75);
            let words = match tokio::time::timeout(patience, watch.until_needed(answer)).await {
                Ok(needed) => needed?.then_some(WAKE_UP),
                Err(_) => watch.is_newest().then_some(STILL_NOTHING),
            };
            let Some(words) = words else { return Ok(()) };
            crate::cli::output::note(words);
            Err(Exit(2).into())
        }
        Agent::Codex { program, event } => {
            let event: Value = serde_json::from_str(&event)?;
            if let Some(conversation) = event["thread-id"].as_str()
                && watch.until_needed(Some(event["last-assistant-message"].as_str().unwrap_or_default())).await?
            {
                let mut queue = tokio::process::Command::new(program);
                queue.args(["queue", "--thread", conversation, "--message", WAKE_UP]).stdin(Stdio::null());
                ensure!(queue.status().await?.success(), "`codex queue` failed");
            }
            Ok(())
        }
    }
}

struct Watch<'a> {
    url: String,
    token: String,
    state: &'a Path,
    id: String,
}

impl Watch<'_> {
    /// Each turn starts a hook. The older ones give way, and all do once the agent has left.
    fn is_newest(&self) -> bool {
        fs::read_to_string(self.state.join("newest")).is_ok_and(|newest| newest == self.id)
    }

    /// Ends the active run with `answer`, if a turn has just given one, and waits. True if the agent must be woken.
    async fn until_needed(&self, mut answer: Option<&str>) -> Result<bool> {
        fs::write(self.state.join("newest"), &self.id)?;
        // A run that is active when a conversation starts was left by an earlier one.
        let mut take_over = answer.is_none();
        while self.is_newest() {
            match self.look(&mut answer, std::mem::take(&mut take_over)).await {
                Ok(Some(run)) if self.is_newest() && self.count_wake_up(&run)? <= MOST_WAKE_UPS => return Ok(true),
                Ok(None) => {}
                Err(error) if error.is::<TokenEnded>() => return Err(error),
                // The server may be restarting, or the user may be about to cancel the message that is being ignored.
                Ok(Some(_)) | Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
        Ok(false)
    }

    /// Waits a while for a run that the agent should collect.
    async fn look(&self, answer: &mut Option<&str>, take_over: bool) -> Result<Option<String>> {
        let tools = Tools::new(&self.url, &self.token)?;
        let peek = |timeout: u32| tools.call("thread_inbox", json!({"peek": true, "timeoutMs": timeout}));
        if let Some(active) = peek(0).await?["activeRunId"].as_str() {
            if take_over {
                return Ok(Some(active.into()));
            }
            if let Some(answer) = answer {
                let result =
                    if answer.trim().is_empty() { "The agent ended its turn without an answer." } else { answer };
                tools.call("thread_finish", json!({"runId": active, "result": text::clip(result, 120_000)})).await?;
            }
        }
        *answer = None;
        Ok(peek(45_000).await?["nextRunId"].as_str().map(Into::into))
    }

    /// Notes one more wake-up for `run`, and returns how many that makes.
    fn count_wake_up(&self, run: &str) -> Result<usize> {
        let path = self.state.join("woken");
        let count = fs::read_to_string(&path).unwrap_or_default().lines().filter(|line| *line == run).count() + 1;
        fs::write(path, format!("{run}\n").repeat(count.min(MOST_WAKE_UPS)))?;
        Ok(count)
    }
}
