//! The parts that pages are made of. `assets/console.js` says what each `data-` attribute does.

use axum::response::{Html, IntoResponse, Response};
use jiff::SignedDuration;
use maud::{Markup, Render, html};

pub(super) use super::icons::{Icon, icon};
use crate::model::{Timestamp, text};

pub(super) type Fragment = Html<String>;

/// The body of a button that also cancels what is queued.
pub(super) const CANCEL_QUEUED: &str = r#"{"cancelQueued":true}"#;
pub(super) const EXCERPT_CHARS: usize = 240;

pub(super) fn fragment(markup: Markup) -> Fragment {
    Html(markup.into_string())
}

/// A page with a header and a body that scrolls.
pub(super) struct Page {
    title: String,
    actions: Markup,
    body: Markup,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), actions: html! {}, body }
    }

    /// Buttons for the header.
    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }
}

impl Render for Page {
    fn render(&self) -> Markup {
        html! {
            header.top { (drawer_button()) h1.grow { (name(&self.title)) } div.actions { (self.actions) } }
            div #scroll tabindex="0" { div.content { (self.body) } }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        fragment(self.render()).into_response()
    }
}

pub(super) fn drawer_button() -> Markup {
    html! { button.button.quiet.square.drawer popovertarget="nav" aria-label="Threads and pages" { (icon(Icon::Menu)) } }
}

/// The inside of a dialog's form: its title, its fields, room for a refusal, and its buttons.
pub(super) fn dialog(title: &str, body: Markup, buttons: Markup) -> Markup {
    html! {
        header {
            h2 #dialog-title .grow { (name(title)) }
            button.button.quiet.square type="button" data-close aria-label="Close" { (icon(Icon::Close)) }
        }
        div.body tabindex="0" { (body) }
        footer { (alert()) (buttons) }
    }
}

pub(super) fn cancel() -> Markup {
    html! { button.button type="button" data-close { "Cancel" } }
}

pub(super) fn close() -> Markup {
    html! { button.button type="button" data-close { "Done" } }
}

pub(super) fn confirm(label: &str) -> Markup {
    html! { (cancel()) button.button.primary { (label) } }
}

pub(super) fn confirm_danger(label: &str) -> Markup {
    html! { (cancel()) button.button.danger { (label) } }
}

/// A dialog that only shows something.
pub(super) fn notice(title: &str, body: Markup) -> Fragment {
    fragment(html! { form { (dialog(title, body, close())) } })
}

pub(super) fn id_field() -> Markup {
    html! {
        label.field {
            "Id"
            input name="id" autocomplete="off" autocapitalize="off" spellcheck="false";
            small { "What agents and commands call it. It cannot change. Leave it empty to generate one." }
        }
    }
}

/// A field that is sent as a list of its lines. `kind` is its `data-lines`.
pub(super) fn lines(label: &str, name: &str, kind: &str, values: &[String], hint: &str) -> Markup {
    html! {
        label.field {
            (label)
            textarea name=(name) data-lines=(kind) rows="2" autocapitalize="off" spellcheck="false" { (values.join("\n")) }
            small { (hint) }
        }
    }
}

/// Untrusted values, under their labels.
pub(super) fn facts(rows: &[(&str, Vec<String>)]) -> Markup {
    html! {
        dl.facts {
            @for (label, values) in rows {
                dt { (label) }
                dd { @for value in values { div { code { (name(value)) } } } }
            }
        }
    }
}

/// The beginning of untrusted text.
pub(super) fn excerpt(untrusted: &str) -> Markup {
    html! { p.excerpt { (one_line_excerpt(untrusted)) } }
}

pub(super) fn one_line_excerpt(untrusted: &str) -> Markup {
    let shown = text::clip(untrusted, EXCERPT_CHARS);
    let words = Vec::from_iter(shown.split_ascii_whitespace()).join(" ");
    html! { (name(&words)) @if shown.len() < untrusted.len() { "…" } }
}

/// Where the script shows why a form was refused.
pub(super) fn alert() -> Markup {
    html! { p.note.bad role="alert" data-preserve {} }
}

/// Untrusted text on one line, with invisible characters escaped and its writing direction isolated.
pub(super) fn name(untrusted: &str) -> Markup {
    html! { bdi { (text::one_line(untrusted)) } }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
    Accent,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Accent => "accent",
        }
    }
}

pub(super) fn pill(tone: Tone, label: &str) -> Markup {
    html! { span class={ "pill " (tone.class()) } { (label) } }
}

/// Text to paste elsewhere, with a button that copies it.
pub(super) fn command(line: &str) -> Markup {
    html! {
        div.command {
            code { (text::visible(line)) }
            button.button.quiet.square type="button" data-copy aria-label="Copy" { (icon(Icon::Copy)) }
        }
    }
}

pub(super) fn empty(title: &str, body: Markup) -> Markup {
    html! { div.empty { p.lead { (title) } (body) } }
}

/// As in `1 grant` and `2 grants`.
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// As in `a, b and c`.
pub(super) fn list<T: Render>(items: impl IntoIterator<Item = T>) -> Markup {
    let items = Vec::from_iter(items);
    html! {
        @for (index, item) in items.iter().enumerate() {
            @if index + 1 == items.len() && index > 0 { " and " } @else if index > 0 { ", " }
            (item)
        }
    }
}

/// The time between two moments, in the nearest whole unit.
pub(super) fn duration(from: Timestamp, to: Timestamp) -> String {
    match usize::try_from(from.duration_until(to).as_secs()).unwrap_or(0) {
        ..60 => "under a minute".into(),
        seconds @ ..3570 => format!("{} min", (seconds + 30) / 60),
        seconds @ ..171_000 => count((seconds + 1800) / 3600, "hour"),
        seconds => count((seconds + 43_200) / 86_400, "day"),
    }
}

/// The time until a deadline, in two units and rounded up, so that access never lasts longer than it says.
pub(super) fn exact_duration(length: SignedDuration) -> String {
    let seconds = usize::try_from(length.as_secs()).unwrap_or(0);
    let (minutes, hours) = (seconds.div_ceil(60), seconds.div_ceil(3600));
    match minutes {
        _ if seconds < 60 => "under a minute".into(),
        0..60 => format!("{minutes} min"),
        60..2880 if minutes % 60 == 0 => count(hours, "hour"),
        60..2880 => format!("{} h {} min", minutes / 60, minutes % 60),
        _ if hours % 24 == 0 => count(hours / 24, "day"),
        _ => format!("{} {} h", count(hours / 24, "day"), hours % 24),
    }
}

/// A date and time, which the script puts in the browser's time zone.
pub(super) fn date_time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) data-absolute { (at.strftime("%-d %B %Y, %H:%M:%S UTC")) } }
}

pub(super) fn ago(now: Timestamp, then: Timestamp) -> Markup {
    html! {
        time datetime=(format!("{then:.0}")) {
            @if then.duration_until(now).as_secs() < 60 { "just now" } @else { (duration(then, now)) " ago" }
        }
    }
}
