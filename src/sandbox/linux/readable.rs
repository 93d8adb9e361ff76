//! Waiting for a descriptor that is neither a file nor a stream, such as inotify's.

use std::{io, os::fd::OwnedFd};

use tokio::net::unix::pipe::Receiver;

/// tokio's own type for this needs `unsafe`. Its pipe only registers the descriptor, and works for any kind.
pub(super) struct Readable(Receiver);

impl Readable {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    pub fn descriptor(&self) -> &Receiver {
        &self.0
    }

    pub async fn ready(&self) -> io::Result<()> {
        self.0.readable().await
    }

    /// Waits, and gives what `read_all` makes of all that there is to read.
    pub async fn drain<'a, T>(&'a self, read_all: impl FnOnce(&'a Receiver) -> T) -> io::Result<T> {
        self.ready().await?;
        // First, so that what arrives during the reading counts as new.
        let _ = self.0.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(read_all(&self.0))
    }
}
