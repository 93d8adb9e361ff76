//! What a program inside sends on one connection: held back while it is read, and passed on once it is allowed.

use std::{io, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use super::protocols::{self, MAX_HEAD_BYTES, Parsed, Protocol};
use crate::{
    model::{HostName, HostPort, NameOrAddress},
    sandbox::linux::relay,
};

/// How long a refused client has to show its protocol. One that waits for the server to speak gets a reset after it.
const SPEAKS_WITHIN: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 16 << 10;

/// Why no more is passed on.
pub(super) enum Stop {
    /// The client has sent all.
    Ended,
    /// The user would have to allow this.
    NotListed(HostPort),
    Unreadable,
    Failed,
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Failed
    }
}

/// The other end, and who counts what is sent to it.
#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub stream: &'a TcpStream,
    pub count: &'a dyn Fn(usize),
}

impl Server<'_> {
    pub async fn send(self, bytes: &[u8]) -> io::Result<()> {
        relay::write_all(self.stream, bytes).await?;
        (self.count)(bytes.len());
        Ok(())
    }
}

pub(super) struct Client<'a> {
    stream: &'a TcpStream,
    buffer: Vec<u8>,
    /// How much of the buffer the server already has.
    sent: usize,
}

impl<'a> Client<'a> {
    pub fn new(stream: &'a TcpStream) -> Self {
        Self { stream, buffer: Vec::new(), sent: 0 }
    }

    /// Waits until `parse` has a whole message, and gives it with its length. None of it is passed on.
    pub async fn read<T>(&mut self, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<(T, usize), Stop> {
        loop {
            match parse(&self.buffer) {
                Parsed::Complete(message, length) => return Ok((message, length)),
                Parsed::Partial if self.buffer.len() < MAX_HEAD_BYTES => self.fill().await?,
                Parsed::Partial | Parsed::Invalid => return Err(Stop::Unreadable),
            }
        }
    }

    /// Passes on one message that needs no check.
    pub async fn pass_message<T>(&mut self, to: Server<'_>, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, Stop> {
        let (message, length) = self.read(parse).await?;
        self.pass(to, length as u64).await.map(|()| message)
    }

    /// Until it can tell, the bytes are passed on: another protocol may wait for an answer to them, and they ask a web
    /// server for nothing yet.
    pub async fn recognize(&mut self, to: Server<'_>, is_web_port: bool) -> Result<Protocol, Stop> {
        loop {
            if let Some(protocol) = protocols::recognize(&self.buffer, is_web_port) {
                return Ok(protocol);
            }
            to.send(&self.buffer[self.sent..]).await?;
            self.sent = self.buffer.len();
            self.fill().await?;
        }
    }

    /// Passes on the next `length` bytes.
    pub async fn pass(&mut self, to: Server<'_>, length: u64) -> Result<(), Stop> {
        let buffered = self.buffer.len().min(usize::try_from(length).unwrap_or(usize::MAX));
        to.send(&self.buffer[self.sent.min(buffered)..buffered]).await?;
        self.discard(buffered);
        let rest = length - buffered as u64;
        if relay::pass(self.stream, to.stream, rest, to.count).await? < rest { Err(Stop::Ended) } else { Ok(()) }
    }

    pub async fn pass_all(&mut self, to: Server<'_>) -> Result<(), Stop> {
        self.pass(to, u64::MAX).await
    }

    pub fn discard(&mut self, length: usize) {
        self.buffer.drain(..length);
        self.sent = self.sent.saturating_sub(length);
    }

    /// The name in the TLS hello or the HTTP request that the client is sending.
    pub async fn named_host(&mut self) -> Option<HostName> {
        let named = async {
            if let Ok((name, _)) = self.read(protocols::tls_name).await {
                return name;
            }
            match self.read(protocols::http_request).await.ok()?.0.host? {
                NameOrAddress::Name(name) => Some(name),
                NameOrAddress::Address(_) => None,
            }
        };
        timeout(SPEAKS_WITHIN, named).await.ok()?
    }

    /// Says no in the client's own protocol, or with a reset if that is unknown.
    pub async fn refuse(mut self, explanation: &str) {
        if self.buffer.is_empty() {
            let _ = timeout(SPEAKS_WITHIN, self.fill()).await;
        }
        let Some(answer) = protocols::refusal(&self.buffer, explanation) else { return relay::reset(self.stream) };
        let say = async {
            relay::write_all(self.stream, &answer).await?;
            relay::end(self.stream)?;
            // Closing with bytes unread would reset the connection, and the answer could be lost.
            while self.fill().await.is_ok() {
                self.buffer.clear();
            }
            io::Result::Ok(())
        };
        let _ = timeout(SPEAKS_WITHIN, say).await;
    }

    async fn fill(&mut self) -> Result<(), Stop> {
        self.buffer.reserve(READ_BYTES);
        let (stream, buffer) = (self.stream, &mut self.buffer);
        match stream.async_io(tokio::io::Interest::READABLE, || stream.try_read_buf(buffer)).await? {
            0 => Err(Stop::Ended),
            _ => Ok(()),
        }
    }
}
