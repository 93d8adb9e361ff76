//! One connection out of a sandbox: whether it is made, what it may ask for, and when it is cut.

use std::{cell::RefCell, collections::BTreeMap, io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, sync::oneshot, time::timeout};

use super::{
    client::{Client, Server, Stop},
    gate::{Gate, PATIENCE},
    names,
    policy::{Found, Policy},
    protocols::{self, Body, Parsed, Protocol, SOCKS_VERSION},
};
use crate::{
    model::{HostPort, NameOrAddress},
    sandbox::{
        linux::relay::{self, Side},
        network::Outcome,
    },
};

/// How long one address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
/// The hosts that one connection may ask for.
const MAX_HOSTS: usize = 256;

/// What was connected to, which settles how much of the client's bytes must be read.
#[derive(Clone, Copy)]
enum Route {
    /// An address that is allowed, whatever is asked of it.
    Address(Found),
    /// An address that only its name allows. Other names may be served there.
    Name(Found),
    Proxy,
    /// A host that a proxy has connected to.
    Tunnel,
}

struct Connection<'a> {
    gate: &'a Gate,
    /// Where the bytes are going. Through a proxy, that changes with each request.
    target: RefCell<HostPort>,
    /// All that has been allowed on it, with the addresses that were checked.
    allowed: RefCell<BTreeMap<HostPort, Vec<Found>>>,
}

pub(super) async fn serve(gate: &Gate, stream: &TcpStream, asked: SocketAddr) {
    gate.follow_lists();
    let connection = Connection { gate, target: gate.meant_by(asked.into()).into(), allowed: RefCell::default() };
    let mut client = Client::new(stream);
    let carried = tokio::select! {
        biased;
        () = connection.taken_away() => Err(Stop::Failed),
        carried = connection.carry(&mut client, stream) => carried,
    };
    let (outcome, target) = match carried {
        Ok(()) | Err(Stop::Ended) => return,
        Err(Stop::Failed) => return relay::reset(stream),
        Err(Stop::NotListed(target)) => (Outcome::NotListed, as_the_client_names_it(target, asked, &mut client).await),
        Err(Stop::Unreadable) => (Outcome::Unreadable, connection.target()),
    };
    let explanation = outcome.explain(&target, &gate.plan.project).unwrap_or_default();
    gate.journal.add(&target, outcome, 1, 0);
    if !gate.policy().is_dismissed(&target) {
        gate.journal.announce(&explanation);
    }
    client.refuse(&explanation).await;
}

/// `/etc/hosts` can give an address several names, and only the client knows which it meant.
async fn as_the_client_names_it(refused: HostPort, asked: SocketAddr, client: &mut Client<'_>) -> HostPort {
    let names = Vec::from_iter(names::in_hosts_file(asked.ip().to_canonical()).into_iter().map(NameOrAddress::Name));
    if names.len() < 2 || !names.contains(&refused.host) {
        return refused;
    }
    let named = client.named_host().await.map(NameOrAddress::Name).filter(|name| names.contains(name));
    HostPort { host: named.unwrap_or(refused.host), port: refused.port }
}

