//! Keeping secrets out of copied settings, unless the user has passed them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git_config::Setting;
use crate::sandbox::paths::real_path;

/// What the user has chosen to give a project's agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Passed {
    /// They are unconfined.
    Everything,
    Only {
        /// The project's `readPaths` and `writePaths`, without links.
        paths: Vec<PathBuf>,
        /// Whether the socket of the user's SSH agent is passed.
        ssh_agent: bool,
    },
}

impl Passed {
    pub(super) fn has(&self, file: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Only { paths, .. } => paths.iter().any(|path| real_path(file).starts_with(path)),
        }
    }

    /// Whether the key with which git signs under `settings` is there.
    pub(super) fn has_signing_key(&self, settings: &[Setting], home: &Path) -> bool {
        let Self::Only { paths, ssh_agent } = self else { return true };
        let last = |key: &str| settings.iter().rfind(|setting| setting.key == key);
        if last("gpg.format").is_some_and(|format| format.value.as_deref() == Some("ssh")) {
            let key = last("user.signingkey").and_then(|key| key.path(home, Path::new("")));
            return *ssh_agent || key.is_some_and(|key| self.has(&key));
        }
        paths.iter().any(|path| path.iter().any(|part| part == ".gnupg" || part == "gnupg"))
    }
}

/// `text` without the name, password and query of each address in it. A bare name stays for ssh, where it is no token.
pub(super) fn without_credentials(text: &str) -> String {
    let Some((before, rest)) = text.split_once("://") else { return text.into() };
    let (address, after) =
        rest.split_at(rest.find(|c: char| c.is_whitespace() || "\"',|".contains(c)).unwrap_or(rest.len()));
    let authority = address.split('/').next().unwrap_or_default();
    let address = match authority.rsplit_once('@') {
        Some((user, _)) if user.contains(':') || !before.ends_with("ssh") => &address[user.len() + 1..],
        _ => address,
    };
    format!("{before}://{}{}", address.split('?').next().unwrap_or_default(), without_credentials(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_credentials_and_nothing_else() {
        for (given, cleaned) in [
            ("https://me:p@ss@git.example/a@b", "https://git.example/a@b"),
            ("url.https://TOKEN@git.example/.insteadof", "url.https://git.example/.insteadof"),
            ("ssh://git@git.example/a", "ssh://git@git.example/a"),
            ("git@git.example:a", "git@git.example:a"),
            ("http://a.example/?key=1 sparse+https://u:p@b.example", "http://a.example/ sparse+https://b.example"),
        ] {
            assert_eq!(without_credentials(given), cleaned);
        }
    }
}
