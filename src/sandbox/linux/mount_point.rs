//! An empty folder in the user's tree, for as long as a sandbox needs a place to mount on.
//!
//! git's settings may name a hooks folder, and its index a submodule, that is not there. An agent could make either.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::sandbox::{
    Folders,
    dir::Dir,
    folders::{create_private, named_for},
};

pub(super) struct MountPoint {
    folder: PathBuf,
    /// Locked by every sandbox that uses the folder. It names the topmost folder that was made, if any was.
    record: File,
}

impl MountPoint {
    pub fn hold(folders: &Folders, folder: &Path) -> io::Result<Self> {
        let records = folders.root().join("mount-points");
        create_private(&records)?;
        let mut record = File::options().read(true).append(true).create(true).open(named_for(&records, folder))?;
        record.lock_shared()?;
        let missing = folder.ancestors().take_while(|above| above.symlink_metadata().is_err()).last();
        if let Some((topmost, above)) = missing.and_then(|topmost| Some((topmost, topmost.parent()?))) {
            record.set_len(0)?;
            record.write_all(topmost.as_os_str().as_bytes())?;
            Dir::open(above)?.make(folder.strip_prefix(above).map_err(io::Error::other)?)?;
        }
        Ok(Self { folder: folder.into(), record })
    }

    /// The last sandbox to end removes what was made, if it is still empty.
    fn release(&mut self) -> io::Result<()> {
        self.record.try_lock()?;
        let mut topmost = Vec::new();
        io::Seek::rewind(&mut self.record)?;
        self.record.read_to_end(&mut topmost)?;
        self.record.set_len(0)?;
        let was_made = |folder: &&Path| !topmost.is_empty() && folder.starts_with(OsStr::from_bytes(&topmost));
        for folder in self.folder.ancestors().take_while(was_made) {
            let (above, name) = crate::sandbox::dir::split(folder)?;
            fs::remove_dir(Dir::open(above)?.entry(name))?;
        }
        Ok(())
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
