//! The hosts that a project's lock files and git remotes, and the user's package managers, name.
//!
//! An agent can write some of those files, so these hosts are only ever shown to the user.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
};

use super::{
    Host,
    git::Repository,
    network::NamedServer,
    paths::{entries, is_folder, open_regular},
    settings::{Copies, package_variables},
};
use crate::model::{HostPort, ProjectId};

const MAX_FILE_BYTES: u64 = 32 << 20;
/// Of the folders directly in the project's, which are looked at too.
const MAX_FOLDERS: usize = 200;

/// Keys are in lower case, and without `-` or `_`.
struct Ecosystem {
    /// A project that has one of these uses it. Each comes with the keys under which it names a place to download from.
    files: &'static [(&'static str, &'static [&'static str])],
    /// The names of the user's settings files and variables for it hold one of these.
    programs: &'static [&'static str],
}

const SETTINGS: &[&str] =
    &["registry", "npmregistryserver", "index", "indexurl", "extraindexurl", "defaultindex", "url", "goproxy"];

#[rustfmt::skip]
const NODE: Ecosystem = Ecosystem {
    files: &[
        ("package.json", &[]), ("package-lock.json", &["resolved"]), ("npm-shrinkwrap.json", &["resolved"]),
        ("yarn.lock", &["resolved"]), ("pnpm-lock.yaml", &["tarball", "repo"]), (".npmrc", SETTINGS),
        (".yarnrc.yml", SETTINGS), ("bunfig.toml", SETTINGS),
    ],
    programs: &["npm", "yarn", "bunfig"],
};
#[rustfmt::skip]
const PYTHON: Ecosystem = Ecosystem {
    files: &[
        ("pyproject.toml", SETTINGS), ("uv.toml", SETTINGS), ("uv.lock", &["registry", "url", "git"]),
        ("poetry.lock", &["url"]), ("Pipfile.lock", &["url", "git"]), ("requirements.txt", SETTINGS),
    ],
    programs: &["pip", "uv"],
};
const RUST: Ecosystem = Ecosystem {
    files: &[("Cargo.toml", &[]), ("Cargo.lock", &["source"]), (".cargo/config.toml", SETTINGS)],
    programs: &["cargo"],
};
const GO: Ecosystem = Ecosystem { files: &[("go.mod", &[])], programs: &["go/env", "goproxy"] };
const RUBY: Ecosystem = Ecosystem { files: &[("Gemfile.lock", &["remote"])], programs: &[] };

pub(crate) struct Offers<'a> {
    host: &'a Host,
    /// Asking takes a start of Node.js.
    node_registry: OnceCell<Option<HostPort>>,
}

