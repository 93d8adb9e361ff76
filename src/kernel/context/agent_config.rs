//! The `[agents]` table of `hallpass.toml`, and the agents that need no entry in it.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use serde::Deserialize;

use super::refusal::Result;
use crate::{
    agents::{Account, BuiltIn},
    model::Project,
};

/// A program and its arguments: a list, or one string that is split as a shell would split it. Nothing is
/// expanded but `~/` at the start of the program.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Words")]
pub(crate) struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a string or a list of strings")]
enum Words {
    Line(String),
    List(Vec<String>),
}

impl TryFrom<Words> for CommandLine {
    type Error = String;

    fn try_from(words: Words) -> Result<Self, String> {
        let mut words = match words {
            Words::Line(line) if cfg!(windows) && line.contains('\\') => {
                return Err("in one string a backslash is an escape; give this command as a list of strings".into());
            }
            Words::Line(line) => shell_words::split(&line).map_err(|error| format!("in this command: {error}"))?,
            Words::List(list) => list,
        }
        .into_iter();
        let named = words.next().ok_or("a command must name a program")?;
        let at_home = crate::sandbox::paths::at_home(named.as_ref()).and_then(|path| path.to_str().map(Into::into));
        Ok(Self { program: at_home.unwrap_or(named), arguments: words.collect() })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    command: CommandLine,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    pass_env: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentConfig {
    pub max_working: NonZeroUsize,
    pub idle_seconds: u32,
    background_seconds: Option<u32>,
    pub start_seconds: u32,
    pub stall_seconds: NonZeroU32,
    pub retry_seconds: NonZeroU32,
    pub confine: bool,
    profiles: BTreeMap<String, Entry>,
}

impl Default for AgentConfig {
    fn default() -> Self {
        let max_working = NonZeroUsize::MIN.saturating_add(7);
        Self {
            max_working,
            idle_seconds: 300,
            background_seconds: None,
            start_seconds: 120,
            stall_seconds: NonZeroU32::MIN.saturating_add(599),
            retry_seconds: NonZeroU32::MIN.saturating_add(14),
            confine: true,
            profiles: BTreeMap::new(),
        }
    }
}

/// How to start one agent.
pub(crate) struct Profile {
    pub name: String,
    pub built_in: Option<BuiltIn>,
    /// Whether the command comes from `hallpass.toml`, and so may be anything.
    pub configured: bool,
    pub command: CommandLine,
    pub env: BTreeMap<String, String>,
    /// The server's variables that it inherits in its sandbox, beyond the usual ones.
    pub pass_env: Vec<String>,
}

impl AgentConfig {
    /// Whether the agents that hallpass starts in `project` get a sandbox.
    pub fn confines(&self, project: &Project) -> bool {
        self.confine && project.sandbox.confine
    }

    /// How long an idle agent stays up while commands that it started are running.
    pub fn background_time(&self) -> Duration {
        Duration::from_secs(self.background_seconds.map_or(12 * u64::from(self.idle_seconds), u64::from))
    }

    pub fn profile(&self, name: &str) -> Option<Profile> {
        let built_in = BuiltIn::named(name);
        let Entry { command, env, pass_env } = self.profiles.get(name).cloned().or_else(|| {
            let (program, arguments) = built_in?.facts().acp_command;
            let arguments = arguments.iter().map(ToString::to_string).collect();
            Some(Entry {
                command: CommandLine { program: program.into(), arguments },
                env: BTreeMap::new(),
                pass_env: Vec::new(),
            })
        })?;
        Some(Profile {
            name: name.into(),
            built_in,
            configured: self.profiles.contains_key(name),
            command,
            env,
            pass_env,
        })
    }

    /// The name of every agent on offer, the built-in ones first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let others = self.profiles.keys().map(String::as_str).filter(|name| BuiltIn::named(name).is_none());
        BuiltIn::ALL.iter().map(|agent| agent.as_str()).chain(others)
    }
}

impl Profile {
    /// The user's account as its agent sees it.
    pub fn account(&self) -> Account {
        let mut account = Account::current();
        self.env.iter().for_each(|(name, value)| account.variables.set(name, value));
        account
    }

    /// Where the program is. The error says how to get it.
    pub fn locate(&self) -> Result<std::path::PathBuf, String> {
        which::which(&self.command.program).map_err(|_| {
            let fix = match self.built_in.filter(|_| !self.configured) {
                Some(agent) => {
                    format!("Install it with `npm install -g {}`, on Node 22 or later", agent.facts().package)
                }
                None => format!("Correct agents.profiles.{} in hallpass.toml", self.name),
            };
            let is_path = std::path::Path::new(&self.command.program).is_absolute();
            let problem = if is_path { "is not a program that can be run" } else { "is not on the server's PATH" };
            format!("{} {problem}. {fix}.", self.command.program)
        })
    }
}
