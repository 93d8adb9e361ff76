//! Reads which host a client asks for: in TLS, in HTTP/1 and in SOCKS5. It does no I/O.

use std::net::{IpAddr, SocketAddr};

use httparse::{EMPTY_HEADER, Status};
use rustls::server::Acceptor;

use crate::model::{HostName, HostPort, NameOrAddress};

/// Of a first line, a request's head or a TLS hello.
pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
pub(super) const SOCKS_VERSION: u8 = 5;
const SOCKS_CONNECT: u8 = 1;
const SOCKS_NAME: u8 = 3;

pub(super) enum Parsed<T> {
    /// With the number of bytes that it took.
    Complete(T, usize),
    Partial,
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Tls,
    Http,
    /// No web server would take it for a request.
    Other,
}

/// None until there are enough bytes to tell. Whatever a lenient server might take for TLS or HTTP counts as that.
pub(super) fn recognize(bytes: &[u8], is_web_port: bool) -> Option<Protocol> {
    match bytes {
        [] | [20..=23] => return None,
        [20..=23, version, ..] if *version == 3 || is_web_port => return Some(Protocol::Tls),
        _ => {}
    }
    let text = bytes.trim_ascii_start();
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default().to_ascii_lowercase();
    let has = |part: &[u8]| line.windows(part.len()).any(|window| window == part);
    // Plain gRPC, whose host cannot be read. Hosts that share an address do not serve it on ports of their own.
    if line.starts_with(b"pri * http/2.0") && !is_web_port {
        return Some(Protocol::Other);
    }
    // HTTP/0.9 has no version.
    if has(b"http/") || (line.starts_with(b"get") && has(b"://")) {
        return Some(Protocol::Http);
    }
    if line.len() < text.len() {
        return Some(Protocol::Other);
    }
    let after_word = line.iter().find(|byte| !byte.is_ascii_alphabetic());
    let may_be_request = line.is_empty() || after_word.is_some_and(u8::is_ascii_whitespace);
    (bytes.len() >= MAX_HEAD_BYTES).then_some(if may_be_request { Protocol::Http } else { Protocol::Other })
}

/// The server's name in a ClientHello, if it has one.
pub(super) fn tls_name(bytes: &[u8]) -> Parsed<Option<HostName>> {
    let (mut acceptor, mut rest) = (Acceptor::default(), bytes);
    while !rest.is_empty() {
        if acceptor.read_tls(&mut rest).is_err() {
            return Parsed::Invalid;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                return match accepted.client_hello().server_name().map(HostName::new) {
                    Some(None) => Parsed::Invalid,
                    name => Parsed::Complete(name.flatten(), bytes.len()),
                };
            }
            Err(_) => return Parsed::Invalid,
        }
    }
    Parsed::Partial
}

#[derive(Debug, PartialEq)]
pub(super) struct Request {
    /// The server in its first line, as in a request to a proxy.
    pub server: Option<HostPort>,
    /// Its `Host`, whose port routes nothing.
    pub host: Option<NameOrAddress>,
    pub body: Body,
}

#[derive(Debug, PartialEq)]
pub(super) enum Body {
    Bytes(u64),
    Chunks,
    /// What follows a `CONNECT`.
    Tunnel,
}

pub(super) fn http_request(bytes: &[u8]) -> Parsed<Request> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    match head.parse(bytes) {
        Ok(Status::Complete(length)) => request(&head).map_or(Parsed::Invalid, |it| Parsed::Complete(it, length)),
        Ok(Status::Partial) => Parsed::Partial,
        Err(_) => Parsed::Invalid,
    }
}

