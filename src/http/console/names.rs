//! Display names of threads, projects and states.

use maud::{Markup, html};

use super::ui::{self, Tone};
use crate::{
    kernel::{
        ReadTx, Result,
        grants::{GrantState, linked},
        links::view::LinkView,
        mailbox::timeline::Provenance,
    },
    model::{
        CreatedBy, EnvironmentId, GrantId, HeldReason, InteractionMode, Modes, ProjectId, RemoteRun, RunStatus, Thread,
        ThreadId,
    },
    review::Named,
};

/// `environment`, unless it is this one.
fn if_remote<'a>(tx: ReadTx, environment: Option<&'a EnvironmentId>) -> Option<&'a EnvironmentId> {
    environment.filter(|id| **id != tx.context.environment)
}

/// A project's name or, for one of another environment, `link/name`.
pub(super) fn project_name(tx: ReadTx, environment: Option<&EnvironmentId>, id: &ProjectId) -> Result<String> {
    Ok(Named::project(tx, environment.unwrap_or(&tx.context.environment), id)?.name)
}

pub(super) fn project(tx: ReadTx, environment: Option<&EnvironmentId>, id: &ProjectId) -> Result<Markup> {
    Ok(ui::name(&project_name(tx, environment, id)?))
}

pub(super) fn link_to(thread: &Thread) -> Markup {
    html! { a.subtle href={ "#/threads/" (thread.id) } { (ui::name(&thread.title)) } }
}

/// A reference to a thread. The recorded project and title are used if it is remote or deleted.
#[derive(Clone, Copy)]
pub(super) struct Mention<'a> {
    pub environment: Option<&'a EnvironmentId>,
    pub id: &'a ThreadId,
    pub project: Option<&'a ProjectId>,
    pub title: Option<&'a str>,
}

impl<'a> Mention<'a> {
    pub fn here(id: &'a ThreadId) -> Self {
        Self { environment: None, id, project: None, title: None }
    }

    /// The target of a hand-off across a link.
    pub fn remote(link: &'a LinkView, it: &'a RemoteRun) -> Self {
        let environment = Some(&link.environment_id);
        Self { environment, id: &it.thread_id, project: Some(&it.project_id), title: Some(&it.title) }
    }

    /// As in `Planner in hq`.
    pub fn render(self, tx: ReadTx) -> Result<Markup> {
        let remote = if_remote(tx, self.environment);
        let stored = if remote.is_none() { tx.db.thread(self.id)? } else { None };
        Ok(html! {
            @if let Some(thread) = &stored { (link_to(thread)) }
            @else { b { (ui::name(self.title.unwrap_or(self.id.as_str()))) } }
            @if let Some(id) = self.project.or(stored.as_ref().map(|thread| &thread.project)) {
                " in " b { (project(tx, remote, id)?) }
            } @else if let Some(environment) = remote {
                " on " b { (linked::name_of(tx, environment)?) }
            }
            @if stored.is_none() && remote.is_none() { " (deleted)" }
        })
    }
}

/// Who wrote a message, to follow "from".
pub(super) fn sender(tx: ReadTx, from: &Provenance) -> Result<Markup> {
    let Some(id) = &from.sender_thread_id else {
        return Ok(html! { b { @if from.created_by == CreatedBy::User { "you" } @else { "hallpass" } } });
    };
    let (environment, project) = (from.sender_environment_id.as_ref(), from.sender_project_id.as_ref());
    Mention { environment, id, project, title: from.sender_title.as_deref() }.render(tx)
}

pub(super) fn grant(id: &GrantId, label: &str) -> Markup {
    html! { a href={ "#/grants/" (id) } { (label) } }
}

pub(super) fn grant_state(state: GrantState) -> Tone {
    match state {
        GrantState::Active => Tone::Good,
        GrantState::Revoked => Tone::Bad,
        GrantState::Expired => Tone::Plain,
    }
}

pub(super) fn status(status: Option<RunStatus>) -> (Tone, &'static str) {
    match status {
        None | Some(RunStatus::Completed | RunStatus::Cancelled) => (Tone::Plain, "idle"),
        Some(RunStatus::Queued) => (Tone::Plain, "queued"),
        Some(RunStatus::Starting | RunStatus::Running) => (Tone::Accent, "working"),
        Some(RunStatus::Waiting) => (Tone::Warn, "needs approval"),
        Some(RunStatus::Failed) => (Tone::Bad, "failed"),
        Some(RunStatus::Interrupted) => (Tone::Plain, "stopped"),
    }
}

fn cause(reason: HeldReason) -> &'static str {
    match reason {
        HeldReason::LoopLimit => "loop limit",
        HeldReason::ModeCeiling => "mode ceiling",
        HeldReason::Steered => "steered by a third thread",
        HeldReason::Unconfined => "its agent is unconfined",
        HeldReason::Restored => "restored from a backup",
        HeldReason::AgentBlocked => "agent blocked",
    }
}

pub(super) fn run_state(run: RunStatus, held: Option<HeldReason>) -> Markup {
    let (tone, label) = match (run, held) {
        (RunStatus::Queued, Some(reason)) => return ui::pill(Tone::Warn, &format!("held: {}", cause(reason))),
        (RunStatus::Completed, _) => (Tone::Good, "completed"),
        (RunStatus::Cancelled, _) => (Tone::Plain, "cancelled"),
        _ => status(Some(run)),
    };
    ui::pill(tone, label)
}

/// As [`run_state`], unless the task waits on a question that is held.
pub(super) fn task_state(run: RunStatus, held: Option<HeldReason>, question_held: Option<HeldReason>) -> Markup {
    match question_held.filter(|_| run == RunStatus::Running) {
        Some(reason) => ui::pill(Tone::Warn, &format!("question held: {}", cause(reason))),
        None => run_state(run, held),
    }
}

/// The modes in which a thread sends and, if they differ, those in which it takes messages.
pub(super) fn modes(tx: ReadTx, thread: &Thread) -> String {
    let words = |modes: Modes| match modes.interaction {
        InteractionMode::Plan => format!("{} · plan", modes.runtime),
        _ => modes.runtime.to_string(),
    };
    match (thread.modes.as_caller(&tx.context.config.limits), thread.modes.as_target()) {
        (caller, target) if caller == target => words(caller),
        (caller, target) => format!("sends as {}, takes messages as {}", words(caller), words(target)),
    }
}
