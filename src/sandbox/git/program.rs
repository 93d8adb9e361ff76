//! Asks git what it knows, outside any sandbox.
//!
//! Only commands that read are run here, with all switched off through which settings could run a program. Whatever
//! writes runs in a sandbox.

use std::{
    ffi::OsString,
    io::{self, Seek, Write},
    path::PathBuf,
    process::Command,
};

use serde::{Deserialize, Serialize};

use super::Repository;
use crate::sandbox::variables::Variables;

/// These say where git finds the user's settings. Any other could send it to another repository.
#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM",
    "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "SYSTEMROOT",
];

/// No remote is reached, and no index is rewritten in passing. A command that only reads then runs no hook.
const INERT_VARIABLES: [(&str, &str); 3] =
    [("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_OPTIONAL_LOCKS", "0")];
/// Git before 2.35 would take `false` for the monitor's program, which is harmless too.
const NO_MONITOR: [&str; 2] = ["-c", "core.fsmonitor=false"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Git {
    pub program: PathBuf,
    variables: Vec<(String, OsString)>,
}

impl Git {
    /// No confined agent may be able to change `program`.
    pub(crate) fn new(program: PathBuf, all: &Variables) -> Self {
        let variables = VARIABLES.iter().filter_map(|&name| Some((name.into(), all.get(name)?.into()))).collect();
        Self { program, variables }
    }

    /// git with no hooks, no file monitor and no remotes, for a command that writes.
    pub fn inert(&self) -> Command {
        let mut git = Command::new(&self.program);
        git.args(["-c", "core.hooksPath=/dev/null"]).args(NO_MONITOR).envs(INERT_VARIABLES);
        git
    }

    /// What a command prints, in `repository` or in none. Status 1 with no message is git's "none", and gives nothing.
    pub fn read(&self, repository: Option<&Repository>, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut git = Command::new(&self.program);
        git.env_clear().envs(self.variables.iter().cloned()).envs(INERT_VARIABLES).args(NO_MONITOR);
        match repository {
            Some(Repository { top, git_dir, .. }) => {
                git.current_dir(top).env("GIT_DIR", git_dir).env("GIT_WORK_TREE", top)
            }
            None => git.current_dir("/").env("GIT_DIR", "/dev/null"),
        };
        if !input.is_empty() {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            git.stdin(file);
        }
        let output = git.args(arguments).output()?;
        if output.status.success() || output.status.code() == Some(1) && output.stderr.is_empty() {
            return Ok(output.stdout);
        }
        Err(io::Error::other(format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
    }

    /// As [`Self::read`], for text, without the last line's end.
    pub fn ask(&self, repository: &Repository, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(Some(repository), arguments, b"")?).trim_end_matches('\n').into())
    }
}
