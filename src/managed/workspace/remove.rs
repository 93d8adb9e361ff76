//! Removes a workspace, unless that would lose work.

use std::fs;

use anyhow::Result;

use super::{job::Job, skeleton::COPIED_REFS};
use crate::{
    model::{ProjectId, ThreadId, text},
    sandbox::{ClonedRepository, Stage, dir::Dir},
};

/// How many files a message names.
const MAX_NAMED: usize = 20;

pub(crate) enum Removal {
    /// There was none.
    Nothing,
    /// With these ignored files and folders.
    Removed(Vec<String>),
    /// Why, as a clause.
    Kept(String),
}

impl Removal {
    /// For the user. It names the commands that deal with one that is kept.
    pub fn describe(&self, project: &ProjectId, thread: &ThreadId) -> Option<String> {
        Some(match self {
            Self::Nothing => return None,
            Self::Removed(ignored) if ignored.is_empty() => {
                "The workspace was removed. It held nothing but commits.".into()
            }
            Self::Removed(ignored) => {
                format!("The workspace was removed, and with it these ignored files: {}.", listed(ignored))
            }
            Self::Kept(why) => format!(
                "The workspace was kept, since {why}. Open it with `hallpass project shell {project} --thread {thread}`, or \
                 throw it away with `hallpass clean --discard {thread}`."
            ),
        })
    }
}

impl Job<'_> {
    /// Its agent must have stopped. `branch` is the thread's.
    pub async fn remove(&mut self, branch: &str) -> Removal {
        let removal = async {
            self.adopt_worktree(branch).await?;
            if self.workspace.state.stage == Stage::Absent || !self.workspace.tree.exists() {
                return self.discard().map(|()| Removal::Nothing);
            }
            self.bring_back().await?;
            let mut ignored = Vec::new();
            for clone in self.workspace.state.clones.iter().filter(|it| it.is_top() || self.workspace.has_clone(it)) {
                if let Some(why) = self.work_in(clone, &mut ignored).await? {
                    return Ok(Removal::Kept(why));
                }
            }
            self.discard().map(|()| Removal::Removed(ignored))
        };
        removal
            .await
            .unwrap_or_else(|error: anyhow::Error| Removal::Kept(format!("it could not be checked ({error:#})")))
    }

    /// Removes it, whatever it holds.
    pub fn discard(&mut self) -> Result<()> {
        self.discard_tree()?;
        let _ = fs::remove_file(self.workspace.first_refs());
        Ok(())
    }

    /// What would be lost with one clone. Its ignored files are added to `ignored`.
    async fn work_in(&self, clone: &ClonedRepository, ignored: &mut Vec<String>) -> Result<Option<String>> {
        // The options overrule settings that would hide changes.
        let status = [
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--ignored",
            "--untracked-files=normal",
            "--ignore-submodules=none",
        ];
        let mut uncommitted = Vec::new();
        for (code, file) in
            self.git(clone, &status, "").await?.split('\0').filter_map(|entry| entry.split_at_checked(3))
        {
            if code == "!! " { &mut *ignored } else { &mut uncommitted }
                .push(clone.path.join(file).display().to_string());
        }
        if !uncommitted.is_empty() {
            return Ok(Some(format!("it has uncommitted files: {}", listed(&uncommitted))));
        }
        // `git status` says nothing of a file that git was told to take as unchanged.
        let (tree, tracked) = (Dir::open(&self.workspace.tree)?, self.git(clone, &["ls-files", "-v", "-z"], "").await?);
        let marked =
            tracked.split('\0').filter_map(|entry| entry.split_at_checked(2)).filter(|(mark, _)| *mark != "H ");
        let unchecked = marked.map(|(_, file)| clone.path.join(file)).filter(|file| tree.has(file));
        let unchecked: Vec<String> = unchecked.map(|file| file.display().to_string()).collect();
        if !unchecked.is_empty() {
            return Ok(Some(format!("git was told to overlook changes to these files: {}", listed(&unchecked))));
        }
        let worktrees = tree.below(&clone.path.join(".git/worktrees"));
        if worktrees.is_ok_and(|worktrees| !worktrees.names().is_empty()) {
            return Ok(Some("the worker has added a worktree to it".into()));
        }
        // What the user had at the start is not the worker's, even if the user has since deleted it.
        let users_now = self
            .ask(&clone.source.repository, &[&["for-each-ref", "--format=%(objectname)"], &COPIED_REFS[..]].concat())?;
        let at_first = fs::read_to_string(self.workspace.first_refs()).unwrap_or_default();
        let known: String =
            users_now.lines().chain(at_first.lines()).chain([&*clone.base]).map(|id| format!("^{id}\n")).collect();
        let only_here = ["rev-list", "-1", "--ignore-missing", "--exclude=refs/remotes/*", "--all", "--stdin"];
        let commit = self.git(clone, &only_here, &known).await?;
        Ok((!commit.is_empty())
            .then(|| format!("your repository lacks its commit or stash {}", text::clip(&commit, 12))))
    }
}

fn listed(files: &[String]) -> String {
    let named: Vec<_> = files.iter().take(MAX_NAMED).map(|file| text::one_line(text::clip(file, 200))).collect();
    let more = files.len().checked_sub(MAX_NAMED).filter(|&more| more > 0);
    named.join(", ") + &more.map_or(String::new(), |more| format!(" and {more} more"))
}
