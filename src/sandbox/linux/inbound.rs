//! Connections to the servers that run in a sandbox: from the user, and from the other sandboxes in the project's folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::Ipv4Addr,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    channel::{Channel, Resource},
    listens, netlink,
    readable::Readable,
    relay::{self, Listening, Side},
};
use crate::sandbox::{
    dir::Dir,
    folders::create_private,
    paths::entries,
    plan::{Plan, Servers},
    servers::{self, OpenServer},
};

/// Servers of one sandbox that are reachable from outside it. Those on the lowest ports win.
const MAX_SERVERS: usize = 64;
/// A server that is restarted without `--listen` needs this port, and browsers would give their keys to its holder.
const DEFAULT_HALLPASS_PORT: u16 = 7277;
/// A call of listen(2) is announced before it is made, so the ports are looked at after each of these pauses.
const PAUSES: [Duration; 3] = [Duration::from_millis(5), Duration::from_millis(50), Duration::from_millis(400)];

pub(super) struct Inbound {
    plan: Arc<Plan>,
    channel: Arc<Channel>,
    netlink: OwnedFd,
    /// Notified at each listen(2). None where another program already intercepts calls, as in some containers.
    listened: Option<Arc<Notify>>,
    /// Readable when a socket has been closed.
    closed: Readable,
    /// When to look next, and the place in `PAUSES`.
    next_look: Option<(Instant, usize)>,
    /// The supervisor's own listeners inside.
    reserved: BTreeSet<u16>,
    /// The user's ports: those that a project was given, and any on which something outside was seen to listen.
    claimed: BTreeSet<u16>,
    /// Holds a socket `PORT.PID` for each server in the project's folder. No sandbox sees it. A workspace has none.
    sockets: Option<Dir>,
    own: BTreeMap<u16, Server>,
    /// The servers of the project's other sandboxes, by their sockets.
    siblings: BTreeMap<PathBuf, (u16, Vec<Listening>)>,
}

struct Server {
    /// Where the user reaches it.
    outside: u16,
    /// Its socket for the siblings, and the file that shows it on its thread.
    files: Vec<PathBuf>,
    _listening: Vec<Listening>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        // Their paths go through `sockets`.
        self.own.clear();
    }
}

impl Inbound {
    pub fn new(plan: &Arc<Plan>, channel: Arc<Channel>, reserved: BTreeSet<u16>) -> io::Result<Self> {
        let sockets =
            Self::sockets_folder(plan).map(|folder| create_private(&folder).and_then(|()| Dir::open(&folder)));
        let listened = channel.open(Resource::Listens).ok().map(|listener| {
            let listened = Arc::new(Notify::new());
            listens::answer(listener, Arc::clone(&listened)).map(|()| listened)
        });
        let closed = channel.open(Resource::SocketsNetlink)?;
        netlink::subscribe_to_closed_sockets(&closed)?;
        let mut inbound = Self {
            plan: Arc::clone(plan),
            netlink: channel.open(Resource::SocketsNetlink)?,
            listened: listened.transpose()?,
            closed: Readable::new(closed)?,
            next_look: None,
            channel,
            reserved,
            claimed: BTreeSet::from([DEFAULT_HALLPASS_PORT]),
            sockets: sockets.transpose()?,
            own: BTreeMap::new(),
            siblings: BTreeMap::new(),
        };
        inbound.claim_ports_in_use();
        Ok(inbound)
    }

    /// A change in it calls for [`Self::update_siblings`].
    pub fn sockets_folder(plan: &Plan) -> Option<PathBuf> {
        (plan.servers == Servers::Shared).then(|| plan.folders.project(&plan.project).join("servers"))
    }

