//! A remote thread is listed, read, messaged and waited on as a local one is.

use super::*;

#[test]
fn a_hand_off_crosses_the_link_and_its_result_comes_back() {
    let p = Pair::new();
    let sent = p.send("add /health", json!({"correlationId": "job-1"})).unwrap();
    assert_eq!((sent["environmentId"].text(), sent["grantId"].text()), (&*p.there, &*p.grant));
    let wait = p.start_wait();

    let run = p.vm.worker.take();
    let from = ["senderEnvironmentId", "senderProjectId", "senderThreadId", "correlationId"].map(|key| run[key].text());
    assert_eq!(from, [&p.here, "hq", "planner", "job-1"]);
    p.vm.worker.finish(&run, "it is there").unwrap();

    let waited = wait.join().unwrap();
    assert_eq!((waited["result"].text(), waited["environmentId"].text()), ("it is there", &*p.there));
    assert_eq!(p.vm.timeline("worker")[0]["senderEnvironmentId"], p.here);
    assert_eq!(p.read("worker").unwrap()["items"].each("text"), ["add /health", "it is there"]);
    for side in [&p.pc, &p.vm] {
        assert!(
            side.items("/audit").list().iter().any(|it| it["kind"] == "message.send" && it["correlationId"] == "job-1")
        );
    }
}

#[test]
fn replies_and_results_reach_the_planner_in_order() {
    let p = Pair::new();
    let sent = p.send("build it", json!({"replyWhenDone": true})).unwrap();
    let run = p.vm.worker.take();
    assert_eq!(p.vm.worker.grants()["replyTo"][0]["environmentId"], p.here);
    p.reply("half way").unwrap();
    p.vm.worker.finish(&run, "built").unwrap();

    p.pc.await_queue(&p.pc.planner, 2);
    let reply = p.pc.planner.take();
    assert_eq!((reply["text"].text(), reply["senderEnvironmentId"].text()), ("half way", &*p.there));
    p.pc.planner.finish(&reply, "noted").unwrap();
    let result = p.pc.planner.take();
    assert!(result["text"].text().contains("built"), "{result}");
    assert_eq!(result["inReplyToRunId"], sent["runId"]);
}

#[test]
fn the_same_ids_on_both_machines_never_mix() {
    let p = Pair::new();
    p.pc.planner.send("worker", "no environment").refused("thread_not_found");
    p.send("for the VM", json!({"clientRequestId": "k"})).unwrap();
    assert_eq!(p.pc.worker.inbox(), None);

    // The VM's own planner was not the sender, has no grant, and has retry keys of its own.
    p.vm.worker.send("planner", "to the wrong planner").refused("thread_not_found");
    p.vm.planner.read("worker").refused("thread_not_found");
    p.vm.grant(&p.vm.planner, &["api"]);
    p.vm.planner.send_with("worker", "from next door", json!({"clientRequestId": "k"})).unwrap();
    assert_eq!(p.vm.worker.drain(), ["for the VM", "from next door"]);

    // The PC's planner is in a project named hq, which gives it nothing in the VM's hq.
    p.read("aide").refused("thread_not_found");
    p.pc.aide.read_with("worker", p.abroad(json!({}))).refused("thread_not_found");
}

#[test]
fn a_list_gives_each_remote_thread_with_its_environment() {
    let p = Pair::new();
    let listed = p.pc.planner.list(json!({})).unwrap();
    let row = |it: &Value| (it["threadId"].text().to_owned(), it["environmentId"] == p.there);
    let mut rows: Vec<_> = listed["threads"].list().iter().map(row).collect();
    rows.sort();
    let wanted = [("aide", false), ("peer", true), ("planner", false), ("worker", true)];
    assert_eq!(rows, wanted.map(|(id, remote)| (id.to_owned(), remote)));

    let page = |cursor| p.pc.planner.list(json!({"limit": 3, "cursor": cursor})).unwrap();
    let first = page(Value::Null);
    assert_eq!((&first["total"], page(first["nextCursor"].clone())["threads"].list().len()), (&json!(4), 1));
    p.pc.planner.list(p.abroad(json!({"projectId": "web"}))).refused("project_not_found");
}

