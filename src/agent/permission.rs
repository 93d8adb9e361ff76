//! A permission request that an agent is waiting on.

use agent_client_protocol::v1::{Responder, schema::*};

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
