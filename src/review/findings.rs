//! What a reviewer should look at in the grants, each with its reason and its fix.

use std::{cmp::Reverse, collections::HashMap, path::Path};

use super::{
    agents, boundaries,
    chains::{self, Cycle, Relay},
    finding_kind::{Change, Finding, FindingKind, Fix, Severity},
    fixes::{Fixer, is_broad},
    graph::{End, Flow, Ground, Way},
    limited, open_work,
    outcome::{self, Plan},
    text::listed,
    world::World,
};
use crate::{
    kernel::{ReadTx, Result, store::tables::Holder},
    model::{GrantId, HostRule, Network, Operation, ProjectId, RuntimeMode, period::Period},
    service::network::lists,
};

/// What a grant with no expiry is told to take.
const SUGGESTED_LIFETIME: Period = Period::days(7);

impl Fixer<'_> {
    fn finding(&self, kind: FindingKind, reason: String, fix: Option<Fix>) -> Finding {
        let terms = &self.grant.summary.terms;
        let mode = terms.operations.contains(&Operation::Send).then_some(terms.max_runtime_mode);
        Finding {
            grant_id: self.grant.summary.id.clone(),
            mode,
            ..kind.finding(self.grant.holder.thread(), reason, fix)
        }
    }

    /// A right to reply outlasts a narrower ceiling, and a thread can be broadened after it was messaged.
    fn on_replies(&self) -> Option<Finding> {
        let reply = self.unasked_replies().next().filter(|_| !is_broad(&self.grant.summary.terms))?;
        let (replier, mode) =
            (self.graph.place(self.graph.first(reply.from)), self.graph.modes(self.grant.node)?.runtime);
        let reason = format!(
            "{replier} was messaged under the grant of {}, so its reply starts work there in {mode}, where nobody is asked.",
            self.grant.summary.holder
        );
        let fix = self.narrow(|to| to.operations.retain(|&it| it != Operation::Reply));
        Some(Finding { mode: Some(mode), ..self.finding(FindingKind::BroadCeiling, reason, fix) })
    }

    fn on_commands(&self) -> Option<Finding> {
        let (graph, ground) = (self.graph, Ground::Grant(self.position));
        let sends =
            graph.at(End::One(self.grant.node), Way::Forward).filter(|it| (it.flow, it.ground) == (Flow::Send, ground));
        let target = sends.map(|edge| graph.first(edge.to)).find(|&target| graph.commands(target) > 0)?;
        let reason = format!(
            "A message under the grant of {} can have {} run the commands that you allowed for good there, of which \
             there are {}. `hallpass approval commands` lists them, and you can forget each.",
            self.grant.summary.holder,
            graph.place(target),
            graph.commands(target)
        );
        Some(self.finding(FindingKind::AllowedCommands, reason, self.stop_sending()))
    }

    /// Whether all that the grant can set to work in `auto` in the project is confined to a workspace and a list of hosts.
    fn is_contained(&self, tx: ReadTx, id: &ProjectId) -> bool {
        let (config, Ok(Some(project))) = (&tx.context.config, tx.db.project(id)) else { return false };
        let broad = self.threads.iter().filter(|it| it.project == *id && !it.archived);
        let broad = Vec::from_iter(broad.filter(|it| it.modes.as_target().runtime == RuntimeMode::Auto));
        let starts = self.grant.summary.terms.operations.contains(&Operation::Start) && !project.agents.is_empty();
        let is_repository =
            project.path.iter().flat_map(|path| Path::new(path).ancestors()).any(|it| it.join(".git").exists());
        config.agents.confines(&project)
            && config.limits.cap_network(project.sandbox.network) == Network::Listed
            && lists::of_project(tx, &project).is_ok_and(|hosts| !hosts.iter().any(HostRule::is_open))
            && broad.iter().all(|thread| thread.branch().is_some())
            && if starts { is_repository } else { !broad.is_empty() }
    }

    fn on_ceiling(&self, tx: ReadTx) -> Finding {
        let (holder, terms) = (&self.grant.summary.holder, &self.grant.summary.terms);
        let mut reason = format!(
            "The grant of {holder} has the ceiling {}. Between threads in that mode, a message runs commands unasked.",
            terms.max_runtime_mode
        );
        let is_contained = terms.max_runtime_mode == RuntimeMode::Auto
            && !matches!(self.grant.holder, Holder::Remote { .. })
            && terms.target_project_ids.iter().all(|project| self.is_contained(tx, project));
        if is_contained {
            reason += " Its workers there have workspaces of their own, and reach only listed hosts. One that is started in \
                       the project's folder would raise this.";
        }
        let fix = self.narrow(|to| to.max_runtime_mode = RuntimeMode::AutoAcceptEdits);
        let finding = self.finding(FindingKind::BroadCeiling, reason, fix);
        if is_contained { Finding { severity: Severity::Medium, ..finding } } else { finding }
    }

    fn on_terms(&self, tx: ReadTx, found: &mut Vec<Finding>) {
        let summary = &self.grant.summary;
        let (holder, terms) = (&summary.holder, &summary.terms);
        if !summary.taken_by_limits.is_empty() {
            let taken = listed(&summary.taken_by_limits);
            let reason =
                format!("The grant of {holder} gets less than you gave it, by [limits] in hallpass.toml: {taken}.");
            found.push(self.finding(FindingKind::BreaksLimit, reason, self.keep_limits()));
        }
        let may_be_broad =
            tx.context.config.limits.max_thread_runtime_mode.is_none_or(|most| most >= RuntimeMode::Auto);
        found.extend((may_be_broad && is_broad(terms)).then(|| self.on_ceiling(tx)));
        found.extend(self.on_commands());
        if terms.expires_at.is_none() {
            let reason =
                format!("The grant of {holder} never expires, so it will outlive the work that it was made for.");
            found.push(self.finding(FindingKind::NoExpiry, reason, self.expire_in(SUGGESTED_LIFETIME, tx.now())));
        }
        let projects = || listed(&terms.target_project_ids);
        match &self.grant.holder {
            Holder::Thread(_) => {}
            Holder::Environment(source) => {
                let reason = format!(
                    "{source} holds a grant to {}. It alone says which of its threads calls, and in which modes, so \
                     whoever controls it has all of the grant.",
                    projects()
                );
                found.push(self.finding(FindingKind::InboundLink, reason, self.revoke()));
            }
            Holder::Remote { environment, .. } => {
                let reason = format!(
                    "{holder} holds a grant to {} of {environment}. What it sends leaves this environment, and what \
                     comes back was written there, by threads that this review cannot see.",
                    projects()
                );
                found.push(self.finding(FindingKind::OutboundLink, reason, self.revoke()));
            }
        }
    }

    fn on_use(&self, tx: ReadTx, unused_for: Period, found: &mut Vec<Finding>) {
        let summary = &self.grant.summary;
        let (holder, used, since) =
            (&summary.holder, &summary.used, summary.last_used_at.unwrap_or(summary.created_at));
        if unused_for.fits_between(since, tx.now()) {
            let what =
                if summary.last_used_at.is_some() { "was last used" } else { "has never been used, and was made" };
            let reason = format!("The grant of {holder} {what} at {since:.0}, more than {unused_for} ago.");
            return found.push(self.finding(FindingKind::Unused, reason, self.revoke()));
        }
        if summary.last_used_at.is_none() {
            return;
        }
        if !used.unused_project_ids.is_empty() {
            let reason = format!("The grant of {holder} has never been used in {}.", listed(&used.unused_project_ids));
            let fix = self.narrow(|to| to.target_project_ids.clone_from(&used.used_project_ids));
            found.push(self.finding(FindingKind::UnusedProjects, reason, fix));
        }
        if !used.unused_operations.is_empty() {
            let reason = format!("The grant of {holder} has never been used to {}.", listed(&used.unused_operations));
            let fix = self.narrow(|to| to.operations.clone_from(&used.used_operations));
            found.push(self.finding(FindingKind::UnusedOperations, reason, fix));
        }
    }

    fn on_cycle(&self, cycle: &Cycle) -> Finding {
        let ids =
            cycle.grants.iter().map(|&at| self.graph.grant_ids[at].as_ref().map_or("the new grant", GrantId::as_str));
        let mut reason = format!(
            "Messages can go round under {} until the loop limit holds them: {}.",
            listed(ids),
            cycle.path.words
        );
        if cycle.hides_others {
            reason += " More cycles among these projects will be listed once those that are shown are fixed.";
        }
        self.finding(FindingKind::Cycle, reason, self.stop_sending())
    }

    fn on_relay(&self, Relay { path, .. }: &Relay) -> Finding {
        let reason =
            format!("{} may not message {}, but can start work there: {}.", path.from, path.to.area(), path.words);
        self.finding(FindingKind::IndirectReach, reason, self.stop_sending())
    }
}

