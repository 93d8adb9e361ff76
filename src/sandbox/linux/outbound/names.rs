//! The addresses that stand for names inside, and the real ones outside.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};

use crate::model::HostName;

/// Agents' fetch tools refuse every private or reserved range, 198.18.0.0/15 included. These addresses belong to a block
/// that the US Department of Defense holds, and that serves nothing to the public. No packet for one leaves the sandbox.
const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(28, 213, 0, 1);
/// Past it, the oldest name's address goes to the newest.
const MAX_STAND_INS: usize = 16_384;
/// How long after it began a lookup still serves a connection.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct StandIns {
    names: Vec<HostName>,
    places: HashMap<HostName, usize>,
    given: usize,
}

impl StandIns {
    pub fn address_of(&mut self, name: &HostName) -> Ipv4Addr {
        let place = self.places.get(name).copied().unwrap_or_else(|| self.add(name));
        Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + place as u32)
    }

    pub fn name_at(&self, address: IpAddr) -> Option<HostName> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST_STAND_IN.to_bits())? as usize).cloned()
    }

    fn add(&mut self, name: &HostName) -> usize {
        let place = self.given % MAX_STAND_INS;
        self.given += 1;
        match self.names.get_mut(place) {
            Some(oldest) => _ = self.places.remove(&std::mem::replace(oldest, name.clone())),
            None => self.names.push(name.clone()),
        }
        self.places.insert(name.clone(), place);
        place
    }
}

/// Gives a name's addresses, best first. There are none if the lookup failed.
pub(super) type Lookup = Shared<LocalBoxFuture<'static, Vec<SocketAddr>>>;

/// Asks the system's own resolver, so a name means what it does outside.
#[derive(Default)]
pub(super) struct Resolver(HashMap<HostName, (Instant, Lookup)>);

impl Resolver {
    pub fn look_up(&mut self, name: &HostName) -> Lookup {
        let asked = name.clone();
        let task = tokio::task::spawn_blocking(move || (asked.as_str(), 0).to_socket_addrs().map(Vec::from_iter));
        let lookup = task.map(|found| found.ok().and_then(Result::ok).unwrap_or_default()).boxed_local().shared();
        self.0.retain(|_, (began, _)| began.elapsed() < FRESH_FOR);
        self.0.insert(name.clone(), (Instant::now(), lookup.clone()));
        lookup
    }

    /// The lookup that the client has just caused, or else a new one.
    pub fn recent(&mut self, name: &HostName) -> Lookup {
        let recent = self.0.get(name).filter(|(began, _)| began.elapsed() < FRESH_FOR);
        recent.map(|(_, lookup)| lookup.clone()).unwrap_or_else(|| self.look_up(name))
    }
}

/// The names that `/etc/hosts` gives `address`. A program inside finds those without asking us.
pub(super) fn in_hosts_file(address: IpAddr) -> Vec<HostName> {
    let mut names = Vec::new();
    for line in fs::read_to_string("/etc/hosts").unwrap_or_default().lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if words.next().is_some_and(|first| first.parse() == Ok(address)) {
            names.extend(words.filter_map(HostName::new));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_takes_bounded_room_and_each_address_means_its_newest_name() {
        let (mut stand_ins, name) =
            (StandIns::default(), |number: usize| HostName::new(&format!("n{number}")).unwrap());
        for number in (0..MAX_STAND_INS + 10).chain([0]) {
            let address = stand_ins.address_of(&name(number));
            assert_eq!(stand_ins.name_at(address.into()), Some(name(number)));
        }
        assert_eq!((stand_ins.names.len(), stand_ins.places.len()), (MAX_STAND_INS, MAX_STAND_INS));
    }
}
