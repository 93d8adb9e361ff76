//! Grants under `[limits]` in `hallpass.toml`: a new one is refused past them, and a stored one is capped.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    grant::{Cap, Scope, VerifiedGrant},
    kernel::{
        ReadTx, Refusal, Result, User, WriteTx,
        context::input,
        store::{
            Change, Table,
            tables::{GrantRecord, Holder, PROJECTS},
        },
    },
    model::{InteractionMode, Project, ProjectId, RuntimeMode, Terms, Timestamp, period::Period},
};

/// An entry of `never_grant`, in lower case, and a project that it named before that project was renamed.
static RENAMED: Table<(String, ProjectId), ()> = Table::new("never_grant_renamed");
/// The projects that nest with one that `never_grant` lists, or share its repository. Their agents can read its files.
static NEIGHBOURS: Table<(), BTreeSet<ProjectId>> = Table::new("never_grant_neighbours");

/// Whether an entry of `never_grant` is the project's id, its name, or a name that it had while the entry was in force.
pub(crate) fn names(tx: ReadTx, entry: &str, project: &Project) -> Result<bool> {
    let now = input::same_name(entry, project.id.as_str()) || input::same_name(entry, &project.name);
    Ok(now || tx.db.has(&RENAMED, &(entry.trim().to_lowercase(), project.id.clone()))?)
}

/// Call it before a project is renamed, so that the entries which name it go on doing so.
pub(in crate::kernel) fn follow_rename(tx: &mut WriteTx, project: &Project) -> Result<()> {
    for entry in tx.context.config.limits.never_grant.iter().filter(|entry| input::same_name(entry, &project.name)) {
        tx.db.put(&RENAMED, &(entry.trim().to_lowercase(), project.id.clone()), &())?;
    }
    Ok(())
}

pub(crate) fn is_listed(tx: ReadTx, project: &Project) -> Result<bool> {
    let mut entries = tx.context.config.limits.never_grant.iter();
    entries.try_fold(false, |found, entry| Ok(found || names(tx, entry, project)?))
}

pub(crate) fn is_never_granted(tx: ReadTx, project: &Project) -> Result<bool> {
    Ok(is_listed(tx, project)? || tx.db.get(&NEIGHBOURS, &())?.is_some_and(|all| all.contains(&project.id)))
}

/// Stores which projects are one boundary with a listed one. Only their folders tell, and a call reads no folder.
pub(crate) fn set_neighbours(tx: &mut WriteTx, _: &User, projects: &BTreeSet<ProjectId>) -> Result<()> {
    if tx.db.get(&NEIGHBOURS, &())?.unwrap_or_default() != *projects {
        tx.db.put(&NEIGHBOURS, &(), projects)?;
        tx.db.announce(Change::Authority);
    }
    Ok(())
}

/// One way in which a grant exceeds the limits, with the limit.
#[derive(Debug)]
enum Breach {
    Projects(Vec<Project>),
    Neighbours(Vec<Project>),
    RuntimeMode(RuntimeMode),
    InteractionMode(InteractionMode),
    Lifetime(Period),
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            |all: &[Project]| Vec::from_iter(all.iter().map(|it| format!("{:?} ({})", it.name, it.id))).join(", ");
        match self {
            Self::Projects(projects) => write!(f, "it covers {}, which never_grant lists", names(projects)),
            Self::Neighbours(projects) => write!(
                f,
                "it covers {}, which shares a folder or a repository with a project that never_grant lists",
                names(projects)
            ),
            Self::RuntimeMode(most) => write!(f, "its ceiling is above max_runtime_mode, {most}"),
            Self::InteractionMode(most) => write!(f, "its ceiling is above max_interaction_mode, {most}"),
            Self::Lifetime(most) => write!(f, "it lasts longer than max_lifetime, {most}"),
        }
    }
}

impl Breach {
    fn remedy(&self) -> String {
        match self {
            Self::Projects(_) | Self::Neighbours(_) => "leave that out".into(),
            Self::RuntimeMode(most) => format!("give a maxRuntimeMode (--max-mode) of at most {most}"),
            Self::InteractionMode(most) => format!("give a maxInteractionMode (--max-interaction-mode) of {most}"),
            Self::Lifetime(most) => format!("give an expiresAt (--expires) at most {most} from now"),
        }
    }
}

