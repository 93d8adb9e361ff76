//! The files of the data folder, other than the database.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretBox, SecretString, zeroize::Zeroizing};
use serde::{Deserialize, Serialize};

use super::{OpenError, private};
use crate::{grant::RootKey, model::EnvironmentId};

/// `server.json`, by which the command line finds the running server.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServerInfo {
    pub url: String,
    pub environment_id: EnvironmentId,
    pub pid: u32,
    /// The link listener's, if it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_url: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyFile {
    /// Signs grants.
    Root(u32),
    /// Stands for this environment before other environments.
    Identity,
}

/// One environment's data folder.
#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("hallpass.redb")
    }

    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    pub fn admin_token(&self) -> PathBuf {
        self.0.join("admin.token")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("hallpass.toml")
    }

    pub fn server_info(&self) -> PathBuf {
        self.0.join("server.json")
    }

    /// The options with which the server was last started, for `hallpass restart`.
    pub fn last_options(&self) -> PathBuf {
        self.0.join("options.json")
    }

    fn lock_path(&self) -> PathBuf {
        self.0.join("hallpass.lock")
    }

    /// Makes the folder if need be, and keeps other servers out of it for as long as the file is held.
    pub fn lock(&self) -> Result<File, OpenError> {
        // Windows does not lock a file that is open only for appending.
        let file = private::folder(&self.0)
            .and_then(|()| File::options().create(true).write(true).truncate(false).open(self.lock_path()))
            .map_err(OpenError::at(&self.0))?;
        self.await_lock(|| file.try_lock()).map(|()| file)
    }

    /// Refuses a folder that a server holds, and makes nothing.
    pub fn check_free(&self) -> Result<(), OpenError> {
        File::open(self.lock_path()).map_or(Ok(()), |file| self.await_lock(|| file.try_lock_shared()))
    }

    /// Tries for a second. `is_served` holds the lock for a moment, and so does a child that a killed server had just
    /// forked, until it runs its program.
    fn await_lock(&self, try_lock: impl Fn() -> Result<(), TryLockError>) -> Result<(), OpenError> {
        for _ in 0..50 {
            match try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(OpenError::at(&self.0)(error)),
            }
        }
        Err(OpenError::InUse(self.0.clone()))
    }

    /// Whether a server holds the folder. After a crash `server.json` names a port that anyone may have taken since.
    pub fn is_served(&self) -> bool {
        File::open(self.lock_path()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn key_path(&self, file: KeyFile) -> PathBuf {
        self.keys().join(match file {
            KeyFile::Root(id) => format!("root-{id}.key"),
            KeyFile::Identity => "identity.key".into(),
        })
    }

    /// Makes a key and stores it durably, in place of any that a crash left under that name.
    pub fn create_key(&self, file: KeyFile) -> Result<RootKey, OpenError> {
        let key = RootKey::generate(file.id());
        self.write_key(file, &Zeroizing::new(hex::encode(key.expose_secret()))).map(|()| key)
    }

    pub(super) fn write_key(&self, file: KeyFile, text: &str) -> Result<(), OpenError> {
        let path = self.key_path(file);
        private::folder(&self.keys()).and_then(|()| Self::write(&path, text.as_bytes())).map_err(OpenError::at(&path))
    }

    pub fn read_key(&self, file: KeyFile) -> Result<RootKey, OpenError> {
        let path = self.key_path(file);
        let text = Self::read_secret(&path)
            .map_err(|error| OpenError::Key { path: path.clone(), cause: error.to_string() })?;
        let mut seed = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.expose_secret(), &mut *seed)
            .map_err(|_| OpenError::Key { path, cause: "it is not 64 hexadecimal digits".into() })?;
        Ok(RootKey::from_secret(file.id(), &seed))
    }

    /// A file's text, without the white space around it.
    pub fn read_secret(path: &Path) -> io::Result<SecretString> {
        let text = SecretBox::new(Box::new(fs::read_to_string(path)?));
        Ok(text.expose_secret().trim().into())
    }

    /// Replaces a file at once and durably. Only its owner can read it, from its first byte on.
    pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        // On Windows `persist` fails while someone reads the old file, and `rename` does not.
        let draft = file.into_temp_path().keep()?;
        fs::rename(&draft, path).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        sync_folder(folder)
    }
}

impl KeyFile {
    fn id(self) -> u32 {
        match self {
            Self::Root(id) => id,
            Self::Identity => 0,
        }
    }
}

/// Makes a new or renamed entry durable. Windows cannot open a folder as a file, and journals its entries.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
