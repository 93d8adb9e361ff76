//! The single writer. It commits whatever requests are waiting in one durable transaction, and only then answers them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use redb::{Database, DatabaseError};
use tokio::sync::{broadcast, oneshot};

use super::{
    Change, Error, Snapshot, Watch, Write,
    batch::{self, Batch, Kept},
    change::Signals,
};
use crate::model::ThreadId;

/// The most requests in one transaction, which bounds how long a revoke waits behind others.
const MAX_BATCH: usize = 128;
/// How soon a database that failed, and could not be opened again, is tried once more.
const REOPEN_AFTER: Duration = Duration::from_secs(1);

pub(crate) type Opener = Box<dyn Fn() -> Result<Database, DatabaseError> + Send>;

trait Request: Send {
    /// Says whether to keep what it wrote.
    fn run(&mut self, batch: &mut dyn Write) -> bool;
    fn answer(self: Box<Self>, commit: Result<(), Error>);
}

struct Pending<F, T, E> {
    work: Option<F>,
    outcome: Option<Result<T, E>>,
    caller: oneshot::Sender<Result<T, E>>,
}

impl<F, T, E> Request for Pending<F, T, E>
where
    F: FnOnce(&mut dyn Write) -> Result<T, E> + Send,
    T: Send,
    E: From<Error> + Send,
{
    fn run(&mut self, batch: &mut dyn Write) -> bool {
        self.outcome = self.work.take().map(|work| work(batch));
        matches!(self.outcome, Some(Ok(_)))
    }

    fn answer(self: Box<Self>, commit: Result<(), Error>) {
        let Self { outcome, caller, .. } = *self;
        let outcome = commit.and_then(|()| outcome.ok_or(Error::Database("the request panicked".into())));
        // A caller that has gone away changes nothing: what it asked for is done.
        let _ = caller.send(outcome.unwrap_or_else(|error| Err(error.into())));
    }
}

type Requests = Vec<Box<dyn Request>>;

struct Shared {
    snapshot: RwLock<Result<Arc<Snapshot>, Error>>,
    signals: Arc<Signals>,
}

pub(crate) struct Store {
    shared: Arc<Shared>,
    /// `None` asks the writer to stop.
    requests: mpsc::Sender<Option<Box<dyn Request>>>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Store {
    /// `reopen` is called after a failed commit, since redb serves nothing more from a file that failed once.
    pub(super) fn start(database: Database, reopen: Opener) -> Result<Self, Error> {
        let shared =
            Arc::new(Shared { snapshot: RwLock::new(Ok(snapshot(&database)?)), signals: Arc::new(Signals::new()) });
        let (requests, waiting) = mpsc::channel();
        let writer = Writer { database: Ok(database), reopen, shared: Arc::clone(&shared) };
        let thread = std::thread::Builder::new().name("writer".into()).spawn(move || writer.serve(&waiting));
        let thread = thread.map_err(|error| Error::Database(error.to_string()))?;
        Ok(Self { shared, requests, writer: Mutex::new(Some(thread)) })
    }

    /// The newest durable state. It holds every write that has been answered.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        self.shared.snapshot.read().clone()
    }

    /// Runs `work` in the writer. An `Err` takes back all that it wrote. The request is sent at once, and dropping the
    /// future does not withdraw it.
    pub fn write<T, E, F>(&self, work: F) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        F: FnOnce(&mut dyn Write) -> Result<T, E> + Send + 'static,
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let (caller, answer) = oneshot::channel();
        // If the writer has stopped, `caller` is dropped with the request.
        let _ = self.requests.send(Some(Box::new(Pending { work: Some(work), outcome: None, caller })));
        async { answer.await.unwrap_or_else(|_| Err(Error::Closed.into())) }
    }

    pub fn watch(&self, thread: &ThreadId) -> Watch {
        self.shared.signals.watch(thread)
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.shared.signals.subscribe()
    }

    /// Announces something that is not in the database.
    pub fn publish(&self, change: Change) {
        self.shared.signals.publish(change);
    }

    /// Commits what is waiting and closes the file, so that the next start needs no repair.
    pub fn close(&self) {
        let _ = self.requests.send(None);
        if let Some(writer) = self.writer.lock().take() {
            let _ = writer.join();
        }
    }
}

fn snapshot(database: &Database) -> Result<Arc<Snapshot>, Error> {
    Snapshot::load(database).map(Arc::new)
}

struct Writer {
    database: Result<Database, Error>,
    reopen: Opener,
    shared: Arc<Shared>,
}

impl Writer {
    fn serve(mut self, waiting: &mpsc::Receiver<Option<Box<dyn Request>>>) {
        let mut open = true;
        while open {
            let first = if self.database.is_ok() {
                waiting.recv().map_err(Into::into)
            } else {
                waiting.recv_timeout(REOPEN_AFTER)
            };
            open = !matches!(first, Err(mpsc::RecvTimeoutError::Disconnected));
            let mut requests = Requests::new();
            for request in first.into_iter().chain(waiting.try_iter()).take(MAX_BATCH) {
                open &= request.is_some();
                requests.extend(request);
            }
            if self.database.is_err() {
                self.recover();
            }
            let outcome = self.commit(&mut requests);
            if let (Err(error), Ok(_)) = (&outcome, &self.database) {
                tracing::error!(%error, "a commit failed; opening the database again");
                self.recover();
            }
            requests.into_iter().for_each(|request| request.answer(outcome.clone()));
        }
        *self.shared.snapshot.write() = Err(Error::Closed);
    }

    fn commit(&self, requests: &mut Requests) -> Result<(), Error> {
        let database = self.database.as_ref().map_err(Error::clone)?;
        let transaction = batch::begin(database)?;
        let mut batch = Batch::new(&transaction);
        for request in requests {
            match catch_unwind(AssertUnwindSafe(|| request.run(&mut batch))) {
                Ok(true) => batch.keep(),
                Ok(false) | Err(_) => batch.take_back()?,
            }
        }
        let Kept { changes, wrote } = batch.finish();
        if wrote {
            transaction.commit().map_err(Error::database)?;
            let newest = snapshot(database)?;
            // The old one is dropped after the lock, which every reader takes, is released.
            let _old = std::mem::replace(&mut *self.shared.snapshot.write(), Ok(newest));
        } else {
            transaction.abort().map_err(Error::database)?;
        }
        changes.into_iter().for_each(|change| self.shared.signals.publish(change));
        Ok(())
    }

    fn recover(&mut self) {
        let recovering = Error::Database("it is being opened again after a failure".into());
        *self.shared.snapshot.write() = Err(recovering.clone());
        // The old handle must let go of the file first.
        self.database = Err(recovering);
        let reopened = (self.reopen)().map_err(Error::database).and_then(|it| Ok((snapshot(&it)?, it)));
        *self.shared.snapshot.write() = reopened.as_ref().map(|(newest, _)| Arc::clone(newest)).map_err(Error::clone);
        self.database = reopened.map(|(_, database)| database);
        // A commit that failed may still have become durable.
        self.shared.signals.publish(Change::Authority);
    }
}
