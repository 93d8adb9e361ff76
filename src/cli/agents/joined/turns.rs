//! Ties a run to the turn that took it. Only that turn's answer can be its result.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    event::{Event, Kind},
    state::{Ending, State},
};
use crate::{
    agents::{BuiltIn, Turn},
    cli::agents::tools::Tools,
    model::{Modes, RunStatus, Timestamp, text},
};

/// How every prompt of hallpass's own begins.
pub(super) const NOT_THE_USER: &str = "[hallpass] This is not the user.";
/// How long a run waits for its background tasks. One of them may be a server that never ends.
const BACKGROUND_WAIT: Duration = Duration::from_secs(30 * 60);
/// The agent waits for its hooks, so a server that hangs must not hold them up.
const CALL_WITHIN: Duration = Duration::from_secs(10);

/// Applies one event. `modes` are the agent's own, if the event tells them.
pub(super) async fn follow(
    tools: &Tools,
    agent: BuiltIn,
    state: &mut State,
    event: Event,
    modes: Option<Modes>,
) -> Result<()> {
    match event.kind {
        Kind::SessionStart => {
            // A run that is still active was left by another conversation. The agent is woken to take it again.
            let settled = settle(tools, state, modes).await;
            (state.turn, state.owns_run, state.ending) = (None, false, None);
            return settled.map(drop);
        }
        Kind::UserPromptSubmit => return begin_turn(tools, agent, state, event, modes).await,
        // The end of an earlier turn, reported late.
        _ if event.turn_id.is_some() && state.last_turn_id.is_some() && event.turn_id != state.last_turn_id => {}
        Kind::Stop => {
            state.tasks = event.background_tasks.into_iter().map(|task| task.id).collect();
            let mut ending = match event.last_assistant_message.filter(|answer| !answer.trim().is_empty()) {
                Some(answer) => Ending::now(RunStatus::Completed, answer),
                None => Ending::failed("it ended with no answer."),
            };
            if state.tasks.iter().any(|task| !state.earlier_tasks.contains(task)) {
                ending.not_before = Some(Timestamp::now() + BACKGROUND_WAIT);
                ending = state.ending.take().unwrap_or(ending);
            }
            end_turn(state, ending);
        }
        Kind::StopFailure => {
            end_turn(state, Ending::failed(&event.last_assistant_message.or(event.error).unwrap_or_default()));
        }
        Kind::Interrupt => end_turn(state, Ending::interrupted()),
    }
    settle(tools, state, modes).await.map(drop)
}

async fn begin_turn(
    tools: &Tools,
    agent: BuiltIn,
    state: &mut State,
    event: Event,
    modes: Option<Modes>,
) -> Result<()> {
    let active = settle(tools, state, modes).await;
    state.conversation.clone_from(&event.session_id);
    let turn = Turn { began: Timestamp::now(), session_id: event.session_id, transcript: event.transcript_path };
    let was_busy = state.turn.replace(turn).is_some();
    state.last_turn_id = event.turn_id;
    // Until it is known whose the active run is, this turn may not end it.
    let (owned, ending) = (std::mem::take(&mut state.owns_run), state.ending.take());
    let is_notification = agent.is_notification(&event.prompt);
    let is_wake_up = event.prompt.starts_with(NOT_THE_USER) || (is_notification && event.prompt.contains(NOT_THE_USER));
    match active? {
        Some(_) if owned && is_notification => (state.owns_run, state.ending) = (true, ending),
        // The user has spoken, so whatever the agent says next may be meant for them alone.
        Some(run) if owned && !is_wake_up => {
            finish(tools, &run, &Ending::interrupted()).await?;
            state.owns_run = !was_busy;
        }
        Some(_) => state.owns_run = is_wake_up && (owned || !was_busy),
        None => {
            state.owns_run = !(is_wake_up && was_busy);
            state.earlier_tasks.clone_from(&state.tasks);
        }
    }
    Ok(())
}

pub(super) fn end_turn(state: &mut State, ending: Ending) {
    state.turn = None;
    state.ending = state.owns_run.then_some(ending);
}

/// Tells the server the agent's modes, and how its run ended if that is due. Returns the run that is still active.
pub(super) async fn settle(tools: &Tools, state: &mut State, modes: Option<Modes>) -> Result<Option<String>> {
    let (runtime, interaction) = modes.map(|modes| (modes.runtime, modes.interaction)).unzip();
    let peek = json!({"peek": true, "timeoutMs": 0, "agentRuntimeMode": runtime, "agentInteractionMode": interaction});
    let inbox = call(tools, "thread_inbox", peek).await?;
    let active = inbox["activeRunId"].as_str().map(String::from);
    if state.turn.is_some() {
        return Ok(active);
    }
    match (&active, &state.ending) {
        (Some(run), Some(ending)) if ending.not_before <= Some(Timestamp::now()) => finish(tools, run, ending).await?,
        (Some(_), Some(_)) => return Ok(active),
        (Some(_), None) | (None, _) => {}
    }
    state.owns_run = false;
    Ok(if state.ending.take().is_some() { None } else { active })
}

async fn finish(tools: &Tools, run: &str, ending: &Ending) -> Result<()> {
    let result = text::clip(&ending.result, 120_000);
    call(tools, "thread_finish", json!({"runId": run, "status": ending.status, "result": result})).await.map(drop)
}

async fn call(tools: &Tools, tool: &str, arguments: Value) -> Result<Value> {
    tokio::time::timeout(CALL_WITHIN, tools.call(tool, arguments)).await?
}
