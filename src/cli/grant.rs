//! `hallpass grant`

use std::str::FromStr;

use anyhow::{Result, ensure};
use reqwest::Method;

use super::{
    Context,
    client::Client,
    describe::{self, Names},
    grant_request,
    output::{self, Fields, Output, cell, expiry_cell, time_cell},
    resolve::only,
    time::{self, Expiry},
};
use crate::{
    http::api::common::Stop,
    kernel::{
        admin::{
            renewal::Renewal,
            revocations::{Revocation, Revoked},
        },
        grants::{GrantChange, GrantState, GrantView, NewGrant},
    },
    model::{EnvironmentId, GrantId, InteractionMode, Operation, Project, ProjectId, RuntimeMode, ThreadId, Timestamp},
    review::{Outcome, Proposal, ProposalKind},
    service::{
        admin::projects::ProjectChange,
        hosts::agent_trust::AgentView,
        requests::grant_requests::{GrantApproval, GrantRequestView},
    },
};

fn fields(grant: &GrantView, names: &Names) -> Fields {
    let note = if grant.taken_by_limits.is_empty() { "" } else { " (limited)" };
    let budget = grant.terms.max_tasks.map(|most| format!(" of {most}"));
    vec![
        ("ID", cell(&grant.id)),
        ("STATE", format!("{}{note}", grant.state)),
        ("THREAD", cell(&names.holder(grant))),
        ("PROJECTS", cell(&names.projects(grant))),
        ("OPERATIONS", cell(&grant.terms.operations)),
        ("MAX MODE", cell(&grant.terms.max_runtime_mode)),
        ("MAX INTERACTION", cell(&grant.terms.max_interaction_mode)),
        ("EXPIRES", expiry_cell(grant.terms.expires_at)),
        ("TASKS", grant.tasks_used.to_string() + &budget.unwrap_or_default()),
        ("COST", cell(&grant.usage.as_ref().map(ToString::to_string))),
        ("LAST USED", time_cell(grant.last_used_at)),
    ]
}

/// A number of tasks, or `unlimited`.
#[derive(Clone, Copy)]
struct Budget(Option<u64>);

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self(None));
        }
        if text.trim().starts_with('+') {
            return Err(
                "it is a total, to which nothing is added; write the new total, which includes the tasks that `hallpass grant list` shows as used",
            );
        }
        text.trim().parse().map(|most| Self(Some(most))).map_err(|_| "write a whole number, or unlimited")
    }
}

/// Every kind of id has the form of a thread's, and nothing of that form can alter a path.
type RequestId = ThreadId;

/// The terms of a grant, other than its projects.
#[derive(clap::Args)]
pub(super) struct Terms {
    /// What it allows [default for a new grant: all but start and cancel]
    #[arg(long, visible_alias = "ops", value_delimiter = ',', value_name = "LIST")]
    pub operations: Option<Vec<Operation>>,
    /// The broadest runtime mode of a thread that may be sent to
    #[arg(long, visible_alias = "max-runtime-mode", value_name = "MODE")]
    pub max_mode: Option<RuntimeMode>,
    /// The broadest interaction mode of a thread that may be sent to
    #[arg(long, value_name = "MODE")]
    pub max_interaction_mode: Option<InteractionMode>,
    /// 2h, 7d, a date (its start, in local time), a timestamp, or never
    #[arg(long, value_name = "WHEN")]
    expires: Option<Expiry>,
    /// How many sends and starts it allows in all, those so far included, or unlimited
    #[arg(long, value_name = "COUNT")]
    max_tasks: Option<Budget>,
}

