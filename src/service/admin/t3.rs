//! Mirroring T3 Code: its projects and threads are created, changed, archived and deleted here as they are there.
//! Ids that are plain strings are T3's.

use std::collections::HashSet;

use secrecy::SecretString;

use super::{projects, threads::remove};
use crate::{
    agents::BuiltIn,
    kernel::{
        ReadTx, Refusal, Result, Service, User, WriteTx,
        admin::lifecycle,
        audit::{By, Event, Fact},
        context::{
            input::MAX_NAME_CHARS,
            projects::is_confined,
            threads::{self, OpenThread},
        },
        identity::credentials,
        mailbox::runs,
    },
    model::{Ending, Host, Project, ProjectId, RunStatus, Thread, ThreadId, ThreadModes, t3, text},
    service::hosts::{
        prompt, registry,
        t3::{
            CourierTask,
            rows::{self, Mirrored, WRAPPED, WrapperStart, find_project, find_thread},
            starting, turns,
        },
    },
};

/// A thread as T3 has just given it.
pub(crate) struct Observation {
    pub thread: t3::Thread,
    pub fingerprint: Option<String>,
    /// Whether T3's settings were read just before, which a delivery needs.
    pub may_deliver: bool,
}

/// The credential of an agent that the wrapper is starting.
pub(crate) struct AgentCredential {
    pub thread: Thread,
    pub token: SecretString,
    pub confined: bool,
}

fn name(title: &str) -> String {
    let words = text::single_spaced(title);
    if words.is_empty() { "Untitled".into() } else { text::clip(&words, MAX_NAME_CHARS).into() }
}

fn all(tx: ReadTx) -> Result<Vec<(Mirrored, Thread)>> {
    let rows = tx.db.all(&rows::THREADS).into_vec()?.into_iter();
    rows.map(|row| threads::find(tx, &row.thread).map(|thread| (row, thread))).collect()
}

/// The ids and names of the projects that are not T3's, folded.
fn own_names(tx: ReadTx) -> Result<HashSet<String>> {
    let mirrored: HashSet<ProjectId> = tx.db.all(&rows::PROJECTS).into_vec()?.into_iter().map(|(_, id)| id).collect();
    let own = tx.db.projects().into_vec()?.into_iter().filter(|project| !mirrored.contains(&project.id));
    Ok(own.flat_map(|project| [text::fold(project.id.as_str()), text::fold(&project.name)]).collect())
}

/// The project to save for `seen`, if it is new or has changed. A project that hallpass already has is never taken over,
/// since its grants would then reach T3's threads. Nor is its name, since a command could then mean either.
fn mirror_project(tx: &mut WriteTx, seen: t3::Project, taken: &HashSet<String>) -> Result<Option<Project>> {
    const SUFFIX: &str = "-t3";
    let (mut name, path) = (name(&seen.title), Some(seen.folder));
    if taken.contains(&text::fold(&name)) {
        name = format!("{}{SUFFIX}", text::clip(&name, MAX_NAME_CHARS - SUFFIX.len()));
    }
    if let Some(project) = find_project(tx.read(), &seen.id)? {
        let has_changed = (&project.name, &project.path) != (&name, &path);
        return Ok(has_changed.then_some(Project { name, path, ..project }));
    }
    let id = match seen.id.parse::<ProjectId>() {
        Ok(id) if !tx.db.has_project(&id)? && !tx.db.was_project_deleted(&id)? => id,
        _ => ProjectId::generate(),
    };
    tx.db.put(&rows::PROJECTS, &seen.id, &(seen.id.clone(), id.clone()))?;
    let agents = BuiltIn::all_under_t3().map(|(agent, _)| agent.to_string()).collect();
    Ok(Some(Project {
        id,
        name,
        path,
        sandbox: Default::default(),
        agents,
        models: Vec::new(),
        setup: None,
        created_at: tx.now(),
    }))
}

