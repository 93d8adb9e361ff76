//! What a reviewer should look at, each with its reason and the command that mends it.

use std::cmp::Reverse;

use super::{
    agents, boundaries,
    chains::{self, Cycle, Relay},
    finding_kind::{Finding, FindingKind},
    graph::{End, Flow, Graph, Ground, Way},
    text::listed,
    world::{Live, World},
};
use crate::{
    model::{GrantId, Operation, RuntimeMode, period::Period, text},
    service::{
        ReadTx, Result,
        grants::limits::{self, Breach},
    },
    store::tables::{Holder, PROJECTS},
};

/// What a grant with no expiry is told to take, unless the limit is shorter.
const SUGGESTED_LIFETIME: Period = Period::days(7);

/// The flag that narrows a grant to these, or none if nothing is left.
fn only(flag: &str, kept: impl IntoIterator<Item: ToString>) -> Option<String> {
    let kept: Vec<_> = kept.into_iter().map(|it| it.to_string()).collect();
    (!kept.is_empty()).then(|| format!("--{flag} {}", kept.join(",")))
}

impl Live {
    /// A finding that narrowing with `flags` mends, or without them revoking.
    fn finding(&self, kind: FindingKind, reason: String, flags: Option<String>) -> Finding {
        let fix = self.summary.id.as_ref().map(|id| match flags {
            Some(flags) => format!("hallpass grant narrow {id} {flags}"),
            None => format!("hallpass grant revoke {id}"),
        });
        Finding { grant_id: self.summary.id.clone(), ..kind.finding(self.holder.thread(), reason, fix) }
    }

    /// The flag that stops the grant from starting work, and leaves it the rest.
    fn without_send(&self) -> Option<String> {
        let passive = |operation: &&Operation| !matches!(operation, Operation::Send | Operation::Reply);
        only("operations", self.summary.terms.operations.iter().filter(passive))
    }

    fn is_broad(&self) -> bool {
        let terms = &self.summary.terms;
        terms.operations.contains(&Operation::Send) && terms.max_runtime_mode >= RuntimeMode::Auto
    }

    /// A right to reply outlasts a narrower ceiling, and a thread can be broadened after it was messaged.
    fn on_replies(&self, graph: &Graph, position: usize) -> Option<Finding> {
        let mode = graph.modes(self.node)?.runtime;
        let mut replies = graph.at(End::One(self.node), Way::Backward);
        let reply = replies.find(|it| (it.flow, it.ground) == (Flow::Reply, Ground::Grant(position)));
        let replier = graph.place(graph.first(reply.filter(|_| mode >= RuntimeMode::Auto && !self.is_broad())?.from));
        let reason = format!(
            "{replier} was messaged under the grant of {}, so its reply starts work there in {mode}, where nobody is asked.",
            self.summary.holder
        );
        let rest = self.summary.terms.operations.iter().filter(|&&it| it != Operation::Reply);
        Some(self.finding(FindingKind::BroadCeiling, reason, only("operations", rest)))
    }

    fn on_terms(&self, tx: ReadTx, found: &mut Vec<Finding>) -> Result<()> {
        let (holder, terms) = (&self.summary.holder, &self.summary.terms);
        for breach in limits::breaches(tx, &self.holder, terms)? {
            let flags = match &breach {
                Breach::Projects(barred) => {
                    only("to", terms.target_project_ids.iter().filter(|&id| barred.iter().all(|it| it.id != *id)))
                }
                Breach::RuntimeMode(most) => Some(format!("--max-mode {most}")),
                Breach::InteractionMode(most) => Some(format!("--max-interaction-mode {most}")),
                Breach::Lifetime(most) => Some(format!("--expires {most}")),
            };
            let reason = format!("The grant of {holder} breaks [limits] in hallpass.toml: {breach}.");
            found.push(self.finding(FindingKind::BreaksLimit, reason, flags));
        }
        let limits = &tx.context.config.limits;
        if self.is_broad() {
            let reason = format!(
                "The grant of {holder} reaches threads in {}, where a message runs commands and nobody is asked.",
                terms.max_runtime_mode
            );
            let most = limits.max_runtime_mode.unwrap_or(RuntimeMode::FullAccess).min(RuntimeMode::AutoAcceptEdits);
            found.push(self.finding(FindingKind::BroadCeiling, reason, Some(format!("--max-mode {most}"))));
        }
        // Under a longest lifetime, this was found above.
        if terms.expires_at.is_none() && limits.max_lifetime.is_none() {
            let reason =
                format!("The grant of {holder} never expires, so it will outlive the work that it was made for.");
            found.push(self.finding(FindingKind::NoExpiry, reason, Some(format!("--expires {SUGGESTED_LIFETIME}"))));
        }
        let projects = || listed(&terms.target_project_ids);
        match &self.holder {
            Holder::Thread(_) => {}
            Holder::Environment(source) => {
                let reason = format!(
                    "{source} holds a grant to {}. It alone says which of its threads calls, and in which modes, so \
                     whoever controls it has all of the grant.",
                    projects()
                );
                found.push(self.finding(FindingKind::InboundLink, reason, None));
            }
            Holder::Remote { environment, .. } => {
                let reason = format!(
                    "{holder} holds a grant to {} of {environment}. What it sends leaves this environment, and what \
                     comes back was written there, by threads that this review cannot see.",
                    projects()
                );
                found.push(self.finding(FindingKind::OutboundLink, reason, None));
            }
        }
        Ok(())
    }