#[derive(clap::Args)]
pub(super) struct Change {
    /// The grant's id, or its thread if that has one live grant
    grant: String,
    /// All of its projects from now on, by id or name
    #[arg(long, value_delimiter = ',', value_name = "PROJECTS")]
    to: Option<Vec<String>>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Grant a thread other projects. By default: no start or cancel, the thread's own modes as the ceiling, no expiry
    #[command(alias = "add")]
    Create {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        /// The projects, by id or name
        #[arg(long, required = true, value_delimiter = ',', value_name = "PROJECTS")]
        to: Vec<String>,
        #[command(flatten)]
        terms: Terms,
        /// Sum up what the grant would add, reach through others included, and mint nothing
        #[arg(long)]
        dry_run: bool,
        /// With --dry-run, show every path and every finding
        #[arg(long, requires = "dry_run")]
        all: bool,
    },
    /// List live grants
    #[command(alias = "ls")]
    List {
        /// The thread's id or title, or PROJECT/TITLE
        #[arg(long)]
        thread: Option<String>,
        /// Revoked and expired ones too
        #[arg(long, short)]
        all: bool,
    },
    /// Show a grant and its caveats; --json has its token too
    Show {
        /// The grant's id, or its thread if that has one live grant
        grant: String,
    },
    /// Narrow a grant at once, by appending a block to its token
    #[command(visible_alias = "attenuate")]
    Narrow(Change),
    /// Give a grant a new token, which may be wider or last longer
    Edit(Change),
    /// Replace an expired grant with a new one on the same terms, which takes over its hand-offs and their results
    Renew {
        /// The grant's id, or its thread if that has one expired grant
        grant: String,
        /// 2h, 7d, a date (its start, in local time) or a timestamp
        #[arg(long, value_name = "WHEN", value_parser = time::future)]
        expires: Timestamp,
    },
    /// List the grants that threads have asked for
    Requests,
    /// Make a requested grant, for 24 hours, and tell the thread. Options narrow it, or replace what was asked for
    Approve {
        /// The request's id, from `hallpass grant requests`
        request: RequestId,
        /// The projects to grant, by id or name [default: those requested]
        #[arg(long, value_delimiter = ',', value_name = "PROJECTS")]
        to: Option<Vec<String>>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Refuse a request for a grant, and tell the thread
    #[command(alias = "deny")]
    Refuse {
        /// The request's id, from `hallpass grant requests`
        request: RequestId,
    },
    /// Revoke a grant: its next call is refused
    Revoke {
        /// The grant's id, or its thread if that has one live grant
        #[arg(required_unless_present = "all")]
        grant: Option<String>,
        /// Every live grant, those that links hold too, and every open invite
        #[arg(long, conflicts_with = "grant")]
        all: bool,
        /// Cancel the messages that are queued under it
        #[arg(long)]
        cancel_queued: bool,
    },
}

impl Terms {
    /// When a new grant ends, if it does.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires.and_then(|Expiry(end)| end)
    }

    /// A new grant's budget, if it has one.
    pub fn max_tasks(&self) -> Option<u64> {
        self.max_tasks.and_then(|Budget(most)| most)
    }
}

/// The environment and the ids of the projects that the user named.
async fn targets(api: &Client, names: &[String]) -> Result<(Option<EnvironmentId>, Vec<ProjectId>)> {
    let names = names.iter().filter(|name| !name.trim().is_empty());
    let found = futures_util::future::try_join_all(names.map(|name| api.project_anywhere(name))).await?;
    let (mut environments, ids): (Vec<_>, _) = found.into_iter().unzip();
    environments.dedup();
    ensure!(
        environments.len() <= 1,
        "one grant reaches one environment; put the link before each project, as in `--to vm/api,vm/web`, or make two grants"
    );
    Ok((environments.pop(), ids))
}

async fn outcome(api: &Client, id: &GrantId, kind: ProposalKind, terms: Option<GrantChange>) -> Result<Outcome> {
    api.post_as("/review/change", &Proposal { grant_id: id.clone(), kind, terms }).await
}

async fn report_new(api: &Client, out: Output, verb: &str, grant: GrantView) -> Result<()> {
    let outcome = outcome(api, &grant.id, ProposalKind::Keep, None).await;
    report(api, out, verb, &grant, outcome).await
}

/// Says what calls get under a new or changed grant. The change is made, so it is reported even without an `outcome`.
async fn report(api: &Client, out: Output, verb: &str, grant: &GrantView, outcome: Result<Outcome>) -> Result<()> {
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            output::warn(&format!("what it allows could not be worked out: {error:#}"));
            return out.say(grant, &format!("{verb} {}.", grant.id));
        }
    };
    let allowed = outcome.access.iter().map(|access| format!("{} may {}", outcome.holder, describe::access(access)));
    let budget = grant.terms.max_tasks.map(|most| format!(" It has used {} of {most} tasks.", grant.tasks_used));
    let first = format!("{verb} {}: {}", grant.id, allowed.chain(budget).collect::<String>());
    out.say(grant, &[vec![first], describe::what_is_left(&outcome)].concat().join("\n"))?;
    outcome.notes.iter().for_each(|note| output::warn(&note.to_string()));
    if grant.environment_id == api.info.environment_id && !outcome.projects_without_agents.is_empty() {
        offer_agents(api, out, &outcome.projects_without_agents).await?;
    }
    api.warn_if_paused().await
}

