//! Brings a database of an earlier format up to today's, in one transaction.
//!
//! | format | what changed |
//! |---|---|
//! | 2 | An index of hand-offs, other new tables, and new fields with defaults. The rows of small commits waited in a journal. |
//! | 3 | No journal. A thread's modes are one field. A run keeps all its holds. Withheld results are in one table. |
//! | 4 | Indexes of threads by name, and of hand-offs by status. |
//!
//! A step declares the tables that it reads with the types that they had then, under their stored names.

use std::{ops::Bound, path::Path};

use redb::{Database, ReadTransaction, ReadableTable, TableError, Value, WriteTransaction};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{
    Error, OpenError, Read, Table, Write,
    batch::{self, Batch},
    table::{Definition, Handle},
    tables::{self, FORMAT, GRANTS, Holder, RUNS, THREADS},
};
use crate::model::{
    Address, Body, EnvironmentId, GrantId, HeldReason, Modes, Run, RunId, RunState, RunStatus, RuntimeMode, ThreadId,
    ThreadModes, Timestamp,
};

/// Raise this, and add a step, when an older program would misread the file or miss a restriction in it.
pub(super) const CURRENT: u32 = 4;

type Step = fn(&mut dyn Write) -> Result<(), Error>;

/// Each step, in order, with the format that it leads to. It runs on a database whose format is below that.
const STEPS: &[(u32, Step)] = &[
    (3, merge_modes),
    (3, index_handoffs),
    (3, index_stuck_threads),
    (3, restore_steered_holds),
    (3, merge_withheld_results),
    (3, date_grant_edits),
    (4, index_thread_names),
    (4, index_handoff_statuses),
];

/// The database's format, unless it is too new for this program.
pub(super) fn format(path: &Path, db: &dyn Read) -> Result<u32, OpenError> {
    match db.need(&FORMAT, &()).map_err(OpenError::database(path))? {
        found @ ..=CURRENT => Ok(found),
        found => Err(OpenError::Newer { path: path.into(), found, supported: CURRENT }),
    }
}

/// Migrates the database at `path`, and commits only if `accept` takes the outcome. A refused folder keeps its format.
pub(super) fn upgrade<T>(
    path: &Path,
    database: &Database,
    accept: impl FnOnce(&dyn Read) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    let transaction = batch::begin(database).map_err(OpenError::database(path))?;
    let found = format(path, &Batch::new(&transaction))?;
    if found < CURRENT {
        migrate(&transaction, found).map_err(OpenError::database(path))?;
    }
    let accepted = accept(&Batch::new(&transaction))?;
    if found < CURRENT {
        transaction.commit().map_err(OpenError::database(path))?;
    }
    Ok(accepted)
}

fn migrate(transaction: &WriteTransaction, found: u32) -> Result<(), Error> {
    replay_journal(transaction).map_err(Error::database)?;
    let tx: &mut dyn Write = &mut Batch::new(transaction);
    for (format, step) in STEPS {
        if found < *format {
            step(tx)?;
        }
    }
    tx.put(&FORMAT, &(), &CURRENT)
}

/// Format 2 left rows here when its server crashed. It has one entry for each commit, in order.
pub(super) const JOURNAL: Definition = Definition::new("journal");

/// Each row's table, key and value, as redb encodes them. A row without a value was removed.
pub(super) type JournalEntry<'a> = Vec<(&'a str, &'a [u8], Option<&'a [u8]>)>;

/// Whether some tables lack their newest rows until the database is migrated.
pub(super) fn has_journal(transaction: &ReadTransaction) -> Result<bool, Error> {
    match transaction.open_table(JOURNAL) {
        Ok(_) => Ok(true),
        Err(TableError::TableDoesNotExist(_)) => Ok(false),
        Err(error) => Err(Error::database(error)),
    }
}

/// Moves the journal's rows to their own tables, and deletes it.
fn replay_journal(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    let journal = transaction.open_table(JOURNAL)?;
    for entry in journal.iter()? {
        let (_, rows) = entry?;
        for (name, key, value) in JournalEntry::from_bytes(rows.value()) {
            let mut table = transaction.open_table(Definition::new(name))?;
            match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
        }
    }
    transaction.delete_table(journal)?;
    Ok(())
}

/// Removes every row of a table that is no longer used.
fn clear(tx: &mut dyn Write, table: &'static Handle) -> Result<(), Error> {
    let mut keys = Vec::new();
    for row in tx.raw_range(table, &(Bound::Unbounded, Bound::Unbounded))?.into_iter().flatten() {
        keys.push(row.map_err(Error::database)?.0.value().to_vec());
    }
    keys.into_iter().try_for_each(|key| tx.raw_set(table, key, None).map(drop))
}