    fn on_use(&self, tx: ReadTx, unused_for: Period, found: &mut Vec<Finding>) {
        let (holder, terms, used) = (&self.summary.holder, &self.summary.terms, &self.usage);
        let since = used.last_used_at.unwrap_or(self.summary.created_at);
        if unused_for.fits_between(since, tx.now) {
            let what = if used.last_used_at.is_some() { "was last used" } else { "has never been used, and was made" };
            let reason = format!("The grant of {holder} {what} at {since:.0}, more than {unused_for} ago.");
            return found.push(self.finding(FindingKind::Unused, reason, None));
        }
        if used.last_used_at.is_none() {
            return;
        }
        // Only the other environment knows in which of its projects a call landed.
        if self.summary.environment_id.is_none() && !terms.target_project_ids.is_subset(&used.projects) {
            let idle = listed(terms.target_project_ids.difference(&used.projects));
            let flags = only("to", terms.target_project_ids.intersection(&used.projects));
            let reason = format!("The grant of {holder} has never been used in {idle}.");
            found.push(self.finding(FindingKind::UnusedProjects, reason, flags));
        }
        if !terms.operations.is_subset(&used.operations) {
            let idle = listed(terms.operations.difference(&used.operations));
            let flags = only("operations", terms.operations.intersection(&used.operations));
            let reason = format!("The grant of {holder} has never been used to {idle}.");
            found.push(self.finding(FindingKind::UnusedOperations, reason, flags));
        }
    }
}

fn on_cycle(world: &World, cycle: &Cycle) -> Finding {
    let ids =
        cycle.grants.iter().map(|&at| world.grants[at].summary.id.as_ref().map_or("the new grant", GrantId::as_str));
    let reason =
        format!("Messages can go round under {} until the loop limit holds them: {}.", listed(ids), cycle.path.words);
    let newest = &world.grants[cycle.newest];
    newest.finding(FindingKind::Cycle, reason, newest.without_send())
}

fn on_relay(world: &World, Relay { grants: [_, passed_on], path }: &Relay) -> Finding {
    let reason = format!("{} may not message {}, but can start work there: {}.", path.from, path.to.area(), path.words);
    let grant = &world.grants[*passed_on];
    grant.finding(FindingKind::IndirectReach, reason, grant.without_send())
}

/// A misspelt project would otherwise go unprotected in silence.
fn on_limits(tx: ReadTx, found: &mut Vec<Finding>) -> Result<()> {
    let projects = tx.db.all(&PROJECTS).into_vec()?;
    for name in &tx.context.config.limits.never_grant {
        if projects.iter().try_fold(false, |found, it| limits::names(tx, name, it).map(|names| found || names))? {
            continue;
        }
        let reason = format!(
            "never_grant in hallpass.toml lists \"{}\", which is no project's id or name, so it protects nothing. \
             Put the project's id there, and restart the server.",
            text::one_line(name)
        );
        found.push(FindingKind::UnmatchedLimit.finding(None, reason, Some("hallpass project list".into())));
    }
    Ok(())
}

fn ranked(mut found: Vec<Finding>) -> Vec<Finding> {
    found.sort_by_key(|finding| (Reverse(finding.severity), finding.kind));
    found
}

pub(super) fn all(tx: ReadTx, world: &World, unused_for: Period) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for (position, grant) in world.grants.iter().enumerate() {
        grant.on_terms(tx, &mut found)?;
        found.extend(grant.on_replies(&world.graph, position));
        grant.on_use(tx, unused_for, &mut found);
    }
    found.extend(chains::cycles(&world.graph).iter().map(|cycle| on_cycle(world, cycle)));
    found.extend(chains::relays(&world.graph, |_| true).iter().map(|relay| on_relay(world, relay)));
    found.extend(agents::findings(tx, world)?);
    found.extend(boundaries::findings(tx)?);
    on_limits(tx, &mut found)?;
    Ok(ranked(found))
}

/// The findings that the grant at this position has a part in.
pub(super) fn of_supposed(tx: ReadTx, world: &World, grant: usize) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    world.grants[grant].on_terms(tx, &mut found)?;
    found.extend(chains::cycles(&world.graph).iter().filter(|it| it.newest == grant).map(|it| on_cycle(world, it)));
    found.extend(chains::relays(&world.graph, |grants| grants.contains(&grant)).iter().map(|it| on_relay(world, it)));
    Ok(ranked(found.into_iter().map(|finding| Finding { grant_id: None, fix: None, ..finding }).collect()))
}
