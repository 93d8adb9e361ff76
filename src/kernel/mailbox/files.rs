//! Which threads' messages and runs have each file. A file is part of its message: the kernel stores its name and digest
//! there, and whoever shows the message gives out the copy. The copies are in `service/files/`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, WriteTx,
        access::{Permit, ReadThread},
        audit::{By, Event, Fact, FileDetail},
        context::CHUNK,
        store::Table,
    },
    model::{Address, Changes, Extras, Hex, SentFile, SentFileId, ThreadId, text},
};

pub(crate) const MAX_FILES: usize = 100;
pub(crate) const MAX_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 255;
/// Of all names together, so that the list fits in a tool's result.
const MAX_NAMES_BYTES: usize = 4096;

static BY_THREAD: Table<(ThreadId, SentFileId), SentFileId> = Table::new("files_by_thread");
static BY_FILE: Table<(SentFileId, ThreadId), ()> = Table::new("threads_by_file");
/// The last bundle that was made of each thread's commits.
static BUNDLES: Table<ThreadId, SentFileId> = Table::new("bundles");

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = File)]
pub(crate) struct FileView {
    /// The sender's words: show them as untrusted text.
    pub name: String,
    pub size: u64,
    pub sha256: Hex,
    /// Where the recipient's project can read it. Missing where the copy is not given out, or is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// In place of `path`, for a linked environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub id: Option<SentFileId>,
}

impl From<&SentFile> for FileView {
    fn from(file: &SentFile) -> Self {
        Self { name: file.name.clone(), size: file.size, sha256: file.sha256.clone(), path: None, id: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Extras)]
pub(crate) struct ExtrasView {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

/// It describes the files, and gives out none.
impl From<&Extras> for ExtrasView {
    fn from(extras: &Extras) -> Self {
        Self { files: extras.files.iter().map(Into::into).collect(), changes: extras.changes.clone() }
    }
}

pub(crate) fn too_large() -> Refusal {
    let most = MAX_BYTES >> 20;
    Refusal::invalid(format!(
        "One message takes at most {MAX_FILES} files and {most} MiB. Nothing was sent; send less."
    ))
}

/// Refuses a list that is too large, or has a name that is not a plain file's.
pub(crate) fn check(files: &[SentFile]) -> Result<()> {
    if files.len() > MAX_FILES || files.iter().map(|file| file.size).fold(0, u64::saturating_add) > MAX_BYTES {
        return Err(too_large());
    }
    let is_plain = |name: &str| {
        let has_odd_character = name.chars().any(|c| text::disguises(c) || c == '/' || c == '\\');
        let names_a_drive = cfg!(windows) && name.contains(':');
        !has_odd_character && !names_a_drive && !["", ".", ".."].contains(&name) && name.len() <= MAX_NAME_BYTES
    };
    if let Some(file) = files.iter().find(|file| !is_plain(&file.name)) {
        let name = text::clip(&file.name, 100);
        return Err(Refusal::invalid(format!("{name:?} is no plain file name. Nothing was sent; rename the file.")));
    }
    if files.iter().map(|file| file.name.len()).sum::<usize>() > MAX_NAMES_BYTES {
        return Err(Refusal::invalid(format!(
            "The files' names have more than {MAX_NAMES_BYTES} bytes together. Nothing was sent; send an archive."
        )));
    }
    Ok(())
}

/// Keeps the files' copies for as long as `thread` exists.
pub(in crate::kernel) fn keep(tx: &mut WriteTx, thread: &ThreadId, files: &[SentFile]) -> Result<()> {
    check(files)?;
    for SentFile { id, .. } in files {
        tx.db.put(&BY_THREAD, &(thread.clone(), id.clone()), id)?;
        tx.db.put(&BY_FILE, &(id.clone(), thread.clone()), &())?;
    }
    Ok(())
}

pub(super) fn release(tx: &mut WriteTx, thread: &ThreadId, id: &SentFileId) -> Result<()> {
    tx.db.remove(&BY_THREAD, &(thread.clone(), id.clone()))?;
    tx.db.remove(&BY_FILE, &(id.clone(), thread.clone()))?;
    Ok(())
}

/// Whether any thread has the file.
pub(crate) fn is_kept(tx: ReadTx, id: &SentFileId) -> Result<bool> {
    Ok(tx.db.scan(&BY_FILE, id).first()?.is_some())
}

pub(crate) fn is_kept_for(tx: ReadTx, thread: &ThreadId, id: &SentFileId) -> Result<bool> {
    Ok(tx.db.has(&BY_THREAD, &(thread.clone(), id.clone()))?)
}

/// Keeps a bundle of the thread's commits for `reader`, in place of the last one. Gives that one's id.
pub(crate) fn keep_bundle(
    tx: &mut WriteTx,
    permit: &Permit<ReadThread>,
    reader: &Address,
    bundle: &[SentFile],
) -> Result<Option<SentFileId>> {
    let thread = &permit.thread.id;
    let replaced = tx.db.get(&BUNDLES, thread)?;
    replaced.iter().try_for_each(|old| release(tx, thread, old))?;
    keep(tx, thread, bundle)?;
    bundle.iter().try_for_each(|file| tx.db.put(&BUNDLES, thread, &file.id))?;
    Event::new(&By::Thread(reader.clone()), Fact::Bundled { files: FileDetail::of(bundle) })
        .thread(tx.context.address(thread))
        .grant(permit.grant_id().cloned())
        .record(tx)?;
    Ok(replaced)
}

/// Lets go of some of a deleted thread's files, and says how many.
pub(in crate::kernel) fn purge(tx: &mut WriteTx, thread: &ThreadId) -> Result<usize> {
    let ids = tx.db.scan(&BY_THREAD, thread).take(CHUNK).collect::<Result<Vec<_>, _>>()?;
    ids.iter().try_for_each(|id| release(tx, thread, id))?;
    tx.db.remove(&BUNDLES, thread)?;
    Ok(ids.len())
}
