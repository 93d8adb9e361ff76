//! Connections out of a sandbox.
//!
//! Each name that is looked up inside gets an address of our own making, and each TCP connection to the outside arrives at
//! a listener of ours. So a connection tells us the name that it is for, and is made only if a list has that.

mod client;
mod connection;
mod dns;
mod gate;
mod journal;
mod names;
mod policy;
mod protocols;

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
};

use anyhow::{Context, Result};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};

use self::gate::Gate;
use super::{
    channel::{Channel, Resource},
    netlink,
    relay::{self, Listening, Side},
};
use crate::sandbox::{error::OR_UNCONFINED, plan::Plan};

pub(super) struct Outbound {
    /// The ports on which the supervisor itself listens inside.
    pub ports: BTreeSet<u16>,
    gate: Rc<Gate>,
    listening: Vec<Listening>,
    /// Closing it waits for the kernel, which would delay the command.
    filter: OwnedFd,
}

impl Outbound {
    pub fn start(channel: &Channel, plan: &Arc<Plan>) -> Result<Self> {
        let (gate, inside) = (Rc::new(Gate::new(plan)), Side::Inside(channel));
        let listening = vec![dns::serve(channel, &gate)?, gate.journal.keep_writing()];
        let mut outbound =
            Self { ports: BTreeSet::new(), gate, listening, filter: channel.open(Resource::FilterNetlink)? };
        for port in loopback_ports(plan) {
            // On every address, so that nothing inside can listen on the port.
            let listeners = inside.listen_on_both(Ipv4Addr::UNSPECIFIED, port);
            for listener in listeners.with_context(|| format!("the port {port} cannot be forwarded"))? {
                outbound.accept(listener, loopback_destination)?;
            }
        }

        let redirected = inside.listen((Ipv4Addr::LOCALHOST, 0).into())?;
        outbound.redirect(channel, redirected, |client| Ok(sockopt::ip_original_dst(client)?.into())).with_context(
            || {
                format!(
                    "The sandbox's network needs a kernel with nftables and its NAT (the modules nft_chain_nat and \
                 nft_redir). {OR_UNCONFINED}. The kernel said"
                )
            },
        )?;
        // On a kernel without IPv6 or its NAT, the sandbox has no route to such an address.
        let _ = inside.listen((Ipv6Addr::LOCALHOST, 0).into()).and_then(|redirected| {
            outbound.redirect(channel, redirected, |client| Ok(sockopt::ipv6_original_dst(client)?.into()))
        });
        Ok(outbound)
    }

    /// Ends the connections that the user's lists no longer allow.
    pub fn follow_lists(&self) {
        self.gate.follow_lists();
    }

    fn redirect(&mut self, channel: &Channel, listener: TcpListener, destination: Destination) -> io::Result<()> {
        let address = listener.local_addr()?;
        netlink::redirect(&self.filter, address)?;
        netlink::add_default_route(&channel.open(Resource::RouteNetlink)?, address.ip())?;
        self.accept(listener, destination)
    }

    fn accept(&mut self, listener: TcpListener, destination: Destination) -> io::Result<()> {
        self.ports.insert(listener.local_addr()?.port());
        let gate = Rc::clone(&self.gate);
        let handle = async move |client: TcpStream| {
            if let Ok(asked) = destination(&client) {
                connection::serve(&gate, &client, asked).await;
            }
        };
        self.listening.push(relay::serve(async move || Ok(listener.accept().await?.0), handle));
        Ok(())
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.gate.journal.finish();
    }
}

/// Tells where a connection that a listener has accepted was meant to go.
type Destination = fn(&TcpStream) -> io::Result<SocketAddr>;

/// The sandbox's own address stands for loopback too.
fn loopback_destination(client: &TcpStream) -> io::Result<SocketAddr> {
    let asked = client.local_addr()?;
    Ok(if asked.ip().is_loopback() { asked } else { (Ipv4Addr::LOCALHOST, asked.port()).into() })
}

/// The ports of this machine that appear inside. That of a registry which is not running stays the sandbox's own.
fn loopback_ports(plan: &Plan) -> BTreeSet<u16> {
    let is_served = |port: &&u16| netlink::own_listening_ports().is_ok_and(|served| served.contains(port));
    plan.network.registry_ports.iter().filter(is_served).chain(&plan.network.local_ports).copied().collect()
}
