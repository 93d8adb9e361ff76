//! What the scripted agent does with a message. It knows a few orders, one to a line.
//!
//! `Ask PROJECT to TASK` hands a task on. `Run COMMAND`, `Read PATH` and `Write PATH TEXT` act, after asking. `Call TOOL
//! JSON` calls one of hallpass's tools. `Repeat` answers with the whole prompt, and `Session` with the conversation's id.
//! `Start PROJECT to TASK` starts a worker, and a semicolon in that task begins a new line. `Cancel` takes back the newest
//! open hand-off. `Question TEXT` asks the sender, and every question is answered with yes.
//! A task from another thread that is none of these is noted in a file.

use std::{path::Path, process::Stdio};

use agent_client_protocol::{
    Client,
    v1::{ConnectionTo, schema::*},
};
use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::tools::Tools;
use crate::model::random_suffix;

const HELP: &str = "I am a scripted agent, with no model behind me. Try: Ask api to add a /health route";

pub(super) struct Turn {
    pub client: ConnectionTo<Client>,
    pub session: SessionId,
    pub tools: Tools,
}

impl Turn {
    /// Acts on one prompt, and returns the answer.
    pub async fn follow(&self, prompt: &str) -> Result<String> {
        let quoted = quoted_text(prompt);
        if quoted.is_some_and(|(header, _)| header.starts_with("Question")) {
            return Ok("Yes.".into());
        }
        if let Some((header, text)) = quoted
            && !header.starts_with("Message")
        {
            let thread = header.split_once(" of thread ").and_then(|(_, rest)| rest.split(' ').next());
            return Ok(format!("{} answered: {text}", thread.unwrap_or_default()));
        }
        let text = quoted.map_or(prompt, |(_, text)| text);
        let mut answers = Vec::new();
        for line in text.lines() {
            let (verb, rest) = first_word(line);
            let (name, more) = first_word(rest);
            answers.push(match verb.to_lowercase().as_str() {
                "ask" | "tell" => {
                    self.hand_on(name, more).await.unwrap_or_else(|error| format!("I could not ask {name}. {error}"))
                }
                "start" => self
                    .start(name, more)
                    .await
                    .unwrap_or_else(|error| format!("I could not start one in {name}. {error}")),
                "cancel" => self.cancel().await.unwrap_or_else(|error| format!("I could not cancel. {error}")),
                "question" => self.question(rest).await.unwrap_or_else(|error| format!("I could not ask. {error}")),
                "run" => self.shell(rest).await?,
                "read" => self.read(rest).await?,
                "write" => self.append(name, more).await?,
                "call" => {
                    match self.tool(name, serde_json::from_str(more).context("Call needs a tool and JSON")?).await {
                        Ok(result) => result.to_string(),
                        Err(refusal) => refusal.to_string(),
                    }
                }
                "repeat" => prompt.into(),
                "session" => self.session.to_string(),
                _ => continue,
            });
        }
        match quoted {
            _ if !answers.is_empty() => Ok(answers.join("\n")),
            None => Ok(HELP.into()),
            Some(_) => match text.split_whitespace().find(|word| word.starts_with('/')) {
                Some(route) => self.append("routes.txt", &format!("GET {route}")).await,
                None => self.append("TASKS.md", &format!("- {}", text.lines().next().unwrap_or_default())).await,
            },
        }
    }

    async fn hand_on(&self, project: &str, task: &str) -> Result<String> {
        let project = project.trim_end_matches([',', ':']).to_lowercase();
        let list = self.tool("t3_thread_list", json!({"projectId": project})).await?;
        let threads = list["threads"].as_array().into_iter().flatten().map(|thread| &thread["threadId"]);
        let thread = threads.filter(|id| **id != list["currentThreadId"]).find_map(Value::as_str);
        let thread = thread.context("It has no other thread.")?;
        let task = task.strip_prefix("to ").unwrap_or(task);
        let receipt =
            self.tool("t3_thread_send", json!({"threadId": thread, "message": task, "replyWhenDone": true})).await?;
        Ok(match receipt["heldReason"].as_str() {
            Some(reason) => format!("My message to {thread} is held for you to release ({reason})."),
            None => format!("I asked {thread} to {task}. Its result will wake me."),
        })
    }

    async fn start(&self, project: &str, task: &str) -> Result<String> {
        let message = task.strip_prefix("to ").unwrap_or(task).replace("; ", "\n");
        let receipt = self.tool("handoff_start", json!({"projectId": project, "message": message})).await?;
        let place =
            receipt["branch"].as_str().map_or("in the project's folder".into(), |it| format!("on the branch {it}"));
        Ok(format!("I started a worker in {project}, {place}."))
    }

    async fn cancel(&self) -> Result<String> {
        let open = json!({"statuses": ["queued", "starting", "running", "waiting"], "limit": 1});
        let newest = self.tool("handoff_list", open).await?["handoffs"][0].clone();
        let thread = newest["threadId"].as_str().context("No hand-off is open.")?;
        self.tool("handoff_cancel", json!({"threadId": thread, "runId": newest["runId"]})).await?;
        Ok(format!("I took my task back from {thread}."))
    }

