//! Either user ends or narrows access, with no help from the other.

use super::{proxy::Network, *};

fn becomes(side: &Server, grant: &str, state: &str) {
    eventually("the other side learns of it", || (side.state(grant) == state).then_some(()));
}

#[test]
fn a_revoke_at_the_destination_ends_an_open_wait_and_the_sources_grants() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    let wait = p.start_wait();
    p.vm.revoke(&p.link_grant());
    wait.join().refused("grant_revoked");
    p.send("more", json!({})).refused("grant_revoked");
    p.reply("late").refused("grant_revoked");
    becomes(&p.pc, &p.grant, "revoked");
    assert_eq!(p.pc.link()["state"], "revoked");
}

#[test]
fn a_revoke_at_the_source_holds_while_the_destination_is_silent() {
    let (p, proxy) = Pair::proxied();
    p.send("work", json!({})).unwrap();
    proxy.set(Network::Silent);
    let wait = p.start_wait();
    p.pc.post(&format!("/grants/{}/revoke", p.grant), json!({"cancelQueued": true}));
    wait.join().refused("grant_revoked");
    p.read("worker").refused("grant_revoked");

    proxy.set(Network::Down);
    assert_eq!(p.vm.queue("worker").list().len(), 1);
    p.reply("made before it heard").unwrap();
    p.pc.restart();
    proxy.set(Network::Up);
    p.vm.await_queue(&p.vm.worker, 0);
    p.reply("made after").refused("grant_revoked");
    // A reply under another grant comes behind the first, so once it is here the first has been dropped.
    p.pc.grant_with(&p.pc.planner, &["api"], p.abroad(json!({})));
    p.send("new work", json!({})).unwrap();
    p.reply("under the new grant").unwrap();
    assert_eq!(p.pc.await_queue(&p.pc.planner, 1).each("text"), ["under the new grant"]);
}

#[test]
fn revoking_one_grant_at_the_source_leaves_the_others() {
    let p = Pair::new();
    p.pc.grant_with(&p.pc.aide, &["api"], p.abroad(json!({})));
    p.send("planner's", json!({})).unwrap();
    p.pc.aide.send_with("worker", "aide's", p.abroad(json!({}))).unwrap();
    p.pc.post(&format!("/grants/{}/revoke", p.grant), json!({"cancelQueued": true}));
    assert_eq!(p.vm.await_queue(&p.vm.worker, 1).each("text"), ["aide's"]);
    p.pc.aide.read_with("worker", p.abroad(json!({}))).unwrap();
    // The link lives on, but naming it does not bring back the right to reply to the planner.
    let named = json!({"environmentId": p.here, "grantId": p.link_grant()});
    p.vm.worker.send_with("aide", "in time", named.clone()).unwrap();
    p.vm.worker.send_with("planner", "late", named).refused("grant_revoked");
}

#[test]
fn another_thread_learns_nothing_by_naming_a_grant_across_a_link() {
    let p = Pair::new();
    p.pc.revoke(&p.grant);
    p.pc.planner.read_with("worker", json!({"grantId": p.grant})).refused("grant_revoked");
    p.pc.aide.read_with("worker", json!({"grantId": p.grant})).refused("grant_not_found");
}

#[test]
fn revoking_the_link_at_the_source_ends_it_at_both_ends() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    p.pc.post(&format!("/links/{}/revoke", p.link), json!({"cancelQueued": true}));
    assert_eq!(p.pc.state(&p.grant), "revoked");
    becomes(&p.vm, &p.link_grant(), "revoked");
    assert_eq!(p.vm.queue("worker"), json!([]));
}

#[test]
fn the_destinations_cancel_queued_reaches_the_replies_at_the_source() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    p.reply("noise").unwrap();
    p.pc.await_queue(&p.pc.planner, 1);
    p.vm.cli(&format!("link revoke {} --cancel-queued", p.here)).ok();
    p.pc.await_queue(&p.pc.planner, 0);
}

#[test]
fn the_source_follows_a_narrowed_or_edited_link_and_keeps_its_own_checks() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    p.vm.attenuate(&p.link_grant(), json!({"operations": ["read", "reply"]}));
    p.send("more", json!({})).refused("capability_denied");
    p.read("worker").unwrap();

    p.vm.post("/keys/rotate", Value::Null);
    let wider = json!({"operations": ["read", "send", "reply"], "targetProjectIds": ["api", "web", "hq"]});
    p.vm.patch(&format!("/grants/{}", p.link_grant()), wider);
    eventually("the source has the new token", || p.send("more", json!({})).ok());
    p.read("stranger").refused("thread_not_found");
    p.reply("still allowed").unwrap();
    p.pc.await_queue(&p.pc.planner, 1);
}

#[test]
fn narrowing_at_the_source_stops_replies() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    p.pc.attenuate(&p.grant, json!({"operations": ["read"]}));
    p.send("more", json!({})).refused("capability_denied");
    eventually("the destination learns of it", || p.reply("x").is_err().then_some(()));
    assert_eq!(p.pc.queue("planner"), json!([]));
}

#[test]
fn an_expired_link_ends_its_grants() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    let wait = p.start_wait();
    p.vm.expire_soon(&p.link_grant());
    wait.join().refused("grant_expired");
    p.read("worker").refused("grant_expired");
}

#[test]
fn a_pause_on_either_side_stops_calls() {
    let p = Pair::new();
    for side in [&p.pc, &p.vm] {
        side.cli("pause").ok();
        p.send("work", json!({})).refused("paused");
        side.cli("resume").ok();
        p.read("worker").unwrap();
    }
    assert_eq!(p.vm.queue("worker"), json!([]));
}
