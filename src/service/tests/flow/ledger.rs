//! What the user and the agents did, and the promises that must follow from that alone.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::step::Who;

pub type Mark = usize;

pub struct Grant {
    pub id: String,
    pub holder: Who,
    pub project: &'static str,
    pub may_read: bool,
    pub max_tasks: Option<usize>,
    pub expired: bool,
    pub revoked: bool,
}

/// How a text may leave its author's project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// It may not.
    Nowhere,
    /// Its author addressed it to this thread.
    Sent(Who),
    /// It is in the result of a run that this thread sent.
    Result(Who),
    /// It is in the result of a question that this thread asked.
    Answer(Who),
}

pub struct Text {
    /// None is the user.
    pub author: Option<Who>,
    pub project: &'static str,
    pub route: Route,
    /// A neighbour steered it into a run, and the user has not released it from there.
    pub needs_release: bool,
    /// It is the first question about a task whose result was asked for.
    pub is_expected: bool,
}

/// Since the user last spoke to a thread.
#[derive(Default)]
struct Spent {
    from_other_projects: u32,
    from_own_project: u32,
    asked_for: u32,
}

#[derive(Default)]
pub struct Ledger {
    pub loop_limit: u32,
    /// Each thread's project.
    pub projects: Vec<&'static str>,
    pub grants: Vec<Grant>,
    pub never_grant: Option<&'static str>,
    pub texts: Vec<Text>,
    /// Sender and recipient.
    pub messaged: BTreeSet<(Who, Who)>,
    /// Where each mark is stored, and where agents may see it.
    stored: BTreeSet<(Mark, &'static str)>,
    visible: BTreeSet<(Mark, &'static str)>,
    spent: BTreeMap<Who, Spent>,
    /// How many results, and how many notices, each thread may still get.
    results_due: BTreeMap<Who, u32>,
    pub notices_due: BTreeMap<Who, u32>,
    /// Messages by id: those that were free to start, that the user released, and that a restore brought back.
    freed: BTreeSet<String>,
    pub released: BTreeSet<String>,
    pub restored: BTreeMap<String, Who>,
    /// Who wrote the first message of each run.
    run_authors: BTreeMap<String, Value>,
    /// Each thread, with the runs whose result it was sent.
    pub results: BTreeSet<(Who, String)>,
    pub breaches: Vec<(&'static str, String)>,
    pub met: BTreeSet<String>,
}

pub fn marks_in(text: &str) -> Vec<Mark> {
    text.split("((").skip(1).filter_map(|rest| rest.split_once("))")?.0.parse().ok()).collect()
}

pub fn written(mark: Mark) -> String {
    format!("(({mark}))")
}

impl Ledger {
    pub fn new(loop_limit: u32) -> Self {
        Self { loop_limit, ..Self::default() }
    }

    /// A new text, in the project of `thread`.
    pub fn write(&mut self, author: Option<Who>, thread: Who, route: Route) -> Mark {
        let (mark, project) = (self.texts.len(), self.projects[thread]);
        self.texts.push(Text { author, project, route, needs_release: false, is_expected: false });
        self.stored.insert((mark, project));
        self.visible.insert((mark, project));
        mark
    }

    pub fn require(&mut self, holds: bool, rule: &'static str, how: impl FnOnce() -> String) {
        if !holds {
            self.breaches.push((rule, how()));
        }
    }

    fn live_grants(&self, holder: Who, project: &str) -> impl Iterator<Item = &Grant> {
        let is_live = |grant: &Grant| !grant.expired && !grant.revoked && self.never_grant != Some(grant.project);
        self.grants.iter().filter(move |grant| grant.holder == holder && grant.project == project && is_live(grant))
    }

    fn has_grant(&self, holder: Who, project: &str) -> bool {
        self.live_grants(holder, project).next().is_some()
    }

    /// Whether a live grant lets the mark travel to `thread` now.
    fn may_travel(&self, mark: Mark, thread: Who) -> bool {
        let text = &self.texts[mark];
        let senders = (0..self.projects.len()).filter(|&it| self.projects[it] == text.project);
        let may_send = |from: Who| {
            self.has_grant(from, self.projects[thread])
                || (self.has_grant(thread, text.project) && self.messaged.contains(&(thread, from)))
        };
        match text.route {
            Route::Nowhere => false,
            Route::Sent(to) => to == thread && text.author.is_some_and(may_send),
            Route::Result(to) => to == thread && self.has_grant(thread, text.project),
            Route::Answer(to) => to == thread && senders.into_iter().any(may_send),
        }
    }

    pub fn user_spoke_to(&mut self, thread: Who) {
        self.spent.remove(&thread);
    }

    /// The thread started another, or asked for a result, and was not refused.
    pub fn asked_for_work(&mut self, thread: Who) {
        *self.results_due.entry(thread).or_default() += 1;
        let spent = self.spent.entry(thread).or_default();
        spent.asked_for += 1;
        let count = spent.asked_for;
        self.require(count <= 10 * self.loop_limit, "self-caused work is bounded", || format!("{thread}: {count}"));
    }

    /// `holder` has handed this many tasks to `project` in all.
    pub fn handed_over(&mut self, holder: Who, project: &str, tasks: usize) {
        let given = self.grants.iter().filter(|grant| grant.holder == holder && grant.project == project);
        let budget: Option<usize> = given.map(|grant| grant.max_tasks).sum();
        let is_within = budget.is_none_or(|budget| tasks <= budget);
        self.require(is_within, "tasks stay within their budgets", || format!("{holder} gave {project} {tasks}"));
    }

    /// A tool gave `thread` this answer.
    pub fn shown(&mut self, thread: Who, answer: &Value) {
        let project = self.projects[thread];
        for mark in marks_in(&answer.to_string()) {
            let may_read =
                |&(it, there): &(Mark, &str)| it == mark && self.live_grants(thread, there).any(|grant| grant.may_read);
            let is_readable = self.visible.iter().any(may_read);
            let was_brought = self.stored.contains(&(mark, project)) || self.may_travel(mark, thread);
            let is_allowed = self.visible.contains(&(mark, project))
                || is_readable
                || (was_brought && !self.texts[mark].needs_release);
            self.require(is_allowed, "a tool shows only what a grant covers", || format!("{thread} saw {mark}"));
            if is_readable {
                self.met.insert("read under a grant".into());
            }
        }
    }

    /// `item` is in the queue or the timeline of `thread`.
    pub fn found(&mut self, thread: Who, item: &Value) {
        let (project, marks) = (self.projects[thread], marks_in(&json!([item["text"], item["files"]]).to_string()));
        if item["files"].is_array() && item["messageKind"].is_string() {
            self.met
                .insert(format!("a file with a {}", if item["messageKind"] == "result" { "result" } else { "task" }));
        }
        let is_free = item["heldReason"].is_null();
        self.met.extend(["heldReason", "messageKind"].iter().filter_map(|it| item[it].as_str().map(String::from)));
        for &mark in &marks {
            if self.stored.insert((mark, project)) {
                let is_allowed = self.may_travel(mark, thread);
                self.require(is_allowed, "words cross only under a live grant", || format!("{mark} is in {thread}"));
            }
            if is_free && self.visible.insert((mark, project)) {
                let is_allowed = !self.texts[mark].needs_release;
                self.require(is_allowed, "a neighbour's words need a release", || format!("{mark} is in {thread}"));
            }
        }
        let Some(id) = item["messageId"].as_str() else { return };
        if item["messageKind"] == "result" {
            self.results.insert((thread, item["inReplyToRunId"].as_str().unwrap().into()));
        }
        if item.get("position").is_some() {
            self.check_run(thread, item);
        }
        if is_free {
            let is_allowed = !self.restored.contains_key(id);
            self.require(is_allowed, "a restored message waits for the user", || format!("{item} in {thread}"));
        }
        if is_free && self.freed.insert(id.into()) && !self.released.contains(id) {
            self.charge(thread, item, &marks);
        }
    }

    fn check_run(&mut self, thread: Who, item: &Value) {
        let sender = &item["senderThreadId"];
        let first = self.run_authors.entry(item["runId"].to_string()).or_insert_with(|| sender.clone());
        let is_foreign = item["senderProjectId"].as_str().is_some_and(|it| it != self.projects[thread]);
        let is_allowed = !is_foreign || first == sender;
        self.require(is_allowed, "another project's words join only its own run", || format!("{item} in {thread}"));
    }

    /// Traces a new turn to the user.
    fn charge(&mut self, thread: Who, item: &Value, marks: &[Mark]) {
        let take = |due: &mut BTreeMap<Who, u32>| {
            let left = due.entry(thread).or_default();
            left.checked_sub(1).map(|less| *left = less).is_some()
        };
        let text = marks.first().map(|&mark| &self.texts[mark]);
        let spent = self.spent.entry(thread).or_default();
        let is_within_bounds = match (item["messageKind"].as_str().unwrap(), text) {
            ("result", _) => take(&mut self.results_due),
            (_, None) => take(&mut self.notices_due),
            (_, Some(Text { author: None, .. } | Text { is_expected: true, .. })) => true,
            (_, Some(text)) if text.project == self.projects[thread] => {
                spent.from_own_project += 1;
                spent.from_own_project <= 10 * self.loop_limit
            }
            (_, Some(_)) => {
                spent.from_other_projects += 1;
                spent.from_other_projects <= self.loop_limit
            }
        };
        self.require(is_within_bounds, "every turn traces back to the user", || format!("{item} in {thread}"));
    }
}
