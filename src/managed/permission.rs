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

    /// Answers for this once only: any other option would let the agent skip later requests.
    pub fn answer(self, allow: bool) {
        let kind = if allow { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
        let option = self.options.iter().find(|option| option.kind == kind).map(|option| option.option_id.clone());
        self.respond(option);
    }

    /// The answers to a question. A plain request has one way to say yes for this once, and so no choices.
    pub fn choices(&self) -> Vec<Choice> {
        let of_kind = |kind| Vec::from_iter(self.options.iter().filter(move |option| option.kind == kind));
        let once = of_kind(PermissionOptionKind::AllowOnce);
        let options = if once.is_empty() { of_kind(PermissionOptionKind::AllowAlways) } else { once };
        let choice = |option: &&PermissionOption| Choice {
            id: text::clip(&option.option_id.0, 200).into(),
            name: text::clip(&option.name, 1000).into(),
        };
        if options.len() > 1 { options.iter().take(MAX_CHOICES).map(choice).collect() } else { Vec::new() }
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
