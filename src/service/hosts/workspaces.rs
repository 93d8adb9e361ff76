//! What is stored about started threads' workspaces. `managed/` makes and removes them.

use std::{fs::File, io::Read, sync::Arc};

use tokio::sync::oneshot;

use crate::{
    kernel::{
        ReadTx, Refusal, Result, Server, Service, WriteTx,
        context::exports::{Export, ExportRequest},
        store::Table,
    },
    model::{ProjectId, Thread, ThreadId, text},
    sandbox::{
        Host,
        git::{Git, Repository},
    },
};

const MAX_TITLE_CHARS: usize = 40;
/// Of the thread's id, which keeps threads of one title apart.
const SUFFIX_CHARS: usize = 6;

/// The threads whose branch has yet to be brought back with no run at hand, or whose workspace has yet to be removed. A
/// row outlasts a crash.
pub(crate) static TO_SETTLE: Table<ThreadId, (ThreadId, ProjectId)> = Table::outside_kernel("worktrees_to_remove");

/// What the user's repository says about a workspace that is to be made.
pub(crate) struct NewWorkspace {
    /// How the names of new branches start there.
    prefix: &'static str,
    /// The commit that the starter chose. Only one that may start there is to be told of a refusal.
    pub base: Result<Option<String>>,
    /// How many commits the base lacks of its upstream's, if any.
    pub behind_upstream: Option<u64>,
}

/// The commit that `name` means, and its branch if it names one of the user's. Of git's many ways to name a commit, some
/// lead to the user's stash or reflog, so only a branch, a tag and an id are looked up.
fn find_base(git: &Git, repository: &Repository, name: &str) -> Option<(String, Option<String>)> {
    if name.contains(|c: char| c.is_control() || " ~^:?*[\\{".contains(c)) || name.contains("..") {
        return None;
    }
    let is_id = name == "HEAD" || name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let refs = ["heads", "remotes", "tags"].map(|kind| format!("refs/{kind}/{name}"));
    refs.iter().map(String::as_str).chain(is_id.then_some(name)).find_map(|revision| {
        let commit =
            git.ask(repository, &["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]).ok()?;
        let is_branch = revision == "HEAD" || revision.starts_with("refs/heads/");
        (!commit.is_empty()).then(|| (commit, is_branch.then(|| name.into())))
    })
}

/// None for a branch that has no upstream, or all of it.
fn behind_upstream(git: &Git, repository: &Repository, branch: &str) -> Option<u64> {
    let missing = format!("{branch}..{branch}@{{upstream}}");
    git.ask(repository, &["rev-list", "--count", "--end-of-options", &missing]).ok()?.parse().ok().filter(|&it| it > 0)
}

impl NewWorkspace {
    /// None if a thread that is started in the project can have no workspace. It runs git, so it must not run in the writer.
    pub(in crate::service) fn of(tx: ReadTx, project: &ProjectId, base: Option<&str>) -> Result<Option<Self>> {
        if tx.db.project(project)?.is_none_or(|project| project.agents.is_empty()) {
            return Ok(None);
        }
        // Without a host no agent starts either, and that failure gives the cause.
        let Ok(host) = Host::new(tx.context.folder.path(), &tx.db.projects().into_vec()?, "") else {
            return Ok(None);
        };
        let host = host.confining(tx.context.config.agents.confine);
        let Some(repository) = host.repository(project) else { return Ok(None) };
        let git = host.git().ok();
        // git allows no branch below another.
        let in_the_way = ["rev-parse", "--quiet", "--verify", "refs/heads/hallpass"];
        let is_taken =
            git.as_ref().is_some_and(|git| git.ask(repository, &in_the_way).is_ok_and(|found| !found.is_empty()));
        let (base, branch) = match base
            .map(|name| (name, git.as_ref().and_then(|git| find_base(git, repository, name))))
        {
            None => (Ok(None), Some("HEAD".into())),
            Some((_, Some((commit, branch)))) => (Ok(Some(commit)), branch),
            Some((name, None)) => {
                let next = "A worker's branch is there from the end of its first run until the user deletes it";
                (Err(Refusal::invalid(format!("That project has no branch, tag or commit {name:?}. {next}."))), None)
            }
        };
        Ok(Some(Self {
            prefix: if is_taken { "hallpass-" } else { "hallpass/" },
            base,
            behind_upstream: git.zip(branch).and_then(|(git, branch)| behind_upstream(&git, repository, &branch)),
        }))
    }

    pub(super) fn branch(&self, title: Option<&str>, thread: &ThreadId) -> String {
        let title = title.unwrap_or_default().to_lowercase();
        let words: Vec<&str> = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let (words, id) = (words.join("-"), thread.as_str());
        match text::clip(&words, MAX_TITLE_CHARS).trim_end_matches('-') {
            "" => format!("{}{id}", self.prefix),
            words => format!("{}{words}-{}", self.prefix, &id[id.len().saturating_sub(SUFFIX_CHARS)..]),
        }
    }
}

/// Has git write out the thread's work. The caller has checked that whoever asks may read the thread.
pub(crate) async fn export(service: &Service, thread: &Thread, what: Export) -> Result<File> {
    if thread.branch().is_none() {
        return Err(Refusal::invalid(
            "That thread works in its project's folder, so its changes cannot be told from others'. Only a thread that \
             was started in a workspace has a diff.",
        ));
    }
    let (reply, replied) = oneshot::channel();
    let request = ExportRequest { project: thread.project.clone(), thread: thread.id.clone(), what, reply };
    let requests = service.exports.requests.get().ok_or_else(Refusal::stopping)?;
    requests.send(request).await.map_err(|_| Refusal::stopping())?;
    replied.await.map_err(|_| Refusal::stopping())?
}

/// The thread's diff as it is now.
pub(crate) async fn diff(service: &Service, thread: &Thread) -> Result<Arc<str>> {
    let mut bytes = Vec::new();
    let read = export(service, thread, Export::Diff).await?.read_to_end(&mut bytes);
    read.map_err(|error| Refusal::conflict(format!("The diff could not be read: {error}. Try again.")))?;
    let note = "[hallpass] Bytes that are not UTF-8 are replaced, so do not apply this diff. A bundle is exact.";
    let replaced = |error: std::string::FromUtf8Error| format!("{note}\n{}", String::from_utf8_lossy(error.as_bytes()));
    Ok(String::from_utf8(bytes).unwrap_or_else(replaced).into())
}

/// The thread, if it exists and works in a workspace.
pub(crate) fn owner(tx: ReadTx, thread: &ThreadId) -> Result<Option<Thread>> {
    Ok(tx.db.thread(thread)?.filter(|thread| thread.branch().is_some()))
}

/// The thread's commits have had to go to another branch.
pub(crate) fn rename_branch(tx: &mut WriteTx, server: Server, thread: &ThreadId, branch: String) -> Result<()> {
    tx.with_thread(server, thread, |_, thread| {
        thread.set_branch(branch);
        Ok(())
    })
}

pub(in crate::service) fn schedule_settling(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    if thread.branch().is_some() {
        tx.db.put(&TO_SETTLE, &thread.id, &(thread.id.clone(), thread.project.clone()))?;
    }
    Ok(())
}

/// It stays due if the thread has been archived since the settling began.
pub(crate) fn mark_settled(tx: &mut WriteTx, thread: &ThreadId, was_archived: bool) -> Result<()> {
    if was_archived || owner(tx.read(), thread)?.is_some_and(|thread| !thread.archived) {
        tx.db.remove(&TO_SETTLE, thread)?;
    }
    Ok(())
}
