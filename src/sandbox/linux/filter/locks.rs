//! The lock files through which an agent's git replaces `HEAD` or the index.
//!
//! Only a lock file that this filter made can be written, removed or renamed through it. So the user's git never renames
//! what an agent wrote, and nothing is written to a file once it has been checked and renamed.

use std::{collections::HashMap, fs::File, io, sync::Arc, time::SystemTime};

use crate::sandbox::stamp::FileId;

/// git reads no more of `HEAD` than this to decide that a folder is a git folder.
pub(super) const MAX_HEAD_BYTES: u64 = 255;

pub(super) struct Lock {
    /// Keeps its number from going to another file.
    pub file: Arc<File>,
    /// By the file system's clock.
    pub made: SystemTime,
    /// Whether it has passed its check since it was last written.
    pub has_passed: bool,
    /// The git that made it, if that may change files and then drop it unwritten.
    pub may_be_abandoned_by: Option<u32>,
}

#[derive(Default)]
pub(super) struct Locks(HashMap<FileId, Lock>);

impl Locks {
    pub fn add(&mut self, file: &Arc<File>, may_be_abandoned_by: Option<u32>) -> io::Result<()> {
        let found = file.metadata()?;
        self.0.insert(
            FileId::new(&found),
            Lock { file: Arc::clone(file), made: found.modified()?, has_passed: false, may_be_abandoned_by },
        );
        Ok(())
    }

    pub fn get(&mut self, id: FileId) -> io::Result<&mut Lock> {
        self.0.get_mut(&id).ok_or_else(|| rustix::io::Errno::PERM.into())
    }

    pub fn remove(&mut self, id: FileId) {
        self.0.remove(&id);
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.0.values().map(|lock| &*lock.file)
    }
}

/// Whether git would take `content` for a `HEAD`. With a bad one it would look for a repository in the tree.
pub(super) fn is_head(content: &[u8], hash_bytes: usize) -> bool {
    let content = content.trim_ascii_end();
    content.starts_with(b"ref: refs/") || content.len() == 2 * hash_bytes && content.iter().all(u8::is_ascii_hexdigit)
}
