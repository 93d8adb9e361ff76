//! The environment variables that a confined command gets. The rest may hold the user's secrets.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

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
        let is_listed =
            |name: &str| patterns.clone().any(|pattern| fits(pattern, name)) && !name.starts_with("HALLPASS_");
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

    pub fn with_prefix(self, prefix: &str) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.into_iter().map(move |(name, value)| (OsString::from_iter([prefix.as_ref(), name.as_os_str()]), value))
    }
}

/// Whether a variable's name is `pattern`, or starts as one that ends in `*` does.
pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
