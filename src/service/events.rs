//! What the hosts and the user's requests do about the kernel's events.

use super::{
    hosts::schedule,
    requests::{approvals, grant_requests},
};
use crate::{
    kernel::{
        Result, Server, WriteTx,
        context::{DomainEvent, Hosts},
    },
    service::requests::allowed_commands,
};

pub(super) const HOSTS: Hosts =
    Hosts { on_event, fill_slots: schedule::fill_slots, pending_action: approvals::pending_action };

fn on_event(tx: &mut WriteTx, server: Server, event: &DomainEvent) -> Result<()> {
    match event {
        DomainEvent::ThreadChanged(thread) => schedule::thread_changed(tx, server, thread),
        DomainEvent::ThreadArchived(thread) => grant_requests::withdraw_all(tx, thread),
        DomainEvent::RunEnded(thread, run) if run.started_at().is_some() => {
            allowed_commands::forget_run(tx, thread)?;
            approvals::lapse(tx, thread, run)
        }
        _ => Ok(()),
    }
}
