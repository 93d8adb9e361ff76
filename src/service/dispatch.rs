//! Applies the consequences of what a transaction did, in that same transaction. A module that needs a later one to
//! act emits a `DomainEvent`, and only this file knows who handles it.

use super::{
    Result, WriteTx, context::DomainEvent, hosts::schedule, links::outbound, mailbox::results, requests::approvals,
};

/// Handles events until none is left. Call it only when every changed thread is saved.
pub(super) fn run(tx: &mut WriteTx) -> Result<()> {
    // Slots are filled after everything that may free one or want one.
    while run_without_starting(tx)? {
        schedule::fill_slots(tx)?;
    }
    Ok(())
}

/// As `run`, but it starts no managed run. Says whether one may be able to start.
pub(super) fn run_without_starting(tx: &mut WriteTx) -> Result<bool> {
    let mut slots_changed = false;
    while let Some(event) = tx.next_event() {
        match event {
            DomainEvent::ThreadChanged(thread) => schedule::thread_changed(tx, &thread)?,
            DomainEvent::GrantChanged(grant) => outbound::grant_changed(tx, &grant, false)?,
            DomainEvent::RunEnded(thread, run) => {
                if run.started_at.is_some() {
                    schedule::free_slot(tx, &thread)?;
                    approvals::lapse(tx, &thread, &run)?;
                }
                results::send_all(tx, &thread, &run)?;
            }
            DomainEvent::SlotsChanged => slots_changed = true,
        }
    }
    Ok(slots_changed)
}
