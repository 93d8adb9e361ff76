//! A thread's life: it is created or started, archived, deleted and purged.

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Server, User, WriteTx,
        access::{Permit, StartThread},
        audit::{self, By, Event, Fact, ThreadDetail},
        context::{
            CHUNK, DomainEvent, questions,
            threads::{self, OpenThread},
        },
        dispatch, grants,
        identity::credentials,
        mailbox::{
            activity::ACTIVITY,
            budgets::{self, Owners},
            files, handoffs, runs, undelivered,
        },
        store::{
            Change, Table,
            tables::{
                ATTACHMENTS, DELETED_THREADS, ENDED_REACH, ITEMS, REACH, RUNS, SENT, TEXTS, THREADS, THREADS_BY_PROJECT,
            },
        },
    },
    model::{Ending, Host, Started, Thread, ThreadId},
};

/// Deleted threads whose rows are not all gone yet.
static PURGES: Table<ThreadId, ThreadId> = Table::new("purges");

pub(crate) fn create(tx: &mut WriteTx, _: &User, thread: Thread, by: &By) -> Result<Thread> {
    insert(tx, thread, by)
}

/// Makes the thread that the permit is for. Its id, its project and its modes are the permit's.
pub(crate) fn start<'tx>(
    tx: &mut WriteTx<'tx>,
    permit: &Permit<'tx, StartThread>,
    title: String,
    host: Host,
    model: Option<String>,
    branch: Option<String>,
    base: Option<String>,
) -> Result<Thread> {
    let started = Started {
        by: permit.by.clone(),
        grant: permit.grant_id().cloned(),
        for_grant: permit.for_grant.clone(),
        branch,
        base,
    };
    let id = permit.first_message.to.thread.clone();
    let thread = Thread::new(id, permit.project.clone(), title, permit.modes, host, tx.now);
    let thread = Thread { started: Some(started), model, ..thread };
    Owners::of(&thread).check_room(tx.read())?;
    insert(tx, thread, &By::Thread(permit.by.clone()))
}

fn insert(tx: &mut WriteTx, mut thread: Thread, by: &By) -> Result<Thread> {
    let id = thread.id.clone();
    if tx.db.has(&THREADS, &id)? || tx.db.has(&DELETED_THREADS, &id)? {
        return Err(Refusal::conflict(format!("the thread id {id} is taken, or once was; choose another")));
    }
    record_row(tx, by, Fact::ThreadCreated, &thread)?;
    thread.created_seq = audit::length(tx.read())?;
    tx.db.put(&THREADS_BY_PROJECT, &(thread.project.clone(), id.clone()), &id)?;
    threads::store(tx, &thread)?;
    Ok(thread)
}

/// Revokes the thread's grants, interrupts its run and cancels its queue.
pub(crate) fn archive(tx: &mut WriteTx, thread: &mut OpenThread, by: &By, why: &str) -> Result<()> {
    thread.row.archived = true;
    tx.emit(DomainEvent::ThreadArchived(thread.id.clone()));
    budgets::reset(tx, &thread.id)?;
    for grant in grants::live_grants(tx.read(), &thread.id)? {
        grants::revoke(tx, grant, by, why)?;
    }
    runs::end_active(tx, thread, Ending::Interrupted, Some(why))?;
    runs::cancel_all(tx, thread).map(drop)
}

/// Logs a change to what decides the thread's authority, and has open calls authorized again.
pub(crate) fn record<'a>(
    tx: &mut WriteTx,
    by: &By,
    fact: fn(ThreadDetail<'a>) -> Fact<'a>,
    thread: &'a OpenThread,
) -> Result<()> {
    tx.db.announce(Change::Authority);
    record_row(tx, by, fact, thread)
}

fn record_row<'a>(tx: &mut WriteTx, by: &By, fact: fn(ThreadDetail<'a>) -> Fact<'a>, thread: &'a Thread) -> Result<()> {
    Event::new(by, fact(thread.into())).thread(tx.context.address(&thread.id)).record(tx)
}

/// Ends the thread's right to read `other`.
pub(crate) fn detach(tx: &mut WriteTx, thread: &OpenThread, _: &User, other: ThreadId) -> Result<()> {
    if tx.db.purge(&ATTACHMENTS, &(thread.id.clone(), other.clone()), usize::MAX)? == 0 {
        return Err(Refusal::new(Code::NotFound, format!("{other} is not attached to {}", thread.id)));
    }
    tx.db.announce(Change::Authority);
    Event::new(&By::User, Fact::Detached { attached_thread_ids: &[other] })
        .thread(tx.context.address(&thread.id))
        .record(tx)
}

/// Archives a thread and deletes it. `purge` frees its rows afterwards.
pub(crate) fn remove(tx: &mut WriteTx, _: &User, id: &ThreadId, by: &By, why: &str) -> Result<()> {
    let thread = threads::update(tx, id, |tx, thread| {
        archive(tx, thread, by, why)?;
        credentials::end_thread_token(tx, thread)?;
        Ok(thread.row.clone())
    })?;
    // Those who asked for a result hear of the end while the thread can still be waited on.
    dispatch::run(tx)?;
    undelivered::forget_worker(tx, id)?;
    tx.db.remove(&THREADS, id)?;
    threads::forget_names(tx, &thread)?;
    tx.db.remove(&THREADS_BY_PROJECT, &(thread.project.clone(), id.clone()))?;
    tx.db.put(&DELETED_THREADS, id, &())?;
    tx.db.put(&PURGES, id, id)?;
    handoffs::keep_worker(tx, &thread)?;
    tx.db.announce(Change::Authority);
    record_row(tx, by, Fact::ThreadDeleted, &thread)
}

/// The deleted thread whose rows `purge` drops next.
pub(crate) fn next_to_purge(tx: ReadTx) -> Result<Option<ThreadId>> {
    Ok(tx.db.all(&PURGES).first()?)
}

/// Drops some rows of that thread. Once none is left, the next thread has its turn.
pub(crate) fn purge(tx: &mut WriteTx, _: Server) -> Result<()> {
    let Some(id) = next_to_purge(tx.read())? else { return Ok(()) };
    handoffs::keep_work(tx, &id)?;
    let dropped = tx.db.purge(&TEXTS, &id, CHUNK)?
        + tx.db.purge(&ITEMS, &id, CHUNK)?
        + tx.db.purge(&RUNS, &id, CHUNK)?
        + tx.db.purge(&ACTIVITY, &id, CHUNK)?
        + tx.db.purge(&questions::QUESTIONS, &id, CHUNK)?
        + tx.db.purge(&questions::BY_RUN, &id, CHUNK)?
        + handoffs::purge(tx, &id)?
        + files::purge(tx, &id)?
        + tx.db.purge(&SENT, &id, CHUNK)?
        + tx.db.purge(&ATTACHMENTS, &id, CHUNK)?
        + tx.db.purge(&REACH, &id, CHUNK)?
        + tx.db.purge(&ENDED_REACH, &id, CHUNK)?;
    if dropped < CHUNK {
        tx.db.remove(&PURGES, &id)?;
    }
    Ok(())
}