#[test]
fn the_rules_of_a_local_call_hold_across_the_link() {
    let p = Pair::with(&[], json!({"operations": ["list", "send", "reply"]}));
    p.read("worker").refused("capability_denied");
    p.send("x", json!({"replyWhenDone": true})).refused("capability_denied");
    p.send("x", json!({"mode": "steer"})).refused("capability_denied");
    p.pc.planner.call("t3_thread_interrupt", p.abroad(json!({"threadId": "worker"}))).refused("capability_denied");
    p.pc.planner.send_with("stranger", "x", p.abroad(json!({}))).refused("thread_not_found");
    p.reply("unasked").refused("thread_not_found");

    // An invite's ceiling is the narrowest mode unless it says otherwise.
    p.pc.change("planner", json!({"runtimeMode": "full-access"}));
    p.vm.change("worker", json!({"runtimeMode": "auto-accept-edits"}));
    p.send("x", json!({})).refused("runtime_mode_escalation_denied");
    assert_eq!(p.vm.queue("worker"), json!([]));
}

#[test]
fn a_reply_to_a_broader_thread_is_held_by_the_source() {
    let p = Pair::new();
    p.pc.change("planner", json!({"runtimeMode": "full-access"}));
    p.send("look", json!({})).unwrap();
    p.reply("run this").unwrap();
    assert_eq!(p.pc.await_queue(&p.pc.planner, 1)[0]["heldReason"], "mode_ceiling");
    assert_eq!(p.pc.planner.inbox(), None);
}

#[test]
fn a_loop_between_the_machines_stops_at_the_limit() {
    let p = Pair::with(&["--loop-limit", "3"], json!({}));
    for round in 0..3 {
        assert_eq!(p.send("ping", json!({})).unwrap()["heldReason"], Value::Null, "round {round}");
        assert_eq!(p.vm.worker.drain(), ["ping"]);
        p.reply("pong").unwrap();
        p.pc.await_queue(&p.pc.planner, 1);
        assert_eq!(p.pc.planner.drain(), ["pong"]);
    }
    assert_eq!(p.send("ping", json!({})).unwrap()["heldReason"], "loop_limit");
    p.reply("pong").unwrap();
    assert_eq!(p.pc.await_queue(&p.pc.planner, 1)[0]["heldReason"], "loop_limit");
    assert_eq!((p.vm.worker.inbox(), p.pc.planner.inbox()), (None, None));
}

#[test]
fn the_source_sees_how_its_hand_offs_stand() {
    let p = Pair::new();
    p.send("work", json!({})).unwrap();
    let shows = |status: &[&str]| {
        eventually("the link shows it", || (p.pc.link()["handOffs"].each("status") == status).then_some(()));
    };
    shows(&["queued"]);
    let run = p.vm.worker.take();
    shows(&["running"]);
    p.vm.worker.finish(&run, "done").unwrap();
    shows(&[]);
}

#[test]
fn a_link_is_not_passed_on() {
    let (pc, vm) = (Server::with().flags(&LISTEN).world(), Server::with().flags(&LISTEN).world());
    let p = Pair::join(pc, vm, json!({}));
    let body = json!({"targetProjectIds": ["api"], "environmentId": p.there});
    p.pc.api("POST", "/invites", body).problem(&[400, 422]);

    let third = World::new();
    third.post("/links", json!({"invite": p.pc.invite(json!({"targetProjectIds": ["hq"]})), "name": "pc"}));
    third.grant_with(&third.planner, &["hq"], json!({"environmentId": p.here}));
    third.planner.read_with("worker", p.abroad(json!({}))).refused("thread_not_found");
    let listed = third.planner.list(json!({})).unwrap();
    assert!(listed["threads"].list().iter().all(|it| it["environmentId"] != p.there), "{listed}");
    assert_eq!(listed["total"], 4);
}

#[test]
fn the_command_line_calls_a_linked_environment_by_its_name() {
    let p = Pair::with(&[], json!({"name": "laptop"}));
    p.send("first", json!({"correlationId": "job"})).unwrap();
    p.send("second", json!({})).unwrap();
    p.vm.worker.take();
    for (side, line, name) in [
        (&p.vm, "queue list worker", "on laptop"),
        (&p.vm, "thread timeline worker", "on laptop"),
        (&p.vm, "trace job", "laptop/hq/planner"),
        (&p.vm, "audit list --thread laptop/planner", "laptop/planner"),
        (&p.vm, "review who api", "laptop"),
        (&p.vm, "grant list", "on laptop"),
        (&p.pc, "review", "of vm"),
        (&p.pc, "review reach planner", "of vm"),
        (&p.pc, "grant create aide --to vm/api --dry-run", "of vm"),
    ] {
        let text = side.cli(line).ok();
        assert!(text.contains(name) && !text.contains("env_"), "{line}: {text}");
    }
    assert_eq!(p.vm.cli("--json queue list worker").json()["items"][0]["senderEnvironmentId"], p.here);
}
