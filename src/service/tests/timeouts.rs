//! How long a call may wait, on a paused clock.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_wait_returns_before_a_client_would_cut_it_off() {
    let rig = Rig::new(10).await;
    let (planner, _worker) = (rig.thread("planner", "hq").await, rig.thread("worker", "hq").await);
    rig.send(&planner, "worker", "task", None).await.unwrap();
    for tool in ["t3_thread_wait", "thread_inbox"] {
        for (timeout, seconds) in [(Value::Null, 25), (json!(3_600_000), 45)] {
            let start = tokio::time::Instant::now();
            let answer =
                rig.call(&planner, tool, json!({"threadId": "worker", "timeoutMs": timeout}), None).await.unwrap();
            assert!(answer["timedOut"] == true || answer.get("run") == Some(&Value::Null), "{answer}");
            assert_eq!(start.elapsed().as_secs(), seconds, "{tool}");
        }
    }
}
