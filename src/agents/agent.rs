//! What hallpass must know of an agent.

use std::{any::Any, io, path::Path, process::Command};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    account::Account,
    acp::{Acp, CallFacts, CallUpdate, Signal, Start},
    arguments::Arguments,
    conversations::Arrival,
    files::Files,
    hosts::Hosts,
    keys::Keys,
    screening::{Site, Source},
    t3::UnderT3,
    terminal::{Detected, SilentEnd, Terminal, Turn},
};
use crate::model::{ActionKind, Modes, string_enum};

/// What is the same for every user.
pub(crate) struct Facts {
    /// Its name in hallpass. The names of its programs and npm packages start so.
    pub name: &'static str,
    /// The program that speaks ACP, and its arguments.
    pub acp_command: (&'static str, &'static [&'static str]),
    /// The npm package with that program, at the version that `tests/real-agents` runs.
    pub package: &'static str,
    pub how_to_log_in: &'static str,
    /// Every tool that it can offer its model. `tests/real-agents` fails on one that is missing.
    pub tools: &'static [(Tool, &'static [&'static str])],
    /// Files and folders in a project that hold its settings. Below `auto`, an edit to one always asks.
    pub project_settings: &'static [&'static str],
    /// The variables that it reads. A name that ends in `*` stands for every name that starts so.
    pub variables: &'static [&'static str],
    /// Which of them it gets below `auto` and in `plan`.
    pub inert_variables: &'static Keys,
    /// Variables that each hold a whole login.
    pub login_variables: &'static [&'static str],
    /// The fields of its login file that a refresh changes.
    pub refreshed_fields: &'static [&'static str],
    pub own_sandbox: OwnSandbox,
    /// The argument that has its terminal program resume the conversation whose id follows.
    pub resume: &'static str,
}

/// A sandbox that an agent makes for its commands. On Linux that is a user namespace.
#[derive(PartialEq)]
pub(crate) enum OwnSandbox {
    None,
    /// Its settings can switch one on.
    Optional,
    /// It runs commands unasked in one in which they can only read.
    ReadOnly,
}

string_enum! {
    /// What a tool of an agent's does.
    pub(crate) enum Tool {
        /// It changes nothing but the agent's own notes, or only calls other tools.
        Read = "read",
        Edit = "edit",
        Command = "command",
        Fetch = "fetch",
        SwitchMode = "switch_mode",
        /// A managed agent does not get it: it works outside a run, reaches past a grant, or needs a terminal.
        Withheld = "withheld",
    }
}

string_enum! {
    /// A way of running an agent that a setting keeps from working.
    pub(crate) enum Way {
        Any = "any",
        Confined = "confined",
        Joined = "joined",
    }
}

/// A setting with which the agent works alone, and not under hallpass.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Obstacle {
    pub way: Way,
    /// The cause and the remedy.
    pub text: String,
}

pub(crate) trait Agent: Sync {
    fn facts(&self) -> &'static Facts;

    /// Where the user keeps its files, and what their settings refer to.
    fn files(&self, account: &Account) -> Files;

    /// Adds the hosts of its model and of its login's refresh. It must read files only through `hosts`.
    fn add_hosts(&self, hosts: &mut Hosts);

    /// A way to log in that is neither its login file nor one of its login variables.
    fn other_login(&self, account: &Account) -> Option<String>;

    fn obstacles(&self, account: &Account) -> Vec<Obstacle>;

    /// Gives a project's own home the part of the user's state that belongs to the project.
    fn fill_home(&self, files: &Files, arrival: &mut Arrival) -> io::Result<()>;

    /// Every place from which it loads a setting that could run something or skip a question.
    fn sources(&self, site: &Site) -> Vec<Source>;

    /// Completes `command`, which starts it for a managed thread, so that it asks hallpass before it acts.
    fn manage(&self, start: &Start, command: &mut Command) -> Result<Acp>;

    /// What an update of a tool call says in this agent's own way. Another agent's update says nothing.
    fn read_call(&self, update: &CallUpdate) -> CallFacts;

    /// The same for the `_meta` of any other update.
    fn read_meta(&self, _meta: &Value) -> Option<Signal> {
        None
    }

    /// What the arguments of its terminal program and its settings say of its modes. `own_home` is the project's home,
    /// where a confined agent saves its settings.
    fn modes(
        &self,
        account: &Account,
        arguments: &Arguments,
        folder: &Path,
        own_home: Option<&Path>,
    ) -> Result<Detected>;

    /// Completes `command`, which so far ends with its terminal program: hallpass's tools, the hooks that follow its
    /// turns, and the user's arguments. The token goes in no argument and no file. Keep the result until it has exited.
    fn join(&self, terminal: &Terminal, command: &mut Command) -> Result<Box<dyn Any>>;

    /// The modes that the event of a hook tells.
    fn reported_modes(&self, _event: &Value) -> Option<Modes> {
        None
    }

    /// How a turn ended, if it has ended with no hook.
    fn silent_end(&self, _turn: &Turn, _id: Option<&str>) -> Option<SilentEnd> {
        None
    }

    /// Whether a prompt is the agent's own news of a background task or a hook.
    fn is_notification(&self, _prompt: &str) -> bool {
        false
    }

    /// The command that wakes its idle terminal program. Without one, the exit status 2 of a hook does.
    fn wake(&self, _program: &Path, _conversation: &str, _prompt: &str) -> Option<Command> {
        None
    }

    /// How T3 Code starts it, if it can run under the wrapper.
    fn under_t3(&self) -> Option<&'static dyn UnderT3> {
        None
    }
}

impl Facts {
    pub fn tool(&self, name: &str) -> Option<Tool> {
        self.tools.iter().find(|(_, names)| names.contains(&name)).map(|(tool, _)| *tool)
    }

    pub fn tools_of(&self, kinds: &'static [Tool]) -> impl Iterator<Item = &'static str> {
        self.tools.iter().filter(|(tool, _)| kinds.contains(tool)).flat_map(|(_, names)| names.iter().copied())
    }

    /// The kind of a call to the tool `name`. The modes treat `Other` as a command.
    pub fn action_of(&self, name: &str) -> ActionKind {
        match self.tool(name) {
            Some(Tool::Read) => ActionKind::Read,
            Some(Tool::Edit) => ActionKind::Edit,
            Some(Tool::Command) => ActionKind::Execute,
            Some(Tool::Fetch) => ActionKind::Fetch,
            Some(Tool::SwitchMode) => ActionKind::SwitchMode,
            Some(Tool::Withheld) | None => ActionKind::Other,
        }
    }
}

impl Obstacle {
    /// The setting `key` in `file` keeps the agent from loading hallpass's MCP server.
    pub(super) fn no_tools(key: &str, file: &Path) -> Self {
        let text = format!(
            "{key} in {} keeps it from hallpass's tools. Have that allow the MCP server named hallpass.",
            file.display()
        );
        Self { way: Way::Any, text }
    }

    /// The setting `key` in `file` switches off the hooks that follow a joined agent's turns.
    pub(super) fn no_hooks(key: &str, file: &Path) -> Self {
        let text = format!(
            "{key} in {} switches off hallpass's hooks, so a joined one is not woken, and its runs do not end with its \
             turns. Have that changed, or tell the agent to call thread_inbox and thread_finish itself.",
            file.display()
        );
        Self { way: Way::Joined, text }
    }
}
