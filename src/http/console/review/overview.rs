//! The whole review: findings by kind with the worst first, the graph, and what each grant has used.

use std::collections::{BTreeSet, HashSet};

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    fix, graph,
    parts::{self, prose},
};
use crate::{
    http::{
        App,
        console::{
            shown,
            ui::{self, Page},
            window::Window,
        },
        extract::Query,
    },
    kernel::Result,
    model::{Operation, ProjectId},
    review::{Finding, FindingKind, Names, Place, Report, Severity, Summary},
};

/// The findings that a group shows. Its own page has the rest.
const GROUP_ROWS: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    kind: Option<FindingKind>,
    severity: Option<Severity>,
    /// Part of an id or a name, or any other words.
    find: String,
}

/// Tells whether a sentence has what was typed, in its words, in the names of its ids, or as the page shows it.
fn matcher<'a>(names: &'a Names, find: &str) -> impl Fn(&str) -> bool + use<'a> {
    let find = shown::folded(find);
    let projects =
        names.projects.iter().chain(names.remote_projects.values().flatten()).map(|(id, name)| (id.as_str(), name));
    let all = projects.chain(names.threads.iter().map(|(id, name)| (id.as_str(), name)));
    let all = all.chain(names.environments.iter().map(|(id, name)| (id.as_str(), name)));
    let named: HashSet<_> = all.filter(|(_, name)| shown::folded(name).contains(&find)).map(|(id, _)| id).collect();
    move |sentence| {
        let mut words = sentence.split([' ', '/', '(', ')']).map(|word| word.trim_end_matches([',', '.', ':', ';']));
        find.is_empty()
            || sentence.to_lowercase().contains(&find)
            || words.any(|word| named.contains(word))
            || shown::text_of(&prose(names, sentence, true)).contains(&find)
    }
}

fn frame(review: &Report, on_grants: bool, content: Markup) -> Page {
    let body = html! {
        (parts::paused(review.paused))
        section {
            nav.tabs aria-label="Part" {
                a href="#/review" aria-current=[(!on_grants).then_some("page")] { "Findings" }
                a href="#/review/grants" aria-current=[on_grants.then_some("page")] { "Grants and their use" }
            }
            input #find-review type="search" data-search placeholder="Find by thread, project or grant" aria-label="Find in the review" autocomplete="off";
        }
        (content)
    };
    Page::new("Review", body)
}

fn finding(names: &Names, finding: &Finding) -> Markup {
    let about = finding.grant_id.as_ref().map(|id| id.as_str()).or(finding.thread_id.as_ref().map(|id| id.as_str()));
    html! {
        li id=[about.map(|id| format!("{}-{id}", finding.kind))] {
            div.finding.grow {
                p { (prose(names, &finding.reason, true)) }
                @if let Some(fix) = &finding.fix { (fix::offer(names, fix, Some(finding.kind))) }
            }
        }
    }
}

fn title(first: &Finding, count: usize) -> Markup {
    html! { (ui::pill(parts::tone(first.severity), first.severity.as_str())) " " b { (first.kind.title()) } " (" (count) ")" }
}

fn groups(names: &Names, found: &[&Finding]) -> Markup {
    html! {
        @for (index, group) in found.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)).enumerate() {
            @let Finding { severity, kind, .. } = group[0];
            details.fold id={ "findings-" (severity) "-" (kind) } open[index == 0 || *severity == Severity::High] {
                summary { (title(group[0], group.len())) }
                ul.rows.card {
                    @for it in group.iter().take(GROUP_ROWS) { (finding(names, it)) }
                    @if group.len() > GROUP_ROWS {
                        li { a href={ "#/review?severity=" (severity) "&kind=" (kind) } { "See all " (group.len()) } }
                    }
                }
            }
        }
    }
}

pub(super) async fn findings(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    Query(window): Query<Window>,
) -> Result<Page> {
    let review = app.review(None).await?;
    let (names, matches) = (&review.names, matcher(&review.names, &filter.find));
    let found = Vec::from_iter(review.findings.iter().filter(|it| {
        filter.kind.is_none_or(|kind| kind == it.kind)
            && filter.severity.is_none_or(|severity| severity == it.severity)
            && (matches(&it.reason) || it.grant_id.as_ref().is_some_and(|id| matches(id.as_str())))
    }));
    let content = html! {
        section #findings {
            @match (found.first(), filter.kind) {
                (None, _) if review.findings.is_empty() => p.note.good { "No findings." },
                (None, _) => p.note { "No finding fits. " a href="#/review" { "See them all" } },
                (Some(first), Some(_)) => {
                    @let (shown, more) = window.take(found.iter().map(Ok))?;
                    h2 { (title(first, found.len())) }
                    ul.rows.card { @for it in shown { (finding(names, it)) } }
                    (more)
                }
                (Some(_), None) => (groups(names, &found)),
            }
        }
        @if filter.kind.is_none() {
            @if review.arrows.is_empty() {
                (ui::empty("No live grants", html! { p { "No thread can reach outside its own project." } }))
            }
            @let arrows = Vec::from_iter(review.arrows.iter().filter(|it| [&it.from, &it.to].iter().any(|end| matches(&format!("{end} {}", parts::label(names, end))))).cloned());
            (graph::section(names, "Who reaches whom", &arrows, None))
            (parts::sentences(names, "network", "The network", review.network.sentences().iter()))
            (parts::sentences(names, "left-open", "What the sandbox leaves open", review.sandbox_leaves_open.iter()))
        }
    };
    Ok(frame(&review, false, content))
}

fn grant(names: &Names, grant: &Summary) -> Markup {
    let part = |label: &str, operations: &BTreeSet<Operation>, projects: &BTreeSet<ProjectId>| {
        let place = |id| Place { environment_id: grant.environment_id.clone(), ..Place::project(id) };
        html! {
            @if !operations.is_empty() || !projects.is_empty() {
                p {
                    b { (label) } (ui::list(operations.iter().map(|it| it.as_str())))
                    @if !operations.is_empty() && !projects.is_empty() { " · " }
                    (ui::list(projects.iter().map(|id| html! { b { (ui::name(&parts::label(names, &place(id)))) } })))
                }
            }
        }
    };
    html! {
        li id=[&grant.id] {
            div.finding.grow {
                p { (prose(names, &grant.words, true)) " " @if let Some(id) = &grant.id { a href={ "#/grants/" (id) } { "Open" } } }
                @for taken in &grant.taken_by_limits { p { b { "Limit: " } (prose(names, &taken.to_string(), true)) "." } }
                (part("Used: ", &grant.used.used_operations, &grant.used.used_project_ids))
                (part("Never used: ", &grant.used.unused_operations, &grant.used.unused_project_ids))
                @if let Some(fix) = &grant.narrow_to_use { (fix::offer(names, fix, None)) }
            }
        }
    }
}

pub(super) async fn grants(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    Query(window): Query<Window>,
) -> Result<Page> {
    let review = app.review(None).await?;
    let matches = matcher(&review.names, &filter.find);
    let wanted = |it: &&Summary| matches(&it.words) || it.id.as_ref().is_some_and(|id| matches(id.as_str()));
    let (shown, more) = window.take(review.grants.iter().filter(wanted).map(Ok))?;
    let content = html! {
        section #review-grants {
            @if shown.is_empty() { (ui::empty("No live grants here", html! {})) }
            @else { ul.rows.card { @for it in shown { (grant(&review.names, it)) } } }
            (more)
        }
    };
    Ok(frame(&review, true, content))
}
