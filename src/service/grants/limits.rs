//! Checks a grant against `[limits]` in `hallpass.toml`.

use std::fmt;

use super::terms::Terms;
use crate::{
    model::{InteractionMode, Project, ProjectId, RuntimeMode, period::Period},
    service::{ReadTx, Refusal, Result, WriteTx, context::input},
    store::{
        Table,
        tables::{Holder, PROJECTS},
    },
};

/// An entry of `never_grant`, in lower case, and a project that it named before that project was renamed.
static RENAMED: Table<(String, ProjectId), ()> = Table::new("never_grant_renamed");

/// Whether an entry of `never_grant` is the project's id, its name, or a name that it had while the entry was in force.
pub(crate) fn names(tx: ReadTx, entry: &str, project: &Project) -> Result<bool> {
    let now = input::same_name(entry, project.id.as_str()) || input::same_name(entry, &project.name);
    Ok(now || tx.db.has(&RENAMED, &(entry.trim().to_lowercase(), project.id.clone()))?)
}

/// Call it before a project is renamed, so that the entries which name it go on doing so.
pub(crate) fn follow_rename(tx: &mut WriteTx, project: &Project) -> Result<()> {
    for entry in tx.context.config.limits.never_grant.iter().filter(|entry| input::same_name(entry, &project.name)) {
        tx.db.put(&RENAMED, &(entry.trim().to_lowercase(), project.id.clone()), &())?;
    }
    Ok(())
}

pub(crate) fn is_never_granted(tx: ReadTx, project: &Project) -> Result<bool> {
    let mut entries = tx.context.config.limits.never_grant.iter();
    entries.try_fold(false, |found, entry| Ok(found || names(tx, entry, project)?))
}

/// One way in which a grant exceeds the limits, with the limit.
#[derive(Debug)]
pub(crate) enum Breach {
    Projects(Vec<Project>),
    RuntimeMode(RuntimeMode),
    InteractionMode(InteractionMode),
    Lifetime(Period),
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Projects(projects) => {
                let names: Vec<_> = projects.iter().map(|it| format!("{:?} ({})", it.name, it.id)).collect();
                write!(f, "it covers {}, which never_grant lists", names.join(", "))
            }
            Self::RuntimeMode(most) => write!(f, "its ceiling is above max_runtime_mode, {most}"),
            Self::InteractionMode(most) => write!(f, "its ceiling is above max_interaction_mode, {most}"),
            Self::Lifetime(most) => write!(f, "it lasts longer than max_lifetime, {most}"),
        }
    }
}

impl Breach {
    fn remedy(&self) -> String {
        match self {
            Self::Projects(_) => "leave that out".into(),
            Self::RuntimeMode(most) => format!("give a maxRuntimeMode (--max-mode) of at most {most}"),
            Self::InteractionMode(most) => format!("give a maxInteractionMode (--max-interaction-mode) of {most}"),
            Self::Lifetime(most) => format!("give an expiresAt (--expires) at most {most} from now"),
        }
    }
}

/// Why a grant on these terms could not be minted now.
pub(crate) fn breaches(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<Vec<Breach>> {
    let limits = &tx.context.config.limits;
    let mut barred = Vec::new();
    if !limits.never_grant.is_empty() && !matches!(holder, Holder::Remote { .. }) {
        for id in &terms.target_project_ids {
            if let Some(project) = tx.db.get(&PROJECTS, id)?
                && is_never_granted(tx, &project)?
            {
                barred.push(project);
            }
        }
    }
    let too_long =
        |most: &Period| terms.expires_at.is_none_or(|end| most.is_outlasted(tx.now, end, tx.context.time_zone.clone()));
    let found = [
        (!barred.is_empty()).then_some(Breach::Projects(barred)),
        limits.max_runtime_mode.filter(|&most| terms.max_runtime_mode > most).map(Breach::RuntimeMode),
        limits.max_interaction_mode.filter(|&most| terms.max_interaction_mode > most).map(Breach::InteractionMode),
        limits.max_lifetime.filter(too_long).map(Breach::Lifetime),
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
