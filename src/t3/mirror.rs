//! Keeps hallpass's copy of T3's projects and threads current, over one connection to one running server.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    client::Client,
    courier,
    failure::{Failure, Result},
    files::Files,
    settings::Instance,
    status::AgentStatus,
};
use crate::{
    kernel::{Code, User},
    service::admin::t3::Observation,
};

pub(super) struct Mirror {
    pub service: User,
    pub client: Client,
    files: Files,
    /// Held from reading T3 to storing what was read, so that an older reading never replaces a newer one.
    order: tokio::sync::Mutex<()>,
    pub agents: tokio::sync::watch::Sender<Vec<AgentStatus>>,
    /// The threads that cannot be read, by T3's id, with the cause. Nothing is delivered to them.
    pub unreadable: parking_lot::Mutex<BTreeMap<String, String>>,
    /// The tools that the gate has taken out of a list of T3's.
    pub kept_out_tools: parking_lot::Mutex<BTreeSet<String>>,
}

impl Mirror {
    pub fn new(service: User, client: Client, files: Files) -> Self {
        Self {
            service,
            client,
            files,
            order: Default::default(),
            agents: Default::default(),
            unreadable: Default::default(),
            kept_out_tools: Default::default(),
        }
    }

    /// Reads which agents start under the wrapper.
    pub async fn read_agents(&self) -> Result<()> {
        let _order = self.order.lock().await;
        let status = |instance: Instance| {
            let is_wrapped = instance.runs(&self.files.wrapper(&instance.id));
            let agent = match instance.agent {
                Ok(_) if !is_wrapped => {
                    Err("T3's setting for its program is not the wrapper. Run `hallpass t3 connect`")
                }
                agent => agent,
            };
            AgentStatus::new(instance.id, agent)
        };
        let instances = Instance::all(&self.client.settings().await?);
        let agents = Vec::from_iter(instances.into_iter().filter(|instance| instance.enabled).map(status));
        if *self.agents.borrow() != agents || agents.is_empty() {
            let wrapped = agents.iter().filter(|agent| agent.problem.is_none()).map(|agent| agent.id.clone());
            self.service.set_wrapped_t3_agents(wrapped.collect()).await?;
            self.agents.send_replace(agents);
        }
        Ok(())
    }

    pub async fn close(&self, threads: Vec<String>) -> Result<()> {
        Ok(self.service.archive_t3_threads(threads, "the thread was archived or deleted in T3 Code").await?)
    }

    /// Mirrors the projects, closes the threads that T3 no longer lists, and gives those that must be read, each
    /// with its fingerprint.
    pub async fn read_list(&self) -> Result<Vec<(String, String)>> {
        let _order = self.order.lock().await;
        let shell = self.client.shell().await?;
        self.service.mirror_t3_projects(shell.projects()).await?;
        let listed: HashSet<&str> = shell.threads.iter().map(|thread| thread.id.as_str()).collect();
        let mut unlisted = self.service.t3_thread_ids()?;
        unlisted.retain(|id| !listed.contains(id.as_str()));
        self.unreadable.lock().retain(|id, _| listed.contains(id.as_str()));
        if !unlisted.is_empty() {
            self.close(unlisted.clone()).await?;
            let archive = self.client.archived_shell().await?;
            // Otherwise a thread may have moved between the two lists. The next reading deletes it, if it is gone.
            if archive.snapshot_sequence == shell.snapshot_sequence {
                unlisted.retain(|id| archive.threads.iter().all(|thread| thread.id != *id));
                self.service.delete_t3_threads(unlisted).await?;
            }
        }
        self.service.remove_t3_projects_except(shell.projects()).await?;
        let mut stale = Vec::new();
        for thread in &shell.threads {
            let fingerprint = thread.fingerprint();
            if self.service.t3_thread_is_stale(&thread.id, &fingerprint, true)? {
                stale.push((thread.id.clone(), fingerprint));
            }
        }
        Ok(stale)
    }

    /// Mirrors one thread, and has the courier do what is due in it. `fingerprint` is from before this call.
    pub async fn read_thread(&self, id: &str, fingerprint: Option<String>) -> Result<()> {
        let cause = match self.try_read_thread(id, fingerprint).await {
            Ok(()) => None,
            Err(failure @ (Failure::Malformed(_) | Failure::Rejected(_))) => Some(failure.to_string()),
            Err(Failure::Service(refusal)) if refusal.code != Code::Unavailable => Some(refusal.message),
            Err(failure) => return Err(failure),
        };
        // A fault of one thread must not stop the others.
        match cause {
            Some(cause) => self.unreadable.lock().insert(id.into(), cause),
            None => self.unreadable.lock().remove(id),
        };
        Ok(())
    }

    async fn try_read_thread(&self, id: &str, fingerprint: Option<String>) -> Result<()> {
        let may_deliver = self.service.t3_thread_has_delivery(id)?;
        if may_deliver {
            self.read_agents().await?;
        }
        let _order = self.order.lock().await;
        if let Some(new) = self.service.t3_thread_to_create(id)? {
            let agents = self.agents.borrow().clone();
            match courier::create(&self.client, &new, &agents).await {
                Err(refused @ Failure::Rejected(_)) => {
                    return Ok(self.service.fail_t3_creation(id.into(), refused.to_string()).await?);
                }
                created => created?,
            }
        }
        let Some(thread) = self.client.thread(id).await? else { return self.close(vec![id.into()]).await };
        if !self.service.has_t3_project(&thread.project)? {
            self.service.mirror_t3_projects(self.client.shell().await?.projects()).await?;
        }
        let modes = thread.modes;
        match self.service.mirror_t3_thread(Observation { thread, fingerprint, may_deliver }).await? {
            Some(task) => courier::perform(&self.service, &self.client, id, modes, task).await,
            None => Ok(()),
        }
    }
}
