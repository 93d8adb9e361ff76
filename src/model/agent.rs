//! The life of a managed thread's agent, as one state machine.

use serde::{Deserialize, Serialize};

use super::{Timestamp, word::string_enum};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum AgentState {
    /// It has no run. Its process may still be up.
    #[default]
    Idle,
    /// It has a run, and has not been given the prompt yet.
    Starting,
    Working,
    Waiting(WaitingFor),
    /// It has a run, and has said nothing since then.
    Stalled(Timestamp),
    /// Its last run failed in a way that would fail the next one too.
    Blocked(Block),
    /// Its run was interrupted, and its processes are being ended.
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum WaitingFor {
    Approval,
    /// Another thread's run.
    Thread,
    /// One of the `max_working` slots, which it gave up for one of the waits above.
    Slot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block {
    pub kind: FailureKind,
    pub cause: String,
    pub since: Timestamp,
    pub retry_at: Timestamp,
}

string_enum! {
    /// Why an agent failed a run.
    pub(crate) enum FailureKind {
        /// Its model's provider refuses or cannot serve it for now.
        UsageLimit = "usage_limit",
        LoggedOut = "logged_out",
        CannotStart = "cannot_start",
        /// Its conversation has outgrown the model, or cannot be reopened.
        Conversation = "conversation",
        /// It reported some other error, or gave no answer.
        Error = "error",
        /// It exited, or broke a limit.
        Crash = "crash",
    }
}

#[derive(Clone, Debug)]
pub(crate) enum AgentEvent {
    RunStarted,
    /// It was given the run's prompt.
    Prompted,
    Waits(WaitingFor),
    /// That wait has ended.
    Resumes(WaitingFor),
    SilentSince(Timestamp),
    Spoke,
    RunEnded,
    RunInterrupted,
    /// Its processes have ended.
    Stopped,
    Blocks(Block),
    Retries,
}

impl AgentState {
    /// Every change of state. An event that does not fit the state changes nothing.
    pub fn apply(&mut self, event: AgentEvent) {
        use {AgentEvent as Event, WaitingFor as For};
        *self = match (&*self, event) {
            (_, Event::RunStarted) => Self::Starting,
            (Self::Starting, Event::Prompted) | (Self::Stalled(_), Event::Spoke) => Self::Working,
            (Self::Working, Event::SilentSince(since)) => Self::Stalled(since),
            (Self::Waiting(For::Approval), Event::Waits(_)) => return,
            (Self::Working | Self::Stalled(_) | Self::Waiting(_), Event::Waits(on)) => Self::Waiting(on),
            (Self::Waiting(For::Slot), Event::Resumes(For::Slot)) => Self::Working,
            (Self::Waiting(on), Event::Resumes(ended)) if *on == ended => Self::Waiting(For::Slot),
            (_, Event::RunInterrupted) => Self::Stopping,
            (_, Event::RunEnded) | (Self::Stopping, Event::Stopped) | (Self::Blocked(_), Event::Retries) => Self::Idle,
            (Self::Idle, Event::Blocks(block)) => Self::Blocked(block),
            _ => return,
        };
    }

    /// Whether it counts against `max_working`.
    pub fn holds_slot(&self) -> bool {
        matches!(self, Self::Starting | Self::Working | Self::Stalled(_))
    }

    pub fn block(&self) -> Option<&Block> {
        if let Self::Blocked(block) = self { Some(block) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::{AgentEvent::*, WaitingFor::*, *};

    fn after(events: impl IntoIterator<Item = AgentEvent>) -> AgentState {
        let mut state = AgentState::Working;
        events.into_iter().for_each(|event| state.apply(event));
        state
    }

    #[test]
    fn an_agent_that_has_waited_needs_a_slot_before_it_works_again() {
        for on in [Approval, Thread] {
            assert_eq!(after([Waits(on), Resumes(Slot), Spoke, Prompted]), AgentState::Waiting(on));
            assert_eq!(after([Waits(on), Resumes(on)]), AgentState::Waiting(Slot));
            assert_eq!(after([Waits(on), Resumes(on), Resumes(Slot)]), AgentState::Working);
        }
        assert_eq!(after([Waits(Approval), Waits(Thread), Resumes(Thread)]), AgentState::Waiting(Approval));
    }

    #[test]
    fn late_events_of_an_ended_run_change_nothing() {
        let late = || [Waits(Thread), Resumes(Thread), SilentSince(Timestamp::UNIX_EPOCH), Spoke];
        assert_eq!(after([RunEnded].into_iter().chain(late())), AgentState::Idle);
        assert_eq!(after([RunInterrupted].into_iter().chain(late())), AgentState::Stopping);
        assert_eq!(after([RunInterrupted, RunStarted, Stopped]), AgentState::Starting);
    }
}
