//! Waits for files to change, through inotify(7).

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    io,
    mem::MaybeUninit,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::readable::Readable;
use crate::sandbox::paths;

pub(crate) struct Changes {
    inotify: Readable,
    /// The names that matter in each watched folder. The empty one stands for all.
    names: BTreeMap<i32, BTreeSet<OsString>>,
}

impl Changes {
    pub fn new() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("The sandbox needs one inotify instance. Raise the sysctl fs.inotify.max_user_instances")?;
        Ok(Self { inotify: Readable::new(inotify)?, names: BTreeMap::new() })
    }

    /// Watches what `path` leads to, the links on the way, and its entries if it is a folder. It need not exist. Gives
    /// whether any of that is new, in which case a change may have been missed.
    pub fn add(&mut self, path: &Path) -> Result<bool> {
        let Ok(paths::Resolved { real, links }) = paths::resolve(path) else { return Ok(false) };
        let mut is_new = real.is_dir() && self.add_name(&real, "".as_ref())?;
        for step in links.iter().chain([&real]) {
            let mut steps = step.ancestors().filter_map(|step| step.parent().zip(step.file_name()));
            if let Some((folder, name)) = steps.find(|(folder, _)| folder.is_dir()) {
                is_new |= self.add_name(folder, name)?;
            }
        }
        Ok(is_new)
    }

    fn add_name(&mut self, folder: &Path, name: &OsStr) -> Result<bool> {
        let events =
            WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        match inotify::add_watch(self.inotify.descriptor(), folder, events) {
            Ok(watch) => Ok(self.names.entry(watch).or_default().insert(name.into())),
            Err(error @ rustix::io::Errno::NOSPC) => Err(error)
                .context("The sandbox needs more inotify watches. Raise the sysctl fs.inotify.max_user_watches"),
            // It has gone again, or the user cannot read it either.
            Err(_) => Ok(false),
        }
    }

    /// Returns once a watched path may have changed.
    pub async fn next(&self) -> io::Result<()> {
        while !self.inotify.drain(|inotify| self.any_matters(inotify)).await? {}
        Ok(())
    }

    fn any_matters(&self, inotify: impl AsFd) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut matters) = (inotify::Reader::new(inotify, &mut buffer), false);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            // An event with no name is a lost watch, or an overflow.
            let watched = name.zip(self.names.get(&event.wd()));
            matters |= watched.is_none_or(|(name, watched)| watched.contains(name) || watched.contains(OsStr::new("")));
        }
        matters
    }
}
