//! A permission request that an agent is waiting on.

use agent_client_protocol::v1::{Responder, schema::*};

use crate::{model::text, service::requests::approvals::Choice};

const MAX_CHOICES: usize = 50;

pub(super) struct PermissionRequest {
    options: Vec<PermissionOption>,
    responder: Responder<RequestPermissionResponse>,
}

impl PermissionRequest {
    pub fn new(options: Vec<PermissionOption>, responder: Responder<RequestPermissionResponse>) -> Self {
        Self { options, responder }
    }

    /// Answers for this once: a yes for good would let the agent skip later requests. With no such yes on offer, the
    /// caller has let the user choose, or the thread's modes allow everything.
    pub fn answer(self, allow: bool) {
        use PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let kinds: &[_] = if allow { &[AllowOnce, AllowAlways] } else { &[RejectOnce] };
        let option = kinds.iter().find_map(|kind| self.of_kind(*kind).first().map(|option| option.option_id.clone()));
        self.respond(option);
    }

    fn of_kind(&self, kind: PermissionOptionKind) -> Vec<&PermissionOption> {
        self.options.iter().filter(|option| option.kind == kind).collect()
    }

    pub fn can_be_allowed(&self) -> bool {
        [PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways]
            .iter()
            .any(|kind| !self.of_kind(*kind).is_empty())
    }

    /// The answers from which the user must choose: those to a question, or a yes that holds for good. A plain request
    /// has one way to say yes for this once, and so no choices.
    pub fn choices(&self) -> Vec<Choice> {
        let choice = |option: &PermissionOption, note: &str| Choice {
            id: text::clip(&option.option_id.0, 200).into(),
            name: format!("{}{note}", text::clip(&option.name, 1000)),
        };
        let (options, note) =
            match (self.of_kind(PermissionOptionKind::AllowOnce), self.of_kind(PermissionOptionKind::AllowAlways)) {
                (once, _) if once.len() == 1 => return Vec::new(),
                (once, always) if once.is_empty() && always.len() == 1 => {
                    (always, " (its only yes: it may not ask about this again)")
                }
                (once, always) if once.is_empty() => (always, ""),
                (once, _) => (once, ""),
            };
        options.into_iter().take(MAX_CHOICES).map(|option| choice(option, note)).collect()
    }

    /// Answers with one of [`Self::choices`].
    pub fn choose(self, id: &str) {
        let option = self.options.iter().find(|option| text::clip(&option.option_id.0, 200) == id);
        let option = option.map(|option| option.option_id.clone());
        self.respond(option);
    }

    /// Whether the agent has cancelled the request.
    pub fn is_withdrawn(&self) -> bool {
        self.responder.cancellation().is_cancelled()
    }

    pub fn cancel(self) {
        self.respond(None);
    }

    fn respond(self, option: Option<PermissionOptionId>) {
        let selected = option.map(|id| RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(id)));
        let _ = self
            .responder
            .respond(RequestPermissionResponse::new(selected.unwrap_or(RequestPermissionOutcome::Cancelled)));
    }
}
