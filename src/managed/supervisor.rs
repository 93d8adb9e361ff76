//! Keeps one worker task running for each managed thread that needs one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::broadcast,
    task::{self, JoinSet},
};

use super::{notify, runner::Runner, worker, workspace};
use crate::{
    kernel::{Server, Service, store::Change},
    model::ThreadId,
    service::hosts::{slots::WORKING, workspaces::TO_SETTLE},
};

/// Past this, the watchdogs end what is left.
const STOP_WITHIN: Duration = Duration::from_secs(3);

/// Returns the task that runs agents until the server stops.
pub(crate) fn run(service: Arc<Service>, server: Server, url: String) -> impl Future<Output = ()> {
    let (changes, project_changes) = (service.store.changes(), service.store.changes());
    let runner = Arc::new(Runner::new(service, server, url));
    let (notify, publish) = (notify::start(&runner), Arc::clone(&runner).publish_projects(project_changes));
    let exports = workspace::serve_exports(Arc::clone(&runner));
    async move {
        let mut workers = Workers { runner: Arc::clone(&runner), tasks: JoinSet::new(), threads: HashMap::new() };
        let reports = async {
            #[cfg(target_os = "linux")]
            super::network::collect_reports(Arc::clone(&runner)).await;
        };
        let work = async { tokio::join!(workers.supervise(changes), notify, publish, exports, reports) };
        runner.service.stopping.run_until_cancelled(work).await;
        // Each worker stops its agent. The next start marks its run as interrupted.
        let _ = tokio::time::timeout(STOP_WITHIN, async { while workers.tasks.join_next().await.is_some() {} }).await;
        workers.tasks.shutdown().await;
    }
}

/// At most one task for each thread, for as long as it has an active run, a process, or a workspace to settle.
struct Workers {
    runner: Arc<Runner>,
    tasks: JoinSet<()>,
    threads: HashMap<task::Id, ThreadId>,
}

impl Workers {
    async fn supervise(&mut self, mut changes: broadcast::Receiver<Change>) {
        self.spawn_missing_workers();
        loop {
            tokio::select! {
                change = changes.recv() => match change {
                    Ok(Change::Thread(thread)) => self.spawn_worker(thread),
                    // `Authority` also follows a failed commit, which names no thread and may still be durable.
                    Err(_) | Ok(Change::Authority) => self.spawn_missing_workers(),
                    Ok(_) => {}
                },
                Some(ended) = self.tasks.join_next_with_id() => {
                    // A run may have started while the worker was exiting.
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    if let Some(thread) = self.threads.remove(&id) {
                        self.spawn_worker(thread);
                    }
                }
            }
        }
    }

    fn spawn_missing_workers(&mut self) {
        let working = self.runner.service.read(|tx| Ok(tx.db.all(&WORKING).into_vec()?));
        working.unwrap_or_default().into_iter().for_each(|(thread, _)| self.spawn_worker(thread));
        let archived = self.runner.service.read(|tx| Ok(tx.db.all(&TO_SETTLE).into_vec()?));
        archived.unwrap_or_default().into_iter().for_each(|(thread, _)| self.spawn_worker(thread));
    }

    fn spawn_worker(&mut self, thread: ThreadId) {
        let needed =
            self.runner.service.read(|tx| Ok(tx.db.has(&WORKING, &thread)? || tx.db.has(&TO_SETTLE, &thread)?));
        if needed.unwrap_or(false) && !self.threads.values().any(|running| *running == thread) {
            let task = self.tasks.spawn(worker::run(Arc::clone(&self.runner), thread.clone()));
            self.threads.insert(task.id(), thread);
        }
    }
}
