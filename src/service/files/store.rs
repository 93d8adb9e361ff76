//! Making copies, and deleting those that no thread has.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::PathBuf,
    sync::Arc,
};

use sha2::{Digest, Sha256};

use crate::{
    kernel::{
        Code, Refusal, Result, Service, WriteTx,
        context::Context,
        mailbox::files::{self, MAX_BYTES},
        store::sync_folder,
    },
    model::{Hex, SentFile, SentFileId, text},
    sandbox::{Folders, create_private, paths::entries},
};

const BUFFER_BYTES: usize = 256 << 10;

pub(super) fn folders(context: &Context) -> Folders {
    Folders::new(context.folder.path())
}

pub(super) fn path_of(context: &Context, id: &SentFileId) -> PathBuf {
    folders(context).sent_files().join(id.as_str())
}

pub(super) fn failed(error: io::Error) -> Refusal {
    Refusal::new(Code::Unavailable, format!("hallpass could not copy a file: {error}. Try again."))
}

pub(super) fn open(context: &Context, id: &SentFileId) -> Result<File> {
    File::open(path_of(context, id)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Refusal::new(Code::NotFound, "that file is no longer stored; have it sent again"),
        _ => failed(error),
    })
}

/// Runs `work` on a thread where it delays no call.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Refusal::stopping()))
}

/// Copies that are safe from deletion until this is dropped. Those that no thread has by then are deleted.
pub(crate) struct Staged {
    service: Arc<Service>,
    in_use: Vec<SentFileId>,
    pub files: Vec<SentFile>,
}

impl Staged {
    pub fn new(service: &Arc<Service>) -> Self {
        Self { service: Arc::clone(service), in_use: Vec::new(), files: Vec::new() }
    }

    /// The one file of a message, from content that is at hand.
    pub async fn of(service: &Arc<Service>, name: String, content: File) -> Result<Self> {
        let mut staged = Self::new(service);
        blocking(move || staged.add(name, content).map(|()| staged)).await
    }

    /// Says whether there is a copy with this id already.
    pub(super) fn reserve(&mut self, id: &SentFileId) -> bool {
        *self.service.files_in_use.lock().entry(id.clone()).or_default() += 1;
        self.in_use.push(id.clone());
        path_of(&self.service, id).exists()
    }

    /// Copies one more file, within the limits of one message.
    pub(super) fn add(&mut self, name: String, content: impl Read) -> Result<()> {
        let (id, room) = (SentFileId::generate(), MAX_BYTES - self.files.iter().map(|file| file.size).sum::<u64>());
        self.reserve(&id);
        let draft = Draft::write(&self.service, content.take(room + 1)).map_err(failed)?;
        if draft.size > room {
            let name = text::clip(&name, 100);
            return Err(Refusal::invalid(format!("There is no room for {name:?}. {}", files::too_large().message)));
        }
        self.files.push(SentFile { id: id.clone(), name, size: draft.size, sha256: draft.sha256.clone() });
        files::check(&self.files)?;
        draft.keep_as(&self.service, &id).map_err(failed)
    }

    /// As [`Service::write`], for work that stores the files with a message or a run.
    pub async fn write<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut WriteTx, &[SentFile]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (service, staged) = (Arc::clone(&self.service), Arc::new(self));
        // The answer holds them too, so they stay until the commit even if the caller has gone.
        let held = Arc::clone(&staged);
        service.write(move |tx| work(tx, &held.files).map(|answer| (answer, held))).await.map(|(answer, _)| answer)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        for id in &self.in_use {
            let mut in_use = self.service.files_in_use.lock();
            match in_use.get_mut(id) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(in_use.remove(id)),
            }
            drop(in_use);
            // While the server stops, a write may still be on its way. The next start deletes what is left.
            if !self.service.stopping.is_cancelled() {
                delete_if_unused(&self.service, id);
            }
        }
    }
}

/// A copy that has no id yet. It is deleted if it gets none.
pub(super) struct Draft {
    file: tempfile::NamedTempFile,
    size: u64,
    sha256: Hex,
}

impl Draft {
    pub fn write(context: &Context, mut content: impl Read) -> io::Result<Self> {
        let folder = folders(context).uploads();
        create_private(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, vec![0; BUFFER_BYTES]);
        while let count @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            file.write_all(&buffer[..count])?;
            size += count as u64;
        }
        Ok(Self { file, size, sha256: Hex::of(&hasher.finalize()) })
    }

    pub fn is(&self, file: &SentFile) -> bool {
        (self.size, &self.sha256) == (file.size, &file.sha256)
    }

    /// It is durable when this returns.
    pub fn keep_as(self, context: &Context, id: &SentFileId) -> io::Result<()> {
        let folder = folders(context).sent_files();
        create_private(&folder)?;
        #[cfg(unix)]
        self.file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o400))?;
        self.file.as_file().sync_all()?;
        self.file.persist(folder.join(id.as_str()))?;
        sync_folder(&folder)
    }
}

/// Deletes a copy, and what projects were given of it, unless a thread or a call has it. A failure is logged, and the
/// next round of maintenance tries again.
pub(crate) fn delete_if_unused(service: &Service, id: &SentFileId) {
    let in_use = service.files_in_use.lock();
    if in_use.contains_key(id) || service.read(|tx| files::is_kept(tx, id)).unwrap_or(true) {
        return;
    }
    let folders = folders(service);
    let mut given = folders.all_received().map(|folder| folder.join(id.as_str())).filter(|folder| folder.exists());
    let deleted = given.try_for_each(fs::remove_dir_all).and_then(|()| fs::remove_file(path_of(service, id)));
    if let Some(error) = deleted.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!(%error, "a sent file could not be deleted");
    }
}

/// The same for every copy.
pub(crate) async fn delete_unused(service: &Arc<Service>) -> Result<()> {
    let service = Arc::clone(service);
    blocking(move || {
        let ids = entries(&folders(&service).sent_files()).filter_map(|path| path.file_name()?.to_str()?.parse().ok());
        ids.for_each(|id| delete_if_unused(&service, &id));
        Ok(())
    })
    .await
}
