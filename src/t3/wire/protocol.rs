//! Which protocol a server speaks, and the messages that differ between the two.

use serde_json::{Value, json};

use super::{v1, v2};
use crate::{
    model::{Modes, Timestamp, string_enum, t3},
    t3::failure::{Failure, Result},
};

string_enum! {
    pub(crate) enum Protocol {
        /// T3 Code's releases.
        V1 = "v1",
        /// Its orchestration-v2 branch.
        V2 = "v2",
    }
}

/// What hallpass has been run against: a server's version, and the `schemaVersion` of its shell. Both are needed,
/// since the branch reports the version of the release that it started from.
const KNOWN: [(&str, Option<u32>, Protocol); 3] =
    [("0.0.31", None, Protocol::V1), ("0.0.32", None, Protocol::V1), ("0.0.28", Some(2), Protocol::V2)];

impl Protocol {
    /// The protocol that a server of this version speaks, if `confirm` agrees.
    pub(in crate::t3) fn of(version: &str) -> Result<Self> {
        let known = KNOWN.iter().find(|(known, ..)| *known == version);
        known.map(|(.., protocol)| *protocol).ok_or_else(|| Failure::Unsupported(version.into()))
    }

    pub(in crate::t3) fn confirm(version: &str, schema: Option<u32>) -> Result<()> {
        let is_known = KNOWN.iter().any(|known| (known.0, known.1) == (version, schema));
        if is_known { Ok(()) } else { Err(Failure::Unsupported(version.into())) }
    }

    /// Reads `GET /api/orchestration/threads/ID` from a server that started at `boot`. An archived thread is none.
    pub(in crate::t3) fn thread(self, body: &[u8], boot: Timestamp) -> Result<Option<t3::Thread>> {
        Ok(match self {
            Self::V1 => serde_json::from_slice::<v1::Detail>(body)?.into_thread(boot),
            Self::V2 => serde_json::from_slice::<v2::Detail>(body)?.into_thread(),
        })
    }

    /// The command that starts a turn. T3 runs a `commandId` once, however often it is sent.
    pub(in crate::t3) fn start_turn(self, thread: &str, modes: Modes, message: &str, text: &str) -> Value {
        match self {
            // The modes are required, and ignored: the turn runs in the thread's.
            Self::V1 => json!({
                "type": "thread.turn.start", "commandId": message, "threadId": thread, "createdAt": now(),
                "message": {"messageId": message, "role": "user", "text": text, "attachments": []},
                "runtimeMode": modes.runtime, "interactionMode": modes.interaction,
            }),
            Self::V2 => json!({
                "type": "message.dispatch", "commandId": message, "threadId": thread, "messageId": message,
                "text": text, "attachments": [], "dispatchMode": {"type": "queue_after_active"},
                "createdBy": "agent", "creationSource": "mcp",
            }),
        }
    }

    /// The command that stops the turn that `message` started.
    pub(in crate::t3) fn interrupt(self, thread: &str, message: &str, turn: &str) -> Value {
        let id = format!("{message}-stop");
        match self {
            Self::V1 => json!({
                "type": "thread.turn.interrupt", "commandId": id, "threadId": thread, "turnId": turn,
                "createdAt": now(),
            }),
            Self::V2 => json!({"type": "run.interrupt", "commandId": id, "threadId": thread, "runId": turn}),
        }
    }
}

/// With three decimals, as JavaScript writes it: T3 sorts these as text.
fn now() -> String {
    format!("{:.3}", Timestamp::now())
}
