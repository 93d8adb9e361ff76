//! Commands that the user has allowed in a project: for good, or for the rest of one run.

use std::{collections::BTreeSet, ops::Bound};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::shell::simple_commands;
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::{
            digest,
            page::{Page, Paging},
        },
        store::{Change, Table},
    },
    model::{ProjectId, Thread, ThreadId, Timestamp, random_suffix, string_enum},
};

/// By project and [`AllowedCommand::digest`].
static ALLOWED: Table<(ProjectId, String), AllowedCommand> = Table::outside_kernel("allowed_commands");

const MAX_ALLOWED_EACH: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AllowedCommand {
    pub id: String,
    pub project_id: ProjectId,
    #[serde(default)]
    pub covers: Covers,
    /// The command, or the prefix. Empty for a run.
    pub command: String,
    /// For a run: its thread.
    pub thread_id: Option<ThreadId>,
    pub created_at: Timestamp,
}

string_enum! {
    #[derive(Default)]
    pub(crate) enum Covers {
        /// This command and no other.
        #[default]
        Exact = "exact",
        /// Each simple command that begins with these words.
        Prefix = "prefix",
        /// Every command, until the thread's active run ends.
        Run = "run",
    }
}

/// What the user allows beside the command at hand.
#[derive(Clone, Debug)]
pub(crate) enum Also {
    Exact,
    Prefix(String),
    Run,
}

fn digest_of_run(thread: &ThreadId) -> String {
    format!("run.{thread}")
}

impl AllowedCommand {
    fn digest(&self) -> String {
        match (&self.thread_id, self.covers) {
            (Some(thread), _) => digest_of_run(thread),
            (None, Covers::Prefix) => format!("prefix.{}", digest(&self.command)),
            (None, _) => digest(&self.command),
        }
    }

    pub fn describe(&self) -> String {
        match (&self.thread_id, self.covers) {
            (Some(thread), _) => format!("(every command, until the run of {thread} ends)"),
            (None, Covers::Prefix) => format!("{} …", self.command),
            (None, _) => self.command.clone(),
        }
    }
}

/// The words of a prefix. One that began with a variable's value would cover any program.
fn prefix_words(prefix: &str) -> Option<Vec<String>> {
    let [words] = simple_commands(prefix)?.try_into().ok()?;
    Some::<Vec<String>>(words).filter(|words| !words[0].contains('='))
}

fn checked_prefix(prefix: &str, command: Option<&str>) -> Result<String> {
    let (words, commands) = (prefix_words(prefix), command.and_then(simple_commands).unwrap_or_default());
    if words.is_some_and(|words| commands.iter().any(|command| command.starts_with(&words))) {
        return Ok(prefix.trim().into());
    }
    Err(Refusal::invalid(
        "prefix must be the first words of this command, or of one in its list, such as `npm test`. A command with a \
         variable, a substitution or a redirection has none; allow this one once",
    ))
}

pub(crate) fn forget_project(tx: &mut WriteTx, project: &ProjectId) -> Result<()> {
    tx.db.scan(&ALLOWED, project).into_vec()?.iter().try_for_each(|allowed| forget(tx, &By::User, allowed))
}

/// The thread's run has ended.
pub(crate) fn forget_run(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    let Some(thread) = tx.db.thread(thread)? else { return Ok(()) };
    let allowed = tx.db.get(&ALLOWED, &(thread.project, digest_of_run(&thread.id)))?;
    allowed.map_or(Ok(()), |allowed| forget(tx, &By::Server, &allowed))
}

fn forget(tx: &mut WriteTx, by: &By, allowed: &AllowedCommand) -> Result<()> {
    tx.db.remove(&ALLOWED, &(allowed.project_id.clone(), allowed.digest()))?;
    let fact = Fact::CommandForgotten { allowed_command_id: &allowed.id, project_id: &allowed.project_id };
    record_command(tx, by, fact, allowed)
}