impl<'a> Offers<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self { host, node_registry: OnceCell::new() }
    }

    pub fn named_by(&self, project: &ProjectId) -> BTreeSet<HostPort> {
        let Some(place) = self.host.place_of(project) else { return BTreeSet::new() };
        let is_part = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            is_folder(path) && !name.starts_with('.') && name != "node_modules"
        };
        let top = place.repository.as_ref().map(|repository| repository.top.clone());
        let parts = entries(&place.folder).filter(is_part).take(MAX_FOLDERS);
        let folders = BTreeSet::from_iter(parts.chain(top).chain([place.folder.clone()]));
        let has = |name: &str| folders.iter().any(|folder| folder.join(name).exists());

        let mut found = BTreeSet::new();
        for ecosystem in [NODE, PYTHON, RUST, GO, RUBY] {
            if !ecosystem.files.iter().any(|(name, _)| has(name)) {
                continue;
            }
            for (name, keys) in ecosystem.files {
                found.extend(folders.iter().flat_map(|folder| in_file(&folder.join(name), keys)));
            }
            found.extend(self.in_users_settings(&ecosystem));
        }
        // pnpm's lock file leaves out the default registry, and Cargo's names neither of the two hosts that it uses.
        if has("package.json") && !has("package-lock.json") {
            found.extend(self.node_registry.get_or_init(|| self.ask_for_node_registry()).clone());
        }
        if has("Cargo.toml") {
            found.extend(self.in_cargos_cache());
        }
        found.extend(place.repository.iter().flat_map(|repository| self.remotes(repository)));
        found
    }

    fn in_users_settings(&self, ecosystem: &Ecosystem) -> Vec<HostPort> {
        let is_its = |name: &str| ecosystem.programs.iter().any(|program| name.to_lowercase().contains(program));
        let mut found = Vec::new();
        for (file, place) in Copies::home_files(&self.host.named_home, &self.host.variables) {
            if is_its(&place.to_string_lossy()) {
                found.extend(in_file(&file, SETTINGS));
            }
        }
        for (name, value) in package_variables(&self.host.variables).iter().filter(|(name, _)| is_its(name)) {
            for url in value.split([' ', ',', '|']) {
                if let Some(NamedServer::Registry(server)) = NamedServer::of(name, url) {
                    found.push(server);
                }
            }
        }
        found
    }

    /// It runs in an empty folder, where it reads no project's settings and leaves its logs.
    fn ask_for_node_registry(&self) -> Option<HostPort> {
        let (arguments, scratch) = (["config", "get", "registry"].map(String::from), tempfile::tempdir().ok()?);
        let mut command = ["npm", "pnpm"].iter().find_map(|name| self.host.trusted_command(name, &arguments).ok())?;
        command.current_dir(scratch.path()).stdin(Stdio::null()).envs(package_variables(&self.host.variables));
        command.env("npm_config_cache", scratch.path()).env("npm_config_update_notifier", "false");
        command.env("COREPACK_ENABLE_NETWORK", "0");
        HostPort::of_url(&String::from_utf8_lossy(&command.output().ok()?.stdout))
    }

    /// Cargo keeps each index that it has used in a folder `HOST-HASH`, whose `config.json` says where the crates are.
    fn in_cargos_cache(&self) -> Vec<HostPort> {
        let home = self.host.variables.path("CARGO_HOME").unwrap_or_else(|| self.host.named_home.join(".cargo"));
        let hosts = |index: PathBuf| {
            let server = HostPort::parse(index.file_name()?.to_str()?.rsplit_once('-')?.0, 443)?;
            let downloads = in_file(&index.join("config.json"), &["dl"]);
            (!downloads.is_empty()).then(|| [vec![server], downloads].concat())
        };
        entries(&home.join("registry/index")).filter_map(hosts).flatten().collect()
    }

    fn remotes(&self, repository: &Repository) -> Vec<HostPort> {
        let listed =
            self.host.git().ok().and_then(|git| git.ask(repository, &["remote", "-v"]).ok()).unwrap_or_default();
        let server = |line: &str| match line.split_whitespace().nth(1)? {
            url if url.contains("://") => HostPort::of_url(url),
            like_scp => HostPort::of_url(&format!("ssh://{}", like_scp.split_once(':')?.0)),
        };
        listed.lines().filter_map(server).chain(in_file(&repository.top.join(".gitmodules"), &["url"])).collect()
    }
}

fn in_file(file: &Path, keys: &[&str]) -> Vec<HostPort> {
    let mut bytes = Vec::new();
    if let Some(file) = open_regular(file).filter(|_| !keys.is_empty()) {
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    }
    in_text(&String::from_utf8_lossy(&bytes), keys)
}

/// The servers of the URLs that follow one of `keys`. That reads JSON, TOML, YAML and INI alike.
fn in_text(text: &str, keys: &[&str]) -> Vec<HostPort> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"',|={}[]".contains(c)));
    let (mut found, mut key) = (Vec::new(), "");
    for word in words.map(|word| word.trim_end_matches(':')).filter(|word| !word.is_empty()) {
        if !word.contains("://") {
            key = word;
            continue;
        }
        // npm puts a scope before a key.
        let plain = key.rsplit(':').next().unwrap_or_default().to_ascii_lowercase().replace(['-', '_'], "");
        // In Cargo's lock file this is a registry's id. For the default registry it is a repository that Cargo does not use.
        if keys.contains(&plain.as_str()) && !word.starts_with("registry+") {
            found.extend(HostPort::of_url(word));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_places_to_download_from_are_found() {
        for (text, keys, hosts) in [
            (
                r#"{"resolved":"https://a.test/x.tgz","funding":{"url":"https://no.test"},"deprecated":"see https://no.test"}"#,
                &["resolved"][..],
                "a.test",
            ),
            ("resolution: {tarball: https://me:pw@a.test:8443/x.tgz}\r\n", &["tarball"], "a.test:8443"),
            ("source = \"registry+https://no.test/i\"\nsource = \"git+https://a.test/r#1\"", &["source"], "a.test"),
            ("# registry=https://no.test\n@corp:registry=https://a.test/\nproxy=http://no.test", SETTINGS, "a.test"),
            ("extra-index-url =\n  https://a.test/simple\n  https://b.test/simple", SETTINGS, "a.test b.test"),
        ] {
            let found = Vec::from_iter(in_text(text, keys).iter().map(|server| server.rule().to_string()));
            assert_eq!(found.join(" "), hosts);
        }
    }
}
