//! The source's requests for the chunks of files.

use std::time::Duration;

use super::{
    Links,
    client::{ANSWER_TIMEOUT, Failure},
    exchange::{relay, unreachable},
};
use crate::{
    kernel::{
        Code, Result,
        grants::linked::Outbound,
        links::{
            protocol::{CHUNK_BYTES, Chunk, FileRequest, Synced},
            remote_calls::RemoteCall,
        },
    },
    model::SentFile,
    service::files::{Staged, transfer},
};

/// Enough for a chunk on a slow line.
const CHUNK_TIMEOUT: Duration = ANSWER_TIMEOUT.saturating_mul(6);
/// A destination limits a source's requests, and a large file is many. It is asked this often, with a rest between.
const TRIES: usize = 20;
const REST: Duration = Duration::from_millis(250);

impl Links {
    /// None if the destination has no such file, or takes none.
    async fn chunk(&self, link: &Outbound, request: FileRequest) -> Result<Option<Chunk>> {
        let (client, name, mut tries) = (self.client(link)?, &link.peer.name, 1..TRIES);
        loop {
            return match client.post(&self.service, "file", &request, CHUNK_TIMEOUT).await {
                Ok(chunk) => Ok(Some(chunk)),
                Err(Failure::Rejected(refusal)) if refusal.code == Code::RateLimited && tries.next().is_some() => {
                    tokio::time::sleep(REST).await;
                    continue;
                }
                Err(Failure::Rejected(refusal)) if refusal.code == Code::NotFound => Ok(None),
                Err(Failure::Rejected(refusal)) => Err(relay(name, &refusal)),
                Err(Failure::Unreachable { cause, .. }) => Err(unreachable(name, &cause)),
            };
        }
    }

    /// The same, if the call that the file belongs to is still allowed.
    pub(super) async fn chunk_for(&self, remote: &RemoteCall, request: FileRequest) -> Result<Option<Chunk>> {
        self.chunk(&self.service.read(|tx| remote.prepare(tx))?.link, request).await
    }

    /// Puts the files of a message at the destination.
    pub(super) async fn upload(&self, remote: &RemoteCall, files: &[SentFile]) -> Result<()> {
        for SentFile { id, size, .. } in files {
            for offset in (0..*size.max(&1)).step_by(CHUNK_BYTES as usize) {
                let chunk = transfer::read_chunk(&self.service, id, offset).await?;
                let taken = self.chunk_for(remote, FileRequest::Put { id: id.clone(), offset, chunk }).await?;
                taken.ok_or_else(|| unreachable(remote.environment.as_str(), "it must be upgraded to take files"))?;
            }
        }
        Ok(())
    }

    /// Fetches the files of the first message that has any, and leaves the messages after it for the next sync. The
    /// copies must be held until the messages are stored.
    pub(super) async fn fetch_synced(&self, link: &Outbound, synced: &mut Synced) -> Result<Option<Staged>> {
        let Some(first) = synced.messages.iter().position(|it| !it.extras.files.is_empty()) else { return Ok(None) };
        synced.messages.truncate(first + 1);
        let files = &mut synced.messages[first].extras.files;
        let staged = transfer::fetch(&self.service, &link.peer.environment, files, |it| self.chunk(link, it)).await?;
        files.clone_from(&staged.files);
        Ok(Some(staged))
    }
}
