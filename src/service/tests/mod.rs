//! Tests that need the service's clock or its disk in hand. The rest are under `tests/`, and see it from outside.

mod access;
mod bounds;
mod clock;
mod disk;
mod faults;
mod fixture;
mod flow;
mod history;
mod holds;
mod invites;
mod keys;
mod races;
mod retention;
mod slots;
mod timeouts;
mod two_environments;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use futures_util::TryStreamExt;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::disk::Disk;
use super::{
    admin::queue::QueueItem,
    tools::{DEFINITIONS, Parsed},
};
use crate::{
    kernel::{
        Result, Service, Settings, User, WriteTx,
        access::Caller,
        audit,
        context::{page::Paging, threads::OpenThread},
        identity::credentials::{Identity, Lease, ThreadCredential},
        mailbox::runs,
        store::{Folder, Store},
    },
    model::{Ending, Modes, Timestamp},
};

/// A request or an id, as the API would read it.
fn parsed<T: DeserializeOwned>(value: impl serde::Serialize) -> T {
    serde_json::from_value(json!(value)).unwrap()
}

/// The number in the environment variable `name`, or the one that keeps the test quick.
fn size(name: &str, quick: u32) -> u32 {
    std::env::var(name).map_or(quick, |text| text.parse().unwrap())
}

fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

/// A call as it crosses a link. It does not block.
fn call(name: &str, arguments: Value) -> Value {
    json!({ name: merged(json!({"timeoutMs": 0}), arguments) })
}

