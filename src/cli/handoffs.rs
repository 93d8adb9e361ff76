//! `hallpass handoffs`

use anyhow::Result;

use super::{
    Context,
    agents::approval,
    client::Client,
    describe::Names,
    output::{self, Output, cell, local_time},
    time,
};
use crate::{
    http::api::handoffs::Filter,
    kernel::{context::page::Page, grants::GrantState, mailbox::files::FileView},
    model::{EnvironmentId, ProjectId, RunStatus, ThreadId, Timestamp, text},
    service::admin::handoffs::HandoffView,
};

/// How many a person is shown unless they ask for more.
const DEFAULT_LIMIT: usize = 50;
/// How much of a task or a result the table shows.
const EXCERPT_CHARS: usize = 40;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Only those that this thread sent or works on
    #[arg(long)]
    thread: Option<String>,
    /// Only those from or to this project, or LINK/PROJECT
    #[arg(long)]
    project: Option<String>,
    /// Only those under this grant, or under one that renews it or that it renews
    #[arg(long)]
    grant: Option<String>,
    /// Only those with this status
    #[arg(long)]
    status: Option<RunStatus>,
    /// Only those requested since then: 2h or 7d ago, a date or a timestamp
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Only those requested before then
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    until: Option<Timestamp>,
    /// Only those with all these words in the task, the result, the branch, or a name or an id at either end
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    search: Option<String>,
    /// Show at most this many [default: 50; with --json, all]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<std::num::NonZeroUsize>,
    /// Show each with its ids, task, question, activity and result
    #[arg(long, short)]
    long: bool,
}

/// The thread that `name` means, which may be its branch. One on a linked machine is known here only by the id that the list shows.
pub(super) async fn find_worker(api: &Client, name: &str) -> Result<(Option<EnvironmentId>, ThreadId)> {
    if name.starts_with("hallpass/") || name.starts_with("hallpass-") {
        let handoffs: Vec<HandoffView> = api.list_where("/handoffs", &[("search", name)]).await?;
        if let Some(it) = handoffs.into_iter().find(|it| it.branch.as_deref() == Some(name)) {
            return Ok((it.environment_id, it.thread_id));
        }
    }
    let id = name.rsplit('/').next().and_then(|id| id.parse::<ThreadId>().ok());
    if let (Some(id), false) = (id, api.has_thread(name).await?) {
        let first = Filter { thread_id: Some(id.clone()), limit: Some(1), ..Filter::default() };
        if let Some(listed) = api.query::<Page<HandoffView>>("/handoffs", &first).await?.items.pop() {
            return Ok((listed.environment_id, id));
        }
    }
    Ok((None, api.thread(name).await?))
}

pub(super) fn describe_file(file: &FileView) -> String {
    format!("{} ({} bytes)", text::one_line(&file.name), file.size)
}

impl Options {
    async fn filter(&self, api: &Client) -> Result<Filter> {
        let mut filter = Filter {
            status: self.status,
            since: self.since,
            until: self.until,
            search: self.search.clone(),
            ..Filter::default()
        };
        if let Some(name) = &self.thread {
            filter.thread_id = Some(find_worker(api, name).await?.1);
        }
        if let Some(name) = &self.project {
            let (environment, project) = api.project_anywhere(name).await?;
            filter.environment_id = Some(environment);
            filter.project_id = Some(project);
        }
        if let Some(name) = &self.grant {
            filter.grant_id = Some(api.grant(name).await?);
        }
        Ok(filter)
    }
}

/// `PROJECT/THREAD`, after the link's name if it is on another machine.
fn place(names: &Names, environment: Option<&EnvironmentId>, project: Option<&ProjectId>, thread: &ThreadId) -> String {
    let (project, thread) = (project.map(|id| names.readable(id.as_str())), names.readable(thread.as_str()));
    let parts = [environment.map(|id| names.of(id)), project, Some(thread)];
    Vec::from_iter(parts.into_iter().flatten()).join("/")
}

fn ends(names: &Names, it: &HandoffView) -> (String, String) {
    (
        place(names, it.sender_environment_id.as_ref(), it.sender_project_id.as_ref(), &it.sender_thread_id),
        place(names, it.environment_id.as_ref(), it.project_id.as_ref(), &it.thread_id),
    )
}

/// The run's status, and whatever keeps the work or its result from going on.
fn status(it: &HandoffView) -> String {
    let notes = [
        it.held_reason.map(|reason| format!("held: {reason}")),
        it.question.as_ref().map(|_| "has a question".into()),
        it.question_held_reason.map(|reason| format!("question held: {reason}")),
        it.undelivered.map(|why| format!("result {why}")),
        it.worker_deleted.then(|| "worker deleted".into()),
        it.grant_state.filter(|state| *state != GrantState::Active).map(|state| format!("grant {state}")),
    ];
    Vec::from_iter([it.status.to_string()].into_iter().chain(notes.into_iter().flatten())).join(", ")
}

