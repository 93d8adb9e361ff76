//! What is no longer needed leaves the database.

use super::*;
use crate::kernel::context::{CHUNK, preconditions::IfMatch};

/// The tables that have a row which holds `text`.
fn holding(rig: &Rig, text: &str) -> Vec<String> {
    rig.service.store.snapshot().unwrap().tables_holding(text)
}

#[tokio::test]
async fn deleting_a_thread_frees_its_messages() {
    let rig = Rig::new(100).await;
    let (planner, worker) = (rig.thread("planner", "hq").await, rig.thread("worker", "api").await);
    rig.grant("planner", "api").await.unwrap();
    rig.send(&planner, "worker", "doomed task", None).await.unwrap();
    rig.finish(&worker, "doomed answer").await;
    rig.service.say(parsed("planner"), parsed(json!({"text": "kept"}))).await.unwrap();
    // More than one request frees.
    let say = |_| rig.service.say(parsed("worker"), parsed(json!({"text": "doomed"})));
    futures_util::future::try_join_all((0..=CHUNK).map(say)).await.unwrap();
    assert_eq!(holding(&rig, "doomed"), ["texts"]);

    rig.service.delete_thread(parsed("worker"), IfMatch::default()).await.unwrap();
    assert_eq!((holding(&rig, "doomed"), holding(&rig, "kept")), (vec![], vec!["texts".to_owned()]));
    assert_eq!(holding(&rig, "worker"), ["audit", "deleted_threads", "handoffs", "handoffs_by_sender", "messaged"]);
    rig.service.delete_thread(parsed("planner"), IfMatch::default()).await.unwrap();
    assert!(holding(&rig, "planner").iter().all(|table| !table.starts_with("handoff")));
    rig.service.close().await;
}

#[tokio::test]
async fn a_retry_key_is_kept_for_thirty_days() {
    let rig = Rig::new(100).await;
    let planner = rig.thread("planner", "hq").await;
    rig.thread("aide", "hq").await;
    let arguments = json!({"threadId": "aide", "message": "task", "clientRequestId": "the-key"});
    let first = rig.call(&planner, "send", arguments.clone(), None).await.unwrap();
    // A clock that is two years fast for one start ages nothing.
    for days in [0, 730, -730, 30] {
        rig.pass(days * 24 * 3600);
        rig.service.clean_up().await.unwrap();
    }
    assert_eq!(rig.call(&planner, "send", arguments.clone(), None).await.unwrap(), first);
    assert_eq!(holding(&rig, "the-key"), ["retries", "retry_ages"]);

    rig.pass(1);
    rig.service.clean_up().await.unwrap();
    assert_eq!(holding(&rig, "the-key"), [""; 0]);
    assert_ne!(rig.call(&planner, "send", arguments, None).await.unwrap()["runId"], first["runId"]);
    rig.service.close().await;
}