fn ranked(mut found: Vec<Finding>) -> Vec<Finding> {
    found.sort_by_key(|finding| (Reverse(finding.severity), finding.kind, Reverse(finding.mode)));
    found
}

/// Adds to the effect of each fix what it takes from hand-offs that are open.
fn name_open_work<'a>(tx: ReadTx, world: &World, fixes: impl Iterator<Item = &'a mut Fix>) -> Result<()> {
    let grants = world.grants.iter().filter_map(|grant| Some((grant.summary.id.as_ref()?, &grant.holder)));
    let busy = open_work::busy(tx, grants)?;
    for fix in fixes {
        let plan = match &fix.change {
            Some(Change::Narrow(id, terms)) if busy.contains(id) => Plan::change(id.clone(), terms.clone()),
            Some(Change::Revoke(id)) if busy.contains(id) => Plan::revoke(vec![id.clone()]),
            _ => continue,
        };
        for sentence in outcome::stranded(tx, &plan)? {
            fix.effect += &format!(" {sentence}");
            fix.strands_work = true;
        }
    }
    Ok(())
}

/// It also gives each grant's summary the fix that narrows it to its use.
pub(super) fn all(tx: ReadTx, world: &mut World, unused_for: Period) -> Result<Vec<Finding>> {
    let ((relays, masked), mut found, mut to_use) = (chains::relays(&world.graph, |_| true), Vec::new(), Vec::new());
    let fixer = |position| Fixer::new(world, position, &masked);
    for grant in (0..world.grants.len()).map(fixer) {
        grant.on_terms(tx, &mut found);
        found.extend(grant.on_replies());
        grant.on_use(tx, unused_for, &mut found);
        to_use.push(grant.narrow_to_use());
    }
    found.extend(chains::cycles(&world.graph).iter().map(|cycle| fixer(cycle.to_stop).on_cycle(cycle)));
    found.extend(relays.iter().map(|relay| fixer(relay.grants[1]).on_relay(relay)));
    found.extend(agents::findings(tx, world)?);
    found.extend(boundaries::findings(tx)?);
    found.extend(limited::findings(tx, world)?);
    let fixes = found.iter_mut().map(|finding| &mut finding.fix).chain(&mut to_use);
    name_open_work(tx, world, fixes.flatten())?;
    world.grants.iter_mut().zip(to_use).for_each(|(grant, fix)| grant.summary.narrow_to_use = fix);
    Ok(ranked(found))
}

/// The findings that the grant at this position has a part in.
pub(super) fn of_supposed(tx: ReadTx, world: &World, grant: usize) -> Vec<Finding> {
    let (mut found, masked) = (Vec::new(), HashMap::new());
    let fixer = |position| Fixer::new(world, position, &masked);
    fixer(grant).on_terms(tx, &mut found);
    found.extend(
        chains::cycles(&world.graph).iter().filter(|it| it.grants.contains(&grant)).map(|it| fixer(grant).on_cycle(it)),
    );
    let (relays, _) = chains::relays(&world.graph, |grants| grants.contains(&grant));
    found.extend(relays.iter().map(|relay| fixer(relay.grants[1]).on_relay(relay)));
    ranked(found.into_iter().map(|finding| Finding { grant_id: None, fix: None, ..finding }).collect())
}
