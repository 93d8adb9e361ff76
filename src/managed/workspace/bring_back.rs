//! Brings a worker's branch into the user's repository. Objects cross as a pack, which the receiving git checks.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::{
    branches::{Found, look_up},
    job::{Job, MAX_PACK_BYTES, run},
};
use crate::sandbox::{ClonedRepository, Returned, Stage, dir::Dir, paths::real_path};

/// How many other names are tried for a branch.
const MAX_NAMES: usize = 100;

impl Job<'_> {
    /// The branch in the user's repository that has the workspace's commits.
    pub fn returned_branch(&self) -> Option<&str> {
        Some(&self.workspace.state.clones.first()?.returned.as_ref()?.branch)
    }

    pub async fn bring_back(&mut self) -> Result<()> {
        if self.workspace.state.stage == Stage::Absent || !self.workspace.tree.exists() {
            return Ok(());
        }
        self.connect()?;
        // Submodules first, since the repository's commits name theirs.
        for (place, clone) in self.workspace.state.clones.clone().into_iter().enumerate().rev() {
            let Some(tip) = self.tip(&clone).await? else { continue };
            if clone.returned.as_ref().is_some_and(|returned| returned.commit == tip)
                || !clone.is_top() && tip == clone.base
            {
                continue;
            }
            if tip != clone.base {
                self.send_objects(&clone, &tip).await.context("git could not carry its objects")?;
                block_in_place(|| self.send_lfs_objects(&clone)).context("its LFS objects could not be copied")?;
            }
            let branch = self.set_branch(&clone, &tip).await?;
            self.workspace.state.clones[place].returned = Some(Returned { branch, commit: tip });
            block_in_place(|| self.workspace.save())?;
        }
        Ok(())
    }

    /// The commit to bring back, if there is one.
    async fn tip(&mut self, clone: &ClonedRepository) -> Result<Option<String>> {
        let tip = if clone.is_top() {
            let branch = self.workspace.state.branch.clone();
            // Where the files say that nothing has happened, no sandbox is started to ask.
            let git_dir = Dir::open(&self.workspace.tree)?.below(".git".as_ref()).context("its .git is gone")?;
            let has_line =
                |file: &str, line: &str| git_dir.read(file).is_some_and(|it| it.trim_ascii_end() == line.as_bytes());
            let last = clone.returned.as_ref().map_or(&clone.base, |returned| &returned.commit);
            if has_line("HEAD", &format!("ref: refs/heads/{branch}")) && has_line(&format!("refs/heads/{branch}"), last)
            {
                return Ok(Some(last.clone()));
            }
            let format = "--format=%(objectname) %(HEAD)";
            let listed =
                self.git(clone, &["for-each-ref", "--count=1", format, &format!("refs/heads/{branch}")], "").await?;
            let is_off_branch = !listed.trim_end().ends_with('*');
            if std::mem::replace(&mut self.workspace.state.is_off_branch, is_off_branch) != is_off_branch {
                self.notes.extend(is_off_branch.then(|| {
                    format!(
                        "The worker has left the branch {branch}. What it commits elsewhere stays in its workspace."
                    )
                }));
                block_in_place(|| self.workspace.save())?;
            }
            listed
        } else {
            // A submodule with no objects of its own has no new commit, and there may be hundreds.
            let objects = Dir::open(&self.workspace.tree)?.below(&clone.path.join(".git/objects"));
            if objects.map_or(true, |objects| objects.files(1).iter().all(|file| file.starts_with("info"))) {
                return Ok(None);
            }
            self.git(clone, &["rev-parse", "--verify", "HEAD"], "").await?
        };
        let Some(tip) = tip.split_whitespace().next() else { return Ok(None) };
        ensure!(tip.len() == clone.base.len() && tip.bytes().all(|it| it.is_ascii_hexdigit()), "git named no commit");
        Ok(Some(tip.into()))
    }

    async fn send_objects(&self, clone: &ClonedRepository, tip: &str) -> Result<()> {
        // `--local` leaves out all that is borrowed, which the user has.
        let pack = ["pack-objects", "--quiet", "--revs", "--local", "--stdout", "--missing=allow-promisor"];
        let (mut file, wanted) = (tempfile::tempfile_in(&self.workspace.folder)?, format!("{tip}\n^{}\n", clone.base));
        let writer = tokio::fs::File::from_std(file.try_clone()?);
        run(self.git_inside(clone, &pack)?, wanted.as_bytes(), writer, MAX_PACK_BYTES).await?;
        file.rewind()?;
        self.site.change(&clone.source, &["unpack-objects", "-q", "--strict"], tokio::fs::File::from_std(file)).await
    }

    fn send_lfs_objects(&self, clone: &ClonedRepository) -> Result<()> {
        let Ok(own) = Dir::open(&self.workspace.tree)?.below(&clone.path.join(".git/lfs/objects")) else {
            return Ok(());
        };
        let users = clone.source.repository.common.join("lfs/objects");
        let users = if clone.source.is_trusted { real_path(&users) } else { users };
        let existing = users.ancestors().find(|above| above.is_dir()).context("the git folder is gone")?;
        let users = Dir::open(existing)?.make(users.strip_prefix(existing)?)?;
        for path in own.files(2) {
            let digest =
                path.file_name().and_then(|name| name.to_str()).filter(|name| name.len() == 64 && name.is_ascii());
            let is_in_place = |digest: &&str| path == Path::new(&digest[..2]).join(&digest[2..4]).join(digest);
            if let Some((digest, file)) = digest.filter(is_in_place).filter(|_| !users.has(&path)).zip(own.file(&path))
            {
                users.write(&path, Verified { file, hasher: Sha256::new(), digest })?;
            }
        }
        Ok(())
    }

    /// Moves only a branch that is where hallpass put it, and not checked out. Gives its name.
    async fn set_branch(&mut self, clone: &ClonedRepository, tip: &str) -> Result<String> {
        let (users, own) = (&clone.source.repository, &self.workspace.state.branch);
        let last = clone.returned.as_ref().map_or(own, |returned| &returned.branch);
        let flat = own.replacen('/', "-", 1);
        let numbered = (2..=MAX_NAMES).flat_map(|number| [own, &flat].map(|name| format!("{name}-{number}")));
        let mut why_not = None;
        for name in [last.clone()].into_iter().chain(numbered) {
            let is_as_left =
                |commit: &String| clone.returned.as_ref().is_some_and(|it| (&it.branch, &it.commit) == (&name, commit));
            let old = match block_in_place(|| look_up(&self.git, users, &name))? {
                Found::Free => String::new(),
                Found::Branch { commit, .. } if commit == tip => commit,
                Found::Branch { commit, is_checked_out: false } if is_as_left(&commit) => commit,
                taken => {
                    why_not.get_or_insert(taken);
                    continue;
                }
            };
            let update = [
                "update-ref",
                "--no-deref",
                "-m",
                "hallpass: a worker's run ended",
                &format!("refs/heads/{name}"),
                tip,
                &old,
            ];
            self.site
                .change(&clone.source, &update, tokio::io::empty())
                .await
                .context("git could not set the branch")?;

            let of = if clone.is_top() { String::new() } else { format!(" of the submodule {}", clone.path.display()) };
            let why = match why_not {
                Some(Found::Branch { is_checked_out: true, .. }) => format!(", since {last} is checked out"),
                Some(Found::Branch { .. }) => format!(", since {last} is not where hallpass left it"),
                Some(_) => format!(", since another branch is in the way of {last}"),
                None if old.is_empty() && clone.returned.is_some() => {
                    ", which had been deleted and was made again".into()
                }
                None if clone.is_top() || clone.returned.is_some() => return Ok(name),
                None => String::new(),
            };
            self.notes.push(format!("The commits{of} are on the branch {name}{why}."));
            return Ok(name);
        }
        anyhow::bail!("{MAX_NAMES} names for its branch are taken. Delete some of the branches {own}-*")
    }
}

/// A file that fails at its end unless it has this SHA-256 digest.
struct Verified<'a> {
    file: File,
    hasher: Sha256,
    digest: &'a str,
}

impl Read for Verified<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && hex::encode(self.hasher.clone().finalize()) != self.digest {
            return Err(io::Error::other(format!("{} is damaged", self.digest)));
        }
        Ok(count)
    }
}
