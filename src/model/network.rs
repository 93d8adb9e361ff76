//! Hosts on the network, and the entries with which the user allows them.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::{string_enum, text};

/// What an entry with no port allows.
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const LOCALHOST: &str = "localhost";
/// The shortest prefixes of a public range that may still be one owner's.
const WIDEST_IPV4: u8 = 16;
const WIDEST_IPV6: u8 = 32;
/// Top-level names under which nobody outside can register one.
const PRIVATE_DOMAINS: [&str; 9] =
    ["corp", "example", "home", "internal", "invalid", "lan", "local", "localhost", "test"];
/// The ranges that are wider than those prefixes, and hold no public address.
const PRIVATE_RANGES: [&str; 6] =
    ["10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "fc00::/7", "fe80::/10"];

string_enum! {
    /// What a project's confined agents reach.
    pub(crate) enum Network {
        /// Their model's provider, the project's `hosts`, and those that are allowed for every project.
        Listed = "listed",
        /// Those, and any public address.
        Open = "open",
    }
}

/// A DNS name in lower case, with no dot at its end. It is safe to show, and no program takes it for an address or an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct HostName(String);

impl HostName {
    pub fn new(text: &str) -> Option<Self> {
        let url::Host::Domain(name) = url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? else {
            return None;
        };
        let is_label = |label: &str| {
            let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            is_plain && (1..=MAX_LABEL_BYTES).contains(&label.len()) && !label.starts_with('-')
        };
        let is_name = name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !text.contains('%');
        is_name.then_some(Self(name))
    }

    #[cfg(target_os = "linux")]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// By RFC 6761, the names below `localhost` mean loopback too.
    pub fn is_loopback(&self) -> bool {
        self.0.rsplit('.').next() == Some(LOCALHOST)
    }

    fn is_below(&self, parent: &Self) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|start| start.ends_with('.'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NameOrAddress {
    Name(HostName),
    /// Never an IPv4 address in IPv6's form.
    Address(IpAddr),
}

impl NameOrAddress {
    pub fn new(text: &str) -> Option<Self> {
        match text.parse::<IpAddr>() {
            Ok(address) => Some(Self::Address(address.to_canonical())),
            Err(_) => HostName::new(text).map(Self::Name),
        }
    }

    /// A connection to the unspecified address goes to loopback too.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.is_loopback(),
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }
}

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HostPort {
    pub host: NameOrAddress,
    pub port: u16,
}

impl HostPort {
    pub fn localhost(port: u16) -> Self {
        Self { host: NameOrAddress::Name(HostName(LOCALHOST.into())), port }
    }

    /// Reads `HOST` or `HOST:PORT`.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = split_port(text)?;
        Some(Self { host: NameOrAddress::new(host)?, port: port.unwrap_or(default_port) })
    }

    /// The server of a URL, also of one such as `git+https://…`.
    pub fn of_url(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://")?;
        let authority = rest.split(['/', '?', '#']).next()?;
        Self::parse(authority.rsplit('@').next()?, Self::default_port(scheme.rsplit('+').next()?)?)
    }

    pub fn default_port(scheme: &str) -> Option<u16> {
        match scheme.to_ascii_lowercase().as_str() {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            "ssh" => Some(22),
            "git" => Some(9418),
            "socks" | "socks5" | "socks5h" => Some(1080),
            _ => None,
        }
    }

    pub fn has_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    /// The entry that allows it.
    pub fn rule(&self) -> HostRule {
        let hosts = match &self.host {
            host if host.is_loopback() => return HostRule::local_port(self.port),
            NameOrAddress::Name(name) => Hosts::Name(name.clone()),
            NameOrAddress::Address(address) => Hosts::Range((*address).into()),
        };
        HostRule { hosts, port: Some(self.port).filter(|_| !self.has_web_port()) }
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self { host: NameOrAddress::Address(address.ip().to_canonical()), port: address.port() }
    }
}

/// None if the port is not one. An IPv6 address has a port only in brackets.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => match rest.split_once(']')? {
            (host, "") => (host, None),
            (host, after) => (host, Some(after.strip_prefix(':')?)),
        },
        None => match text.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        },
    };
    let port = port.map(str::parse::<std::num::NonZeroU16>).transpose().ok()?;
    Some((host, port.map(Into::into)))
}

/// An entry of `hosts`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostRule {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    Name(HostName),
    Below(HostName),
    Range(IpNet),
}

impl HostRule {
    pub fn local_port(port: u16) -> Self {
        Self { hosts: Hosts::Name(HostName(LOCALHOST.into())), port: Some(port) }
    }

