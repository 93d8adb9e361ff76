//! Finding hand-offs by status, and threads by name, as they change.

use crate::*;

#[test]
fn a_hand_off_is_found_by_its_status_from_the_queue_to_its_end() {
    let w = World::new();
    w.grant_with(&w.planner, &["api"], json!({"operations": EVERY_OPERATION}));
    let sent = [(); 7].map(|()| w.planner.send(&w.worker, "work").unwrap());
    assert_eq!(w.assert_handoffs_are_found_by_status(), ["queued"; 7]);
    for status in ["completed", "failed", "completed", "completed"] {
        let run = w.worker.take();
        w.worker.call("thread_finish", json!({"runId": run["runId"], "result": "so", "status": status})).unwrap();
    }
    w.worker.take();
    w.planner.cancel(&sent[6]).unwrap();
    let statuses = ["cancelled", "queued", "running", "completed", "completed", "failed", "completed"];
    assert_eq!(w.assert_handoffs_are_found_by_status(), statuses);
    w.post("/threads/worker/interrupt", Value::Null);
    assert_eq!(w.assert_handoffs_are_found_by_status()[2], "interrupted");

    w.delete("/threads/worker");
    w.assert_handoffs_are_found_by_status();
    w.delete("/threads/planner");
    assert_eq!(w.assert_handoffs_are_found_by_status(), NOTHING);
}

#[test]
fn a_hand_off_that_ends_after_its_sender_was_deleted_is_found_by_its_last_status() {
    let w = World::new();
    w.peer.send(&w.worker, "work").unwrap();
    let run = w.worker.take();
    w.delete("/threads/peer");
    w.worker.finish(&run, "done").unwrap();
    assert_eq!(w.assert_handoffs_are_found_by_status(), ["completed"]);
}

#[test]
fn a_hand_off_is_found_by_either_project_even_after_its_sender_was_deleted() {
    let (w, _) = granted();
    w.planner.send(&w.worker, "work").unwrap();
    w.worker.drain();
    let counts = || ["hq", "api", "web"].map(|id| w.items(&format!("/handoffs?projectId={id}")).list().len());
    assert_eq!(counts(), [1, 1, 0]);
    w.delete("/threads/planner");
    assert_eq!(counts(), [1, 1, 0]);
}

#[test]
fn a_thread_is_found_by_its_id_and_by_the_title_that_it_has_now() {
    let w = World::new();
    assert_eq!(w.threads_named("WORKER"), ["worker"]);
    for thread in ["worker", "aide"] {
        w.change(thread, json!({"title": "Größe ändern"}));
    }
    assert_eq!(w.threads_named(" GRÖßE ÄNDERN "), ["aide", "worker"]);
    assert_eq!(w.threads_named("Größe"), NOTHING);
    assert_eq!(w.threads_named("Worker"), ["worker"]);
    assert_eq!(w.cli("thread show 'api/größe ändern' --json").json()["id"], "worker");

    w.change("worker", json!({"title": "worker"}));
    assert_eq!(w.threads_named("Größe ändern"), ["aide"]);
    w.delete("/threads/aide");
    assert_eq!([w.threads_named("Größe ändern"), w.threads_named("aide")], [NOTHING; 2]);
}
