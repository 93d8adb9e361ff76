//! Following and reading paths that an agent may have tampered with.

use std::{
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;
const MAX_TEXT_BYTES: u64 = 1 << 20;

pub(crate) struct Resolved {
    /// Has no link in it, and is spelt as on the disk. Its end need not exist.
    pub real: PathBuf,
    /// Where each link on the way lies.
    pub links: Vec<PathBuf>,
}

/// Follows links as the kernel would, dangling ones too.
pub(crate) fn resolve(path: &Path) -> io::Result<Resolved> {
    let (mut real, mut links, mut rest) = (PathBuf::new(), Vec::new(), std::path::absolute(path)?);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(Resolved { real: as_on_disk(real), links }) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::Normal(name) if real.join(name).is_symlink() => {
                if links.len() == MAX_LINKS {
                    return Err(io::Error::other("it has too many links"));
                }
                links.push(real.join(name));
                after = real.join(name).read_link()?.join(after);
            }
            Component::Normal(_) | Component::Prefix(_) | Component::RootDir => real.push(part),
        }
        rest = after;
    }
}

/// On macOS and Windows a name may be given in any letter case, and on Windows in a short form.
fn as_on_disk(path: PathBuf) -> PathBuf {
    if cfg!(target_os = "linux") {
        return path;
    }
    let canonical = path.ancestors().find_map(|above| {
        let mut canonical = dunce::canonicalize(above).ok()?;
        canonical.extend(path.strip_prefix(above).ok()?);
        Some(canonical)
    });
    canonical.unwrap_or(path)
}

/// For canonical paths. On Windows a long one has a prefix that its folder's lacks.
pub(crate) fn is_within(path: &Path, folder: &Path) -> bool {
    path.ancestors().any(|above| dunce::simplified(above) == folder)
}

/// What `path` means if it begins with `~`.
pub(crate) fn at_home(path: &Path) -> Option<PathBuf> {
    path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)))
}

/// Where `path` leads, or `path` itself if it leads nowhere.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    resolve(path).map_or_else(|_| path.into(), |resolved| resolved.real)
}

/// `path` with each `..` applied to the text, as Node.js does it.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// The paths in `folder`, or none if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether `path` is a folder, and not a link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// The start of a regular file. An agent may have put a pipe there, on which a plain read would block.
pub(crate) fn read_text(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open_regular(file)?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

pub(crate) fn open_regular(file: &Path) -> Option<fs::File> {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, rustix::fs::OFlags::NONBLOCK.bits().cast_signed());
    options.read(true).open(file).ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
}
