//! The parts of the access check that the model of `history` does not have.

use super::{
    faults::{handoff, read},
    *,
};
use crate::{
    grant::{Action, Denial, Refused},
    kernel::{
        access::Actor,
        admin::evaluation::{Described, Evaluation, Resource},
        audit::{search::AuditFilter, usage_counters},
        context::{preconditions::IfMatch, unless_refused},
    },
};

/// Asks whether `replier` may reply to `sender`, vouching that it was messaged.
pub fn vouch(rig: &Rig, replier: &str, sender: &str, grant: Option<&str>) -> &'static str {
    let thread = |id| Described { id: parsed(id), project: None, runtime: None, interaction: None };
    let evaluation = Evaluation {
        subject: thread(replier),
        action: Action::Send(None),
        reply: true,
        resource: Resource::Thread(thread(sender)),
        grant: grant.map(Into::into),
        tasks_used: None,
        token: None,
    };
    code(&rig.service.read(|tx| evaluation.decide(tx, "verifier:test")))
}

/// The calls that were counted for the audit log, each as its kind, action and code.
async fn counted(rig: &Rig) -> Vec<String> {
    rig.service.flush_counters().await;
    let filter = AuditFilter { kind: Some("call".into()), ..AuditFilter::default() };
    let entries = rig.service.list_audit(filter, Paging::new(None, None)).await.unwrap().items;
    let line = |event: &audit::Event| format!("{} {} {}", event.kind, event.detail["action"], event.detail["code"]);
    let mut lines = Vec::from_iter(entries.iter().map(|entry| line(&entry.event).replace('"', "")));
    lines.sort();
    lines
}

fn used(rig: &Rig, grant: &str) -> Value {
    let usage = rig.service.read(|tx| usage_counters::usage(tx, &parsed(grant))).unwrap();
    json!([usage.operations, usage.projects])
}

#[tokio::test]
async fn the_pause_stops_all_but_a_threads_own_project() {
    let (rig, planner, grant) = handoff().await;
    rig.thread("aide", "hq").await;
    rig.service.pause(None).await.unwrap();
    let refusal = rig.send(&planner, "worker", "task", None).await.unwrap_err();
    assert!(refusal.code.as_str() == "paused" && refusal.message.contains(&grant), "{refusal}");
    rig.send(&planner, "aide", "task", None).await.unwrap();
    rig.service.resume().await.unwrap();
    assert_eq!(read(&rig, &planner, &grant).await, "allowed");
}

#[tokio::test]
async fn a_credential_ends_when_its_token_is_replaced() {
    let (rig, planner, grant) = handoff().await;
    rig.service.issue_thread_token(parsed("planner")).await.unwrap();
    assert_eq!(read(&rig, &planner, &grant).await, "parent_not_active");
}

#[tokio::test]
async fn a_vouched_reply_needs_a_grant_from_the_sender_to_the_replier() {
    let (rig, _, grant) = handoff().await;
    rig.thread("stranger", "web").await;
    for named in [None, Some(grant.as_str())] {
        assert_eq!(vouch(&rig, "worker", "planner", named), "allowed");
        assert_eq!(vouch(&rig, "stranger", "planner", named), "thread_not_found");
        assert_eq!(vouch(&rig, "planner", "worker", named), "thread_not_found");
    }
    assert_eq!(counted(&rig).await[0], "call.allowed reply null");
}

#[tokio::test]
async fn refusals_and_reads_across_projects_are_counted_and_a_grants_use_is_noted() {
    let (rig, planner, grant) = handoff().await;
    let peer = rig.thread("peer", "api").await;
    let task = json!({"threadId": "peer", "message": "task", "replyWhenDone": true});
    rig.call(&planner, "send", task, None).await.unwrap();
    assert_eq!(used(&rig, &grant), json!([["send", "wait"], ["api"]]));
    rig.send(&peer, "planner", "reply", None).await.unwrap();
    assert_eq!(read(&rig, &planner, &grant).await, "allowed");
    assert_eq!(used(&rig, &grant), json!([["read", "send", "wait", "reply"], ["api"]]));

    assert_eq!(read(&rig, &peer, &grant).await, "allowed");
    rig.call(&planner, "interrupt", json!({"threadId": "peer"}), None).await.unwrap_err();
    assert_eq!(counted(&rig).await, ["call.allowed read null", "call.refused interrupt capability_denied"]);
}

#[tokio::test]
async fn a_permit_ends_with_its_grant() {
    let (rig, planner, grant) = handoff().await;
    rig.service
        .narrow_grant(parsed(&grant), parsed(json!({"expiresAt": moment(9)})), IfMatch::default())
        .await
        .unwrap();
    let expiry = rig.service.read(|tx| {
        let actor = Actor::reading(tx, &Caller::Thread(planner), None)?;
        Ok(actor.permit_wait(tx, &rig.service.address(&parsed("worker")))?.expires_at())
    });
    assert_eq!(expiry.unwrap(), Some(moment(9)));
}

#[test]
fn a_fault_is_not_taken_for_a_denial() {
    let fault = Refused::from(crate::kernel::store::Error::Damaged("revoked"));
    assert_eq!(code(&unless_refused::<()>(Err(fault))), "unavailable");
    assert_eq!(unless_refused::<()>(Err(Denial::Revoked.into())), Ok(None));
}

#[tokio::test]
async fn a_wait_that_is_woken_is_counted_once() {
    let (rig, planner, _) = handoff().await;
    rig.send(&planner, "worker", "task", None).await.unwrap();
    let worker = rig.holder_of(rig.service.issue_thread_token(parsed("worker")).await.unwrap().expose_secret());
    let wait = rig.call(&planner, "wait", json!({"threadId": "worker", "timeoutMs": 45_000}), None);
    assert_eq!(tokio::join!(wait, rig.finish(&worker, "done")).0.unwrap()["result"], "done");
    rig.service.flush_counters().await;
    let filter = AuditFilter { kind: Some("call".into()), ..AuditFilter::default() };
    let entries = rig.service.list_audit(filter, Paging::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry.event.detail["count"])), [1]);
}
