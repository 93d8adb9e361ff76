//! `hallpass backup`, `restore` and `compact`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{
    Context, client,
    output::{self, Exit},
    scratch::Scratch,
    serve,
};
use crate::{
    agents::{Account, BuiltIn},
    kernel::store::{Backup, CopyError, Folder, sync_folder},
    model::{Project, Timestamp},
    sandbox::{Folders, Host, paths},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the database, sent files, keys and configuration to one file, whether or not the server runs
    Backup {
        /// A new file, or a folder for a file named after the time. No agent may be able to read there
        path: PathBuf,
    },
    /// Fill a data folder from a backup. The server then starts paused
    Restore {
        /// A file from `hallpass backup`
        file: PathBuf,
    },
    /// Give the database's free space back to the disk, while the server is stopped
    Compact,
}

/// A backup holds every message and the secret keys, so no agent may be able to read it, even while it is written.
async fn refuse_if_agents_can_read(context: &Context, folder: &Path) -> Result<()> {
    let projects: Vec<Project> = if context.folder.is_served() {
        context.client()?.list("/projects").await?
    } else {
        context.folder.projects(Timestamp::now())?
    };
    let (folder, next) = (dunce::canonicalize(folder)?, "a backup holds the secret keys, so choose another folder");
    let contains = |path: &String| dunce::canonicalize(path).is_ok_and(|path| paths::is_within(&folder, &path));
    if let Some(project) = projects.iter().find(|project| project.path.as_ref().is_some_and(contains)) {
        bail!("{} is in the folder of the project {}, whose agents can read it; {next}", folder.display(), project.id);
    }
    let files = BuiltIn::ALL.iter().map(|agent| agent.files(&Account::current()));
    let settings = files.flat_map(|files| files.others).map(|place| place.outside);
    // Without a host there is no sandbox either.
    let is_shared = Host::new(context.folder.path(), &projects, "").is_ok_and(|host| host.can_see(&folder, settings));
    ensure!(!is_shared, "agents can read {} from their sandbox; {next}", folder.display());
    Ok(())
}

/// Fills `draft`. The slow steps run on other threads, so that dropping this future ends it at once.
async fn write(context: &Context, draft: &NamedTempFile, now: Timestamp) -> Result<Backup> {
    let mut file = draft.reopen()?;
    if context.folder.is_served() {
        let api = context.client()?;
        let mut response = api.send(api.request(Method::POST, "/backup")).await?;
        while let Some(piece) = response.chunk().await.context("the backup was cut off; run it again")? {
            file.write_all(&piece).context("cannot write the backup")?;
        }
    } else {
        let folder = context.folder.clone();
        spawn_blocking(move || folder.back_up(file, now)).await??;
    }
    let (folder, path) = (context.folder.clone(), draft.path().to_owned());
    Ok(spawn_blocking(move || folder.complete_backup(&path, &Folders::new(folder.path()).sent_files())).await??)
}

#[derive(Serialize)]
struct Written {
    #[serde(flatten)]
    backup: Backup,
    path: String,
}

async fn back_up(context: &Context, path: &Path) -> Result<()> {
    ensure!(path != "-", "a backup holds secret keys, and is not printed; give a file or a folder");
    let (mut path, now) = (std::path::absolute(path)?, Timestamp::now());
    if path.is_dir() {
        path.push(now.strftime("hallpass-%Y%m%dT%H%M%SZ.backup").to_string());
    }
    if path.exists() {
        bail!("{} exists, and a backup replaces nothing; give another name", path.display());
    }
    let unwritable = || format!("cannot write {}", path.display());
    let parent = path.parent().with_context(unwritable)?;
    let folder = if path.to_string_lossy().ends_with(std::path::is_separator) { &path } else { parent };
    ensure!(folder.is_dir(), "there is no folder {}; make it first", folder.display());
    refuse_if_agents_can_read(context, parent).await?;
    let stop = serve::stop_signal()?;
    // The file is moved out of a private folder last, so a file with the final name is complete.
    let scratch = Scratch::create(parent).with_context(unwritable)?;
    let draft = NamedTempFile::new_in(scratch.path()).with_context(unwritable)?;
    let backup = tokio::select! {
        written = write(context, &draft, now) => written?,
        () = stop => {
            output::warn("the backup was stopped, and nothing was written");
            return Err(Exit::INTERRUPTED.into());
        }
    };
    draft.persist_noclobber(&path).with_context(unwritable)?;
    sync_folder(parent).with_context(unwritable)?;
    let sentence = format!(
        "Backed up {} to {}.\nIt holds every message and the secret keys: keep it where no agent can read it.\n\
         It leaves out the agents' conversations and workspaces, which are in {}.",
        backup.environment_id,
        path.display(),
        Folders::new(context.folder.path()).root().display()
    );
    context.out.say(&Written { backup, path: path.to_string_lossy().into() }, &sentence)
}

/// Runs `work` on the data folder. At Ctrl-C its second argument turns true, and it gets the time to remove its copy.
async fn until_stopped<T: Send + 'static>(
    context: &Context,
    work: impl FnOnce(&Folder, &dyn Fn() -> bool) -> Result<T, CopyError> + Send + 'static,
) -> Result<T> {
    let signal = serve::stop_signal()?;
    let stop = CancellationToken::new();
    let (folder, stopped) = (context.folder.clone(), stop.clone());
    let mut task = spawn_blocking(move || work(&folder, &|| stopped.is_cancelled()));
    let outcome = tokio::select! {
        outcome = &mut task => outcome?,
        () = signal => {
            stop.cancel();
            output::warn("stopping");
            task.await?
        }
    };
    if let Err(stopped @ CopyError::Stopped) = &outcome {
        output::warn(&stopped.to_string());
        return Err(Exit::INTERRUPTED.into());
    }
    Ok(outcome?)
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    client::refuse_agents()?;
    match command {
        Command::Backup { path } => back_up(context, &path).await,
        Command::Restore { file } => {
            let sent = Folders::new(context.folder.path()).sent_files();
            let backup =
                until_stopped(context, move |folder, is_stopped| folder.restore(&file, &sent, is_stopped)).await?;
            let sentence = format!(
                "Restored {} to {}, as it was at {}.\n\
                 It starts paused, since grants and links that ended after that are live again.\n\
                 Run `hallpass serve`, check `hallpass grant list`, end again what had ended, then `hallpass resume`.\n\
                 Thread tokens, browsers and verifiers must be renewed, and queued messages wait for you to release them.",
                backup.environment_id,
                context.folder.path().display(),
                output::local_time(backup.taken_at),
            );
            if backup.config_differs {
                output::warn("the hallpass.toml here was kept, and is not the backup's; check its limits");
            }
            context.out.say(&backup, &sentence)
        }
        Command::Compact => {
            let (before, after) =
                until_stopped(context, |folder, is_stopped| folder.compact(Timestamp::now(), is_stopped)).await?;
            let sentence = format!("Compacted the database from {} to {}.", HumanBytes(before), HumanBytes(after));
            context.out.say(&json!({ "bytesBefore": before, "bytesAfter": after }), &sentence)
        }
    }
}
