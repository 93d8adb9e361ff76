//! Which protocol a server speaks, and the messages that differ between the two.

use serde_json::{Value, json};

use super::{shell::Shell, v1, v2};
use crate::{
    model::{Modes, Timestamp, string_enum, t3},
    t3::failure::{Failure, Result},
};

string_enum! {
    pub(crate) enum Protocol {
        /// T3 Code 0.0.
        V1 = "v1",
        /// T3 Code 0.1.
        V2 = "v2",
    }
}

/// The method that takes a command.
pub(in crate::t3) const DISPATCH: &str = "orchestration.dispatchCommand";
/// The versions of T3 Code that hallpass's checks run.
pub(in crate::t3) const TESTED_VERSIONS: [&str; 1] = ["0.0.42"];

impl Protocol {
    /// The protocol that a server's descriptor names. Before there were two, it named none.
    pub(in crate::t3) fn of(version: &str, named: &Value) -> Result<Self> {
        match named {
            _ if named.is_null() || *named == 1 => Ok(Self::V1),
            _ if *named == 2 => Ok(Self::V2),
            _ => Err(Failure::Unsupported { version: version.into(), protocol: format!("protocol {named}") }),
        }
    }

    /// Refuses a server whose list of threads is not that of the protocol that it named.
    pub(in crate::t3) fn confirm(self, version: &str, shell: &Shell) -> Result<()> {
        if shell.schema_version.is_some() == (self == Self::V2) {
            return Ok(());
        }
        Err(Failure::Unsupported { version: version.into(), protocol: "another protocol than it names".into() })
    }

    /// The number by which a client must name the protocol, if it must.
    pub(in crate::t3) fn number(self) -> Option<&'static str> {
        (self == Self::V2).then_some("2")
    }

    /// Reads `GET /api/orchestration/threads/ID` from a server that started at `boot`. An archived thread is none.
    pub(in crate::t3) fn thread(
        self,
        body: &[u8],
        boot: Timestamp,
        connected_at: Timestamp,
    ) -> Result<Option<t3::Thread>> {
        Ok(match self {
            Self::V1 => serde_json::from_slice::<v1::Detail>(body)?.into_thread(boot, connected_at),
            Self::V2 => serde_json::from_slice::<v2::Detail>(body)?.into_thread(),
        })
    }

    /// The method and the payload that make a thread in its project's folder, with no message yet.
    pub(in crate::t3) fn create_thread(self, new: &t3::NewThread, model: &Value) -> (&'static str, Value) {
        let mut payload = json!({
            "commandId": format!("hallpass-{}", new.id), "threadId": new.id, "projectId": new.project, "title": new.title,
            "modelSelection": model, "runtimeMode": new.modes.runtime, "interactionMode": new.modes.interaction,
        });
        match self {
            Self::V1 => {
                payload["type"] = "thread.create".into();
                payload["createdAt"] = now().into();
                payload["branch"] = Value::Null;
                payload["worktreePath"] = Value::Null;
                (DISPATCH, payload)
            }
            Self::V2 => {
                payload["workspaceStrategy"] = json!({"type": "root"});
                ("orchestration.launchThread", payload)
            }
        }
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
