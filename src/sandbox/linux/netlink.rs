//! Sets up a sandbox's network so that every TCP connection to the outside arrives at a listener, and asks the kernel
//! about servers and addresses.
//!
//! The sandbox's processes have no capabilities. The supervisor has them all over its namespaces, as their owner, and
//! uses netlink sockets that were opened inside. The numbers are those of the kernel's `rtnetlink.h`, `nf_tables.h`
//! and `inet_diag.h`.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
};

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType,
    netlink::{SOCK_DIAG, SocketAddrNetlink},
};

/// RFC 7600's dummy address. Without an address beyond loopback, `getaddrinfo` takes IPv4 to be unavailable.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const LOOPBACK_INTERFACE: u32 = 1;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const TCP: u8 = 6;
const UDP: u8 = 17;
pub(super) const DNS_PORT: u16 = 53;

const RTM_NEWROUTE: u16 = 24;
const RTN_UNICAST: u8 = 1;

const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_CREATE: u16 = 0x400;
const CREATE: u16 = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
const NLA_F_NESTED: u16 = 0x8000;
const HEADER_BYTES: usize = 16;

/// For the family of `like`: `ip address add 192.0.0.8/32 dev lo; ip route add default dev lo`, or
/// `ip -6 route add local default dev lo`. IPv6 takes any other route through loopback for one that refuses.
pub(super) fn add_default_route(socket: &OwnedFd, like: IpAddr) -> io::Result<()> {
    const RTM_NEWADDR: u16 = 20;
    const IFA_LOCAL: u16 = 2;
    const RTA_OIF: u16 = 4;
    const RT_TABLE_MAIN: u8 = 254;
    const RTPROT_BOOT: u8 = 3;
    const RT_SCOPE_LINK: u8 = 253;
    const RTN_LOCAL: u8 = 2;

    let interface = LOOPBACK_INTERFACE.to_ne_bytes();
    let route = |kind: u8| {
        let route = vec![family(like), 0, 0, 0, RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, kind, 0, 0, 0, 0];
        message(RTM_NEWROUTE, CREATE, &[route, attribute(RTA_OIF, &interface)])
    };
    if like.is_ipv6() {
        return exchange(socket, &[route(RTN_LOCAL)], 1);
    }
    let address = [vec![AF_INET, 32, 0, 0], interface.into(), attribute(IFA_LOCAL, &OWN_ADDRESS.octets())];
    exchange(socket, &[message(RTM_NEWADDR, CREATE, &address), route(RTN_UNICAST)], 2)
}

/// In a `nat` chain on the `output` hook, for the family of `listener`: sends it all TCP that is for another machine.
///
/// Such UDP over IPv4 goes to the same port of loopback. So a query for any name server comes to ours, and the rest is
/// refused at once.
pub(super) fn redirect(socket: &OwnedFd, listener: SocketAddr) -> io::Result<()> {
    const SUBSYSTEM: u8 = 10;
    const BATCH_BEGIN: u16 = 16;
    const BATCH_END: u16 = 17;
    const NEW_TABLE: u8 = 0;
    const NEW_CHAIN: u8 = 3;
    const NEW_RULE: u8 = 6;
    const HOOK_OUTPUT: u32 = 3;
    const PRIORITY_DESTINATION_NAT: i32 = -100;
    const FIRST_MULTICAST: u8 = 224;

    let create = |kind: u8, attributes: &[Vec<u8>]| {
        let family = vec![family(listener.ip()), 0, 0, 0];
        message(u16::from_be_bytes([SUBSYSTEM, kind]), CREATE, &[family, attributes.concat()])
    };
    let batch = |kind| message(kind, NLM_F_REQUEST, &[vec![0, 0, 0, SUBSYSTEM]]);
    let table = || text(1, "hallpass");
    let hook = nested(4, &[number(1, HOOK_OUTPUT), number(2, PRIORITY_DESTINATION_NAT.cast_unsigned())]);
    let rule = |parts: &[Vec<u8>]| create(NEW_RULE, &[table(), text(2, "output"), nested(4, parts)]);

    let port =
        expression("immediate", &[number(1, REGISTER), nested(2, &[attribute(1, &listener.port().to_be_bytes())])]);
    let to_listener = [port, expression("redir", &[number(1, REGISTER)])].concat();
    let rules = if listener.is_ipv6() {
        let elsewhere = match_field(IPV6_DESTINATION, Compare::NotEqual, &Ipv6Addr::LOCALHOST.octets());
        vec![rule(&[match_protocol(TCP), elsewhere, to_listener])]
    } else {
        let elsewhere =
            [&[127][..], &OWN_ADDRESS.octets()].map(|own| match_field(IPV4_DESTINATION, Compare::NotEqual, own));
        let unicast = match_field(IPV4_DESTINATION, Compare::Less, &[FIRST_MULTICAST]);
        let query = match_field(DESTINATION_PORT, Compare::Equal, &DNS_PORT.to_be_bytes());
        vec![
            rule(&[match_protocol(TCP), elsewhere.concat(), to_listener]),
            rule(&[match_protocol(UDP), elsewhere.concat(), unicast, expression("redir", &[])]),
            rule(&[match_protocol(UDP), query, expression("redir", &[])]),
        ]
    };
    let chain = create(NEW_CHAIN, &[table(), text(3, "output"), hook, text(7, "nat")]);
    let messages = [batch(BATCH_BEGIN), create(NEW_TABLE, &[table()]), chain, rules.concat(), batch(BATCH_END)];
    exchange(socket, &messages, 2 + rules.len())
}

