//! A grant's terms and caveats in plain words.

use maud::{Markup, html};

use crate::{
    grant::{Caveat, Name},
    http::console::{
        names::{self, Mention},
        ui::{self, Tone},
    },
    kernel::{
        ReadTx, Result,
        grants::{GrantState, GrantView, Terms, linked},
    },
    model::{EnvironmentId, InteractionMode, Operation, ProjectId, Revoked, ThreadId, Timestamp},
    review::{Piece, Words},
};

/// No event announces an expiry, so `data-stale-in` makes the page refresh then.
pub(in crate::http::console) fn time_left(now: Timestamp, end: Option<Timestamp>) -> Markup {
    html! {
        @if let Some(end) = end {
            time datetime=(format!("{end:.0}")) data-stale-in=(now.duration_until(end).as_millis()) { (ui::exact_duration(now.duration_until(end))) " left" }
        } @else { "no expiry" }
    }
}

pub(in crate::http::console) fn projects(tx: ReadTx, environment: &EnvironmentId, terms: &Terms) -> Result<Markup> {
    let bold = |id| Ok(html! { b { (names::project(tx, Some(environment), id)?) } });
    if terms.target_project_ids.is_empty() {
        return Ok(html! { b { "no project" } });
    }
    Ok(ui::list(terms.target_project_ids.iter().map(bold).collect::<Result<Vec<_>>>()?))
}

/// The thread or environment that holds a grant.
pub(super) fn holder(tx: ReadTx, grant: &GrantView) -> Result<Markup> {
    match &grant.source_thread_id {
        Some(thread) => Mention::here(thread).render(tx),
        None => Ok(html! { "Any thread on " b { (linked::name_of(tx, &grant.source_environment_id)?) } }),
    }
}

/// One of the review's sentences, with its names set off.
pub(super) fn words(Words(pieces): &Words) -> Markup {
    html! {
        @for piece in pieces {
            @match piece {
                Piece::Text(text) => (text),
                Piece::Name(named) => b { (ui::name(&named.name)) },
            }
        }
    }
}

fn allows_nothing(terms: &Terms) -> bool {
    terms.target_project_ids.is_empty() || terms.operations.is_empty()
}

/// The state of a grant or a link with these terms.
pub(in crate::http::console) fn state(state: GrantState, terms: &Terms) -> Markup {
    match state {
        GrantState::Active if allows_nothing(terms) => ui::pill(Tone::Warn, "allows nothing"),
        GrantState::Active if terms.operations.iter().eq([&Operation::Reply]) => ui::pill(Tone::Warn, "replies only"),
        _ => ui::pill(names::grant_state(state), state.as_str()),
    }
}

/// Who revoked a grant or a link, and why.
pub(in crate::http::console) fn revoked(tx: ReadTx, revoked: &Revoked) -> Result<Markup> {
    let environment = revoked.by.strip_prefix("environment:").and_then(|id| id.parse().ok());
    Ok(html! {
        "Revoked by "
        @if let Some(id) = environment { "the user on " b { (linked::name_of(tx, &id)?) } }
        @else if revoked.by == "user" { "you" }
        @else { "hallpass" }
        "."
        @if let Some(reason) = &revoked.reason { " Reason: " (ui::name(reason)) "." }
    })
}

/// What can come back to the holder.
pub(super) fn replies(terms: &Terms) -> Markup {
    html! {
        @if terms.operations.contains(&Operation::Reply) {
            "A thread that was messaged under it may message the holder, which starts work there. "
            "If the holder's modes are broader than that thread's, the reply waits for you."
        } @else { "None." }
        @if terms.operations.contains(&Operation::Wait) { " The holder can collect the results of its own messages." }
    }
}

pub(super) fn summary(terms: &Terms) -> Markup {
    html! {
        (ui::list(terms.operations.iter().map(|it| it.as_str())))
        @if terms.operations.contains(&Operation::Send) { ", up to " (ceiling(terms)) }
    }
}

pub(super) fn ceiling(terms: &Terms) -> Markup {
    html! { (terms.max_runtime_mode) @if terms.max_interaction_mode == InteractionMode::Plan { " in plan" } }
}

