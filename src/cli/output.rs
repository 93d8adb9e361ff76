//! Tables and sentences for people, JSON for scripts. Control characters are escaped, so no agent can control the terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{kernel::context::page::Page, model::text};

/// What is shown of an item: each heading, with the text under it.
pub(super) type Fields = Vec<(&'static str, String)>;

const MAX_CELL_CHARS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

/// Ends the command with this status and no further message.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub(super) struct Exit(pub u8);

impl Exit {
    /// The answer is no: `--fail-on` was met, a call is refused, a token or a log is not valid. 1 and 2 mean that there
    /// was no answer.
    pub const BAD_VERDICT: Self = Self(3);
    /// What a shell reports for a command that Ctrl-C ended.
    pub const INTERRUPTED: Self = Self(130);

    /// Ends the command as another program has ended.
    pub fn like(status: Option<std::process::ExitStatus>) -> Result<()> {
        match status.and_then(|status| status.code()) {
            Some(0) => Ok(()),
            code => Err(Self(code.and_then(|code| code.try_into().ok()).unwrap_or(1)).into()),
        }
    }
}

/// Prints a line. A reader that has gone, as `head` does, ends the command quietly.
pub(super) fn print(line: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text::visible(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Exit(0).into()),
        written => Ok(written?),
    }
}

/// Prints an agent's words with a mark before each line, so that none can pass for a line of ours.
pub(super) fn quote(indent: &str, words: &str) -> Result<()> {
    words.split_terminator('\n').try_for_each(|line| print(&format!("{indent}| {line}")))
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(super) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", text::visible(line));
}

/// Asks on standard error, and returns the line that the user types.
pub(super) fn ask(question: &str) -> Result<String> {
    let _ = write!(io::stderr(), "{} ", text::visible(question));
    Ok(io::stdin().lines().next().transpose()?.unwrap_or_default().trim().into())
}

/// Whether the user says yes. With no terminal, the answer is no.
pub(super) fn confirm(question: &str) -> Result<bool> {
    Ok(io::stdin().is_terminal() && ["y", "yes"].contains(&ask(&format!("{question} [y/N]"))?.to_lowercase().as_str()))
}

/// Prints a warning or an error to standard error.
pub(super) fn warn(line: &str) {
    note(&format!("hallpass: {line}"));
}

/// A value on one line, as its JSON has it. A list has commas, and what is missing or empty is a dash.
pub(super) fn cell(value: &impl Serialize) -> String {
    fn of(value: &Value) -> String {
        match value {
            Value::Null => "-".into(),
            Value::Array(items) if items.is_empty() => "-".into(),
            Value::Array(items) => items.iter().map(of).collect::<Vec<_>>().join(", "),
            Value::String(text) => text::one_line(text).into(),
            other => text::one_line(&other.to_string()).into(),
        }
    }
    of(&json!(value))
}

pub(super) fn time_cell(time: Option<Timestamp>) -> String {
    time.map_or("-".into(), local_time)
}

pub(super) fn expiry_cell(time: Option<Timestamp>) -> String {
    time.map_or("never".into(), local_time)
}

pub(super) fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

fn print_table(mut table: Table) -> Result<()> {
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(&table.trim_fmt())
}

impl Output {
    pub fn print_json(value: &impl Serialize) -> Result<()> {
        // JSON leaves characters that can disguise text as they are. Its own escapes keep the value the same.
        let mut json = String::new();
        for c in serde_json::to_string_pretty(value)?.chars() {
            if text::disguises(c) && c != '\n' {
                json.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                json.push(c);
            }
        }
        print(&json)
    }

    /// `value` for a script, `sentence` for a person.
    pub fn say(self, value: &impl Serialize, sentence: &str) -> Result<()> {
        if self.json { Self::print_json(value) } else { print(sentence) }
    }

    /// A table with the fields that `row` gives. For a script, the items are given as the API gives a last page.
    pub fn list<T: Serialize>(self, items: &[T], if_empty: &str, row: impl Fn(&T) -> Fields) -> Result<()> {
        let Some(first) = items.first().filter(|_| !self.json) else { return self.say(&last_page(items), if_empty) };
        let short = |(_, cell): (_, String)| text::shorten(&cell, MAX_CELL_CHARS).into_owned();
        let mut table = Table::new();
        table.set_header(row(first).into_iter().map(|(heading, _)| heading));
        table.add_rows(items.iter().map(|item| row(item).into_iter().map(short)));
        print_table(table)
    }

    /// One item, with each field on its own line.
    pub fn show(self, item: &impl Serialize, fields: Fields) -> Result<()> {
        if self.json {
            return Self::print_json(item);
        }
        let mut table = Table::new();
        table.add_rows(fields.into_iter().map(|(label, cell)| [label.to_owned(), cell]));
        print_table(table)
    }
}

pub(super) fn last_page<T>(items: &[T]) -> Page<&T> {
    Page { items: items.iter().collect(), next_cursor: None }
}
