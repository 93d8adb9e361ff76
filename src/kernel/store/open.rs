//! Making a new environment's database, and refusing to open one that is not whole.

use std::fs;

use redb::{Builder, Database, DatabaseError};

use super::{
    Error, Folder, KeyFile, OpenError, Opener, Read, Snapshot, Store,
    batch::commit,
    folder::sync_folder,
    migrations, private,
    tables::{ENVIRONMENT, Environment, FORMAT, KEYS, KeyRecord, KeyState},
};
use crate::{
    grant::{PublicKey, RootKey},
    model::{EnvironmentId, Timestamp},
};

/// Resident memory grows by about twice this, since the allocator keeps freed pages for each thread.
const CACHE_BYTES: usize = 16 << 20;

/// An environment's store, with the keys that it depends on.
pub(crate) struct Opened {
    pub store: Store,
    pub environment: Environment,
    pub root: RootKey,
    pub identity: RootKey,
}

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new();
    // Without the check, one flipped bit could take an id off the revocation list unnoticed.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

impl Store {
    /// Opens the folder's database, or makes a new environment there. The caller holds [`Folder::lock`].
    pub fn open(folder: &Folder, now: Timestamp) -> Result<Opened, OpenError> {
        // Only a restore or a compaction that was killed leaves this. It holds messages that may be deleted later.
        let _ = fs::remove_file(folder.draft_path());
        let (path, whole) = (folder.database(), prepare(folder, now)?);
        let database = builder().set_check_integrity_on_open(!whole).open(&path);
        start(folder, database, Box::new(move || builder().open(&path)))
    }

    /// As `open`, through a storage backend of the caller's.
    #[cfg(test)]
    pub fn open_with(folder: &Folder, now: Timestamp, opener: Opener) -> Result<Opened, OpenError> {
        if !folder.database().exists() {
            create(folder, now)?;
        }
        start(folder, opener(), opener)
    }
}

/// Opening for writing changes the file, so this refuses what can be refused before that. It says whether it found
/// every page whole: a file that needs repair after a crash cannot be read this way.
fn prepare(folder: &Folder, now: Timestamp) -> Result<bool, OpenError> {
    let path = folder.database();
    if !path.try_exists().map_err(OpenError::at(&path))? {
        create(folder, now)?;
    }
    folder.read_key(KeyFile::Identity)?;
    let database = match builder().open_read_only(&path) {
        Ok(database) => database,
        Err(DatabaseError::RepairAborted) => return Ok(false),
        Err(error) => return Err(OpenError::database(&path)(error)),
    };
    let snapshot = Snapshot::load(&database).map_err(OpenError::database(&path))?;
    migrations::format(&path, snapshot.db())?;
    // A journal may name a newer root key than the tables do. The keys are then checked after the migration.
    if !migrations::has_journal(&snapshot.transaction).map_err(OpenError::database(&path))? {
        inspect(folder, snapshot.db())?;
    }
    Ok(true)
}

fn start(folder: &Folder, database: Result<Database, DatabaseError>, reopen: Opener) -> Result<Opened, OpenError> {
    let path = folder.database();
    let database = database.map_err(OpenError::database(&path))?;
    let (environment, root, identity) = migrations::upgrade(&path, &database, |db| inspect(folder, db))?;
    let store = Store::start(database, reopen).map_err(OpenError::database(&path))?;
    Ok(Opened { store, environment, root, identity })
}

/// The environment, with its root key and its identity key, which must be in `folder`.
pub(super) fn inspect(folder: &Folder, db: &dyn Read) -> Result<(Environment, RootKey, RootKey), OpenError> {
    let path = folder.database();
    let records = || {
        let environment = db.need(&ENVIRONMENT, &())?;
        Ok::<_, Error>((db.need(&KEYS, &environment.root_key.into())?, environment))
    };
    let (root, environment) = records().map_err(OpenError::database(&path))?;
    let read = |file, public: PublicKey| match folder.read_key(file)? {
        key if key.public() == public => Ok(key),
        _ => Err(OpenError::Key { path: folder.key_path(file), cause: "it belongs to another environment".into() }),
    };
    let (root, identity) =
        (read(KeyFile::Root(root.id), root.public_key)?, read(KeyFile::Identity, environment.identity)?);
    Ok((environment, root, identity))
}

/// The database gets its name last, so a crash at any step leaves a first start that can be made again.
fn create(folder: &Folder, now: Timestamp) -> Result<(), OpenError> {
    let (path, draft) = (folder.database(), folder.database().with_extension("new"));
    if folder.key_path(KeyFile::Identity).exists() && !draft.exists() {
        return Err(OpenError::NoDatabase(folder.path().into()));
    }
    private::file(&draft).and_then(|_| sync_folder(folder.path())).map_err(OpenError::at(&draft))?;
    let (root, identity) = (folder.create_key(KeyFile::Root(1))?, folder.create_key(KeyFile::Identity)?);
    let environment = Environment { id: EnvironmentId::generate(), identity: identity.public(), root_key: root.id() };
    let key = KeyRecord { id: root.id(), public_key: root.public(), state: KeyState::Active, created_at: now };

    let fill = || {
        let database = builder().create(&draft).map_err(Error::database)?;
        commit(&database, |tx| {
            tx.put(&FORMAT, &(), &migrations::CURRENT)?;
            tx.put(&ENVIRONMENT, &(), &environment)?;
            tx.put(&KEYS, &key.id.into(), &key)
        })?;
        database.close().map_err(Error::database)
    };
    fill().map_err(OpenError::database(&draft))?;
    fs::rename(&draft, &path).and_then(|()| sync_folder(folder.path())).map_err(OpenError::at(&path))
}
