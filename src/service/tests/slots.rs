//! Who gets a working slot, at moments that a test from outside cannot choose.

use super::*;
use crate::model::{AgentEvent, Phase, WaitingFor};

/// A wait ends in memory first, and in the store with a later write.
#[tokio::test]
async fn a_slot_is_kept_for_an_agent_until_the_end_of_its_wait_is_stored() {
    let rig = Rig::configured(10, "[agents]\nmax_working = 1").await;
    let planner = rig.thread("planner", "api").await;
    let first = rig.managed("first", "api").await;
    rig.managed("unrelated", "api").await;
    rig.send(&planner, "first", "task", None).await.unwrap();
    rig.host("first", |tx, thread| runs::set_phase(tx, thread, Phase::Running)).await;
    let store = async |event| {
        let credential = first.credential.clone();
        rig.service.write(move |tx| tx.note_wait(&credential, event)).await.unwrap();
    };

    store(AgentEvent::Waits(WaitingFor::Thread)).await;
    rig.send(&planner, "unrelated", "task", None).await.unwrap();
    assert_eq!(rig.queue("unrelated").len(), 1);
    store(AgentEvent::Resumes(WaitingFor::Thread)).await;
    assert_eq!(rig.queue("unrelated").len(), 1);
    rig.end_run("first", "done").await;
    assert_eq!(rig.queue("unrelated").len(), 0);
}
