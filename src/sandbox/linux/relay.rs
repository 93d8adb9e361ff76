//! Listening on either side of a sandbox's network, and carrying connections across.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    task::spawn_local,
};
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, Resource};

/// Connections that cross at once, in both directions. More wait to be accepted.
pub(super) const MAX_CONNECTIONS: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;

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
pub(super) fn forward<S: AsyncRead + AsyncWrite + Unpin>(
    listener: TcpListener,
    connect: impl AsyncFn(&TcpStream) -> io::Result<S> + Clone + 'static,
) -> Listening {
    let handle = async move |mut near: TcpStream| {
        let carried = async { join(connect(&near).await?, &mut near).await };
        if carried.await.is_err() {
            // A plain close would pass for the end of the answer.
            let _ = rustix::net::sockopt::set_socket_linger(&near, Some(Duration::ZERO));
        }
    };
    serve(async move || Ok(listener.accept().await?.0), handle)
}

pub(super) async fn join(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}