    /// The ports of this machine that it stands for, if it names loopback. Those belong in `localPorts`.
    pub fn local_ports(&self) -> Option<Vec<u16>> {
        let is_loopback = match &self.hosts {
            Hosts::Name(name) | Hosts::Below(name) => name.is_loopback(),
            Hosts::Range(range) => {
                let (first, last) = (range.network(), range.broadcast());
                (first.is_loopback() && last.is_loopback()) || last.is_unspecified()
            }
        };
        is_loopback.then(|| self.ports())
    }

    /// The address, if the entry is a single one.
    pub fn address(&self) -> Option<IpAddr> {
        match &self.hosts {
            Hosts::Range(range) if range.prefix_len() == range.max_prefix_len() => Some(range.addr()),
            _ => None,
        }
    }

    /// The ports of this machine among `entries`, and the rest.
    pub fn split_local_ports(entries: Vec<Self>) -> (Vec<u16>, Vec<Self>) {
        let ports = entries.iter().filter_map(Self::local_ports).flatten().collect();
        (ports, entries.into_iter().filter(|entry| entry.local_ports().is_none()).collect())
    }

    pub fn allows(&self, target: &HostPort) -> bool {
        self.port.map_or(target.has_web_port(), |port| port == target.port) && self.has_host(&target.host)
    }

    /// Whether it allows `host` at some port.
    pub fn has_host(&self, host: &NameOrAddress) -> bool {
        match (&self.hosts, host) {
            (Hosts::Name(own), NameOrAddress::Name(name)) => own == name,
            (Hosts::Below(parent), NameOrAddress::Name(name)) => name.is_below(parent),
            (Hosts::Range(range), NameOrAddress::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    /// Whether anyone can get a host that it allows, as with `0.0.0.0/0` or `*.com`. It then counts as an open network.
    pub fn is_open(&self) -> bool {
        match &self.hosts {
            Hosts::Name(_) => false,
            Hosts::Below(HostName(parent)) => !parent.contains('.') && !PRIVATE_DOMAINS.contains(&parent.as_str()),
            Hosts::Range(range) => {
                let widest = if range.addr().is_ipv4() { WIDEST_IPV4 } else { WIDEST_IPV6 };
                let mut private = PRIVATE_RANGES.iter().filter_map(|it| it.parse::<IpNet>().ok());
                range.prefix_len() < widest && !private.any(|it| it.contains(range))
            }
        }
    }

    /// Whether it allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let has_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Below(parent), Hosts::Name(name) | Hosts::Below(name)) if name.is_below(parent) => true,
            (Hosts::Range(range), Hosts::Range(inner)) => range.contains(inner),
            (own, others) => own == others,
        };
        has_hosts && other.ports().iter().all(|port| self.ports().contains(port))
    }

    pub fn ports(&self) -> Vec<u16> {
        self.port.map_or(WEB_PORTS.into(), |port| vec![port])
    }

    fn parse(text: &str) -> Option<Self> {
        // A pasted address is taken for its host, unless it has a path, to which nothing would hold an agent.
        if let Some((_, rest)) = text.split_once("://") {
            let is_bare = !rest.trim_end_matches('/').contains(['/', '?', '#', '@']);
            return HostPort::of_url(text).filter(|_| is_bare).map(|server| server.rule());
        }
        let (host, port) = split_port(text)?;
        let hosts = if let Some(parent) = host.strip_prefix("*.") {
            Hosts::Below(HostName::new(parent)?)
        } else if let Ok(range) = host.parse::<IpNet>() {
            Hosts::Range(range.trunc())
        } else {
            match NameOrAddress::new(host)? {
                NameOrAddress::Name(name) => Hosts::Name(name),
                NameOrAddress::Address(address) => Hosts::Range(address.into()),
            }
        };
        Some(Self { hosts, port })
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidHost {
    #[error(
        "{0:?} is not a host. Write a name, *.name, an address or a range such as 10.0.0.0/24, with no path, and add \
         :PORT unless that is 80 or 443"
    )]
    Unreadable(String),
    #[error(
        "an entry allows a whole host, and cannot hold an agent to a path or a login. To allow all of it, write {0}"
    )]
    Url(HostRule),
}

impl FromStr for HostRule {
    type Err = InvalidHost;

    fn from_str(typed: &str) -> Result<Self, InvalidHost> {
        // A pasted address may hold a password.
        let shown = || text::clip(typed.rsplit('@').next().unwrap_or_default(), 64).into();
        Self::parse(typed.trim()).ok_or_else(|| match HostPort::of_url(typed) {
            Some(server) => InvalidHost::Url(server.rule()),
            None => InvalidHost::Unreadable(shown()),
        })
    }
}

impl TryFrom<String> for HostRule {
    type Error = InvalidHost;

