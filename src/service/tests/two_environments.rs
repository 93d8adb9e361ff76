//! Two environments joined with no wire between them, and the access check at the destination.

use super::*;
use crate::kernel::{
    context::preconditions::IfMatch,
    grants,
    links::{
        self,
        protocol::{Outcome, Redeem},
        remote_calls::RemoteCall,
    },
};

/// The source's planner may be granted the destination's `api`, which has the worker.
pub struct Linked {
    pub source: Rig,
    pub destination: Rig,
    pub planner: ThreadCredential,
    pub worker: ThreadCredential,
}

impl Rig {
    /// Lets `source` reach the project `api` here.
    pub async fn admit(&self, source: &Self) {
        // The name is reserved, and nothing here connects anywhere.
        self.service.link_listener.get_or_init(|| Some("https://link.invalid".into()));
        let (invite, _) = self.service.invite(parsed(json!({"targetProjectIds": ["api"]}))).await.unwrap();
        let redeem = Redeem { secret: invite.secret.expose_secret().into(), key: source.service.identity.public() };
        let standing = self.service.redeem(source.service.environment.clone(), redeem).await.unwrap();
        source.service.add_link(invite, "far".into(), standing).await.unwrap();
    }

    pub async fn grant_remote(&self, thread: &str, destination: &Self) -> String {
        let environment = &destination.service.environment;
        let new = json!({"sourceThreadId": thread, "targetProjectIds": ["api"], "environmentId": environment});
        self.service.create_grant(parsed(new)).await.unwrap().id.to_string()
    }

    /// Calls as the thread `caller` of `source`, presenting that environment's `grants`.
    pub async fn answer(&self, source: &Self, caller: &str, grants: &[&str], name: &str, to: Value) -> Result<Value> {
        let token = |id: &&str| json!({"grantId": id, "token": source.service.grant(&parsed(id)).unwrap().token});
        let forwarded = json!({
            "caller": merged(json!({"threadId": caller, "projectId": "hq", "title": caller}), json!(Modes::default())),
            "grants": Vec::from_iter(grants.iter().map(token)),
            "call": call(name, to),
        });
        match self.service.answer_forwarded(&source.service.environment, parsed(forwarded)).await? {
            Outcome::Answer(answered) => Ok(json!(answered.answer)),
            Outcome::Refused { refusal, .. } => Err(refusal),
        }
    }

    /// Calls `thread` of the environment `source`.
    pub async fn call_back(
        &self,
        caller: &ThreadCredential,
        (source, thread): (&Self, &str),
        name: &str,
        grant: Option<&str>,
    ) -> Result<Value> {
        let arguments = json!({"threadId": thread, "message": "reply", "environmentId": source.service.environment});
        self.call(caller, name, arguments, grant).await
    }
}

impl Linked {
    async fn new() -> Self {
        let (source, destination) = (Rig::new(100).await, Rig::new(100).await);
        let (planner, worker) = (source.thread("planner", "hq").await, destination.thread("worker", "api").await);
        destination.admit(&source).await;
        Self { source, destination, planner, worker }
    }

    async fn grant(&self) -> String {
        self.source.grant_remote("planner", &self.destination).await
    }

    /// The id of the link's grant at the destination.
    fn link(&self) -> String {
        let link = self.destination.service.read(|tx| grants::linked::inbound(tx, &self.source.service.environment));
        link.unwrap().unwrap().grant.to_string()
    }

    async fn ask(&self, grants: &[&str], name: &str, target: &str) -> Result<Value> {
        let arguments = json!({"threadId": target, "message": "task"});
        self.destination.answer(&self.source, "planner", grants, name, arguments).await
    }

    async fn reply(&self, grant: Option<&str>) -> Result<Value> {
        self.destination.call_back(&self.worker, (&self.source, "planner"), "send", grant).await
    }

    /// Brings the source's news to the destination, and gives the grants of the replies that wait there.
    async fn sync(&self) -> Vec<String> {
        let next = self.source.service.read(|tx| {
            let link = grants::linked::outbound(tx, &self.destination.service.environment)?.unwrap();
            links::outbound::next_sync(tx, &link, None)
        });
        let synced = self
            .destination
            .service
            .sync(self.destination.service.server(), &self.source.service.environment, next.unwrap().unwrap())
            .await;
        synced.unwrap().messages.iter().map(|message| message.grant_id.to_string()).collect()
    }
}