fn excerpt(whole: Option<&str>) -> Option<String> {
    let whole = whole?.trim();
    let start = text::clip(whole.lines().next()?, EXCERPT_CHARS);
    Some(if start.len() < whole.len() { format!("{start}…") } else { start.into() })
}

type Fact = (&'static str, &'static str, fn(&HandoffView) -> Option<String>);

/// What only some hand-offs have: its column, its label, and its value.
const SOMETIMES: [Fact; 4] = [
    ("CHANGES", "Changes", |it| it.extras.changes.as_ref().map(ToString::to_string)),
    ("FILES", "Files", |it| {
        let (sent, returned) = (it.task_files.len(), it.extras.files.len());
        (sent + returned > 0).then(|| format!("{sent} sent, {returned} returned"))
    }),
    ("COST", "Cost, by the agent's word", |it| it.usage.as_ref().map(ToString::to_string)),
    ("BUDGET NOW", "Its grant's budget now", |it| Some(format!("{} of {} tasks", it.tasks_used?, it.max_tasks?))),
];

pub(super) fn print_table(out: Output, handoffs: &[HandoffView], names: &Names) -> Result<()> {
    let columns = Vec::from_iter(SOMETIMES.iter().filter(|(.., value)| handoffs.iter().any(|it| value(it).is_some())));
    out.list(handoffs, "No hand-offs.", |it| {
        let (from, to) = ends(names, it);
        let mut row = vec![
            ("REQUESTED", local_time(it.requested_at)),
            ("FROM", cell(&from)),
            ("TO", cell(&to)),
            ("STATUS", status(it)),
            ("BRANCH", cell(&it.branch)),
        ];
        row.extend(columns.iter().map(|(heading, _, value)| (*heading, cell(&value(it)))));
        row.push(("TASK", cell(&excerpt(it.task.as_deref()))));
        row.push(("RESULT", cell(&excerpt(it.result.as_deref()))));
        row
    })
}

fn print_long(it: &HandoffView, names: &Names) -> Result<()> {
    let (from, to) = ends(names, it);
    output::print(&format!("{}  {from} to {to}: {}", it.run_id, status(it)))?;
    let activity = it.activity.clone().unwrap_or_default();
    let facts = [
        ("Requested", Some(local_time(it.requested_at))),
        ("Started", it.started_at.map(local_time)),
        ("Ended", it.completed_at.map(local_time)),
        ("Chain", Some(it.correlation_id.clone())),
        ("Grant", it.grant_id.as_ref().map(ToString::to_string)),
        ("Branch", it.branch.clone()),
    ];
    let facts = (facts.into_iter().chain(SOMETIMES.map(|(_, label, value)| (label, value(it)))))
        .chain(it.task_files.iter().map(|file| ("Sent", Some(describe_file(file)))))
        .chain(it.extras.files.iter().map(|file| ("Returned", Some(describe_file(file)))));
    let files = activity.files.into_iter().map(|file| ("Changed", Some(file)));
    let commands = activity.commands.into_iter().map(|command| ("Ran", Some(command)));
    for (label, value) in facts.chain(files).chain(commands) {
        value.map_or(Ok(()), |value| output::print(&format!("  {label}: {}", text::one_line(&value))))?;
    }
    let question = it.question.as_ref().map(|question| &question.text);
    for (label, words) in [("Task", it.task.as_ref()), ("Question", question), ("Result", it.result.as_ref())] {
        let Some(words) = words else { continue };
        output::print(&format!("  {label}:"))?;
        output::quote("  ", words)?;
    }
    it.approvals.iter().try_for_each(|waiting| approval::print(waiting, names, "  "))?;
    output::print("")
}

pub(super) async fn run(context: &Context, options: Options) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    let limit = options.limit.map_or(if out.json { usize::MAX } else { DEFAULT_LIMIT }, Into::into);
    let mut filter = options.filter(api).await?;
    let mut handoffs = Vec::new();
    loop {
        let page: Page<HandoffView> = api.query("/handoffs", &filter).await?;
        handoffs.extend(page.items);
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() || handoffs.len() > limit {
            break;
        }
    }
    if handoffs.len() > limit {
        handoffs.truncate(limit);
        output::warn(&format!("these are the newest {limit}; --limit shows more"));
    }
    let names = Names::fetch(api, out).await?;
    if options.long && !out.json && !handoffs.is_empty() {
        handoffs.iter().try_for_each(|it| print_long(it, &names))
    } else {
        print_table(out, &handoffs, &names)
    }
}
