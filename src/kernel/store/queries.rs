//! All that code outside the kernel can read of the shared tables.

use std::{collections::BTreeSet, ops::Bound};

use super::{
    Error, Read,
    tables::{
        ATTACHMENTS, DELETED_PROJECTS, DELETED_THREADS, GRANT_ORDER, GRANTS, GRANTS_BY_THREAD, GrantRecord, ITEMS,
        MESSAGED, Messaged, PAUSE, PROJECTS, REACH, RUNS, Reached, SENT, Sent, THREADS, THREADS_BY_NAME,
        THREADS_BY_PROJECT,
    },
    transaction::Rows,
};
use crate::model::{Address, GrantId, Item, Project, ProjectId, Run, Thread, ThreadId, text};

type Result<T> = std::result::Result<T, Error>;

fn after<K>(key: Option<&K>) -> Bound<&K> {
    key.map_or(Bound::Unbounded, Bound::Excluded)
}

/// A method whose name begins with `need` reads a row that another row points to, so its absence is damage.
impl dyn Read + '_ {
    pub fn is_paused(&self) -> Result<bool> {
        self.has(&PAUSE, &())
    }

    pub fn projects(&self) -> Rows<'_, Project> {
        self.all(&PROJECTS)
    }

    pub fn projects_after(&self, id: Option<&ProjectId>) -> Rows<'_, Project> {
        self.range(&PROJECTS, after(id), Bound::Unbounded)
    }

    pub fn project(&self, id: &ProjectId) -> Result<Option<Project>> {
        self.get(&PROJECTS, id)
    }

    pub fn has_project(&self, id: &ProjectId) -> Result<bool> {
        self.has(&PROJECTS, id)
    }

    pub fn was_project_deleted(&self, id: &ProjectId) -> Result<bool> {
        self.has(&DELETED_PROJECTS, id)
    }

    pub fn threads(&self) -> Rows<'_, Thread> {
        self.all(&THREADS)
    }

    pub fn threads_after(&self, id: Option<&ThreadId>) -> Rows<'_, Thread> {
        self.range(&THREADS, after(id), Bound::Unbounded)
    }

    pub fn thread(&self, id: &ThreadId) -> Result<Option<Thread>> {
        self.get(&THREADS, id)
    }

    pub fn need_thread(&self, id: &ThreadId) -> Result<Thread> {
        self.need(&THREADS, id)
    }

    pub fn has_thread(&self, id: &ThreadId) -> Result<bool> {
        self.has(&THREADS, id)
    }

    pub fn was_thread_deleted(&self, id: &ThreadId) -> Result<bool> {
        self.has(&DELETED_THREADS, id)
    }

    pub fn thread_ids_in(&self, project: &ProjectId) -> Rows<'_, ThreadId> {
        self.scan(&THREADS_BY_PROJECT, project)
    }

    pub fn is_thread_in(&self, project: &ProjectId, id: &ThreadId) -> Result<bool> {
        self.has(&THREADS_BY_PROJECT, &(project.clone(), id.clone()))
    }

    /// Those whose id or title is `name`, in any case.
    pub fn thread_ids_named(&self, name: &str) -> Result<BTreeSet<ThreadId>> {
        self.scan(&THREADS_BY_NAME, &text::fold(name)).collect()
    }

    pub fn thread_ids_after(&self, project: &ProjectId, id: Option<ThreadId>) -> Rows<'_, ThreadId> {
        self.scan_from(&THREADS_BY_PROJECT, project, after(id.map(|id| (project.clone(), id)).as_ref()))
    }

    /// Oldest first.
    pub fn runs(&self, thread: &ThreadId) -> Rows<'_, Run> {
        self.scan(&RUNS, thread)
    }

    /// By thread and ordinal.
    pub fn run_at(&self, key: &(ThreadId, u64)) -> Result<Option<Run>> {
        self.get(&RUNS, key)
    }

    pub fn need_run_at(&self, key: &(ThreadId, u64)) -> Result<Run> {
        self.need(&RUNS, key)
    }

    /// Oldest first.
    pub fn items(&self, thread: &ThreadId) -> Rows<'_, Item> {
        self.scan(&ITEMS, thread)
    }

    /// By thread and position.
    pub fn item(&self, key: &(ThreadId, u64)) -> Result<Option<Item>> {
        self.get(&ITEMS, key)
    }

    pub fn need_item(&self, key: &(ThreadId, u64)) -> Result<Item> {
        self.need(&ITEMS, key)
    }

    /// By recipient and sender.
    pub fn sent(&self, key: &(ThreadId, Address)) -> Result<Option<Sent>> {
        self.get(&SENT, key)
    }

    /// The threads that were attached to `thread`, once for each message that did so.
    pub fn attachments(&self, thread: &ThreadId) -> Rows<'_, ThreadId> {
        self.scan(&ATTACHMENTS, thread)
    }

    /// Oldest first.
    pub fn grant_ids(&self) -> Rows<'_, GrantId> {
        self.all(&GRANT_ORDER)
    }

    pub fn grant_ids_of(&self, holder: &ThreadId) -> Rows<'_, GrantId> {
        self.scan(&GRANTS_BY_THREAD, holder)
    }

    pub fn grant(&self, id: &GrantId) -> Result<Option<GrantRecord>> {
        self.get(&GRANTS, id)
    }

    pub fn need_grant(&self, id: &GrantId) -> Result<GrantRecord> {
        self.need(&GRANTS, id)
    }

    /// What the thread may have a claim on.
    pub fn reach(&self, thread: &ThreadId) -> Rows<'_, Reached> {
        self.scan(&REACH, thread)
    }

    /// The threads that were messaged under the grant.
    pub fn messaged(&self, grant: &GrantId) -> Rows<'_, Messaged> {
        self.scan(&MESSAGED, grant)
    }
}
