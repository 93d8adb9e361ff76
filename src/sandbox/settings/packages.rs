//! The package managers' settings: which registries and proxies they use, and how they install.

use std::{
    io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{
    git_keys::left_out,
    secrets::{Passed, without_credentials},
    target::{Learnt, Target},
};
use crate::sandbox::{network::NamedServer, paths::read_text, variables::Variables};

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    /// `key = value`, `key: value` or `key value`. An indented line with no key goes on with the one above.
    Lines,
    Toml,
}

/// The variable that moves a file, and what follows that variable's value.
type MovedBy = Option<(&'static str, &'static str)>;

/// By their places in a home folder.
const FILES: &[(&str, MovedBy, Syntax)] = &[
    (".npmrc", Some(("NPM_CONFIG_USERCONFIG", "")), Syntax::Lines),
    (".config/pnpm/rc", None, Syntax::Lines),
    (".config/pnpm/config.yaml", None, Syntax::Lines),
    (".yarnrc", None, Syntax::Lines),
    (".yarnrc.yml", None, Syntax::Lines),
    (".bunfig.toml", None, Syntax::Toml),
    (".config/pip/pip.conf", Some(("PIP_CONFIG_FILE", "")), Syntax::Lines),
    (".pip/pip.conf", None, Syntax::Lines),
    (".config/uv/uv.toml", Some(("UV_CONFIG_FILE", "")), Syntax::Toml),
    (".cargo/config.toml", Some(("CARGO_HOME", "config.toml")), Syntax::Toml),
    (".cargo/config", Some(("CARGO_HOME", "config")), Syntax::Toml),
    (".config/go/env", None, Syntax::Lines),
];

/// The keys in which only an address can hold a secret, in lower case and without `-` or `_`.
#[rustfmt::skip]
const KEYS: &[&str] = &[
    // Registries.
    "registry", "npmregistryserver", "indexurl", "extraindexurl", "index", "defaultindex", "findlinks", "url", "name",
    "default", "explicit", "indexstrategy", "replacewith", "protocol", "directory", "localregistry", "goproxy", "goprivate",
    "gonoproxy", "gonosumdb", "gosumdb",
    // The network.
    "proxy", "httpproxy", "httpsproxy", "noproxy", "strictssl", "enablestrictssl", "cafile", "httpscafilepath", "cert",
    "cainfo", "trustedhost", "nativetls", "timeout", "retries", "retry", "offline", "gitfetchwithcli", "multiplexing",
    "fetchretries", "fetchretrymintimeout", "fetchretrymaxtimeout",
    // How they install and build.
    "saveexact", "saveprefix", "ignorescripts", "enablescripts", "enginestrict", "legacypeerdeps", "audit", "fund",
    "updatenotifier", "minimumreleaseage", "minreleaseage", "before", "excludenewer", "nodelinker", "autoinstallpeers",
    "shamefullyhoist", "omitlockfileregistryresolved", "requirevirtualenv", "requirehashes", "onlybinary",
    "disablepipversioncheck", "linkmode", "pythonpreference", "goflags", "gotoolchain",
];
/// Cargo's tables that say how to build. Its `env` may hold secrets.
const TABLES: &[&str] = &["alias", "build", "profile", "resolver", "target", "term", "unstable"];
/// Those of `KEYS` that name a file of certificates.
const CERTIFICATES: &[&str] = &["cafile", "httpscafilepath", "cert", "cainfo"];
/// How the names of these programs' variables start.
const PREFIXES: &[&str] = &["npm_config_", "pnpm_config_", "yarn_", "pip_", "uv_", "cargo_http_", "cargo_net_", ""];

/// npm and pnpm try a refused TLS connection twice more, by default after 10 and 60 s. With these, that takes 4 s.
pub(crate) const SHORT_RETRIES: [(&str, &str); 4] = [
    ("npm_config_fetch_retry_mintimeout", "1000"),
    ("npm_config_fetch_retry_maxtimeout", "3000"),
    ("pnpm_config_fetch_retry_mintimeout", "1000"),
    ("pnpm_config_fetch_retry_maxtimeout", "3000"),
];

/// Each of the user's files, and its place in a home folder. `config` is the user's `~/.config`.
pub(super) fn files(home: &Path, config: &Path, variables: &Variables) -> Vec<(PathBuf, PathBuf)> {
    let users = |place: &str, moved: MovedBy| {
        let moved = moved.and_then(|(name, rest)| Some(variables.path(name)?.join(rest).components().collect()));
        moved.unwrap_or_else(|| place.strip_prefix(".config/").map_or(home.join(place), |rest| config.join(rest)))
    };
    FILES.iter().map(|&(place, moved, _)| (users(place, moved), place.into())).collect()
}

