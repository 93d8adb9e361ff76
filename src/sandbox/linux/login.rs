//! Keeps a project's copy of an agent's login in step with the user's.
//!
//! A refresh ends the token that it replaces, so it has to reach every copy. Sharing the login's folder would do that,
//! but would share whatever else is written there. So each project has a copy, and only new values for its tokens
//! come back out.

use std::{fs, io, path::PathBuf};

use serde_json::Value;

use crate::sandbox::{
    agent::AgentFiles,
    dir::{Dir, lock},
    folders::replace_file,
    paths::real_path,
    plan::Plan,
};

/// What a refresh changes, in lower case and without `_`.
const REFRESHED_FIELDS: &[&str] = &[
    "access",
    "accesstoken",
    "expires",
    "expiresat",
    "expirydate",
    "idtoken",
    "lastrefresh",
    "refresh",
    "refreshtoken",
];

pub(super) struct Login {
    users: PathBuf,
    /// The folder of the project's copy.
    folder: PathBuf,
    name: &'static str,
    /// The user's login as it was when the two were last in step. It tells which side has changed.
    agreed: PathBuf,
    lock: PathBuf,
    /// Both sides as this process last saw them.
    seen: Option<[Option<Vec<u8>>; 2]>,
}

impl Login {
    pub fn new(plan: &Plan, agent: &AgentFiles) -> io::Result<Self> {
        let (home, name) = (plan.folders.home(&plan.project), agent.kind.layout().login);
        Dir::open(&home)?.make(agent.own_state_folder())?;
        Ok(Self {
            users: real_path(&agent.state_folder.join(name)),
            folder: home.join(agent.own_state_folder()),
            name,
            agreed: plan.folders.project(&plan.project).join("logins").join(agent.own_state_folder()).join(name),
            lock: plan.folders.root().join("login.lock"),
            seen: None,
        })
    }

    /// A change to either calls for [`Self::sync`].
    pub fn files(&self) -> [PathBuf; 2] {
        [self.users.clone(), self.folder.join(self.name)]
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let folder = Dir::open(&self.folder)?;
        let look = || [fs::read(&self.users).ok(), folder.read(self.name)];
        if self.seen == Some(look()) {
            return Ok(());
        }
        let _only_one = lock(&self.lock)?;
        let (sides, agreed) = (look(), fs::read(&self.agreed).ok());
        match &sides {
            // The user has logged out.
            [None, _] if agreed.is_some() => {
                fs::remove_file(folder.entry(self.name)).or_else(|_| folder.clear(self.name))?;
                fs::remove_file(&self.agreed)?;
            }
            // A login that was made inside is the project's own.
            [None, _] => {}
            [Some(users), Some(own)] if Some(users) == agreed.as_ref() => {
                if let Some(refreshed) = with_refreshed_tokens(users, own) {
                    replace_file(&self.users, &refreshed)?;
                    replace_file(&self.agreed, &refreshed)?;
                }
            }
            // Some agents write their login in place, so it may be only half there.
            [Some(users), _] if serde_json::from_slice::<Value>(users).is_err() => {}
            [Some(users), _] => {
                folder.write(self.name, users.as_slice())?;
                replace_file(&self.agreed, users)?;
            }
        }
        self.seen = Some(sides);
        Ok(())
    }
}

/// The user's login with the project's tokens in it. None if that changes nothing.
fn with_refreshed_tokens(users: &[u8], own: &[u8]) -> Option<Vec<u8>> {
    let (old, own) = (serde_json::from_slice::<Value>(users).ok()?, serde_json::from_slice(own).ok()?);
    let mut new = old.clone();
    take_tokens(&mut new, &own);
    (new != old).then(|| format!("{new:#}\n").into_bytes())
}

fn take_tokens(users: &mut Value, own: &Value) {
    let (Value::Object(users), Value::Object(own)) = (users, own) else { return };
    for (key, value) in own {
        let is_token = REFRESHED_FIELDS.contains(&key.to_ascii_lowercase().replace('_', "").as_str());
        if is_token && (value.is_number() || value.as_str().is_some_and(|token| !token.is_empty())) {
            users.insert(key.clone(), value.clone());
        } else if let Some(inner) = users.get_mut(key) {
            take_tokens(inner, value);
        }
    }
}