fn create_thread(tx: &mut WriteTx, user: &User, seen: &t3::Thread) -> Result<(Mirrored, Thread)> {
    let project =
        find_project(tx.read(), &seen.project)?.ok_or_else(|| Refusal::conflict("T3 Code lists no project for it"))?;
    let id = match seen.id.parse::<ThreadId>() {
        Ok(id) if !tx.db.has_thread(&id)? && !tx.db.was_thread_deleted(&id)? => id,
        _ => ThreadId::generate(),
    };
    let mut row = Mirrored::new(seen.id.clone(), id.clone());
    note_agents(tx.read(), &mut row, seen, true)?;
    let thread = Thread::new(id, project.id, name(&seen.title), seen.modes, row.host(tx.read())?, tx.now());
    tx.db.put(&rows::THREADS, &seen.id, &row)?;
    Ok((row, lifecycle::create(tx, user, thread, &By::T3)?))
}

/// T3 lists a process a moment before the wrapper reports it, so one that appears in a turn is judged when the turn ends.
fn note_agents(tx: ReadTx, row: &mut Mirrored, seen: &t3::Thread, is_new: bool) -> Result<()> {
    row.agents.clone_from(&seen.agents);
    let unreported = match seen.process {
        Some(process) if !is_reported(tx, row, process)? => Some(process.opened_at),
        _ => None,
    };
    if is_new || seen.is_idle() || unreported.is_none() {
        row.unreported_process = unreported;
    }
    Ok(())
}

/// Whether the wrapper has taken a token from the process. For a shared one, any thread's counts.
fn is_reported(tx: ReadTx, row: &Mirrored, process: t3::Process) -> Result<bool> {
    let reports =
        |it: &Mirrored| it.agents == row.agents && it.wrapper_start.is_some_and(|start| start.at >= process.opened_at);
    Ok(reports(row) || process.is_shared && tx.db.all(&rows::THREADS).into_vec()?.iter().any(reports))
}

fn mirror_thread(tx: &mut WriteTx, user: &User, observation: Observation) -> Result<Option<CourierTask>> {
    let Observation { thread: seen, fingerprint, may_deliver } = observation;
    let before = match find_thread(tx.read(), &seen.id)? {
        Some(found) => found,
        None => create_thread(tx, user, &seen)?,
    };
    let (known, Thread { id, .. }) = before;
    let mut row = known.clone();
    row.fingerprint = fingerprint.or(row.fingerprint);
    row.to_create = None;
    // A save wakes the courier, which would read the thread again.
    let task = tx.with_thread_if_changed(user.server(), &id, |tx, thread| {
        note_agents(tx.read(), &mut row, &seen, thread.archived)?;
        let changes_authority = thread.archived || thread.modes != ThreadModes::new(seen.modes);
        thread.edit(user).title = name(&seen.title);
        thread.edit(user).modes = ThreadModes::new(seen.modes);
        thread.edit(user).archived = false;
        thread.edit(user).host = row.host(tx.read())?;
        if changes_authority {
            lifecycle::record(tx, &By::T3, Fact::ThreadChanged, thread)?;
        }
        turns::sync(tx, user, thread, &mut row, &seen, may_deliver)
    })?;
    if row != known {
        tx.db.put(&rows::THREADS, &seen.id, &row)?;
    }
    Ok(task)
}

fn archive(tx: &mut WriteTx, thread: &mut OpenThread, why: &str) -> Result<()> {
    registry::archive(tx, thread, &By::T3, why)?;
    lifecycle::record(tx, &By::T3, Fact::ThreadChanged, thread)
}

impl Service {
    pub fn has_t3_project(&self, id: &str) -> Result<bool> {
        self.read(|tx| Ok(find_project(tx, id)?.is_some()))
    }

    /// Of every thread that T3 has been seen to have, archived ones too.
    pub fn t3_thread_ids(&self) -> Result<Vec<String>> {
        let rows = self.read(|tx| Ok(tx.db.all(&rows::THREADS).into_vec()?))?;
        Ok(rows.into_iter().filter(|row| row.to_create.is_none()).map(|row| row.t3_id).collect())
    }

    /// The mirrored threads that are not archived.
    pub fn open_t3_threads(&self) -> Result<Vec<Thread>> {
        self.read(|tx| Ok(all(tx)?.into_iter().map(|(_, thread)| thread).filter(|thread| !thread.archived).collect()))
    }

