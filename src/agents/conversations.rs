//! Brings a project's earlier conversations from the user's home into its own, so that they still resume.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::account::{Account, Place};
use crate::sandbox::{
    OwnHome,
    paths::{entries, is_folder},
};

/// A conversation names its folder within so many lines.
const HEADER_LINES: usize = 50;

/// An agent that is about to start in a project's sandbox.
pub(crate) struct Arrival<'a> {
    pub account: &'a Account,
    pub home: &'a OwnHome<'a>,
    pub command: &'a Command,
    /// The conversation that it will resume, if that is known.
    pub conversation: Option<&'a str>,
    /// A shell command to run inside before it, with its program as `$0`.
    pub first: Option<String>,
}

impl Arrival<'_> {
    /// The path of `place` from the project's home.
    pub(super) fn in_home<'a>(&self, place: &'a Place) -> &'a Path {
        place.inside.strip_prefix(&self.account.home).unwrap_or(Path::new(""))
    }

    /// Copies files from `folder`, when the agent first starts in the project and when it first resumes a conversation
    /// there. `find` lists them, given the test of whether a folder is the project's. The user's files stay as they are.
    pub(super) fn import(
        &self,
        folder: &Place,
        find: impl FnOnce(&dyn Fn(&Path) -> bool) -> Vec<PathBuf>,
    ) -> io::Result<()> {
        self.home.once(self.in_home(folder), self.conversation, || {
            let ours = self.home.project_folders();
            let own = self.home.dir.make(self.in_home(folder))?;
            for file in find(&|folder| ours.iter().any(|ours| folder.starts_with(ours))) {
                if let Some(relative) = file.strip_prefix(&folder.outside).ok().filter(|relative| !own.has(relative)) {
                    own.write(relative, File::open(&file)?)?;
                }
            }
            Ok(())
        })
    }
}

/// The working folder that a conversation in JSON Lines gives at `pointer`.
pub(super) fn folder_of(conversation: &Path, pointer: &str) -> Option<PathBuf> {
    folder_in(File::open(conversation).ok()?, pointer)
}

pub(super) fn folder_in(conversation: impl Read, pointer: &str) -> Option<PathBuf> {
    let lines = BufReader::new(conversation).lines().map_while(Result::ok);
    let named = |line: String| Some(serde_json::from_str::<Value>(&line).ok()?.pointer(pointer)?.as_str()?.into());
    lines.take(HEADER_LINES).find_map(named)
}

/// The regular files in and below `folder`.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let within = |entry: PathBuf| if is_folder(&entry) { files_in(&entry) } else { vec![entry] };
    entries(folder).flat_map(within).filter(|file| file.is_file() && !file.is_symlink()).collect()
}
