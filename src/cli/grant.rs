//! `hallpass grant`

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context,
    client::{Client, given},
    describe::{self, Names},
    grant_request,
    output::{self, Column, Output},
    resolve::only,
    responses::{Grant, RevokedGrants, Thread, Typed},
    time::{self, Expiry},
};
use crate::model::{EnvironmentId, InteractionMode, Operation, RuntimeMode, ThreadId, Timestamp};

const FIELDS: &[Column] = &[
    ("ID", "id"),
    ("STATE", "state"),
    ("THREAD", "sourceThreadId"),
    ("PROJECTS", "targetProjectIds"),
    ("OPERATIONS", "operations"),
    ("MAX MODE", "maxRuntimeMode"),
    ("MAX INTERACTION", "maxInteractionMode"),
    ("EXPIRES", "expiresAt"),
    ("LAST USED", "lastUsedAt"),
];

/// Every kind of id has the form of a thread's, and nothing of that form can alter a path.
type RequestId = ThreadId;

/// The terms of a grant, other than its projects.
#[derive(clap::Args)]
pub(super) struct Terms {
    /// What it allows [default for a new grant: all but start and cancel]
    #[arg(long, visible_alias = "ops", value_delimiter = ',', value_name = "LIST")]
    operations: Option<Vec<Operation>>,
    /// The broadest runtime mode of a thread that may be sent to
    #[arg(long, visible_alias = "max-runtime-mode", value_name = "MODE")]
    max_mode: Option<RuntimeMode>,
    /// The broadest interaction mode of a thread that may be sent to
    #[arg(long, value_name = "MODE")]
    max_interaction_mode: Option<InteractionMode>,
    /// 2h, 7d, a date (its start, in local time), a timestamp, or never
    #[arg(long, value_name = "WHEN")]
    expires: Option<Expiry>,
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
    /// Make a requested grant, and tell the thread. Options narrow it, or replace what was asked for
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
    pub fn body(&self) -> Value {
        let mut body = given(json!({
            "operations": self.operations, "maxRuntimeMode": self.max_mode, "maxInteractionMode": self.max_interaction_mode,
        }));
        if let Some(Expiry(end)) = self.expires {
            body["expiresAt"] = json!(end);
        }
        body
    }
}