    /// Whether a thread that T3 lists with this fingerprint must be read. One with a run under way is read again with
    /// each `whole_list`, since a T3 that was killed may list its turn as it was.
    pub fn t3_thread_is_stale(&self, id: &str, fingerprint: &str, whole_list: bool) -> Result<bool> {
        let is_current =
            |row: Mirrored| row.fingerprint.as_deref() == Some(fingerprint) && !(whole_list && row.followed.is_some());
        self.read(|tx| Ok(!tx.db.get(&rows::THREADS, &id.into())?.is_some_and(is_current)))
    }

    pub fn t3_thread_has_delivery(&self, id: &str) -> Result<bool> {
        self.read(|tx| find_thread(tx, id)?.map_or(Ok(false), |(row, thread)| turns::has_delivery(tx, &thread, &row)))
    }

    /// The threads in which the courier has something to do, out of `only` or out of all.
    pub fn t3_threads_for_courier(&self, only: Option<&ThreadId>) -> Result<Vec<String>> {
        self.read(|tx| {
            let candidates = match only.map(|id| tx.db.thread(id)).transpose()? {
                None => all(tx)?,
                Some(Some(Thread { host: Host::T3(host), .. })) => Vec::from_iter(find_thread(tx, &host.id)?),
                Some(_) => Vec::new(),
            };
            let mut due = Vec::new();
            for (row, thread) in candidates {
                // T3 may never begin a turn that it has taken, and says nothing of that.
                let may_be_lost = only.is_none() && thread.status() == Some(RunStatus::Starting);
                let is_missing = row.to_create.is_some() && !thread.archived;
                if may_be_lost
                    || is_missing
                    || turns::has_interrupt(&thread, &row)
                    || turns::has_delivery(tx, &thread, &row)?
                {
                    due.push(row.t3_id);
                }
            }
            Ok(due)
        })
    }

    pub fn t3_thread_to_create(&self, id: &str) -> Result<Option<t3::NewThread>> {
        self.read(|tx| find_thread(tx, id)?.map_or(Ok(None), |(row, thread)| starting::to_create(tx, &thread, &row)))
    }
}

impl User {
    pub async fn record_t3_connection(&self, version: Option<String>) -> Result<()> {
        self.write(move |tx| {
            let Some(version) = version else {
                tx.db.remove(&WRAPPED, &())?;
                return Event::new(&By::User, Fact::T3Disconnected).record(tx);
            };
            Event::new(&By::User, Fact::T3Connected { version: &version }).record(tx)
        })
        .await
    }

    pub async fn set_wrapped_t3_agents(&self, agents: Vec<String>) -> Result<()> {
        self.change(move |tx, user| {
            tx.db.put(&WRAPPED, &(), &agents)?;
            for (row, thread) in all(tx.read())? {
                tx.with_thread_if_changed(user.server(), &thread.id, |tx, thread| {
                    thread.edit(user).host = row.host(tx.read())?;
                    Ok(())
                })?;
            }
            Ok(())
        })
        .await
    }

    pub async fn mirror_t3_projects(&self, seen: Vec<t3::Project>) -> Result<()> {
        self.change(move |tx, user| {
            let taken = own_names(tx.read())?;
            let changed = seen.into_iter().filter_map(|project| mirror_project(tx, project, &taken).transpose());
            let changed = changed.collect::<Result<Vec<_>>>()?;
            projects::save_all(tx, user, &By::T3, &changed)
        })
        .await
    }

    /// Deletes the mirrored projects that are not in `seen`, unless they still have threads.
    pub async fn remove_t3_projects_except(&self, seen: Vec<t3::Project>) -> Result<()> {
        self.change(move |tx, user| {
            let (seen, mut gone) = (HashSet::<_>::from_iter(seen.into_iter().map(|it| it.id)), Vec::new());
            for (t3_id, id) in tx.db.all(&rows::PROJECTS).into_vec()? {
                if !seen.contains(&t3_id) && tx.db.thread_ids_in(&id).first()?.is_none() {
                    tx.db.remove(&rows::PROJECTS, &t3_id)?;
                    if tx.db.has_project(&id)? {
                        gone.push(id);
                    }
                }
            }
            projects::remove_all(tx, user, &By::T3, &gone)
        })
        .await
    }

