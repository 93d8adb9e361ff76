//! Finds the submodules in git's index, whose format gitformat-index(5) describes. git is not asked, since it would
//! run what the repository's settings name.

use std::{
    ffi::OsStr,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::sandbox::paths::{entries, open_regular};

const MAX_INDEX_BYTES: u64 = 256 << 20;
/// The type bits of a submodule's mode.
const GITLINK: u8 = 0xe0;
/// SHA-1's and SHA-256's. Reading with the wrong one finds nothing, or paths that hold no repository.
const HASH_BYTES: [usize; 2] = [20, 32];

/// The paths in which `git status` would look for another repository, from the top of the worktree.
pub(super) fn submodule_paths(git_dir: &Path) -> Vec<PathBuf> {
    let is_shared = |file: &PathBuf| file.file_stem() == Some("sharedindex".as_ref());
    let shared: Vec<Vec<u8>> = entries(git_dir).filter(is_shared).map(|file| read(&file)).collect();
    let mut found = paths(&read(&git_dir.join("index")), false);
    // A split index may turn an entry of the shared one into a submodule, and then gives no name.
    let take_all = found.iter().any(|path| path.as_os_str().is_empty());
    found.extend(shared.iter().flat_map(|index| paths(index, take_all)));
    found
}

fn read(file: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    open_regular(file).map(|file| file.take(MAX_INDEX_BYTES).read_to_end(&mut bytes));
    bytes
}

fn paths(index: &[u8], take_all: bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for hash_bytes in HASH_BYTES {
        for_each_entry(index, hash_bytes, |is_submodule, name| {
            if is_submodule || take_all {
                found.push(OsStr::from_bytes(name).into());
            }
        });
    }
    found
}

/// Stops, with None, at the first entry that is cut short.
fn for_each_entry(index: &[u8], hash_bytes: usize, mut visit: impl FnMut(bool, &[u8])) -> Option<()> {
    const EXTENDED: u16 = 0x4000;
    const LONG_NAME: usize = 0xfff;
    let (header, mut rest) = index.split_first_chunk::<12>()?;
    let (is_compressed, count) = (header[7] == 4, u32::from_be_bytes(*header.last_chunk()?));
    let mut name = Vec::new();
    for _ in 0..count {
        let entry = rest;
        let flags = u16::from_be_bytes(*rest.split_off(..40 + hash_bytes + 2)?.last_chunk()?);
        rest.split_off(..if flags & EXTENDED == 0 { 0 } else { 2 })?;
        let kept = if is_compressed { name.len().saturating_sub(varint(&mut rest)?) } else { 0 };
        let length = match usize::from(flags) & LONG_NAME {
            LONG_NAME => rest.iter().position(|&byte| byte == 0)?,
            whole => whole.checked_sub(kept)?,
        };
        name.truncate(kept);
        name.extend(rest.split_off(..length)?);
        visit(entry[26] & 0xf0 == GITLINK, name.split(|&byte| byte == 0).next()?);
        let used = entry.len() - rest.len() + 1;
        rest = entry.get(if is_compressed { used } else { used.next_multiple_of(8) }..)?;
    }
    Some(())
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
