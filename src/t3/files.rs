//! What is kept about the connection, in `t3/` in the data folder. Like `admin.token`, none of it is in a backup.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::status::Incident;
use crate::{
    agents::{BuiltIn, t3::UnderT3},
    kernel::{Code, Refusal, Result, store::Folder},
    model::{ThreadId, Timestamp},
    sandbox::paths::entries,
};

/// Only the newest are kept.
const MAX_INCIDENTS: usize = 20;
/// Says that the next server must finish a disconnection.
const DISCONNECTED: &str = "disconnected";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Connection {
    /// T3's state folder.
    pub state: PathBuf,
    /// T3's id for itself.
    pub environment: String,
    #[serde(default)]
    pub connected_at: Timestamp,
    pub expires_at: Timestamp,
    /// By the agent's id in T3's settings.
    pub wrapped: BTreeMap<String, Wrapped>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Wrapped {
    /// hallpass's name for the agent.
    pub agent: String,
    /// What T3's setting was, if it had one.
    pub program: Option<String>,
    /// Whether the user's settings had an entry of `providerInstances` for it.
    #[serde(default)]
    pub was_listed: bool,
}

impl Wrapped {
    pub fn agent(&self) -> Result<(BuiltIn, &'static dyn UnderT3)> {
        let unknown =
            || Refusal::conflict(format!("the wrapper cannot run {}. Run `hallpass t3 disconnect`", self.agent));
        BuiltIn::all_under_t3().find(|(agent, _)| agent.as_str() == self.agent).ok_or_else(unknown)
    }

    /// The program that T3 would run without hallpass.
    pub fn own_program(&self) -> &str {
        self.program.as_deref().map(str::trim).filter(|it| !it.is_empty()).unwrap_or(&self.agent)
    }

    /// The script that T3 runs in its place.
    fn script(&self, hallpass: &str, data: &str, instance: &str) -> Result<String> {
        let gone = format!(
            "T3 Code starts this agent through hallpass, which is no longer at {hallpass}. Install it again and start \
             it, or set the agent's binary path in T3's settings back to {}",
            self.own_program()
        );
        let notice = self.agent()?.1.notice(&gone).to_string();
        let wrap = shell_words::join([hallpass, "--data-dir", data, "t3", "wrap", "--", instance]);
        let [hallpass, notice, gone] = [hallpass, &notice, &gone].map(shell_words::quote);
        Ok(format!(
            "#!/bin/sh\n# Written by `hallpass t3 connect`.\n[ -x {hallpass} ] && exec {wrap} \"$@\"\n\
             printf '%s\\n' {notice}\nprintf '%s\\n' {gone} >&2\nexit 127\n"
        ))
    }
}

#[derive(Clone)]
pub(super) struct Files {
    data: PathBuf,
    root: PathBuf,
}

fn failed(path: &Path, error: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unavailable, format!("cannot use {}: {error}", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| Folder::write(path, text.as_bytes())).map_err(|error| failed(path, error))
}

fn read_secret(path: &Path) -> Result<SecretString> {
    Folder::read_secret(path).map_err(|error| failed(path, error))
}

impl Files {
    pub fn new(data: &Folder) -> Self {
        Self { data: data.path().into(), root: data.path().join("t3") }
    }

    pub fn connection(&self) -> Result<Option<Connection>> {
        let path = self.root.join("connection.json");
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| failed(&path, error)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed(&path, error)),
        }
    }

    pub fn save(&self, connection: &Connection, token: &SecretString) -> Result<()> {
        let path = self.root.join("connection.json");
        write(&self.root.join("pairing.token"), token.expose_secret())?;
        write(&path, &serde_json::to_string_pretty(connection).map_err(|error| failed(&path, error))?)?;
        self.write_wrappers(connection)
    }

    pub fn token(&self) -> Result<SecretString> {
        read_secret(&self.root.join("pairing.token"))
    }

    /// The script for the agent with this id in T3's settings.
    pub fn wrapper(&self, instance: &str) -> PathBuf {
        self.root.join("wrappers").join(String::from_iter(url::form_urlencoded::byte_serialize(instance.as_bytes())))
    }

    /// Whether `program` is a wrapper of this data folder or of any other.
    pub fn is_any_wrapper(program: &str) -> bool {
        Path::new(program).parent().is_some_and(|folder| folder.ends_with("t3/wrappers"))
    }

    /// Done at every start too, so that the scripts follow a hallpass that has moved.
    pub fn write_wrappers(&self, connection: &Connection) -> Result<()> {
        for (instance, wrapped) in &connection.wrapped {
            let path = self.wrapper(instance);
            let hallpass = std::env::current_exe().map_err(|error| failed(&path, error))?;
            write(&path, &wrapped.script(&hallpass.to_string_lossy(), &self.data.to_string_lossy(), instance)?)?;
            #[cfg(unix)]
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .map_err(|error| failed(&path, error))?;
        }
        Ok(())
    }

    /// Holds a folder of copies for each running agent.
    pub fn attachments(&self) -> PathBuf {
        self.root.join("attachments")
    }

    /// The files of the incidents, newest first.
    fn incident_files(&self) -> Vec<(Timestamp, PathBuf)> {
        let dated = |file: PathBuf| Some((file.metadata().ok()?.modified().ok()?.try_into().ok()?, file));
        let mut files = Vec::from_iter(entries(&self.root.join("incidents")).filter_map(dated));
        files.sort_by_key(|(at, _)| Reverse(*at));
        files
    }

    /// A wrapper writes these itself, since the server may be down. One that happens again only gets a new time.
    pub fn record_incident(&self, text: &str) -> Result<()> {
        if self.connection()?.is_none() {
            return Ok(());
        }
        write(&self.root.join("incidents").join(hex::encode(Sha256::digest(text))), text)?;
        self.forget_incidents_after(MAX_INCIDENTS);
        Ok(())
    }

    pub fn forget_incidents_after(&self, count: usize) {
        for (_, file) in self.incident_files().into_iter().skip(count) {
            let _ = fs::remove_file(file);
        }
    }

    pub fn incidents(&self) -> Vec<Incident> {
        let read = |(at, file)| Some(Incident { at, text: fs::read_to_string::<PathBuf>(file).ok()? });
        self.incident_files().into_iter().filter_map(read).collect()
    }

    fn thread_token_path(&self, thread: &ThreadId) -> PathBuf {
        self.root.join("threads").join(format!("{thread}.token"))
    }

    /// Keeps T3's own token for a thread, which the gate uses in its agent's place.
    pub fn save_thread_token(&self, thread: &ThreadId, token: &SecretString) -> Result<()> {
        write(&self.thread_token_path(thread), token.expose_secret())
    }

    pub fn thread_token(&self, thread: &ThreadId) -> Option<SecretString> {
        read_secret(&self.thread_token_path(thread)).ok()
    }

    /// Removes all of the connection, and leaves word for the server to archive its threads.
    pub fn mark_disconnected(&self) -> Result<()> {
        let marker = self.root.join(DISCONNECTED);
        write(&marker, "")?;
        for entry in entries(&self.root).filter(|entry| *entry != marker) {
            let removed = if entry.is_dir() { fs::remove_dir_all(&entry) } else { fs::remove_file(&entry) };
            removed.map_err(|error| failed(&entry, error))?;
        }
        Ok(())
    }

    pub fn is_marked_disconnected(&self) -> bool {
        self.root.join(DISCONNECTED).exists()
    }

    pub fn remove_all(&self) -> Result<()> {
        fs::remove_dir_all(&self.root).map_err(|error| failed(&self.root, error))
    }
}