/// Offers to list an agent in each of `projects`, or says how to.
async fn offer_agents(api: &Client, out: Output, projects: &[ProjectId]) -> Result<()> {
    let installed = api.list::<AgentView>("/agents").await?.into_iter().find(|agent| agent.program.is_some());
    let installed = installed.map(|agent| agent.name);
    for id in projects {
        let agent = installed.as_deref().unwrap_or("AGENT");
        output::warn(&format!("to list one: `hallpass project edit {id} --agents {agent}`"));
        if installed.is_some() && !out.json && output::confirm("Do that now?")? {
            let change = ProjectChange { agents: Some(vec![agent.into()]), ..ProjectChange::default() };
            api.patch_as::<Project>(&format!("/projects/{id}"), &change).await?;
        }
    }
    Ok(())
}

/// The id of the grant with this id, or of the one grant of the thread with this name that can be renewed.
async fn expired(api: &Client, name: &str) -> Result<GrantId> {
    if api.by_id::<GrantView>("/grants", &name.to_lowercase()).await?.is_some() || name.trim().starts_with("gr_") {
        return api.grant(name).await;
    }
    let thread = api.thread(name).await?;
    let found = api.renewable_grants(&thread).await?;
    ensure!(
        !found.is_empty(),
        "the thread {thread} has no expired grant to renew; `hallpass grant edit --expires` extends a live one"
    );
    Ok(only(name, found)?.id)
}

async fn revoke(api: &Client, out: Output, grant: &str, cancel_queued: bool) -> Result<()> {
    let id = api.grant(grant).await?;
    // What is lost can only be told beforehand. The revoke goes ahead whether or not it can.
    let outcome = outcome(api, &id, ProposalKind::Revoke, None).await.unwrap_or_default();
    let revoked = api.post_as(&format!("/grants/{id}/revoke"), &Stop { cancel_queued: Some(cancel_queued) }).await?;
    let Revocation { grant, cancelled, queued, running } = &revoked;
    let mut text = format!("Revoked {id}.");
    if *cancelled > 0 {
        text += &format!(" Cancelled {cancelled} queued.");
    }
    if *queued > 0 {
        text += &format!(
            "\n{queued} queued under it can still run; `hallpass grant revoke {id} --cancel-queued` cancels that."
        );
    }
    if outcome.queued_results > 0 {
        let fate = if cancel_queued { "They are dropped" } else { "Cancelling drops them" };
        text += &format!(
            "\nResults among those: {}. {fate}, and `hallpass handoffs` still shows them.",
            outcome.queued_results
        );
    }
    let running = outcome.running.len().max(*running);
    if running > 0 {
        let threads = cell(&outcome.running);
        text +=
            &format!("\n{running} running under it will go on, in {threads}; `hallpass thread interrupt` stops a run.");
    }
    text.extend(describe::what_is_left(&outcome).iter().map(|line| format!("\n{line}")));
    if grant.environment_id != grant.source_environment_id {
        let queue = if cancel_queued { "is then cancelled" } else { "stays, unless you give --cancel-queued" };
        text += &format!("\nThe other machine learns of it at the next contact. What is queued there {queue}.");
    }
    out.say(&revoked, &text)
}

async fn revoke_all(api: &Client, out: Output, cancel_queued: bool) -> Result<()> {
    let answer: Revoked = api.post_as("/revoke-all", &Stop { cancel_queued: Some(cancel_queued) }).await?;
    let queued = if cancel_queued {
        format!("Cancelled {} queued.", answer.cancelled)
    } else {
        "Messages that are already queued stay; --cancel-queued cancels them.".into()
    };
    out.say(&answer, &format!("{} {queued}", describe::revoked(&answer.revoked_grant_ids)))
}

#[derive(Clone, Copy)]
enum ChangeKind {
    Narrow,
    Edit,
}

