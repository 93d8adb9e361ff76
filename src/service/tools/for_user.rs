//! What the user asks about work that was handed over. The user here has no rights on a linked machine, so it is asked as
//! the thread that handed the work over, and under that thread's grant.

use std::{collections::HashSet, fs::File};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    handoff_cancel::HandoffCancel,
    handoff_list::open_handoffs,
    remote::Transport,
    thread_read::{ReadView, ThreadRead},
    tool::{Route, Tool},
};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, User,
        context::{exports::Export, threads},
        mailbox::{
            given,
            handoffs::{self, Handoff},
            runs,
        },
    },
    model::{EnvironmentId, RunId, ThreadId},
    service::hosts::workspaces,
};

/// Another environment's diff is not read past this.
const MAX_DIFF_BYTES: usize = 16 << 20;

/// A worker's thread, here or on a linked machine.
pub(crate) struct Worker {
    pub thread: ThreadId,
    pub environment: Option<EnvironmentId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenHandoff {
    pub run_id: RunId,
    pub thread_id: ThreadId,
    /// Given only if it is not this one.
    pub environment_id: Option<EnvironmentId>,
}

impl From<Handoff> for OpenHandoff {
    fn from(Handoff { run, thread, remote, .. }: Handoff) -> Self {
        Self { run_id: run, thread_id: thread, environment_id: remote.map(|remote| remote.environment) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HandoffsLeft {
    pub cancelled_handoffs: usize,
    /// The work that the thread handed over, and that goes on.
    pub open_handoffs: Vec<OpenHandoff>,
}

/// The thread here that last handed work to `worker`.
fn sender_to(tx: ReadTx, environment: &EnvironmentId, worker: &ThreadId) -> Result<ThreadId> {
    for handoff in handoffs::newest_first(tx, None, None) {
        let Handoff { sender, thread, remote, .. } = handoff?;
        if thread == *worker && remote.is_some_and(|remote| remote.environment == *environment) {
            return Ok(sender.thread);
        }
    }
    Err(Refusal::new(Code::NotFound, "no thread here has handed work to that one; `hallpass handoffs` lists those"))
}

fn nothing_given() -> Refusal {
    Refusal::new(Code::Unavailable, "the linked machine did not give that; it may need to be upgraded")
}

impl User {
    async fn call_as<T: Tool>(
        &self,
        links: &impl Transport,
        sender: &ThreadId,
        environment: &EnvironmentId,
        tool: T,
    ) -> Result<T::Output> {
        let lease = self.lend_credential(self.server(), sender);
        let route = Route { environment: Some(environment.clone()), ..Route::default() };
        tool.route(links, &lease.credential().ok_or_else(Refusal::stopping)?, route).await
    }

    pub async fn diff(&self, links: &impl Transport, worker: Worker) -> Result<String> {
        let Some(environment) = worker.environment.filter(|id| *id != self.environment) else {
            let thread = self.read(|tx| threads::find(tx, &worker.thread))?;
            return Ok(workspaces::diff(self, &thread).await?.to_string());
        };
        let sender = self.read(|tx| sender_to(tx, &environment, &worker.thread))?;
        let (mut whole, mut offset) = (String::new(), 0);
        while whole.len() < MAX_DIFF_BYTES {
            let read = ThreadRead::of_view(worker.thread.clone(), ReadView::Diff, offset);
            let page = self.call_as(links, &sender, &environment, read).await?.diff.ok_or_else(nothing_given)?;
            whole += &page.diff;
            offset += page.diff.chars().count();
            if !page.cut.text_truncated || page.diff.is_empty() {
                return Ok(whole);
            }
        }
        Err(Refusal::new(Code::TooLarge, "the diff is too large to show; fetch the commits with --bundle"))
    }

    /// The worker's commits, for `git fetch`.
    pub async fn bundle(&self, links: &impl Transport, worker: Worker) -> Result<File> {
        let Some(environment) = worker.environment.filter(|id| *id != self.environment) else {
            let thread = self.read(|tx| threads::find(tx, &worker.thread))?;
            return workspaces::export(self, &thread, Export::Bundle).await;
        };
        let sender = self.read(|tx| sender_to(tx, &environment, &worker.thread))?;
        let read = ThreadRead::of_view(worker.thread, ReadView::Bundle, 0);
        let file = self.call_as(links, &sender, &environment, read).await?.extras.files.pop();
        file.and_then(|file| File::open(file.path?).ok()).ok_or_else(nothing_given)
    }

    /// The work that a stopped thread has handed over, after `cancel_handoffs` has ended what it can. Work on a linked
    /// machine goes on if that machine does not let the thread cancel it.
    pub async fn handoffs_left(
        &self,
        links: &impl Transport,
        id: ThreadId,
        cancel_handoffs: bool,
    ) -> Result<HandoffsLeft> {
        const WHY: &str = "the user stopped the thread that sent it";
        let (mut stopped, sender) = (HandoffsLeft::default(), self.address(&id));
        if cancel_handoffs {
            let sender = sender.clone();
            stopped.cancelled_handoffs =
                self.change(move |tx, user| runs::end_all_from(tx, user, &sender, WHY)).await?;
        }
        for open in self.read(|tx| open_handoffs(tx, &sender, &HashSet::new()))?.into_iter().map(OpenHandoff::from) {
            match open.environment_id.as_ref().filter(|_| cancel_handoffs) {
                Some(there) if self.cancel_there(links, &id, there, &open).await? => stopped.cancelled_handoffs += 1,
                _ => stopped.open_handoffs.push(open),
            }
        }
        Ok(stopped)
    }

    /// Says whether the linked machine has ended the run. Either way its result does not wake `sender`.
    async fn cancel_there(
        &self,
        links: &impl Transport,
        sender: &ThreadId,
        there: &EnvironmentId,
        open: &OpenHandoff,
    ) -> Result<bool> {
        let (address, run) = (self.address(sender), open.run_id.clone());
        self.change(move |tx, user| given::decline(tx, user, &address, &run)).await?;
        let cancel = HandoffCancel { thread_id: open.thread_id.clone(), run_id: open.run_id.to_string() };
        Ok(self.call_as(links, sender, there, cancel).await.is_ok())
    }
}
