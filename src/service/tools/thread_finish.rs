//! `thread_finish`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool::{Effect, Route, Tool};
use crate::{
    kernel::{
        ReadTx, Result, Service,
        access::Caller,
        context::input::MAX_MESSAGE_CHARS,
        dispatch,
        mailbox::{answers, runs},
    },
    model::{self, MessageKind, Run, RunId, RunStatus, string_enum},
    service::{files::copy_own, hosts::inbox},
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
    /// Paths of files in your own folder, to go with it.
    #[serde(default)]
    files: Vec<String>,
    /// completed by default. interrupted says that the user stopped you.
    status: Option<Ending>,
}

string_enum! {
    enum Ending {
        Completed = "completed",
        Failed = "failed",
        Interrupted = "interrupted",
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    run_id: RunId,
    status: RunStatus,
    /// Given if the result does not reach the thread that sent the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

fn note(tx: ReadTx, run: &Run) -> Result<Option<&'static str>> {
    Ok(match (run.message.kind(), run.message.requester()) {
        (MessageKind::Reply, _) => {
            Some("That message was a reply, so this result is not sent back. To answer it, use t3_thread_send.")
        }
        (MessageKind::Question, Some(asker)) if answers::is_unanswered(tx, asker, &run.id)? => Some(
            "The asker did not get this as its answer: the result was empty or failed, or you may not send to it now.",
        ),
        _ => None,
    })
}

impl Tool for ThreadFinish {
    const NAME: &str = "thread_finish";
    const TITLE: &str = "Finish your run";
    const EFFECT: Effect = Effect::Idempotent;

    type Output = Finished;

    async fn call(self, service: &Arc<Service>, caller: Caller, _: Route) -> Result<Finished> {
        let status = match self.status {
            None | Some(Ending::Completed) => model::Ending::Completed,
            Some(Ending::Failed) => model::Ending::Failed,
            Some(Ending::Interrupted) => model::Ending::Interrupted,
        };
        let credential = caller.credential()?.clone();
        // A repeat changes nothing, so its files need not be there any more.
        let is_repeat = |tx: ReadTx| Ok(runs::named(tx, credential.thread(), &self.run_id)?.status().has_ended());
        let paths = if self.files.is_empty() || service.read(is_repeat)? { &[] } else { &self.files[..] };
        let finished = copy_own(service, &credential, paths).await?.write(move |tx, files| {
            let run = inbox::finish(tx, &credential, &self.run_id, status, &self.result, files)?;
            dispatch::run(tx)?;
            Ok(Finished { note: note(tx.read(), &run)?, status: run.status(), run_id: run.id })
        });
        finished.await
    }
}
