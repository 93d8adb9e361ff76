//! `thread_finish`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    model::{RunId, RunStatus, string_enum},
    service::{Result, Service, access::Caller, context::input::MAX_MESSAGE_CHARS, hosts::inbox},
};

/// End the run that thread_inbox gave you, with your final answer. That answer already reaches the sender, so do not
/// also send it with t3_thread_send.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadFinish {
    /// From thread_inbox.
    run_id: String,
    /// Your final answer, or why you failed, in at most 120000 characters.
    #[schemars(length(max = MAX_MESSAGE_CHARS), extend("verbatim" = true))]
    result: String,
    /// completed by default.
    status: Option<Ending>,
}

string_enum! {
    enum Ending {
        Completed = "completed",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    run_id: RunId,
    status: RunStatus,
}

impl Tool for ThreadFinish {
    const NAME: &str = "thread_finish";
    const TITLE: &str = "Finish your run";
    const EFFECT: Effect = Effect::Idempotent;

    type Output = Finished;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Finished> {
        let status = match self.status {
            None | Some(Ending::Completed) => RunStatus::Completed,
            Some(Ending::Failed) => RunStatus::Failed,
        };
        let run = service.write(move |tx| inbox::finish(tx, caller.credential()?, &self.run_id, status, &self.result));
        run.await.map(|run| Finished { run_id: run.id, status: run.status })
    }
}