fn field<T: serde::de::DeserializeOwned>(row: &Json, name: &str, table: &'static str) -> Result<T, Error> {
    T::deserialize(&row[name]).map_err(|_| Error::Damaged(table))
}

/// A thread's modes were in two fields, and the mode that a limit had lowered was in a table of its own.
fn merge_modes(tx: &mut dyn Write) -> Result<(), Error> {
    static OLD_THREADS: Table<ThreadId, Json> = Table::new("threads");
    static LOWERED: Table<ThreadId, RuntimeMode> = Table::new("lowered_by_limit");
    for mut row in tx.all(&OLD_THREADS).into_vec()? {
        let id: ThreadId = field(&row, "id", "threads")?;
        let as_target: Modes = field(&row, "modes", "threads")?;
        let own = field::<Option<Modes>>(&row, "declaredModes", "threads")?.unwrap_or(as_target);
        let chosen = tx.get(&LOWERED, &id)?.unwrap_or(own.runtime);
        let mut modes = ThreadModes::new(Modes::new(chosen, own.interaction));
        modes.lower_to(Some(own.runtime));
        modes.observe(as_target);
        row["modes"] = json!(modes);
        tx.put(&THREADS, &id, &serde_json::from_value(row).map_err(|_| Error::Damaged("threads"))?)?;
    }
    clear(tx, &LOWERED.handle)
}

/// Format 1 had no index of hand-offs. Format 2 made it after it had opened the database, and may not have finished.
fn index_handoffs(tx: &mut dyn Write) -> Result<(), Error> {
    static PROGRESS: Table<(), Option<ThreadId>> = Table::new("handoffs_upgrade");
    static HANDOFFS: Table<u64, Json> = Table::new("handoffs");
    static BY_SENDER: Table<(Address, u64), Json> = Table::new("handoffs_by_sender");
    static NUMBERS: Table<(Address, RunId), u64> = Table::new("handoff_numbers");
    let was_finished = tx.get(&PROGRESS, &())? == Some(None);
    tx.remove(&PROGRESS, &())?;
    if was_finished {
        return Ok(());
    }
    for thread in tx.all(&THREADS).into_vec()? {
        for run in tx.scan(&RUNS, &thread.id).into_vec()? {
            let Body::Task { from, .. } = &run.message.body else { continue };
            let sender = &from.sender.address;
            if tx.has(&NUMBERS, &(sender.clone(), run.id.clone()))? {
                continue;
            }
            let mut number = run.requested_at.as_microsecond().unsigned_abs();
            while tx.has(&HANDOFFS, &number)? {
                number += 1;
            }
            let row = json!({"number": number, "sender": sender, "thread": thread.id, "project": thread.project, "run": run.id});
            tx.put(&NUMBERS, &(sender.clone(), run.id.clone()), &number)?;
            tx.put(&BY_SENDER, &(sender.clone(), number), &row)?;
            tx.put(&HANDOFFS, &number, &row)?;
        }
    }
    Ok(())
}

/// Format 1 had no index of the threads that wait for the user, and format 2 made it at each start.
fn index_stuck_threads(tx: &mut dyn Write) -> Result<(), Error> {
    static STUCK: Table<ThreadId, ThreadId> = Table::new("stuck_threads");
    for thread in tx.all(&THREADS).into_vec()?.into_iter().filter(|thread| thread.is_stuck()) {
        tx.put(&STUCK, &thread.id, &thread.id)?;
    }
    Ok(())
}

/// A run kept only its first hold, so a steered answer could be stored as held for another reason alone.
fn restore_steered_holds(tx: &mut dyn Write) -> Result<(), Error> {
    let here = tx.need(&tables::ENVIRONMENT, &())?.id;
    for thread in tx.all(&THREADS).into_vec()? {
        for ordinal in tx.scan(&tables::QUEUE, &(thread.id.clone(), true)).into_vec()? {
            let key = (thread.id.clone(), ordinal);
            let run = tx.need(&RUNS, &key)?;
            let answerer = run.message.requester().filter(|it| it.environment == here);
            let (Some(answerer), Some(question)) = (answerer, run.message.in_reply_to()) else { continue };
            if tables::run(&**tx, &answerer.thread, question)?
                .is_some_and(|question| question.is_result_held() && question.status().has_ended())
            {
                let state = RunState::Queued { holds: run.holds().with(HeldReason::Steered) };
                tx.put(&RUNS, &key, &Run { state, ..run })?;
            }
        }
    }
    Ok(())
}

