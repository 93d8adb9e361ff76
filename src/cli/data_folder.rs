//! Where the data folder is by default, and its problems that `serve` and `doctor` both report.

use std::{fs, io::Write, path::PathBuf};

use crate::{
    kernel::{context::unstored_revokes, store::Folder},
    model::text::one_line,
};

/// All that hallpass keeps directly in the data folder.
const OWN_FILES: &[&str] = &[
    "admin.token",
    "hallpass.lock",
    "hallpass.redb",
    "hallpass.toml",
    "joined",
    "keys",
    "options.json",
    "profiles",
    "server.json",
    "server.log",
    "sign-in.html",
    "t3",
];
/// The start of the name of a file that hallpass is still writing.
const TEMPORARY: &str = ".tmp";
const PROBE_BYTES: usize = 1 << 20;

pub(super) fn default() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("hallpass"))
}

/// Names the files that hallpass does not read. One of them may be a misnamed `hallpass.toml`.
pub(super) fn foreign_files(folder: &Folder) -> Option<String> {
    let entries = fs::read_dir(folder.path()).ok()?.flatten();
    let mut names = Vec::from_iter(entries.map(|entry| one_line(&entry.file_name().to_string_lossy()).into_owned()));
    names.retain(|name| !OWN_FILES.contains(&name.as_str()) && !name.starts_with(TEMPORARY));
    names.retain(|name| !name.starts_with(unstored_revokes::FILE_PREFIX));
    names.sort();
    (!names.is_empty()).then(|| {
        format!(
            "{} holds files that hallpass does not read: {}. Settings are read only from hallpass.toml.",
            folder.path().display(),
            names.join(", ")
        )
    })
}

/// Says why the folder cannot be written, if it cannot. A real write also finds an exhausted quota or inode table.
pub(super) fn write_problem(folder: &Folder) -> Option<String> {
    let path = Some(folder.path()).filter(|path| path.is_dir())?;
    let probe = tempfile::tempfile_in(path)
        .and_then(|mut file| file.write_all(&vec![1; PROBE_BYTES]).and_then(|()| file.sync_all()));
    probe.err().map(|error| {
        format!(
            "cannot write to {}: {error}. Nothing can be stored, revoked or deleted until that is fixed. If the disk is \
             full, free some room on it, or stop the server and move the folder to another disk.",
            path.display()
        )
    })
}
