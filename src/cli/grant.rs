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
    service::{
        admin::{projects::ProjectChange, threads::ThreadView},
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
        /// Show what the grant would add, reach through others included, and mint nothing
        #[arg(long)]
        dry_run: bool,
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

/// Says what a new or changed grant allows, and warns of what keeps it from doing all of that now.
async fn report(api: &Client, out: Output, verb: &str, grant: GrantView) -> Result<()> {
    let is_local = grant.environment_id == grant.source_environment_id;
    let names = if is_local { Names::default() } else { Names::fetch(api, out).await? };
    out.say(&grant, &format!("{verb} {}: {}", grant.id, names.grant_sentence(&grant)))?;
    if let Some(thread) = &grant.source_thread_id {
        let own = api.get_as::<ThreadView>(&format!("/threads/{thread}")).await?.modes.runtime;
        if grant.terms.max_runtime_mode > own {
            output::warn(&format!("{thread} is in {own}, and can message no thread that is broader than itself"));
        }
    }
    let targets_are_here = grant.environment_id == api.info.environment_id;
    if targets_are_here && grant.terms.operations.contains(&Operation::Start) {
        offer_agents(api, out, &grant).await?;
    }
    api.warn_if_paused().await
}

/// `start` does nothing in a project that lists no agent. This offers to list one, or says how to.
async fn offer_agents(api: &Client, out: Output, grant: &GrantView) -> Result<()> {
    let mut projects: Vec<Project> = api.list("/projects").await?;
    projects.retain(|project| project.agents.is_empty() && grant.terms.target_project_ids.contains(&project.id));
    let installed = api.list::<AgentView>("/agents").await?.into_iter().find(|agent| agent.program.is_some());
    let installed = installed.map(|agent| agent.name);
    for Project { id, .. } in projects {
        let agent = installed.as_deref().unwrap_or("AGENT");
        output::warn(&format!(
            "no thread can be started in {id} until it lists an agent: `hallpass project edit {id} --agents {agent}`"
        ));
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
    let mut found = api.grants(Some(thread.clone()), Some(GrantState::Expired)).await?;
    found.retain(|it| it.renewed_as_grant_id.is_none());
    ensure!(
        !found.is_empty(),
        "the thread {thread} has no expired grant to renew; `hallpass grant edit --expires` extends a live one"
    );
    Ok(only(name, found)?.id)
}

async fn revoke(api: &Client, out: Output, grant: &str, cancel_queued: bool) -> Result<()> {
    let id = api.grant(grant).await?;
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
    if *running > 0 {
        text += &format!("\n{running} running under it will go on; `hallpass thread interrupt` stops a run.");
    }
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

impl Change {
    /// Sends the change to the grant's path with `suffix`.
    async fn send(self, api: &Client, out: Output, method: Method, suffix: &str) -> Result<GrantView> {
        let path = format!("/grants/{}", api.grant(&self.grant).await?);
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
        api.fetch(api.request(method, &(path + suffix)).json(&change)).await
    }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    match command {
        Command::Create { thread, to, terms, dry_run } => {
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
                return super::review::dry_run(api, out, &new).await;
            }
            report(api, out, "Granted", api.post_as("/grants", &new).await?).await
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
            for (index, checks) in grant.datalog.iter().flatten().enumerate() {
                output::print(&format!("\n// block {index}"))?;
                checks.iter().try_for_each(|check| output::print(&format!("{check};")))?;
            }
            Ok(())
        }
        Command::Narrow(change) => {
            report(api, out, "Narrowed", change.send(api, out, Method::POST, "/attenuate").await?).await
        }
        Command::Edit(change) => report(api, out, "Edited", change.send(api, out, Method::PATCH, "").await?).await,
        Command::Renew { grant, expires } => {
            let path = format!("/grants/{}/renew", expired(api, &grant).await?);
            report(api, out, "Renewed as", api.post_as(&path, &Renewal { expires_at: expires }).await?).await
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
            report(api, out, "Granted", grant).await
        }
        Command::Refuse { request } => {
            let refused: GrantRequestView = api.act(&format!("/grant-requests/{request}/refuse")).await?;
            out.say(&refused, &format!("Refused {request}, and told {}.", refused.thread_id))
        }
        Command::Revoke { grant: None, cancel_queued, .. } => revoke_all(api, out, cancel_queued).await,
        Command::Revoke { grant: Some(grant), cancel_queued, .. } => revoke(api, out, &grant, cancel_queued).await,
    }
}