impl Connection<'_> {
    fn target(&self) -> HostPort {
        self.target.borrow().clone()
    }

    /// Returns once the user's lists no longer allow all that it has asked for.
    async fn taken_away(&self) {
        let mut changes = self.gate.changes();
        while changes.changed().await.is_ok() {
            let policy = self.gate.policy();
            if self.allowed.borrow().iter().any(|(target, found)| check_all(&policy, target, found).is_err()) {
                return;
            }
        }
    }

    /// Checks `target` at each of `found`, now and whenever the lists change.
    fn allow(&self, target: HostPort, found: Vec<Found>) -> Result<(), Stop> {
        check_all(&self.gate.policy(), &target, &found).map_err(Stop::NotListed)?;
        let mut allowed = self.allowed.borrow_mut();
        allowed.insert(target, found);
        if allowed.len() > MAX_HOSTS { Err(Stop::Failed) } else { Ok(()) }
    }

    async fn carry(&self, client: &mut Client<'_>, stream: &TcpStream) -> Result<(), Stop> {
        let (far, route) = self.connect().await?;
        let is_recorded = !matches!(route, Route::Address(Found { is_this_machine: true, .. }));
        if is_recorded && !matches!(route, Route::Proxy) {
            self.gate.journal.add(&self.target(), Outcome::Reached, 1, 0);
        }
        let count = |bytes: usize| {
            if is_recorded && bytes > 0 && !self.allowed.borrow().is_empty() {
                self.gate.journal.add(&self.target.borrow(), Outcome::Reached, 0, bytes as u64);
            }
        };
        let (server, (answered, first_answer)) = (Server { stream: &far, count: &count }, oneshot::channel());
        let send = async {
            let sent = match route {
                Route::Address(_) => client.pass_all(server).await,
                Route::Name(_) | Route::Tunnel => self.follow_requests(client, server, route).await,
                Route::Proxy => self.follow_proxy(client, server, first_answer).await,
            };
            match sent {
                Ok(()) | Err(Stop::Ended) => Ok(relay::end(&far)?),
                Err(stop) => Err(stop),
            }
        };
        let receive = async {
            if matches!(route, Route::Proxy) {
                let mut start = [u8::MAX; 2];
                far.peek(&mut start).await?;
                let _ = answered.send(start);
            }
            Ok::<_, Stop>(relay::pass_to_end(&far, stream).await?)
        };
        // If the connection is cut, what the kernel has yet to send is dropped too.
        relay::reset(&far);
        tokio::try_join!(send, receive)?;
        Ok(rustix::net::sockopt::set_socket_linger(&far, None).map_err(io::Error::from)?)
    }

    async fn connect(&self) -> Result<(TcpStream, Route), Stop> {
        let (gate, target) = (self.gate, self.target());
        if gate.is_proxy(&target) {
            return Ok((connect_to_first(&gate.find(&target).await?).await?.0, Route::Proxy));
        }
        if !gate.policy().may_try(&target) {
            return Err(Stop::NotListed(target));
        }
        let (all, policy) = (gate.find(&target).await?, gate.policy());
        let usable = Vec::from_iter(all.iter().copied().filter(|&found| policy.check(&target, found).is_ok()));
        if usable.is_empty() {
            check_all(&policy, &target, &all).map_err(Stop::NotListed)?;
        }
        let (far, found) = connect_to_first(&usable).await?;
        if gate.is_proxy_at(&target, found) {
            return Ok((far, Route::Proxy));
        }
        if self.allow(found.address.into(), vec![found]).is_ok() {
            return Ok((far, Route::Address(found)));
        }
        self.allow(target, vec![found]).map(|()| (far, Route::Name(found)))
    }

    /// Checks a host that the client has named in what it sends.
    async fn check_named(&self, named: HostPort, route: Route) -> Result<(), Stop> {
        if let Route::Name(found) | Route::Address(found) = route {
            return self.allow(named, vec![found]);
        }
        if !self.gate.policy().may_try(&named) {
            return Err(Stop::NotListed(named));
        }
        // The proxy looks the name up itself, and may be the only one who can. What is found here must be allowed too.
        let found = timeout(PATIENCE, self.gate.find(&named)).await.unwrap_or(Ok(Vec::new()))?;
        // What is asked of a proxy through a tunnel to itself could not be read.
        if self.gate.is_proxy(&named) || found.iter().any(|&found| self.gate.is_proxy_at(&named, found)) {
            return Err(Stop::Unreadable);
        }
        self.allow(named, found)
    }

    /// From now on, the proxy sends the bytes to `target`.
    async fn head_for(&self, target: HostPort) -> Result<(), Stop> {
        self.check_named(target.clone(), Route::Proxy).await?;
        self.gate.journal.add(&target, Outcome::Reached, 1, 0);
        self.target.replace(target);
        Ok(())
    }

    /// Checks the name in each HTTP request and in a TLS hello. Nothing after that hello, or in another protocol, is read.
    async fn follow_requests(&self, client: &mut Client<'_>, server: Server<'_>, route: Route) -> Result<(), Stop> {
        loop {
            let target = self.target();
            match client.recognize(server, target.has_web_port()).await? {
                Protocol::Http => _ = self.pass_request(client, server, route).await?,
                Protocol::Other => return client.pass_all(server).await,
                Protocol::Tls => {
                    match client.read(protocols::tls_name).await?.0 {
                        Some(name) => {
                            self.check_named(HostPort { host: NameOrAddress::Name(name), ..target }, route).await?;
                        }
                        // With no name it would get the address's default site. Clients of databases often send none.
                        None if target.has_web_port() && matches!(target.host, NameOrAddress::Name(_)) => {
                            return Err(Stop::Unreadable);
                        }
                        None => {}
                    }
                    return client.pass_all(server).await;
                }
            }
        }
    }

    /// Passes on one HTTP request, if each host that it names is allowed. Gives what followed its head.
    async fn pass_request(&self, client: &mut Client<'_>, server: Server<'_>, route: Route) -> Result<Body, Stop> {
        let (request, length) = client.read(protocols::http_request).await?;
        match (request.server, route) {
            (Some(named), Route::Proxy | Route::Tunnel) => self.head_for(named).await?,
            (Some(named), _) => self.check_named(named, route).await?,
            // It asks the proxy for a page of its own.
            (None, Route::Proxy) => return Err(Stop::Unreadable),
            (None, _) => {}
        }
        if let Some(host) = request.host {
            self.check_named(HostPort { host, ..self.target() }, route).await?;
        }
        client.pass(server, length as u64).await?;
        match request.body {
            Body::Tunnel => {}
            Body::Bytes(length) => client.pass(server, length).await?,
            Body::Chunks => {
                while let size @ 1.. = client.pass_message(server, protocols::chunk_start).await? {
                    client.pass(server, size).await?;
                    client.pass_message(server, protocols::chunk_end).await?;
                }
                client.pass_message(server, protocols::trailers).await?;
            }
        }
        Ok(request.body)
    }

    /// A proxy gets only HTTP and SOCKS5, up to the start of a tunnel.
    async fn follow_proxy(
        &self,
        client: &mut Client<'_>,
        server: Server<'_>,
        first_answer: oneshot::Receiver<[u8; 2]>,
    ) -> Result<(), Stop> {
        const NO_LOGIN: u8 = 0;
        const PASSWORD: u8 = 2;
        let first_byte = |bytes: &[u8]| bytes.first().map_or(Parsed::Partial, |&byte| Parsed::Complete(byte, 1));
        if client.read(first_byte).await?.0 == SOCKS_VERSION {
            client.pass_message(server, |bytes| protocols::socks_fields(bytes, 1)).await?;
            match first_answer.await {
                Ok([SOCKS_VERSION, NO_LOGIN]) => {}
                Ok([SOCKS_VERSION, PASSWORD]) => {
                    client.pass_message(server, |bytes| protocols::socks_fields(bytes, 2)).await?;
                }
                _ => return Err(Stop::Unreadable),
            }
            let (asked, length) = client.read(protocols::socks_request).await?;
            // A client that has looked the name up gives an address that means nothing outside.
            self.head_for(self.gate.meant_by(asked)).await?;
            client.discard(length);
            server.send(&protocols::write_socks_request(&self.target())).await?;
        } else {
            while self.pass_request(client, server, Route::Proxy).await? != Body::Tunnel {}
        }
        self.follow_requests(client, server, Route::Tunnel).await
    }
}

/// The error is what the user would have to allow.
fn check_all(policy: &Policy, target: &HostPort, found: &[Found]) -> Result<(), HostPort> {
    if !policy.may_try(target) {
        return Err(target.clone());
    }
    found.iter().try_for_each(|&found| policy.check(target, found))
}

/// Tries the addresses in order, and gives the first that answers.
async fn connect_to_first(addresses: &[Found]) -> io::Result<(TcpStream, Found)> {
    let attempt = async |found: Found| Side::Outside.connect(found.address).await.map(|stream| (stream, found));
    let (mut untried, mut attempts) = (addresses.iter().copied(), FuturesUnordered::new());
    loop {
        attempts.extend(untried.next().map(&attempt));
        let ended = match untried.len() {
            0 => Ok(attempts.next().await),
            _ => timeout(HEAD_START, attempts.next()).await,
        };
        match ended {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(None) => return Err(io::ErrorKind::HostUnreachable.into()),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}
