//! The environment variables that a confined command gets. The rest may hold the user's secrets.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

use url::{Host, Url};

/// A name that ends in `*` stands for every name that starts so.
#[rustfmt::skip]
const COMMON: &[&str] = &[
    "PATH", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "LC_*",
    "TERM", "TERM_PROGRAM*", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "EDITOR", "VISUAL", "PAGER",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
    "GIT_AUTHOR_*", "GIT_COMMITTER_*", "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "VIRTUAL_ENV", "CONDA_PREFIX",
];

/// These name a toolchain or trusted certificates, which the sandbox shows too.
#[rustfmt::skip]
const PATHS: &[&str] = &[
    "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR", "JAVA_HOME", "GOROOT",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
    "PIP_CERT", "TERMINFO",
];

/// Holds `PATH` for the project's `.profile`, since `/etc/profile` resets it in a login shell.
pub(super) const SAVED_PATH: &str = "HALLPASS_PATH";

#[derive(Clone)]
pub(crate) struct Variables(BTreeMap<OsString, OsString>);

impl Variables {
    pub fn inherited() -> Self {
        Self(env::vars_os().collect())
    }

    /// Those that the process `pid` was started with.
    pub fn of_process(pid: u32) -> Option<Self> {
        let all = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let all = String::from_utf8_lossy(&all);
        Some(Self(
            all.split('\0')
                .filter_map(|it| it.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        ))
    }

    /// All that `command` would get if it were not confined.
    pub fn of(&self, command: &Command) -> Self {
        let mut all = self.clone();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => all.0.insert(name.into(), value.into()),
                None => all.0.remove(name),
            };
        }
        all
    }

    /// Those that `command` gets when it is confined: what was set on it, what all get, and what the lists name.
    pub fn passed(&self, command: &Command, named: &[String], agents: &[String]) -> Self {
        let patterns = COMMON.iter().chain(PATHS).copied().chain(named.iter().chain(agents).map(String::as_str));
        let is_listed = |name: &str| {
            let fits =
                |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
            patterns.clone().any(fits) && !name.starts_with("HALLPASS_")
        };
        let is_passed = |name: &OsStr| {
            let is_set = command.get_envs().any(|(set, _)| set == name);
            is_set || name.to_str().is_some_and(is_listed)
        };
        let mut passed = Self(self.0.clone().into_iter().filter(|(name, _)| is_passed(name)).collect());
        passed.set(SAVED_PATH, self.get("PATH").unwrap_or_default());
        passed
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().into());
    }

    /// The variable's value, if that is an absolute path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    }

    pub fn named_paths(&self) -> impl Iterator<Item = PathBuf> {
        PATHS.iter().filter_map(|name| self.path(name))
    }

    /// The ports of the proxies and model servers on this machine that the variables name.
    pub fn local_ports(&self) -> impl Iterator<Item = u16> {
        self.texts().filter_map(|(name, value)| local_port(name, value))
    }

    pub fn with_prefix(self, prefix: &str) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.into_iter().map(move |(name, value)| (OsString::from_iter([prefix.as_ref(), name.as_os_str()]), value))
    }
}

/// The port, if the setting `key` is for a proxy or a model server and `value` is an address on loopback.
pub(crate) fn local_port(key: &str, value: &str) -> Option<u16> {
    let key = key.to_ascii_lowercase().replace(['_', '-'], "");
    if !(key.ends_with("baseurl") || key.ends_with("proxy")) || key == "noproxy" {
        return None;
    }
    // A proxy's address is often written without a scheme. Its own scheme may be one whose hosts `Url` leaves as text.
    let (scheme, address) = value.trim().split_once("://").unwrap_or(("http", value.trim()));
    let url = Url::parse(&format!("{}://{address}", if scheme == "https" { scheme } else { "http" })).ok()?;
    let is_local = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    url.port_or_known_default().filter(|_| is_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_proxy_or_model_server_on_loopback_opens_a_port() {
        for (key, value, port) in [
            ("ANTHROPIC_BASE_URL", "http://127.0.0.1:4000/v1", Some(4000)),
            ("baseURL", "https://localhost", Some(443)),
            ("https_proxy", " localhost:3128 ", Some(3128)),
            ("ALL_PROXY", "socks5://me:secret@[::1]:1080", Some(1080)),
            ("base_url", "http://localhost.example:4000", None),
            ("NO_PROXY", "localhost:5432", None),
            ("url", "http://localhost:3000/mcp", None),
        ] {
            assert_eq!(local_port(key, value), port, "{key}={value}");
        }
    }
}