/// The variables among `all` that stand for one of these settings, without their secrets.
pub(crate) fn variables(all: &Variables) -> Vec<(String, String)> {
    let is_setting = |name: &str| {
        let name = name.to_ascii_lowercase();
        let keys = PREFIXES.iter().filter(|prefix| !prefix.is_empty() || name.starts_with("go"));
        keys.filter_map(|prefix| name.strip_prefix(prefix)).any(|key| KEYS.contains(&plain(key).as_str()))
            || name.starts_with("cargo_registries_") && name.ends_with("_index")
    };
    all.texts()
        .filter(|(name, _)| is_setting(name))
        .map(|(name, value)| (name.into(), without_credentials(value)))
        .collect()
}

/// A copy lasts until the user changes what it was made from.
pub(super) fn copy(file: &Path, target: &Target, passed: &Passed, learnt: &mut Learnt) -> io::Result<()> {
    let Some((.., syntax)) = FILES.iter().find(|(place, ..)| target.path == Path::new(place)) else { return Ok(()) };
    let shown = read_text(file).map(|text| {
        let mut reading = Reading { file, is_passed: passed.has(file), learnt };
        let cleaned = if *syntax == Syntax::Toml { reading.toml(&text) } else { reading.lines(&text) };
        if reading.is_passed { text } else { cleaned }
    });
    let shown = shown.filter(|text| !text.is_empty());
    let digest = shown.as_ref().map(|text| hex::encode(Sha256::digest(text)));
    if target.last::<Option<String>>().flatten() == digest {
        return Ok(());
    }
    match shown {
        Some(text) => target.open_root()?.write(&target.path, text.as_bytes())?,
        None => target.open_root()?.remove(&target.path)?,
    }
    target.remember(&digest)
}

fn plain(key: &str) -> String {
    key.to_ascii_lowercase().replace(['-', '_'], "")
}

struct Reading<'a> {
    file: &'a Path,
    is_passed: bool,
    learnt: &'a mut Learnt,
}

impl Reading<'_> {
    /// What the copy gets for `value`, if anything.
    fn keep(&mut self, key: &str, value: &str) -> Option<String> {
        // npm puts a scope or an address before a key.
        let key = key.trim_matches(['"', '\'']).rsplit(':').next().unwrap_or_default();
        let kept = KEYS.contains(&plain(key).as_str()).then(|| without_credentials(value));
        if kept.as_deref() != Some(value) && !self.is_passed {
            self.learnt.differences.insert(left_out(crate::model::text::clip(key, 40), kept.is_some(), self.file));
        }
        let bare = value.trim_matches(|c: char| c.is_whitespace() || "=:\"'".contains(c));
        let server = NamedServer::of(key, bare).filter(|_| kept.is_some());
        self.learnt.package_servers.extend(server.map(|server| (self.file.into(), server)));
        if CERTIFICATES.contains(&plain(key).as_str()) && Path::new(bare).is_absolute() {
            self.learnt.named.push(bare.into());
        }
        kept
    }

    fn lines(&mut self, text: &str) -> String {
        let (mut kept, mut last_key) = (String::new(), "");
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim_end) {
            let content = line.trim_start();
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            }
            // A section, or a key of YAML with others below it.
            if content.starts_with('[') || content.ends_with(':') && !content.contains('=') {
                kept += &(without_credentials(line) + "\n");
                continue;
            }
            let word = content.split(|c: char| c == '=' || c.is_whitespace()).next().unwrap_or_default();
            let goes_on = content != line && (word == content && !word.ends_with(':') || word == "-");
            if !goes_on {
                last_key = word.trim_end_matches(':');
            }
            // A word on its own may be the secret itself, and so is not even named.
            if !goes_on && word == content {
                continue;
            }
            let (start, value) = line.split_at(line.len() - content.len() + if goes_on { 0 } else { last_key.len() });
            kept.extend(self.keep(last_key, value).map(|value| format!("{start}{value}\n")));
        }
        kept
    }

    fn toml(&mut self, text: &str) -> String {
        let mut table: toml::Table = text.parse().unwrap_or_default();
        table.retain(|key, value| TABLES.contains(&key) || self.clean(key, value));
        table.to_string()
    }

    /// Whether anything is left of `value`.
    fn clean(&mut self, key: &str, value: &mut toml::Value) -> bool {
        match value {
            toml::Value::Table(table) if key != "env" => {
                table.retain(|key, value| self.clean(key, value));
                !table.is_empty()
            }
            toml::Value::Array(items) => {
                items.retain_mut(|item| self.clean(key, item));
                !items.is_empty()
            }
            toml::Value::String(text) => self.keep(key, text).map(|kept| *text = kept).is_some(),
            _ => self.keep(key, "").is_some(),
        }
    }
}