    pub async fn mirror_t3_thread(&self, observation: Observation) -> Result<Option<CourierTask>> {
        let id = observation.thread.id.clone();
        let mut task = self.change(move |tx, user| mirror_thread(tx, user, observation)).await?;
        if let Some(CourierTask::Deliver { text, .. }) = &mut task {
            *text += &self.read(|tx| {
                let Some((_, thread)) = find_thread(tx, &id)? else { return Ok(String::new()) };
                runs::active(tx, &thread)?
                    .map_or(Ok(String::new()), |run| prompt::give_extras(tx, &thread, &run.message))
            })?;
        }
        Ok(task)
    }

    /// Fails the run whose `message` T3 has refused.
    pub async fn fail_t3_delivery(&self, id: String, message: String, why: String) -> Result<()> {
        self.change(move |tx, user| {
            let Some((Mirrored { followed: Some(followed), .. }, thread)) = find_thread(tx.read(), &id)? else {
                return Ok(());
            };
            if followed.prompt == message {
                runs::while_active(tx, user.server(), &thread.id, &followed.run, |tx, thread, _| {
                    runs::end_active(tx, thread, Ending::Failed, Some(&why))
                })?;
            }
            Ok(())
        })
        .await
    }

    /// Fails the task of a started thread that T3 cannot make, and archives the thread.
    pub async fn fail_t3_creation(&self, id: String, why: String) -> Result<()> {
        self.change(move |tx, user| {
            let Some((_, thread)) = find_thread(tx.read(), &id)? else { return Ok(()) };
            tx.with_thread(user.server(), &thread.id, |tx, thread| {
                runs::start_next(tx, thread)?;
                runs::end_active(tx, thread, Ending::Failed, Some(&why))?;
                archive(tx, thread, &why)
            })
        })
        .await
    }

    pub async fn archive_t3_threads(&self, ids: Vec<String>, why: &'static str) -> Result<()> {
        self.change(move |tx, user| {
            for id in ids {
                let Some((row, thread)) = find_thread(tx.read(), &id)?.filter(|(_, it)| !it.archived) else { continue };
                tx.with_thread(user.server(), &thread.id, |tx, thread| archive(tx, thread, why))?;
                tx.db.put(
                    &rows::THREADS,
                    &id,
                    &Mirrored { fingerprint: None, followed: None, wrapper_start: None, ..row },
                )?;
            }
            Ok(())
        })
        .await
    }

    /// Their rows are freed later, by maintenance.
    pub async fn delete_t3_threads(&self, ids: Vec<String>) -> Result<()> {
        self.change(move |tx, user| {
            for id in ids {
                if let Some((_, thread)) = find_thread(tx.read(), &id)? {
                    remove(tx, user, thread, &By::T3, "the thread was deleted in T3 Code")?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Replaces the thread's token with one for the agent that the wrapper is starting.
    pub async fn start_t3_agent(&self, id: String) -> Result<AgentCredential> {
        self.change(move |tx, user| {
            let unknown = || Refusal::conflict("its thread is not mirrored; `hallpass t3 status` says why");
            let (mut row, thread) = find_thread(tx.read(), &id)?.filter(|(_, it)| !it.archived).ok_or_else(unknown)?;
            let confined = is_confined(tx.read(), &thread.project)?;
            (row.wrapper_start, row.unreported_process) = (Some(WrapperStart { at: tx.now(), confined }), None);
            tx.db.put(&rows::THREADS, &id, &row)?;
            tx.with_thread(user.server(), &thread.id, |tx, thread| {
                thread.edit(user).host = row.host(tx.read())?;
                let token = credentials::replace_thread_token(tx, user, thread)?;
                Ok(AgentCredential { thread: thread.clone(), token, confined })
            })
        })
        .await
    }

    pub async fn withdraw_t3_tokens(&self) -> Result<()> {
        self.change(|tx, user| {
            for (_, thread) in all(tx.read())?.into_iter().filter(|(_, thread)| thread.credential.is_some()) {
                tx.with_thread(user.server(), &thread.id, credentials::end_thread_token)?;
            }
            Ok(())
        })
        .await
    }
}
