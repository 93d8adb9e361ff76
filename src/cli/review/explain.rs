//! `hallpass explain`

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    cli::{Context, Exit, describe::Names, output, time},
    model::{SendMode, text::one_line},
    review::{Explanation, Query, Verb},
};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The calling thread
    caller: String,
    /// list, read, send, wait, interrupt, start, cancel or cancel-queued; or reply to or ask about a message that may
    /// not have been sent yet
    operation: Verb,
    /// A thread, or for list and start a project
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
    let target = if operation.is_on_project() {
        api.project(&target).await?.as_str().parse()?
    } else {
        api.thread(&target).await?
    };
    let grant = match grant {
        Some(name) => Some(api.grant(&name).await?),
        None => None,
    };
    let query = Query { caller, operation, target, mode, grant_id: grant, at };
    let answer: Explanation = api.query("/review/explain", &query).await?;

    let verdict = match (&answer.code, &answer.held_reason) {
        (Some(code), _) => format!("Refused ({code})"),
        (None, Some(held)) => format!("Held ({held})"),
        (None, None) => "Allowed".into(),
    };
    let under = answer.grant_id.as_ref().map(|id| format!(" under {id}")).unwrap_or_default();
    let reason = Names::fetch(&api, context.out).await?.apply(&answer.reason.to_string());
    let mut lines = vec![format!("{verdict}{under}: {reason}.")];
    lines.extend(answer.caveats.iter().map(|it| format!("  block {}: {}", it.block, one_line(&it.datalog))));
    lines.extend(answer.ceiling.map(|it| format!("It can start work in up to {} and {}.", it.runtime, it.interaction)));
    if at.is_some() {
        lines.push(format!(
            "That is at {}, with the grants, revocations and modes of now.",
            output::local_time(answer.at)
        ));
    }
    let printed = context.out.say(&answer, &lines.join("\n"));
    if answer.allowed { printed } else { Err(Exit::BAD_VERDICT.into()) }
}