    fn try_from(typed: String) -> Result<Self, InvalidHost> {
        typed.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

impl utoipa::ToSchema for HostRule {}

impl utoipa::PartialSchema for HostRule {
    fn schema() -> RefOr<Schema> {
        let about =
            "A name, `*.name` for the names below it, an address or a range. Without `:PORT` it means 80 and 443.";
        ObjectBuilder::new().schema_type(Type::String).description(Some(about)).into()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::Name(name) => name.0.clone(),
            Hosts::Below(parent) => format!("*.{}", parent.0),
            Hosts::Range(range) if range.prefix_len() == range.max_prefix_len() => range.addr().to_string(),
            Hosts::Range(range) => range.to_string(),
        };
        match self.port {
            None => f.write_str(&hosts),
            Some(port) if hosts.contains(':') => write!(f, "[{hosts}]:{port}"),
            Some(port) => write!(f, "{hosts}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> HostRule {
        text.parse().unwrap()
    }

    #[test]
    fn an_entry_under_which_anyone_can_get_a_host_is_open() {
        for entry in ["0.0.0.0/0", "128.0.0.0/1:22", "52.0.0.0/10", "8.0.0.0/6", "::/0", "2000::/3", "*.com"] {
            assert!(rule(entry).is_open(), "{entry}");
        }
        for entry in ["10.0.0.0/8", "172.16.0.0/12", "140.82.0.0/16", "fd00::/8", "*.example.com", "*.internal", "com"]
        {
            assert!(!rule(entry).is_open(), "{entry}");
        }
    }

    #[test]
    fn an_entry_is_read_as_people_type_it() {
        for (typed, clean) in [
            (" Docs.Test. \r", "docs.test"),
            ("https://docs.test/", "docs.test"),
            ("http://docs.test:8080", "docs.test:8080"),
            ("*.Docs.test:22", "*.docs.test:22"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("10.0.0.5/24:5432", "10.0.0.0/24:5432"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[FD00::2]", "fd00::2"),
            ("[fd00::/64]:22", "[fd00::/64]:22"),
        ] {
            assert_eq!(rule(typed).to_string(), clean);
            assert_eq!(rule(clean), rule(typed));
        }
        let long = format!("{}.test", "a".repeat(64));
        let odd = ["", "*", "*docs.test", "a.*.test", "a b", "a..test", "--all", "<b>.test", "a%2etest", &long];
        let numbers = ["a.test:0", "a.test:65536", "a.test:", "2130706433", "0x7f.1", "010.0.0.1", "10.0.0.0/33"];
        for typed in odd.into_iter().chain(numbers).chain(["https://a.test/path", "https://me:secret@a.test"]) {
            let error = typed.parse::<HostRule>().unwrap_err();
            assert!(!error.to_string().contains("secret"));
        }
    }

    #[test]
    fn an_entry_allows_its_hosts_at_its_ports_and_no_other() {
        for (entry, allowed, refused) in [
            ("docs.test", "docs.test:80 DOCS.test.:443", "docs.test:22 a.docs.test:80 docs.test.evil.test:80"),
            ("*.docs.test", "a.docs.test:80 a.b.docs.test:443", "docs.test:80 adocs.test:80"),
            ("docs.test:22", "docs.test:22", "docs.test:80"),
            ("10.0.0.0/24", "10.0.0.9:80 [::ffff:10.0.0.9]:80", "10.0.1.9:80 10.0.0.9:22 docs.test:80"),
        ] {
            for (targets, is_allowed) in [(allowed, true), (refused, false)] {
                for target in targets.split(' ') {
                    assert_eq!(rule(entry).allows(&HostPort::parse(target, 1).unwrap()), is_allowed, "{target}");
                }
            }
        }
    }

    #[test]
    fn a_url_with_a_path_is_answered_with_its_host() {
        assert!("https://me:pw@a.test:81/x".parse::<HostRule>().unwrap_err().to_string().ends_with("write a.test:81"));
    }

    #[test]
    fn only_an_entry_wholly_on_loopback_stands_for_local_ports() {
        for entry in ["localhost:81", "127.0.0.0/8:81", "0.0.0.0:81", "[::1]:81", "[::]:81"] {
            assert_eq!(rule(entry).local_ports(), Some(vec![81]), "{entry}");
        }
        for entry in ["0.0.0.0/1", "0.0.0.0/0", "::/127", "126.0.0.0/7"] {
            assert_eq!(rule(entry).local_ports(), None, "{entry}");
        }
    }

    #[test]
    fn an_entry_covers_only_narrower_ones() {
        for (wide, narrow) in [("*.test", "a.test"), ("*.test", "*.a.test"), ("a.test", "a.test:443")] {
            assert!(rule(wide).covers(&rule(narrow)) && !rule(narrow).covers(&rule(wide)), "{wide} {narrow}");
        }
        assert!(rule("10.0.0.0/8").covers(&rule("10.1.0.0/16")) && !rule("*.a.test").covers(&rule("a.test")));
    }
}
