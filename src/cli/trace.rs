//! `hallpass trace`

use anyhow::Result;

use super::{Context, describe::Names, output};
use crate::{
    http::api::audit::Chain,
    model::{EnvironmentId, GrantId, MessageKind, ProjectId, ThreadId, text},
    review::Named,
    service::admin::trace::{Trace, TracedMessage},
};

/// A chain that goes deeper is not indented further, and each line says its depth.
const MAX_INDENT: usize = 12;

fn line(message: &TracedMessage, names: &Names) -> String {
    let party = |environment: &Option<EnvironmentId>,
                 project: &Option<ProjectId>,
                 thread: &ThreadId,
                 title: &Option<String>| {
        let thread = match title {
            Some(title) => Named::new(thread, title).to_string(),
            None => names.readable(thread.as_str()).into(),
        };
        let parts = [
            environment.as_ref().map(|id| names.of(id)),
            project.as_ref().map(|id| names.readable(id.as_str())),
            Some(thread.as_str()),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("/")
    };
    let is_users = message.kind == MessageKind::User;
    let from = match &message.sender_thread_id {
        Some(thread) => {
            party(&message.sender_environment_id, &message.sender_project_id, thread, &message.sender_title)
        }
        None if is_users => "you".into(),
        None => "hallpass".into(),
    };
    let to = party(&message.environment_id, &message.project_id, &message.thread_id, &message.title);
    let facts = [
        (!is_users).then(|| message.kind.as_str()),
        message.grant_id.as_ref().map(GrantId::as_str),
        message.status.map(|status| status.as_str()),
        message.held_reason.map(|reason| reason.as_str()),
        message.not_sent.then_some("kept for a wait"),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    let branch = match message.depth {
        0 => String::new(),
        depth @ 1..=MAX_INDENT => format!("{}└ ", "  ".repeat(depth - 1)),
        depth => format!("{}└ ({depth}) ", "  ".repeat(MAX_INDENT - 1)),
    };
    let excerpt = message.excerpt.as_ref().map_or_else(String::new, |whole| {
        let start = text::clip(whole, 60);
        format!("  {start:?}{}", if start.len() < whole.len() { "…" } else { "" })
    });
    format!("{}  {branch}{from} → {to} ({facts}){excerpt}", output::local_time(message.at))
}

pub(super) async fn run(context: &Context, correlation_id: &str) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let names = Names::fetch(&api, out).await?;
    let trace: Trace = api.query("/trace", &Chain { correlation_id: correlation_id.into() }).await?;
    let gaps = trace.gaps.iter().map(|gap| text::one_line(gap).into_owned());
    let lines = trace.messages.iter().map(|message| line(message, &names)).chain(gaps);
    out.say(&trace, &lines.collect::<Vec<_>>().join("\n"))
}
