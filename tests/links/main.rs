//! Two real servers on loopback: a planner on the PC, the work on a VM.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail it by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod fairness;
mod flow;
mod handoffs;
mod hostile;
mod limits;
mod network;
mod pairing;
mod proxy;
mod removal;
mod wire;
mod work;

use proxy::Proxy;
use support::*;

const LISTEN: [&str; 2] = ["--link-listen", "127.0.0.1:0"];

/// Two worlds with the same ids. The PC has the link `vm`, and its planner a grant to the VM's `api`.
struct Pair {
    pc: World,
    vm: World,
    /// The VM's environment, and the PC's.
    there: String,
    here: String,
    link: String,
    grant: String,
}

impl Server {
    fn link_url(&self) -> String {
        self.info()["linkUrl"].text().to_owned()
    }

    fn invite(&self, terms: Value) -> String {
        self.post("/invites", merged(json!({"targetProjectIds": ["api", "web"]}), terms))["invite"].text().to_owned()
    }

    /// Its one link.
    fn link(&self) -> Value {
        self.items("/links")[0].clone()
    }

    fn identity(&self) -> [u8; 32] {
        let text = std::fs::read_to_string(self.data.join("keys/identity.key")).unwrap();
        hex::decode(text.trim()).unwrap().try_into().unwrap()
    }

    #[track_caller]
    fn await_queue(&self, thread: &Thread, length: usize) -> Value {
        eventually("the queue has its length", || Some(self.queue(thread)).filter(|it| it.list().len() == length))
    }
}

impl Pair {
    fn new() -> Self {
        Self::with(&[], json!({}))
    }

    fn with(flags: &[&str], terms: Value) -> Self {
        Self::join(Server::with().flags(flags).world(), Server::with().flags(&LISTEN).flags(flags).world(), terms)
    }

    /// With a proxy between them that the test can read and break.
    fn proxied() -> (Self, Proxy) {
        Self::proxied_with(&[])
    }

    fn proxied_with(flags: &[&str]) -> (Self, Proxy) {
        let vm = Server::with().flags(&LISTEN).flags(&["--link-plain-http"]).flags(flags).world();
        let proxy = Proxy::before(&vm);
        (Self::join(World::new(), vm, json!({"address": proxy.address})), proxy)
    }

    fn join(pc: World, vm: World, terms: Value) -> Self {
        let link = pc.post("/links", json!({"invite": vm.invite(terms), "name": "vm"}))["id"].text().to_owned();
        let (here, there) = (pc.environment_id(), vm.environment_id());
        let grant = pc.grant_with(&pc.planner, &["api"], json!({"environmentId": there}));
        Self { pc, vm, there, here, link, grant }
    }

    /// The link's own grant, at the VM.
    fn link_grant(&self) -> String {
        self.vm.link()["grantId"].text().to_owned()
    }

    fn abroad(&self, arguments: Value) -> Value {
        merged(json!({"environmentId": self.there}), arguments)
    }

    /// The PC's planner to the VM's worker.
    #[track_caller]
    fn send(&self, text: &str, arguments: Value) -> Answer {
        self.pc.planner.send_with("worker", text, self.abroad(arguments))
    }

    #[track_caller]
    fn read(&self, thread: &str) -> Answer {
        self.pc.planner.read_with(thread, self.abroad(json!({})))
    }

    fn start_wait(&self) -> Pending<Answer> {
        self.pc.planner.start("t3_thread_wait", self.abroad(json!({"threadId": "worker"})))
    }

    /// The VM's worker to the PC's planner.
    #[track_caller]
    fn reply(&self, text: &str) -> Answer {
        self.vm.worker.send_with("planner", text, json!({"environmentId": self.here}))
    }
}
