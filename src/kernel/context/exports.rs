//! The way from a tool to the tasks that run git on workspaces.

use std::{
    fs::File,
    sync::{Arc, OnceLock},
};

use quick_cache::sync::Cache;
use tokio::sync::{mpsc, oneshot};

use super::refusal::Result;
use crate::model::{ProjectId, ThreadId};

/// How many diffs are kept for their later pages.
const DIFFS_KEPT: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Export {
    Diff,
    Bundle,
}

pub(crate) struct ExportRequest {
    pub project: ProjectId,
    pub thread: ThreadId,
    pub what: Export,
    /// The file has no name, and is at its start.
    pub reply: oneshot::Sender<Result<File>>,
}

pub(crate) struct Exports {
    /// Set once those tasks run.
    pub requests: OnceLock<mpsc::Sender<ExportRequest>>,
    /// The last diff of each of a few threads, so that its pages fit together.
    pub diffs: Cache<ThreadId, Arc<str>>,
}

impl Default for Exports {
    fn default() -> Self {
        Self { requests: OnceLock::new(), diffs: Cache::new(DIFFS_KEPT) }
    }
}
