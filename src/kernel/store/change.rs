//! What a commit changed, and the waking of those who wait for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::model::{EnvironmentId, HostRule, ProjectId, RunId, ThreadId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Anything about this thread: its fields, queue, runs, timeline or approvals. It may be gone.
    Thread(ThreadId),
    /// A project was made, changed or deleted.
    Projects,
    /// A grant, link, key, credential or the pause changed, so every open wait is authorized again.
    Authority,
    /// A run was held for the user.
    Held(ThreadId, RunId),
    Failed(ThreadId, RunId),
    /// The run's agent has been silent for `stall_seconds`.
    Stalled(ThreadId, RunId),
    /// The user interrupted the thread while it had no run. Its agent may still be up.
    IdleInterrupted(ThreadId),
    /// The approval with this id is newly pending.
    Approval(ThreadId, String),
    /// The request for a grant with this id is new.
    GrantRequest(ThreadId, String),
    /// This refused host newly waits for the user.
    HostRefused(ProjectId, HostRule),
    /// There is something to hand to this environment, or news of the link to it.
    Link(EnvironmentId),
}

/// A listener that falls this far behind is told so, and must read everything again.
const BACKLOG: usize = 1024;

pub(super) struct Signals {
    all: broadcast::Sender<Change>,
    authority: watch::Sender<()>,
    threads: Mutex<HashMap<ThreadId, watch::Sender<()>>>,
}

impl Signals {
    pub fn new() -> Self {
        Self { all: broadcast::Sender::new(BACKLOG), authority: watch::Sender::new(()), threads: Mutex::default() }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.all.subscribe()
    }

    pub fn watch(self: &Arc<Self>, thread: &ThreadId) -> Watch {
        let receiver = self.threads.lock().entry(thread.clone()).or_default().subscribe();
        Watch {
            signals: Arc::clone(self),
            id: thread.clone(),
            thread: Some(receiver),
            authority: self.authority.subscribe(),
        }
    }

    pub fn publish(&self, change: Change) {
        match &change {
            Change::Thread(id) => self.threads.lock().get(id).into_iter().for_each(|thread| thread.send_replace(())),
            Change::Authority => self.authority.send_replace(()),
            _ => {}
        }
        // An error means only that nobody listens.
        let _ = self.all.send(change);
    }
}

/// Wakes when one thread, or anyone's authority, has changed. Make it before reading, so that no commit is missed.
pub(crate) struct Watch {
    signals: Arc<Signals>,
    id: ThreadId,
    thread: Option<watch::Receiver<()>>,
    authority: watch::Receiver<()>,
}

impl Watch {
    pub async fn changed(&mut self) {
        let Some(thread) = &mut self.thread else { return };
        tokio::select! {
            _ = thread.changed() => {}
            _ = self.authority.changed() => {}
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut threads = self.signals.threads.lock();
        self.thread = None;
        if threads.get(&self.id).is_some_and(watch::Sender::is_closed) {
            threads.remove(&self.id);
        }
    }
}
