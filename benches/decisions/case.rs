//! One grant, the questions put to it, and the timing of any engine that answers them.

use std::{hint::black_box, time::Duration};

use rand::RngCore;
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};

const TERMS: Terms = Terms {
    blocks: 1,
    environment: "env_a",
    source_environment: "env_a",
    thread: "planner",
    projects: &["api", "web"],
    operations: &["list", "read", "send", "wait", "reply"],
    runtime_modes: &["approval-required", "auto-accept-edits"],
    interaction_modes: &["plan", "default"],
};
pub const LIFE_SECONDS: u64 = 3600;
const REVOKED: usize = 100_000;
const ROUNDS: usize = 15;
const GRANTS_A_ROUND: usize = 100;

const LIST: TableDefinition<&[u8], ()> = TableDefinition::new("revoked");

/// A revocation list in redb, read through one open snapshot as the server reads its own.
pub struct Revocations {
    table: ReadOnlyTable<&'static [u8], ()>,
    database: Database,
    _folder: tempfile::TempDir,
}

impl Revocations {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::create(folder.path().join("list")).unwrap();
        let random = |_| {
            let mut id = vec![0; 64];
            rand::thread_rng().fill_bytes(&mut id);
            id
        };
        Self { table: Self::store(&database, (0..REVOKED).map(random)), database, _folder: folder }
    }

    fn store(database: &Database, ids: impl IntoIterator<Item = Vec<u8>>) -> ReadOnlyTable<&'static [u8], ()> {
        let write = database.begin_write().unwrap();
        let mut table = write.open_table(LIST).unwrap();
        ids.into_iter().for_each(|id| drop(table.insert(&*id, ()).unwrap()));
        drop(table);
        write.commit().unwrap();
        database.begin_read().unwrap().open_table(LIST).unwrap()
    }

    pub fn add(&mut self, id: &[u8]) {
        self.table = Self::store(&self.database, [id.into()]);
    }

    pub fn has(&self, id: &[u8]) -> bool {
        self.table.get(id).unwrap().is_some()
    }
}

/// What a grant lets `thread` of `source_environment` do in `environment`. The modes go from narrow to broad.
pub struct Terms {
    /// How many signed blocks its Biscuit token has.
    pub blocks: usize,
    pub environment: &'static str,
    pub source_environment: &'static str,
    pub thread: &'static str,
    pub projects: &'static [&'static str],
    pub operations: &'static [&'static str],
    pub runtime_modes: &'static [&'static str],
    pub interaction_modes: &'static [&'static str],
}

#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub environment: &'static str,
    pub source_environment: &'static str,
    pub thread: &'static str,
    pub project: &'static str,
    pub operation: &'static str,
    pub runtime_mode: &'static str,
    pub interaction_mode: &'static str,
}

impl Question {
    pub fn facts(&self) -> [(&'static str, &'static str); 7] {
        [
            ("environment", self.environment),
            ("source_environment", self.source_environment),
            ("source_thread", self.thread),
            ("target_project", self.project),
            ("operation", self.operation),
            ("runtime_mode", self.runtime_mode),
            ("interaction_mode", self.interaction_mode),
        ]
    }
}

fn pairs<T: Copy>(firsts: &'static [T], seconds: &'static [T]) -> impl Iterator<Item = (T, T)> {
    firsts.iter().flat_map(move |&first| seconds.iter().map(move |&second| (first, second)))
}

/// The sixteen different calls that the grant allows. Modes differ on a send alone.
fn allowed() -> Vec<Question> {
    let mut all = Vec::new();
    let Terms {
        environment, source_environment, thread, projects, operations, runtime_modes, interaction_modes, ..
    } = TERMS;
    for (project, operation) in pairs(projects, operations) {
        let modes = pairs(runtime_modes, interaction_modes);
        for (runtime_mode, interaction_mode) in modes.take(if operation == "send" { 4 } else { 1 }) {
            all.push(Question {
                environment,
                source_environment,
                thread,
                project,
                operation,
                runtime_mode,
                interaction_mode,
            });
        }
    }
    all
}

pub type Clock<'a> = &'a dyn Fn() -> Duration;

pub trait Engine {
    fn name(&self) -> &'static str;
    /// Makes a grant, in the form in which it is stored or sent, and gives its number.
    fn issue(&mut self, terms: &Terms) -> usize;
    fn revoke(&mut self, grant: usize);
    /// Whatever a caller does before it asks, such as signing. It is not timed.
    fn prepare(&mut self, _grant: usize, _questions: &[Question]) {}
    /// Answers `questions[number]`, of those last prepared for the grant.
    fn decide(&self, grant: usize, number: usize, question: &Question) -> bool;
}

fn check_verdicts(engine: &mut dyn Engine) {
    let mut questions = allowed();
    let (good, send) = (questions.len(), questions[2]);
    questions.extend([
        Question { thread: "aide", ..send },
        Question { project: "billing", ..send },
        Question { runtime_mode: "full-access", ..send },
    ]);
    let grant = engine.issue(&TERMS);
    engine.prepare(grant, &questions);
    for (number, question) in questions.iter().enumerate() {
        assert_eq!(engine.decide(grant, number, question), number < good, "{}: {question:?}", engine.name());
    }
    engine.revoke(grant);
    assert!(!engine.decide(grant, 2, &send), "{} allows a revoked grant", engine.name());
}

/// Microseconds for a token not seen before, a new call on a known token, and a repeated call.
fn round(engine: &mut dyn Engine, clock: Clock) -> [f64; 3] {
    let questions = allowed();
    let grants: Vec<_> = (0..GRANTS_A_ROUND).map(|_| engine.issue(&TERMS)).collect();
    grants.iter().for_each(|&grant| engine.prepare(grant, &questions));
    [0..1, 1..questions.len(), 0..questions.len()].map(|numbers| {
        let start = clock();
        for &grant in &grants {
            numbers.clone().for_each(|number| assert!(engine.decide(grant, number, black_box(&questions[number]))));
        }
        (clock() - start).as_secs_f64() * 1e6 / (grants.len() * numbers.len()) as f64
    })
}

/// Times the engines by turns, and prints each beside the first. `round` gives microseconds for each of `titles`.
pub fn report<const N: usize>(
    engines: &mut [&mut dyn Engine],
    titles: [&str; N],
    round: impl Fn(&mut dyn Engine) -> [f64; N],
) {
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(|_| engines.iter_mut().map(|it| round(*it)).collect()).collect();
    let sorted = |of: &dyn Fn(&[[f64; N]]) -> f64| {
        let mut all: Vec<_> = rounds.iter().map(|round| of(round)).collect();
        all.sort_by(f64::total_cmp);
        all
    };
    for (row, title) in titles.iter().enumerate() {
        println!("{title}");
        for (at, engine) in engines.iter().enumerate() {
            let (micros, ratios) = (sorted(&|it| it[at][row])[ROUNDS / 2], sorted(&|it| it[at][row] / it[0][row]));
            let (ratio, least, most) = (ratios[ROUNDS / 2], ratios[0], ratios[ROUNDS - 1]);
            let (name, first) = (engine.name(), engines[0].name());
            println!("  {name:<34}{micros:>9.2} µs {ratio:>8.2} x {first}'s time ({least:.2} to {most:.2})");
        }
    }
}

/// Checks that the engines agree, then times the three kinds of decision.
pub fn compare(engines: &mut [&mut dyn Engine], clock: Clock) {
    engines.iter_mut().for_each(|engine| check_verdicts(*engine));
    let titles = ["A token not seen before", "A new call on a known token", "A repeated call"];
    report(engines, titles, |engine| round(engine, clock));
}
