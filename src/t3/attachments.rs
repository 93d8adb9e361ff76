//! Shows a confined agent the files that were attached in its thread, and no other thread's.
//!
//! T3 keeps all attachments in one folder, and names a file's path in the prompt. The sandbox has a folder of copies in
//! that one's place.

use std::{fs, io, path::PathBuf};

use tempfile::TempDir;

use super::{install::is_alive, setup::Setup};
use crate::sandbox::paths::entries;

/// In T3's state folder.
const FOLDER: &str = "attachments";
/// A file's name starts with at most so much of its thread's id. A UUID follows.
const MAX_THREAD_CHARS: usize = 80;
const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];

pub(crate) struct Attachments {
    originals: PathBuf,
    copies: TempDir,
}

impl Attachments {
    /// The copies last as long as this does. Those of a wrapper that was killed are removed here.
    pub fn new(setup: &Setup) -> io::Result<Self> {
        let all = setup.files.attachments();
        fs::create_dir_all(&all)?;
        for folder in entries(&all) {
            let owner = folder.file_stem().and_then(|pid| pid.to_str()?.parse().ok());
            if !owner.is_some_and(is_alive) {
                let _ = fs::remove_dir_all(folder);
            }
        }
        let copies = TempDir::with_prefix_in(format!("{}.", std::process::id()), dunce::canonicalize(all)?)?;
        Ok(Self { originals: setup.state.join(FOLDER), copies })
    }

    /// T3's folder, and the one that the sandbox has in its place.
    pub fn substitute(&self) -> (PathBuf, PathBuf) {
        (self.originals.clone(), self.copies.path().into())
    }

    pub fn may_be_named_in(message: &str) -> bool {
        message.contains(&format!("/{FOLDER}/"))
    }

    /// Copies what is new of the thread with this id in T3.
    pub fn show(&self, thread: &str) -> io::Result<()> {
        let prefix = name_prefix(thread);
        for file in entries(&self.originals) {
            let name = file.file_name().and_then(|name| name.to_str());
            let Some(name) = name.filter(|name| name.strip_prefix(&prefix).is_some_and(starts_with_uuid)) else {
                continue;
            };
            let copy = self.copies.path().join(name);
            if !copy.exists() {
                fs::copy(&file, copy)?;
            }
        }
        Ok(())
    }
}

/// How T3 starts the names of a thread's attachments.
fn name_prefix(thread: &str) -> String {
    let thread = thread.to_ascii_lowercase();
    let words = thread.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let joined = Vec::from_iter(words).join("-");
    let trimmed = joined.trim_start_matches(['-', '_']);
    format!("{}-", trimmed[..trimmed.len().min(MAX_THREAD_CHARS)].trim_end_matches(['-', '_']))
}

/// Whether one UUID follows, and then only the file's type. Otherwise the name is of a thread with a longer id.
fn starts_with_uuid(rest: &str) -> bool {
    let groups = Vec::from_iter(rest.split('.').next().unwrap_or_default().split('-').map(str::len));
    groups.starts_with(&UUID_GROUPS) && groups.len() <= UUID_GROUPS.len() + 1
}
