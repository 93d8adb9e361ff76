//! T3's setting for each agent's program: reading it, pointing it at the wrapper, and putting it back.

use std::{collections::BTreeSet, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::wire::Protocol;
use crate::agents::BuiltIn;

const PROGRAM: &str = "binaryPath";

/// An agent as T3 has it set up: one of its "provider instances".
pub(super) struct Instance {
    pub id: String,
    /// hallpass's name for it, or why it cannot run under the wrapper.
    pub agent: Result<&'static str, &'static str>,
    pub enabled: bool,
    pub program: Option<String>,
    /// The names of the variables that it sets.
    pub variables: Vec<String>,
    entry: Entry,
}

/// Where in T3's settings an agent is set up.
#[derive(PartialEq)]
enum Entry {
    /// In `providerInstances`.
    Listed,
    /// There too, but with nothing that T3 would not assume, apart from its program.
    Bare,
    /// In `providers`, which protocol 2 moves to `providerInstances`.
    Old,
    /// Nowhere: T3 has it built in.
    None,
}

impl Instance {
    /// All that `settings` set up. An entry of `providerInstances` disables that of `providers` with its id.
    pub fn all(settings: &Value) -> Vec<Self> {
        let entries = |key: &str| settings[key].as_object().into_iter().flatten();
        let mut all = Vec::from_iter(entries("providerInstances").map(|(id, entry)| Self::listed(id, entry)));
        let built_in = BuiltIn::all_under_t3().map(|(_, agent)| -> &str { agent.driver() });
        for id in BTreeSet::from_iter(entries("providers").map(|(id, _)| id.as_str()).chain(built_in)) {
            let config = &settings["providers"][id];
            let mut instance = Self::new(id, id, config, if config.is_null() { Entry::None } else { Entry::Old });
            instance.enabled &= all.iter().all(|listed| listed.id != id);
            all.push(instance);
        }
        all
    }

    fn listed(id: &str, entry: &Value) -> Self {
        let is_bare = *entry == json!({"driver": id, "config": {PROGRAM: entry["config"][PROGRAM]}});
        let driver = entry["driver"].as_str().unwrap_or_default();
        let mut instance = Self::new(id, driver, &entry["config"], if is_bare { Entry::Bare } else { Entry::Listed });
        instance.enabled = entry["enabled"].as_bool().unwrap_or(instance.enabled);
        let variables = entry["environment"].as_array().into_iter().flatten();
        instance.variables = variables.filter_map(|variable| variable["name"].as_str()).map(Into::into).collect();
        instance
    }

    fn new(id: &str, driver: &str, config: &Value, entry: Entry) -> Self {
        let agent = match BuiltIn::all_under_t3().find(|(_, agent)| agent.driver() == driver) {
            Some((name, agent)) => agent.bypass(config).map_or(Ok(name.as_str()), Err),
            None => Err("the wrapper cannot run it"),
        };
        let (enabled, program) = (config["enabled"] != false, config[PROGRAM].as_str().map(Into::into));
        Self { id: id.into(), agent, enabled, program, variables: Vec::new(), entry }
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.entry, Entry::Listed | Entry::Bare)
    }

    pub fn runs(&self, program: &Path) -> bool {
        self.program.as_ref().is_some_and(|it| Path::new(it) == program)
    }

    /// The changes that have T3 run `wrapper`.
    pub fn wrap(&self, wrapper: String, protocol: Protocol) -> Vec<Change> {
        match (&self.entry, protocol) {
            (Entry::None, Protocol::V2) => {
                vec![self.driver_change(None, Some(&self.id)), self.program_change(&Entry::Listed, Some(wrapper))]
            }
            (entry, _) => vec![self.program_change(entry, Some(wrapper))],
        }
    }

    /// The change that has T3 run `program` again.
    pub fn unwrap_to(&self, program: Option<String>) -> Change {
        self.program_change(&self.entry, program)
    }

    /// The change that then removes its entry, if that says nothing else.
    pub fn removal(&self) -> Option<Change> {
        (self.entry == Entry::Bare).then(|| self.driver_change(Some(&self.id), None))
    }

    fn program_change(&self, entry: &Entry, to: Option<String>) -> Change {
        let setting = match entry {
            Entry::Listed | Entry::Bare => format!("providerInstances.{}.config.{PROGRAM}", self.id),
            Entry::Old | Entry::None => format!("providers.{}.{PROGRAM}", self.id),
        };
        Change { setting, from: self.program.clone(), to }
    }

    fn driver_change(&self, from: Option<&String>, to: Option<&String>) -> Change {
        Change { setting: format!("providerInstances.{}.driver", self.id), from: from.cloned(), to: to.cloned() }
    }
}

/// One change to T3's `settings.json`. Null is T3's default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = T3SettingChange)]
pub(crate) struct Change {
    /// Keys, with dots between them.
    pub setting: String,
    pub from: Option<String>,
    pub to: Option<String>,
}