/// Withheld results were in two tables, and a third listed their grants. The first start drops those that are dead.
fn merge_withheld_results(tx: &mut dyn Write) -> Result<(), Error> {
    static OF_RUNS: Table<(GrantId, ThreadId, u64), Json> = Table::new("withheld_results");
    static COLLECTED: Table<(GrantId, String), Json> = Table::new("link_withheld_results");
    static AWAITING: Table<GrantId, (GrantId, Json)> = Table::new("grants_awaiting_renewal");
    static UNDELIVERED: Table<(EnvironmentId, ThreadId, String), Json> = Table::new("undelivered_results");
    for row in tx.all(&OF_RUNS).into_vec()? {
        let worker: ThreadId = field(&row, "worker", "withheld_results")?;
        let ordinal: u64 = field(&row, "ordinal", "withheld_results")?;
        let to: Address = field(&row["to"], "address", "withheld_results")?;
        let run = tx.get(&RUNS, &(worker.clone(), ordinal))?;
        let (true, Some(run)) = (tx.has(&THREADS, &worker)?, run) else { continue };
        let result = json!({"run": {"worker": worker, "ordinal": ordinal, "subscriber": row["to"]}});
        let new = json!({"to": to, "grant": run.message.grant(), "since": run.completed_at(), "result": result});
        tx.put(&UNDELIVERED, &(to.environment, to.thread, format!("{worker} {ordinal}")), &new)?;
    }
    let here = tx.need(&tables::ENVIRONMENT, &())?.id;
    for message in tx.all(&COLLECTED).into_vec()? {
        let grant = tx.need(&GRANTS, &field(&message, "grantId", "link_withheld_results")?)?;
        let (_, ticket): (RunId, String) = field(&message, "resultOf", "link_withheld_results")?;
        let Holder::Remote { environment, .. } = grant.holder else { continue };
        let to = Address::new(here.clone(), field(&message, "to", "link_withheld_results")?);
        let since = tx.get(&AWAITING, &grant.id)?.map_or(json!(grant.created_at), |(_, since)| since);
        let result = json!({"collected": {"environment": environment, "message": message}});
        let new = json!({"to": to, "grant": grant.id, "since": since, "result": result});
        tx.put(&UNDELIVERED, &(to.environment, to.thread, format!("{environment}/{ticket}")), &new)?;
    }
    [&OF_RUNS.handle, &COLLECTED.handle, &AWAITING.handle].into_iter().try_for_each(|table| clear(tx, table))
}

/// A lifetime counts from a grant's last edit, which format 1 had only in its audit log. Format 2 looked there only once
/// `max_lifetime` was set.
fn date_grant_edits(tx: &mut dyn Write) -> Result<(), Error> {
    static DONE: Table<(), ()> = Table::new("grant_edits_dated");
    static AUDIT: Table<u64, Box<serde_json::value::RawValue>> = Table::new("audit");
    if tx.remove(&DONE, &())? {
        return Ok(());
    }
    let mut last_edits = std::collections::BTreeMap::<GrantId, Timestamp>::new();
    for line in tx.all(&AUDIT) {
        let line = line?;
        // Quotes within a string are escaped, so this is the entry's own field.
        if line.get().contains(r#""kind":"grant.edited""#) {
            let entry: Json = serde_json::from_str(line.get()).map_err(|_| Error::Damaged("audit"))?;
            last_edits.insert(field(&entry, "grantId", "audit")?, field(&entry, "at", "audit")?);
        }
    }
    for (id, at) in last_edits {
        let mut record = tx.need(&GRANTS, &id)?;
        record.edited_at.get_or_insert(at);
        tx.put(&GRANTS, &id, &record)?;
    }
    Ok(())
}

fn index_thread_names(tx: &mut dyn Write) -> Result<(), Error> {
    for thread in tx.all(&THREADS).into_vec()? {
        for key in tables::name_keys(&thread) {
            tx.put(&tables::THREADS_BY_NAME, &key, &thread.id)?;
        }
    }
    Ok(())
}

