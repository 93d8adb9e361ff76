//! Gathers the servers that an agent needs: its model's provider, and its proxies.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use super::{
    account::Account,
    formats::{Format, all_strings, fields},
};
use crate::{
    model::HostPort,
    sandbox::{Host, fits, network::NamedServer},
};

/// A file of variables may set these too.
const PROXY_VARIABLES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

pub(crate) struct Hosts<'a> {
    /// With the variables that the agent's settings set, once those have been read.
    pub(super) account: Account,
    host: &'a Host,
    found: BTreeSet<NamedServer>,
}

impl<'a> Hosts<'a> {
    pub(super) fn new(account: &Account, host: &'a Host) -> Self {
        Self { account: account.clone(), host, found: BTreeSet::new() }
    }

    /// Whether no confined agent can change `file`. It can if that is a link into a project, as with dotfiles.
    pub(super) fn trusts(&self, file: &Path) -> bool {
        self.host.trusted(file).is_ok()
    }

    /// Null for a file that is not trusted.
    pub(super) fn read(&self, format: Format, file: &Path) -> Value {
        if self.trusts(file) { format.read(file) } else { Value::Null }
    }

    /// Reads files of the agent's settings, and adds the base URLs and proxies in them.
    pub(super) fn add_files(
        &mut self,
        format: Format,
        files: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Vec<Value> {
        let tables = Vec::from_iter(files.into_iter().map(|file| self.read(format, file.as_ref())));
        tables.iter().for_each(|table| self.add_settings(table));
        tables
    }

    pub(super) fn add_settings(&mut self, table: &Value) {
        for (section, value) in fields(table) {
            // An MCP server's base URL is not the model's.
            let is_wanted = |server: &NamedServer| match server {
                NamedServer::Model(at) => at.host.is_loopback() || !section.starts_with("mcp"),
                NamedServer::Proxy(_) => true,
                NamedServer::Registry(_) => false,
            };
            let named = all_strings(section, value).into_iter().filter_map(|(key, text)| NamedServer::of(key, text));
            self.found.extend(named.filter(is_wanted));
        }
    }

    /// Adds a server of the provider's, by its URL or by the name at which it serves HTTPS.
    pub(super) fn add(&mut self, server: &str) {
        let server = if server.contains("://") { HostPort::of_url(server) } else { HostPort::parse(server, 443) };
        self.found.extend(server.map(NamedServer::Model));
    }

    /// The value of the first of these that is set.
    pub(super) fn variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.account.text(name)).map(|value| value.trim().into())
    }

    /// The variables that fit one of `patterns`, with their values.
    pub(super) fn variables(&self, patterns: &[&str]) -> Vec<(String, String)> {
        let all = self.account.variables.texts().filter(|(name, _)| patterns.iter().any(|it| fits(it, name)));
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Adds the servers whose URLs these variables hold.
    pub(super) fn add_variables(&mut self, patterns: &[&str]) {
        self.variables(patterns).iter().for_each(|(_, url)| self.add(url));
    }

    /// `own` are the agent's variables, whose base URLs count.
    pub(super) fn finish(mut self, own: &[&str]) -> BTreeSet<NamedServer> {
        let variables = self.variables(&[own, PROXY_VARIABLES].concat());
        self.found.extend(variables.iter().filter_map(|(name, value)| NamedServer::of(name, value)));
        self.found
    }
}
