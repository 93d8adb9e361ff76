//! What an agent says after its turn has ended, as when a build that it left in the background finishes.

use std::time::Duration;

use tokio::time::Instant;

use super::{instance::Agent, recorder::Recorder, runner::Runner, session::Event, workspace};
use crate::{
    kernel::{Result, mailbox::results},
    model::Address,
};

/// Outside a turn nothing marks the end of an answer, so a pause of this length does.
const COMPLETE_AFTER: Duration = Duration::from_millis(1500);

/// The agent's last run.
pub(super) struct LastRun {
    pub recorder: Recorder,
    /// Who asked for it. None is the user or the server.
    pub requester: Option<Address>,
    /// Commands from work for someone else were still running when it began, so late text may be about those.
    pub is_ambiguous: bool,
    /// When to store what has come.
    pub due: Option<Instant>,
}

impl LastRun {
    /// Takes in one event. False if the agent must be stopped.
    pub async fn on_event(&mut self, event: Event, agent: &Agent) -> Result<bool> {
        let transcript = &mut self.recorder.transcript;
        match event {
            Event::Update(update) => transcript.record(*update),
            Event::Permission(call, request) => {
                let (id, action) = transcript.request(*call);
                // Grants govern hallpass's own tools. Anything else needs a run, which is what the user can stop.
                if action.is_some() {
                    transcript.refuse(&id, "the agent's turn had ended");
                }
                request.answer(action.is_none());
            }
            Event::Steered(_) | Event::TurnEnded(_) | Event::Foreign => return Ok(true),
        }
        if transcript.has_changes() {
            self.due = Some(Instant::now() + COMPLETE_AFTER);
        }
        let cause = transcript.exceeded_limit().or(self.recorder.check_unasked(agent).await?);
        let Some(cause) = cause else { return Ok(true) };
        self.recorder.note(format!("hallpass stopped the agent, since it {cause}."));
        Ok(false)
    }

    /// Stores what has come, and sends a finished answer on. With `is_final`, no more is expected.
    pub async fn flush(&mut self, runner: &Runner, is_final: bool) -> Result<()> {
        self.due = None;
        let transcript = &mut self.recorder.transcript;
        // Text that a tool call follows is a remark, and the answer is still to come.
        let answer = if is_final || transcript.ends_with_answer() { transcript.take_answer() } else { None };
        if is_final {
            transcript.abandon_calls();
        }
        if answer.is_some() {
            workspace::bring_back(runner, &mut self.recorder).await?;
        }
        if answer.is_some() && self.is_ambiguous && self.requester.is_some() {
            self.recorder.note("This was not sent on, since it may be about earlier work for someone else.".into());
        }
        let answer = answer.filter(|_| !self.is_ambiguous);
        if answer.is_some() || self.recorder.transcript.has_changes() {
            let written = self.recorder.write_late(move |tx, thread, run| {
                answer.map_or(Ok(()), |answer| results::send_follow_up(tx, thread, &run.id, &answer))
            });
            written.await?;
        }
        Ok(())
    }
}
