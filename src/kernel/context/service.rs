//! The handle that the outer layers hold. It starts transactions, and waits for commits.

use std::{fs::File, ops::Deref, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    refusal::{Refusal, Result},
    state::Context,
    transaction::{Hosts, ReadTx, WriteTx},
};
use crate::{kernel::store::Store, model::Timestamp};

type Work<T> = Box<dyn FnOnce(&mut WriteTx<'_>) -> Result<T> + Send>;

/// One environment: its [`Context`], to which it dereferences, and its store.
pub(crate) struct Service {
    context: Context,
    pub store: Store,
    /// Applies the events of each write.
    dispatch: fn(&mut WriteTx) -> Result<()>,
    pub(in crate::kernel) hosts: Hosts,
    _folder_lock: File,
}

impl Deref for Service {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Service {
    pub(in crate::kernel) fn new(
        context: Context,
        store: Store,
        dispatch: fn(&mut WriteTx) -> Result<()>,
        hosts: Hosts,
        folder_lock: File,
    ) -> Self {
        Self { context, store, dispatch, hosts, _folder_lock: folder_lock }
    }

    /// Runs `work` on the newest durable state. It blocks no writer.
    pub fn read<T>(&self, work: impl FnOnce(ReadTx<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.store.snapshot()?;
        work(ReadTx { db: snapshot.db(), context: self, now: self.now(), for_analysis: false })
    }

    /// As `read`, on a thread where it delays no call.
    pub async fn read_long<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(ReadTx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = Arc::clone(self);
        // Boxed, or the compiler would copy tokio's task code for each caller.
        let read: Box<dyn FnOnce() -> Result<T> + Send> = Box::new(move || service.read(work));
        tokio::task::spawn_blocking(read).await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Runs `work` in the single writer, with all that follows from it. The answer comes once that is durable, and a
    /// refusal leaves nothing behind. The work is done even if the future is dropped.
    pub fn write<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(&mut WriteTx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        self.write_boxed(Box::new(work))
    }

    /// The compiler makes one copy of this for each type of answer, and not for each caller.
    fn write_boxed<T: Send + 'static>(self: &Arc<Self>, work: Work<T>) -> impl Future<Output = Result<T>> + use<T> {
        let (service, span) = (Arc::clone(self), tracing::Span::current());
        self.store.write(move |db| {
            let _entered = span.enter();
            let mut tx = WriteTx::new(db, &service, service.hosts);
            let answer = work(&mut tx)?;
            (service.dispatch)(&mut tx).map(|()| answer)
        })
    }

    /// Sleeps until `changed` completes, or the deadline or `expiry` comes.
    pub async fn sleep(
        &self,
        changed: impl Future<Output = ()>,
        deadline: Instant,
        expiry: Option<Timestamp>,
    ) -> Result<()> {
        let left = expiry.map(|end| Duration::try_from(end.duration_since(self.now())).unwrap_or_default());
        let until = left.and_then(|left| Instant::now().checked_add(left)).map_or(deadline, |end| end.min(deadline));
        tokio::select! {
            () = self.stopping.cancelled() => Err(Refusal::stopping()),
            () = changed => Ok(()),
            () = tokio::time::sleep_until(until) => Ok(()),
        }
    }
}
