//! T3's setting for each agent's program: reading it, pointing it at the wrapper, and putting it back.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{wire::Protocol, wrapper::Agent};
use crate::kernel::{Refusal, store::Folder};

const PROGRAM: &str = "binaryPath";

/// An agent as T3 has it set up: one of its "provider instances".
pub(super) struct Instance {
    pub id: String,
    driver: String,
    pub enabled: bool,
    /// The keys that lead to its settings.
    place: Vec<String>,
    pub program: Option<String>,
}

impl Instance {
    /// All that `settings` set up. An entry of `providerInstances` disables that of `providers` with its id.
    pub fn all(settings: &Value) -> Vec<Self> {
        let entries = |key: &str| settings[key].as_object().into_iter().flatten();
        let listed = entries("providerInstances").map(|(id, entry)| {
            let driver = entry["driver"].as_str().unwrap_or_default();
            let mut instance = Self::new(id, driver, &["providerInstances", id, "config"], &entry["config"]);
            instance.enabled = entry["enabled"].as_bool().unwrap_or(instance.enabled);
            instance
        });
        let mut all = Vec::from_iter(listed);
        let built_in = entries("providers").map(|(id, _)| id.as_str()).chain(["claudeAgent", "codex"]);
        for id in BTreeSet::from_iter(built_in) {
            let mut instance = Self::new(id, id, &["providers", id], &settings["providers"][id]);
            instance.enabled &= all.iter().all(|listed| listed.id != id);
            all.push(instance);
        }
        all
    }

    fn new(id: &str, driver: &str, place: &[&str], config: &Value) -> Self {
        Self {
            id: id.into(),
            driver: driver.into(),
            enabled: config["enabled"] != false,
            place: place.iter().map(|&key| key.into()).collect(),
            program: config[PROGRAM].as_str().map(Into::into),
        }
    }

    /// Which agent it is, or why it cannot run under the wrapper.
    pub fn agent(&self, protocol: Protocol) -> Result<Agent, &'static str> {
        match (self.driver.as_str(), protocol) {
            ("claudeAgent", _) => Ok(Agent::Claude),
            ("codex", Protocol::V1) => Ok(Agent::Codex),
            ("codex", Protocol::V2) | ("opencode", _) => {
                Err("one process of it can serve many threads, so hallpass cannot tell which is calling")
            }
            _ => Err("the wrapper runs only Claude Code and Codex"),
        }
    }

    pub fn runs(&self, program: &Path) -> bool {
        self.program.as_ref().is_some_and(|it| Path::new(it) == program)
    }

    pub fn change_to(&self, to: Option<String>) -> Change {
        Change { setting: format!("{}.{PROGRAM}", self.place.join(".")), from: self.program.clone(), to }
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

/// T3's `settings.json`. A running server follows changes to it.
pub(super) struct SettingsFile {
    path: PathBuf,
    pub settings: Value,
}

impl SettingsFile {
    pub fn read(state: &Path) -> Result<Self, Refusal> {
        let path = state.join("settings.json");
        let settings = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(json!({})),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => serde_json::from_slice(&bytes).map(Value::Object).map_err(|error| error.to_string()),
        };
        let unreadable = |cause| Refusal::conflict(format!("cannot read {}: {cause}. Correct it", path.display()));
        Ok(Self { settings: settings.map_err(unreadable)?, path })
    }

    /// Makes the changes and keeps all else. It writes through a symbolic link, and does not replace it.
    pub fn apply(mut self, changes: &[Change]) -> Result<(), Refusal> {
        if changes.is_empty() {
            return Ok(());
        }
        for change in changes {
            set(&mut self.settings, &change.setting, change.to.as_deref());
        }
        let target = dunce::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        Folder::write(&target, format!("{:#}\n", self.settings).as_bytes())
            .map_err(|error| Refusal::conflict(format!("cannot write {}: {error}", self.path.display())))
    }
}

/// Sets or removes a setting. An object that a removal leaves empty goes too.
fn set(parent: &mut Value, setting: &str, value: Option<&str>) {
    if !parent.is_object() {
        *parent = json!({});
    }
    let (key, rest) = setting.split_once('.').map_or((setting, None), |(key, rest)| (key, Some(rest)));
    match rest {
        Some(rest) => set(&mut parent[key], rest, value),
        None => parent[key] = value.into(),
    }
    if let Some(fields) = parent.as_object_mut() {
        fields.retain(|name, field| name != key || !(field.is_null() || *field == json!({})));
    }
}
