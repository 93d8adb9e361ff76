//! The supervisor's part in git: serving the filters, and following what the user does while the sandbox runs.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{self, Seek, Write},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{
    channel::{Channel, Request, Resource, Start},
    filter::{Filter, Inside},
    mount_point::MountPoint,
};
use crate::sandbox::{
    dir::{Dir, open_without_links},
    git::{Guard, Guards},
    mounts::Mount,
    plan::{FUSE_DEVICE, Plan},
    settings::Learnt,
    stamp::{FileId, Sources},
};

pub(super) struct GitKeeper {
    plan: Arc<Plan>,
    filters: Vec<Filter>,
    learnt: Learnt,
    guard_sources: Sources,
    /// What each guard is mounted on. A mount falls off when the user replaces that file.
    guarded: BTreeMap<PathBuf, Option<FileId>>,
    mount_points: Vec<MountPoint>,
}

impl GitKeeper {
    /// Call it before bubblewrap starts.
    pub fn new(plan: &Arc<Plan>) -> io::Result<Self> {
        let is_own_folder = |path: &&PathBuf| matches!(plan.mounts.around(path), Some((_, Mount::Private(_))));
        let own_folders = plan.git.guarded.iter().filter(is_own_folder);
        Ok(Self {
            mount_points: own_folders
                .map(|folder| MountPoint::hold(&plan.folders, folder))
                .collect::<io::Result<_>>()?,
            guarded: plan.git.guarded.iter().map(|path| (path.clone(), FileId::at(path))).collect(),
            learnt: plan.git.learnt.clone(),
            guard_sources: plan.git.guard_sources.clone(),
            filters: Vec::new(),
            plan: Arc::clone(plan),
        })
    }

    /// If that fails, the git folders stay read-only, as bubblewrap mounted them.
    pub fn mount_filters(&mut self, channel: &Arc<Channel>, variables: Vec<(OsString, OsString)>) -> io::Result<()> {
        let inside = Arc::new(Helpers { channel: Arc::clone(channel), variables });
        for folder in &self.plan.git.filtered {
            let request = Request::MountFilter { folder: folder.root.clone(), is_writable: self.plan.git.is_writable };
            let served = channel.ask(&request, &[open_without_links(FUSE_DEVICE.as_ref())?.as_fd()])?.pop();
            self.filters.push(Filter::serve(
                &self.plan,
                folder,
                served.ok_or(io::ErrorKind::InvalidData)?,
                inside.clone(),
            )?);
        }
        Ok(())
    }

    /// A change to one of these calls for [`Self::follow`].
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.learnt.sources.paths().chain(self.guard_sources.paths())
    }

    /// Copies the user's changes, and guards what has newly become a way to the user's git. An error ends the sandbox.
    pub fn follow(&mut self, channel: &Channel) -> Result<()> {
        let Some(copies) = &self.plan.git.copies else { return Ok(()) };
        // git cannot read a file that the user is still editing. It is tried again at the next change.
        let updated = (!self.learnt.sources.are_unchanged()).then(|| copies.update().ok()).flatten();
        if updated.is_none() && self.guard_sources.are_unchanged() {
            return Ok(());
        }
        self.learnt = updated.unwrap_or_else(|| std::mem::take(&mut self.learnt));
        let guards = Guards::find(&self.plan.git.checkouts(), &self.learnt.included, &self.learnt.hooks);
        let mounts = &self.plan.mounts;
        let is_open = |path: &Path| mounts.is_writable(path) || self.guarded.contains_key(path);
        let needed = guards.within(is_open).context("The sandbox was stopped")?;
        self.guard_sources = guards.sources;
        for (path, guard) in needed {
            if guard == Guard::OwnFolder && !path.exists() {
                self.mount_points.push(MountPoint::hold(&self.plan.folders, &path)?);
            }
            if self.guarded.insert(path.clone(), FileId::at(&path)) == Some(FileId::at(&path)) {
                continue;
            }
            let around = path.parent().and_then(|above| mounts.around(above)).map_or(Path::new("/"), |(it, _)| it);
            let asked = channel.ask(&Request::MakeReadOnly { path: path.clone(), around: around.into() }, &[]);
            if asked.is_err() && path.exists() {
                let cause =
                    "through which an agent could change what your git runs. Start again, and it will be guarded";
                asked.with_context(|| {
                    format!("The sandbox was stopped, since it could write {}, {cause}", path.display())
                })?;
            }
        }
        Ok(())
    }
}

impl Drop for GitKeeper {
    fn drop(&mut self) {
        self.filters.iter().for_each(Filter::finish);
    }
}

/// Runs helpers in the sandbox, where a link or one of git's filters reaches nothing more than the agent does.
struct Helpers {
    channel: Arc<Channel>,
    variables: Vec<(OsString, OsString)>,
}

impl Inside for Helpers {
    fn processes(&self) -> io::Result<Dir> {
        Ok(File::from(self.channel.open(Resource::Processes)?).into())
    }

    fn undo(&self, top: &Path, files: &[PathBuf]) -> io::Result<()> {
        /// Only what git has stored is removed, so a file that someone else wrote in that moment stays.
        const REMOVE: &str = r#"for file; do { [ -L "$file" ] || git cat-file -e "$(git hash-object -- "$file")"; } && rm -f -- "$file"; done"#;
        const STEPS: [&[&str]; 2] =
            [&["xargs", "-0", "sh", "-c", REMOVE, "-"], &["git", "checkout-index", "--quiet", "-z", "--stdin"]];

        let mut list = File::from(rustix::fs::memfd_create("files", rustix::fs::MemfdFlags::CLOEXEC)?);
        files.iter().try_for_each(|file| list.write_all(&[file.as_os_str().as_bytes(), b"\0"].concat()))?;
        for step in STEPS.into_iter().filter(|_| !files.is_empty()) {
            list.rewind()?;
            let command = step.iter().map(Into::into).collect();
            let start = Start { command, variables: self.variables.clone(), folder: top.into() };
            let (mut output, writer) = io::pipe()?;
            self.channel.ask(&Request::Run(start), &[list.as_fd(), writer.as_fd(), writer.as_fd()])?;
            drop(writer);
            io::copy(&mut output, &mut io::sink())?;
        }
        Ok(())
    }
}
