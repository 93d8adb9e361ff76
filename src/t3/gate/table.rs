//! Which of T3's tools pass the gate, and with which arguments.
//!
//! A tool that is not here is kept out. So are those that manage projects, environments or settings, that change a
//! schedule by its id, or that write to an issue tracker or a forge as the user.

use crate::model::{
    T3Tools,
    t3::Effect::{self, Changes, Reads, Starts},
};

/// The argument list of a tool that the user has chosen to pass.
const ANY: &str = "*";

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// T3 answers.
    ToT3(Effect),
    /// The hallpass tool with this name answers.
    ToOwn(&'static str),
    /// hallpass has a tool with the same name and arguments, which answers.
    Shared,
}

pub(super) struct Rule {
    /// A name that ends in `*` stands for every name that starts so.
    name: &'static str,
    pub route: Route,
    /// Paths with dots, and spaces between them. A list's items have its path, and `*` stands for all below.
    arguments: &'static str,
    /// The project must have chosen this.
    pub needs: Option<T3Tools>,
}

const fn passed(name: &'static str, effect: Effect, arguments: &'static str) -> Rule {
    Rule { name, route: Route::ToT3(effect), arguments, needs: None }
}

const fn shared(name: &'static str) -> Rule {
    Rule { name, route: Route::Shared, arguments: ANY, needs: None }
}

const fn chosen(choice: T3Tools, rule: Rule) -> Rule {
    Rule { needs: Some(choice), ..rule }
}

const PULL_REQUEST: &str = "threadId url repository number host until";

/// The first rule that fits a tool, and that its project may use, counts. T3 itself refuses modes that are broader than
/// the caller's.
#[rustfmt::skip]
static RULES: &[Rule] = &[
    shared("t3_thread_list"),
    shared("t3_thread_read"),
    shared("t3_thread_send"),
    shared("t3_thread_wait"),
    shared("t3_thread_interrupt"),
    Rule {
        name: "t3_thread_launch", route: Route::ToOwn("handoff_start"), needs: None,
        arguments: "environmentId projectId title message clientRequestId",
    },

    passed("link_pull_request", Changes, PULL_REQUEST),
    passed("unlink_pull_request", Changes, PULL_REQUEST),
    passed("watch_pull_request", Changes, PULL_REQUEST),
    passed("unwatch_pull_request", Changes, PULL_REQUEST),
    passed("link_pull_requests", Changes, "threadId urls"),
    passed("unlink_pull_requests", Changes, "threadId states"),
    passed("list_thread_pull_requests", Reads, "threadId states cursor"),
    passed("list_thread_issues", Reads, "threadId"),
    passed("list_issues", Reads, "projectId state query limit"),

    passed("orchestrator_capabilities", Reads, "search"),
    chosen(T3Tools::Worktrees, passed("delegate_task", Starts,
        "task title role mode timeoutMs clientRequestId runtimeMode interactionMode \
         target.providerInstanceId target.model target.options.* isolation")),
    passed("delegate_task", Starts,
        "task title role mode timeoutMs clientRequestId runtimeMode interactionMode \
         target.providerInstanceId target.model target.options.*"),
    passed("task_status", Reads, "taskId"),
    passed("task_cancel", Changes, "taskId reason clientRequestId"),
    passed("create_threads", Starts,
        "clientRequestId threads.prompt threads.title threads.runtimeMode threads.interactionMode \
         threads.target.providerInstanceId threads.target.model threads.target.options.*"),
    passed("schedule_task", Starts,
        "projectId prompt title enabled bindToCurrentThread freshSession clientRequestId \
         schedule.type schedule.everyMs schedule.timeOfDay schedule.weekdays schedule.runAt"),
    passed("list_scheduled_tasks", Reads, "projectId"),

    passed("send_to_user", Changes, "message"),
    passed("t3_submit_output", Changes, "json"),
    passed("t3_background_wait", Changes, "taskIds waiting"),
    passed("t3_workflow_stop", Changes, "threadId subagentId"),
    passed("t3_project_read", Reads, "projectId"),
    passed("t3_thread_search", Reads, "projectId query limit"),
    passed("t3_thread_update", Changes, "threadId action title clientRequestId"),
    passed("t3_thread_organize", Changes, "threadId action snoozedUntil"),
    passed("t3_thread_configure", Changes, "threadId modelSelection.instanceId modelSelection.model modelSelection.options.*"),
    passed("t3_thread_transfer", Starts, "threadId action targetThreadId title"),
    passed("t3_queue", Changes, "threadId action queuedRunId beforeRunId cursor limit"),
    passed("t3_pending_request", Changes, "threadId action requestId answers.*"),
    passed("t3_worktree_status", Reads, ""),
    passed("t3_worktree_list", Reads, "threadId query cursor limit refKind includeMatchingRemoteRefs"),

    chosen(T3Tools::Worktrees, passed("t3_worktree_handoff", Changes,
        "branch baseRef startFromOrigin runSetupScript continuationPrompt")),
    chosen(T3Tools::Previews, passed("preview_*", Changes, ANY)),
    chosen(T3Tools::Previews, passed("t3_preview_*", Changes, ANY)),
    chosen(T3Tools::Previews, passed("html_*", Changes, ANY)),
    chosen(T3Tools::Devices, passed("device_*", Changes, ANY)),
];

fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

impl Rule {
    /// The rule for a tool. Else the choice that would pass it, if there is one.
    pub fn find(tool: &str, choices: &[T3Tools]) -> Result<&'static Self, Option<T3Tools>> {
        let mut fitting = RULES.iter().filter(|rule| fits(rule.name, tool));
        let usable = fitting.clone().find(|rule| rule.needs.is_none_or(|choice| choices.contains(&choice)));
        usable.ok_or_else(|| fitting.find_map(|rule| rule.needs))
    }

    /// Whether a plain value passes at `path`.
    pub fn passes(&self, path: &str) -> bool {
        self.arguments.split(' ').any(|pattern| fits(pattern, path))
    }

    /// Whether anything passes at or below `path`.
    pub fn passes_within(&self, path: &str) -> bool {
        self.passes(path) || self.arguments.split(' ').any(|pattern| pattern.starts_with(&format!("{path}.")))
    }
}
