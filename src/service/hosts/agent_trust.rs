//! How far each agent can be trusted: whether it is confined, and whether its modes are known to hold.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    joined::{self, DeclaredModes},
    own_rules,
};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, User, WriteTx,
        context::{Context, agent_config::Profile, digest, projects, threads},
        identity::credentials,
        store::Table,
    },
    model::{Host, Project, ProjectId, Thread, ThreadId, string_enum, text},
};

/// The digest of the token that `hallpass join` last gave to a confined agent. Any newer token ends that claim.
static JOINED_CONFINED: Table<ThreadId, String> = Table::outside_kernel("joined_confined");

string_enum! {
    pub(crate) enum Confinement {
        /// The agent runs in its project's sandbox.
        Confined = "confined",
        /// The agent can read the admin token, and so is the user.
        Unconfined = "unconfined",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentTrust {
    pub confinement: Confinement,
    /// Whether the agent is known to ask hallpass before it edits or runs anything. Never so for an external thread.
    pub modes_verified: bool,
    /// Why it is unconfined, and why its modes are not verified.
    pub warnings: Vec<String>,
}

impl AgentTrust {
    fn new(unconfined_reason: Option<String>, unverified_reason: Option<String>) -> Self {
        Self {
            confinement: if unconfined_reason.is_some() { Confinement::Unconfined } else { Confinement::Confined },
            modes_verified: unverified_reason.is_none(),
            warnings: (unconfined_reason.map(|why| format!("unconfined: {why}")).into_iter())
                .chain(unverified_reason.map(|why| format!("modes not verified: {why}")))
                .collect(),
        }
    }
}

/// An agent that a managed thread can name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Agent)]
pub(crate) struct AgentView {
    pub name: String,
    /// Where its program is, or null if it is missing.
    pub program: Option<String>,
    /// How to get the program, if it is missing.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub trust: AgentTrust,
}

/// It lists folders, so it must not run in the writer.
pub(crate) fn of(tx: ReadTx, thread: &Thread) -> Result<AgentTrust> {
    if let Host::T3(host) = &thread.host {
        let by_choice =
            (!projects::is_confined(tx, &thread.project)?).then(|| "confinement is off for its project".into());
        let modes = "T3 Code enforces them, and the project's own allow-rules can skip its questions";
        return Ok(AgentTrust::new(by_choice.or(host.unconfined.map(|cause| cause.to_string())), Some(modes.into())));
    }
    let Host::Managed(agent) = &thread.host else {
        let confined = thread.credential.is_some() && tx.db.get(&JOINED_CONFINED, &thread.id)? == thread.credential;
        let unconfined_reason = (!confined).then(|| "its agent was not started in a sandbox by `hallpass join`".into());
        return Ok(AgentTrust::new(unconfined_reason, Some("an external thread's modes are your declaration".into())));
    };
    let (config, project) = (&tx.context.config.agents, projects::find(tx, &thread.project)?);
    let unverified_reason = match config.profile(agent) {
        _ if thread.mode_violation.is_some() => thread.mode_violation.clone(),
        Some(profile) => own_rules::find_in_workspace(tx.context, &profile, &project, thread)
            .or_else(|| unverified_reason(tx.context, &profile, Some(&project))),
        None => Some(format!("{agent} is no longer in hallpass.toml")),
    };
    let by_project = (!project.sandbox.confine).then(|| "its project has confine = false".into());
    Ok(AgentTrust::new(tx.context.unconfined_reason().or(by_project), unverified_reason))
}

/// Why the agent may act without asking, when it works in `project`.
fn unverified_reason(context: &Context, profile: &Profile, project: Option<&Project>) -> Option<String> {
    let configured = "its command comes from hallpass.toml, and hallpass can only answer what it chooses to ask";
    own_rules::find(context, profile, project).or_else(|| profile.configured.then(|| configured.into()))
}

/// The name under which a thread of `project` stores the agent that the user typed.
pub(crate) fn checked_agent(tx: ReadTx, project: &ProjectId, typed: &str) -> Result<String> {
    checked_agent_for(tx, &projects::find(tx, project)?, typed)
}

/// As `checked_agent`, for a project that need not be stored yet.
pub(crate) fn checked_agent_for(tx: ReadTx, project: &Project, typed: &str) -> Result<String> {
    let names: Vec<&str> = tx.context.config.agents.names().collect();
    let exact = names.iter().find(|&&name| name == typed.trim());
    let Some(&name) = exact.or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(typed.trim()))) else {
        let (typed, names) = (text::clip(typed, 64), names.join(", "));
        return Err(Refusal::invalid(format!(
            "agent {typed:?} is not one of {names}; others go in hallpass.toml, which is read when the server starts"
        )));
    };
    if project.path.is_none() {
        return Err(Refusal::invalid(format!(
            "an agent needs a folder to work in; give the project {} a path first",
            project.id
        )));
    }
    Ok(name.into())
}

pub(super) fn forget(tx: &mut WriteTx, thread: &ThreadId) -> Result<()> {
    Ok(tx.db.remove(&JOINED_CONFINED, thread).map(drop)?)
}

impl Context {
    /// Why no managed agent is confined, if none is.
    fn unconfined_reason(&self) -> Option<String> {
        (!self.config.agents.confine).then(|| "hallpass.toml has confine = false".into())
    }

    /// The agents on offer, the built-in ones first.
    pub fn agents(&self) -> Vec<AgentView> {
        let config = &self.config.agents;
        let describe = |profile: Profile| {
            let (located, trust) =
                (profile.locate(), AgentTrust::new(self.unconfined_reason(), unverified_reason(self, &profile, None)));
            let program = located.as_ref().ok().map(|path| path.display().to_string());
            AgentView { name: profile.name, program, problem: located.err(), trust }
        };
        config.names().filter_map(|name| config.profile(name)).map(describe).collect()
    }
}

impl User {
    /// Replaces an external thread's token with one for an agent that the user is about to start.
    pub async fn join_thread(
        &self,
        id: ThreadId,
        confinement: Confinement,
        modes: DeclaredModes,
    ) -> Result<SecretString> {
        self.change(move |tx, user| {
            let thread = threads::find(tx.read(), &id)?;
            threads::check_not_mirrored(&thread)?;
            if thread.host != Host::External {
                return Err(Refusal::conflict(format!(
                    "{id} is a managed thread, whose agent hallpass runs; name a new thread"
                )));
            }
            if thread.archived {
                return Err(Refusal::conflict(format!("{id} is archived; unarchive it, or name a new thread")));
            }
            tx.context.config.limits.check_confined(confinement == Confinement::Confined)?;
            let token = tx.with_thread(user.server(), &id, |tx, thread| {
                joined::declare(tx, user, thread, modes)?;
                credentials::replace_thread_token(tx, user, thread)
            })?;
            if confinement == Confinement::Confined {
                tx.db.put(&JOINED_CONFINED, &id, &digest(token.expose_secret()))?;
            }
            Ok(token)
        })
        .await
    }
}