/// It leaves out a hand-off whose run is gone, or whose sender only steered it. The user's list shows neither.
fn index_handoff_statuses(tx: &mut dyn Write) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Handoff {
        number: u64,
        sender: Address,
        thread: ThreadId,
        run: RunId,
        remote: Option<Remote>,
    }
    #[derive(Deserialize)]
    struct Remote {
        status: RunStatus,
    }
    static HANDOFFS: Table<u64, Handoff> = Table::new("handoffs");
    for Handoff { number, sender, thread, run, remote } in tx.all(&HANDOFFS).into_vec()? {
        let status = match remote {
            Some(remote) => remote.status,
            None => match tables::run(&**tx, &thread, &run)? {
                Some(run) if run.message.requester() == Some(&sender) => run.status(),
                _ => continue,
            },
        };
        tx.put(&tables::HANDOFFS_BY_STATUS, &tables::status_key(status, number), &(number, run))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    static RAW_THREADS: Table<ThreadId, Json> = Table::new("threads");
    static RAW_RUNS: Table<(ThreadId, u64), Json> = Table::new("runs");
    static LOWERED: Table<ThreadId, RuntimeMode> = Table::new("lowered_by_limit");

    const TIME: &str = "2026-01-01T00:00:00Z";

    fn id(text: &str) -> ThreadId {
        text.parse().unwrap()
    }

    fn modes(runtime: &str) -> Json {
        json!({"runtimeMode": runtime, "interactionMode": "default"})
    }

    /// Runs `test` on an empty database of the environment `here`.
    fn with_database(test: impl FnOnce(&mut dyn Write)) {
        let database = Database::builder().create_with_backend(redb::backends::InMemoryBackend::new()).unwrap();
        let transaction = batch::begin(&database).unwrap();
        let tx: &mut dyn Write = &mut Batch::new(&transaction);
        let identity = crate::grant::RootKey::generate(0).public();
        tx.put(&tables::ENVIRONMENT, &(), &tables::Environment { id: "here".parse().unwrap(), identity, root_key: 1 })
            .unwrap();
        test(tx);
    }

    /// Stores a thread as format 2 did.
    fn put_thread(tx: &mut dyn Write, name: &str, as_target: Json, declared: Json) {
        let row = json!({
            "id": name, "project": name, "title": name, "modes": as_target, "declaredModes": declared, "agent": null,
            "archived": false, "createdAt": TIME, "updatedAt": TIME, "ready": 0, "held": 0, "foreignCount": 0,
            "localCount": 0, "runCount": 0, "itemCount": 0, "serial": 0,
        });
        tx.put(&RAW_THREADS, &id(name), &row).unwrap();
    }

    #[test]
    fn a_thread_keeps_its_chosen_its_lowered_and_its_observed_modes() {
        with_database(|tx| {
            put_thread(tx, "worker", modes("full-access"), modes("approval-required"));
            tx.put(&LOWERED, &id("worker"), &RuntimeMode::Auto).unwrap();
            merge_modes(tx).unwrap();
            let found = tx.need(&THREADS, &id("worker")).unwrap().modes;
            let runtimes = [found.chosen(), found.own(), found.as_target()].map(|modes| modes.runtime.as_str());
            assert_eq!(runtimes, ["auto", "approval-required", "full-access"]);
        });
    }

    #[test]
    fn a_steered_answer_that_was_held_for_the_loop_limit_alone_gets_its_second_hold() {
        for was_steered in [true, false] {
            with_database(|tx| {
                let message = |kind: &str, from: &str| {
                    json!({
                        "id": "m", "kind": kind, "text": 1, "grant": "g", "correlationId": "c",
                        "sender": {"address": {"environment": "here", "thread": from}, "project": from, "title": from},
                    })
                };
                let run = |message: Json| json!({"id": "run_1_a", "ordinal": 1, "message": message, "place": 1, "pauses": 0, "requestedAt": TIME});
                let mut question = run(message("question", "worker"));
                question["message"]["question"] = json!({"run": "run_9_a"});
                question["status"] = json!("completed");
                question["completedAt"] = json!(TIME);
                question["resultHeld"] = json!(was_steered);
                let mut answer = run(message("answer", "planner"));
                answer["message"]["inReplyTo"] = json!("run_1_a");
                answer["status"] = json!("queued");
                answer["held"] = json!("loop_limit");
                for (thread, run) in [("planner", question), ("worker", answer)] {
                    put_thread(tx, thread, modes("auto"), Json::Null);
                    tx.put(&RAW_RUNS, &(id(thread), 1), &run).unwrap();
                }
                tx.put(&tables::QUEUE, &(id("worker"), true, 1), &1).unwrap();

                merge_modes(tx).unwrap();
                restore_steered_holds(tx).unwrap();
                let holds = tx.need(&RUNS, &(id("worker"), 1)).unwrap().holds();
                assert_eq!(
                    (holds.first(), holds.contains(HeldReason::Steered)),
                    (Some(HeldReason::LoopLimit), was_steered)
                );
            });
        }
    }
}
