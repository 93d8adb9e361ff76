//! The review: findings, the graph of projects, and the paths from a thread, or into a thread or a project.

mod fix;
mod graph;
mod overview;
mod parts;

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};

use self::parts::{Side, grants, paths, paused, prose, sentences};
use super::ui::{self, Page};
use crate::{
    http::{App, extract::Path},
    kernel::Result,
    model::{ProjectId, ThreadId},
    review::{Effect, Extent, Place, Preview, Who},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/review", get(overview::findings))
        .route("/review/grants", get(overview::grants))
        .route("/review/fix/{id}", get(fix::dialog))
        .route("/review/into/{id}", get(into))
        .route("/review/reach/{id}", get(reach))
        .route("/review/who/{id}", get(who))
}

fn back() -> Markup {
    html! { a.button href="#/review" { "Whole review" } }
}

async fn reach(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Page> {
    let reach = app.reach(id.clone(), Extent::Bounded).await?;
    let (names, all) = (&reach.names, || reach.influences.iter().chain(&reach.reads));
    let body = html! {
        (paused(reach.paused))
        @if all().next().is_none() {
            (ui::empty("It reaches no other thread", html! {}))
        }
        (paths(names, "It can start work in", all(), Effect::Work, Side::To))
        (paths(names, "Its results and questions can start work in these, if a thread on the way asks for them", all(), Effect::Result, Side::To))
        (graph::section(names, "Between the projects on its paths", &reach.arrows, Some(&reach.thread.area())))
        (paths(names, "It can read, itself or through others", all(), Effect::Read, Side::To))
        (paths(names, "Its words can reach these, if a thread on the way reads or waits", all(), Effect::Text, Side::To))
        (paths(names, "It can reach these if you release a held reply", all(), Effect::Release, Side::To))
        (grants(names, "Its grants, which also cover threads that are made later", &reach.grants))
    };
    let title = names.threads.get(&id).map_or(id.as_str(), String::as_str);
    Ok(Page::new(format!("What {title} can reach"), body).actions(back()))
}

async fn who(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Page> {
    let who = app.who(id, Extent::Bounded).await?;
    let title = format!("Who can reach {}", parts::label(&who.names, &Place::project(&who.project_id)));
    Ok(Page::new(title, ways_in(&who, "No thread outside the project reaches one in it")).actions(back()))
}

async fn into(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Page> {
    let who = app.who_reaches_thread(id.clone(), Extent::Bounded).await?;
    let title = format!("What can reach {}", who.names.threads.get(&id).map_or(id.as_str(), String::as_str));
    Ok(Page::new(title, ways_in(&who, "No other thread reaches it through hallpass")).actions(back()))
}

fn ways_in(who: &Who, if_none: &str) -> Markup {
    let (names, all) = (&who.names, || who.influenced_by.iter().chain(&who.read_by));
    html! {
        (paused(who.paused))
        @if let Some(unasked) = &who.unasked {
            section #unasked {
                p.sentence { (prose(names, &unasked.words, true)) }
                @if !unasked.allowed_commands.is_empty() {
                    (parts::rows(&unasked.allowed_commands, "hallpass approval commands", |it| html! { code { (ui::name(it)) } }))
                }
            }
        }
        @if all().next().is_none() { (ui::empty(if_none, html! {})) }
        (sentences(names, "ways-in", "Ways in", who.ways_in.iter().map(|way| &way.words)))
        (sentences(names, "bypasses", "Ways in that need no call to hallpass", who.bypasses.iter().map(|way| &way.words)))
        (graph::section(names, "Between the projects on the paths", &who.arrows, Some(&Place::project(&who.project_id))))
        (paths(names, "Work can be started there from", all(), Effect::Work, Side::From))
        (paths(names, "Results and questions of these can start work there, if a thread on the way asks for them", all(), Effect::Result, Side::From))
        (paths(names, "It can be read from", all(), Effect::Read, Side::From))
        (paths(names, "Words can get there from these, if a thread on the way reads or waits", all(), Effect::Text, Side::From))
        (paths(names, "These can reach it if you release a held reply", all(), Effect::Release, Side::From))
        (paths(names, "Its words can also get to", who.spreads_to.iter(), Effect::Text, Side::To))
        (grants(names, "Grants to the project, which also cover threads that are made later", &who.grants))
    }
}

/// What a new grant would add, for its dialog. Nothing in it is a link, which would lose what was typed.
pub(super) fn preview(preview: &Preview) -> Markup {
    const MOST: usize = 20;
    let names = &preview.names;
    let groups = [
        ("It could newly start work in", &preview.influences, Effect::Work, Side::To),
        ("It could newly read", &preview.reads, Effect::Read, Side::To),
        ("Its words could newly be read by", &preview.influences, Effect::Text, Side::To),
        ("It could newly be put to work by", &preview.influenced_by, Effect::Work, Side::From),
        ("It could newly get results or questions from", &preview.influenced_by, Effect::Result, Side::From),
        ("It could newly be shown the words of", &preview.influenced_by, Effect::Text, Side::From),
        ("It takes work from, and so shares the grant with,", &preview.shared_with, Effect::Work, Side::From),
    ];
    html! {
        div.review-preview {
            @if preview.influences.is_empty() && preview.reads.is_empty() {
                p.muted { "It would reach no more of today's threads than it does now." }
            }
            @for (lead, all, effect, side) in groups {
                @let found = Vec::from_iter(all.iter().filter(|path| path.effect == effect));
                @let indirect = found.iter().filter(|path| path.length > 1).count();
                @if !found.is_empty() {
                    details {
                        summary {
                            (lead) " " b { (ui::count(found.len(), "thread")) }
                            @if indirect > 0 && side == Side::To { ", " (indirect) " through others" }
                        }
                        ul {
                            @for path in found.iter().take(MOST) { li { (prose(names, &path.words, false)) } }
                            @if found.len() > MOST { li.muted { "and " (found.len() - MOST) " more" } }
                        }
                    }
                }
            }
            @for finding in preview.findings.iter().take(MOST) {
                p class={ "note " (parts::tone(finding.severity).class()) } { (prose(names, &finding.reason, false)) }
            }
        }
    }
}
