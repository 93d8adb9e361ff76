//! Files across a link, a chunk at a time. The source always calls: it puts the files of its own messages there before
//! it sends them, and fetches those of each message or result that it is given.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::store::{Draft, Staged, blocking, failed, folders, open};
use crate::{
    kernel::{
        Code, Refusal, Result, Service,
        context::{Context, digest},
        links::{
            inbound,
            protocol::{CHUNK_BYTES, Chunk, FileRequest},
        },
        mailbox::files::{self, MAX_BYTES, MAX_FILES},
    },
    model::{EnvironmentId, Operation, SentFile, SentFileId},
    sandbox::{create_private, paths::entries},
};

/// A source may have the files of this many whole messages on their way.
const MESSAGES_AT_ONCE: u64 = 4;
/// What has not been written to for this long belongs to no call.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

fn uploads_of(context: &Context, source: &EnvironmentId) -> PathBuf {
    folders(context).uploads().join(digest(source.as_str()))
}

/// The source chooses the id, so it is not used as a name.
fn upload(context: &Context, source: &EnvironmentId, id: &SentFileId) -> PathBuf {
    uploads_of(context, source).join(digest(id.as_str()))
}

fn decoded(chunk: &Chunk) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(&chunk.0).map_err(|_| Refusal::invalid("a chunk of a file is not base64"))
}

/// A chunk of the server's copy.
pub(crate) async fn read_chunk(service: &Arc<Service>, id: &SentFileId, offset: u64) -> Result<Chunk> {
    let mut file = open(service, id)?;
    blocking(move || {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset.min(MAX_BYTES))).map_err(failed)?;
        file.take(CHUNK_BYTES).read_to_end(&mut bytes).map_err(failed)?;
        Ok(Chunk(BASE64_STANDARD.encode(bytes)))
    })
    .await
}

fn write_chunk(context: &Context, source: &EnvironmentId, id: &SentFileId, offset: u64, bytes: &[u8]) -> Result<()> {
    let folder = uploads_of(context, source);
    if offset.saturating_add(bytes.len() as u64) > MAX_BYTES {
        return Err(files::too_large());
    }
    let sizes = Vec::from_iter(entries(&folder).filter_map(|path| Some(path.metadata().ok()?.len())));
    if sizes.iter().sum::<u64>() >= MESSAGES_AT_ONCE * MAX_BYTES
        || sizes.len() as u64 > MESSAGES_AT_ONCE * MAX_FILES as u64
    {
        return Err(Refusal::new(
            Code::RateLimited,
            "Too many files are on their way over this link. Try again later.",
        ));
    }
    let write = || {
        create_private(&folder)?;
        let mut file = File::options().write(true).create(true).truncate(false).open(upload(context, source, id))?;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    };
    write().map_err(failed)
}

impl Service {
    /// Answers an authenticated source. It can fetch only what it knows the id of, and is told an id only with a message
    /// or an answer that it may have.
    pub async fn transfer_chunk(self: &Arc<Self>, source: &EnvironmentId, request: FileRequest) -> Result<Chunk> {
        match request {
            FileRequest::Get { id, offset } => {
                let gives_files = [Operation::Wait, Operation::Reply, Operation::Read];
                self.read(|tx| inbound::check_may_transfer(tx, source, &gives_files))?;
                read_chunk(self, &id, offset).await
            }
            FileRequest::Put { id, offset, chunk } => {
                self.read(|tx| inbound::check_may_transfer(tx, source, &[Operation::Send]))?;
                let (service, source) = (Arc::clone(self), source.clone());
                blocking(move || write_chunk(&service, &source, &id, offset, &decoded(&chunk)?)).await?;
                Ok(Chunk::default())
            }
        }
    }
}

/// At the destination: copies the files that `source` has put here, if they are what it says.
pub(crate) async fn copy_uploaded(service: &Arc<Service>, source: &EnvironmentId, said: &[SentFile]) -> Result<Staged> {
    let mut staged = Staged::new(service);
    if said.is_empty() {
        return Ok(staged);
    }
    files::check(said)?;
    let (service, source, said) = (Arc::clone(service), source.clone(), said.to_vec());
    blocking(move || {
        let incomplete = || Refusal::invalid("A file did not arrive whole, and nothing was sent. Send it again.");
        for file in &said {
            let content = File::open(upload(&service, &source, &file.id)).map_err(|_| incomplete())?;
            staged.add(file.name.clone(), content)?;
        }
        let is_whole = staged.files.iter().zip(&said).all(|(copy, file)| copy.sha256 == file.sha256);
        if is_whole { Ok(staged) } else { Err(incomplete()) }
    })
    .await
}

/// Once their call has been answered. What cannot be deleted now is deleted as abandoned.
pub(crate) fn delete_uploaded(context: &Context, source: &EnvironmentId, files: &[SentFile]) {
    files.iter().take(MAX_FILES).for_each(|file| drop(fs::remove_file(upload(context, source, &file.id))));
}

/// Deletes the uploads, and the half-made copies, that a lost call or a crash has left.
pub(crate) fn delete_abandoned(context: &Context) {
    let is_old = |path: &Path| -> io::Result<bool> {
        Ok(path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
    };
    let all = entries(&folders(context).uploads()).flat_map(|entry| entries(&entry).chain([entry]));
    all.filter(|path| path.is_file() && is_old(path).unwrap_or(false)).for_each(|path| drop(fs::remove_file(path)));
}

/// At the source: copies the files that `destination` offers, under ids of this side's. `get` fetches a chunk, or finds
/// that the file is gone. One that is gone or damaged keeps its place in the list, and has no copy.
pub(crate) async fn fetch<F: Future<Output = Result<Option<Chunk>>>>(
    service: &Arc<Service>,
    destination: &EnvironmentId,
    offered: &[SentFile],
    get: impl Fn(FileRequest) -> F,
) -> Result<Staged> {
    files::check(offered)?;
    let mut staged = Staged::new(service);
    for file in offered {
        // The same each time, so that a result which is both waited for and sent is fetched once.
        let id =
            SentFileId::from_digest(&digest(&format!("{destination} {} {:?} {}", file.id, file.sha256, file.size)));
        let own = SentFile { id, ..file.clone() };
        staged.files.push(own.clone());
        if staged.reserve(&own.id) {
            continue;
        }
        let folder = folders(service).uploads();
        let mut content = create_private(&folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(failed)?;
        for offset in (0..file.size).step_by(CHUNK_BYTES as usize) {
            let Some(chunk) = get(FileRequest::Get { id: file.id.clone(), offset }).await? else { break };
            let append = move || {
                let bytes = decoded(&chunk)?;
                io::copy(&mut bytes.as_slice().take(CHUNK_BYTES), &mut content).map_err(failed)?;
                Ok(content)
            };
            content = blocking(append).await?;
        }
        let service = Arc::clone(service);
        let keep = move || {
            content.rewind()?;
            let draft = Draft::write(&service, content)?;
            if draft.is(&own) { draft.keep_as(&service, &own.id) } else { Ok(()) }
        };
        blocking(move || keep().map_err(failed)).await?;
    }
    Ok(staged)
}
