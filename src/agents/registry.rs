//! The agents that hallpass knows.

use std::{collections::BTreeSet, fmt, ops::Deref, path::Path, process::Command, str::FromStr};

use serde::{Serialize, Serializer};

use super::{
    account::Account, agent::Agent, claude::Claude, codex::Codex, gemini::Gemini, hosts::Hosts, opencode::Opencode,
    t3::UnderT3,
};
use crate::sandbox::{Host, network::NamedServer};

/// An agent for which hallpass has a module.
#[derive(Clone, Copy)]
pub(crate) struct BuiltIn(&'static dyn Agent);

impl BuiltIn {
    pub const ALL: &[Self] = &[Self(&Claude), Self(&Codex), Self(&Opencode), Self(&Gemini)];

    pub fn as_str(self) -> &'static str {
        self.facts().name
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|agent| agent.as_str() == name)
    }

    /// Those that can run under T3 Code's wrapper.
    pub fn all_under_t3() -> impl Iterator<Item = (Self, &'static dyn UnderT3)> {
        Self::ALL.iter().filter_map(|agent| Some((*agent, agent.under_t3()?)))
    }

    /// The agent that `command` starts, directly or through a launcher.
    pub fn started_by(command: &Command) -> Option<Self> {
        let program = Path::new(command.get_program());
        let is_launcher = ["node", "bun", "npx", "bunx", "env"].iter().any(|launcher| program.ends_with(launcher));
        let arguments = command.get_args().map(Path::new).filter(|_| is_launcher);
        [program].into_iter().chain(arguments).find_map(Self::named_by)
    }

    /// The agent that `word` names as a program, a file of its package or an argument of `npx`.
    fn named_by(word: &Path) -> Option<Self> {
        let in_package = word.iter().skip_while(|part| *part != "node_modules");
        let mut names = in_package.chain(word.file_name()).filter_map(|name| name.to_str());
        names.find_map(|name| Self::ALL.iter().copied().find(|agent| name.starts_with(agent.as_str())))
    }

    /// Its model's provider and its proxies, for this account.
    pub fn servers(self, account: &Account, host: &Host) -> BTreeSet<NamedServer> {
        let mut hosts = Hosts::new(account, host);
        self.add_hosts(&mut hosts);
        hosts.finish(self.facts().variables)
    }

    /// The file, variable or setting that holds its login. Whether that still works shows only in a turn.
    pub fn login(self, account: &Account) -> Option<String> {
        let file = Some(self.files(account).login.outside).filter(|file| file.is_file());
        let variable = self.facts().login_variables.iter().find(|name| account.text(name).is_some());
        let usual = file.map(|file| file.display().to_string()).or(variable.map(|name| format!("${name}")));
        self.other_login(account).or(usual)
    }
}

impl Deref for BuiltIn {
    type Target = dyn Agent;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl FromStr for BuiltIn {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let names = || Vec::from_iter(Self::ALL.iter().map(|agent| agent.as_str())).join(", ");
        Self::named(&typed.trim().to_lowercase()).ok_or_else(|| format!("expected one of {}", names()))
    }
}

impl fmt::Display for BuiltIn {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl Serialize for BuiltIn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
