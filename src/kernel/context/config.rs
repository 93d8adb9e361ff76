//! `hallpass.toml`, which is read once, at start.

use std::{io, path::PathBuf};

use serde::Deserialize;

use super::{
    agent_config::{AgentConfig, CommandLine},
    limits::Limits,
    refusal::Result,
};
use crate::{kernel::store::Folder, model::text::line_at};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// Names under which the server may be reached besides loopback's, each as `name` or `name:port`.
    pub allowed_hosts: Vec<AllowedHost>,
    /// Where it listens for linked environments, unless `--link-listen` says otherwise.
    pub link_listen: Option<std::net::SocketAddr>,
    /// The command that is run for each pending approval, hold and failure.
    pub notify: Option<CommandLine>,
    pub agents: AgentConfig,
    pub audit: Retention,
    pub limits: Limits,
}

/// `name` or `name:port`. A pasted URL is taken as its host and port.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct AllowedHost(pub String);

impl TryFrom<String> for AllowedHost {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // With a scheme that has no default port, so that a port that was written is kept.
        let url = url::Url::parse(&format!("host://{}", text.trim().rsplit("://").next().unwrap_or_default())).ok();
        let plain = url
            .filter(|url| url.has_host() && url.username().is_empty() && !text.contains('*') && url.path().len() <= 1);
        plain
            .map(|url| Self(url.authority().into()))
            .ok_or("a host is written `name` or `name:port`, with no wildcard or path")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {cause}")]
pub(crate) struct ConfigError {
    path: PathBuf,
    cause: String,
}

impl Config {
    pub fn load(folder: &Folder) -> Result<Self, ConfigError> {
        let path = folder.config();
        let parsed = match std::fs::read_to_string(&path) {
            Ok(text) => parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => match std::fs::read_link(&path) {
                Ok(target) => Err(format!(
                    "it is a link to {}, which does not exist; correct or remove the link",
                    target.display()
                )),
                Err(_) => Ok(Self::default()),
            },
            Err(error) => Err(error.to_string()),
        };
        let mut config = parsed.map_err(|cause| ConfigError { path, cause })?;
        config.agents.confine |= config.limits.require_confinement;
        Ok(config)
    }
}

/// The error gives the place and the key. It does not quote the line, which may hold an agent's API key.
fn parse(text: &str) -> Result<Config, String> {
    let explain = |error: &toml::de::Error, key: Option<String>| {
        let place = error.span().map(|span| format!("line {}", line_at(text, span.start)));
        place.into_iter().chain(key).chain([error.message().into()]).collect::<Vec<_>>().join(": ")
    };
    // The error that the parser meets first may only follow from one on an earlier line.
    let (document, errors) = toml::de::DeTable::parse_recoverable(text);
    if let Some(earliest) = errors.iter().min_by_key(|error| error.span().map(|span| span.start)) {
        return Err(explain(earliest, None));
    }
    serde_path_to_error::deserialize(toml::Deserializer::from(document))
        .map_err(|error| explain(error.inner(), Some(error.path().to_string())))
}

/// `[audit]`: how long the log is kept.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    /// Entries are kept at least this long. 0 keeps them for ever.
    pub keep_days: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep_days: 400 }
    }
}
