//! Copies a project's earlier conversations from the user's home into its own, so that they still resume.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::random_suffix;
use crate::sandbox::{
    agent::{AgentFiles, Kind},
    dir::Dir,
    folders::replace_file,
    git::Repository,
    paths::{entries, is_folder},
    plan::Plan,
};

/// A conversation names its folder within so many lines.
const HEADER_LINES: usize = 50;

/// Runs when an agent first starts in a project's sandbox, and first resumes a conversation there. The user's files
/// stay as they are.
pub(super) fn import_once(plan: &Plan, agent: &AgentFiles, home: &Dir) -> io::Result<()> {
    let done = marker(plan, agent);
    if done.exists() {
        return Ok(());
    }
    // T3 Code gives a thread a worktree outside the project's folder.
    let whole_repository =
        Repository::find(&plan.project_folder).filter(|repository| repository.top == plan.project_folder);
    let checked = |it: Repository| it.worktrees().into_iter().filter(|top| it.has_worktree(top)).collect::<Vec<_>>();
    let worktrees = whole_repository.map(checked).unwrap_or_default();
    let is_ours = |folder: &Path| worktrees.iter().chain([&plan.project_folder]).any(|ours| folder.starts_with(ours));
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
        Kind::Opencode => return Ok(()),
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

/// opencode keeps all conversations in one database, so it exports the one that is wanted, outside, and the command
/// imports it first.
pub(super) fn with_opencode_import(
    plan: &Plan,
    command: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
) -> io::Result<Vec<OsString>> {
    let (Some(agent), Some(id), Some(path), Some(program)) =
        (&plan.agent, &plan.conversation, &plan.trusted_path, command.first())
    else {
        return Ok(command);
    };
    let is_wanted = agent.kind == Kind::Opencode && Path::new(program).ends_with("opencode") && id.starts_with("ses_");
    let data_home = agent.state_folder.parent().filter(|_| agent.state_folder.join("opencode.db").exists());
    let Some(data_home) = data_home.filter(|_| is_wanted && !marker(plan, agent).exists()) else {
        return Ok(command);
    };
    // With no settings and no project, it loads nothing that an agent can write.
    let (empty, mut exported) = (tempfile::tempdir()?, tempfile::tempfile()?);
    let mut export = Command::new(program);
    export.args(["export", id]).current_dir(empty.path()).env_clear();
    export.envs(variables.into_iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OPENCODE_DISABLE_")));
    export.env("HOME", empty.path()).env("XDG_DATA_HOME", data_home).env("PATH", path);
    let is_there = export.stdin(Stdio::null()).stdout(exported.try_clone()?).stderr(Stdio::null()).status()?.success();
    exported.rewind()?;
    let session = serde_json::from_reader::<_, Value>(BufReader::new(&exported)).ok().filter(|_| is_there);
    replace_file(&marker(plan, agent), b"")?;
    // The id came from an agent, and may be that of another project's conversation.
    let folder = session.as_ref().and_then(|session| session.pointer("/info/directory")?.as_str());
    if !folder.is_some_and(|folder| Path::new(folder).starts_with(&plan.project_folder)) {
        return Ok(command);
    }
    let name = format!("conversation-{}.json", random_suffix());
    exported.rewind()?;
    Dir::open(&plan.folders.tmp(&plan.project))?.write(&name, exported)?;
    let import = format!(r#""$0" import /tmp/{name} </dev/null >&2; rm /tmp/{name}; exec "$0" "$@""#);
    Ok(["/bin/sh", "-c", &import].map(OsString::from).into_iter().chain(command).collect())
}

/// Exists once the import for this agent and conversation has been done.
fn marker(plan: &Plan, agent: &AgentFiles) -> PathBuf {
    let name = hex::encode(Sha256::digest(plan.conversation.as_deref().unwrap_or_default()));
    plan.folders.project(&plan.project).join("imported").join(agent.own_state_folder()).join(name)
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
