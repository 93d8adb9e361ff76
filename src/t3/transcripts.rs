//! Keeps the transcripts of a confined T3 thread in the user's own agent folder too.
//!
//! T3 reads them there to revert or fork a thread, and the agent does once hallpass is disconnected. The sandbox sees
//! only its project's home, so they are copied: in when a conversation is resumed, and out as it grows. Only the
//! thread's own conversations are copied, and only if they were held in its project's folders.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::setup::Setup;
use crate::{
    agents::{Account, t3::TranscriptLayout},
    model::random_suffix,
    sandbox::{dir::Dir, paths::real_path},
};

/// A transcript names its folder within so many bytes. A first prompt's images come before that.
const HEADER_BYTES: u64 = 128 << 20;
/// One file is taken for the start of another if so many of its last bytes match.
const TAIL_BYTES: u64 = 4096;
/// Of one process.
const MAX_CONVERSATIONS: usize = 256;
const MIN_ID_CHARS: usize = 32;

pub(crate) struct Transcripts {
    layout: TranscriptLayout,
    /// The user's folder of transcripts.
    users: PathBuf,
    /// The project's home, and the way from there to its folder of transcripts.
    home: PathBuf,
    own: PathBuf,
    /// The process's working folder and its project's folder.
    folders: [PathBuf; 2],
    conversations: BTreeSet<String>,
}

impl Transcripts {
    pub fn new(setup: &Setup, home: PathBuf, folders: [PathBuf; 2]) -> Self {
        let (users, own) = folders_of(setup);
        Self { layout: setup.agent.transcripts(), users, home, own, folders, conversations: BTreeSet::new() }
    }

    /// Saves the conversation from now on, and copies it in if it has gone on outside.
    pub fn follow(&mut self, conversation: &str) -> io::Result<()> {
        let has_room = self.conversations.len() < MAX_CONVERSATIONS;
        if !is_id(conversation) || !has_room || !self.conversations.insert(conversation.into()) {
            return Ok(());
        }
        for relative in find(&self.users, self.layout, conversation) {
            let (home, own) = (Dir::open(&self.home)?, self.own.join(&relative));
            let mut users = File::open(self.users.join(&relative))?;
            let is_ahead = match home.file(&own) {
                Some(own) => !is_start_of(&users, &own)? && is_newer(&users, &own)?,
                None => true,
            };
            if is_ahead && self.is_ours(&users)? {
                users.rewind()?;
                home.write(own, users)?;
            }
        }
        Ok(())
    }

    pub fn save(&self) -> io::Result<()> {
        let Ok(folder) = Dir::open(&self.home).and_then(|home| home.below(&self.own)) else { return Ok(()) };
        for relative in folder.files(self.layout.depth) {
            let is_followed = self.conversations.iter().any(|id| is_transcript_of(&relative, id));
            if let Some(own) = is_followed.then(|| folder.file(&relative)).flatten() {
                self.save_file(own, &self.users.join(relative))?;
            }
        }
        Ok(())
    }

    fn save_file(&self, mut own: File, target: &Path) -> io::Result<()> {
        match File::options().read(true).append(true).open(target) {
            Ok(mut users) if is_start_of(&users, &own)? => {
                let saved = users.metadata()?.len();
                if saved < own.metadata()?.len() && self.is_ours(&users)? {
                    own.seek(SeekFrom::Start(saved))?;
                    io::copy(&mut own, &mut users)?;
                }
                return Ok(());
            }
            // Both have gone on. The user's is kept beside the newer one.
            Ok(users) if is_newer(&own, &users)? && self.is_ours(&users)? && self.is_ours(&own)? => {
                fs::rename(target, target.with_added_extension(format!("set-aside-{}", random_suffix())))?;
            }
            Ok(_) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if !self.is_ours(&own)? => return Ok(()),
            Err(_) => {}
        }
        own.rewind()?;
        create(target, own)
    }

    fn is_ours(&self, mut transcript: &File) -> io::Result<bool> {
        transcript.rewind()?;
        let folder = self.layout.working_folder_of(transcript.take(HEADER_BYTES)).map(|folder| real_path(&folder));
        Ok(folder.is_some_and(|folder| self.folders.iter().any(|ours| folder.starts_with(ours))))
    }
}

/// Gives a conversation in `folder` that could not start a transcript of the user's, if T3 will need one.
pub(crate) fn make_resumable(setup: &Setup, conversation: &str, folder: &Path) -> io::Result<()> {
    let (users, _) = folders_of(setup);
    match setup.agent.empty_transcript(conversation, folder) {
        Some((path, line))
            if is_id(conversation) && find(&users, setup.agent.transcripts(), conversation).is_empty() =>
        {
            create(&users.join(path), format!("{line}\n").as_bytes())
        }
        _ => Ok(()),
    }
}

/// The user's folder of the agent's transcripts, and the way to a project's own from its home.
fn folders_of(setup: &Setup) -> (PathBuf, PathBuf) {
    let account = Account::current();
    let folder = setup.built_in.files(&account).folder.join(setup.agent.transcripts().folder);
    let own = folder.inside.strip_prefix(&account.home).unwrap_or(&folder.inside).into();
    (folder.outside, own)
}

fn is_id(conversation: &str) -> bool {
    conversation.len() >= MIN_ID_CHARS && conversation.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn is_transcript_of(file: &Path, conversation: &str) -> bool {
    file.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|it| it.ends_with(".jsonl") && it.contains(conversation))
}

/// The user's transcripts of a conversation, from the folder of them all.
fn find(users: &Path, layout: TranscriptLayout, conversation: &str) -> Vec<PathBuf> {
    let mut files = Dir::open(&real_path(users)).map(|folder| folder.files(layout.depth)).unwrap_or_default();
    files.retain(|file| is_transcript_of(file, conversation));
    files
}

fn is_start_of(start: &File, whole: &File) -> io::Result<bool> {
    let length = start.metadata()?.len();
    let tail = |mut file: &File| {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
        file.take(length.min(TAIL_BYTES)).read_to_end(&mut bytes).map(|_| bytes)
    };
    Ok(tail(start)? == tail(whole)?)
}

fn is_newer(one: &File, other: &File) -> io::Result<bool> {
    Ok(one.metadata()?.modified()? > other.metadata()?.modified()?)
}

/// Makes a file in one step, with mode 0600.
fn create(target: &Path, mut content: impl Read) -> io::Result<()> {
    let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut content, &mut new)?;
    new.persist_noclobber(target)?;
    Ok(())
}
