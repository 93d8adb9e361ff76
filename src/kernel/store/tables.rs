//! The tables that several features share, and their records. A feature declares its own beside its
//! code. A name, a key's shape and a field's name are part of the format.

use serde::{Deserialize, Serialize};

use super::{Key, Table};
use crate::{
    grant::{PublicKey, RevocationId},
    model::{
        Address, EnvironmentId, GrantId, Item, Project, ProjectId, Revoked, Run, RunId, RunStatus, Thread, ThreadId,
        Timestamp, string_enum, text,
    },
};

pub(in crate::kernel) static FORMAT: Table<(), u32> = Table::new("format");
pub(in crate::kernel) static ENVIRONMENT: Table<(), Environment> = Table::new("environment");
pub(in crate::kernel) static KEYS: Table<u64, KeyRecord> = Table::new("keys");
/// Has its row while calls across projects are stopped.
pub(in crate::kernel) static PAUSE: Table<(), Pause> = Table::new("pause");

pub(in crate::kernel) static PROJECTS: Table<ProjectId, Project> = Table::new("projects");
pub(in crate::kernel) static THREADS: Table<ThreadId, Thread> = Table::new("threads");
pub(in crate::kernel) static THREADS_BY_PROJECT: Table<(ProjectId, ThreadId), ThreadId> =
    Table::new("threads_by_project");
/// By the keys of `name_keys`.
pub(in crate::kernel) static THREADS_BY_NAME: Table<NameKey, ThreadId> = Table::new("threads_by_name");
/// An id is never used again, or a token would reach the newcomer.
pub(in crate::kernel) static DELETED_PROJECTS: Table<ProjectId, ()> = Table::new("deleted_projects");
pub(in crate::kernel) static DELETED_THREADS: Table<ThreadId, ()> = Table::new("deleted_threads");

/// By thread and ordinal.
pub(in crate::kernel) static RUNS: Table<(ThreadId, u64), Run> = Table::new("runs");
/// By thread and position.
pub(in crate::kernel) static ITEMS: Table<(ThreadId, u64), Item> = Table::new("items");
/// By thread and serial number.
pub(in crate::kernel) static TEXTS: Table<(ThreadId, u64), String> = Table::new("texts");
/// Thread, whether held, and place, to the run's ordinal.
pub(in crate::kernel) static QUEUE: Table<(ThreadId, bool, u64), u64> = Table::new("queue");
/// What one sender has sent to one thread.
pub(in crate::kernel) static SENT: Table<(ThreadId, Address), Sent> = Table::new("sent");
/// Agents' runs that have not ended, by grant and by sender, then by thread and ordinal.
pub(in crate::kernel) static OPEN_RUNS: Table<(Owner, ThreadId, u64), (ThreadId, u64)> = Table::new("open_runs");
/// A thread, one that it may read, and the ordinal of the run whose message attached it.
pub(in crate::kernel) static ATTACHMENTS: Table<(ThreadId, ThreadId, u64), ThreadId> = Table::new("attachments");

/// Each hand-off's number and run, by the keys of `status_key`.
pub(in crate::kernel) static HANDOFFS_BY_STATUS: Table<(RunStatus, u64), (u64, RunId)> =
    Table::new("handoffs_by_status");

pub(in crate::kernel) static GRANTS: Table<GrantId, GrantRecord> = Table::new("grants");
/// By serial number, which is the order of minting.
pub(in crate::kernel) static GRANT_ORDER: Table<u64, GrantId> = Table::new("grant_order");
/// The revocation list, with when each id came onto it.
pub(in crate::kernel) static REVOKED: Table<RevocationId, Timestamp> = Table::new("revoked");
/// Every grant that a thread was given, by serial number.
pub(in crate::kernel) static GRANTS_BY_THREAD: Table<(ThreadId, u64), GrantId> = Table::new("grants_by_thread");
/// What each thread may have a claim on, oldest grant first. A grant's rows go when it is revoked, or soon after it
/// expires; the token decides in every case.
pub(in crate::kernel) static REACH: Table<(ThreadId, Reach, u64), Reached> = Table::new("reach");
/// The last grant that reached there until it ended.
pub(in crate::kernel) static ENDED_REACH: Table<(ThreadId, Reach), Reached> = Table::new("ended_reach");
/// The grants that `REACH` still lists, by the second at which they expire, then by serial number. A grant with an
/// expiry and no row here has ended, whatever the clock says.
pub(in crate::kernel) static EXPIRIES: Table<(u64, u64), GrantId> = Table::new("expiries");
/// A grant, a thread that was messaged under it, and the sender.
pub(in crate::kernel) static MESSAGED: Table<(GrantId, ThreadId, Address), Messaged> = Table::new("messaged");

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Environment {
    pub id: EnvironmentId,
    pub identity: PublicKey,
    /// The id of the key that signs new grants.
    pub root_key: u32,
}

