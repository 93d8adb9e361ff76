//! The user's home folder and variables, from which an agent's files are found.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::sandbox::{Variables, paths::without_dots};

#[derive(Clone)]
pub(crate) struct Account {
    pub home: PathBuf,
    pub variables: Variables,
}

/// A file or folder of the user's, and its path in a sandbox.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub outside: PathBuf,
    pub inside: PathBuf,
}

impl Place {
    pub fn same(path: PathBuf) -> Self {
        Self { outside: path.clone(), inside: path }
    }

    /// An absolute `path` replaces both.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        Self { outside: self.outside.join(&path), inside: without_dots(&self.inside.join(&path)) }
    }
}

impl Account {
    /// That of this process.
    pub fn current() -> Self {
        Self { home: dirs::home_dir().unwrap_or_default(), variables: Variables::inherited() }
    }

    /// As `command` would see it.
    pub fn of(command: &Command) -> Self {
        let current = Self::current();
        Self { variables: current.variables.of(command), ..current }
    }

    /// With the variables that a table of settings sets.
    pub fn with(&self, table: &Value) -> Self {
        let mut account = self.clone();
        for (name, value) in table.as_object().into_iter().flatten() {
            account.variables.set(name, value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
        account
    }

    /// A variable's value, unless it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.to_str().filter(|value| !value.is_empty())
    }

    /// Whether a variable that is a switch is on.
    pub fn is_on(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| !["0", "false"].contains(&&*value.to_lowercase()))
    }

    pub fn in_home(&self, path: &str) -> Place {
        Place::same(self.home.join(path))
    }

    /// The folder that `variable` names, or else `default` in the home folder. A moved folder keeps a path of its own
    /// in a sandbox, so that two accounts stay apart.
    pub fn folder(&self, variable: &str, default: &str) -> Place {
        let Some(outside) = self.variables.path(variable) else { return self.in_home(default) };
        if outside.starts_with(&self.home) {
            return Place::same(outside);
        }
        Place { inside: self.home.join(".moved").join(outside.iter().skip(1).collect::<PathBuf>()), outside }
    }

    /// The file that a setting in `folder` names by `path`.
    pub fn named(&self, folder: &Place, path: &str) -> Place {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| path.strip_prefix(start));
        in_home.map_or_else(|| folder.join(path), |rest| self.in_home(rest))
    }
}
