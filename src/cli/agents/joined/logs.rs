//! Reads from an agent's own logs what no hook reports: Esc in Claude Code, and an API error or the sandbox in Codex.
//!
//! The formats are not documented. If one changes, the next prompt still ends the run as interrupted.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use serde_json::Value;

use super::{
    modes,
    state::{Ending, Turn},
};
use crate::model::{Modes, Timestamp};

const TAIL_BYTES: u64 = 256 << 10;
/// How long the hook of a turn that ended normally has to report it.
const HOOK_MILLISECONDS: i64 = 3000;

/// How Claude Code's turn ended, if it has ended with no hook.
pub(super) fn claude_ending(turn: &Turn) -> Option<Ending> {
    let transcript = turn.transcript.as_deref()?;
    let is_settled =
        |at: i64| at > turn.began.as_millisecond() && Timestamp::now().as_millisecond() - at > HOOK_MILLISECONDS;
    let sessions = fs::read_dir(transcript.ancestors().nth(3)?.join("sessions")).into_iter().flatten().flatten();
    let mut sessions = sessions.filter_map(|file| serde_json::from_slice::<Value>(&fs::read(file.path()).ok()?).ok());
    let ended = match sessions.find(|it| {
        it["sessionId"] == *turn.session_id
            && it["updatedAt"].as_i64() > Some(turn.began.as_millisecond() - HOOK_MILLISECONDS)
    }) {
        Some(it) => {
            matches!(it["status"].as_str(), Some("idle" | "shell")) && is_settled(it["statusUpdatedAt"].as_i64()?)
        }
        // Those files are named by process id, which two sandboxes can share.
        None => {
            let last = newest_first(transcript).into_iter().find(|line| line["message"].is_object())?;
            last["message"]["content"][0]["text"].as_str()?.starts_with("[Request interrupted by user")
                && is_settled(last["timestamp"].as_str()?.parse::<Timestamp>().ok()?.as_millisecond())
        }
    };
    ended.then(Ending::interrupted)
}

/// How Codex's turn ended, if it has ended with an error.
pub(super) fn codex_ending(turn: &Turn, id: &str) -> Option<Ending> {
    let lines = newest_first(turn.transcript.as_deref()?);
    let end =
        lines.iter().map(|line| &line["payload"]).find(|it| it["type"] == "task_complete" && it["turn_id"] == id)?;
    end["error"]["message"].as_str().map(Ending::failed)
}

/// The modes of Codex's turn. Its hooks give only its approval policy, though its sandbox decides what runs unasked.
pub(super) fn codex_modes(transcript: &Path, id: &str) -> Option<Modes> {
    let lines = newest_first(transcript);
    let context =
        &lines.iter().find(|line| line["type"] == "turn_context" && line["payload"]["turn_id"] == id)?["payload"];
    let sandbox = modes::named(context["sandbox_policy"]["type"].as_str()?);
    let is_automatic = context["approvals_reviewer"].as_str().is_some_and(|reviewer| reviewer != "user");
    Some(if is_automatic && sandbox.within(modes::named("auto")) { modes::named("auto") } else { sandbox })
}

/// The last lines of a file of JSON lines.
fn newest_first(path: &Path) -> Vec<Value> {
    let mut tail = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail)
    });
    tail.rsplit(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}