    /// Follows the servers as they start and stop. It never returns, and may be dropped at any time.
    pub async fn follow(&mut self) {
        loop {
            if self.listened.is_none() && self.next_look.is_none() {
                self.look_after(PAUSES.len() - 1);
            }
            let listened = async {
                match &self.listened {
                    Some(listened) => listened.notified().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = listened => self.look_after(0),
                Ok(()) = self.closed.drain(netlink::discard_messages), if self.next_look.is_none() => {
                    if !self.own.is_empty() {
                        self.look_after(1);
                    }
                }
                () = sleep_until(self.next_look.map_or_else(Instant::now, |(at, _)| at)), if self.next_look.is_some() => {
                    let pause = self.next_look.take().map_or(0, |(_, pause)| pause + 1);
                    self.look_after(pause);
                    self.update();
                }
            }
        }
    }

    fn look_after(&mut self, pause: usize) {
        let Some(length) = PAUSES.get(pause) else { return };
        let at = Instant::now() + *length;
        self.next_look = Some((self.next_look.map_or(at, |(planned, _)| planned.min(at)), pause));
    }

    /// Takes `ports` from this sandbox's servers, which then get others.
    pub fn claim(&mut self, ports: impl Iterator<Item = u16>) {
        self.claimed.extend(ports);
        let count = self.own.len();
        self.own.retain(|_, server| !self.claimed.contains(&server.outside));
        if self.own.len() < count {
            self.look_after(0);
        }
    }

    /// The ports of other sandboxes' servers are not the user's, and may be had once they are free.
    fn claim_ports_in_use(&mut self) {
        let Ok(in_use) = netlink::own_listening_ports() else { return };
        let of_sandboxes: Vec<u16> = servers::all(&self.plan.folders).map(|(_, server)| server.outside).collect();
        self.claimed.extend(in_use.into_iter().filter(|port| !of_sandboxes.contains(port)));
    }

    fn update(&mut self) {
        let Ok(mut ports) = netlink::listening_ports(&self.netlink) else { return };
        ports.retain(|port| !self.reserved.contains(port) && self.siblings.values().all(|(theirs, _)| theirs != port));
        self.own.retain(|port, _| ports.contains(port));
        for &port in ports.iter().take(MAX_SERVERS) {
            if !self.own.contains_key(&port) {
                let offered = self.offer(port);
                self.own.extend(offered.map(|server| (port, server)));
            }
        }
        self.update_siblings();
    }

    /// Makes the servers of the other sandboxes in the project's folder appear on this one's loopback.
    pub fn update_siblings(&mut self) {
        let Some(folder) = &self.sockets else { return };
        let sockets: BTreeMap<PathBuf, u16> = entries(&folder.entry(".")).filter_map(sibling_server).collect();
        self.siblings.retain(|socket, _| sockets.contains_key(socket));
        for (socket, port) in sockets {
            if !self.siblings.contains_key(&socket) && !self.own.contains_key(&port) {
                let _ = self.mirror(socket, port);
            }
        }
    }

    fn offer(&mut self, port: u16) -> io::Result<Server> {
        self.claim_ports_in_use();
        let listeners = self.listen_outside(port)?;
        let outside = listeners[0].local_addr()?.port();
        let forward = |listener| {
            let channel = Arc::clone(&self.channel);
            relay::forward(listener, async move |_: &TcpStream| Side::Inside(&channel).connect_to_localhost(port).await)
        };
        let mut listening: Vec<Listening> = listeners.into_iter().map(forward).collect();
        let shown = servers::show(&self.plan.folders, self.plan.thread.as_ref(), OpenServer { port, outside });
        let mut files = Vec::from_iter(shown);
        if let Some(sockets) = &self.sockets {
            let socket = sockets.entry(format!("{port}.{}", std::process::id()));
            let (listener, channel) = (UnixListener::bind(&socket)?, Arc::clone(&self.channel));
            let carry = async move |sibling: UnixStream| {
                if let Ok(server) = Side::Inside(&channel).connect_to_localhost(port).await {
                    let _ = relay::join(&sibling, &server).await;
                }
            };
            listening.push(relay::serve(async move || Ok(listener.accept().await?.0), carry));
            files.push(socket);
        }
        Ok(Server { outside, files, _listening: listening })
    }

    /// On the server's own port if it may have that, else on a free one.
    fn listen_outside(&self, port: u16) -> io::Result<Vec<TcpListener>> {
        let may_have_own = self.plan.servers == Servers::Shared && !self.claimed.contains(&port);
        if let Some(own) = may_have_own.then(|| Side::Outside.listen_on_both(Ipv4Addr::LOCALHOST, port).ok()).flatten()
        {
            return Ok(own);
        }
        loop {
            let free = Side::Outside.listen((Ipv4Addr::LOCALHOST, 0).into())?;
            if !self.claimed.contains(&free.local_addr()?.port()) {
                return Ok(vec![free]);
            }
        }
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
