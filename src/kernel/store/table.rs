//! Typed names for redb tables. Every table maps ordered bytes to JSON, so that a record can gain a field.

use std::{marker::PhantomData, ops::Bound, sync::OnceLock};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::{
    grant::RevocationId,
    model::{Address, EnvironmentId, GrantId, ProjectId, RunId, RunStatus, SentFileId, ThreadId},
};

/// The most tables that the program may declare. A transaction keeps each open in a slot of its own.
pub(super) const SLOTS: usize = 128;

/// The tables that code outside the kernel owns. No access check reads one.
const OUTSIDE_KERNEL: &[&str] = &[
    "allowed_commands",
    "approval_answers",
    "approvals",
    "backlog",
    "conversations",
    "grant_requests",
    "grant_requests_by_thread",
    "joined_confined",
    "network_dismissed",
    "network_hosts",
    "network_reached",
    "network_runs",
    "network_waiting",
    "t3_entries",
    "t3_projects",
    "t3_threads",
    "t3_wrapped",
    "working",
    "worktrees_to_remove",
];

pub(super) type Bytes = &'static [u8];
pub(super) type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);
pub(super) type RawValue<'a> = redb::AccessGuard<'a, Bytes>;
pub(super) type RawRows<'a> = redb::Range<'a, Bytes, Bytes>;
pub(super) type Definition<'a> = redb::TableDefinition<'a, Bytes, Bytes>;

/// A table's name, whatever its types.
pub(crate) struct Handle {
    pub(super) name: &'static str,
    slot: OnceLock<usize>,
}

impl Handle {
    /// Handles with one name share a slot, so that a migration can read a table under the types that it had.
    pub(super) fn slot(&self) -> usize {
        static NAMES: Mutex<Vec<&str>> = Mutex::new(Vec::new());
        *self.slot.get_or_init(|| {
            let mut names = NAMES.lock();
            names.iter().position(|name| *name == self.name).unwrap_or_else(|| {
                names.push(self.name);
                names.len() - 1
            })
        })
    }

    pub(super) fn definition(&self) -> Definition<'static> {
        Definition::new(self.name)
    }
}

/// Declare one as a `static`. A table that was never written to reads as empty, so a new one needs no migration.
pub(crate) struct Table<K, V> {
    pub(super) handle: Handle,
    types: PhantomData<fn(K) -> V>,
}

impl<K, V: DeserializeOwned> Table<K, V> {
    /// For a table of code outside the kernel. A `static` whose name is not in `OUTSIDE_KERNEL` does not compile, so such code
    /// cannot reach one of the kernel's tables by declaring it again.
    pub const fn outside_kernel(name: &'static str) -> Self {
        let mut at = 0;
        while !name.eq_ignore_ascii_case(OUTSIDE_KERNEL[at]) {
            at += 1;
            assert!(at < OUTSIDE_KERNEL.len(), "a table outside the kernel must be listed in OUTSIDE_KERNEL");
        }
        Self::new(name)
    }

    pub(in crate::kernel) const fn new(name: &'static str) -> Self {
        Self { handle: Handle { name, slot: OnceLock::new() }, types: PhantomData }
    }
}

/// Bytes that sort as the key does, and of which no key's are the beginning of another's.
pub(crate) trait Key {
    fn encode(&self, out: &mut Vec<u8>);

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        self.encode(&mut out);
        out
    }
}

/// The leading parts of the key `K`.
pub(crate) trait Prefix<K>: Key {}
impl<A: Key, B> Prefix<(A, B)> for A {}
impl<A: Key, B, C> Prefix<(A, B, C)> for A {}
impl<A: Key, B: Key, C> Prefix<(A, B, C)> for (A, B) {}

/// Text ends with a zero byte. One within it is written as the two bytes of overlong UTF-8, which no text holds.
impl Key for str {
    fn encode(&self, out: &mut Vec<u8>) {
        if self.as_bytes().contains(&0) {
            out.extend(Vec::from_iter(self.split('\0').map(str::as_bytes)).join(&[0xc0, 0x80][..]));
        } else {
            out.extend_from_slice(self.as_bytes());
        }
        out.push(0);
    }
}

macro_rules! text_keys {
    ($($key:ty),+) => {$(
        impl Key for $key {
            fn encode(&self, out: &mut Vec<u8>) {
                self.as_str().encode(out);
            }
        }
    )+};
}
text_keys!(String, EnvironmentId, GrantId, ProjectId, RunId, RunStatus, SentFileId, ThreadId);

/// The key of a table with one row.
impl Key for () {
    fn encode(&self, _: &mut Vec<u8>) {}
}

impl Key for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Key for u64 {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Key for RevocationId {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
    }
}

impl Key for Address {
    fn encode(&self, out: &mut Vec<u8>) {
        self.environment.encode(out);
        self.thread.encode(out);
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<A: Key, B: Key, C: Key> Key for (A, B, C) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
        self.2.encode(out);
    }
}
