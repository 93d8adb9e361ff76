//! The servers that the user's settings and variables name, and what a sandbox gets of each.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{HostPort, HostRule, ProjectId, ThreadId};

/// How the keys that name a package registry end, in lower case and without `-` or `_`.
const REGISTRY_KEYS: [&str; 5] = ["registry", "registryserver", "indexurl", "index", "goproxy"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NamedServer {
    Model(HostPort),
    Proxy(HostPort),
    Registry(HostPort),
}

impl NamedServer {
    /// The server that a setting or a variable names, if it is for one.
    pub fn of(key: &str, value: &str) -> Option<Self> {
        let key = key.to_ascii_lowercase().replace(['_', '-'], "");
        if REGISTRY_KEYS.iter().any(|end| key.ends_with(end)) {
            return HostPort::of_url(value).map(Self::Registry);
        }
        if key.ends_with("baseurl") {
            return HostPort::of_url(value).map(Self::Model);
        }
        if !key.ends_with("proxy") || key.ends_with("noproxy") {
            return None;
        }
        // A proxy's address is often written without a scheme. A bare word is a switch, such as `true`.
        let with_scheme =
            || HostPort::of_url(&format!("http://{}", value.trim())).filter(|_| value.contains([':', '.']));
        if value.contains("://") { HostPort::of_url(value) } else { with_scheme() }.map(Self::Proxy)
    }
}

/// What is fixed about a sandbox's network when it starts. The user's lists can change while it runs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NetworkPlan {
    /// The project whose lists hold. With none, nothing else is reached.
    pub project: Option<ProjectId>,
    /// The thread whose runs record what is reached.
    pub thread: Option<ThreadId>,
    /// The hosts of the agent's model.
    pub provider: BTreeSet<HostRule>,
    /// Each is reached only for what it may be asked to reach in turn.
    pub proxies: BTreeSet<HostPort>,
    pub local_ports: BTreeSet<u16>,
    /// The ports of the user's package registries on this machine. They are not opened, but a refusal is explained.
    pub registry_ports: BTreeSet<u16>,
}

impl NetworkPlan {
    /// No confined agent may be able to change what named `server`.
    pub fn add(&mut self, server: NamedServer) {
        match server {
            NamedServer::Model(at) if at.host.is_loopback() => _ = self.local_ports.insert(at.port),
            NamedServer::Model(at) => _ = self.provider.insert(at.rule()),
            NamedServer::Proxy(at) if at.host.is_loopback() => {
                self.local_ports.insert(at.port);
                self.proxies.insert(HostPort::localhost(at.port));
            }
            NamedServer::Proxy(at) => _ = self.proxies.insert(at),
            NamedServer::Registry(at) if at.host.is_loopback() => _ = self.registry_ports.insert(at.port),
            NamedServer::Registry(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{NamedServer::*, *};

    #[test]
    fn a_setting_names_a_model_server_a_proxy_a_registry_or_nothing() {
        let at = |text| HostPort::parse(text, 1).unwrap();
        for (key, value, server) in [
            ("ANTHROPIC_BASE_URL", "http://127.0.0.1:4000/v1", Some(Model(at("127.0.0.1:4000")))),
            ("baseURL", "https://llm.test", Some(Model(at("llm.test:443")))),
            ("https_proxy", " localhost:3128 ", Some(Proxy(at("localhost:3128")))),
            ("ALL_PROXY", "socks5://me:secret@[::1]", Some(Proxy(at("[::1]:1080")))),
            ("GOPROXY", "https://go.test/", Some(Registry(at("go.test:443")))),
            ("NO_PROXY", "localhost:5432", None),
            ("npm_config_noproxy", "a.test", None),
            ("USE_ENV_PROXY", "true", None),
            ("url", "http://localhost:3000/mcp", None),
        ] {
            assert_eq!(NamedServer::of(key, value), server, "{key}={value}");
        }
    }
}
