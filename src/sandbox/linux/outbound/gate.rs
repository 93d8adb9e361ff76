//! Puts each name and connection to the policy, which follows the user's lists.

use std::{
    cell::RefCell,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

use super::{
    journal::Journal,
    names::{self, Resolver, StandIns},
    policy::{Found, Policy},
};
use crate::{
    model::{HostName, HostPort, NameOrAddress},
    sandbox::{linux::netlink, network::Lists, plan::Plan, stamp::Stamp},
};

/// How long a lookup may delay what can go on without it.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Gate {
    pub plan: Arc<Plan>,
    pub journal: Rc<Journal>,
    policy: watch::Sender<Rc<Policy>>,
    /// Of the lists that the policy was made from.
    stamp: RefCell<Option<Stamp>>,
    stand_ins: RefCell<StandIns>,
    resolver: RefCell<Resolver>,
}

impl Gate {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: Arc::clone(plan),
            journal: Rc::new(Journal::new(plan)),
            policy: watch::Sender::new(Rc::new(Policy::new(&plan.network, Lists::default()))),
            stamp: RefCell::default(),
            stand_ins: RefCell::default(),
            resolver: RefCell::default(),
        }
    }

    /// Each lookup and connection calls this too, so a change holds as soon as the server has answered it.
    pub fn follow_lists(&self) {
        let stamp = Stamp::at(&self.plan.folders.network_lists());
        if self.stamp.replace(stamp.clone()) != stamp {
            self.policy.send_replace(Rc::new(Policy::new(&self.plan.network, Lists::read(&self.plan.folders))));
        }
    }

    pub fn policy(&self) -> Rc<Policy> {
        Rc::clone(&self.policy.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<Rc<Policy>> {
        self.policy.subscribe()
    }

    /// What a lookup inside gives. A name that is not allowed gets an address too, so that its refusal can name the port.
    pub async fn address_inside(&self, name: &HostName) -> Option<Ipv4Addr> {
        if name.is_loopback() {
            return Some(Ipv4Addr::LOCALHOST);
        }
        self.follow_lists();
        if self.policy().may_look_up(&NameOrAddress::Name(name.clone())) {
            let lookup = self.resolver.borrow_mut().look_up(name);
            // The connection waits for a slow name server, where the client's resolver might give up.
            if timeout(PATIENCE, lookup).await.is_ok_and(|addresses| addresses.is_empty()) {
                return None;
            }
        }
        Some(self.stand_ins.borrow_mut().address_of(name))
    }

    /// The host that a program inside means by `asked`.
    pub fn meant_by(&self, asked: HostPort) -> HostPort {
        let NameOrAddress::Address(address) = asked.host else { return asked };
        let named = |name: HostName| HostPort { host: NameOrAddress::Name(name), port: asked.port };
        if let Some(name) = self.stand_ins.borrow().name_at(address) {
            return named(name);
        }
        if asked.host.is_loopback() {
            return asked;
        }
        let meanings = Vec::from_iter(names::in_hosts_file(address).into_iter().map(named).chain([asked.clone()]));
        let known = meanings.iter().find(|meaning| self.is_proxy(meaning) || self.policy().lists(meaning));
        known.unwrap_or(&meanings[0]).clone()
    }

    pub fn is_proxy(&self, target: &HostPort) -> bool {
        self.plan.network.proxies.contains(target)
    }

    /// A proxy on this machine can be reached by any of its names and addresses.
    pub fn is_proxy_at(&self, target: &HostPort, found: Found) -> bool {
        self.is_proxy(target) || (found.is_this_machine && self.is_proxy(&HostPort::localhost(target.port)))
    }

    /// The addresses of `target`, best first. It may send a query, so the policy must be asked before.
    pub async fn find(&self, target: &HostPort) -> io::Result<Vec<Found>> {
        let at = |address: IpAddr| SocketAddr::new(address, target.port);
        let addresses = match &target.host {
            NameOrAddress::Address(IpAddr::V4(other)) if other.is_loopback() && *other != Ipv4Addr::LOCALHOST => {
                vec![at((*other).into())]
            }
            // The client cannot tell which of the two the server listens on.
            host if host.is_loopback() => vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())],
            NameOrAddress::Address(address) => vec![at(*address)],
            NameOrAddress::Name(name) => {
                let lookup = self.resolver.borrow_mut().recent(name);
                lookup.await
            }
        };
        let found = |mut address: SocketAddr| {
            address.set_port(target.port);
            address.set_ip(address.ip().to_canonical());
            let is_this_machine = HostPort::from(address).host.is_loopback() || netlink::is_own_address(address.ip())?;
            Ok(Found { address, is_this_machine })
        };
        addresses.into_iter().map(found).collect()
    }
}
