//! Keeps a second `join` from cutting off the first unasked.

use std::fs::{self, File, TryLockError};

use anyhow::{Result, ensure};

use crate::{cli::output, kernel::store::Folder, model::ThreadId};

/// Marks the thread as joined until the file is dropped, or this process dies.
pub(crate) fn claim(folder: &Folder, thread: &ThreadId, replace: bool) -> Result<File> {
    let locks = folder.path().join("joined");
    fs::create_dir_all(&locks)?;
    // An id may hold a colon, which Windows allows in no file's name.
    let path = locks.join(format!("{}.lock", thread.as_str().replace(':', "+")));
    let lock = File::create(&path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {}
        other => return Ok(other.map(|()| lock)?),
    }
    let question = format!("Another terminal has joined {thread}. Take the thread from its agent?");
    ensure!(
        replace || output::confirm(&question)?,
        "another terminal has joined {thread}; end that agent, name a new thread, or give --replace"
    );
    // The first keeps its lock, on a file that no longer has a name.
    fs::remove_file(&path)?;
    let lock = File::create(&path)?;
    lock.try_lock()?;
    Ok(lock)
}
