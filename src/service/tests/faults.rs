//! Nothing that was acknowledged is lost, whichever operation of the disk fails.

use super::{disk::Fault, *};
use crate::kernel::context::preconditions::IfMatch;

pub async fn handoff() -> (Rig, ThreadCredential, String) {
    let rig = Rig::new(100).await;
    let planner = rig.thread("planner", "hq").await;
    rig.thread("worker", "api").await;
    let grant = rig.grant("planner", "api").await.unwrap();
    (rig, planner, grant)
}

pub async fn read(rig: &Rig, caller: &ThreadCredential, grant: &str) -> &'static str {
    code(&rig.call(caller, "read", json!({"threadId": "worker"}), Some(grant)).await)
}

fn acknowledged<T>(answer: Result<T>) -> Option<T> {
    assert!(["allowed", "unavailable"].contains(&code(&answer)), "{}", code(&answer));
    answer.ok()
}

/// Grants, sends and revokes while `operations` fail, then cuts the power. It says whether any operation did fail.
async fn survives(fault: Fault, operations: std::ops::Range<i64>) -> bool {
    let case = format!("{fault:?} {operations:?}");
    let (rig, planner, old) = handoff().await;
    let luck = operations.start.unsigned_abs().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    rig.disk.fail(fault, operations);
    let granted = acknowledged(rig.grant("planner", "api").await);
    // Long enough for the file to grow.
    let text = "x".repeat(100_000);
    let sent = acknowledged(rig.send(&planner, "worker", &text, Some(&old)).await);
    let revoked = acknowledged(rig.service.revoke_grant(parsed(&old), false).await);
    assert_ne!(read(&rig, &planner, &old).await, "allowed", "{case}");
    let failed = rig.disk.mend() > 0;
    assert!(failed || (granted.is_some() && sent.is_some() && revoked.is_some()), "{case}");

    let rig = rig.restart(Some(luck)).await;
    if let Some(grant) = granted {
        assert_eq!(read(&rig, &planner, &grant).await, "allowed", "{case}");
    }
    if revoked.is_some() {
        assert_eq!(read(&rig, &planner, &old).await, "grant_revoked", "{case}");
    }
    // A send that failed may be there too, but only whole.
    let queue = rig.queue("worker");
    assert!(queue.len() >= usize::from(sent.is_some()) && queue.iter().all(|item| item.text == text), "{case}");
    assert_eq!(rig.service.thread(&parsed("worker")).unwrap().queued_count as usize, queue.len(), "{case}");
    rig.verify_audit().await;
    rig.service.close().await;
    failed
}

/// Fails each operation in turn: once, and from then on.
async fn sweep(fault: Fault) {
    let stride = if fault == Fault::Sync { 1 } else { size("HALLPASS_TEST_FAULT_STRIDE", 5) };
    let mut first = 0;
    while survives(fault, first..first + 1).await && survives(fault, first..i64::MAX).await {
        first += i64::from(stride);
    }
    assert!(first >= 6, "three commits met only {first} operations");
    println!("{fault:?} failed at {} places", first / i64::from(stride));
}

#[tokio::test]
async fn a_torn_write_loses_nothing() {
    sweep(Fault::Write).await;
}

#[tokio::test]
async fn a_failed_sync_loses_nothing() {
    sweep(Fault::Sync).await;
}

#[tokio::test]
async fn a_full_disk_loses_nothing() {
    sweep(Fault::Full).await;
}

/// A grant whose revocation the disk would not take. The disk works again, and the database has been opened anew.
async fn unstored(fault: Fault) -> (Rig, ThreadCredential, String) {
    let (rig, planner, grant) = handoff().await;
    rig.send(&planner, "worker", "queued", None).await.unwrap();
    fail_to_store(&rig, fault, rig.service.revoke_grant(parsed(&grant), true)).await;
    (rig, planner, grant)
}

pub async fn fail_to_store<T>(rig: &Rig, fault: Fault, revoke: impl Future<Output = Result<T>>) {
    rig.disk.fail(fault, 0..i64::MAX);
    let refusal = revoke.await.map(drop).unwrap_err();
    assert!(refusal.code.as_str() == "unavailable" && refusal.message.contains("NOT stored"), "{refusal}");
    rig.disk.mend();
    rig.service.write(|_| Ok(())).await.unwrap();
}

#[tokio::test]
async fn a_grant_whose_revocation_is_not_stored_is_refused_meanwhile() {
    let (rig, planner, grant) = unstored(Fault::Full).await;
    assert_eq!(read(&rig, &planner, &grant).await, "grant_revoked");
    assert_eq!(code(&rig.send(&planner, "worker", "task", None).await), "grant_revoked");
    let wider = parsed(json!({"maxRuntimeMode": "auto"}));
    assert_eq!(code(&rig.service.edit_grant(parsed(&grant), wider, IfMatch::default()).await), "conflict");
}

#[tokio::test]
async fn a_revocation_that_a_full_disk_refused_outlasts_a_crash() {
    let (rig, planner, grant) = unstored(Fault::Full).await;
    let files = |rig: &Rig| std::fs::read_dir(rig.service.folder.path()).unwrap().count();
    rig.disk.fail(Fault::Full, 0..i64::MAX);
    let rig = rig.restart(Some(0)).await;
    assert_eq!((read(&rig, &planner, &grant).await, rig.queue("worker").len()), ("grant_revoked", 0));
    assert_eq!(rig.service.grant(&parsed(&grant)).unwrap().state.as_str(), "revoked");

    let with_note = files(&rig);
    rig.service.store_revocations().await;
    assert_eq!(files(&rig), with_note - 1);
}

#[tokio::test]
async fn a_revocation_that_failed_is_stored_when_the_server_stops() {
    let (rig, planner, grant) = unstored(Fault::Write).await;
    let rig = rig.restart(None).await;
    assert_eq!((read(&rig, &planner, &grant).await, rig.queue("worker").len()), ("grant_revoked", 0));
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_failed_is_stored_once_the_disk_works() {
    let (rig, _, grant) = unstored(Fault::Full).await;
    let state = || rig.service.grant(&parsed(&grant)).unwrap().state.as_str();
    assert_eq!(state(), "active");
    tokio::spawn(rig.service.clone().run_maintenance());
    // The paused clock does not wait for the writer's thread, so no number of its seconds is sure to be enough.
    let start = std::time::Instant::now();
    while state() != "revoked" {
        assert!(start.elapsed().as_secs() < 30, "the revocation was not tried again");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        rig.service.write(|_| Ok(())).await.unwrap();
    }
}
