//! How a workspace differs from the commit at which it began: in numbers, as a diff, and as a bundle of its commits.

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncWriteExt, empty},
    task::block_in_place,
};

use super::job::{Job, run};
use crate::{
    kernel::mailbox::files,
    model::{Changes, random_suffix},
    sandbox::{ClonedRepository, Stage, dir::Dir},
};

const MAX_DIFF_BYTES: u64 = 4 << 20;
/// The lines of new files are counted until this much has been read.
const MAX_COUNTED_BYTES: u64 = 32 << 20;
/// These overrule the settings that would change what a diff looks like, or have another program write it.
const PLAIN_DIFF: [&str; 4] = ["--find-renames", "--no-ext-diff", "--no-textconv", "--no-color"];

impl Job<'_> {
    /// None before the files are checked out, and once they are gone.
    fn checked_out(&self) -> Option<&ClonedRepository> {
        self.workspace
            .state
            .clones
            .first()
            .filter(|_| self.workspace.state.stage != Stage::Absent && self.workspace.tree.exists())
    }

    /// The last commit of the branch that has been brought back.
    pub(super) fn head(&self) -> Option<&str> {
        let top = self.workspace.state.clones.first()?;
        Some(top.returned.as_ref().map_or(&top.base, |returned| &returned.commit))
    }

    /// Call it once the branch has been brought back. It gives the changed files' paths too.
    pub(super) async fn changes(&self) -> Result<Option<(Changes, BTreeSet<String>)>> {
        let (Some(top), Some(head)) = (self.checked_out(), self.head()) else { return Ok(None) };
        let status =
            ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"];
        // Unlike `diff-index`, this needs no index that `status` has refreshed, so the two run side by side.
        let stat = [
            &["-c", "diff.autoRefreshIndex=true", "diff", "--numstat", "-z", "--ignore-submodules=none"],
            &PLAIN_DIFF[..],
            &[&top.base, "--"],
        ]
        .concat();
        // Both run to their ends, since a git that is killed may leave the index locked.
        let (status, stat) = tokio::join!(self.git(top, &status, ""), self.git(top, &stat, ""));
        let (status, stat) = (status?, stat?);
        let uncommitted = Vec::from_iter(status.split('\0').filter_map(|entry| entry.split_at_checked(3)));

        let (mut paths, mut insertions, mut deletions) = (BTreeSet::new(), 0_u64, 0_u64);
        let mut entries = stat.split_terminator('\0');
        while let Some(entry) = entries.next() {
            let [added, removed, path] = entry.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
            // A binary file has dashes for numbers. A renamed one has its two paths in the next entries.
            insertions = insertions.saturating_add(added.parse().unwrap_or(0));
            deletions = deletions.saturating_add(removed.parse().unwrap_or(0));
            paths.extend(if path.is_empty() { entries.nth(1) } else { Some(path) }.map(String::from));
        }
        let new = Vec::from_iter(uncommitted.iter().filter(|(code, _)| *code == "?? ").map(|(_, path)| *path));
        insertions = insertions.saturating_add(block_in_place(|| count_lines(&self.workspace.tree, &new))?);
        paths.extend(new.into_iter().map(String::from));

        let commits = self.ask(&top.source.repository, &["rev-list", "--count", &format!("{}..{head}", top.base)])?;
        let changes = Changes {
            base: top.base.clone().try_into()?,
            head: head.to_owned().try_into()?,
            commits: commits.parse()?,
            files: paths.len() as u64,
            insertions,
            deletions,
            uncommitted: uncommitted.len() as u64,
        };
        Ok(Some((changes, paths)))
    }

    /// Writes all that has changed since the base, committed or not. Of a workspace that is gone, the commits are left.
    pub(super) async fn diff(&self, to: &mut tokio::fs::File) -> Result<()> {
        let written = match (self.checked_out(), self.workspace.state.clones.first().zip(self.head())) {
            (Some(top), _) => self.diff_tree(top, to).await,
            (None, Some((top, head))) => {
                let diff = [&["diff-tree", "--patch"], &PLAIN_DIFF[..], &[&top.base, head]].concat();
                run(self.site.git_in_repository(&top.source, &diff)?, empty(), &mut *to, MAX_DIFF_BYTES).await
            }
            (None, None) => Ok(()),
        };
        to.flush().await?;
        if to.metadata().await?.len() <= MAX_DIFF_BYTES {
            return written;
        }
        let note = format!("\n[hallpass] The diff is cut here, at {} MiB.\n", MAX_DIFF_BYTES >> 20);
        Ok(to.write_all(note.as_bytes()).await?)
    }

    /// git shows a new file only once the index names it, so this works on a copy of the agent's.
    async fn diff_tree(&self, top: &ClonedRepository, to: &mut tokio::fs::File) -> Result<()> {
        let index = ScratchIndex::new(&self.workspace.tree)?;
        let git = |arguments: &[&str]| self.git_with_index(top, arguments, Some(&index.path));
        let add = git(&["add", "--intent-to-add", "--ignore-errors", "--ignore-removal", "."])?;
        if let Err(error) = run(add, empty(), tokio::io::sink(), MAX_DIFF_BYTES).await {
            to.write_all(
                format!("[hallpass] Some new files may be missing: git add failed, since {error:#}\n").as_bytes(),
            )
            .await?;
        }
        let diff = git(&[&["diff-index", "--patch"], &PLAIN_DIFF[..], &[&top.base, "--"]].concat())?;
        run(diff, empty(), to, MAX_DIFF_BYTES).await
    }

    /// Writes the commits that have been brought back, for a repository that has the base.
    pub(super) async fn bundle(&self, to: &mut tokio::fs::File) -> Result<()> {
        let top = self.workspace.state.clones.first();
        let returned = top.and_then(|top| top.returned.as_ref().filter(|returned| returned.commit != top.base));
        let (top, returned) = top.zip(returned).context("the thread has committed nothing")?;
        let branch = format!("refs/heads/{}", returned.branch);
        let is_as_left = self.find(&top.source.repository, &branch)?.as_ref() == Some(&returned.commit);
        ensure!(is_as_left, "its branch has been moved or deleted since its last run");
        let bundle = ["bundle", "create", "--quiet", "-", &format!("{}..{branch}", top.base)];
        run(self.site.git_in_repository(&top.source, &bundle)?, empty(), to, files::MAX_BYTES).await
    }
}

