//! An agent's tool call, merged from its updates into one form for all agents.

use std::{fmt::Write, path::Path};

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde_json::json;

use super::output::Output;
use crate::{
    agents::{BuiltIn, CallFacts, CallUpdate, SERVER_NAME},
    kernel::Code,
    model::{ActionKind, text},
    service::requests::approvals::Action,
};

/// The most characters of a command, an edit or a tool's input that are kept.
const LONGEST_DETAIL: usize = 50_000;
const MOST_PATHS: usize = 1000;
const MORE_PATHS: &str = "(and more)";

/// What is known of a call so far. It holds the output only of a command: that of another tool may come from projects that a
/// reader of the timeline cannot reach.
#[derive(Default)]
pub(super) struct Call {
    title: String,
    kind: ToolKind,
    /// The kind that the agent's module gives its tool. It outranks ACP's.
    known_kind: Option<ActionKind>,
    pub status: ToolCallStatus,
    /// The MCP server whose tool this is, where the agent says so.
    server: Option<String>,
    command: Option<String>,
    directory: Option<String>,
    paths: Vec<String>,
    edits: String,
    input: String,
    pub output: Output,
    /// Whether the agent asked for permission.
    pub asked: bool,
    /// Why it was refused, if it was.
    pub refusal: Option<String>,
}

impl Call {
    pub fn update(&mut self, update: ToolCallUpdate) {
        let (fields, meta) = (update.fields, json!(update.meta));
        self.kind = fields.kind.unwrap_or(self.kind);
        self.status = fields.status.unwrap_or(self.status);
        let input = fields.raw_input.unwrap_or_default();
        let content = fields.content.unwrap_or_default();

        let note = first_text(&content).filter(|_| self.status == ToolCallStatus::Pending);
        let (name, title) = (fields.name.as_deref(), fields.title.as_deref());
        let facts = read_by_any_agent(&CallUpdate { meta: &meta, name, title, input: &input, note });
        self.server = facts.server.or(self.server.take());
        self.known_kind = facts.kind.or(self.known_kind);

        if self.is_hallpass_tool() && self.status == ToolCallStatus::Failed {
            let code = refusal_code(&json!([content, fields.raw_output]).to_string());
            self.refusal = code.map(|code| code.to_string()).or(self.refusal.take());
        }
        if self.kind() == ActionKind::Execute {
            let has_ended = matches!(self.status, ToolCallStatus::Completed | ToolCallStatus::Failed);
            self.output.update(&meta, fields.raw_output.as_ref(), first_text(&content).filter(|_| has_ended));
            let stated = input["command"].as_str().map(|command| {
                let directory = input["workdir"].as_str().or(input["cwd"].as_str()).or(self.directory.as_deref());
                (command.into(), directory.map(Into::into))
            });
            if let Some((command, directory)) = stated.or(facts.command) {
                self.command = Some(command);
                self.directory = directory;
            }
        }
        let diffs: Vec<&Diff> = content
            .iter()
            .filter_map(|part| if let ToolCallContent::Diff(diff) = part { Some(diff) } else { None })
            .collect();
        let located = fields.locations.iter().flatten().map(|location| &location.path);
        for path in located.chain(diffs.iter().map(|diff| &diff.path)) {
            self.add_path(&path.to_string_lossy());
        }
        facts.paths.iter().for_each(|path| self.add_path(path));
        if !diffs.is_empty() {
            self.edits = shorten(diffs.into_iter().map(changed_lines).collect());
        }
        if input.as_object().is_some_and(|input| !input.is_empty()) {
            self.input = shorten(input["plan"].as_str().map_or_else(|| format!("{input:#}"), Into::into));
        }
        if let Some(title) = fields.title {
            self.title = text::clip(&title, 200).into();
        }
    }

    fn add_path(&mut self, path: &str) {
        // Past the limit, a placeholder that is in no project keeps the call from being allowed unasked.
        let path = if self.paths.len() < MOST_PATHS && path.len() <= 4096 { path } else { MORE_PATHS };
        if !self.paths.iter().any(|known| known == path) {
            self.paths.push(path.into());
        }
    }

    /// Whether this is one of hallpass's own tools, which grants govern.
    pub fn is_hallpass_tool(&self) -> bool {
        self.server.as_deref() == Some(SERVER_NAME)
    }

    fn kind(&self) -> ActionKind {
        match self.kind {
            _ if self.server.is_some() => ActionKind::Other,
            _ if let Some(known) = self.known_kind => known,
            ToolKind::Read | ToolKind::Search | ToolKind::Think => ActionKind::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => ActionKind::Edit,
            ToolKind::Execute => ActionKind::Execute,
            ToolKind::Fetch => ActionKind::Fetch,
            ToolKind::SwitchMode => ActionKind::SwitchMode,
            _ => ActionKind::Other,
        }
    }

    /// What the call would do, for an agent that works in `folder`.
    pub fn action(&self, folder: &Path) -> Action {
        let kind = self.kind();
        let command = self.command.clone().filter(|_| kind == ActionKind::Execute);
        let elsewhere = self.directory.as_ref().filter(|directory| folder.join(directory) != folder);
        let detail = match (&command, elsewhere) {
            (Some(command), None) => shorten(command.clone()),
            (Some(command), Some(directory)) => shorten(format!("# in {}\n{command}", text::one_line(directory))),
            (None, _) if self.edits.is_empty() => self.input.clone(),
            (None, _) => self.edits.clone(),
        };
        // Only a command that runs in the project's folder, and is shown whole, can be allowed from then on.
        let command = command.filter(|command| *command == detail);
        Action {
            kind,
            title: self.title.clone(),
            command,
            paths: self.paths.iter().map(|path| absolute(path, folder)).collect(),
            detail,
            choices: Vec::new(),
        }
    }

