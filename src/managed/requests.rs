//! Answers the permission requests of one turn, in order: from the thread's modes, or by asking the user.

use std::collections::VecDeque;

use agent_client_protocol::v1::schema::{ToolCallId, ToolCallUpdate};

use super::{
    instance::Agent,
    permission::PermissionRequest,
    recorder::Recorder,
    table::{self, Verdict},
    transcript::Transcript,
};
use crate::{
    kernel::{Result, mailbox::runs},
    model::{AgentEvent, AgentState, InteractionMode, Modes, Phase, WaitingFor},
    service::{
        hosts::own_rules::restricts,
        requests::approvals::{self, Action, Decision},
    },
};

/// Requests past this many at once are refused.
const MAX_REQUESTS: usize = 64;

#[derive(Default)]
pub(super) struct Requests {
    /// The user sees the first.
    open: VecDeque<Pending>,
    /// The title of the last action that was refused.
    pub last_refused: Option<String>,
}

struct Pending {
    request: PermissionRequest,
    call: ToolCallId,
    action: Action,
    approval: Approval,
}

enum Approval {
    NotRequested,
    /// The id of the approval.
    Requested(String),
    /// The user allowed this command earlier.
    Remembered,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(&mut self, transcript: &mut Transcript, call: ToolCallUpdate, request: PermissionRequest) {
        match transcript.request(call) {
            // Grants govern hallpass's own tools.
            (_, None) => request.answer(true),
            (call, Some(_)) if self.open.len() >= MAX_REQUESTS => {
                transcript.refuse(&call, "the agent had too many requests open");
                request.answer(false);
            }
            (call, Some(_)) if !request.can_be_allowed() => {
                transcript.refuse(&call, "the agent offered no way to allow it");
                request.answer(false);
            }
            (call, Some(action)) => {
                let action = Action { choices: request.choices(), ..action };
                self.open.push_back(Pending { request, call, action, approval: Approval::NotRequested });
            }
        }
    }

    pub fn cancel_all(&mut self) {
        self.open.drain(..).for_each(|pending| pending.request.cancel());
    }

    /// Answers all that can be answered now. It uses the modes as they are at this moment, so that narrowing reaches
    /// even a request that the user has allowed. False once the run has ended.
    pub async fn answer(&mut self, recorder: &mut Recorder, agent: &Agent, turn_ended: bool) -> Result<bool> {
        while let Some(pending) = self.open.front_mut() {
            let found = recorder.read(|tx, thread, _| match &pending.approval {
                Approval::Requested(id) => Ok((approvals::answer_to(tx, &thread.id, id)?, thread)),
                Approval::NotRequested | Approval::Remembered => Ok((None, thread)),
            })?;
            let Some((decision, thread)) = found else { return Ok(false) };
            let is_obsolete = turn_ended || pending.request.is_withdrawn();
            let verdict = match table::decide(thread.modes.own(), &pending.action, &agent.place()) {
                _ if is_obsolete => Verdict::Refuse,
                // No mode can say which choice the user wants.
                Verdict::Allow if pending.action.choices.len() > 1 => Verdict::Ask,
                // A yes for good is safe only where everything is allowed.
                Verdict::Allow if pending.action.choices.len() == 1 && restricts(thread.modes.own()) => Verdict::Ask,
                verdict => verdict,
            };
            let allowed = match (verdict, &pending.approval, decision) {
                (Verdict::Refuse, approval, decision) => {
                    if matches!(approval, Approval::Requested(_)) && decision.is_none() {
                        withdraw(recorder).await?;
                    }
                    Err(if is_obsolete {
                        "the agent no longer waited for an answer"
                    } else {
                        why_refused(thread.modes.own())
                    })
                }
                (_, Approval::Requested(_), None) => break,
                (_, _, Some(Decision::Refused)) => Err("the user refused it"),
                (_, _, Some(Decision::Allowed(choice))) => Ok(choice),
                (Verdict::Allow, ..) | (Verdict::Ask, Approval::Remembered, _) => Ok(None),
                (Verdict::Ask, Approval::NotRequested, _) => {
                    let action = pending.action.clone();
                    let id = recorder.write(move |tx, thread, run| approvals::ask(tx, thread, run, action)).await?;
                    let Some(id) = id else { return Ok(false) };
                    pending.approval = id.map_or(Approval::Remembered, Approval::Requested);
                    continue;
                }
            };
            // An agent that gave up its slot to wait acts again only once it has one.
            if allowed.is_ok() && !thread.agent_state.holds_slot() {
                if thread.agent_state == AgentState::Waiting(WaitingFor::Thread) {
                    recorder.apply(AgentEvent::Resumes(WaitingFor::Thread)).await?;
                }
                break;
            }
            let Some(Pending { request, call, action, .. }) = self.open.pop_front() else { break };
            match allowed {
                Ok(Some(choice)) => request.choose(&choice),
                Ok(None) => request.answer(true),
                Err(why) => {
                    recorder.transcript.refuse(&call, why);
                    request.answer(false);
                    self.last_refused = Some(action.title);
                }
            }
        }
        Ok(true)
    }
}

fn why_refused(modes: Modes) -> &'static str {
    match modes.interaction {
        InteractionMode::Plan => "the thread is in plan",
        InteractionMode::Default => "it names a path in hallpass's data folder",
    }
}

/// Takes back the approval that the user has yet to answer.
async fn withdraw(recorder: &mut Recorder) -> Result<()> {
    let written = recorder.write(|tx, thread, run| {
        approvals::lapse(tx, &thread.id, &run)?;
        runs::set_phase(tx, thread, Phase::Running)
    });
    written.await.map(drop)
}
