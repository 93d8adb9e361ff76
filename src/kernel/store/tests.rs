//! The writer's promises, the order of keys, and the folders that must be refused untouched.

use std::{
    collections::BTreeMap,
    fs,
    ops::{Bound, RangeBounds},
    path::PathBuf,
    sync::mpsc,
};

use proptest::prelude::*;
use tempfile::TempDir;

use super::{tables::FORMAT, *};
use crate::model::Timestamp;

static ROWS: Table<(String, u64), String> = Table::new("test_rows");

fn open(folder: &Folder) -> Result<Store, OpenError> {
    Store::open(folder, Timestamp::UNIX_EPOCH).map(|opened| opened.store)
}

fn fresh() -> (TempDir, Folder, Store) {
    let scratch = TempDir::new().unwrap();
    let folder = Folder::new(scratch.path().into());
    let store = open(&folder).unwrap();
    (scratch, folder, store)
}

fn put(tx: &mut dyn Write, text: &str, number: u64, value: &str) -> Result<(), Error> {
    tx.put(&ROWS, &(text.into(), number), &value.into())
}

fn rows(store: &Store) -> Vec<String> {
    store.snapshot().unwrap().db().all(&ROWS).into_vec().unwrap()
}

fn files(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = [folder.path().into(), folder.keys()].into_iter().flat_map(fs::read_dir).flatten();
    entries.map(|entry| entry.unwrap().path()).map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

/// Why the folder does not open. Trying must change no byte of it.
#[track_caller]
fn refusal(folder: &Folder) -> OpenError {
    let before = files(folder);
    let Err(error) = open(folder) else { panic!("it opened") };
    assert!(files(folder) == before, "the folder changed: {error}");
    error
}

#[tokio::test]
async fn a_refused_or_panicking_request_leaves_no_write_and_fails_no_other() {
    let (_scratch, folder, store) = fresh();
    store.write(|tx| put(tx, "a", 1, "old").and(put(tx, "a", 2, "kept"))).await.unwrap();
    let mut changes = store.changes();
    let meddle = |tx: &mut dyn Write| {
        tx.announce(Change::Authority);
        put(tx, "a", 1, "changed").and(put(tx, "a", 1, "twice")).and(put(tx, "z", 1, "added")).unwrap();
        assert_eq!(tx.purge(&ROWS, &"a".to_owned(), 9).unwrap(), 3);
    };

    // The writer is kept busy until all are waiting, so that they share a transaction.
    let (go, gate) = mpsc::channel::<()>();
    drop(store.write(move |_| gate.recv().map_err(|_| Error::Closed)));
    let before = store.write(|tx| put(tx, "a", 3, "before"));
    let refused = store.write(move |tx| {
        meddle(tx);
        Err::<(), _>(Error::Damaged("refused"))
    });
    let panicked = store.write::<(), Error, _>(move |tx| {
        meddle(tx);
        panic!("on purpose")
    });
    let after = store.write(|tx| {
        tx.announce(Change::Projects);
        put(tx, "a", 4, "after")
    });
    go.send(()).unwrap();

    assert!(before.await.is_ok() && after.await.is_ok());
    assert!(matches!(refused.await, Err(Error::Damaged("refused"))));
    assert!(panicked.await.unwrap_err().to_string().contains("panicked"));
    assert_eq!((changes.try_recv().ok(), changes.try_recv().ok()), (Some(Change::Projects), None));
    assert_eq!(rows(&store), ["old", "kept", "before", "after"]);
    store.close();
    assert_eq!(rows(&open(&folder).unwrap()), ["old", "kept", "before", "after"]);
}

#[tokio::test]
async fn closing_commits_what_waits_and_refuses_what_comes_later() {
    let (_scratch, folder, store) = fresh();
    (0..300).for_each(|number| drop(store.write(move |tx| put(tx, "a", number, "x"))));
    store.close();
    assert!(matches!(store.write(|tx| put(tx, "b", 0, "late")).await, Err(Error::Closed)));
    assert!(matches!(store.snapshot(), Err(Error::Closed)));
    assert_eq!(rows(&open(&folder).unwrap()).len(), 300);
}

#[tokio::test]
async fn a_prefix_finds_its_own_rows_in_order() {
    let (_scratch, _, store) = fresh();
    let keys = [("a", 256), ("a", u64::MAX), ("a", 2), ("ab", 0), ("a\0", 0), ("a\u{1}", 0), ("", 7), ("b", 1)];
    let fill = move |tx: &mut dyn Write| keys.iter().try_for_each(|&(text, n)| put(tx, text, n, &format!("{text}{n}")));
    store.write(fill).await.unwrap();
    let (snapshot, a) = (store.snapshot().unwrap(), "a".to_owned());
    assert_eq!(snapshot.db().scan(&ROWS, &a).into_vec().unwrap(), ["a2", "a256", "a18446744073709551615"]);
    assert_eq!(snapshot.db().scan(&ROWS, &String::new()).into_vec().unwrap(), ["7"]);
    let after = |number| snapshot.db().scan_from(&ROWS, &a, Bound::Excluded(&(a.clone(), number))).count();
    assert_eq!([after(1), after(2), after(u64::MAX)], [3, 2, 0]);

    let purge = |most| store.write(move |tx| tx.purge(&ROWS, &"a".to_owned(), most));
    assert_eq!((purge(2).await.unwrap(), purge(2).await.unwrap(), rows(&store).len()), (2, 1, 5));
    assert_eq!(snapshot.db().all(&ROWS).count(), 8, "a snapshot stays as it was");
}

proptest! {
    #[test]
    fn keys_sort_as_their_parts_do(a in ("[ab.é]{0,3}", any::<u64>()), b in ("[ab.é]{0,3}", any::<u64>())) {
        prop_assert_eq!(a.to_bytes().cmp(&b.to_bytes()), a.cmp(&b));
    }

    #[test]
    fn no_text_key_begins_another(a in "[a\\x00\\x01À]{0,3}", b in "[a\\x00\\x01À]{0,3}") {
        prop_assert_eq!(a.to_bytes().starts_with(&b.to_bytes()), a == b);
    }
}

/// What a request writes: a key's number and a value's length, or none to remove the row. Some take several pages.
fn writes() -> impl Strategy<Value = Vec<(u64, Option<usize>)>> {
    let length = prop_oneof![12 => 0..9_usize, 1 => Just(50_000)];
    prop::collection::vec((0..12_u64, prop::option::weighted(0.7, length)), 0..8)
}

fn bound() -> impl Strategy<Value = Bound<(String, u64)>> {
    let key = || (0..12_u64).prop_map(|number| ("a".to_owned(), number));
    prop_oneof![key().prop_map(Bound::Included), key().prop_map(Bound::Excluded), Just(Bound::Unbounded)]
}

type Reading = ((Bound<(String, u64)>, Bound<(String, u64)>), u16);

/// Reads the span from the ends that the bits of `ends` pick, and each key.
fn assert_reads(db: &dyn Read, map: &BTreeMap<(String, u64), String>, (span, ends): &Reading) {
    let mut rows = db.range(&ROWS, span.0.as_ref(), span.1.as_ref()).map(Result::unwrap);
    let mut wanted = map.iter().filter(|(key, _)| span.contains(*key)).map(|(_, value)| value.clone());
    for bit in 0..16 {
        if ends >> bit & 1 == 0 {
            assert_eq!(rows.next(), wanted.next());
        } else {
            assert_eq!(rows.next_back(), wanted.next_back());
        }
        let key = ("a".to_owned(), bit);
        assert_eq!(db.get(&ROWS, &key).unwrap().as_ref(), map.get(&key));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    /// In a request, after its commit, in a backup, and in the file as a crash would leave it.
    #[test]
    #[cfg_attr(windows, ignore = "Windows lets nobody read the file while it is locked")]
    fn rows_read_as_a_map_does(
        requests in prop::collection::vec((writes(), prop::bool::weighted(0.8), ((bound(), bound()), any::<u16>())), 1..24),
    ) {
        let ((scratch, folder, store), mut map) = (fresh(), BTreeMap::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for (step, (writes, is_kept, reading)) in requests.into_iter().enumerate() {
            let (mut changed, within) = (map.clone(), reading.clone());
            let outcome = runtime.block_on(store.write(move |tx| {
                for (number, length) in writes {
                    let key = ("a".to_owned(), number);
                    if let Some(length) = length {
                        let value = format!("{step} {number} {}", "x".repeat(length));
                        tx.put(&ROWS, &key, &value)?;
                        changed.insert(key, value);
                    } else {
                        assert_eq!(tx.remove(&ROWS, &key)?, changed.remove(&key).is_some());
                    }
                }
                assert_reads(&**tx, &changed, &within);
                if is_kept { Ok(changed) } else { Err(Error::Closed) }
            }));
            match outcome {
                Ok(changed) => map = changed,
                Err(error) => assert!(!is_kept && matches!(error, Error::Closed), "{error}"),
            }
            assert_reads(store.snapshot().unwrap().db(), &map, &reading);
        }
        let (crashed, backup) = (fs::read(folder.database()).unwrap(), scratch.path().join("backup"));
        store.snapshot().unwrap().back_up(private::file(&backup).unwrap(), Timestamp::UNIX_EPOCH).unwrap();
        store.close();
        for file in [crashed, fs::read(backup).unwrap(), fs::read(folder.database()).unwrap()] {
            fs::write(folder.database(), file).unwrap();
            let store = open(&folder).unwrap();
            assert_eq!(rows(&store), Vec::from_iter(map.values().cloned()));
            store.close();
        }
    }
}

/// The name of every table in the source, in order. Migrations declare some again, with their old types.
fn declared_tables() -> Vec<String> {
    let (mut paths, mut names) = (vec![PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))], Vec::new());
    while let Some(path) = paths.pop() {
        if path.file_stem().is_some_and(|name| name == "migrations") {
            continue;
        }
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        let source = fs::read_to_string(path).unwrap_or_default();
        let declared = source.split("Table::new(\"").skip(1);
        names.extend(declared.map(|rest| rest.split('"').next().unwrap().to_owned()));
    }
    names.sort();
    names
}

#[test]
fn every_table_has_a_name_and_a_slot_of_its_own() {
    let names = declared_tables();
    assert!(names.contains(&"revoked".into()) && names.len() <= table::SLOTS, "{} tables", names.len());
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let (_scratch, folder, store) = fresh();
    store.write(|tx| tx.put(&FORMAT, &(), &5)).await.unwrap();
    store.close();
    assert!(matches!(refusal(&folder), OpenError::Newer { found: 5, .. }));
}

/// Leaves `folder` as format 2 did after a crash: `commits` are in the journal alone.
fn journal(folder: &Folder, commits: &[migrations::JournalEntry]) {
    let database = redb::Database::open(folder.database()).unwrap();
    batch::commit(&database, |tx| tx.put(&FORMAT, &(), &2)).unwrap();
    let transaction = database.begin_write().unwrap();
    for (number, rows) in (0_u64..).zip(commits) {
        let entry = <migrations::JournalEntry as redb::Value>::as_bytes(rows);
        transaction.open_table(migrations::JOURNAL).unwrap().insert(&number.to_be_bytes()[..], &entry[..]).unwrap();
    }
    transaction.commit().unwrap();
}

#[tokio::test]
async fn a_journal_is_replayed_in_order_and_once() {
    let (_scratch, folder, store) = fresh();
    store.write(|tx| (1..4).try_for_each(|number| put(tx, "a", number, "stored"))).await.unwrap();
    store.close();
    let keys = [1, 2, 4].map(|number: u64| ("a".to_owned(), number).to_bytes());
    let row = |key: usize, value: Option<&'static str>| ("test_rows", &keys[key][..], value.map(str::as_bytes));
    let first = vec![row(0, Some("\"first\"")), row(1, None), row(2, Some("\"added\""))];
    journal(&folder, &[first, vec![row(0, Some("\"second\""))]]);

    let store = open(&folder).unwrap();
    assert_eq!(rows(&store), ["second", "stored", "added"]);
    let snapshot = store.snapshot().unwrap();
    assert_eq!(snapshot.db().need(&FORMAT, &()).unwrap(), 4);
    assert_eq!(snapshot.tables_holding("second"), ["test_rows"]);
}

#[test]
fn the_root_key_that_a_journal_names_is_needed_and_a_refused_folder_keeps_its_format() {
    let (_scratch, folder, store) = fresh();
    let mut environment = store.snapshot().unwrap().db().need(&tables::ENVIRONMENT, &()).unwrap();
    let mut record = store.snapshot().unwrap().db().need(&tables::KEYS, &1).unwrap();
    store.close();
    environment.root_key = 2;
    record.id = 2;
    record.public_key = folder.create_key(KeyFile::Root(2)).unwrap().public();
    let (environment, record) = (serde_json::to_vec(&environment).unwrap(), serde_json::to_vec(&record).unwrap());
    journal(&folder, &[vec![("environment", &[], Some(&environment)), ("keys", &2_u64.to_bytes(), Some(&record))]]);
    fs::remove_file(folder.key_path(KeyFile::Root(1))).unwrap();

    let (key, aside) = (folder.key_path(KeyFile::Root(2)), folder.path().join("aside"));
    fs::rename(&key, &aside).unwrap();
    assert!(matches!(open(&folder), Err(OpenError::Key { path, .. }) if path == key));
    let database = redb::Database::open(folder.database()).unwrap();
    assert_eq!(Snapshot::load(&database).unwrap().db().need(&FORMAT, &()).unwrap(), 2);
    drop(database);

    fs::rename(&aside, &key).unwrap();
    assert_eq!(Store::open(&folder, Timestamp::UNIX_EPOCH).unwrap().root.id(), 2);
}

#[test]
fn a_missing_damaged_or_foreign_key_is_refused() {
    let ((_scratch, folder, store), (_other_scratch, other, _)) = (fresh(), fresh());
    store.close();
    for file in [KeyFile::Root(1), KeyFile::Identity] {
        let (path, good) = (folder.key_path(file), fs::read(folder.key_path(file)).unwrap());
        for bad in [None, Some(good[1..].to_vec()), fs::read(other.key_path(file)).ok()] {
            bad.map_or_else(|| fs::remove_file(&path), |bad| fs::write(&path, bad)).unwrap();
            assert!(matches!(refusal(&folder), OpenError::Key { path: named, .. } if named == path));
        }
        fs::write(&path, [&good[..], b"\r\n"].concat()).unwrap();
    }
    open(&folder).unwrap().close();
}

#[test]
fn keys_without_their_database_are_refused_but_an_unfinished_first_start_is_made_again() {
    let (_scratch, folder, store) = fresh();
    store.close();
    fs::remove_file(folder.database()).unwrap();
    assert!(matches!(refusal(&folder), OpenError::NoDatabase(_)));
    fs::write(folder.database().with_extension("new"), "half a file").unwrap();
    open(&folder).unwrap().close();
}

#[tokio::test]
async fn a_damaged_or_empty_file_is_refused_and_never_replaced() {
    let (_scratch, folder, store) = fresh();
    store.write(|tx| put(tx, "a", 1, "a row that must not change")).await.unwrap();
    store.close();
    let good = fs::read(folder.database()).unwrap();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let row = good.windows(10).position(|bytes| bytes == b"a row that").unwrap();
    let zeroed = [&good[..4096], &vec![0; good.len() - 4096]].concat();
    let noisy = [&good[..4096], &vec![1; good.len() - 4096]].concat();
    for bad in [vec![], b"not a database".to_vec(), good[..row].to_vec(), flipped(0), flipped(row), zeroed, noisy] {
        fs::write(folder.database(), bad).unwrap();
        let error = refusal(&folder);
        assert!(matches!(error, OpenError::Database { .. }) && error.to_string().contains("hallpass restore"));
    }
    fs::write(folder.database(), good).unwrap();
    assert_eq!(rows(&open(&folder).unwrap()), ["a row that must not change"]);
}

#[tokio::test]
#[cfg_attr(windows, ignore = "Windows lets nobody read the file while it is locked")]
async fn damage_after_a_crash_is_refused_and_not_rolled_back() {
    let (_scratch, folder, store) = fresh();
    store.write(|tx| put(tx, "a", 1, "the commit before")).await.unwrap();
    store.write(|tx| put(tx, "a", 2, "the last commit")).await.unwrap();
    let mut crashed = fs::read(folder.database()).unwrap();
    store.close();
    fs::write(folder.database(), &crashed).unwrap();
    let repaired = open(&folder).unwrap();
    assert_eq!(rows(&repaired).len(), 2);
    repaired.close();

    let row = crashed.windows(15).position(|bytes| bytes == b"the last commit").unwrap();
    crashed[row] ^= 1;
    fs::write(folder.database(), &crashed).unwrap();
    for _ in 0..2 {
        assert!(matches!(open(&folder), Err(OpenError::Database { .. })));
    }
}

#[test]
fn one_server_holds_a_folder() {
    let scratch = TempDir::new().unwrap();
    let folder = Folder::new(scratch.path().join("data"));
    let lock = folder.lock().unwrap();
    assert!(folder.is_served() && matches!(folder.lock(), Err(OpenError::InUse(_))));
    drop(lock);
    folder.lock().unwrap();
}

impl Snapshot {
    /// The names of the tables that have `text` in a key or a value.
    pub(crate) fn tables_holding(&self, text: &str) -> Vec<String> {
        let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        let mut names = Vec::new();
        let look = |name: &str, rows: table::RawRows| {
            names.extend(
                rows.map(Result::unwrap)
                    .any(|(key, value)| holds(key.value()) || holds(value.value()))
                    .then(|| name.into()),
            );
            Ok(())
        };
        self.each_table(look).unwrap();
        names
    }
}