/// The environment and the ids of the projects that the user named.
async fn targets(api: &Client, names: &[String]) -> Result<(Option<EnvironmentId>, Vec<String>)> {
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
async fn report(api: &Client, out: Output, verb: &str, grant: Typed<Grant>) -> Result<()> {
    let is_local = grant.environment_id == grant.source_environment_id;
    let names = if is_local { Names::default() } else { Names::fetch(api, out).await? };
    out.say(&grant, &format!("{verb} {}: {}", grant.id, names.grant_sentence(&grant)))?;
    if let Some(thread) = &grant.source_thread_id {
        let own = api.get_as::<Thread>(&format!("/threads/{thread}")).await?.runtime_mode;
        if grant.max_runtime_mode > own {
            output::warn(&format!("{thread} is in {own}, and can message no thread that is broader than itself"));
        }
    }
    api.warn_if_paused().await
}

/// The id of the grant with this id, or of the one grant of the thread with this name that can be renewed.
async fn expired(api: &Client, name: &str) -> Result<String> {
    if api.by_id("/grants", &name.to_lowercase()).await?.is_some() || name.trim().starts_with("gr_") {
        return api.grant(name).await;
    }
    let thread = api.thread(name).await?;
    let grants = api.items_as::<Typed<Grant>>("/grants", &[("sourceThreadId", &thread), ("state", "expired")]).await?;
    let found = Vec::from_iter(grants.into_iter().filter(|it| it.renewed_as_grant_id.is_none()).map(|it| it.json));
    ensure!(
        !found.is_empty(),
        "the thread {thread} has no expired grant to renew; `hallpass grant edit --expires` extends a live one"
    );
    only("grant", name, &found)
}

async fn revoke(api: &Client, out: Output, grant: &str, cancel_queued: bool) -> Result<()> {
    #[derive(Deserialize)]
    struct Revoked {
        #[serde(flatten)]
        grant: Grant,
        cancelled: usize,
        queued: usize,
        running: usize,
    }
    let id = api.grant(grant).await?;
    let revoked = api.post_as(&format!("/grants/{id}/revoke"), json!({ "cancelQueued": cancel_queued })).await?;
    let Revoked { grant, cancelled, queued, running } = &*revoked;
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
    let answer = api.post_as::<RevokedGrants>("/revoke-all", json!({ "cancelQueued": cancel_queued })).await?;
    let queued = if cancel_queued {
        format!("Cancelled {} queued.", answer.cancelled)
    } else {
        "Messages that are already queued stay; --cancel-queued cancels them.".into()
    };
    out.say(&answer, &format!("{} {queued}", describe::revoked(&answer)))
}

impl Change {
    /// Sends the change to the grant's path with `suffix`.
    async fn send(&self, api: &Client, out: Output, method: Method, suffix: &str) -> Result<Typed<Grant>> {
        let (path, mut body) = (format!("/grants/{}", api.grant(&self.grant).await?), self.terms.body());
        if let Some(names) = &self.to {
            let ((environment, projects), grant) = (targets(api, names).await?, api.get_as::<Grant>(&path).await?);
            ensure!(
                environment.is_none_or(|it| it == grant.environment_id),
                "the grant reaches {}, and cannot move; write a linked project as LINK/PROJECT",
                Names::fetch(api, out).await?.of(&grant.environment_id)
            );
            body["targetProjectIds"] = projects.into();
        }
        api.fetch(api.request(method, &(path + suffix)).json(&body)).await
    }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    match command {
        Command::Create { thread, to, terms, dry_run } => {
            let mut body = terms.body();
            body["sourceThreadId"] = api.thread(&thread).await?.into();
            let (environment, projects) = targets(api, &to).await?;
            (body["environmentId"], body["targetProjectIds"]) = (json!(environment), projects.into());
            if dry_run {
                return super::review::dry_run(api, out, body).await;
            }
            report(api, out, "Granted", api.post_as("/grants", body).await?).await
        }
        Command::List { thread, all } => {
            let thread = match thread {
                Some(name) => Some(api.thread(&name).await?),
                None => None,
            };
            let query = [thread.as_deref().map(|id| ("sourceThreadId", id)), (!all).then_some(("state", "active"))];
            let grants = api.items_as::<Typed<Grant>>("/grants", &Vec::from_iter(query.into_iter().flatten())).await?;
            let names = Names::fetch(api, out).await?;
            let rows = grants.into_iter().map(|grant| if out.json { grant.json } else { names.grant_row(grant) });
            let none =
                "No grants. Make one with `hallpass grant create THREAD --to PROJECT`; --all shows those that ended.";
            out.table(rows.collect(), FIELDS, none)?;
            api.warn_if_paused().await
        }
        Command::Show { grant } => {
            let grant = api.get_as::<Grant>(&format!("/grants/{}", api.grant(&grant).await?)).await?;
            if out.json {
                return Output::print_json(&grant);
            }
            let (blocks, taken) = (grant.datalog.clone(), grant.taken_by_limits.clone());
            out.record(&Names::fetch(api, out).await?.grant_row(grant), FIELDS)?;
            taken.iter().try_for_each(|taken| output::print(&format!("The limit {taken}.")))?;
            for (index, checks) in blocks.iter().enumerate() {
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
            let (path, body) =
                (format!("/grants/{}/renew", expired(api, &grant).await?), json!({ "expiresAt": expires }));
            report(api, out, "Renewed as", api.post_as(&path, body).await?).await
        }
        Command::Requests => grant_request::list(api, out).await,
        Command::Approve { request, to, terms } => {
            let mut body = terms.body();
            if let Some(names) = to {
                let (environment, projects) = targets(api, &names).await?;
                (body["environmentId"], body["targetProjectIds"]) = (json!(environment), projects.into());
            }
            report(api, out, "Granted", api.post_as(&format!("/grant-requests/{request}/approve"), body).await?).await
        }
        Command::Refuse { request } => {
            let refused = api.post(&format!("/grant-requests/{request}/refuse"), json!({})).await?;
            out.say(&refused, &format!("Refused {request}, and told {}.", output::field(&refused, "threadId")))
        }
        Command::Revoke { grant: None, cancel_queued, .. } => revoke_all(api, out, cancel_queued).await,
        Command::Revoke { grant: Some(grant), cancel_queued, .. } => revoke(api, out, &grant, cancel_queued).await,
    }
}