/// `terms` are those of an `Access`. `tense` is such as `may` or `will be able to`.
pub(in crate::http::console) fn sentence(
    tx: ReadTx,
    holder: Markup,
    tense: &str,
    environment: &EnvironmentId,
    terms: &Terms,
) -> Result<Markup> {
    if allows_nothing(terms) {
        let missing = if terms.target_project_ids.is_empty() { "project" } else { "operation" };
        return Ok(html! { (holder) " " (tense) " do nothing: no " (missing) " is left." });
    }
    let verbs = Vec::from_iter(terms.operations.iter().filter_map(|operation| match operation {
        Operation::List => Some("list"),
        Operation::Read => Some("read"),
        Operation::Send => Some("message"),
        Operation::Wait => Some("wait for"),
        Operation::Reply | Operation::Start | Operation::Cancel => None,
    }));
    Ok(html! {
        (holder) " " (tense) " "
        @if verbs.is_empty() { "start nothing in " } @else { (ui::list(verbs)) " the threads in " }
        (projects(tx, environment, terms)?)
        @match terms.expires_at {
            Some(end) if end > tx.now() => { ", for " b { (ui::exact_duration(tx.now().duration_until(end))) } "." }
            Some(_) => ".",
            None => { ", " b { "with no expiry" } "." }
        }
        @if terms.operations.contains(&Operation::Send) {
            " Messages go only to threads up to " b { (ceiling(terms)) }
            @if terms.operations.contains(&Operation::Reply) { ", which may reply." } @else { ", which may not reply." }
        } @else if terms.operations.contains(&Operation::Reply) {
            " Threads that it has already messaged may still reply."
        }
        @if terms.operations.contains(&Operation::Start) {
            " It may " b { "start new threads" } " where a project lists agents for that."
        }
        @if terms.operations.contains(&Operation::Cancel) { " It may " b { "cancel" } " its own tasks while they run." }
        @if let Some(most) = terms.max_tasks { " Its budget is " b { (tasks(most)) } " in all." }
    })
}

fn tasks(count: u64) -> String {
    ui::count(usize::try_from(count).unwrap_or(usize::MAX), "task")
}

/// How much of its budget a grant has used.
pub(super) fn tasks_used(grant: &GrantView) -> Markup {
    html! { @if let Some(most) = grant.terms.max_tasks { (grant.tasks_used) " of " (tasks(most)) } @else { (tasks(grant.tasks_used)) } }
}

/// `environment` has the projects of its grant.
pub(super) fn caveat(tx: ReadTx, environment: &EnvironmentId, caveat: &Caveat) -> Result<Markup> {
    let (name, values) = match caveat {
        Caveat::Is(name, value) => (*name, vec![value]),
        Caveat::In(name, values) => (*name, values.iter().collect()),
        Caveat::Before(end) => return Ok(html! { "Only before " b { (ui::date_time(*end)) } }),
        Caveat::MaxTasks(most) => return Ok(html! { "Only for " b { (tasks(*most)) } " in all" }),
    };
    let lead = match name {
        Name::Environment => "Only on",
        Name::SourceEnvironment => "Only from",
        Name::SourceThread => "Only for the thread",
        Name::TargetProject => "Only in",
        Name::Operation => "Only to",
        Name::RuntimeMode => "Messages only to the runtime modes",
        Name::InteractionMode => "Messages only to the interaction modes",
    };
    let shown = |value: &String| {
        let named = match value.parse::<EnvironmentId>().ok().filter(|_| name <= Name::SourceEnvironment) {
            Some(id) if id == tx.context.environment => "this machine".into(),
            Some(id) => linked::name_of(tx, &id)?,
            None => match (name, value.parse::<ProjectId>(), value.parse::<ThreadId>()) {
                (Name::TargetProject, Ok(id), _) => names::project_name(tx, Some(environment), &id)?,
                (Name::SourceThread, _, Ok(id)) => {
                    tx.db.thread(&id)?.map_or_else(|| value.clone(), |thread| thread.title)
                }
                _ => value.clone(),
            },
        };
        Ok(html! { b { (ui::name(&named)) } })
    };
    let values = values.into_iter().map(shown).collect::<Result<Vec<_>>>()?;
    Ok(html! { (lead) " " @if values.is_empty() { b { "none" } } @else { (ui::list(values)) } })
}
