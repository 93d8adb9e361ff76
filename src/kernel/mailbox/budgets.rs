//! The bounds on work that a thread causes for itself: how much it may ask for, and how many started threads may be open.

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, WriteTx,
        context::threads,
        store::{Change, Table, tables::THREADS},
    },
    model::{GrantId, ProjectId, Started, Thread, ThreadId, Timestamp},
};

/// A thread may start threads or ask for results this many times the loop limit.
const LOOP_LIMIT_FACTOR: u32 = 10;
/// Threads with an open run that one grant, or one project for its own threads, may have started.
pub(crate) const MAX_OPEN: usize = 20;

/// The threads that have started one or asked for a result since the user last spoke to them.
static SPENT: Table<ThreadId, Spent> = Table::new("work_asked_for");
/// The started threads that have an open run, by whose limit they count against.
static OPEN: Table<(String, ThreadId), ()> = Table::new("started_threads_open");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spent {
    pub thread: ThreadId,
    pub count: u32,
    pub last_at: Timestamp,
}

/// A loop limit of 0 holds every message. It must not also refuse every task.
fn limit(tx: ReadTx) -> u32 {
    tx.context.settings.loop_limit.max(1).saturating_mul(LOOP_LIMIT_FACTOR)
}

/// Refuses a thread that may cause itself no more work. Gives how much it has caused.
pub(crate) fn check_allowance(tx: ReadTx, thread: &ThreadId) -> Result<u32> {
    let count = tx.db.get(&SPENT, thread)?.map_or(0, |spent| spent.count);
    if count < limit(tx) {
        return Ok(count);
    }
    let message = format!(
        "This thread has started threads or asked for results {count} times since the user last wrote to it, which is \
         the limit. Nothing was sent. Tell the user how the work stands and end your turn; they can continue this thread."
    );
    Err(Refusal::new(Code::LimitReached, message))
}

/// Counts a start, or a request for a result.
pub(in crate::kernel) fn spend(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    let count = check_allowance(tx.read(), thread)? + 1;
    if count == limit(tx.read()) {
        tx.db.announce(Change::Thread(thread.clone()));
    }
    Ok(tx.db.put(&SPENT, thread, &Spent { thread: thread.clone(), count, last_at: tx.now })?)
}

/// Undoes `spend`, for a call that certainly did not reach another environment.
pub(in crate::kernel) fn refund(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    let Some(spent) = tx.db.get(&SPENT, thread)? else { return Ok(()) };
    Ok(tx.db.put(&SPENT, thread, &Spent { count: spent.count.saturating_sub(1), ..spent })?)
}

pub(in crate::kernel) fn reset(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    tx.db.remove(&SPENT, thread)?;
    Ok(())
}

/// The threads that `check_allowance` refuses.
pub(crate) fn exhausted(tx: ReadTx) -> Result<Vec<Spent>> {
    let mut all = tx.db.all(&SPENT).into_vec()?;
    all.retain(|spent| spent.count >= limit(tx));
    Ok(all)
}

/// Whose limits a started thread counts against.
#[derive(Clone, Debug)]
pub(crate) struct Owners(Vec<String>);

impl Owners {
    /// For a thread that is started in `project` under `grant`, by one that is working on a task under `for_grant`.
    pub fn new(project: &ProjectId, grant: Option<&GrantId>, for_grant: Option<&GrantId>) -> Self {
        let own_project = grant.is_none().then(|| format!("project {project}"));
        let grants = grant.into_iter().chain(for_grant).map(|grant| format!("grant {grant}"));
        Self(own_project.into_iter().chain(grants).collect())
    }

    /// A thread that no agent started has none.
    pub fn of(thread: &Thread) -> Self {
        let owners = |it: &Started| Self::new(&thread.project, it.grant.as_ref(), it.for_grant.as_ref());
        thread.started.as_ref().map_or(Self(Vec::new()), owners)
    }

    /// Whether each of them may have one more open thread.
    pub fn have_room(&self, tx: ReadTx) -> Result<bool> {
        for owner in &self.0 {
            if tx.db.scan(&OPEN, owner).nth(MAX_OPEN - 1).transpose()?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Refuses a start if one of them has as many open threads as it may.
    pub fn check_room(&self, tx: ReadTx) -> Result<()> {
        if self.have_room(tx)? {
            return Ok(());
        }
        let message =
            format!("{MAX_OPEN} started threads are still at work. Wait for one with handoff_list, or cancel one.");
        Err(Refusal::new(Code::LimitReached, message))
    }

    /// Whether each of them may have one more thread at work, beside the `working` ones.
    pub fn may_add_to(&self, working: &[Self]) -> bool {
        self.0.iter().all(|owner| working.iter().filter(|other| other.0.contains(owner)).count() < MAX_OPEN)
    }
}

/// Keeps the count of open threads up to date.
pub(in crate::kernel) fn thread_changed(tx: &mut WriteTx, thread: &Thread) -> Result<()> {
    set_open(tx, thread, !thread.is_idle())
}

fn set_open(tx: &mut WriteTx, thread: &Thread, is_open: bool) -> Result<()> {
    for owner in Owners::of(thread).0 {
        let key = (owner, thread.id.clone());
        if is_open {
            tx.db.put(&OPEN, &key, &())?;
        } else {
            tx.db.remove(&OPEN, &key)?;
        }
    }
    Ok(())
}

/// Counts the threads that were started under `old` against the grant that renews it. The idle ones move too, or each
/// renewal would add room for twenty.
pub(in crate::kernel) fn move_to_grant(tx: &mut WriteTx, old: &GrantId, new: &GrantId) -> Result<()> {
    for mut thread in tx.db.all(&THREADS).into_vec()? {
        let before = thread.clone();
        let grants = thread.started.iter_mut().flat_map(|it| [&mut it.grant, &mut it.for_grant]).flatten();
        grants.filter(|grant| *grant == old).for_each(|grant| *grant = new.clone());
        if thread != before {
            set_open(tx, &before, false)?;
            threads::store(tx, &thread)?;
        }
    }
    Ok(())
}
