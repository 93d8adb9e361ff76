//! Rotating and retiring a key, whichever operation of the disk fails and whatever a power cut then keeps.

use super::{
    disk::Fault,
    faults::{handoff, read},
    *,
};
use crate::kernel::{
    audit::search::AuditFilter,
    store::{KeyFile, tables::KeyState},
};

/// It says whether any operation did fail.
async fn survives(fault: Fault, operations: std::ops::Range<i64>) -> bool {
    let case = format!("{fault:?} {operations:?}");
    let (rig, planner, old) = handoff().await;
    let luck = operations.start.unsigned_abs().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    rig.disk.fail(fault, operations);
    // A user who is told that it failed tries again.
    let rotated = rig.service.rotate_key().await.is_ok() || rig.service.rotate_key().await.is_ok();
    let retired = rig.service.retire_key(1).await.is_ok();
    let failed = rig.disk.mend() > 0;
    assert!(failed || (rotated && retired), "{case}");

    let rig = rig.restart(Some(luck)).await;
    rig.service.clean_up().await.unwrap();
    let keys = rig.service.list_keys().unwrap();
    let (last, earlier) = keys.split_last().unwrap();
    assert!(last.state == KeyState::Active && earlier.iter().all(|key| key.state != KeyState::Active), "{case}");
    // What was acknowledged is there, and what was not is there whole or not at all.
    let ended = keys[0].state == KeyState::Retired;
    assert!((!rotated || keys.len() > 1) && (!retired || ended), "{case}");
    assert_eq!(read(&rig, &planner, &old).await, if ended { "grant_revoked" } else { "allowed" }, "{case}");
    assert_eq!(rig.service.folder.key_path(KeyFile::Root(1)).exists(), !ended, "{case}");
    let filter = AuditFilter { kind: Some("key".into()), ..AuditFilter::default() };
    let logged = rig.service.list_audit(filter, Paging::default()).await.unwrap().items.len();
    assert_eq!(logged, earlier.len() + usize::from(ended), "{case}");
    assert_eq!(read(&rig, &planner, &rig.grant("planner", "api").await.unwrap()).await, "allowed", "{case}");
    rig.service.close().await;
    failed
}

#[tokio::test]
async fn rotating_and_retiring_survive_a_power_cut_at_any_step() {
    let every = std::env::var_os("HALLPASS_TEST_EVERY_FAULT").is_some();
    for fault in [Fault::Sync, Fault::Write] {
        let mut first = 0;
        while survives(fault, first..first + 1).await && survives(fault, first..i64::MAX).await {
            first += if every || fault == Fault::Sync { 1 } else { 5 };
        }
        assert!(first >= 4, "two commits met only {first} operations");
    }
}
