//! Copies a project's earlier conversations from the user's home into its own, so that they still resume.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::dir::Dir;
use crate::sandbox::{
    agent::{AgentFiles, Kind},
    folders::replace_file,
    paths::{entries, is_folder},
    plan::Plan,
};

/// A conversation names its folder within so many lines.
const HEADER_LINES: usize = 50;

/// Runs the first time that an agent starts in a project's sandbox. The user's files stay as they are.
pub(super) fn import_once(plan: &Plan, agent: &AgentFiles, home: &Dir) -> io::Result<()> {
    let done = plan.folders.project(&plan.project).join("imported").join(agent.own_state_folder()).join("done");
    if done.exists() {
        return Ok(());
    }
    let is_ours = |folder: &Path| folder.starts_with(&plan.project_folder);
    let state = &agent.state_folder;
    let found = match agent.kind {
        Kind::Claude => claude(state, &is_ours),
        Kind::Codex => {
            let all = files(&state.join("sessions")).into_iter();
            all.filter(|file| folder_of(file, "/payload/cwd").is_some_and(|folder| is_ours(&folder))).collect()
        }
        Kind::Gemini => {
            let owner = |folder: &Path| fs::read_to_string(folder.join(".project_root"));
            let ours = entries(&state.join("tmp")).filter(|it| owner(it).is_ok_and(|it| is_ours(it.trim().as_ref())));
            ours.flat_map(|folder| files(&folder)).collect()
        }
        Kind::Opencode => Vec::new(),
    };
    let own = home.make(agent.own_state_folder())?;
    for file in found {
        let relative = file.parent().and_then(|folder| folder.strip_prefix(state).ok());
        let Some((relative, name)) = relative.zip(file.file_name()) else { continue };
        let folder = own.make(relative)?;
        if !folder.has(name) {
            folder.write(name, File::open(&file)?)?;
        }
    }
    replace_file(&done, b"")
}

/// Claude Code has a folder for each working folder, but `/a/b-c` and `/a/b/c` get the same one.
fn claude(state: &Path, is_ours: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in entries(&state.join("projects")) {
        let conversations = entries(&folder).filter_map(|file| Some((folder_of(&file, "/cwd")?, file)));
        let (ours, others): (Vec<_>, Vec<_>) = conversations.partition(|(folder, _)| is_ours(folder));
        if others.is_empty() && !ours.is_empty() {
            found.extend(files(&folder));
        } else {
            found.extend(ours.into_iter().map(|(_, file)| file));
        }
    }
    found
}

/// The working folder that a conversation in JSON Lines gives at `pointer`.
fn folder_of(conversation: &Path, pointer: &str) -> Option<PathBuf> {
    let lines = BufReader::new(File::open(conversation).ok()?).lines().map_while(Result::ok);
    let named = |line: String| Some(serde_json::from_str::<Value>(&line).ok()?.pointer(pointer)?.as_str()?.into());
    lines.take(HEADER_LINES).find_map(named)
}

/// The regular files in and below `folder`.
fn files(folder: &Path) -> Vec<PathBuf> {
    let within = |entry: PathBuf| if is_folder(&entry) { files(&entry) } else { vec![entry] };
    entries(folder).flat_map(within).filter(|file| file.is_file() && !file.is_symlink()).collect()
}
