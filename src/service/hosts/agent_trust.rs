//! How far each agent can be trusted: whether it is confined, and whether its modes are known to hold.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    joined::{self, DeclaredModes},
    own_rules::{self, Screenings},
};
use crate::{
    agents::{Obstacle, Screening, Tool},
    kernel::{
        ReadTx, Refusal, Result, User, WriteTx,
        context::{Context, agent_config::Profile, digest, projects, threads},
        identity::credentials,
        store::Table,
    },
    model::{Host, Project, ProjectId, Thread, ThreadId, UnconfinedCause, string_enum, text},
};

/// The digest of the token that `hallpass join` last gave to a confined agent. Any newer token ends that claim.
static JOINED_CONFINED: Table<ThreadId, String> = Table::outside_kernel("joined_confined");

string_enum! {
    pub(crate) enum Confinement {
        /// The agent runs in its project's sandbox.
        Confined = "confined",
        /// The agent can read the admin token, and so is the user.
        Unconfined = "unconfined",
        /// A thread of T3 Code whose agent has yet to start under the wrapper, which will confine it or refuse.
        Pending = "pending",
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
    /// The settings that its agent does not get below `auto` or in `plan`, since they could run something unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

impl AgentTrust {
    fn new(unconfined_reason: Option<String>, unverified_reason: Option<String>) -> Self {
        Self {
            confinement: if unconfined_reason.is_some() { Confinement::Unconfined } else { Confinement::Confined },
            modes_verified: unverified_reason.is_none(),
            warnings: (unconfined_reason.map(|why| format!("unconfined: {why}")).into_iter())
                .chain(unverified_reason.map(|why| format!("modes not verified: {why}")))
                .collect(),
            left_out: Vec::new(),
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
    /// The settings with which it works alone, and not under hallpass.
    #[serde(default)]
    pub obstacles: Vec<Obstacle>,
    /// What each of its tools does. Any other counts as a command.
    #[serde(default)]
    pub tools: BTreeMap<String, Tool>,
    #[serde(flatten)]
    pub trust: AgentTrust,
}

/// It reads the agent's settings, so it must not run in the writer.
pub(crate) fn of(tx: ReadTx, thread: &Thread) -> Result<AgentTrust> {
    among(tx, thread, &mut Screenings::default())
}

/// As [`of`], for one of many threads.
pub(crate) fn among(tx: ReadTx, thread: &Thread, screenings: &mut Screenings) -> Result<AgentTrust> {
    let unconfined = unconfined_reason(tx, thread)?;
    let unverified = |why: &str| -> Result<_> { Ok(AgentTrust::new(unconfined.clone(), Some(why.into()))) };
    let profile = match &thread.host {
        Host::T3(host) => {
            let mut trust =
                unverified("T3 Code enforces them, and the project's own allow-rules can skip its questions")?;
            if unconfined.is_none() && host.unconfined == Some(UnconfinedCause::NotStarted) {
                trust.confinement = Confinement::Pending;
            }
            return Ok(trust);
        }
        Host::External => return unverified("an external thread's modes are your declaration"),
        Host::Managed(agent) => match tx.context.config.agents.profile(agent) {
            Some(profile) => profile,
            None => return unverified(&format!("{agent} is no longer in hallpass.toml")),
        },
    };
    let screening = screenings.of(tx.context, &profile, &projects::find(tx, &thread.project)?, thread);
    let unverified = thread.mode_violation.clone().or_else(|| unverified_reason(&profile, screening));
    let left_out = if own_rules::restricts(thread.modes.own()) { screening.left_out.clone() } else { Vec::new() };
    Ok(AgentTrust { left_out, ..AgentTrust::new(unconfined, unverified) })
}

/// Why the thread's agent is not confined, if it is not.
pub(crate) fn unconfined_reason(tx: ReadTx, thread: &Thread) -> Result<Option<String>> {
    Ok(match &thread.host {
        Host::T3(host) => {
            let by_choice =
                (!projects::is_confined(tx, &thread.project)?).then(|| "confinement is off for its project".into());
            by_choice.or(host.unconfined.filter(|_| host.may_run_unconfined()).map(|cause| cause.to_string()))
        }
        Host::External => {
            let confined = thread.credential.is_some() && tx.db.get(&JOINED_CONFINED, &thread.id)? == thread.credential;
            (!confined).then(|| "its agent was not started in a sandbox by `hallpass join`".into())
        }
        Host::Managed(_) => {
            let is_chosen = !projects::find(tx, &thread.project)?.sandbox.confine;
            tx.context.unconfined_reason().or(is_chosen.then(|| "its project has confine = false".into()))
        }
    })
}

/// Why the agent may act without asking.
fn unverified_reason(profile: &Profile, screening: &Screening) -> Option<String> {
    let configured = "its command comes from hallpass.toml, and hallpass can only answer what it chooses to ask";
    let unchecked = (!screening.unchecked.is_empty()).then(|| {
        let settings = screening.unchecked.join("; ");
        format!(
            "its agent loads settings that may act unasked, so it counts as full-access until they are gone: {settings}"
        )
    });
    let unreadable =
        screening.unreadable.first().map(|fault| format!("{fault}, so its agent does not start; correct it"));
    unreadable.or(unchecked).or_else(|| profile.configured.then(|| configured.into()))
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
            // No project lies in the data folder, so this finds the user's and the system's settings alone.
            let screening = own_rules::screen(&profile, self.folder.keys(), config.confine);
            let trust = AgentTrust::new(self.unconfined_reason(), unverified_reason(&profile, &screening));
            let trust = AgentTrust { left_out: screening.left_out, ..trust };
            let kinds = profile.built_in.into_iter().flat_map(|agent| agent.facts().tools);
            let tools = kinds.flat_map(|(tool, names)| names.iter().map(|name| (name.to_string(), *tool))).collect();
            let obstacles = profile.built_in.map(|agent| agent.obstacles(&profile.account())).unwrap_or_default();
            let located = profile.locate();
            let program = located.as_ref().ok().map(|path| path.display().to_string());
            AgentView { name: profile.name, program, problem: located.err(), obstacles, tools, trust }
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