fn moment(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// A service on a simulated disk, with a clock that moves only when told.
struct Rig {
    service: User,
    disk: Disk,
    second: Arc<AtomicI64>,
    loop_limit: u32,
    scratch: TempDir,
}

/// A managed agent's credential, which lasts until this is dropped.
struct Agent {
    credential: ThreadCredential,
    _lease: Lease,
}

impl std::ops::Deref for Agent {
    type Target = ThreadCredential;

    fn deref(&self) -> &ThreadCredential {
        &self.credential
    }
}

impl Rig {
    async fn configured(loop_limit: u32, toml: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        std::fs::create_dir(scratch.path().join("data")).unwrap();
        std::fs::write(scratch.path().join("data/hallpass.toml"), toml).unwrap();
        Self::open(scratch, Disk::default(), Arc::default(), loop_limit).await
    }

    async fn new(loop_limit: u32) -> Self {
        Self::open(TempDir::new().unwrap(), Disk::default(), Arc::default(), loop_limit).await
    }

    async fn open(scratch: TempDir, disk: Disk, second: Arc<AtomicI64>, loop_limit: u32) -> Self {
        let time = Arc::clone(&second);
        let clock = Arc::new(move || moment(time.load(Ordering::Relaxed)));
        let open = |folder: &Folder, now| Store::open_with(folder, now, disk.opener(folder.database()));
        let settings = Settings { loop_limit, rate_limit: 0, clock };
        let service = Service::open_with(Folder::new(scratch.path().join("data")), settings, open).unwrap();
        service.start().await.unwrap();
        Self { service, disk, second, loop_limit, scratch }
    }

    /// Stops and starts again. With `power_cut`, its bits choose which of the writes not yet synced survive.
    async fn restart(self, power_cut: Option<u64>) -> Self {
        let Self { service, disk, second, loop_limit, scratch } = self;
        let next = power_cut.map_or_else(|| disk.clone(), |luck| disk.after_power_cut(luck));
        service.close().await;
        drop(service);
        Self::open(scratch, next, second, loop_limit).await
    }

    fn pass(&self, seconds: i64) {
        self.second.fetch_add(seconds, Ordering::Relaxed);
    }

    /// Makes an external thread, and its project if need be.
    async fn thread(&self, id: &str, project: &str) -> ThreadCredential {
        let service = &self.service;
        if service.project(&parsed(project)).is_err() {
            service.create_project(parsed(json!({"id": project, "name": project}))).await.unwrap();
        }
        service.create_thread(parsed(json!({"id": id, "projectId": project, "title": id}))).await.unwrap();
        self.holder_of(service.issue_thread_token(parsed(id)).await.unwrap().expose_secret())
    }

    /// Makes a managed thread in a project where threads can be started. No process runs: the test is its host.
    async fn managed(&self, id: &str, project: &str) -> Agent {
        let service = &self.service;
        if service.project(&parsed(project)).is_err() {
            service.create_project(parsed(json!({"id": project, "name": project}))).await.unwrap();
        }
        let path = std::path::absolute(format!("/{project}")).unwrap();
        let change = parsed(json!({"path": path, "confine": false, "agents": ["claude"]}));
        service.change_project(parsed(project), change, Default::default()).await.unwrap();
        service
            .create_thread(parsed(json!({"id": id, "projectId": project, "title": id, "agent": "claude"})))
            .await
            .unwrap();
        self.agent_of(id)
    }

    fn agent_of(&self, thread: &str) -> Agent {
        let lease = self.service.lend_credential(self.service.server(), &parsed(thread));
        Agent { credential: self.holder_of(lease.token.expose_secret()), _lease: lease }
    }

    /// Changes a thread as its host.
    async fn host(
        &self,
        thread: &str,
        work: impl FnOnce(&mut WriteTx, &mut OpenThread) -> Result<()> + Send + 'static,
    ) {
        let thread = parsed(thread);
        self.service.change(move |tx, user| tx.with_thread(user.server(), &thread, work)).await.unwrap();
    }

    /// Completes a managed thread's active run.
    async fn end_run(&self, thread: &str, result: &str) {
        let result = result.to_owned();
        self.host(thread, move |tx, thread| runs::finish(tx, thread, Ending::Completed, &result)).await;
    }

    /// The kind of each item that waits for the user.
    async fn attention(&self) -> Vec<&'static str> {
        let items = self.service.attention(Paging::default()).await.unwrap().items;
        items.iter().map(|item| item.kind.as_str()).collect()
    }

    fn holder_of(&self, token: &str) -> ThreadCredential {
        match self.service.authenticate(token) {
            Ok(Some(Identity::Thread(credential))) => credential,
            other => panic!("{other:?}"),
        }
    }

    async fn grant(&self, source: &str, project: &str) -> Result<String> {
        let new = parsed(json!({"sourceThreadId": source, "targetProjectIds": [project]}));
        Ok(self.service.create_grant(new).await?.id.to_string())
    }

    /// A tool, by its name or its name on a link. It does not block unless told to.
    async fn call(
        &self,
        caller: &ThreadCredential,
        name: &str,
        arguments: Value,
        grant: Option<&str>,
    ) -> Result<Value> {
        let tool = DEFINITIONS.iter().find(|tool| tool.name == name || tool.link_name == Some(name)).unwrap();
        let Parsed { call, route, .. } =
            tool.parse(parsed(merged(json!({"timeoutMs": 0, "grantId": grant}), arguments)))?;
        call.answer(&self.service, Caller::Thread(caller.clone()), route).await.map(|answer| json!(answer))
    }

    /// The run that the inbox offers, or null.
    async fn inbox(&self, caller: &ThreadCredential) -> Result<Value> {
        Ok(self.call(caller, "thread_inbox", json!({}), None).await?["run"].take())
    }

    /// Takes the next run and finishes it.
    async fn finish(&self, caller: &ThreadCredential, result: &str) -> Value {
        let run = self.inbox(caller).await.unwrap();
        self.call(caller, "thread_finish", json!({"runId": run["runId"], "result": result}), None).await.unwrap();
        run
    }

    async fn send(&self, caller: &ThreadCredential, to: &str, text: &str, grant: Option<&str>) -> Result<Value> {
        self.call(caller, "send", json!({"threadId": to, "message": text}), grant).await
    }

    /// Checks the audit log as a reviewer would.
    async fn verify_audit(&self) {
        let export: Vec<_> = Arc::clone(&self.service).export_audit().await.unwrap().try_collect().await.unwrap();
        let keys = Vec::from_iter(self.service.list_keys().unwrap().into_iter().map(|key| key.public_key));
        audit::verify::verify(export.concat().as_bytes(), &keys, &[]).unwrap();
    }

    fn queue(&self, thread: &str) -> Vec<QueueItem> {
        self.service.queue(&parsed(thread), &Paging::new(Some(1000), None)).unwrap().items
    }
}

/// The refusal's code, or `allowed`.
fn code<T>(answer: &Result<T>) -> &'static str {
    answer.as_ref().map_or_else(|refusal| refusal.code.as_str(), |_| "allowed")
}
