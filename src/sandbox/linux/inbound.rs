//! Connections to the servers that run in a sandbox: from the user, and from the same project's other sandboxes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::Ipv4Addr,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    rc::Rc,
};

use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::{
    channel::{Channel, Resource},
    dir::Dir,
    netlink,
    relay::{self, Listening, Side},
};
use crate::sandbox::{folders::create_private, paths::entries, plan::Plan};

/// Servers of one sandbox that are reachable from outside it. Those on the lowest ports win.
const MAX_SERVERS: usize = 64;
/// A server that is restarted without `--listen` needs this port, and browsers would give their keys to its holder.
const DEFAULT_HALLPASS_PORT: u16 = 7277;

pub(super) struct Inbound {
    channel: Rc<Channel>,
    netlink: OwnedFd,
    /// The supervisor's own listeners inside.
    reserved: BTreeSet<u16>,
    /// Holds a socket `PORT.PID` for each server in each of the project's sandboxes. No sandbox sees it.
    sockets: Dir,
    own: BTreeMap<u16, Server>,
    /// The servers of the project's other sandboxes, by their sockets.
    siblings: BTreeMap<PathBuf, (u16, Vec<Listening>)>,
}

struct Server {
    socket: PathBuf,
    _for_siblings: Listening,
    /// Empty while something else has the port outside.
    for_user: Vec<Listening>,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        // Their paths go through `sockets`.
        self.own.clear();
    }
}

impl Inbound {
    pub fn new(plan: &Plan, channel: Rc<Channel>, reserved: BTreeSet<u16>) -> io::Result<Self> {
        let folder = plan.folders.project(&plan.project).join("servers");
        create_private(&folder)?;
        let (netlink, sockets) = (channel.open(Resource::SocketsNetlink)?, Dir::open(&folder)?);
        Ok(Self { channel, netlink, reserved, sockets, own: BTreeMap::new(), siblings: BTreeMap::new() })
    }

    /// Follows the servers that have started or stopped. The kernel announces neither.
    pub fn update(&mut self) {
        let Ok(mut ports) = netlink::listening_ports(&self.netlink) else { return };
        ports.retain(|port| !self.reserved.contains(port) && self.siblings.values().all(|(theirs, _)| theirs != port));
        self.own.retain(|port, _| ports.contains(port));
        for &port in ports.iter().take(MAX_SERVERS) {
            let _ = self.offer(port);
        }
        self.update_siblings();
    }

    /// Makes the servers of the project's other sandboxes appear on this one's loopback.
    pub fn update_siblings(&mut self) {
        let sockets: BTreeMap<PathBuf, u16> = entries(&self.sockets.entry(".")).filter_map(sibling_server).collect();
        self.siblings.retain(|socket, _| sockets.contains_key(socket));
        for (socket, port) in sockets {
            if !self.siblings.contains_key(&socket) && !self.own.contains_key(&port) {
                let _ = self.mirror(socket, port);
            }
        }
    }

    fn offer(&mut self, port: u16) -> io::Result<()> {
        if !self.own.contains_key(&port) {
            let socket = self.sockets.entry(format!("{port}.{}", std::process::id()));
            let (listener, channel) = (UnixListener::bind(&socket)?, Rc::clone(&self.channel));
            let carry = async move |sibling: UnixStream| {
                if let Ok(server) = Side::Inside(&channel).connect_to_localhost(port).await {
                    let _ = relay::join(sibling, server).await;
                }
            };
            let for_siblings = relay::serve(async move || Ok(listener.accept().await?.0), carry);
            self.own.insert(port, Server { socket, _for_siblings: for_siblings, for_user: Vec::new() });
        }
        let unoffered = self.own.get_mut(&port).filter(|server| server.for_user.is_empty());
        let Some(server) = unoffered.filter(|_| port != DEFAULT_HALLPASS_PORT) else { return Ok(()) };
        for listener in Side::Outside.listen_on_both(Ipv4Addr::LOCALHOST, port)? {
            let channel = Rc::clone(&self.channel);
            let connect = async move |_: &TcpStream| Side::Inside(&channel).connect_to_localhost(port).await;
            server.for_user.push(relay::forward(listener, connect));
        }
        Ok(())
    }

    fn mirror(&mut self, socket: PathBuf, port: u16) -> io::Result<()> {
        let listeners = Side::Inside(&self.channel).listen_on_both(Ipv4Addr::LOCALHOST, port)?;
        let path = socket.clone();
        let connect = async move |_: &TcpStream| UnixStream::connect(&path).await;
        let listening = listeners.into_iter().map(|listener| relay::forward(listener, connect.clone())).collect();
        self.siblings.insert(socket, (port, listening));
        Ok(())
    }
}

/// The socket and its port, if it is another live supervisor's. One that was killed leaves its sockets behind.
fn sibling_server(socket: PathBuf) -> Option<(PathBuf, u16)> {
    let (port, process) = socket.file_name()?.to_str()?.split_once('.')?;
    if !Path::new("/proc").join(process).exists() {
        let _ = fs::remove_file(&socket);
        return None;
    }
    let port = port.parse().ok().filter(|_| process.parse() != Ok(std::process::id()))?;
    Some((socket, port))
}
