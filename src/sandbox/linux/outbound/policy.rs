//! Which connections a sandbox may make. It does no I/O.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use crate::{
    model::{HostPort, HostRule, NameOrAddress, Network},
    sandbox::network::{Lists, NetworkPlan},
};

/// An address that a host has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    pub address: SocketAddr,
    pub is_this_machine: bool,
}

pub(super) struct Policy {
    network: Network,
    rules: Vec<HostRule>,
    local_ports: BTreeSet<u16>,
    dismissed: Vec<HostRule>,
}

impl Policy {
    pub fn new(plan: &NetworkPlan, mut lists: Lists) -> Self {
        let own = plan.project.as_ref().and_then(|project| lists.projects.remove(project)).unwrap_or_default();
        let every_project = lists.every_project.into_iter().filter(|_| plan.project.is_some());
        Self {
            network: own.network,
            rules: plan.provider.iter().cloned().chain(own.hosts).chain(every_project).collect(),
            local_ports: plan.local_ports.iter().copied().chain(own.local_ports).collect(),
            dismissed: own.dismissed,
        }
    }

    pub fn lists(&self, target: &HostPort) -> bool {
        self.rules.iter().any(|rule| rule.allows(target))
    }

    /// A query carries the name to other machines, so it is made only for a name that could be connected to.
    pub fn may_look_up(&self, host: &NameOrAddress) -> bool {
        self.network == Network::Open || self.rules.iter().any(|rule| rule.has_host(host))
    }

    /// Whether the addresses of `target` are worth finding. Each must then pass [`Self::check`].
    pub fn may_try(&self, target: &HostPort) -> bool {
        let needs_no_lookup = target.host.is_loopback() || matches!(target.host, NameOrAddress::Address(_));
        needs_no_lookup || self.network == Network::Open || self.lists(target)
    }

    /// Whether `target` may be reached at `found`. The error is what the user would have to allow.
    pub fn check(&self, target: &HostPort, found: Found) -> Result<(), HostPort> {
        if found.is_this_machine {
            let is_given = self.local_ports.contains(&target.port);
            return if is_given { Ok(()) } else { Err(HostPort::localhost(target.port)) };
        }
        let address = HostPort { port: target.port, ..found.address.into() };
        let is_open = self.network == Network::Open && is_public(found.address.ip());
        if is_open || self.lists(target) || self.lists(&address) { Ok(()) } else { Err(target.clone()) }
    }

    pub fn is_dismissed(&self, target: &HostPort) -> bool {
        self.dismissed.iter().any(|rule| rule.allows(target))
    }
}

/// After IANA's registries of special-purpose addresses. Those for documentation lead nowhere, and count as public.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224..=255, ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                // Azure's machines reach their host here.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address at the end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            // So can Teredo and 6to4.
            [0x2001, 0, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_private_address_is_public() {
        let private = "10.1.2.3 100.64.0.1 127.0.0.2 0.0.0.0 169.254.0.1 172.31.0.1 192.168.1.1 224.0.0.1 255.255.255.255 \
                       :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::1";
        let public = "198.51.100.2 172.32.0.1 100.128.0.1 2001:db8::2 ::ffff:198.51.100.2 64:ff9b::198.51.100.2";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
