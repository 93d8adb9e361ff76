//! Which managed threads are at work, and which wait for a working slot.

use crate::{
    kernel::store::Table,
    model::{ThreadId, Timestamp},
};

/// The managed threads that need a worker. The flag says that the agent holds no working slot.
pub(crate) static WORKING: Table<ThreadId, (ThreadId, bool)> = Table::outside_kernel("working");
/// Idle managed threads that have a run to start, and since when.
pub(crate) static BACKLOG: Table<ThreadId, (Timestamp, ThreadId)> = Table::outside_kernel("backlog");
