//! Waits until an idle agent has a message to collect.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use super::{
    state::{Ending, Locked, State, WakeUps},
    turns,
};
use crate::{
    agents::{BuiltIn, SilentEnd},
    cli::agents::tools::{TokenEnded, Tools},
    model::Timestamp,
};

/// How often the state and the agent's logs are read while a turn is under way.
const POLL: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A wake-up costs a turn. After this many for one message they are a minute apart, then twice that, up to an hour.
const QUICK_WAKE_UPS: u32 = 3;

pub(super) struct Watcher<'a> {
    pub tools: &'a Tools,
    pub folder: &'a Path,
    pub agent: BuiltIn,
    pub id: String,
}

impl Watcher<'_> {
    /// The state, unless a newer watcher has taken over or the agent has exited.
    pub fn state(&self) -> Option<Locked> {
        Locked::open(self.folder).ok().filter(|state| state.watcher == self.id)
    }

    /// True once the agent must be woken, and false if this watcher is no longer needed. `turn` is the turn whose
    /// prompt started the watcher: the hook that records that turn runs at the same time.
    pub async fn wait(&self, turn: Option<String>) -> Result<bool> {
        while turn.is_some() && self.state().is_some_and(|state| state.last_turn_id != turn) {
            sleep(POLL).await;
        }
        while let Some(mut state) = self.state() {
            let checked = self.check(&mut state).await;
            state.save()?;
            drop(state);
            let waited = match checked {
                Ok(Next::Wake) => return Ok(true),
                Ok(Next::Sleep(pause)) => {
                    sleep(pause).await;
                    Ok(())
                }
                Ok(Next::AwaitMessage) => self.await_message().await,
                Err(error) => Err(error),
            };
            match waited {
                Err(error) if error.is::<TokenEnded>() => return Ok(false),
                // The server may be restarting.
                Err(_) => sleep(RETRY_AFTER).await,
                Ok(()) => {}
            }
        }
        Ok(false)
    }

    async fn check(&self, state: &mut State) -> Result<Next> {
        if let Some(turn) = &state.turn {
            let ending = match self.agent.silent_end(turn, state.last_turn_id.as_deref()) {
                Some(SilentEnd::Interrupted) => Ending::interrupted(),
                Some(SilentEnd::Failed(cause)) => Ending::failed(&cause),
                None => return Ok(Next::Sleep(POLL)),
            };
            turns::end_turn(state, ending);
        }
        let run = match turns::settle(self.tools, state, None).await? {
            Some(_) if state.owns_run => return Ok(Next::Sleep(RETRY_AFTER)),
            Some(abandoned) => abandoned,
            None => match self.peek(0).await? {
                Some(next) => next,
                None => return Ok(Next::AwaitMessage),
            },
        };
        let earlier = state.wake_ups.as_ref().filter(|earlier| earlier.run == run);
        if earlier.is_some_and(|earlier| Timestamp::now() < earlier.last + pause_after(earlier.count)) {
            return Ok(Next::Sleep(RETRY_AFTER));
        }
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        state.wake_ups = Some(WakeUps { run, count, last: Timestamp::now() });
        Ok(Next::Wake)
    }

    /// Returns when a message may be waiting, when a turn has begun, or when this watcher is no longer needed.
    async fn await_message(&self) -> Result<()> {
        let changed = async {
            while self.state().is_some_and(|state| state.turn.is_none()) {
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! {
            next = self.peek(45_000) => next.map(drop),
            () = changed => Ok(()),
        }
    }

    async fn peek(&self, timeout_ms: u32) -> Result<Option<String>> {
        let inbox = self.tools.call("thread_inbox", json!({"peek": true, "timeoutMs": timeout_ms})).await?;
        Ok(inbox["nextRunId"].as_str().map(Into::into))
    }
}

enum Next {
    Wake,
    Sleep(Duration),
    AwaitMessage,
}

fn pause_after(wake_ups: u32) -> Duration {
    let minutes = wake_ups.checked_sub(QUICK_WAKE_UPS).map_or(0, |slow| 2u64.saturating_pow(slow).min(60));
    Duration::from_secs(60 * minutes)
}
