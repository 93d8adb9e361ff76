//! `hallpass grant`

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context,
    client::{Client, given, text},
    output::{self, Column, Output, cell, field},
    time::Expiry,
};
use crate::model::{InteractionMode, Operation, RuntimeMode};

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

/// The terms of a grant, other than its projects.
#[derive(clap::Args)]
pub(super) struct Terms {
    /// What it allows [default for a new grant: list, read, send, wait, reply]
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
    /// Grant a thread other projects. By default: every operation, the thread's own modes as the ceiling, no expiry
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
    /// Give a grant a new token, wider or longer too
    Edit(Change),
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

/// The ids of the projects that the user named.
pub(super) async fn projects(api: &Client, names: &[String]) -> Result<Vec<String>> {
    let names = names.iter().filter(|name| !name.trim().is_empty());
    futures_util::future::try_join_all(names.map(|name| api.project(name))).await
}

/// Puts the projects that the user named into `body`. `vm/api` is the project `api` of the link `vm`.
async fn aim(api: &Client, names: &[String], body: &mut Value) -> Result<()> {
    let (mut environments, mut ids) = (std::collections::BTreeSet::new(), Vec::new());
    for name in names.iter().filter(|name| !name.trim().is_empty()) {
        let (environment, id) = match name.split_once('/') {
            Some((link, project)) if api.named("/projects", "name", name).await?.is_empty() => {
                super::link::project(api, link, project).await?
            }
            _ => (api.info.environment_id.to_string(), api.project(name).await?),
        };
        environments.insert(environment);
        ids.push(id);
    }
    anyhow::ensure!(
        environments.len() <= 1,
        "one grant reaches one environment; put the link before each project, as in `--to vm/api,vm/web`, or make two grants"
    );
    (body["environmentId"], body["targetProjectIds"]) = (environments.pop_first().into(), ids.into());
    Ok(())
}

/// The user's name for a linked environment, else its id.
fn link_name(links: &[Value], environment: &Value) -> String {
    links
        .iter()
        .find(|it| it["environmentId"] == *environment)
        .map_or_else(|| cell(environment), |it| field(it, "name"))
}

/// A grant as people read it: its holder and its projects, each with its link if it is on another machine.
pub(super) fn readable(mut grant: Value, links: &[Value]) -> Value {
    if grant["sourceThreadId"].is_null() {
        grant["sourceThreadId"] = format!("any thread on {}", link_name(links, &grant["sourceEnvironmentId"])).into();
    } else if grant["environmentId"] != grant["sourceEnvironmentId"] {
        let link = link_name(links, &grant["environmentId"]);
        for project in grant["targetProjectIds"].as_array_mut().into_iter().flatten() {
            *project = format!("{link}/{}", cell(project)).into();
        }
    }
    grant
}

/// What a readable grant lets its holder do.
pub(super) fn sentence(grant: &Value) -> String {
    let until = if grant["expiresAt"].is_null() { "you revoke it".into() } else { field(grant, "expiresAt") };
    let [holder, operations, projects, runtime, interaction] =
        ["sourceThreadId", "operations", "targetProjectIds", "maxRuntimeMode", "maxInteractionMode"]
            .map(|key| field(grant, key));
    format!("{holder} may {operations} in {projects}, up to the modes {runtime} and {interaction}, until {until}.")
}

/// Says what a new or changed grant allows, and what keeps it from doing all of that now.
async fn report(api: &Client, out: Output, verb: &str, grant: Value) -> Result<()> {
    let words = sentence(&readable(grant.clone(), &api.items("/links", &[]).await?));
    out.say(&grant, &format!("{verb} {}: {words}", text(&grant, "id")))?;
    if let Some(thread) = grant["sourceThreadId"].as_str() {
        let own: RuntimeMode = text(&api.get(&format!("/threads/{thread}")).await?, "runtimeMode").parse()?;
        if text(&grant, "maxRuntimeMode").parse::<RuntimeMode>()? > own {
            output::warn(&format!("{thread} is in {own}, and can message no thread that is broader than itself"));
        }
    }
    api.warn_if_paused().await
}

/// What a revoke did, and what it left.
fn aftermath(revoked: &Value, cancel_queued: bool) -> String {
    let id = text(revoked, "id");
    let mut lines = vec![format!("Revoked {id}.")];
    if revoked["cancelled"] != 0 {
        lines[0] += &format!(" Cancelled {} queued.", revoked["cancelled"]);
    }
    if revoked["queued"] != 0 {
        lines.push(format!(
            "{} queued under it can still run; `hallpass grant revoke {id} --cancel-queued` cancels that.",
            revoked["queued"]
        ));
    }
    if revoked["running"] != 0 {
        lines.push(format!(
            "{} running under it will go on; `hallpass thread interrupt` stops a run.",
            revoked["running"]
        ));
    }
    if revoked["environmentId"] != revoked["sourceEnvironmentId"] {
        let queue = if cancel_queued { "is then cancelled" } else { "stays, unless you give --cancel-queued" };
        lines.push(format!("The other machine learns of it at the next contact. What is queued there {queue}."));
    }
    lines.join("\n")
}

impl Change {
    /// The grant's path, and the body that changes it.
    async fn request(&self, api: &Client) -> Result<(String, Value)> {
        let (id, mut body) = (api.grant(&self.grant).await?, self.terms.body());
        if let Some(names) = &self.to {
            aim(api, names, &mut body).await?;
            let there = body.as_object_mut().and_then(|body| body.remove("environmentId")).unwrap_or_default();
            let own = api.get(&format!("/grants/{id}")).await?["environmentId"].take();
            anyhow::ensure!(
                there.is_null() || there == own,
                "the grant reaches {}, and cannot move; write a linked project as LINK/PROJECT",
                output::cell(&own)
            );
        }
        Ok((format!("/grants/{id}"), body))
    }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let report = async |verb, grant| report(&api, out, verb, grant).await;
    match command {
        Command::Create { thread, to, terms, dry_run } => {
            let mut body = terms.body();
            body["sourceThreadId"] = api.thread(&thread).await?.into();
            aim(&api, &to, &mut body).await?;
            if dry_run {
                return super::review::dry_run(&api, out, body).await;
            }
            report("Granted", api.post("/grants", body).await?).await
        }
        Command::List { thread, all } => {
            let thread = match thread {
                Some(name) => Some(api.thread(&name).await?),
                None => None,
            };
            let query = thread
                .as_deref()
                .map(|id| ("sourceThreadId", id))
                .into_iter()
                .chain((!all).then_some(("state", "active")));
            let none =
                "No grants. Make one with `hallpass grant create THREAD --to PROJECT`; --all shows those that ended.";
            let (grants, links) =
                (api.items("/grants", &Vec::from_iter(query)).await?, api.items("/links", &[]).await?);
            out.table(
                grants.into_iter().map(|it| if out.json { it } else { readable(it, &links) }).collect(),
                FIELDS,
                none,
            )?;
            api.warn_if_paused().await
        }
        Command::Show { grant } => {
            let grant = api.get(&format!("/grants/{}", api.grant(&grant).await?)).await?;
            let grant = if out.json { grant } else { readable(grant, &api.items("/links", &[]).await?) };
            out.record(&grant, FIELDS)?;
            for (index, block) in grant["datalog"].as_array().into_iter().flatten().enumerate().filter(|_| !out.json) {
                output::print(&format!("\n// block {index}"))?;
                block
                    .as_array()
                    .into_iter()
                    .flatten()
                    .try_for_each(|check| output::print(&format!("{};", output::cell(check))))?;
            }
            Ok(())
        }
        Command::Narrow(change) => {
            let (path, body) = change.request(&api).await?;
            report("Narrowed", api.post(&format!("{path}/attenuate"), body).await?).await
        }
        Command::Edit(change) => {
            let (path, body) = change.request(&api).await?;
            report("Edited", api.patch(&path, body).await?).await
        }
        Command::Revoke { grant: None, cancel_queued, .. } => super::keys::revoke_all(&api, out, cancel_queued).await,
        Command::Revoke { grant: Some(grant), cancel_queued, .. } => {
            let id = api.grant(&grant).await?;
            let revoked = api.post(&format!("/grants/{id}/revoke"), json!({ "cancelQueued": cancel_queued })).await?;
            out.say(&revoked, &aftermath(&revoked, cancel_queued))
        }
    }
}
