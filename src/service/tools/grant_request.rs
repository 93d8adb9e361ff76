//! `grant_request`

use std::{collections::BTreeSet, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    kernel::{
        Refusal, Result, Service,
        access::Caller,
        context::input::{self, MAX_NAME_CHARS},
    },
    model::Operation,
    service::requests::grant_requests,
};

/// Ask the user for access to other projects. It grants nothing and returns at once: end your turn or go on with other
/// work, and a message tells you the user's answer. At most 3 may be open.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct GrantRequest {
    /// Their names or ids.
    projects: Vec<String>,
    /// What you need them for, for the user to read, in at most 2000 characters.
    #[schemars(length(max = grant_requests::MAX_REASON_CHARS))]
    reason: String,
    /// By default list, read, send, wait and reply. Name all that you need, with start or cancel if you need those.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    operations: Vec<Operation>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Requested {
    request_id: String,
}

impl Tool for GrantRequest {
    const NAME: &str = "grant_request";
    const TITLE: &str = "Ask for a grant";
    const EFFECT: Effect = Effect::Destructive;

    type Output = Requested;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Requested> {
        if self.projects.is_empty() {
            return Err(Refusal::invalid("The argument projects is empty. Name at least one."));
        }
        self.projects.iter().try_for_each(|name| input::bounded("each of projects", name, MAX_NAME_CHARS))?;
        let operations = Vec::from_iter(BTreeSet::from_iter(self.operations));
        let created = service.write(move |tx| {
            let thread = caller.credential()?.active_thread(tx.read())?;
            grant_requests::create(
                tx,
                &thread,
                self.projects,
                (!operations.is_empty()).then_some(operations),
                self.reason,
            )
        });
        Ok(Requested { request_id: created.await? })
    }
}
