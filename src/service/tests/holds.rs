//! Every reason holds until it is lifted, and every result that is held back arrives once nothing holds it.

use super::{flow::wire, *};
use crate::kernel::{User, context::preconditions::IfMatch, mailbox::results};

fn reasons(rig: &Rig, thread: &str) -> Value {
    json!(Vec::from_iter(rig.queue(thread).into_iter().map(|item| item.held_reasons)))
}

async fn release(rig: &Rig, thread: &str) -> Value {
    let run = rig.queue(thread).into_iter().find(|item| item.held_reason.is_some()).unwrap().run_id;
    json!(rig.service.release(parsed(thread), run.to_string()).await.unwrap())
}

/// The worker's question is the managed planner's active run, and the aide has steered it.
async fn steer_answer(near: &Rig, far: &Rig, worker: &ThreadCredential) -> Value {
    far.inbox(worker).await.unwrap();
    let asked = far.call(worker, "handoff_ask", json!({"message": "which?"}), None).await.unwrap();
    if near.service.environment != far.service.environment {
        wire::sync(near, far).await;
    }
    let steer = json!({"threadId": "planner", "message": "my words", "mode": "steer"});
    near.call(&near.thread("aide", "hq").await, "send", steer, None).await.unwrap();
    near.end_run("planner", "my words").await;
    json!({"questionRunId": asked["questionRunId"]})
}

#[tokio::test]
async fn a_release_lifts_one_reason_and_names_the_rest() {
    let rig = Rig::new(1).await;
    let (planner, worker) = (rig.managed("planner", "hq").await, rig.thread("worker", "api").await);
    rig.grant("planner", "api").await.unwrap();
    rig.send(&planner, "worker", "task", None).await.unwrap();
    let question = steer_answer(&rig, &rig, &worker).await;
    let answer = async || rig.call(&worker, "handoff_ask", question.clone(), None).await.unwrap()["answer"].take();
    assert_eq!(reasons(&rig, "worker"), json!([["loop_limit", "steered"]]));

    let effect = release(&rig, "worker").await;
    assert_eq!((&effect["released"], &effect["heldReasons"]), (&json!(0), &json!(["steered"])));
    rig.service.continue_thread(parsed("worker")).await.unwrap();
    assert_eq!(answer().await, Value::Null);
    assert_eq!(release(&rig, "worker").await["released"], 1);
    assert_eq!(answer().await, "my words");
}

/// The near planner, which is managed, holds a grant to the far `api`.
async fn linked() -> (Rig, Rig, Agent, ThreadCredential, String) {
    let (near, far) = (Rig::new(10).await, Rig::new(10).await);
    let (planner, worker) = (near.managed("planner", "hq").await, far.thread("worker", "api").await);
    far.admit(&near).await;
    let grant = near.grant_remote("planner", &far).await;
    (near, far, planner, worker, grant)
}

#[tokio::test]
async fn across_a_link_a_steered_answer_waits_for_a_release_or_a_cancel() {
    for is_released in [true, false] {
        let (near, far, planner, worker, _) = linked().await;
        wire::forward(&near, &far, &planner, "send", json!({"threadId": "worker", "message": "task"})).await.unwrap();
        let question = steer_answer(&near, &far, &worker).await;
        let look = async || {
            wire::sync(&near, &far).await;
            far.call(&worker, "handoff_ask", question.clone(), None).await.unwrap()
        };
        let held = look().await;
        assert_eq!(
            (&held["heldReason"], &held["answer"], &held["note"]),
            (&json!("steered"), &json!(null), &json!(null))
        );
        if is_released {
            release(&near, "planner").await;
            assert_eq!(look().await["answer"], "my words");
        } else {
            near.service.clear_queue(parsed("planner")).await.unwrap();
            assert!(look().await["note"].as_str().unwrap().starts_with("No answer will come"));
        }
    }
}

#[tokio::test]
async fn a_follow_up_is_held_after_a_neighbours_steer_and_not_after_the_users() {
    for by_neighbour in [true, false] {
        let rig = Rig::new(10).await;
        let (planner, _worker) = (rig.thread("planner", "hq").await, rig.managed("worker", "api").await);
        rig.grant("planner", "api").await.unwrap();
        let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
        let run = rig.call(&planner, "send", task, None).await.unwrap()["runId"].take();
        if by_neighbour {
            let steer = json!({"threadId": "worker", "message": "mine", "mode": "steer"});
            rig.call(&rig.thread("mate", "api").await, "send", steer, None).await.unwrap();
        } else {
            let steer = |tx: &mut WriteTx, user: &User| {
                let permit = crate::kernel::access::permit_user_steer(tx, user, &parsed("worker"));
                crate::kernel::mailbox::admit(tx, permit, crate::kernel::mailbox::Content::new("no"))
            };
            rig.service.change(steer).await.unwrap();
        }
        rig.end_run("worker", "done").await;
        if by_neighbour {
            release(&rig, "planner").await;
        }
        let id = parsed(&run);
        rig.host("worker", move |tx, thread| results::send_follow_up(tx, thread, &id, "later")).await;
        let waited = rig.call(&planner, "wait", json!({"threadId": "worker", "runId": run}), None).await.unwrap();
        let (held, result) =
            if by_neighbour { (json!(["steered"]), "done") } else { (json!([]), "done\n\nFollow-up: later") };
        assert_eq!((reasons(&rig, "planner"), &waited["result"]), (json!([[], held]), &json!(result)));
    }
}