/// None where two servers could differ on its host, or on where it ends.
fn request(head: &httparse::Request) -> Option<Request> {
    let at_most_one = |name: &str| {
        let mut values = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        match (values.next(), values.next()) {
            (None, _) => Some(None),
            (Some(only), None) => Some(Some(str::from_utf8(only.value).ok()?.trim())),
            _ => None,
        }
    };
    let is_tunnel = head.method?.eq_ignore_ascii_case("CONNECT");
    let body = match (at_most_one("content-length")?, at_most_one("transfer-encoding")?) {
        (None | Some("0"), None) if is_tunnel => Body::Tunnel,
        _ if is_tunnel => return None,
        (None, None) => Body::Bytes(0),
        (Some(length), None) if !length.starts_with('+') => Body::Bytes(length.parse().ok()?),
        (None, Some(coding)) if coding.eq_ignore_ascii_case("chunked") && head.version == Some(1) => Body::Chunks,
        _ => return None,
    };
    let server = match head.path? {
        authority if is_tunnel => Some(HostPort::parse(authority, 443)?),
        path if path.starts_with('/') || path == "*" => None,
        url => {
            let (scheme, rest) = url.split_once("://")?;
            Some(HostPort::parse(rest.split('/').next()?, HostPort::default_port(scheme)?)?)
        }
    };
    let host = match at_most_one("host")? {
        Some(host) => Some(HostPort::parse(host, 80)?.host),
        None => None,
    };
    Some(Request { server, host, body })
}

/// The line before a chunk, with the chunk's length.
pub(super) fn chunk_start(bytes: &[u8]) -> Parsed<u64> {
    match httparse::parse_chunk_size(bytes) {
        Ok(Status::Complete((length, size))) if !bytes[..length - 1].contains(&b'\n') => Parsed::Complete(size, length),
        Ok(Status::Partial) => Parsed::Partial,
        _ => Parsed::Invalid,
    }
}

pub(super) fn chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Parsed::Complete((), 2),
        [] | [b'\r'] => Parsed::Partial,
        _ => Parsed::Invalid,
    }
}

pub(super) fn trailers(bytes: &[u8]) -> Parsed<()> {
    match httparse::parse_headers(bytes, &mut [EMPTY_HEADER; MAX_HEADERS]) {
        Ok(Status::Complete((length, _))) => Parsed::Complete((), length),
        Ok(Status::Partial) => Parsed::Partial,
        Err(_) => Parsed::Invalid,
    }
}

/// A version and `count` fields, each after its length: the greeting of RFC 1928 has one, and the login of RFC 1929 two.
pub(super) fn socks_fields(bytes: &[u8], count: usize) -> Parsed<()> {
    let end = (0..count).try_fold(1, |at, _| Some(at + 1 + usize::from(*bytes.get(at)?)));
    end.filter(|end| *end <= bytes.len()).map_or(Parsed::Partial, |end| Parsed::Complete((), end))
}

pub(super) fn socks_request(bytes: &[u8]) -> Parsed<HostPort> {
    let (start, length) = match *bytes {
        [SOCKS_VERSION, SOCKS_CONNECT, 0, 1, ..] => (4, 4),
        [SOCKS_VERSION, SOCKS_CONNECT, 0, 4, ..] => (4, 16),
        [SOCKS_VERSION, SOCKS_CONNECT, 0, SOCKS_NAME, length, ..] => (5, usize::from(length)),
        [_, _, _, _, _, ..] => return Parsed::Invalid,
        _ => return Parsed::Partial,
    };
    let Some([host @ .., high, low]) = bytes.get(start..start + length + 2) else { return Parsed::Partial };
    let port = u16::from_be_bytes([*high, *low]);
    let target = if bytes[3] == SOCKS_NAME {
        str::from_utf8(host).ok().and_then(NameOrAddress::new).map(|host| HostPort { host, port })
    } else {
        let address = <[u8; 4]>::try_from(host).map(IpAddr::from).or(<[u8; 16]>::try_from(host).map(IpAddr::from));
        address.ok().map(|address| SocketAddr::new(address, port).into())
    };
    target.map_or(Parsed::Invalid, |target| Parsed::Complete(target, start + length + 2))
}

