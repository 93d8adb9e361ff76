//! Keeps a copy of a small folder, such as git's hooks, in step with the user's.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use super::target::Target;
use crate::sandbox::{
    dir::Dir,
    stamp::{Sources, Stamp},
};

const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 1000;

/// `folder` has no link in it. A missing one counts as empty.
pub(super) fn copy(folder: &Path, target: &Target, sources: &mut Sources) -> io::Result<()> {
    sources.add(folder);
    let users = Dir::open(folder).ok();
    let mut files = users.as_ref().map(|users| users.files(MAX_DEPTH)).unwrap_or_default();
    files.retain(|file| file.extension() != Some("sample".as_ref()) && file.to_str().is_some());
    if files.len() > MAX_FILES {
        return Err(io::Error::other(format!("{} has more than {MAX_FILES} files", folder.display())));
    }
    files.iter().for_each(|file| sources.add(folder.join(file)));
    let now: BTreeMap<PathBuf, _> =
        files.into_iter().map(|file| (file.clone(), Stamp::at(&folder.join(file)))).collect();
    let last: Option<BTreeMap<PathBuf, Option<Stamp>>> = target.last();
    if last.as_ref() == Some(&now) || last.is_none() && users.is_none() {
        return Ok(());
    }
    let (last, own) = (last.unwrap_or_default(), target.open_root()?.make(&target.path)?);
    last.keys().filter(|file| !now.contains_key(*file)).try_for_each(|file| own.remove(file))?;
    if let Some(users) = users {
        let mut changed = now.iter().filter(|(file, stamp)| last.get(*file) != Some(stamp));
        changed.try_for_each(|(file, _)| users.copy(file, &own))?;
    }
    target.remember(&now)
}
