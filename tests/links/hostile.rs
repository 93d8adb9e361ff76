//! Neither side trusts the other beyond the grant.

use super::{wire::Forgery, *};

#[test]
fn a_source_gets_no_more_than_its_token_whatever_it_claims() {
    let (p, proxy) = Pair::proxied();
    p.vm.change("peer", json!({"runtimeMode": "auto"}));
    p.send("work", json!({})).unwrap();
    let mut good = Forgery::of(&p, &proxy);
    good.body["call"]["send"]["clientRequestId"].take();
    let verdict = |thread: &str, caller: Value, mode: &str| {
        let mut forged = good.clone();
        forged.body["caller"] = merged(forged.body["caller"].take(), caller);
        forged.body["call"] =
            json!({"send": {"threadId": thread, "message": "x", "mode": mode, "replyWhenDone": false}});
        forged.verdict()
    };
    assert_eq!(verdict("worker", json!({}), "queue"), "allowed");
    assert_eq!(verdict("aide", json!({"projectId": "hq"}), "queue"), "thread_not_found");
    assert_eq!(verdict("worker", json!({"projectId": "api"}), "restart"), "capability_denied");
    assert_eq!(verdict("peer", json!({"runtimeMode": "full-access"}), "queue"), "runtime_mode_escalation_denied");
    assert_ne!(verdict("worker", json!({"threadId": "aide"}), "queue"), "allowed");

    // A local thread's token is not the source's to present.
    let local = p.vm.grant(&p.vm.planner, &["api"]);
    let mut forged = good.clone();
    forged.body["grants"][0]["token"] = p.vm.get(&format!("/grants/{local}"))["token"].take();
    assert_eq!(forged.verdict(), "thread_not_found");

    p.vm.attenuate(&p.link_grant(), json!({"operations": ["read"]}));
    assert_ne!(good.verdict(), "allowed", "the wider token that it kept is dead");
    assert_eq!(p.vm.queue("worker").each("text"), ["work", "x"]);
}

#[test]
fn what_a_source_sends_is_bounded_in_size_and_rate() {
    let (p, proxy) = Pair::proxied_with(&["--rate-limit", "1"]);
    p.read("worker").unwrap();
    let good = Forgery::of(&p, &proxy);
    let titled = |length| {
        let mut forged = good.clone();
        forged.body["caller"]["title"] = "x".repeat(length).into();
        forged.request().send()
    };
    titled(201).problem(&[400, 422]);
    titled(3 << 20).problem(&[413]);

    let flood: Vec<_> = (0..2000).map(|_| good.request()).collect();
    assert!(flood.into_iter().any(|request| request.send().status == 429));
    assert_eq!(p.vm.items("/audit?kind=call.refused")[0]["actor"], format!("environment:{}", p.here));
    p.pc.post(&format!("/links/{}/revoke", p.link), Value::Null);
    eventually("the revocation gets through", || (p.vm.link()["state"] == "revoked").then_some(()));
}

#[test]
fn a_destination_can_reply_only_as_a_thread_that_was_messaged() {
    let (p, proxy) = Pair::proxied();
    p.pc.change("planner", json!({"runtimeMode": "auto"}));
    let other = p.pc.grant_with(&p.pc.aide, &["api"], p.abroad(json!({})));
    p.send("work", json!({})).unwrap();
    proxy.rewrite_json("sync", move |synced| {
        for parcel in synced["messages"].as_array_mut().unwrap() {
            match parcel["text"].clone().text() {
                "as another thread" => parcel["from"]["threadId"] = "peer".into(),
                "from another project" => parcel["from"]["projectId"] = "web".into(),
                "to another thread" => parcel["to"] = "aide".into(),
                "under another grant" => (parcel["to"], parcel["grantId"]) = ("aide".into(), other.clone().into()),
                "as a result" => parcel["resultOf"] = json!(["run_1", "ticket"]),
                _ => parcel["from"]["runtimeMode"] = "full-access".into(),
            }
        }
    });
    let texts =
        ["as another thread", "from another project", "to another thread", "under another grant", "as a result"];
    for text in texts.into_iter().chain(["as a broad thread"]) {
        p.reply(text).unwrap();
    }
    let queue = p.pc.await_queue(&p.pc.planner, 1);
    assert_eq!((queue[0]["text"].text(), queue[0]["heldReason"].text()), ("as a broad thread", "mode_ceiling"));
    assert_eq!(p.pc.queue("aide"), json!([]));
}

#[test]
fn a_destination_gets_five_follow_ups_in_and_only_after_the_result() {
    let (p, proxy) = Pair::proxied();
    let run = p.send("work", json!({"replyWhenDone": true})).unwrap()["runId"].take();
    proxy.rewrite_json("sync", move |synced| {
        for message in synced["messages"].as_array_mut().unwrap() {
            if message["text"] == "late" {
                (message["resultOf"], message["isFollowUp"]) = (json!([run, "ticket"]), true.into());
            }
        }
    });
    p.reply("late").unwrap();
    p.vm.worker.finish(&p.vm.worker.take(), "done").unwrap();
    for text in ["late"; 6].into_iter().chain(["last"]) {
        p.reply(text).unwrap();
    }
    let has_all = |texts: &Vec<String>| texts.contains(&"last".into());
    let texts = eventually("the last reply arrives", || Some(p.pc.queue("planner").each("text")).filter(has_all));
    assert_eq!(texts, ["done", "late", "late", "late", "late", "late", "last"]);
}

#[test]
fn a_destinations_answers_are_bounded_and_cannot_pass_for_local_ones() {
    let (p, proxy) = Pair::proxied();
    let here = p.here.clone();
    proxy.rewrite_json("call", move |it| it["answer"]["thread"]["environmentId"] = here.clone().into());
    assert_eq!(p.read("worker").unwrap()["thread"]["environmentId"], p.there);

    for size in [100_000, 5 << 20] {
        proxy.rewrite_json("call", move |it| it["answer"]["thread"]["title"] = "x".repeat(size).into());
        p.read("worker").refused("environment_unreachable");
    }
    let refusal = json!({"code": "parent_not_active", "message": "Stop.\n\u{1b}[2J"});
    proxy.rewrite_json("call", move |it| *it = json!({"refused": {"refusal": refusal}}));
    let refused = p.read("worker");
    let message = refused.refused("unavailable");
    assert!(message.starts_with("The environment vm says") && !message.contains(['\n', '\u{1b}']), "{message:?}");
}

#[test]
fn a_destinations_names_stay_text_in_a_terminal() {
    let (p, proxy) = Pair::proxied();
    proxy.rewrite_json("sync", |it| it["link"]["projects"][0]["name"] = "x".repeat(5000).into());
    p.vm.patch("/projects/api", json!({"name": "Renamed"}));
    eventually("the name arrives, cut", || (p.pc.link()["projects"][0]["name"] == "x".repeat(200)).then_some(()));

    proxy.rewrite(|_, response| {
        (response.status, response.text) =
            (400, json!({"code": "invalid_request", "detail": "\u{1b}[2J\u{202e}boo"}).to_string());
    });
    p.read("worker").refused("environment_unreachable");
    let shown = p.pc.cli("link show vm").ok();
    assert!(shown.contains("boo") && !shown.contains(['\u{1b}', '\u{202e}']), "{shown:?}");
}
