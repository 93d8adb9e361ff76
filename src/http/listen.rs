//! Accepting connections, within limits that idle and slow ones cannot use to keep the user out.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::capacity::CAPACITY;

/// How long a connection may take to send a request's head, or stay silent between requests.
const HEAD_TIME: Duration = Duration::from_secs(120);
const MAX_HEAD: usize = 64 << 10;
/// How long answers in progress may take once the server stops.
const GRACE: Duration = Duration::from_secs(3);

/// The connections with no authenticated request in progress, oldest first.
#[derive(Default)]
struct Idle {
    last_key: u64,
    connections: BTreeMap<u64, CancellationToken>,
}

impl Idle {
    fn close_oldest(&mut self) {
        if let Some((_, oldest)) = self.connections.pop_first() {
            oldest.cancel();
        }
    }
}

struct Shared {
    idle: Arc<Mutex<Idle>>,
    /// Its key in `idle`.
    key: Mutex<u64>,
    close: CancellationToken,
}

/// The connection that a request came on. It is among the request's extensions.
#[derive(Clone)]
pub(super) struct Connection(Arc<Shared>);

pub(super) struct Busy(Connection);

impl Connection {
    fn mark_idle(&self) {
        let mut idle = self.0.idle.lock();
        idle.last_key += 1;
        let key = idle.last_key;
        *self.0.key.lock() = key;
        idle.connections.insert(key, self.0.close.clone());
        if idle.connections.len() > CAPACITY.max_idle {
            idle.close_oldest();
        }
    }

    /// Keeps the connection from being closed to make room, until the guard is dropped.
    pub fn mark_busy(&self) -> Busy {
        self.0.idle.lock().connections.remove(&self.0.key.lock());
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.mark_idle();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.idle.lock().connections.remove(self.key.get_mut());
    }
}

/// Serves until `stopping` is cancelled. `secure` does the TLS handshake, where there is one.
pub(crate) async fn serve<S, F>(
    listener: TcpListener,
    router: Router,
    stopping: CancellationToken,
    secure: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (tasks, idle) = (TaskTracker::new(), Arc::<Mutex<Idle>>::default());
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let stream = match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => secure(stream),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // The likeliest cause is that no descriptor is left.
                idle.lock().close_oldest();
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let close = CancellationToken::new();
        let connection =
            Connection(Arc::new(Shared { idle: Arc::clone(&idle), key: Mutex::new(0), close: close.clone() }));
        connection.mark_idle();
        let (router, stopping) = (router.clone(), stopping.clone());
        tasks.spawn(close.run_until_cancelled_owned(async move {
            let Some(Ok(Ok(stream))) = stopping.run_until_cancelled(tokio::time::timeout(HEAD_TIME, stream)).await
            else {
                return;
            };
            let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(connection.clone());
                router.clone().oneshot(request)
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD).writev(false);
            let mut served = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
            if stopping.run_until_cancelled(served.as_mut()).await.is_none() {
                served.as_mut().graceful_shutdown();
                let _ = served.await;
            }
        }));
        // Lets an evicted connection close, and a new one be read, before a flood brings the next.
        tokio::task::yield_now().await;
    }
    drop(listener);
    tasks.close();
    let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        time::Instant,
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_sends_no_whole_head_is_closed_after_two_minutes() {
        for sent in ["", "POST /mcp HT"] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let _connection = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            // The bytes go through memory, since the paused clock does not wait for a socket.
            let (mut client, server) = tokio::io::duplex(64);
            let server = Mutex::new(Some(server));
            let secure = move |_| std::future::ready(Ok(server.lock().take().unwrap()));
            tokio::spawn(serve(listener, Router::new(), CancellationToken::new(), secure));
            client.write_all(sent.as_bytes()).await.unwrap();
            let start = Instant::now();
            assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
            assert_eq!(start.elapsed().as_secs(), 120);
        }
    }
}