    async fn question(&self, text: &str) -> Result<String> {
        let mut asking = self.tool("handoff_ask", json!({"message": text})).await?;
        while asking["timedOut"] == true {
            asking = self.tool("handoff_ask", json!({"questionRunId": asking["questionRunId"]})).await?;
        }
        Ok(format!("I was told: {}", asking["answer"].as_str().context("No answer came.")?))
    }

    async fn tool(&self, name: &str, arguments: Value) -> Result<Value> {
        let call =
            ToolCall::new(random_suffix(), name).name(format!("mcp__hallpass__{name}")).raw_input(arguments.clone());
        self.report(SessionUpdate::ToolCall(call.clone()))?;
        let result = self.tools.call(name, arguments).await;
        let output = result.as_ref().map_or_else(ToString::to_string, Value::to_string);
        self.ended(call, result.is_ok(), &output)?;
        result
    }

    async fn shell(&self, line: &str) -> Result<String> {
        let call = ToolCall::new(random_suffix(), line).kind(ToolKind::Execute).raw_input(json!({"command": line}));
        let id = call.tool_call_id.clone();
        self.act(call, async {
            let output = shell(line).stdin(Stdio::null()).kill_on_drop(true).output().await?;
            let status = ToolCallUpdateFields::new().raw_output(json!({"exit_code": output.status.code()}));
            self.report(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, status)))
                .map_err(std::io::Error::other)?;
            Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().into())
        })
        .await
    }

    async fn read(&self, name: &str) -> Result<String> {
        let path = std::path::absolute(name)?;
        let call = ToolCall::new(random_suffix(), format!("Read {name}")).kind(ToolKind::Read);
        self.act(call.locations(vec![ToolCallLocation::new(&path)]), tokio::fs::read_to_string(&path)).await
    }

    async fn append(&self, name: &str, line: &str) -> Result<String> {
        let path = std::path::absolute(Path::new(name))?;
        let old = tokio::fs::read_to_string(&path).await.ok();
        let new = format!("{}{line}\n", old.as_deref().unwrap_or_default());
        let call = ToolCall::new(random_suffix(), format!("Edit {name}")).kind(ToolKind::Edit);
        self.act(call.content(vec![Diff::new(&path, &new).old_text(old).into()]), async {
            tokio::fs::write(&path, &new).await?;
            Ok(format!("I added \"{line}\" to {name}."))
        })
        .await
    }

    /// Asks whether `call` may go ahead, and if so does `work`.
    async fn act(&self, call: ToolCall, work: impl Future<Output = std::io::Result<String>>) -> Result<String> {
        self.report(SessionUpdate::ToolCall(call.clone()))?;
        let options = vec![
            PermissionOption::new("always", "Always allow", PermissionOptionKind::AllowAlways),
            PermissionOption::new("once", "Allow", PermissionOptionKind::AllowOnce),
            PermissionOption::new("no", "Refuse", PermissionOptionKind::RejectOnce),
        ];
        let question = RequestPermissionRequest::new(self.session.clone(), call.clone().into(), options);
        let outcome = match self.client.send_request(question).block_task().await?.outcome {
            RequestPermissionOutcome::Selected(chosen) if chosen.option_id == "once".into() => {
                work.await.map_err(|error| format!("{} failed: {error}", call.title))
            }
            _ => Err(format!("I was not allowed to do this: {}", call.title)),
        };
        let succeeded = outcome.is_ok();
        let output = outcome.unwrap_or_else(|why| why);
        self.ended(call, succeeded, &output)?;
        Ok(output)
    }

    fn ended(&self, call: ToolCall, succeeded: bool, output: &str) -> Result<()> {
        let status = if succeeded { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let fields = ToolCallUpdateFields::new().status(status).content(vec![output.into()]).raw_output(json!(output));
        self.report(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call.tool_call_id, fields)))
    }

    pub fn report(&self, update: SessionUpdate) -> Result<()> {
        Ok(self.client.send_notification(SessionNotification::new(self.session.clone(), update))?)
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).map_or((text.trim(), ""), |(word, rest)| (word, rest.trim_start()))
}

/// The header and the text of a message from another thread.
fn quoted_text(prompt: &str) -> Option<(&str, &str)> {
    let (header, rest) = prompt.strip_prefix("[hallpass] ")?.split_once("\n--- begin ")?;
    let (boundary, rest) = rest.split_once('\n')?;
    Some((header, rest.split_once(&format!("\n--- end {boundary}"))?.0))
}

#[cfg(unix)]
fn shell(line: &str) -> tokio::process::Command {
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", line]);
    shell
}

#[cfg(windows)]
fn shell(line: &str) -> tokio::process::Command {
    let mut shell = tokio::process::Command::new("cmd");
    shell.raw_arg(format!("/d /s /c \"{line}\""));
    shell
}
