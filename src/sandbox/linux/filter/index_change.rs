//! Judges a new index before it replaces the user's.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::sandbox::{
    git::{
        Repository,
        index::{Entry, Index, Kind},
    },
    mounts::{Mount, Mounts},
    stamp::FileId,
};

pub(super) enum Verdict {
    Accept,
    Refuse,
    /// Refused, after git has changed these files. They are put back, so that no checkout is left half done.
    Undo(Vec<PathBuf>),
}

/// The submodules that were guarded when the sandbox started, which may leave the index and come back.
pub(super) struct GuardedSubmodules(BTreeMap<PathBuf, Option<FileId>>);

impl GuardedSubmodules {
    pub fn new(tops: &[PathBuf]) -> Self {
        Self(tops.iter().map(|top| (top.clone(), guarded_file(top))).collect())
    }

    fn has(&self, top: &Path) -> bool {
        self.0.get(top).is_some_and(|guarded| guarded.is_some() && *guarded == guarded_file(top))
    }
}

fn guarded_file(top: &Path) -> Option<FileId> {
    FileId::at(&top.join(".git")).or_else(|| FileId::at(top))
}

pub(super) struct Change<'a> {
    pub repository: &'a Repository,
    pub mounts: &'a Mounts,
    pub submodules: &'a GuardedSubmodules,
    /// When git began it.
    pub began: SystemTime,
}

impl Change<'_> {
    pub fn judge(&self, new: &Index) -> Verdict {
        if !new.is_plain {
            return Verdict::Refuse;
        }
        let old = Index::of(self.repository);
        let (added, removed) = differences(&old.entries, &new.entries);
        let path = |entry: &Entry| self.repository.top.join(entry.path());
        let is_writable = |entry: &Entry| self.mounts.is_writable(&path(entry));
        let exists = |entry: &Entry| path(entry).symlink_metadata().is_ok();

        // Only the agent's own settings would say that the checkout is sparse, so the user's git would never restore these.
        let mut hidden: Vec<&Entry> = new.entries.iter().filter(|entry| entry.is_skipped).collect();
        if self.repository.is_sparse() {
            hidden.clear();
        }
        hidden.retain(|entry| !exists(entry) && !old.find(&entry.name).is_some_and(|had| had.is_skipped));

        let mut is_half_done = removed.iter().any(|it| it.kind == Kind::File && !is_writable(it) && exists(it));
        is_half_done |= !hidden.is_empty();
        let had_submodules: BTreeSet<PathBuf> = old.submodules(self.repository).into_iter().collect();
        for entry in &added {
            let path = path(entry);
            if entry.kind == Kind::Submodule {
                // The user's `git status` would run git in it, under settings that the agent wrote.
                let is_new = !had_submodules.contains(&path) && !self.submodules.has(&path);
                if is_new && path.join(".git").symlink_metadata().is_ok() {
                    return Verdict::Refuse;
                }
                is_half_done |= is_new;
            } else if matches!(self.mounts.around(&path), Some((_, Mount::Private(_)))) && entry.was_seen {
                // It would make the user's hooks folder a tracked one, which the next sandbox could write.
                return Verdict::Refuse;
            } else {
                is_half_done |= !is_writable(entry) && !entry.was_seen && !entry.is_skipped;
            }
        }
        if !is_half_done {
            return Verdict::Accept;
        }
        let was_written = |entry: &&Entry| {
            let modified = path(entry).symlink_metadata().and_then(|found| found.modified());
            (entry.was_seen || entry.stage > 0) && modified.is_ok_and(|modified| modified >= self.began)
        };
        let deleted = removed.into_iter().filter(|entry| !exists(entry) && !entry.is_skipped);
        let changed = added.into_iter().filter(was_written).chain(deleted).chain(hidden);
        Verdict::Undo(changed.filter(|entry| entry.kind == Kind::File && is_writable(entry)).map(Entry::path).collect())
    }
}

/// The entries of `new` that `old` lacks or has with other content, and those of `old` whose name `new` lacks. If `new`
/// is out of order, more are given and none is missed.
fn differences<'a>(old: &'a [Entry], new: &'a [Entry]) -> (Vec<&'a Entry>, Vec<&'a Entry>) {
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    let mut old = old.chunk_by(|one, next| one.name == next.name).peekable();
    for stages in new.chunk_by(|one, next| one.name == next.name) {
        while let Some(gone) = old.next_if(|had| had[0].name < stages[0].name) {
            removed.push(&gone[0]);
        }
        let had = old.next_if(|had| had[0].name == stages[0].name).unwrap_or_default();
        let is_same = |entry: &Entry| had.iter().any(|it| (it.content, it.stage) == (entry.content, entry.stage));
        added.extend(stages.iter().filter(|entry| !is_same(entry)));
    }
    removed.extend(old.map(|gone| &gone[0]));
    (added, removed)
}
