//! What depends on the time, with a clock that moves only when told.

use super::{
    faults::{handoff, read},
    *,
};
use crate::kernel::context::{preconditions::IfMatch, threads};

#[tokio::test]
async fn a_grant_that_was_seen_to_expire_stays_expired_when_the_clock_goes_back() {
    let (rig, planner, grant) = handoff().await;
    let end = parsed(json!({"expiresAt": moment(7200)}));
    rig.service.narrow_grant(parsed(&grant), end, IfMatch::default()).await.unwrap();
    rig.pass(3 * 3600);
    assert_eq!(rig.service.grant(&parsed(&grant)).unwrap().state.as_str(), "expired");
    rig.pass(-3 * 3600);
    assert_eq!(read(&rig, &planner, &grant).await, "grant_expired");
    let rig = rig.restart(None).await;
    assert_eq!(read(&rig, &planner, &grant).await, "grant_expired");
}

#[tokio::test]
async fn a_started_thread_starts_none_and_is_archived_after_an_idle_week() {
    let (rig, planner, _) = handoff().await;
    let change = parsed(json!({"path": std::path::absolute("/hq").unwrap(), "confine": false, "agents": ["claude"]}));
    rig.service.change_project(parsed("hq"), change, IfMatch::default()).await.unwrap();
    let start = json!({"projectId": "hq", "message": "task"});
    let started = rig.call(&planner, "handoff_start", start, None).await.unwrap();
    let query = parsed(json!({"caller": started["threadId"], "operation": "start", "target": "hq"}));
    assert_eq!(json!(rig.service.explain(&query).unwrap())["code"], "capability_denied");

    let archived_after = async |days: i64| {
        rig.pass(days * 24 * 3600);
        rig.service.clean_up().await.unwrap();
        rig.service.read(|tx| threads::find(tx, &parsed(&started["threadId"]))).unwrap().archived
    };
    assert!(!archived_after(8).await, "it was still at work");
    rig.call(&planner, "handoff_cancel", started.clone(), None).await.unwrap();
    assert!(!archived_after(730).await && !archived_after(-730).await, "the clock was wrong for one start");
    assert_eq!((archived_after(6).await, archived_after(1).await), (false, true));
}
