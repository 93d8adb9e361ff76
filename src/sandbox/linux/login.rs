//! Keeps a project's copy of an agent's login in step with the user's.
//!
//! A refresh ends the token that it replaces, so it has to reach every copy. Sharing the login's folder would do that,
//! but would share whatever else is written there. So each project has a copy, and only new values for its tokens
//! come back out.

use std::{fs, io, path::PathBuf};

use serde_json::Value;

use crate::sandbox::{
    agent::SharedLogin,
    dir::{Dir, lock, split},
    folders::replace_file,
    paths::real_path,
    plan::Plan,
};

pub(super) struct Login {
    users: PathBuf,
    /// The folder of the project's copy.
    folder: PathBuf,
    name: PathBuf,
    refreshed_fields: Vec<String>,
    /// The user's login as it was when the two were last in step. It tells which side has changed.
    agreed: PathBuf,
    lock: PathBuf,
    /// Both sides as this process last saw them.
    seen: Option<[Option<Vec<u8>>; 2]>,
}

impl Login {
    pub fn new(plan: &Plan, login: &SharedLogin) -> io::Result<Self> {
        let (home, (folder, name)) = (plan.folders.home(&plan.project), split(&login.in_home)?);
        Dir::open(&home)?.make(folder)?;
        Ok(Self {
            users: real_path(&login.users),
            folder: home.join(folder),
            name: name.into(),
            refreshed_fields: login.refreshed_fields.clone(),
            agreed: plan.folders.project(&plan.project).join("logins").join(&login.in_home),
            lock: plan.folders.root().join("login.lock"),
            seen: None,
        })
    }

    /// A change to either calls for [`Self::sync`].
    pub fn files(&self) -> [PathBuf; 2] {
        [self.users.clone(), self.folder.join(&self.name)]
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let folder = Dir::open(&self.folder)?;
        let look = || [fs::read(&self.users).ok(), folder.read(&self.name)];
        if self.seen == Some(look()) {
            return Ok(());
        }
        let _only_one = lock(&self.lock)?;
        let (sides, agreed) = (look(), fs::read(&self.agreed).ok());
        match &sides {
            // The user has logged out.
            [None, _] if agreed.is_some() => {
                fs::remove_file(folder.entry(&self.name)).or_else(|_| folder.clear(&self.name))?;
                fs::remove_file(&self.agreed)?;
            }
            // A login that was made inside is the project's own.
            [None, _] => {}
            [Some(users), Some(own)] if Some(users) == agreed.as_ref() => {
                if let Some(refreshed) = with_refreshed_tokens(users, own, &self.refreshed_fields) {
                    replace_file(&self.users, &refreshed)?;
                    replace_file(&self.agreed, &refreshed)?;
                } else if self.seen.is_none() && own != users {
                    // An agent whose refresh came second may have emptied its copy.
                    folder.write(&self.name, users.as_slice())?;
                }
            }
            // Some agents write their login in place, so it may be only half there.
            [Some(users), _] if serde_json::from_slice::<Value>(users).is_err() => {}
            [Some(users), _] => {
                folder.write(&self.name, users.as_slice())?;
                replace_file(&self.agreed, users)?;
            }
        }
        self.seen = Some(sides);
        Ok(())
    }
}

/// The user's login with the project's new `fields` in it. None unless the project has a new token.
fn with_refreshed_tokens(users: &[u8], own: &[u8], fields: &[String]) -> Option<Vec<u8>> {
    let (mut users, own) = (serde_json::from_slice::<Value>(users).ok()?, serde_json::from_slice(own).ok()?);
    take_fields(&mut users, &own, fields).then(|| format!("{users:#}\n").into_bytes())
}

/// Whether any text has changed. A date alone is no refresh: an agent that gives up on a login sets it to zero.
fn take_fields(users: &mut Value, own: &Value, fields: &[String]) -> bool {
    let (Value::Object(users), Value::Object(own)) = (users, own) else { return false };
    let is_text = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let mut is_refreshed = false;
    for (key, value) in own {
        let is_plain = is_text(value) || value.is_number() || value.as_array().is_some_and(|it| it.iter().all(is_text));
        if fields.contains(key) && is_plain {
            let old = users.insert(key.clone(), value.clone());
            is_refreshed |= is_text(value) && old.as_ref() != Some(value);
        } else if let Some(inner) = users.get_mut(key) {
            is_refreshed |= take_fields(inner, value, fields);
        }
    }
    is_refreshed
}