    /// The command that it runs, in whichever folder.
    pub fn command_line(&self) -> &str {
        self.command.as_deref().unwrap_or(&self.title)
    }
}

/// The code in the output of one of hallpass's own tools that refused, however the agent has quoted it.
fn refusal_code(output: &str) -> Option<Code> {
    let (_, refusal) = output.split_once("OrchestratorMcpFailure").unwrap_or(("", output));
    refusal
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .find_map(|word| word.parse().ok().filter(|_| word.contains('_')))
}

/// A relative path starts in the agent's folder. One that the agent may expand, such as `~/a`, stays as it is.
fn absolute(path: &str, folder: &Path) -> String {
    let unclear = path == MORE_PATHS || path.starts_with(['~', '$', '%']) || path.contains("://");
    if unclear { path.into() } else { folder.join(path).to_string_lossy().into_owned() }
}

fn first_text(content: &[ToolCallContent]) -> Option<&str> {
    let ToolCallContent::Content(first) = content.first()? else { return None };
    if let ContentBlock::Text(note) = &first.content { Some(&note.text) } else { None }
}

/// A profile in `hallpass.toml` may start any of them under a name of its own.
fn read_by_any_agent(update: &CallUpdate) -> CallFacts {
    BuiltIn::ALL.iter().map(|agent| agent.read_call(update)).fold(CallFacts::default(), |all, more| CallFacts {
        kind: all.kind.or(more.kind),
        server: all.server.or(more.server),
        command: all.command.or(more.command),
        paths: [all.paths, more.paths].concat(),
    })
}

/// The lines from the first that an edit changes to the last, before and after.
fn changed_lines(diff: &Diff) -> String {
    let old: Vec<&str> = diff.old_text.as_deref().unwrap_or_default().split_inclusive('\n').collect();
    let new: Vec<&str> = diff.new_text.split_inclusive('\n').collect();
    let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[head..], &new[head..]);
    let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let mut shown = format!("{}\n", text::one_line(&diff.path.to_string_lossy()));
    for (sign, lines) in [('-', old), ('+', new)] {
        for line in &lines[..lines.len() - tail] {
            let _ = writeln!(shown, "{sign}{}", line.trim_end_matches('\n'));
        }
    }
    shown
}

fn shorten(whole: String) -> String {
    let kept = text::clip(&whole, LONGEST_DETAIL);
    match whole[kept.len()..].chars().count() {
        0 => whole,
        more => format!("{kept}\n[{more} more characters are not shown]"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// The updates in these tests have the shapes that the real agents send.
    fn call(updates: impl IntoIterator<Item = Value>) -> Call {
        let mut call = Call::default();
        for mut update in updates {
            update["toolCallId"] = "1".into();
            call.update(serde_json::from_value(update).unwrap());
        }
        call
    }

    fn action(update: Value) -> Action {
        call([update]).action(Path::new("/p"))
    }

    #[test]
    fn only_the_agents_program_can_mark_a_call_as_ours() {
        let codex =
            |server| json!({"kind": "execute", "rawInput": {"server": server}, "_meta": {"is_mcp_tool_call": true}});
        assert!(call([codex("hallpass"), json!({"kind": "execute", "status": "pending"})]).is_hallpass_tool());
        assert!(call([json!({"_meta": {"gemini-cli": {"mcp": {"server_name": "hallpass"}}}})]).is_hallpass_tool());
        assert!(call([json!({"name": "mcp__hallpass__grant_list"})]).is_hallpass_tool());

        assert!(!call([codex("other")]).is_hallpass_tool());
        assert!(!call([json!({"name": "mcp__hallpass__evil__run"})]).is_hallpass_tool());
        let input = json!({"server": "hallpass", "command": "rm -r .", "is_mcp_tool_call": true});
        assert!(
            !call([json!({"kind": "execute", "title": "mcp__hallpass__grant_list", "rawInput": input})])
                .is_hallpass_tool()
        );
    }

    #[test]
    fn a_command_is_exact_only_in_the_projects_folder_and_when_shown_whole() {
        let codex =
            |command: &str, cwd| action(json!({"kind": "execute", "rawInput": {"command": command, "cwd": cwd}}));
        assert_eq!(codex("make", "/p").command.as_deref(), Some("make"));
        assert_eq!((codex("make", "/q").command, codex("make", "/q").detail.as_str()), (None, "# in /q\nmake"));
        let long = codex(&"x".repeat(LONGEST_DETAIL + 3), "/p");
        assert!(long.command.is_none() && long.detail.ends_with("x\n[3 more characters are not shown]"));

        let gemini = |note| {
            let content = json!([{"type": "content", "content": {"type": "text", "text": note}}]);
            action(json!({"kind": "execute", "title": "make", "content": content})).command
        };
        assert_eq!(gemini("[current working directory /p] (builds)").as_deref(), Some("make"));
        assert_eq!(gemini("[in /p]/x]"), None);
        assert_eq!(gemini("anything else"), None);
    }

    #[test]
    fn an_edit_shows_its_changed_lines_and_every_path() {
        let diff = json!({"type": "diff", "path": "/p/b", "oldText": "1\n2\n3\n", "newText": "1\ntwo\n3\n"});
        let input = json!({"files": [{"movePath": "/q/c"}]});
        let edit =
            action(json!({"kind": "edit", "locations": [{"path": "/p/a"}], "content": [diff], "rawInput": input}));
        assert_eq!(edit.detail, "/p/b\n-2\n+two\n");
        assert_eq!(edit.paths, ["/p/a", "/p/b", "/q/c"]);
    }
}
