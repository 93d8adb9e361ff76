//! Listening on either side of a sandbox's network, and carrying connections across.

use std::{
    cell::RefCell,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::{
    io::Interest,
    net::{TcpListener, TcpSocket, TcpStream, UnixStream},
    sync::Semaphore,
    task::spawn_local,
};
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, Resource};

/// Connections that cross at once, in both directions. More wait to be accepted.
pub(super) const MAX_CONNECTIONS: usize = 1024;
const PIPE_BYTES: usize = 1 << 20;
const MAX_SPARE_PIPES: usize = 1;

static CONNECTIONS: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);

/// Listens until it is dropped. The connections that it has accepted go on.
pub(super) type Listening = AbortOnDropHandle<()>;

#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Inside(&'a Channel),
    Outside,
}

impl Side<'_> {
    fn socket(self, address: SocketAddr) -> io::Result<TcpSocket> {
        let socket = match self {
            Self::Outside if address.is_ipv4() => TcpSocket::new_v4()?,
            Self::Outside => TcpSocket::new_v6()?,
            Self::Inside(channel) => {
                let socket = channel.open(if address.is_ipv4() { Resource::Tcp4 } else { Resource::Tcp6 })?;
                rustix::io::ioctl_fionbio(&socket, true)?;
                // Loopback has no congestion, and a default such as BBR would only pace it. Every kernel has Reno.
                let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
                TcpSocket::from_std_stream(socket.into())
            }
        };
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    pub fn listen(self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket(address)?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    }

    /// Listens at `address`, and at `::1` too where there is IPv6, since `localhost` may mean either.
    pub fn listen_on_both(self, address: Ipv4Addr, port: u16) -> io::Result<Vec<TcpListener>> {
        let first = self.listen((address, port).into())?;
        match self.listen((Ipv6Addr::LOCALHOST, port).into()) {
            Ok(second) => Ok(vec![first, second]),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            Err(_) => Ok(vec![first]),
        }
    }

    pub async fn connect(self, address: SocketAddr) -> io::Result<TcpStream> {
        self.socket(address)?.connect(address).await
    }

    pub async fn connect_to_localhost(self, port: u16) -> io::Result<TcpStream> {
        match self.connect((Ipv4Addr::LOCALHOST, port).into()).await {
            Ok(stream) => Ok(stream),
            Err(_) => self.connect((Ipv6Addr::LOCALHOST, port).into()).await,
        }
    }
}

/// Runs `handle` for each connection that `accept` gives.
pub(super) fn serve<S: 'static>(
    accept: impl AsyncFn() -> io::Result<S> + 'static,
    handle: impl AsyncFn(S) + Clone + 'static,
) -> Listening {
    AbortOnDropHandle::new(spawn_local(async move {
        loop {
            let Ok(stream) = accept().await else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (place, handle) = (CONNECTIONS.acquire().await, handle.clone());
            spawn_local(async move {
                handle(stream).await;
                drop(place);
            });
        }
    }))
}

/// Joins each connection to the one that `connect` makes for it, and resets it if there is none.
pub(super) fn forward<S: Stream>(
    listener: TcpListener,
    connect: impl AsyncFn(&TcpStream) -> io::Result<S> + Clone + 'static,
) -> Listening {
    let handle = async move |near: TcpStream| {
        let carried = async { join(&connect(&near).await?, &near).await };
        if carried.await.is_err() {
            reset(&near);
        }
    };
    serve(async move || Ok(listener.accept().await?.0), handle)
}

pub(super) trait Stream: AsFd {
    /// Calls `act` whenever the socket is ready, until it does not give `WouldBlock`.
    async fn when<T>(&self, interest: Interest, act: impl FnMut() -> io::Result<T>) -> io::Result<T>;
}

impl Stream for TcpStream {
    async fn when<T>(&self, interest: Interest, act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.async_io(interest, act).await
    }
}

impl Stream for UnixStream {
    async fn when<T>(&self, interest: Interest, act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.async_io(interest, act).await
    }
}

pub(super) async fn join(one: &impl Stream, other: &impl Stream) -> io::Result<()> {
    tokio::try_join!(pass_to_end(one, other), pass_to_end(other, one)).map(drop)
}

pub(super) async fn pass_to_end(from: &impl Stream, to: &impl Stream) -> io::Result<()> {
    pass(from, to, u64::MAX, &|_| ()).await?;
    end(to)
}

/// Moves up to `most` bytes with splice(2), which copies none. Gives how many there were, and tells `count` as they go.
pub(super) async fn pass(from: &impl Stream, to: &impl Stream, most: u64, count: &dyn Fn(usize)) -> io::Result<u64> {
    let mut passed = 0;
    while passed < most {
        let wanted = (most - passed).min(PIPE_BYTES as u64) as usize;
        let pipe = from.when(Interest::READABLE, || Pipe::filled(from, wanted)).await?;
        if pipe.held == 0 {
            break;
        }
        passed += pipe.held as u64;
        pipe.empty_into(to, count).await?;
    }
    Ok(passed)
}

pub(super) async fn write_all(to: &impl Stream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to.when(Interest::WRITABLE, || Ok(rustix::io::write(to, bytes)?)).await?..];
    }
    Ok(())
}

/// Tells the other end that nothing more comes.
pub(super) fn end(stream: &impl Stream) -> io::Result<()> {
    Ok(rustix::net::shutdown(stream, rustix::net::Shutdown::Write)?)
}

/// Makes closing the connection reset it. A plain close would pass for the end of the answer.
pub(super) fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// A connection has one only while bytes are on their way, since the kernel bounds the room in a user's pipes.
struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    held: usize,
}

thread_local! {
    /// All are empty.
    static SPARE_PIPES: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A smaller one is only slower.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
        Ok(Self { reader, writer, held: 0 })
    }

    /// It holds nothing if `from` has ended.
    fn filled(from: &impl AsFd, most: usize) -> io::Result<Self> {
        let pipe = SPARE_PIPES.with_borrow_mut(Vec::pop).map_or_else(Self::new, Ok)?;
        match rustix::pipe::splice(from, None, &pipe.writer, None, most, SpliceFlags::NONBLOCK) {
            Ok(held) => Ok(Self { held, ..pipe }),
            Err(error) => {
                pipe.keep();
                Err(error.into())
            }
        }
    }

    async fn empty_into(mut self, to: &impl Stream, count: &dyn Fn(usize)) -> io::Result<()> {
        while self.held > 0 {
            let splice = || Ok(rustix::pipe::splice(&self.reader, None, to, None, self.held, SpliceFlags::NONBLOCK)?);
            let moved = to.when(Interest::WRITABLE, splice).await?;
            self.held -= moved;
            count(moved);
        }
        self.keep();
        Ok(())
    }

    fn keep(self) {
        SPARE_PIPES.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE_PIPES).then_some(self)));
    }
}
