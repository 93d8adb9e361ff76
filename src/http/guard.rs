//! The check of `Host` and `Origin` that keeps other sites out.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Uri, header, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::App;
use crate::kernel::{Code, Refusal, Result};

pub(super) struct Hosts {
    configured: Vec<Authority>,
    listening: IpAddr,
}

impl Hosts {
    pub fn new(configured: &[crate::kernel::context::config::AllowedHost], listening: SocketAddr) -> Self {
        Self {
            configured: configured.iter().filter_map(|host| host.0.parse().ok()).collect(),
            listening: listening.ip(),
        }
    }

    /// Whether it is `localhost` or an address of this server, which DNS rebinding cannot imitate.
    fn is_own(&self, authority: &Authority) -> bool {
        let ip = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || ip.is_ok_and(|ip| ip.is_loopback() || ip == self.listening)
    }

    fn configured<'a>(&'a self, authority: &'a Authority) -> impl Iterator<Item = Option<u16>> + 'a {
        self.configured
            .iter()
            .filter(|known| known.host().eq_ignore_ascii_case(authority.host()))
            .map(Authority::port_u16)
    }

    fn check(&self, headers: &HeaderMap) -> Result<()> {
        let mut hosts = headers.get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
        let host = hosts.next().flatten().filter(|host| hosts.next().is_none() && !host.as_str().contains('@'));
        let known = |host: &Authority| {
            self.is_own(host) || self.configured(host).any(|port| port.is_none() || port == host.port_u16())
        };
        let Some(host) = host.filter(known) else {
            let message =
                "this Host is not allowed; add its name to allowed_hosts in hallpass.toml, and restart the server";
            return Err(Refusal::new(Code::Forbidden, message));
        };
        // Another port of this machine is another site: agents run their own servers there.
        let same_site = |origin: &HeaderValue| {
            let origin =
                Uri::try_from(origin.as_bytes()).ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
            origin.as_ref().and_then(Uri::authority).is_some_and(|origin| {
                (origin.port_u16() == host.port_u16() && known(origin))
                    || self.configured(origin).any(|port| port == origin.port_u16())
            })
        };
        if headers.get_all(header::ORIGIN).iter().all(same_site) {
            return Ok(());
        }
        let message = "a page of another origin may not call this server; for a proxy, add its name to allowed_hosts in hallpass.toml";
        Err(Refusal::new(Code::Forbidden, message))
    }
}

pub(super) async fn check_host(
    State((service, hosts)): State<(App, Arc<Hosts>)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    hosts.check(request.headers()).inspect_err(|refusal| service.count_turned_away(None, "connect", refusal.code))?;
    Ok(next.run(request).await)
}
