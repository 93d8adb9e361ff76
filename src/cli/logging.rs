//! The server's log. A thread of its own writes it, so a standard error that nobody reads blocks no call.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// More lines than this are dropped and counted.
const MAX_WAITING_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: OnceLock<SyncSender<Entry>> = OnceLock::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

enum Entry {
    Line(Vec<u8>),
    /// Answered once the lines before it are written.
    Flush(SyncSender<()>),
}

struct Writer(SyncSender<Entry>);

impl Write for &Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Entry::Line(line.into())).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(entry: Entry) {
    match entry {
        Entry::Line(line) => drop(io::stderr().write_all(&line)),
        Entry::Flush(done) => drop(done.send(())),
    }
    if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
        let _ = writeln!(io::stderr(), "hallpass: {dropped} log lines were dropped, since standard error was not read");
    }
}

pub(super) fn init(level: LevelFilter) {
    let (queue, entries) = mpsc::sync_channel(MAX_WAITING_LINES);
    if QUEUE.set(queue.clone()).is_ok() {
        std::thread::spawn(|| entries.into_iter().for_each(write));
        let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(Writer(queue))).with_target(false);
        // Only this crate's own lines: its libraries log whole payloads at their finer levels.
        let filter = Targets::new().with_target("hallpass", level);
        tracing_subscriber::registry().with(lines.with_ansi(io::stderr().is_terminal())).with(filter).init();
    }
}

/// Gives the waiting lines a moment to be written, before the process ends.
pub(super) fn flush() {
    let (done, written) = mpsc::sync_channel(1);
    if QUEUE.get().is_some_and(|queue| queue.try_send(Entry::Flush(done)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_TIMEOUT);
    }
}
