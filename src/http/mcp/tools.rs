//! From a tool's arguments to a call on the service.

use serde_json::{Value, json};

use super::{arguments::Arguments, catalog::Name};
use crate::{
    http::App,
    link::Links,
    model::{RunStatus, ThreadId, string_enum},
    service::{
        Refusal, Result,
        calls::{self, Call, Route},
        credentials::ThreadCredential,
    },
};

string_enum! {
    enum Ending {
        Completed = "completed",
        Failed = "failed",
    }
}

pub(super) async fn call(
    app: &App,
    links: &Links,
    credential: &ThreadCredential,
    tool: Name,
    mut args: Arguments,
) -> Result<Value> {
    app.presence.admit(credential.thread(), app.now())?;
    let args = &mut args;
    let call = match tool {
        Name::List => Call::List(list(args)?),
        Name::Read => Call::Read(read(args)?),
        Name::Send => Call::Send(send(args)?),
        Name::Wait => Call::Wait(wait(args)?),
        Name::Interrupt => Call::Interrupt(interrupt(args)?),
        Name::Grants => return Ok(json!(app.own_grants(credential, args.count("cursor")?.unwrap_or(0))?)),
        Name::Inbox if args.flag("peek")? => {
            return Ok(json!(app.peek(credential, calls::timeout(args.count("timeoutMs")?)).await?));
        }
        Name::Inbox => {
            let (timeout, offset) = (calls::timeout(args.count("timeoutMs")?), text_offset(args)?);
            return Ok(json!({ "run": app.inbox(credential, timeout, offset).await? }));
        }
        Name::Finish => {
            let (run, result) = (args.required("runId", Arguments::text)?, args.required("result", Arguments::exact)?);
            let status = match args.word("status")? {
                None | Some(Ending::Completed) => RunStatus::Completed,
                Some(Ending::Failed) => RunStatus::Failed,
            };
            return Ok(json!(app.finish(credential.clone(), run, result, status).await?));
        }
    };
    let missing = || if tool == Name::List { Refusal::no_such_project() } else { Refusal::no_such_thread() };
    let environment = args.text("environmentId")?.map(|id| id.parse().map_err(|_| missing())).transpose()?;
    let route = Route { grant: args.text("grantId")?, environment };
    Ok(json!(links.answer(credential, route, call).await?))
}

/// A title in place of an id is a thread that is not there, and gets the same advice.
fn thread_id(args: &mut Arguments) -> Result<ThreadId> {
    args.required("threadId", Arguments::text)?.parse().map_err(|_| Refusal::no_such_thread())
}

fn text_offset(args: &mut Arguments) -> Result<usize> {
    Ok(args.count("textOffset")?.unwrap_or(0))
}

fn list(args: &mut Arguments) -> Result<calls::List> {
    let status = |word: String| match word.parse::<RunStatus>() {
        Ok(status) => Ok(status.to_string()),
        Err(_) if word.trim().eq_ignore_ascii_case("idle") => Ok("idle".into()),
        Err(unknown) => Err(Refusal::invalid(format!("The argument statuses is wrong: {unknown}, idle."))),
    };
    Ok(calls::List {
        project_id: args.text("projectId")?.map(|id| id.parse().map_err(|_| Refusal::no_such_project())).transpose()?,
        statuses: args.list("statuses")?.into_iter().map(status).collect::<Result<_>>()?,
        title_contains: args.text("titleContains")?,
        cursor: args.count("cursor")?.unwrap_or(0),
        limit: args.size("limit")?,
    })
}

fn read(args: &mut Arguments) -> Result<calls::Read> {
    Ok(calls::Read {
        view: args.word("view")?,
        // Positions start at 0, so -1 is "from the start".
        after_position: args.integer("afterPosition")?.and_then(|position| position.try_into().ok()),
        limit: args.size("limit")?,
        run_limit: args.size("runLimit")?,
        max_chars_per_item: args.size("maxCharsPerItem")?,
        item_id: args.text("itemId")?,
        text_offset: text_offset(args)?,
        thread_id: thread_id(args)?,
    })
}

fn send(args: &mut Arguments) -> Result<calls::Send> {
    Ok(calls::Send {
        message: args.required("message", Arguments::exact)?,
        mode: args.word("mode")?,
        client_request_id: args.text("clientRequestId")?,
        correlation_id: args.text("correlationId")?,
        reply_when_done: args.flag("replyWhenDone")?,
        thread_id: thread_id(args)?,
    })
}

fn wait(args: &mut Arguments) -> Result<calls::Wait> {
    Ok(calls::Wait {
        run_id: args.text("runId")?,
        timeout_ms: args.count("timeoutMs")?,
        text_offset: text_offset(args)?,
        thread_id: thread_id(args)?,
    })
}

fn interrupt(args: &mut Arguments) -> Result<calls::Interrupt> {
    Ok(calls::Interrupt {
        run_id: args.text("runId")?,
        reason: args.text("reason")?,
        client_request_id: args.text("clientRequestId")?,
        thread_id: thread_id(args)?,
    })
}
