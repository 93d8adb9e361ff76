//! Copies of the database: a backup, a folder restored from one, and a compacted file.
//!
//! A backup is one redb file. It has every table of a snapshot, the time at which it was taken, the files without which
//! those tables are of no use, and the files that went with messages.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use redb::{Builder, CompactionMode, Database, DatabaseError, backends::FileBackend};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::{
    Error, Folder, KeyFile, OpenError, Snapshot, Store, Table, backup_files,
    batch::commit,
    folder::sync_folder,
    migrations,
    open::{builder, inspect},
    private,
    table::Definition,
    tables::{ENVIRONMENT, PROJECTS},
};
use crate::model::{EnvironmentId, Project, Timestamp};

/// When the backup that this file comes from was taken. However the file got into a data folder, the server that finds
/// this row pauses before it does anything else.
pub(in crate::kernel) static TAKEN: Table<(), Timestamp> = Table::new("backup_taken");
/// Only a backup has this table: no copy takes it along.
static FILES: Table<(), Files> = Table::new("backup_files");

const CACHE_BYTES: usize = 8 << 20;

/// The texts of the key files and of `hallpass.toml`. Keys that no longer sign are not needed.
#[derive(Serialize, Deserialize)]
struct Files {
    identity: String,
    root: String,
    config: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Backup {
    pub environment_id: EnvironmentId,
    pub taken_at: Timestamp,
    /// Whether a restore left a `hallpass.toml` in place that is not the backup's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub config_differs: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CopyError {
    #[error("{0} has no hallpass.redb; give the environment's folder with --data-dir")]
    NoEnvironment(PathBuf),
    #[error("a server is using {0}; stop it first. Nothing was changed")]
    Served(PathBuf),
    #[error("{0} exists, and a restore replaces nothing. Move it away, or give a new folder with --data-dir")]
    Occupied(PathBuf),
    #[error("cannot restore from {path}: {cause}. Give a whole file that `hallpass backup` wrote")]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot write the copy: {0}. Nothing was changed; check that the disk has room for it")]
    Unwritable(#[from] Error),
    #[error("it was stopped, and nothing was changed")]
    Stopped,
    #[error(transparent)]
    Open(#[from] OpenError),
}

impl Snapshot {
    /// Writes every row into a new database in the empty `file`. Free pages, and the deleted text in them, stay behind.
    /// Once `is_stopped`, so do the remaining rows, and the caller must discard the file.
    fn copy(&self, file: File, is_stopped: &dyn Fn() -> bool) -> Result<Database, Error> {
        let database = Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(FileBackend::new(file));
        let database = database.map_err(Error::database)?;
        let transaction = database.begin_write().map_err(Error::database)?;
        self.each_table(|name, rows| {
            if ![FILES.handle.name, backup_files::TABLE].contains(&name) {
                let mut to = transaction.open_table(Definition::new(name)).map_err(Error::database)?;
                for row in rows.take_while(|_| !is_stopped()) {
                    let (key, value) = row.map_err(Error::database)?;
                    to.insert(key.value(), value.value()).map_err(Error::database)?;
                }
            }
            Ok(())
        })?;
        transaction.commit().map(|()| database).map_err(Error::database)
    }

    /// Writes a backup, all but its keys, into the empty `file`.
    pub fn back_up(&self, file: File, now: Timestamp) -> Result<(), Error> {
        // A restored folder that no server has opened yet is still as old as its backup.
        let taken = self.db().get(&TAKEN, &())?.unwrap_or(now);
        let database = self.copy(file, &|| false)?;
        commit(&database, |tx| tx.put(&TAKEN, &(), &taken))?;
        database.close().map_err(Error::database)
    }
}

fn shrink(mut database: Database) -> Result<(), Error> {
    database.compact(CompactionMode::Balanced).map_err(Error::database)?;
    database.close().map_err(Error::database)
}

fn describe(snapshot: &Snapshot) -> Result<Backup, Error> {
    let db = snapshot.db();
    Ok(Backup {
        environment_id: db.need(&ENVIRONMENT, &())?.id,
        taken_at: db.need(&TAKEN, &())?,
        config_differs: false,
    })
}

impl Folder {
    fn lock_unserved(&self) -> Result<File, CopyError> {
        self.lock().map_err(|error| match error {
            OpenError::InUse(path) => CopyError::Served(path),
            other => other.into(),
        })
    }

    /// Runs `work` on the state of an environment that no server is using. The folder stays locked until the file in
    /// the answer is dropped.
    fn at_rest(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Snapshot) -> Result<(), CopyError>,
    ) -> Result<File, CopyError> {
        if !self.database().exists() {
            return Err(CopyError::NoEnvironment(self.path().into()));
        }
        let lock = self.lock_unserved()?;
        let store = Store::open(self, now)?.store;
        let outcome = store.snapshot().map_err(Into::into).and_then(|snapshot| work(&snapshot));
        store.close();
        outcome.map(|()| lock)
    }

    /// The projects, while no server runs.
    pub fn projects(&self, now: Timestamp) -> Result<Vec<Project>, CopyError> {
        let mut projects = Vec::new();
        self.at_rest(now, |snapshot| Ok(snapshot.db().all(&PROJECTS).into_vec().map(|all| projects = all)?))?;
        Ok(projects)
    }

    /// As [`Snapshot::back_up`], while no server runs.
    pub fn back_up(&self, file: File, now: Timestamp) -> Result<(), CopyError> {
        self.at_rest(now, |snapshot| Ok(snapshot.back_up(file, now)?)).map(drop)
    }

    /// Checks every page of the backup at `path`, and adds this folder's keys and configuration to it, and the
    /// files in `sent`. They are read here, so that no route of the server gives out a secret key.
    pub fn complete_backup(&self, path: &Path, sent: &Path) -> Result<Backup, CopyError> {
        let database = builder().open(path).map_err(Error::database)?;
        let snapshot = Snapshot::load(&database)?;
        migrations::format(path, snapshot.db())?;
        let (_, root, identity) = inspect(self, snapshot.db())?;
        let backup = describe(&snapshot)?;
        drop(snapshot);
        let config = match fs::read_to_string(self.config()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.map_err(OpenError::at(&self.config()))?),
        };
        let [root, identity] = [root, identity].map(|key| hex::encode(key.expose_secret()));
        commit(&database, |tx| tx.put(&FILES, &(), &Files { identity, root, config }))?;
        backup_files::add(&database, sent).map_err(Error::database)?;
        shrink(database)?;
        Ok(backup)
    }

    /// Fills this folder and `sent` from the backup at `path`. It replaces no file, and keeps a configuration that is here.
    pub fn restore(&self, path: &Path, sent: &Path, is_stopped: &dyn Fn() -> bool) -> Result<Backup, CopyError> {
        let unreadable = |cause: String| CopyError::Unreadable { path: path.into(), cause };
        let source = builder().open_read_only(path).map_err(|error| match error {
            DatabaseError::RepairAborted => unreadable("it is cut off or damaged".into()),
            error => unreadable(error.to_string()),
        })?;
        let source = Snapshot::load(&source).map(|snapshot| (snapshot, source));
        let (source, database) = source.map_err(|error| unreadable(error.to_string()))?;
        let files = source.db().get(&FILES, &()).map_err(|error| unreadable(error.to_string()))?;
        let files = files.ok_or_else(|| unreadable("it has no keys".into()))?;
        migrations::format(path, source.db())?;
        let (backup, root) = (describe(&source)?, KeyFile::Root(source.db().need(&ENVIRONMENT, &())?.root_key));

        let _lock = self.lock_unserved()?;
        // The identity key first: a folder that has it and no database is refused, not made a new environment.
        let keys = [(KeyFile::Identity, &files.identity), (root, &files.root)];
        let is_other = |path: &Path, text: &str| !Self::read_secret(path).is_ok_and(|it| it.expose_secret() == text);
        let other_keys = keys.map(|(file, text)| Some(self.key_path(file)).filter(|path| is_other(path, text)));
        if let Some(path) = [self.database()].into_iter().chain(other_keys.into_iter().flatten()).find(|it| it.exists())
        {
            return Err(CopyError::Occupied(path));
        }
        backup_files::restore(&database, sent).map_err(Error::database)?;
        self.draft(&source, is_stopped)?;
        keys.into_iter().try_for_each(|(file, text)| self.write_key(file, text))?;
        if let Some(config) = files.config.as_ref().filter(|_| !self.config().exists()) {
            Self::write(&self.config(), config.as_bytes()).map_err(OpenError::at(&self.config()))?;
        }
        self.adopt_draft()?;
        Ok(Backup { config_differs: fs::read_to_string(self.config()).ok() != files.config, ..backup })
    }

    /// Puts a copy without free pages in the database's place, and gives its size in bytes before and after.
    pub fn compact(&self, now: Timestamp, is_stopped: &dyn Fn() -> bool) -> Result<(u64, u64), CopyError> {
        let size = || fs::metadata(self.database()).map(|it| it.len()).map_err(OpenError::at(&self.database()));
        let before = size();
        let _lock = self.at_rest(now, |snapshot| self.draft(snapshot, is_stopped))?;
        self.adopt_draft()?;
        Ok((before?, size()?))
    }

    pub(super) fn draft_path(&self) -> PathBuf {
        self.database().with_extension("copy")
    }

    fn draft(&self, source: &Snapshot, is_stopped: &dyn Fn() -> bool) -> Result<(), CopyError> {
        let path = self.draft_path();
        let file = private::file(&path).map_err(OpenError::at(&path))?;
        let written = source.copy(file, is_stopped).and_then(|copy| if is_stopped() { Ok(()) } else { shrink(copy) });
        let outcome = if is_stopped() { Err(CopyError::Stopped) } else { written.map_err(CopyError::from) };
        // Half a copy is of no use, and a disk that had no room for it must not be left full.
        outcome.inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// One rename, so a crash leaves either the old state or the new.
    fn adopt_draft(&self) -> Result<(), OpenError> {
        let renamed = fs::rename(self.draft_path(), self.database()).and_then(|()| sync_folder(self.path()));
        renamed.map_err(OpenError::at(&self.database()))
    }
}
