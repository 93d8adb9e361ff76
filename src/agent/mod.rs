//! Runs managed threads' agents over ACP. The service decides when a run starts and ends; this makes it happen.

mod call;
mod confine;
mod launch;
mod notify;
mod process;
mod profile;
mod prompt;
mod session;
mod table;
mod transcript;
mod turn;
mod wire;
mod worker;

use std::{collections::HashMap, sync::Arc};

pub(crate) use confine::Bubblewrap;
pub(crate) use launch::{TOKEN_VARIABLE, agent_command, trial};
pub(crate) use profile::configure_opencode;
use tokio::{
    sync::{Semaphore, broadcast},
    task::{self, JoinSet},
};

use crate::{
    model::ThreadId,
    service::Service,
    store::{Change, tables::WORKING},
};

/// What agents call hallpass's MCP server.
pub(crate) const SERVER_NAME: &str = "hallpass";

struct Runner {
    service: Arc<Service>,
    mcp_url: String,
    bubblewrap: Option<Bubblewrap>,
    /// One for each process that may stay up while idle. Real agents take hundreds of megabytes each.
    idle_places: Semaphore,
}

/// Finds out whether agents can be confined, and gives the work that runs them until the server stops.
pub(crate) fn run(service: Arc<Service>, url: String) -> impl Future<Output = ()> {
    let config = &service.config.agents;
    let bubblewrap = Bubblewrap::find(config, service.folder.path());
    let _ = service.confinement.set(bubblewrap.as_ref().map(drop).map_err(Clone::clone));
    let runner = Arc::new(Runner {
        service: Arc::clone(&service),
        mcp_url: url + "/mcp",
        bubblewrap: bubblewrap.ok(),
        idle_places: Semaphore::new(config.max_working.get().min(Semaphore::MAX_PERMITS)),
    });
    let (changes, notify) = (service.store.changes(), notify::start(&service));
    async move {
        let mut workers = Workers { runner: Arc::clone(&runner), tasks: JoinSet::new(), threads: HashMap::new() };
        let work = async { tokio::join!(workers.supervise(changes), notify) };
        runner.service.stopping.run_until_cancelled(work).await;
        // Dropping a worker kills its agent. The next start marks its run as interrupted.
        workers.tasks.shutdown().await;
    }
}

/// At most one task for each thread, for as long as it has an active run or a process.
struct Workers {
    runner: Arc<Runner>,
    tasks: JoinSet<()>,
    threads: HashMap<task::Id, ThreadId>,
}

impl Workers {
    async fn supervise(&mut self, mut changes: broadcast::Receiver<Change>) {
        self.staff_all();
        loop {
            tokio::select! {
                change = changes.recv() => match change {
                    Ok(Change::Thread(thread)) => self.staff(thread),
                    // The second also follows a failed commit, which announces nothing and may be durable all the same.
                    Err(_) | Ok(Change::Authority) => self.staff_all(),
                    Ok(_) => {}
                },
                Some(ended) = self.tasks.join_next_with_id() => {
                    // A run may have started while the worker was leaving.
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    if let Some(thread) = self.threads.remove(&id) {
                        self.staff(thread);
                    }
                }
            }
        }
    }

    fn staff_all(&mut self) {
        let working = self.runner.service.read(|tx| Ok(tx.db.all(&WORKING).into_vec()?));
        working.unwrap_or_default().into_iter().for_each(|(thread, _)| self.staff(thread));
    }

    fn staff(&mut self, thread: ThreadId) {
        let working = self.runner.service.read(|tx| Ok(tx.db.has(&WORKING, &thread)?)).unwrap_or(false);
        if working && !self.threads.values().any(|staffed| *staffed == thread) {
            let task = self.tasks.spawn(worker::work(Arc::clone(&self.runner), thread.clone()));
            self.threads.insert(task.id(), thread);
        }
    }
}
