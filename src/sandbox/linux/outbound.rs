//! Connections out of a sandbox: TCP to other machines and to the allowed ports of this one, and name lookups.

use std::{
    collections::BTreeSet,
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::{
    channel::{Channel, Resource},
    netlink,
    relay::{self, Listening, Side},
};
use crate::sandbox::error::OR_UNCONFINED;

/// Where the supervisor answers name lookups inside.
pub(super) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const DNS_PORT: u16 = 53;
const DNS_MESSAGE_BYTES: usize = 4096;
/// How long one of this machine's name servers has before the next is asked.
const DNS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Outbound {
    /// The ports on which the supervisor itself listens inside.
    pub ports: BTreeSet<u16>,
    _listening: Vec<Listening>,
    /// Closing it waits for the kernel, which would delay the command.
    _filter: OwnedFd,
}

impl Outbound {
    pub fn start(channel: &Channel, local_ports: &BTreeSet<u16>) -> Result<Self> {
        let (inside, mut listening) = (Side::Inside(channel), Vec::new());
        for &port in local_ports.iter().filter(|&&port| port != DNS_PORT) {
            // On every address, so that nothing inside can listen on the port.
            let listeners = inside.listen_on_both(Ipv4Addr::UNSPECIFIED, port);
            let listeners = listeners.with_context(|| format!("the port {port} cannot be forwarded"))?;
            listening.extend(listeners.into_iter().map(|listener| relay::forward(listener, connect_to_local_port)));
        }

        let redirected = inside.listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let redirect_port = redirected.local_addr()?.port();
        let filter = redirect_to(channel, redirect_port).with_context(|| {
            format!(
                "The sandbox's network needs a kernel with nftables and its NAT (the modules nft_chain_nat and \
                 nft_redir). {OR_UNCONFINED}. The kernel said"
            )
        })?;
        let allowed = Rc::new(local_ports.clone());
        listening.push(relay::forward(redirected, async move |near: &TcpStream| {
            let destination = SocketAddr::from(rustix::net::sockopt::ip_original_dst(near)?);
            if is_this_machine(destination.ip()) && !allowed.contains(&destination.port()) {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Side::Outside.connect(destination).await
        }));
        listening.extend(serve_names(channel)?);
        let ports = local_ports.iter().copied().chain([DNS_PORT, redirect_port]).collect();
        Ok(Self { ports, _listening: listening, _filter: filter })
    }
}

fn redirect_to(channel: &Channel, port: u16) -> io::Result<OwnedFd> {
    netlink::add_default_route(&channel.open(Resource::RouteNetlink)?)?;
    let filter = channel.open(Resource::FilterNetlink)?;
    netlink::redirect_tcp(&filter, port).map(|()| filter)
}

async fn connect_to_local_port(near: &TcpStream) -> io::Result<TcpStream> {
    let asked = near.local_addr()?;
    match asked.ip() {
        IpAddr::V4(address) if address.is_loopback() && address != Ipv4Addr::LOCALHOST => {
            Side::Outside.connect(asked).await
        }
        _ => Side::Outside.connect_to_localhost(asked.port()).await,
    }
}

/// A server that listens on every address is reached by any of them, and not by loopback alone.
fn is_this_machine(address: IpAddr) -> bool {
    let bound = std::net::UdpSocket::bind((address, 0));
    !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

fn serve_names(channel: &Channel) -> io::Result<[Listening; 2]> {
    let address = SocketAddr::from((NAME_SERVER, DNS_PORT));
    let socket = channel.open(Resource::Udp4)?;
    rustix::net::bind(&socket, &address)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    let socket = Rc::new(UdpSocket::from_std(socket.into())?);
    let answering = Rc::clone(&socket);
    let receive = async move || {
        let mut query = Vec::with_capacity(DNS_MESSAGE_BYTES);
        socket.recv_buf_from(&mut query).await.map(|(_, asker)| (query, asker))
    };
    let over_udp = relay::serve(receive, async move |(query, asker): (Vec<u8>, SocketAddr)| {
        let _ = answering.send_to(&look_up(query).await, asker).await;
    });
    let over_tcp = relay::forward(Side::Inside(channel).listen(address)?, async |_: &TcpStream| {
        TcpStream::connect(name_servers().as_slice()).await
    });
    Ok([over_udp, over_tcp])
}

/// The first answer of this machine's name servers. With none, it is a failure, so that the asker need not wait.
async fn look_up(mut query: Vec<u8>) -> Vec<u8> {
    const IS_RESPONSE: u8 = 0x80;
    const SERVER_FAILURE: u8 = 2;
    for server in name_servers() {
        if let Ok(Ok(answer)) = timeout(DNS_TIMEOUT, ask(server, &query)).await {
            return answer;
        }
    }
    if let [_, _, flags, code, ..] = query.as_mut_slice() {
        (*flags, *code) = (*flags | IS_RESPONSE, SERVER_FAILURE);
    }
    query
}

async fn ask(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(DNS_MESSAGE_BYTES);
    socket.recv_buf(&mut answer).await.map(|_| answer)
}

/// Read for each lookup, since they change when a laptop changes networks.
fn name_servers() -> Vec<SocketAddr> {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let address = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok();
    settings.lines().filter_map(address).map(|address| (address, DNS_PORT).into()).collect()
}