/// Those of `projects` that `never_grant` keeps from `holder`. It names no project of another environment.
fn barred(tx: ReadTx, holder: &Holder, projects: impl FnOnce() -> Vec<ProjectId>) -> Result<Vec<Project>> {
    let mut barred = Vec::new();
    if !tx.context.config.limits.never_grant.is_empty() && !matches!(holder, Holder::Remote { .. }) {
        for id in projects() {
            if let Some(project) = tx.db.get(&PROJECTS, &id)?
                && is_never_granted(tx, &project)?
            {
                barred.push(project);
            }
        }
    }
    Ok(barred)
}

/// `max_lifetime`, if a grant from `start` to `end` lasts longer.
fn outlasted(tx: ReadTx, start: Timestamp, end: Option<Timestamp>) -> Option<Period> {
    let too_long = |most: &Period| end.is_none_or(|end| most.is_outlasted(start, end, tx.context.time_zone.clone()));
    tx.context.config.limits.max_lifetime.filter(too_long)
}

/// What the limits leave of a stored grant whose token has `scope`.
pub(super) fn cap(tx: ReadTx, record: &GrantRecord, scope: &Scope) -> Result<Cap> {
    let start = record.edited_at.unwrap_or(record.created_at);
    let end = outlasted(tx, start, scope.expires_at()).and_then(|most| start.checked_add(most.length()).ok());
    Ok(Cap {
        barred: barred(tx, &record.holder, || scope.projects())?.into_iter().map(|project| project.id).collect(),
        ceiling: tx.context.config.limits.grant_ceiling(),
        ends_at: record.outlived_at.or(Scope::default().with_expiry(end).expires_at()),
    })
}

/// Something that a grant's token allows, and a limit does not.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = TakenByLimit)]
pub(crate) struct Taken {
    /// The key under `[limits]`.
    pub limit: String,
    /// What it does to the grant, as the rest of a sentence.
    pub effect: String,
}

impl fmt::Display for Taken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.limit, self.effect)
    }
}

/// What the limits take from a grant.
pub(crate) fn taken(grant: &VerifiedGrant) -> Vec<Taken> {
    let Some(cap) = grant.cap() else { return Vec::new() };
    let (own, left) = (Terms::of(grant.token_scope()), Terms::of(grant.scope()));
    let lowers = |from: &str, to: &str| (from != to).then(|| format!("lowers its ceiling from {from} to {to}"));
    let barred = Vec::from_iter(cap.barred.iter().map(ProjectId::as_str));
    let effects = [
        ("never_grant", (!barred.is_empty()).then(|| format!("takes away {}", barred.join(", ")))),
        ("max_runtime_mode", lowers(own.max_runtime_mode.as_str(), left.max_runtime_mode.as_str())),
        ("max_interaction_mode", lowers(own.max_interaction_mode.as_str(), left.max_interaction_mode.as_str())),
        ("max_lifetime", cap.ends_at.map(|end| format!("ends it at {end}"))),
    ];
    effects.into_iter().filter_map(|(limit, effect)| Some(Taken { limit: limit.into(), effect: effect? })).collect()
}

/// Why a grant on these terms could not be minted now.
fn breaches(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<Vec<Breach>> {
    let limits = &tx.context.config.limits;
    let (mut listed, mut neighbours) = (Vec::new(), Vec::new());
    for project in barred(tx, holder, || terms.target_project_ids.iter().cloned().collect())? {
        if is_listed(tx, &project)? { listed.push(project) } else { neighbours.push(project) }
    }
    let found = [
        (!listed.is_empty()).then_some(Breach::Projects(listed)),
        (!neighbours.is_empty()).then_some(Breach::Neighbours(neighbours)),
        limits.max_runtime_mode.filter(|&most| terms.max_runtime_mode > most).map(Breach::RuntimeMode),
        limits.max_interaction_mode.filter(|&most| terms.max_interaction_mode > most).map(Breach::InteractionMode),
        outlasted(tx, tx.now, terms.expires_at).map(Breach::Lifetime),
    ];
    Ok(found.into_iter().flatten().collect())
}

/// Refuses terms that exceed the limits, and names every way in which they do.
pub(crate) fn check(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<()> {
    let found: Vec<_> = breaches(tx, holder, terms)?.iter().map(|it| format!("{it}; {}", it.remedy())).collect();
    if found.is_empty() {
        return Ok(());
    }
    Err(Refusal::invalid(format!("the grant breaks [limits] in hallpass.toml: {}", found.join(". Also, "))))
}
