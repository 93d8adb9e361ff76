//! No thread can use up what a link's other threads need, and what ends one grant ends them all.

use super::*;

#[test]
fn a_full_queue_at_the_source_keeps_its_limit_and_delays_no_other_thread() {
    let p = Pair::with(&["--loop-limit", "1000"], json!({}));
    p.pc.grant_with(&p.pc.aide, &["api"], p.abroad(json!({})));
    p.send("task", json!({})).unwrap();
    p.pc.aide.send_with("peer", "task", p.abroad(json!({}))).unwrap();
    (0..100).for_each(|number| drop(p.reply(&number.to_string()).unwrap()));
    p.pc.await_queue(&p.pc.planner, 100);
    (100..105).for_each(|number| drop(p.reply(&number.to_string()).unwrap()));
    p.vm.peer.send_with("aide", "not stuck", json!({"environmentId": p.here})).unwrap();
    p.pc.await_queue(&p.pc.aide, 1);
    assert_eq!(p.pc.queue(&p.pc.planner).list().len(), 100);

    let mut texts = Vec::new();
    eventually("the rest arrives", || {
        texts.extend(p.pc.planner.drain());
        (texts.len() == 105).then_some(())
    });
    assert_eq!(texts, Vec::from_iter((0..105).map(|number| number.to_string())));
}

#[test]
fn revoking_all_cancels_what_is_queued_on_the_other_machine() {
    let p = Pair::new();
    p.send("task", json!({})).unwrap();
    p.pc.post("/revoke-all", json!({"cancelQueued": true}));
    p.vm.await_queue(&p.vm.worker, 0);
}

#[test]
fn a_refused_call_to_a_link_is_audited_with_its_grant() {
    let p = Pair::new();
    p.pc.attenuate(&p.grant, json!({"operations": ["send"]}));
    p.read("worker").refused("capability_denied");
    let refused = |it: &&Value| it.to_string().contains("capability_denied");
    let entry = eventually("it is audited", || p.pc.items("/audit").list().iter().find(refused).cloned());
    assert_eq!(entry["grantId"], p.grant);
}