#[tokio::test]
async fn a_remote_caller_has_what_it_presents_and_nothing_of_its_namesakes() {
    let linked = Linked::new().await;
    let (grant, here) = (linked.grant().await, &linked.destination);
    here.thread("planner", "hq").await;
    here.thread("stranger", "web").await;
    here.grant("planner", "web").await.unwrap();
    here.service
        .say(parsed("planner"), parsed(json!({"text": "see", "attachedThreadIds": ["stranger"]})))
        .await
        .unwrap();

    assert_eq!(linked.ask(&[&grant], "read", "worker").await.unwrap()["grantId"], grant);
    let listed = linked.ask(&[&grant], "list", "").await.unwrap();
    assert_eq!((&listed["total"], &listed["threads"][0]["threadId"]), (&json!(1), &json!("worker")));
    for (grants, target) in [(&[][..], "worker"), (&[&*grant], "stranger"), (&[&*grant], "planner")] {
        assert_eq!(code(&linked.ask(grants, "read", target).await), "thread_not_found", "{target}");
    }
}

#[tokio::test]
async fn a_grant_for_another_environment_reaches_nothing_here() {
    let linked = Linked::new().await;
    let (grant, here) = (linked.grant().await, &linked.source);
    let (aide, worker) = (here.thread("aide", "hq").await, here.thread("worker", "api").await);
    assert_eq!(faults::read(here, &linked.planner, &grant).await, "thread_not_found");
    assert_eq!(faults::read(here, &aide, &grant).await, "grant_not_found");
    assert_eq!(code(&here.send(&worker, "planner", "reply", Some(&grant)).await), "grant_not_found");
    assert_eq!(super::access::vouch(here, "worker", "planner", Some(&grant)), "grant_not_found");
}

#[tokio::test]
async fn a_reply_goes_back_under_a_live_grant_that_the_sender_used() {
    let linked = Linked::new().await;
    let (unused, first, second) = (linked.grant().await, linked.grant().await, linked.grant().await);
    let link = linked.link();
    assert_eq!(code(&linked.reply(None).await), "thread_not_found");
    assert_eq!(code(&linked.reply(Some(&link)).await), "grant_not_found");
    let narrower = parsed(json!({"operations": ["list"]}));
    linked.source.service.narrow_grant(parsed(&unused), narrower, IfMatch::default()).await.unwrap();
    for grant in [&first, &second] {
        assert_eq!(linked.ask(&[&unused, grant], "send", "worker").await.unwrap()["grantId"], *grant);
    }

    assert_eq!(linked.reply(None).await.unwrap()["grantId"], link);
    assert_eq!(linked.sync().await, [first.as_str()]);
    let here = &linked.destination;
    let read = here.call_back(&linked.worker, (&linked.source, "planner"), "read", None).await;
    let elsewhere = here.call_back(&linked.worker, (&linked.source, "aide"), "send", Some(&link)).await;
    assert_eq!([code(&read), code(&elsewhere)], ["capability_denied", "thread_not_found"]);

    linked.source.service.revoke_grant(parsed(&second), false).await.unwrap();
    linked.sync().await;
    linked.reply(Some(&link)).await.unwrap();
    assert_eq!(linked.sync().await, [first.as_str(); 2]);
    linked.source.service.revoke_grant(parsed(&first), false).await.unwrap();
    linked.sync().await;
    assert_eq!([code(&linked.reply(None).await), code(&linked.reply(Some(&link)).await)], ["grant_revoked"; 2]);
}

#[tokio::test]
async fn a_link_whose_revocation_is_not_stored_is_refused_meanwhile_at_either_end() {
    let linked = Linked::new().await;
    let grant = linked.grant().await;
    let environment = linked.destination.service.environment.clone();
    let read = RemoteCall {
        credential: linked.planner.clone(),
        environment,
        grant: None,
        action: crate::grant::Action::Read,
        target: None,
    };
    let verdicts = async || {
        let leaving = linked.source.service.read(|tx| read.prepare(tx));
        [code(&leaving), code(&linked.ask(&[&grant], "read", "worker").await)]
    };
    assert_eq!(verdicts().await, ["allowed"; 2]);
    for (end, wanted) in [(&linked.source, ["grant_revoked", "allowed"]), (&linked.destination, ["grant_revoked"; 2])] {
        let link = || end.service.list_links().unwrap().remove(0);
        faults::fail_to_store(end, disk::Fault::Full, end.service.revoke_link(link().id, false)).await;
        assert_eq!((verdicts().await, link().state.as_str()), (wanted, "active"));
        assert_eq!((end.service.store_revocations().await.len(), link().state.as_str()), (0, "revoked"));
    }
}