/// Whether a connection from this process to `address` would stay on this machine: `ip route get ADDRESS`. Whether it
/// can be bound does not tell, since with `ip_nonlocal_bind` every address can.
pub(crate) fn is_own_address(address: IpAddr) -> io::Result<bool> {
    const RTM_GETROUTE: u16 = 26;
    const RTA_DST: u16 = 1;
    const ROUTE_KIND: usize = HEADER_BYTES + 7;

    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let route = [vec![family(address), 8 * octets.len() as u8], vec![0; 10], attribute(RTA_DST, &octets)];
    let (socket, mut answer) = (own_socket(None)?, [0; ROUTE_KIND + 1]);
    rustix::net::send(&socket, &message(RTM_GETROUTE, NLM_F_REQUEST, &route), SendFlags::empty())?;
    rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    // Any other message says that there is no route.
    Ok(answer[4..6] == RTM_NEWROUTE.to_ne_bytes() && answer[ROUTE_KIND] != RTN_UNICAST)
}

fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { AF_INET } else { AF_INET6 }
}

/// The TCP ports on which something listens. `/proc/net/tcp` would tell too, but each read of it walks the whole
/// machine's table of connections, which takes milliseconds.
pub(super) fn listening_ports(socket: &OwnedFd) -> io::Result<BTreeSet<u16>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_DUMP: u16 = 0x300;
    const LISTENING: u32 = 1 << 10;
    const SOCKET_ID_BYTES: usize = 48;

    let (mut ports, mut buffer) = (BTreeSet::new(), [0; 32 << 10]);
    for family in [AF_INET, AF_INET6] {
        let request = [vec![family, TCP, 0, 0], LISTENING.to_ne_bytes().into(), vec![0; SOCKET_ID_BYTES]];
        rustix::net::send(
            socket,
            &message(SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, &request),
            SendFlags::empty(),
        )?;
        'dump: loop {
            let (length, _) = rustix::net::recv(socket, &mut buffer, RecvFlags::DONTWAIT)?;
            let mut rest = &buffer[..length];
            while let Some(&[a, b, c, d, kind_a, kind_b, ..]) = rest.first_chunk::<HEADER_BYTES>() {
                // Any other message is the end of the list, or an error.
                let (SOCK_DIAG_BY_FAMILY, Some(&[_, _, _, _, high, low])) =
                    (u16::from_ne_bytes([kind_a, kind_b]), rest[HEADER_BYTES..].first_chunk())
                else {
                    break 'dump;
                };
                ports.insert(u16::from_be_bytes([high, low]));
                let used = (u32::from_ne_bytes([a, b, c, d]) as usize).max(HEADER_BYTES).next_multiple_of(4);
                rest = rest.get(used..).unwrap_or_default();
            }
        }
    }
    Ok(ports)
}

/// As [`listening_ports`], in this process's own network.
pub(super) fn own_listening_ports() -> io::Result<BTreeSet<u16>> {
    listening_ports(&own_socket(Some(SOCK_DIAG))?)
}

fn own_socket(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?)
}

/// Has the kernel send `socket` a message for each TCP socket that is closed.
pub(super) fn subscribe_to_closed_sockets(socket: &OwnedFd) -> io::Result<()> {
    const SKNLGRP_INET_TCP_DESTROY: u32 = 1;
    const SKNLGRP_INET6_TCP_DESTROY: u32 = 3;
    let groups = 1 << (SKNLGRP_INET_TCP_DESTROY - 1) | 1 << (SKNLGRP_INET6_TCP_DESTROY - 1);
    Ok(rustix::net::bind(socket, &SocketAddrNetlink::new(0, groups))?)
}

pub(super) fn discard_messages(socket: &impl std::os::fd::AsFd) {
    // `NOBUFS` only says that some were dropped.
    while matches!(rustix::net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT), Ok(_) | Err(rustix::io::Errno::NOBUFS))
    {
    }
}

const REGISTER: u32 = 1;

enum Compare {
    Equal = 0,
    NotEqual = 1,
    Less = 2,
}

/// A header, of the network (1) or the transport (2), and an offset in it.
type Field = (u32, u32);
const IPV4_DESTINATION: Field = (1, 16);
const IPV6_DESTINATION: Field = (1, 24);
const DESTINATION_PORT: Field = (2, 2);

/// Goes on only if the field's first bytes compare so with `value`.
fn match_field((header, offset): Field, how: Compare, value: &[u8]) -> Vec<u8> {
    let load = [number(1, REGISTER), number(2, header), number(3, offset), number(4, value.len() as u32)];
    [expression("payload", &load), compare(how, value)].concat()
}

fn match_protocol(protocol: u8) -> Vec<u8> {
    const NFT_META_L4PROTO: u32 = 16;
    let load = [number(1, REGISTER), number(2, NFT_META_L4PROTO)];
    [expression("meta", &load), compare(Compare::Equal, &[protocol])].concat()
}

fn compare(how: Compare, value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, REGISTER), number(2, how as u32), nested(3, &[attribute(1, value)])])
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn message(kind: u16, flags: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    let length = (HEADER_BYTES + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

/// Sends the messages, and reads the acknowledgements, which the kernel has queued by the time that the send returns.
fn exchange(socket: &OwnedFd, messages: &[Vec<u8>], acknowledgements: usize) -> io::Result<()> {
    // With an address, the kernel checks the sender's capabilities alone, and not those of the socket's opener too.
    rustix::net::sendto(socket, &messages.concat(), SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    for _ in 0..acknowledgements {
        let mut answer = [0; HEADER_BYTES + 4];
        rustix::net::recv(socket, &mut answer, RecvFlags::DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        let error = i32::from_ne_bytes([a, b, c, d]);
        if error != 0 {
            return Err(io::Error::from_raw_os_error(-error));
        }
    }
    Ok(())
}
