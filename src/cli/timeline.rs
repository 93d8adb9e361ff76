//! `hallpass thread timeline`

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{
    Context,
    client::Client,
    describe::Names,
    handoffs::describe_file,
    output::{self, Output},
};
use crate::{
    kernel::mailbox::timeline::ItemView,
    model::{RunStatus, ThreadId, text::one_line},
};

/// A worker stores what its agent says this often.
const LOOK_EVERY: Duration = Duration::from_millis(400);

pub(super) async fn print(api: &Client, out: Output, path: &str) -> Result<()> {
    let items: Vec<ItemView> = api.list(path).await?;
    if out.json {
        return Output::print_json(&output::last_page(&items));
    }
    let names = Names::fetch(api, out).await?;
    items.iter().try_for_each(|item| print_heading(item, &names).and_then(|()| print_text(&item.text)))?;
    if items.is_empty() { output::print("The timeline is empty.") } else { Ok(()) }
}

fn print_heading(item: &ItemView, names: &Names) -> Result<()> {
    let title = item.title.as_ref().map(|title| format!(": {}", one_line(title))).unwrap_or_default();
    let why = item.refusal_reason.as_ref().map(|why| format!(": {}", one_line(why))).unwrap_or_default();
    let status = if item.status == "completed" { String::new() } else { format!(" ({}{why})", item.status) };
    let (time, author) = (output::local_time(item.updated_at), names.author(&item.provenance));
    output::print(&format!("[{}] {time}, {author}{status}{title}", item.position))?;
    item.extras.files.iter().try_for_each(|file| output::print(&format!("  File: {}", describe_file(file))))?;
    item.extras.changes.iter().try_for_each(|changes| output::print(&format!("  Changes: {changes}")))
}

/// Indented, so that no text can pass for the heading of another item.
fn print_text(text: &str) -> Result<()> {
    text.lines().try_for_each(|line| output::print(&format!("    {line}")))
}

fn is_open(item: &ItemView) -> bool {
    item.status.parse::<RunStatus>().is_ok_and(|status| !status.has_ended())
}

/// What has been printed of the items that may still change.
#[derive(Default)]
struct Printed {
    /// Every item up to this one has been printed as it will stay.
    settled: Option<u64>,
    /// For each later one, its status and the text so far.
    later: BTreeMap<u64, (String, String)>,
    /// The item whose heading was printed last.
    last: Option<u64>,
}

impl Printed {
    /// Prints what is new in `item`. With `names` that is text, and without them a line of JSON.
    fn update(&mut self, item: &ItemView, names: Option<&Names>) -> Result<()> {
        // The last line of an answer may be only half there.
        let is_growing = is_open(item) && item.title.is_none() && names.is_some();
        let text = if is_growing { &item.text[..item.text.rfind('\n').map_or(0, |at| at + 1)] } else { &item.text };
        let (status, shown) = self.later.insert(item.position, (item.status.clone(), text.into())).unwrap_or_default();
        let more = text.strip_prefix(&shown).unwrap_or(text);
        // An answer's end needs no line of its own.
        let is_news =
            status != item.status && (status.is_empty() || item.title.is_some() || item.status != "completed");
        match names {
            None if status != item.status || !more.is_empty() => output::print(&serde_json::to_string(item)?),
            Some(names) if is_news || !more.is_empty() => {
                if self.last.replace(item.position) != Some(item.position) || is_news {
                    print_heading(item, names)?;
                }
                print_text(more)
            }
            _ => Ok(()),
        }
    }

    async fn catch_up(&mut self, api: &Client, path: &str, names: Option<&Names>) -> Result<()> {
        let items: Vec<ItemView> = api.list_after(path, &(), self.settled.map(|at| at.to_string())).await?;
        items.iter().try_for_each(|item| self.update(item, names))?;
        // An agent may come back to any answer of its last run.
        let is_past = |item: &&ItemView| !is_open(item) && items.last().is_some_and(|last| last.run_id != item.run_id);
        self.settled = items.iter().take_while(is_past).last().map(|item| item.position).or(self.settled);
        self.later.retain(|position, _| Some(*position) > self.settled);
        Ok(())
    }
}

/// Prints the timeline and all that is added to it, across restarts of the server, until the thread is deleted.
pub(super) async fn follow(context: &Context, thread: ThreadId) -> Result<()> {
    let path = format!("/threads/{thread}/timeline");
    let names = if context.out.json { None } else { Some(Names::fetch(&context.client()?, context.out).await?) };
    let (mut printed, mut was_away) = (Printed::default(), false);
    loop {
        // Each look finds the server anew: once one has stopped, its port may be anyone's.
        let is_away = match context.client() {
            Ok(api) => match printed.catch_up(&api, &path, names.as_ref()).await {
                Err(error) if error.is::<reqwest::Error>() => true,
                outcome => outcome.map(|()| false)?,
            },
            Err(_) => true,
        };
        if is_away && !was_away {
            output::warn("the server does not answer; waiting for it");
        }
        was_away = is_away;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