/// A copy of the agent's index, which is deleted when this is dropped.
struct ScratchIndex {
    tree: Dir,
    path: PathBuf,
}

impl ScratchIndex {
    fn new(tree: &Path) -> Result<Self> {
        let (tree, path) = (Dir::open(tree)?, PathBuf::from(format!(".git/hallpass-index-{}", random_suffix())));
        block_in_place(|| tree.copy_to(".git/index".as_ref(), &tree, &path))?;
        // git looks again at a file that is as new as the index, since it may have changed within that moment.
        if let (Some(index), Some(copy)) = (tree.file(".git/index"), tree.file(&path)) {
            copy.set_modified(index.metadata()?.modified()?)?;
        }
        Ok(Self { tree, path })
    }
}

impl Drop for ScratchIndex {
    fn drop(&mut self) {
        let _ = self.tree.remove(&self.path);
    }
}

/// As git would count them: a file with a zero byte near its start is binary, and has none.
fn count_lines(tree: &Path, paths: &[&str]) -> Result<u64> {
    const SNIFFED_BYTES: usize = 8000;
    let (tree, mut lines, mut room) = (Dir::open(tree)?, 0, MAX_COUNTED_BYTES);
    for file in paths.iter().filter_map(|path| tree.file(path)) {
        let mut content = Vec::new();
        room -= file.take(room).read_to_end(&mut content)? as u64;
        if !content.iter().take(SNIFFED_BYTES).any(|&byte| byte == 0) {
            lines += content.split_inclusive(|&byte| byte == b'\n').count() as u64;
        }
    }
    Ok(lines)
}