#[tokio::test]
async fn a_run_that_is_put_back_leaves_its_threads_status_as_it_was() {
    let rig = Rig::new(10).await;
    let (planner, _worker) = (rig.thread("planner", "hq").await, rig.managed("worker", "hq").await);
    rig.send(&planner, "worker", "one", None).await.unwrap();
    rig.end_run("worker", "done").await;
    rig.send(&planner, "worker", "two", None).await.unwrap();
    rig.host("worker", |tx, thread| {
        thread.observe_modes(Modes::BROADEST);
        runs::put_back(tx, thread)
    })
    .await;
    assert_eq!(reasons(&rig, "worker"), json!([["mode_ceiling"]]));
    assert_eq!(rig.service.thread(&parsed("worker")).unwrap().status, "completed");
}

/// A result has ended while its grant did not list `wait`.
async fn withheld() -> (Rig, String) {
    let rig = Rig::new(10).await;
    let (planner, worker) = (rig.thread("planner", "hq").await, rig.thread("worker", "api").await);
    let grant = rig.grant("planner", "api").await.unwrap();
    let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
    rig.call(&planner, "send", task, None).await.unwrap();
    rig.service
        .narrow_grant(parsed(&grant), parsed(json!({"operations": ["send"]})), IfMatch::default())
        .await
        .unwrap();
    rig.finish(&worker, "the result").await;
    assert_eq!((rig.attention().await, rig.queue("planner").len()), (vec!["result_withheld"], 0));
    (rig, grant)
}

#[tokio::test]
async fn a_withheld_result_comes_once_under_any_grant_that_lets_its_sender_wait() {
    let (rig, grant) = withheld().await;
    rig.grant("planner", "api").await.unwrap();
    let wider = parsed(json!({"operations": ["send", "wait"]}));
    rig.service.edit_grant(parsed(&grant), wider, IfMatch::default()).await.unwrap();
    assert_eq!(Vec::from_iter(rig.queue("planner").into_iter().map(|item| item.text)), ["the result"]);
    assert_eq!(rig.attention().await, [""; 0]);
}

#[tokio::test]
async fn a_withheld_result_goes_with_its_grant_its_sender_or_its_worker() {
    for end in ["grant", "planner", "worker"] {
        let (rig, grant) = withheld().await;
        match end {
            "grant" => drop(rig.service.revoke_grant(parsed(&grant), false).await.unwrap()),
            thread => rig.service.delete_thread(parsed(thread), IfMatch::default()).await.unwrap(),
        }
        assert_eq!(rig.attention().await, [""; 0], "{end}");
    }
}

#[tokio::test]
async fn a_result_that_crossed_a_link_too_late_waits_for_a_grant_or_a_revoke() {
    for is_revoked in [true, false] {
        let (near, far, planner, worker, grant) = linked().await;
        let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
        wire::forward(&near, &far, &planner, "send", task).await.unwrap();
        far.finish(&worker, "the result").await;
        near.service
            .narrow_grant(parsed(&grant), parsed(json!({"expiresAt": moment(5)})), IfMatch::default())
            .await
            .unwrap();
        near.pass(5);
        wire::sync(&near, &far).await;
        assert_eq!(near.attention().await, ["grant_expired"]);
        if is_revoked {
            near.service.revoke_grant(parsed(&grant), false).await.unwrap();
        }
        near.grant_remote("planner", &far).await;
        let has_run = near.service.thread(&parsed("planner")).unwrap().active_run_id.is_some();
        assert_eq!((near.attention().await.len(), has_run), (0, !is_revoked));
    }
}

#[tokio::test]
async fn a_result_is_logged_under_the_grant_of_its_task() {
    let rig = Rig::new(10).await;
    let (planner, worker) = (rig.thread("planner", "hq").await, rig.thread("worker", "api").await);
    let (_older, newer) = (rig.grant("planner", "api").await, rig.grant("planner", "api").await.unwrap());
    let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
    rig.call(&planner, "send", task, Some(&newer)).await.unwrap();
    rig.finish(&worker, "done").await;
    assert_eq!(rig.inbox(&planner).await.unwrap()["grantId"], newer);
}
