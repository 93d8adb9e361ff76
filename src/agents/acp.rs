//! What an agent's module is given, and gives, for a managed thread.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Map, Value};

use super::{
    files::Files,
    formats::{Format, merge},
    screening::{Screening, Site},
};
use crate::{model::ActionKind, sandbox::Given};

pub(crate) struct Start<'a> {
    pub site: &'a Site,
    /// The working folder as the agent sees it. For a workspace that is the project's path.
    pub seen: &'a Path,
    pub files: &'a Files,
    pub screening: &'a Screening,
    /// Whether the thread's modes ask about or refuse anything, so that it gets only the settings that passed.
    pub restricts: bool,
    /// A folder that lasts as long as the agent and that it can only read: on the disk, and as it sees it.
    pub scratch: &'a Path,
    pub scratch_seen: &'a Path,
}

impl Start<'_> {
    /// `folder`, which is one of the site's, as the agent sees it.
    pub(super) fn as_seen(&self, folder: &Path) -> &Path {
        let depth = self.site.folder.ancestors().position(|above| above == folder);
        depth.and_then(|depth| self.seen.ancestors().nth(depth)).unwrap_or(self.seen)
    }
}

/// What an agent needs beyond its command.
#[derive(Default)]
pub(crate) struct Acp {
    /// Whether it gets its token in [`super::TOKEN_VARIABLE`], and the name of that in place of the token.
    pub names_token: bool,
    pub meta: Option<Map<String, Value>>,
    /// The value for its `mode` option.
    pub mode: Option<String>,
    /// Whether it acts without asking in that mode.
    pub is_unasked: bool,
    /// What a sandbox has at these paths, in place of the settings that passed.
    pub given: Vec<(PathBuf, Given)>,
}

/// The parts of a tool call's update that agents fill in their own ways.
pub(crate) struct CallUpdate<'a> {
    pub meta: &'a Value,
    pub name: Option<&'a str>,
    pub title: Option<&'a str>,
    pub input: &'a Value,
    /// The text that its content starts with, while the call is pending.
    pub note: Option<&'a str>,
}

/// All of these are set by the agent's program, and not by its model.
#[derive(Default)]
pub(crate) struct CallFacts {
    /// It outranks the kind that ACP gives.
    pub kind: Option<ActionKind>,
    /// The MCP server whose tool this is.
    pub server: Option<String>,
    /// The command, and the folder in which it runs unless that is the agent's own.
    pub command: Option<(String, Option<String>)>,
    /// Paths that ACP's fields leave out.
    pub paths: Vec<String>,
}

#[derive(PartialEq)]
pub(crate) enum Signal {
    /// The text is a subagent's.
    Subagent,
    /// The turn will end normally, and its last words are an error of the model's.
    ModelFailed,
    ModelWorks,
}

/// Sets `variable` to the JSON table `base` with `more` laid over it.
pub(super) fn set_json(command: &mut Command, variable: &str, base: Option<&str>, more: Value) {
    let mut whole = base.and_then(|text| Format::Json.parse(text)).unwrap_or_default();
    merge(&mut whole, more);
    command.env(variable, whole.to_string());
}
