//! `hallpass trace`

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;

use super::{Context, describe::Names, output, responses::Typed};
use crate::model::{EnvironmentId, text};

/// A chain that goes deeper is not indented further, and each line says its depth.
const MAX_INDENT: usize = 12;

#[derive(Deserialize)]
struct Trace {
    messages: Vec<TracedMessage>,
    gaps: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TracedMessage {
    not_sent: bool,
    depth: usize,
    at: Timestamp,
    kind: Option<String>,
    sender_environment_id: Option<EnvironmentId>,
    sender_project_id: Option<String>,
    sender_thread_id: Option<String>,
    environment_id: Option<EnvironmentId>,
    project_id: Option<String>,
    thread_id: Option<String>,
    grant_id: Option<String>,
    status: Option<String>,
    held_reason: Option<String>,
    excerpt: Option<String>,
}

impl TracedMessage {
    fn line(&self, names: &Names) -> String {
        let party = |environment: &Option<EnvironmentId>, project: &Option<String>, thread: &Option<String>| {
            let parts = [environment.as_ref().map(|id| names.of(id)), project.as_deref(), thread.as_deref()];
            Some(Vec::from_iter(parts.into_iter().flatten()).join("/")).filter(|path| !path.is_empty())
        };
        let from = party(&self.sender_environment_id, &self.sender_project_id, &self.sender_thread_id);
        let from = from.unwrap_or_else(|| if self.kind.as_deref() == Some("user") { "you" } else { "hallpass" }.into());
        let to = party(&self.environment_id, &self.project_id, &self.thread_id).unwrap_or_default();
        let facts = [&self.kind, &self.grant_id, &self.status, &self.held_reason].map(Option::as_deref);
        let facts = facts.into_iter().flatten().chain(self.not_sent.then_some("kept for a wait"));
        let facts = Vec::from_iter(facts.filter(|&fact| fact != "user")).join(", ");
        let branch = match self.depth {
            0 => String::new(),
            depth @ 1..=MAX_INDENT => format!("{}└ ", "  ".repeat(depth - 1)),
            depth => format!("{}└ ({depth}) ", "  ".repeat(MAX_INDENT - 1)),
        };
        let excerpt = self.excerpt.as_ref().map_or_else(String::new, |whole| {
            let start = text::clip(whole, 60);
            format!("  {start:?}{}", if start.len() < whole.len() { "…" } else { "" })
        });
        format!("{}  {branch}{from} → {to} ({facts}){excerpt}", output::local_time(self.at))
    }
}

pub(super) async fn run(context: &Context, correlation_id: &str) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let names = Names::fetch(&api, out).await?;
    let trace: Typed<Trace> =
        api.fetch(api.request(Method::GET, "/trace").query(&[("correlationId", correlation_id)])).await?;
    let gaps = trace.gaps.iter().map(|gap| text::one_line(gap).into_owned());
    let lines = trace.messages.iter().map(|message| message.line(&names)).chain(gaps);
    out.say(&trace, &lines.collect::<Vec<_>>().join("\n"))
}