/// `command` is the one that `thread` asks about, if that runs in the project's folder.
pub(super) fn add(tx: &mut WriteTx, thread: &Thread, command: Option<&str>, also: &Also) -> Result<()> {
    let elsewhere = "only a command that runs in the project's folder can always be allowed; allow this one once";
    let (covers, command) = match also {
        Also::Exact => (Covers::Exact, command.ok_or_else(|| Refusal::invalid(elsewhere))?.into()),
        Also::Prefix(prefix) => (Covers::Prefix, checked_prefix(prefix, command)?),
        Also::Run => (Covers::Run, String::new()),
    };
    let project = &thread.project;
    let allowed = AllowedCommand {
        id: format!("cmd_{}", random_suffix()),
        project_id: project.clone(),
        covers,
        command,
        thread_id: (covers == Covers::Run).then(|| thread.id.clone()),
        created_at: tx.now(),
    };
    let key = (project.clone(), allowed.digest());
    if tx.db.has(&ALLOWED, &key)? {
        return Ok(());
    }
    if tx.db.scan(&ALLOWED, project).count() >= MAX_ALLOWED_EACH {
        return Err(Refusal::conflict(format!(
            "a project has at most {MAX_ALLOWED_EACH} allowed commands; forget one first"
        )));
    }
    tx.db.put(&ALLOWED, &key, &allowed)?;
    let fact = Fact::CommandAllowed { allowed_command_id: &allowed.id, project_id: project, covers: covers.as_str() };
    record_command(tx, &By::User, fact, &allowed)
}

fn record_command(tx: &mut WriteTx, by: &By, fact: Fact, allowed: &AllowedCommand) -> Result<()> {
    tx.db.announce(Change::Projects);
    Event::new(by, fact).record_about(tx, &allowed.command)
}

/// By project.
pub(crate) fn all(tx: ReadTx<'_>) -> impl Iterator<Item = Result<AllowedCommand>> {
    tx.db.all(&ALLOWED).map(|row| Ok(row?))
}

pub(crate) fn in_project(tx: ReadTx, project: &ProjectId) -> Result<Vec<String>> {
    tx.db.scan(&ALLOWED, project).map(|row| Ok(row?.describe())).collect()
}

/// The ids of what allows the thread a command, or none. A list takes a prefix for each of its commands.
pub(super) fn covering(tx: ReadTx, thread: &Thread, command: Option<&str>) -> Result<Vec<String>> {
    for digest in command.map(digest).into_iter().chain([digest_of_run(&thread.id)]) {
        if let Some(allowed) = tx.db.get(&ALLOWED, &(thread.project.clone(), digest))? {
            return Ok(vec![allowed.id]);
        }
    }
    let all = tx.db.scan(&ALLOWED, &thread.project).into_vec()?.into_iter().filter(|it| it.covers == Covers::Prefix);
    let prefixes = Vec::from_iter(all.filter_map(|it| Some((prefix_words(&it.command)?, it.id))));
    let cover = |words: Vec<String>| Some(prefixes.iter().find(|(prefix, _)| words.starts_with(prefix))?.1.clone());
    let ids: Option<BTreeSet<_>> = command.and_then(simple_commands).into_iter().flatten().map(cover).collect();
    Ok(ids.into_iter().flatten().collect())
}

impl Service {
    /// By project.
    pub fn allowed_commands(&self, paging: &Paging) -> Result<Page<AllowedCommand>> {
        let after = paging.after::<String>()?.and_then(|cursor| {
            let (project, digest) = cursor.split_once('/')?;
            Some((project.parse().ok()?, digest.to_owned()))
        });
        self.read(|tx| {
            let rows =
                tx.db.range(&ALLOWED, after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            paging.collect(rows, |allowed| format!("{}/{}", allowed.project_id, allowed.digest()), Ok)
        })
    }
}

impl User {
    /// Has the command ask again.
    pub async fn forget_command(&self, id: String) -> Result<()> {
        self.write(move |tx| {
            let found = tx.db.all(&ALLOWED).find(|row| !row.as_ref().is_ok_and(|allowed| allowed.id != id.trim()));
            let missing =
                || Refusal::new(Code::NotFound, "no allowed command has that id; see `hallpass approval commands`");
            let allowed = found.transpose()?.ok_or_else(missing)?;
            forget(tx, &By::User, &allowed)
        })
        .await
    }
}