impl Change {
    async fn run(self, api: &Client, out: Output, kind: ChangeKind) -> Result<()> {
        let (proposal, verb, method, suffix) = match kind {
            ChangeKind::Narrow => (ProposalKind::Narrow, "Narrowed", Method::POST, "/attenuate"),
            ChangeKind::Edit => (ProposalKind::Edit, "Edited", Method::PATCH, ""),
        };
        let id = api.grant(&self.grant).await?;
        let path = format!("/grants/{id}");
        let mut change = GrantChange {
            target_project_ids: None,
            operations: self.terms.operations,
            max_runtime_mode: self.terms.max_mode,
            max_interaction_mode: self.terms.max_interaction_mode,
            expires_at: self.terms.expires.map(|Expiry(end)| end),
            max_tasks: self.terms.max_tasks.map(|Budget(most)| most),
        };
        if let Some(names) = &self.to {
            let (environment, projects) = targets(api, names).await?;
            let grant: GrantView = api.get_as(&path).await?;
            ensure!(
                environment.is_none_or(|it| it == grant.environment_id),
                "the grant reaches {}, and cannot move; write a linked project as LINK/PROJECT",
                Names::fetch(api, out).await?.of(&grant.environment_id)
            );
            change.target_project_ids = Some(projects);
        }
        // What is lost can only be told from the grant as it was.
        let outcome = outcome(api, &id, proposal, Some(change.clone())).await;
        let grant: GrantView = api.fetch(api.request(method, &(path + suffix)).json(&change)).await?;
        report(api, out, verb, &grant, outcome).await
    }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    match command {
        Command::Create { thread, to, terms, dry_run, all } => {
            let source_thread_id = api.thread(&thread).await?;
            let (environment_id, target_project_ids) = targets(api, &to).await?;
            let new = NewGrant {
                source_thread_id,
                environment_id,
                target_project_ids,
                expires_at: terms.expires_at(),
                max_tasks: terms.max_tasks(),
                operations: terms.operations,
                max_runtime_mode: terms.max_mode,
                max_interaction_mode: terms.max_interaction_mode,
            };
            if dry_run {
                return super::review::dry_run(api, out, &new, all).await;
            }
            report_new(api, out, "Granted", api.post_as("/grants", &new).await?).await
        }
        Command::List { thread, all } => {
            let thread = match thread {
                Some(name) => Some(api.thread(&name).await?),
                None => None,
            };
            let grants = api.grants(thread, (!all).then_some(GrantState::Active)).await?;
            let names = Names::fetch(api, out).await?;
            let none =
                "No grants. Make one with `hallpass grant create THREAD --to PROJECT`; --all shows those that ended.";
            out.list(&grants, none, |grant| fields(grant, &names))?;
            api.warn_if_paused().await
        }
        Command::Show { grant } => {
            let grant = api.get_as::<GrantView>(&format!("/grants/{}", api.grant(&grant).await?)).await?;
            if out.json {
                return Output::print_json(&grant);
            }
            out.show(&grant, fields(&grant, &Names::fetch(api, out).await?))?;
            grant.taken_by_limits.iter().try_for_each(|taken| output::print(&format!("The limit {taken}.")))?;
            if grant.state == GrantState::Active {
                let notes = outcome(api, &grant.id, ProposalKind::Keep, None).await?.notes;
                notes.iter().try_for_each(|note| output::print(&note.to_string()))?;
            }
            for (index, checks) in grant.datalog.iter().flatten().enumerate() {
                output::print(&format!("\n// block {index}"))?;
                checks.iter().try_for_each(|check| output::print(&format!("{check};")))?;
            }
            Ok(())
        }
        Command::Narrow(change) => change.run(api, out, ChangeKind::Narrow).await,
        Command::Edit(change) => change.run(api, out, ChangeKind::Edit).await,
        Command::Renew { grant, expires } => {
            let path = format!("/grants/{}/renew", expired(api, &grant).await?);
            report_new(api, out, "Renewed as", api.post_as(&path, &Renewal { expires_at: expires }).await?).await
        }
        Command::Requests => grant_request::list(api, out).await,
        Command::Approve { request, to, terms } => {
            let mut approval = GrantApproval {
                expires_at: terms.expires.map(|Expiry(end)| end),
                max_tasks: terms.max_tasks(),
                operations: terms.operations,
                max_runtime_mode: terms.max_mode,
                max_interaction_mode: terms.max_interaction_mode,
                ..GrantApproval::default()
            };
            if let Some(names) = to {
                let (environment, projects) = targets(api, &names).await?;
                approval.environment_id = environment;
                approval.target_project_ids = Some(projects);
            }
            let grant = api.post_as(&format!("/grant-requests/{request}/approve"), &approval).await?;
            report_new(api, out, "Granted", grant).await
        }
        Command::Refuse { request } => {
            let refused: GrantRequestView = api.act(&format!("/grant-requests/{request}/refuse")).await?;
            out.say(&refused, &format!("Refused {request}, and told {}.", refused.thread_id))
        }
        Command::Revoke { grant: None, cancel_queued, .. } => revoke_all(api, out, cancel_queued).await,
        Command::Revoke { grant: Some(grant), cancel_queued, .. } => revoke(api, out, &grant, cancel_queued).await,
    }
}
