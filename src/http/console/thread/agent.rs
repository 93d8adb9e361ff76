//! What a thread's agent is doing, and what the user can do when it is stuck.

use maud::{Markup, html};

use crate::{
    http::console::ui,
    kernel::ReadTx,
    model::{AgentState, FailureKind, Thread, WaitingFor, text},
    service::hosts::agent_status,
};

pub(in crate::http::console) fn state(tx: ReadTx, thread: &Thread) -> Markup {
    let busy = |label: &str| html! { p #working .byline { span.dot.accent {} (label) } };
    match &thread.agent_state {
        // An approval has a card of its own.
        AgentState::Idle | AgentState::Waiting(WaitingFor::Approval) => html! {},
        AgentState::Starting => busy("Starting…"),
        AgentState::Working => busy("Working…"),
        AgentState::Waiting(WaitingFor::Thread) => busy("Waiting for another thread…"),
        AgentState::Waiting(WaitingFor::Slot) => busy("Waiting for other agents to finish…"),
        AgentState::Stopping => busy("Stopping…"),
        AgentState::Stalled(since) => html! {
            p #stalled .note.warn {
                "Stalled: the agent last said something " (ui::ago(tx.now(), *since)) ". Wait if it runs a long command, or press Stop."
            }
        },
        AgentState::Blocked(block) => {
            let (cause, fix) = agent_status::describe(block.kind);
            html! {
                div.blocked.note.warn.row {
                    div.grow.block {
                        p { b { "The agent is blocked. " } (cause) " " (fix) "." }
                        p.small.ordered { (text::one_line(text::clip(&block.cause, 400))) }
                    }
                    @if block.kind == FailureKind::Conversation {
                        button.button data-dialog={ "/threads/" (thread.id) "/new-conversation" } { "New conversation…" }
                    }
                    button.button data-api={ "POST /api/v1/threads/" (thread.id) "/continue" } data-done="It will try again"
                        data-failed="NOT continued." { "Continue" }
                }
            }
        }
    }
}
