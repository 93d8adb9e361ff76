//! A disk in memory under redb, which fails when told and forgets in a power cut what was not synced.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use crate::kernel::{Result, store::Opener};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Half of the write reaches the disk.
    Write,
    Sync,
    /// No write and no growth.
    Full,
}

#[derive(Debug, Default)]
struct State {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Range<usize>>,
    /// Counts down the operations of the fault's kind, which fail while it holds 0.
    plan: Option<(Fault, Range<i64>)>,
    failures: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<State>>);

fn resize(bytes: &mut Vec<u8>, len: usize) {
    // `Vec::resize` fills byte by byte in a debug build.
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

impl State {
    fn meet(&mut self, fault: Fault) -> io::Result<()> {
        let Some((_, due)) = self.plan.as_mut().filter(|(planned, _)| *planned == fault) else { return Ok(()) };
        let fails = due.contains(&0);
        *due = due.start - 1..due.end - 1;
        self.failures += usize::from(fails);
        match fault {
            _ if !fails => Ok(()),
            Fault::Full => Err(io::ErrorKind::StorageFull.into()),
            _ => Err(io::Error::other("the disk failed")),
        }
    }

    /// Brings `synced` up to date with the writes that `kept` picks by their number.
    fn settle(&self, synced: &mut Vec<u8>, kept: impl Fn(usize) -> bool) {
        resize(synced, self.bytes.len());
        for (_, span) in self.unsynced.iter().enumerate().filter(|&(number, _)| kept(number)) {
            let span = span.start.min(synced.len())..span.end.min(synced.len());
            synced[span.clone()].copy_from_slice(&self.bytes[span]);
        }
    }
}

impl Disk {
    /// The disk starts as a copy of the new database at `path`, which is not used again.
    pub fn opener(&self, path: PathBuf) -> Opener {
        let disk = self.clone();
        Box::new(move || {
            if disk.0.lock().bytes.is_empty() {
                let bytes = std::fs::read(&path).unwrap();
                *disk.0.lock() = State { synced: bytes.clone(), bytes, ..State::default() };
            }

            redb::Builder::new()
                .set_cache_size(1 << 24)
                .set_check_integrity_on_open(true)
                .create_with_backend(disk.clone())
        })
    }

    /// Fails these operations of the fault's kind, counted from now.
    pub fn fail(&self, fault: Fault, operations: Range<i64>) {
        self.0.lock().plan = Some((fault, operations));
    }

    /// Ends the fault, and says how many operations have failed.
    pub fn mend(&self) -> usize {
        let mut state = self.0.lock();
        state.plan = None;
        state.failures
    }

    /// What was synced, and the later writes that the bits of `luck` pick.
    pub fn after_power_cut(&self, luck: u64) -> Self {
        let state = self.0.lock();
        let mut bytes = state.synced.clone();
        state.settle(&mut bytes, |number| luck >> (number % 64) & 1 == 1);
        Self(Arc::new(Mutex::new(State { synced: bytes.clone(), bytes, ..State::default() })))
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (state, start) = (self.0.lock(), offset as usize);
        let found = state.bytes.get(start..start + out.len()).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        out.copy_from_slice(found);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let (mut state, len) = (self.0.lock(), len as usize);
        let old = state.bytes.len();
        if len > old {
            state.meet(Fault::Full)?;
            state.unsynced.push(old..len);
        }
        resize(&mut state.bytes, len);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut state = self.0.lock();
        state.meet(Fault::Sync)?;
        let mut synced = std::mem::take(&mut state.synced);
        state.settle(&mut synced, |_| true);
        (state.synced, state.unsynced) = (synced, Vec::new());
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.0.lock();
        state.meet(Fault::Full)?;
        let outcome = state.meet(Fault::Write);
        let data = if outcome.is_ok() { data } else { &data[..data.len() / 2] };
        let span = offset as usize..offset as usize + data.len();
        state.bytes[span.clone()].copy_from_slice(data);
        state.unsynced.push(span);
        Ok(outcome?)
    }
}
