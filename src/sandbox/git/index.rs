//! Reads git's index, whose format gitformat-index(5) describes. git is not asked, since an index must be judged before
//! git ever sees it.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use super::Repository;
use crate::sandbox::paths::{entries, open_regular};

pub(crate) const MAX_INDEX_BYTES: u64 = 256 << 20;
/// Extensions that add no entry, and change the reading of none.
const PLAIN_EXTENSIONS: [&[u8; 4]; 4] = [b"TREE", b"REUC", b"UNTR", b"FSMN"];
/// git looks for this extension at a fixed distance from the end, and may then read entries from any offset.
const END_OF_ENTRIES: (&[u8], usize) = (b"EOIE", 32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A regular file or a link.
    File,
    Submodule,
    /// A folder of a sparse index, or what git itself never writes.
    Other,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub kind: Kind,
    /// Its mode, and its object's id.
    pub content: (u32, [u8; 32]),
    /// Above 0 for a side of a conflict.
    pub stage: u16,
    /// Whether git has seen a file with this content.
    pub was_seen: bool,
    /// Whether a sparse checkout leaves it out.
    pub is_skipped: bool,
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        #[cfg(unix)]
        return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&self.name).into();
        #[cfg(not(unix))]
        return String::from_utf8_lossy(&self.name).into_owned().into();
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub entries: Vec<Entry>,
    /// Whether git can find no entry in it but these.
    pub is_plain: bool,
}

impl Index {
    /// The index of a worktree, with the entries of the shared ones if it is split. A missing one is empty.
    pub fn of(repository: &Repository) -> Self {
        let hash_bytes = repository.hash_bytes();
        let read = |file: &Path| {
            let mut bytes = Vec::new();
            open_regular(file).map(|file| file.take(MAX_INDEX_BYTES).read_to_end(&mut bytes));
            Self::parse(&bytes, hash_bytes).unwrap_or_default()
        };
        let mut index = read(&repository.git_dir.join("index"));
        if !index.is_plain {
            let shared = entries(&repository.git_dir).filter(|file| file.file_stem() == Some("sharedindex".as_ref()));
            index.entries.extend(shared.flat_map(|file| read(&file).entries));
            index.entries.retain(|entry| !entry.name.is_empty());
            index.entries.sort_by(|one, other| one.name.cmp(&other.name));
        }
        index
    }

    /// None if it is cut short, or of an unknown version.
    pub fn parse(bytes: &[u8], hash_bytes: usize) -> Option<Self> {
        let (body, _checksum) = bytes.split_at_checked(bytes.len().checked_sub(hash_bytes)?)?;
        let mut rest = body.strip_prefix(b"DIRC")?;
        let (version, count) = (number(&mut rest).filter(|version| (2..=4).contains(version))?, number(&mut rest)?);
        let mut entries: Vec<Entry> = Vec::new();
        for _ in 0..count {
            let previous = (version == 4).then(|| entries.last().map_or(&[][..], |entry| &entry.name));
            entries.push(entry(&mut rest, hash_bytes, previous)?);
        }
        let (marker, distance) = END_OF_ENTRIES;
        let mut is_plain = body.len().checked_sub(distance).is_none_or(|start| !body[start..].starts_with(marker));
        while let Some(signature) = rest.split_off(..4) {
            is_plain &= PLAIN_EXTENSIONS.iter().any(|plain| signature == *plain);
            let length = number(&mut rest)?;
            rest.split_off(..usize::try_from(length).ok()?)?;
        }
        is_plain &= rest.is_empty() && entries.iter().all(|entry| entry.kind != Kind::Other);
        Some(Self { entries, is_plain })
    }

    /// The folders in which `git status` would look for another repository.
    pub fn submodules(&self, repository: &Repository) -> Vec<PathBuf> {
        let submodules = self.entries.iter().filter(|entry| entry.kind == Kind::Submodule);
        let is_inside = |path: &PathBuf| path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        let mut tops: Vec<_> =
            submodules.map(Entry::path).filter(is_inside).map(|it| repository.top.join(it)).collect();
        tops.dedup();
        tops
    }

    pub fn find(&self, name: &[u8]) -> Option<&Entry> {
        self.entries.get(self.entries.binary_search_by(|entry| entry.name.as_slice().cmp(name)).ok()?)
    }

    /// Whether it has a file at or below `relative`.
    pub fn tracks(&self, relative: &Path) -> bool {
        self.entries.iter().any(|entry| entry.path().starts_with(relative))
    }
}

/// `previous` is given where each name is written as a change to the one before it.
fn entry(rest: &mut &[u8], hash_bytes: usize, previous: Option<&[u8]>) -> Option<Entry> {
    const EXTENDED: u16 = 0x4000;
    const SKIP_WORKTREE: u16 = 0x4000;
    const LONG_NAME: usize = 0xfff;
    let start = *rest;
    let status = rest.split_off(..40)?;
    let mut id = [0; 32];
    id.get_mut(..hash_bytes)?.copy_from_slice(rest.split_off(..hash_bytes)?);
    let mut short = || Some(u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?));
    let flags = short()?;
    let more_flags = if flags & EXTENDED == 0 { 0 } else { short()? };

    let mut name = match previous {
        Some(previous) => previous[..previous.len().checked_sub(varint(rest)?)?].to_vec(),
        None => Vec::new(),
    };
    name.extend(rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?);
    // git goes by this length and not by the name's end, so the two must agree.
    if usize::from(flags) & LONG_NAME != name.len().min(LONG_NAME) {
        return None;
    }
    let used = start.len() - rest.len() + 1;
    *rest = start.get(if previous.is_some() { used } else { used.next_multiple_of(8) }..)?;

    let mode = number(&mut &status[24..])?;
    let kind = match mode {
        0o100644 | 0o100755 | 0o120000 => Kind::File,
        0o160000 => Kind::Submodule,
        _ => Kind::Other,
    };
    let (stage, was_seen) = (flags >> 12 & 3, status[..16] != [0; 16]);
    Some(Entry { name, kind, content: (mode, id), stage, was_seen, is_skipped: more_flags & SKIP_WORKTREE != 0 })
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.split_off(..4)?.first_chunk()?))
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
