//! `hallpass explain`

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;

use super::report::list;
use crate::{
    cli::{
        Context,
        client::{given, text},
        output::{cell, field},
        time,
    },
    model::SendMode,
    review::Verb,
};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The calling thread
    caller: String,
    /// list, read, send, wait, interrupt, or reply to a message that may not have been sent yet
    operation: Verb,
    /// A thread, or for list a project
    target: String,
    /// Ask about another time: 2h or 7d from now, a date or a timestamp. Only the clock moves
    #[arg(long, value_name = "TIME", value_parser = time::future)]
    at: Option<Timestamp>,
    /// Let only this grant allow the call
    #[arg(long)]
    grant: Option<String>,
    /// How a message is sent: auto, queue, steer or restart
    #[arg(long)]
    mode: Option<SendMode>,
}

pub(super) async fn run(
    context: &Context,
    Options { caller, operation, target, at, grant, mode }: Options,
) -> Result<()> {
    let api = context.client()?;
    let caller = api.thread(&caller).await?;
    let target = if operation == Verb::List { api.project(&target).await? } else { api.thread(&target).await? };
    let grant = match grant {
        Some(name) => Some(api.grant(&name).await?),
        None => None,
    };
    let query =
        json!({ "caller": caller, "operation": operation, "target": target, "mode": mode, "grantId": grant, "at": at });
    let answer = api.json(api.request(Method::GET, "/review/explain").query(&given(query))).await?;

    let verdict = match (answer["code"].as_str(), answer["heldReason"].as_str()) {
        (Some(code), _) => format!("Refused ({code})"),
        (None, Some(held)) => format!("Held ({held})"),
        (None, None) => "Allowed".into(),
    };
    let under = answer["grantId"].as_str().map(|id| format!(" under {id}")).unwrap_or_default();
    let mut lines = vec![format!("{verdict}{under}: {}.", text(&answer, "reason"))];
    lines
        .extend(list(&answer, "caveats").iter().map(|it| format!("  block {}: {}", it["block"], cell(&it["datalog"]))));
    if let Some(runtime) = answer["ceiling"]["runtimeMode"].as_str() {
        lines
            .push(format!("It can start work in up to {runtime} and {}.", text(&answer["ceiling"], "interactionMode")));
    }
    if at.is_some() {
        lines.push(format!("That is at {}, with the grants, revocations and modes of now.", field(&answer, "at")));
    }
    let printed = context.out.say(&answer, &lines.join("\n"));
    if answer["allowed"] == true { printed } else { Err(crate::cli::Exit::BAD_VERDICT.into()) }
}
