//! The bounds on work that a thread causes for itself.

use super::*;
use crate::kernel::context::preconditions::IfMatch;

/// An external planner that may start threads in `api`.
async fn starter(loop_limit: u32) -> (Rig, ThreadCredential) {
    let rig = Rig::configured(loop_limit, "[agents]\nmax_working = 100").await;
    let planner = rig.thread("planner", "hq").await;
    rig.managed("worker", "api").await;
    let operations = ["send", "wait", "reply", "start"];
    let new = json!({"sourceThreadId": "planner", "targetProjectIds": ["api"], "operations": operations});
    rig.service.create_grant(parsed(new)).await.unwrap();
    (rig, planner)
}

async fn start(rig: &Rig, caller: &ThreadCredential) -> Result<String> {
    let arguments = json!({"projectId": "api", "message": "task", "worktree": false, "replyWhenDone": false});
    Ok(parsed(&rig.call(caller, "start", arguments, None).await?["threadId"]))
}

#[tokio::test]
async fn starts_and_requests_for_results_stop_at_ten_times_the_loop_limit_until_the_user_continues() {
    let (rig, planner) = starter(1).await;
    let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
    let ask = async || rig.call(&planner, "send", task.clone(), None).await;
    for _ in 0..5 {
        assert!(!rig.attention().await.contains(&"work_limit"));
        start(&rig, &planner).await.unwrap();
        ask().await.unwrap();
    }
    assert_eq!([code(&start(&rig, &planner).await), code(&ask().await)], ["limit_reached"; 2]);
    assert!(rig.attention().await.contains(&"work_limit"));
    rig.send(&planner, "worker", "no result", None).await.unwrap();

    rig.service.continue_thread(parsed("planner")).await.unwrap();
    assert!(!rig.attention().await.contains(&"work_limit"));
    ask().await.unwrap();
}

#[tokio::test]
async fn an_idle_started_thread_does_not_become_the_twenty_first_by_a_task_or_a_result() {
    let (rig, planner) = starter(10).await;
    let idle = start(&rig, &planner).await.unwrap();
    let task = json!({"threadId": "worker", "message": "task", "replyWhenDone": true});
    rig.call(&rig.agent_of(&idle), "send", task, None).await.unwrap();
    rig.end_run(&idle, "done").await;
    let mut open = Vec::new();
    for _ in 0..20 {
        open.push(start(&rig, &planner).await.unwrap());
    }
    assert_eq!(code(&rig.send(&planner, &idle, "more", None).await), "limit_reached");
    rig.send(&planner, &open[1], "it is open already", None).await.unwrap();

    let status = || rig.service.thread(&parsed(&idle)).unwrap().status;
    rig.end_run("worker", "the result").await;
    assert_eq!(status(), "queued");
    rig.end_run(&open[0], "done").await;
    assert_eq!(status(), "starting");
}

#[tokio::test]
async fn threads_that_a_grants_run_starts_count_against_that_grant() {
    let (rig, planner) = starter(10).await;
    rig.send(&planner, "worker", "start helpers", None).await.unwrap();
    let worker = rig.agent_of("worker");
    for _ in 0..10 {
        start(&rig, &planner).await.unwrap();
        start(&rig, &worker).await.unwrap();
    }
    assert_eq!([code(&start(&rig, &planner).await), code(&start(&rig, &worker).await)], ["limit_reached"; 2]);
    rig.end_run("worker", "done").await;
    start(&rig, &worker).await.unwrap();
}

#[tokio::test]
async fn a_rename_takes_no_title_that_is_in_use() {
    let (rig, _) = starter(10).await;
    rig.thread("aide", "hq").await;
    let rename = |title| rig.service.change_thread(parsed("aide"), parsed(json!({"title": title})), IfMatch::default());
    assert_eq!(
        [code(&rename(" Planner").await), code(&rename("AIDE").await), code(&rename("worker").await)],
        ["conflict", "allowed", "allowed"]
    );
}
