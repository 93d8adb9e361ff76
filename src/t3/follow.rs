//! Listens to T3 and to the store, and has the mirror read what either has changed.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use serde_json::json;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, sleep_until},
};

use super::{
    client::PATIENCE,
    failure::{Failure, Result},
    mirror::Mirror,
    socket::{Frame, Socket},
    wire::{Protocol, ShellEvent},
};
use crate::kernel::store::Change;

/// The ids of the subscriptions.
const SHELL: &str = "1";
const SETTINGS: &str = "2";
const ARCHIVE: &str = "3";
/// After this long a silence T3 is pinged.
const QUIET: Duration = Duration::from_secs(15);

/// What has to be read. A thread is in it once, however often it has changed.
#[derive(Default)]
struct Backlog {
    agents: bool,
    list: bool,
    /// T3's ids, each with the fingerprint that T3 last listed.
    threads: VecDeque<(String, Option<String>)>,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        !self.agents && !self.list && self.threads.is_empty()
    }

    fn add(&mut self, id: String, fingerprint: String) {
        match self.threads.iter_mut().find(|(waiting, _)| *waiting == id) {
            Some((_, old)) => *old = Some(fingerprint),
            None => self.threads.push_back((id, Some(fingerprint))),
        }
    }

    async fn add_news(&mut self, mirror: &Mirror, frame: &Frame) -> Result<()> {
        for value in &frame.values {
            match frame.request_id.as_deref() {
                Some(SHELL) => self.add_shell_event(mirror, serde_json::from_str(value.get())?).await?,
                Some(ARCHIVE) => {
                    let event: ShellEvent = serde_json::from_str(value.get())?;
                    self.close(mirror, event.archived_thread()).await?;
                }
                _ => self.agents = true,
            }
        }
        Ok(())
    }

    async fn add_shell_event(&mut self, mirror: &Mirror, event: ShellEvent) -> Result<()> {
        let Some(thread) = event.open_thread() else { return self.close(mirror, event.closed_thread()).await };
        let fingerprint = thread.fingerprint();
        if mirror.service.t3_thread_is_stale(&thread.id, &fingerprint, false)? {
            self.add(thread.id.clone(), fingerprint);
        }
        Ok(())
    }

    /// Closes the thread at once: it may be back by the time that the list is read, and its grants must end all the same.
    async fn close(&mut self, mirror: &Mirror, thread: Option<&str>) -> Result<()> {
        if let Some(id) = thread {
            mirror.close(vec![id.into()]).await?;
        }
        self.list = true;
        Ok(())
    }

    fn add_change(&mut self, mirror: &Mirror, change: Result<Change, RecvError>) -> Result<()> {
        let due = match change {
            Ok(Change::Thread(id)) => mirror.service.t3_threads_for_courier(Some(&id))?,
            Ok(Change::Authority | Change::Projects) | Err(_) => mirror.service.t3_threads_for_courier(None)?,
            Ok(_) => Vec::new(),
        };
        for id in due {
            let waiting = self.threads.iter().position(|(waiting, _)| *waiting == id);
            let entry = waiting.and_then(|index| self.threads.remove(index));
            self.threads.push_front(entry.unwrap_or((id, None)));
        }
        Ok(())
    }

    async fn read_next(&mut self, mirror: &Mirror) -> Result<()> {
        if std::mem::take(&mut self.agents) {
            mirror.read_agents().await?;
        } else if std::mem::take(&mut self.list) {
            mirror.read_list().await?.into_iter().for_each(|(id, fingerprint)| self.add(id, fingerprint));
        } else if let Some((id, fingerprint)) = self.threads.pop_front() {
            mirror.read_thread(&id, fingerprint).await?;
        }
        Ok(())
    }
}

/// Follows T3 until the connection fails. `caught_up` is called whenever nothing is left to read.
pub(super) async fn follow(mirror: &Mirror, caught_up: impl Fn()) -> Result<Infallible> {
    let mut changes = mirror.service.store.changes();
    let mut socket = subscribe(mirror).await?;
    let mut backlog = Backlog { agents: true, list: true, threads: VecDeque::new() };
    backlog.add_change(mirror, Ok(Change::Authority))?;
    let (mut deadline, mut pinged) = (Instant::now() + QUIET, false);
    loop {
        // One step at a time, so that a long import holds up neither an archiving nor a delivery.
        backlog.read_next(mirror).await?;
        if backlog.is_empty() {
            caught_up();
        }
        tokio::select! {
            biased;
            frame = socket.next() => {
                let frame = frame?;
                if frame.is_last() {
                    return Err(Failure::Unreachable("it has ended the subscription".into()));
                }
                backlog.add_news(mirror, &frame).await?;
                if let Some(id) = &frame.request_id {
                    socket.acknowledge(id).await?;
                }
                (deadline, pinged) = (Instant::now() + QUIET, false);
            }
            change = changes.recv() => backlog.add_change(mirror, change)?,
            () = std::future::ready(()), if !backlog.is_empty() => {}
            () = sleep_until(deadline) => {
                if pinged {
                    return Err(Failure::Unreachable("it does not answer in time".into()));
                }
                socket.ping().await?;
                (deadline, pinged) = (Instant::now() + PATIENCE, true);
                // An open socket outlives its pairing, which only a new request finds out.
                backlog.agents = true;
                // A thread that could not be read is tried again.
                backlog.add_change(mirror, Ok(Change::Authority))?;
            }
        }
    }
}

async fn subscribe(mirror: &Mirror) -> Result<Socket> {
    let mut socket = mirror.client.socket().await?;
    socket.request(SHELL, "orchestration.subscribeShell", json!({})).await?;
    socket.request(SETTINGS, "subscribeServerConfig", json!({})).await?;
    if mirror.client.server.protocol == Protocol::V2 {
        socket.request(ARCHIVE, "orchestration.subscribeArchivedShell", json!({})).await?;
    }
    Ok(socket)
}
