//! The review's lists.

use std::cmp::Reverse;

use maud::{Markup, html};

use crate::{
    http::console::ui::{self, Tone},
    model::{GrantId, ProjectId, RuntimeMode, ThreadId},
    review::{Effect, Names, Path, Place, Severity, Summary, is_generated},
};

/// The rows of one list that are shown at first, and at most. The command line gives all of them.
const FIRST_ROWS: usize = 6;
const MAX_ROWS: usize = 200;

/// The end of a path that is away from what the page is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    From,
    To,
}

impl Side {
    pub fn of(self, path: &Path) -> &Place {
        if self == Self::From { &path.from } else { &path.to }
    }
}

pub(super) fn paused(paused: bool) -> Markup {
    html! { @if paused { p.note.warn { "Calls across projects are paused. This is what holds once you resume them." } } }
}

pub(super) fn tone(severity: Severity) -> Tone {
    match severity {
        Severity::High => Tone::Bad,
        Severity::Medium => Tone::Warn,
        Severity::Low => Tone::Plain,
    }
}

pub(super) fn mode_tone(mode: RuntimeMode, allowed_commands: usize) -> Tone {
    if mode >= RuntimeMode::Auto || allowed_commands > 0 { Tone::Bad } else { Tone::Accent }
}

/// A project, as the user calls it.
pub(super) fn label(names: &Names, place: &Place) -> String {
    let link = place.environment_id.as_ref().map(|id| names.environments.get(id).map_or(id.as_str(), String::as_str));
    let remote = place.environment_id.as_ref().and_then(|id| names.remote_projects.get(id));
    match (link, &place.project_id) {
        (Some(link), Some(project)) => {
            format!("{link}/{}", remote.and_then(|all| all.get(project)).map_or(project.as_str(), String::as_str))
        }
        (Some(link), None) => format!("anyone on {link}"),
        (None, Some(project)) => names.projects.get(project).cloned().unwrap_or_else(|| project.to_string()),
        (None, None) => String::new(),
    }
}

/// One word of a sentence, by its name if it is an id. A name is set apart, so that it cannot pass for the sentence.
fn named(names: &Names, word: &str, linked: bool) -> Option<Markup> {
    let show =
        |href: String, name: Markup| html! { @if linked { a.subtle href=(href) { (name) } } @else { b { (name) } } };
    if let Some((project, thread)) = word.split_once('/') {
        let (project, thread) = (project.parse::<ProjectId>().ok()?, thread.parse::<ThreadId>().ok()?);
        let name = html! { (ui::name(names.projects.get(&project)?)) "/" (ui::name(names.threads.get(&thread)?)) };
        return Some(show(format!("#/review/reach/{thread}"), name));
    }
    // An id that the user chose may be any word of the sentence, and reads well as it is.
    if is_generated(word) {
        let id = word.parse::<ProjectId>().ok()?;
        return match names.projects.get(&id) {
            Some(name) => Some(show(format!("#/review/who/{word}"), ui::name(name))),
            None => {
                names.remote_projects.values().find_map(|all| all.get(&id)).map(|name| html! { b { (ui::name(name)) } })
            }
        };
    }
    match word.split_once('_')?.0 {
        "env" => Some(html! { b { (ui::name(names.environments.get(&word.parse().ok()?)?)) } }),
        "gr" if linked => word.parse::<GrantId>().ok().map(|id| html! { a.grant href={ "#/grants/" (id) } { (id) } }),
        _ => None,
    }
}

/// One of the review's sentences, with names in place of its ids.
pub(super) fn prose(names: &Names, sentence: &str, linked: bool) -> Markup {
    html! {
        @for piece in sentence.split_inclusive([' ', '(']) {
            @let (word, rest) = piece.split_at(piece.trim_end_matches([' ', ',', '.', ':', ';', ')']).len());
            @if let Some(name) = named(names, word, linked) { (name) (rest) } @else { (piece) }
        }
    }
}

pub(super) fn rows<T>(items: &[T], command: &str, row: impl Fn(&T) -> Markup) -> Markup {
    let (first, rest) = items.split_at(items.len().min(FIRST_ROWS));
    html! {
        ul.rows.card { @for item in first { li { (row(item)) } } }
        @if !rest.is_empty() {
            details.fold {
                summary { (rest.len()) " more" }
                ul.rows.card {
                    @for item in rest.iter().take(MAX_ROWS - FIRST_ROWS) { li { (row(item)) } }
                    @if items.len() > MAX_ROWS {
                        li.muted { span { "And " (items.len() - MAX_ROWS) " more, which " code { (command) } " gives." } }
                    }
                }
            }
        }
    }
}

/// A section of sentences, or nothing if there are none.
pub(super) fn sentences<'a>(names: &Names, id: &str, heading: &str, all: impl Iterator<Item = &'a String>) -> Markup {
    let all = Vec::from_iter(all);
    let row = |words: &&String| html! { p.grow { (prose(names, words, true)) } };
    html! { @if !all.is_empty() { section id=(id) { h2 { (heading) } (rows(&all, "hallpass review", row)) } } }
}

pub(super) fn grants(names: &Names, heading: &str, all: &[Summary]) -> Markup {
    let row = |grant: &Summary| {
        html! {
            p.grow { (prose(names, &grant.words, true)) }
            @if let Some(id) = &grant.id { a.button href={ "#/grants/" (id) } { "Open" } }
        }
    };
    html! { @if !all.is_empty() { section #review-grants { h2 { (heading) } (rows(all, "hallpass review", row)) } } }
}

pub(super) fn paths<'a>(
    names: &Names,
    heading: &str,
    all: impl Iterator<Item = &'a Path>,
    effect: Effect,
    side: Side,
) -> Markup {
    let mut found = Vec::from_iter(all.filter(|path| path.effect == effect));
    found.sort_by_key(|path| Reverse((path.interaction_mode, path.runtime_mode, path.allowed_commands)));
    let row = |path: &&Path| {
        html! {
            b.far { (ui::name(&label(names, side.of(path)))) }
            p.grow { (prose(names, &path.words, true)) }
            @if let (Some(runtime), Some(interaction), Effect::Work | Effect::Result) = (path.runtime_mode, path.interaction_mode, effect) {
                @let commands = if path.allowed_commands > 0 { format!(", {}", ui::count(path.allowed_commands, "allowed command")) } else { String::new() };
                (ui::pill(mode_tone(runtime, path.allowed_commands), &format!("{runtime}, {interaction}{commands}")))
            }
        }
    };
    let command = if side == Side::To { "hallpass review reach --all" } else { "hallpass review who --all" };
    html! {
        @if !found.is_empty() { section id={ "paths-" (effect) @if side == Side::From { "-from" } } { h2 { (heading) } (rows(&found, command, row)) } }
    }
}
