//! Archiving a thread, with what its host keeps.

use super::workspaces;
use crate::kernel::{Result, WriteTx, admin::lifecycle, audit::By, context::threads::OpenThread};

/// Ends the thread's grants and its work, and has its workspace removed if nothing in it would be lost.
pub(crate) fn archive(tx: &mut WriteTx, thread: &mut OpenThread, by: &By, why: &str) -> Result<()> {
    lifecycle::archive(tx, thread, by, why)?;
    workspaces::schedule_settling(tx, thread)
}
