//! Paths to and from other environments, against a real link.

use crate::{support::*, *};

/// A desk with the usual world, linked as `vm` to an environment with `builder` in `ci` and a project `cd`.
fn linked() -> (World, Server, Thread) {
    let (desk, vm) = (World::new(), listening().start());
    let builder = vm.thread("builder", "ci");
    vm.project("cd");
    let invite = vm.invite(json!({"targetProjectIds": ["ci", "cd"], "maxRuntimeMode": "auto"}));
    desk.post("/links", json!({"invite": invite, "name": "vm"}));
    (desk, vm, builder)
}

#[test]
fn the_source_sees_where_its_grant_leads_and_what_can_come_back() {
    let (desk, vm, _) = linked();
    let there = vm.environment_id();
    let preview = desk.cli("grant create planner --to vm/ci --dry-run").ok();
    assert_mentions(&preview, &["hq/planner messages ci of vm (the new grant)", "outbound-link"]);

    let grant = desk.grant_with(&desk.planner, &["ci", "cd"], json!({"environmentId": there}));
    assert_mentions(
        &desk.cli("review reach aide").ok(),
        &[&format!(
            "in approval-required and default: hq/aide messages hq/planner (own project), which messages ci of vm ({grant})"
        )],
    );
    assert_eq!(
        paths(&desk.who("hq")["influencedBy"], "work"),
        [format!("any thread of {there} replies to hq/planner ({grant})")]
    );

    desk.planner.read_with("builder", json!({"environmentId": there})).unwrap();
    assert_eq!(desk.get("/review")["grants"][0]["use"]["unusedProjectIds"], json!(["cd"]));
    desk.mend(&desk.finding("outbound-link"));
    assert_eq!(desk.who("hq")["influencedBy"], json!([]));
}

#[test]
fn a_reply_from_abroad_is_reported_as_held_exactly_when_it_is() {
    for (ceiling, effect, held) in
        [("auto", "work", Value::Null), ("approval-required", "release", json!("mode_ceiling"))]
    {
        let (desk, vm, builder) = linked();
        desk.change(&desk.planner, mode("auto"));
        let abroad = json!({"environmentId": vm.environment_id()});
        let terms = json!({"operations": ["send", "reply"], "maxRuntimeMode": ceiling});
        desk.grant_with(&desk.planner, &["ci"], merged(terms, abroad.clone()));
        assert_eq!(desk.who("hq")["influencedBy"].each("effect"), [effect]);

        desk.planner.send_with(&builder, "build", abroad).unwrap();
        vm.change(&builder, mode("full-access"));
        builder.send_with("planner", "built", json!({"environmentId": desk.environment_id()})).unwrap();
        let reply = eventually("the reply is collected", || desk.queue("planner").list().first().cloned());
        assert_eq!(reply["heldReason"], held);
    }
}

#[test]
fn a_right_to_reply_from_abroad_needs_a_message_and_outlasts_the_right_to_send() {
    let (desk, vm, builder) = linked();
    let abroad = json!({"environmentId": vm.environment_id()});
    let [used, unused] = [&desk.planner, &desk.stranger].map(|holder| desk.grant_with(holder, &["ci"], abroad.clone()));
    desk.planner.send_with(&builder, "build", abroad).unwrap();
    for grant in [&used, &unused] {
        desk.attenuate(grant, json!({"operations": ["reply"]}));
    }
    assert_eq!(["hq", "web"].map(|project| desk.who(project)["influencedBy"].list().len()), [1, 0]);
}

#[test]
fn the_destination_sees_the_whole_source_as_one_caller_and_how_far_it_gets() {
    let (desk, vm, builder) = linked();
    vm.thread("keeper", "vault");
    let (onward, source) = (vm.grant(&builder, &["vault"]), desk.environment_id());
    let link = vm.finding("inbound-link");
    let words = format!(
        "any thread of {source} messages ci/builder ({}), which messages vault/keeper ({onward})",
        link["grantId"].text()
    );
    assert_mentions(&vm.cli("review who vault").ok(), &[&words]);
    assert_mentions(vm.finding("indirect-reach")["reason"].text(), &[&words]);
    assert_eq!(vm.finding("broad-ceiling")["grantId"], link["grantId"]);

    vm.mend(&link);
    assert!(!vm.cli("review who vault").ok().contains(&source));
}

#[test]
fn a_cancel_is_reported_though_another_grant_sent_the_run() {
    let (desk, vm) = (World::new(), listening().start());
    let builder = vm.thread("builder", "ci");
    let invite = vm.invite(json!({"targetProjectIds": ["ci"], "operations": ["send", "cancel"]}));
    desk.post("/links", json!({"invite": invite, "name": "vm"}));
    let abroad = json!({"environmentId": vm.environment_id()});
    let [_, cancelling] = ["send", "cancel"]
        .map(|only| desk.grant_with(&desk.planner, &["ci"], merged(json!({"operations": [only]}), abroad.clone())));
    let sent = desk.planner.send_with("builder", "work", abroad.clone()).unwrap();
    let by_name = json!({"threadId": "builder", "runId": sent["runId"], "grantId": cancelling});
    let while_queued = desk.planner.call("handoff_cancel", merged(by_name, abroad.clone()));
    assert_mentions(&while_queued.unwrap_err().message, &["vm says: Refused: the grant does not list \"send\""]);
    builder.take();
    assert_eq!(desk.planner.cancel(&merged(sent, abroad)).unwrap()["status"], "interrupted");
    let reach = desk.reach(&desk.planner);
    let cancel = reach["direct"].list().iter().find(|step| step["via"] == "cancel");
    assert_eq!(cancel.unwrap()["grantId"], cancelling);
    let section = format!("It can cancel its own runs in\n  ci of vm ({cancelling})");
    assert_mentions(&desk.cli("review reach planner").ok(), &[&section]);
    let used = |grant: &Value| grant["use"]["usedOperations"].clone();
    let used = Vec::from_iter(reach["grants"].list().iter().map(used));
    assert!(used.contains(&json!(["send"])) && used.contains(&json!(["cancel"])), "{used:?}");
}

#[test]
fn a_trace_has_a_reply_from_abroad_before_the_result_that_followed_it() {
    let (desk, vm, builder) = linked();
    let (here, there) = (desk.environment_id(), vm.environment_id());
    desk.grant_with(&desk.planner, &["ci"], json!({"environmentId": there}));
    let task = json!({"environmentId": there, "replyWhenDone": true, "correlationId": "chain"});
    desk.planner.send_with("builder", "task", task).unwrap();
    let run = builder.take();
    builder.send_with(&desk.planner, "halfway", json!({"environmentId": here})).unwrap();
    builder.finish(&run, "done").unwrap();
    eventually("the result arrives", || (desk.queue(&desk.planner).list().len() == 2).then_some(()));

    let trace = desk.cli("trace chain").ok();
    let place = |text: &str| trace.find(text).unwrap_or_else(|| panic!("no {text:?} in:\n{trace}"));
    assert!(place("(send") < place("halfway") && place("halfway") < place("done"), "{trace}");
}