string_enum! {
    pub(crate) enum KeyState {
        /// Signs new grants.
        Active = "active",
        /// Signs nothing more, and its grants still hold.
        Verifying = "verifying",
        /// Its grants have ended.
        Retired = "retired",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Key)]
pub(crate) struct KeyRecord {
    pub id: u32,
    /// Ed25519, in hexadecimal.
    #[schema(value_type = String)]
    pub public_key: PublicKey,
    pub state: KeyState,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pause {
    pub since: Timestamp,
    pub reason: Option<String>,
    /// Within a project too, only the user's messages start a run.
    #[serde(default)]
    pub stops_all: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    /// The ordinal of the run that its last message made or joined.
    pub newest: u64,
    /// How many of its messages are in the queue.
    pub queued: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum Owner {
    Grant(GrantId),
    Sender(Address),
}

impl Key for Owner {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Grant(grant) => tagged(0, grant, out),
            Self::Sender(sender) => tagged(1, sender, out),
        }
    }
}

/// Who holds a grant, and so which of its token's blocks are this environment's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Holder {
    /// A thread here, for projects here.
    Thread(ThreadId),
    /// Another environment, for projects here.
    Environment(EnvironmentId),
    /// A thread here, for projects of `environment`. The token is the link's, and the blocks from `first_block` on.
    #[serde(rename = "abroad")]
    Remote { thread: ThreadId, environment: EnvironmentId, first_block: usize },
}

/// What the token allows is not stored: it is decoded from the token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GrantRecord {
    pub id: GrantId,
    pub serial: u64,
    pub holder: Holder,
    pub token: String,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// The number of the revocation's audit entry. It orders events that share a millisecond.
    #[serde(default)]
    pub revoked_seq: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Revoked>,
    /// The expired grant that this one renews, and the grant that renews this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews: Option<GrantId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed_as: Option<GrantId>,
    /// When it last got a whole new token. `max_lifetime` counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_at: Option<Timestamp>,
    /// When `max_lifetime` ended it. Lifting the limit does not bring it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlived_at: Option<Timestamp>,
}

impl Holder {
    pub fn thread(&self) -> Option<&ThreadId> {
        match self {
            Self::Thread(thread) | Self::Remote { thread, .. } => Some(thread),
            Self::Environment(_) => None,
        }
    }

    /// Whether `holder` holds the grant, for projects of `destination`.
    pub fn is_remote(&self, holder: &ThreadId, destination: &EnvironmentId) -> bool {
        matches!(self, Self::Remote { thread, environment, .. } if thread == holder && environment == destination)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Reach {
    /// A project here, under a grant that the thread holds.
    Project(ProjectId),
    /// Another environment, under a grant that the thread holds.
    Environment(EnvironmentId),
    /// A thread that messaged it.
    Sender(Address),
}

impl Key for Reach {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Project(project) => tagged(0, project, out),
            Self::Environment(environment) => tagged(1, environment, out),
            Self::Sender(sender) => tagged(2, sender, out),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reached {
    pub reach: Reach,
    pub grant: GrantId,
    pub serial: u64,
    /// In `ENDED_REACH`: when the grant ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<(Timestamp, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Messaged {
    pub thread: ThreadId,
    pub sender: Address,
    /// For a sender in another environment: the ids there of the grants that it used, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origin_grants: Vec<GrantId>,
}

/// A thread's run by its id.
pub(crate) fn run(db: &dyn super::Read, thread: &ThreadId, id: &RunId) -> Result<Option<Run>, super::Error> {
    let Some(ordinal) = id.ordinal() else { return Ok(None) };
    Ok(db.get(&RUNS, &(thread.clone(), ordinal))?.filter(|run| run.id == *id))
}

/// A folded name, the thread that has it, and whether it is that thread's title or its id.
type NameKey = (String, ThreadId, bool);

/// The keys of a thread's id and of its title.
pub(in crate::kernel) fn name_keys(thread: &Thread) -> [NameKey; 2] {
    [(thread.id.as_str(), false), (thread.title.as_str(), true)]
        .map(|(name, is_title)| (text::fold(name), thread.id.clone(), is_title))
}

/// Every hand-off that has not ended is filed as queued, so its row moves only once.
pub(in crate::kernel) fn status_key(status: RunStatus, number: u64) -> (RunStatus, u64) {
    (if status.has_ended() { status } else { RunStatus::Queued }, number)
}

fn tagged(tag: u8, key: &impl Key, out: &mut Vec<u8>) {
    out.push(tag);
    key.encode(out);
}
