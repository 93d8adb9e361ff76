//! What is kept about the connection, in `t3/` in the data folder. Like `admin.token`, none of it is in a backup.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::wrapper::{self, Agent};
use crate::{
    kernel::{Code, Refusal, Result, store::Folder},
    model::{ThreadId, Timestamp},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Connection {
    /// T3's state folder.
    pub state: PathBuf,
    /// T3's id for itself.
    pub environment: String,
    pub expires_at: Timestamp,
    /// By the agent's id in T3's settings.
    pub wrapped: BTreeMap<String, Wrapped>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Wrapped {
    pub agent: Agent,
    /// What T3's setting was, if it had one.
    pub program: Option<String>,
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
        for (instance, Wrapped { agent, program }) in &connection.wrapped {
            let path = self.wrapper(instance);
            let hallpass = std::env::current_exe().map_err(|error| failed(&path, error))?;
            let program = program.as_deref().map(str::trim).filter(|it| !it.is_empty()).unwrap_or(agent.as_str());
            write(&path, &wrapper::script(&hallpass, &self.data, *agent, program))?;
            #[cfg(unix)]
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .map_err(|error| failed(&path, error))?;
        }
        Ok(())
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

    pub fn remove_all(&self) -> Result<()> {
        if self.root.exists() {
            fs::remove_dir_all(&self.root).map_err(|error| failed(&self.root, error))
        } else {
            Ok(())
        }
    }
}
