//! What an agent's module is given, and gives, for its own terminal program.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{account::Account, arguments::Arguments};
use crate::model::{InteractionMode, Modes, RuntimeMode, Timestamp};

const TAIL_BYTES: u64 = 256 << 10;

pub(crate) struct Terminal<'a> {
    pub account: &'a Account,
    pub program: &'a Path,
    /// What the user gave the program.
    pub arguments: Arguments<'a>,
    pub mcp_url: &'a str,
    pub token: &'a str,
    /// A private folder that lasts as long as the agent.
    pub scratch: &'a Path,
    pub hook_timeout: u64,
}

impl Terminal<'_> {
    /// The commands that record an event of the agent `name`, and that watch for its messages.
    pub(super) fn hooks(&self, name: &str) -> Result<[Vec<String>; 2]> {
        let (hallpass, timeout) = (std::env::current_exe()?, self.hook_timeout.to_string());
        let hook = [utf8(&hallpass)?, "hook", "--url", self.mcp_url, "--state", utf8(self.scratch)?, name];
        let watch = vec!["watch", &timeout, "--program", utf8(self.program)?];
        Ok([vec!["record"], watch].map(|job| hook.into_iter().chain(job).map(Into::into).collect()))
    }
}

pub(super) fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not valid UTF-8, so it cannot be given to the agent", path.display()))
}

/// What an agent's arguments and settings say of its modes.
#[derive(Default)]
pub(crate) struct Detected {
    /// None if they name no mode, since an agent's default differs between versions and accounts.
    pub modes: Option<Modes>,
    /// What its allow rules amount to, in any mode.
    pub at_least: RuntimeMode,
}

pub(super) const PLAN: Modes = Modes::new(RuntimeMode::ApprovalRequired, InteractionMode::Plan);

pub(super) fn working(runtime: RuntimeMode) -> Modes {
    Modes::new(runtime, InteractionMode::Default)
}

/// The mode that allow rules amount to. A rule for one command counts for nothing, like a command that is always allowed.
pub(super) fn allowed_by(rules: &[&str], shells: &[&str], editors: &[&str]) -> RuntimeMode {
    let mode = |rule: &str| match rule.split_once('(').unwrap_or((rule, "")) {
        (tool, "" | "*)" | ":*)") if shells.contains(&tool) || tool == "*" => RuntimeMode::Auto,
        (tool, _) if editors.contains(&tool) => RuntimeMode::AutoAcceptEdits,
        _ => RuntimeMode::ApprovalRequired,
    };
    rules.iter().flat_map(|list| list.split([',', ' '])).map(mode).max().unwrap_or_default()
}

/// Which of several files wins depends on what the user trusts, so the broadest counts.
pub(super) fn broadest(modes: impl Iterator<Item = Modes>) -> Option<Modes> {
    modes.max_by_key(|modes| (modes.runtime, modes.interaction))
}

/// A turn that is under way.
#[derive(Serialize, Deserialize)]
pub(crate) struct Turn {
    pub began: Timestamp,
    pub session_id: String,
    pub transcript: Option<PathBuf>,
}

/// An end of a turn that only the agent's own logs show. Their formats are not documented: if one changes, the next
/// prompt still ends the run as interrupted.
pub(crate) enum SilentEnd {
    Interrupted,
    Failed(String),
}

/// The last lines of a file of JSON lines.
pub(super) fn newest_first(path: &Path) -> Vec<Value> {
    let mut tail = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail)
    });
    tail.rsplit(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}
