//! `hallpass t3 status`, and the same facts for `doctor`.

use std::time::Duration;

use anyhow::Result;

use crate::{
    cli::{
        client::Client,
        context::Context,
        output::{Exit, local_time},
    },
    model::Timestamp,
    t3::{Status, T3State, is_connected},
};

/// The end of a pairing is announced this long before.
const NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);
pub(super) const WITHOUT_SERVER: &str = "T3 Code's agents need hallpass until you run `hallpass t3 disconnect`";

pub(in crate::cli) async fn fetch(api: &Client) -> Result<Status> {
    api.get_as("/t3").await
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let api = context.client().map_err(|error| match is_connected(&context.folder) {
        true => error.context(WITHOUT_SERVER),
        false => error,
    })?;
    print(context, &fetch(&api).await?)
}

/// Ends the command with status 3 unless T3 is connected, or is still being read.
pub(super) fn print(context: &Context, status: &Status) -> Result<()> {
    let mut lines = vec![headline(status)];
    let wrapped = status.agents.iter().filter(|agent| agent.problem.is_none());
    lines.extend(wrapped.map(|agent| format!("T3 is set to start {} under the wrapper.", agent.id)));
    if !status.kept_out_tools.is_empty() {
        lines.push(format!(
            "Kept from agents, since they reach outside a project: {}. `hallpass project edit PROJECT --t3-tools \
             previews,devices,worktrees` allows those three kinds.",
            status.kept_out_tools.join(", ")
        ));
    }
    lines.extend(warnings(status));
    context.out.say(status, &lines.join("\n"))?;
    if matches!(status.state, T3State::Connected | T3State::Connecting) {
        Ok(())
    } else {
        Err(Exit::BAD_VERDICT.into())
    }
}

pub(super) fn server(status: &Status) -> String {
    match (&status.version, &status.url) {
        (Some(version), Some(url)) => format!("T3 Code {version} at {url}"),
        _ => "T3 Code".into(),
    }
}

pub(in crate::cli) fn headline(status: &Status) -> String {
    let (server, count) = (server(status), status.thread_count);
    match (&status.problem, status.state) {
        (Some(problem), _) => format!("{problem}."),
        (None, T3State::Connected) => {
            let until = status.expires_at.map(local_time).unwrap_or_default();
            format!("Connected to {server}, and paired until {until}. Threads: {count}.")
        }
        (None, T3State::Connecting) => format!("Reading {server}. Threads so far: {count}."),
        (None, _) => "T3 Code is not connected. Run `hallpass t3 connect`.".into(),
    }
}

pub(super) fn version_note(status: &Status) -> Option<String> {
    let (version, protocol) = status.version.as_ref().zip(status.protocol).filter(|_| !status.tested)?;
    Some(format!(
        "hallpass has not been run against T3 Code {version}, but knows its protocol, {protocol}. If T3 starts an agent in \
         a way that hallpass does not know, the agent is refused, and `hallpass t3 status` says why."
    ))
}

pub(super) fn agent_problems(status: &Status) -> impl Iterator<Item = String> {
    status.agents.iter().filter_map(|agent| {
        let (id, problem) = (&agent.id, agent.problem.as_ref()?);
        Some(format!(
            "{id} is unconfined, and no grant limits its threads: {problem}. Turn it off in T3 if you do not use it."
        ))
    })
}

pub(in crate::cli) fn warnings(status: &Status) -> Vec<String> {
    let mut warnings = Vec::from_iter(version_note(status).into_iter().chain(agent_problems(status)));
    warnings.extend(status.incidents.iter().map(|it| format!("At {}, {}.", local_time(it.at), it.text)));
    if let count @ 1.. = status.unconfined_thread_ids.len() {
        let next = "`hallpass thread list` marks them, and `hallpass thread show` says why";
        warnings.push(format!("Unconfined threads: {count}. {next}."));
    }
    warnings.extend(status.unreadable_threads.iter().map(|it| format!("Nothing is delivered to the thread {it}.")));
    if status.state == T3State::Connected && status.expires_at.is_some_and(|end| end < Timestamp::now() + NOTICE) {
        warnings.push("The pairing ends within a week. `hallpass t3 connect` renews it, and keeps all grants.".into());
    }
    warnings
}
