//! `handoff_attach`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    kernel::{
        Result, Service,
        access::Caller,
        mailbox::{files::FileView, outcome},
    },
    model::RunId,
    service::files::copy_own,
};

/// Add files, as they are now, to the result of your current task. Its sender gets them with your final answer.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct HandoffAttach {
    /// Paths in your own folder.
    files: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attached {
    run_id: RunId,
    /// All that the result has so far.
    files: Vec<FileView>,
}

impl Tool for HandoffAttach {
    const NAME: &str = "handoff_attach";
    const TITLE: &str = "Add files to your result";
    const EFFECT: Effect = Effect::Idempotent;

    type Output = Attached;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Attached> {
        let credential = caller.credential()?.clone();
        let staged = copy_own(service, &credential, &self.files).await?;
        let attached =
            staged.write(move |tx, files| tx.with_own_thread(&credential, |tx, own| outcome::attach(tx, own, files)));
        let run = attached.await?;
        Ok(Attached { files: run.extras.files.iter().map(Into::into).collect(), run_id: run.id })
    }
}