pub(super) fn write_socks_request(target: &HostPort) -> Vec<u8> {
    let host = match &target.host {
        NameOrAddress::Address(IpAddr::V4(address)) => [&[1], &address.octets()[..]].concat(),
        NameOrAddress::Address(IpAddr::V6(address)) => [&[4], &address.octets()[..]].concat(),
        NameOrAddress::Name(name) => [&[SOCKS_NAME, name.as_str().len() as u8], name.as_str().as_bytes()].concat(),
    };
    [&[SOCKS_VERSION, SOCKS_CONNECT, 0], &host[..], &target.port.to_be_bytes()].concat()
}

/// The answer that tells a client which has sent `bytes` that it is refused, and that trying again is of no use.
pub(super) fn refusal(bytes: &[u8], explanation: &str) -> Option<Vec<u8>> {
    const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
    const SOCKS_NOT_ALLOWED: [u8; 10] = [SOCKS_VERSION, 2, 0, 1, 0, 0, 0, 0, 0, 0];
    match recognize(bytes, true) {
        Some(Protocol::Tls) => Some(TLS_ACCESS_DENIED.into()),
        Some(Protocol::Http) => {
            let length = explanation.len() + 1;
            let headers = format!("Content-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close");
            Some(format!("HTTP/1.1 403 Refused by the hallpass sandbox\r\n{headers}\r\n\r\n{explanation}\n").into())
        }
        _ => matches!(socks_request(bytes), Parsed::Complete(..)).then(|| SOCKS_NOT_ALLOWED.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::{Protocol::*, *};

    #[test]
    fn whatever_a_lenient_server_might_serve_is_read_and_other_protocols_are_not() {
        let long = |start: &str, fill: &str| format!("{start}{}", fill.repeat(MAX_HEAD_BYTES));
        for (bytes, protocol) in [
            ("\r\n\r\nget  /  http/1.1", Some(Http)),
            ("GET http://other.test/\r\n", Some(Http)),
            ("PRI * HTTP/2.0\r\n", Some(Http)),
            (&long("GET /", "a"), Some(Http)),
            (&long("", "\n"), Some(Http)),
            ("\x15\x03\x01", Some(Tls)),
            ("\x16", None),
            ("GET /", None),
            ("SSH-2.0-OpenSSH\r\n", Some(Other)),
            (&long("", "\0"), Some(Other)),
        ] {
            assert_eq!(recognize(bytes.as_bytes(), true), protocol, "{bytes:.20?}");
        }
        assert_eq!(recognize(b"PRI * HTTP/2.0\r\n", false), Some(Other));
    }

    #[test]
    fn a_request_that_could_be_read_in_two_ways_is_invalid() {
        for head in [
            "GET / HTTP/1.1\r\nHost: a.test\r\nhost: b.test",
            "GET / HTTP/1.1\r\nHost: a.test\r\n b.test",
            "GET / HTTP/1.1\r\nHost : b.test",
            "GET http://a.test@b.test/ HTTP/1.1",
            "GET http://b.test#@a.test/ HTTP/1.1",
            "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
            "POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 9",
            "POST / HTTP/1.0\r\nTransfer-Encoding: chunked",
            "CONNECT a.test:443 HTTP/1.1\r\nContent-Length: 9",
            "CONNECT 2130706433:443 HTTP/1.1",
        ] {
            assert!(matches!(http_request(format!("{head}\r\n\r\n").as_bytes()), Parsed::Invalid), "{head}");
        }
        let Parsed::Complete(request, _) = http_request(b"PUT http://a.test:81/ HTTP/1.1\nHost: B.test:9\n\n") else {
            panic!("a plain request is not read");
        };
        let (server, host) = (HostPort::parse("a.test", 81), NameOrAddress::new("b.test"));
        assert_eq!(request, Request { server, host, body: Body::Bytes(0) });
    }
}
