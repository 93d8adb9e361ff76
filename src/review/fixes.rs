//! The commands that fix findings, each with all that it changes.

use std::collections::{BTreeSet, HashMap};

use super::{
    chains::Masked,
    finding_kind::{Change, Fix},
    graph::{Edge, End, Flow, Graph, Ground, Node, Way},
    text::listed,
    world::{Live, World},
};
use crate::{
    kernel::{grants::Terms, store::tables::Holder},
    model::{GrantId, Operation, ProjectId, RuntimeMode, Thread, ThreadId, Timestamp, period::Period},
};

/// Whether a grant on these terms sends to threads in which nobody is asked.
pub(super) fn is_broad(terms: &Terms) -> bool {
    terms.operations.contains(&Operation::Send) && terms.max_runtime_mode >= RuntimeMode::Auto
}

pub(super) fn confine(project: &ProjectId, effect: &str) -> Fix {
    let command = format!("hallpass project edit {project} --confine");
    Fix::new(command, effect.into(), Change::Confine(project.clone()))
}

pub(super) fn keep_mode(thread: &ThreadId, mode: RuntimeMode) -> Fix {
    let (command, effect) = (format!("hallpass thread edit {thread} --mode {mode}"), KEEPS_LIMIT.into());
    Fix::new(command, effect, Change::SetMode(thread.clone(), mode))
}

/// The effect of storing what a limit enforces already.
pub(super) const KEEPS_LIMIT: &str = "Nothing changes now, and it stays so if you lift the limit.";

/// `expiry` is the value of `--expires`, where that is not the time itself.
fn narrow_command(id: &GrantId, from: &Terms, to: &Terms, expiry: Option<Period>) -> String {
    let mut command = format!("hallpass grant narrow {id}");
    if to.target_project_ids != from.target_project_ids {
        command += " --to ";
        command += &Vec::from_iter(to.target_project_ids.iter().map(ProjectId::as_str)).join(",");
    }
    if to.operations != from.operations {
        command += " --operations ";
        command += &Vec::from_iter(to.operations.iter().map(|it| it.as_str())).join(",");
    }
    if to.max_runtime_mode != from.max_runtime_mode {
        command += &format!(" --max-mode {}", to.max_runtime_mode);
    }
    if to.max_interaction_mode != from.max_interaction_mode {
        command += &format!(" --max-interaction-mode {}", to.max_interaction_mode);
    }
    if let Some(end) = to.expires_at.filter(|_| to.expires_at != from.expires_at) {
        command += &format!(" --expires {}", expiry.map_or_else(|| end.to_string(), |period| period.to_string()));
    }
    command
}

/// Makes the fixes of one grant.
#[derive(Clone, Copy)]
pub(super) struct Fixer<'a> {
    pub graph: &'a Graph,
    pub threads: &'a [Thread],
    pub grant: &'a Live,
    pub position: usize,
    masked: &'a [Masked],
}

impl<'a> Fixer<'a> {
    pub fn new(world: &'a World, position: usize, masked: &'a HashMap<Node, Vec<Masked>>) -> Self {
        let grant = &world.grants[position];
        Self {
            graph: &world.graph,
            threads: &world.threads,
            grant,
            position,
            masked: masked.get(&grant.node).map_or(&[], Vec::as_slice),
        }
    }

    fn terms(&self) -> &Terms {
        &self.grant.summary.terms
    }

    /// The replies under the grant that start work in a holder in which nobody is asked.
    pub fn unasked_replies(&self) -> impl Iterator<Item = &'a Edge> + use<'a> {
        let (node, ground) = (self.grant.node, Ground::Grant(self.position));
        let is_unasked = self.graph.modes(node).is_some_and(|modes| modes.runtime >= RuntimeMode::Auto);
        let edges = is_unasked.then(|| self.graph.at(End::One(node), Way::Backward)).into_iter().flatten();
        edges.filter(move |edge| (edge.flow, edge.ground) == (Flow::Reply, ground))
    }

    pub fn revoke(&self) -> Option<Fix> {
        let id = self.grant.summary.id.as_ref()?;
        let what = if matches!(self.grant.holder, Holder::Environment(_)) { "link" } else { "grant" };
        let effect =
            format!("The {what} ends for good. Messages that are queued under it still run.{}", self.unmasked(None));
        Some(Fix::new(format!("hallpass grant revoke {id}"), effect, Change::Revoke(id.clone())))
    }

    /// Narrows the grant as `change` says, or revokes it if that leaves nothing.
    pub fn narrow(&self, change: impl FnOnce(&mut Terms)) -> Option<Fix> {
        let (id, from) = (self.grant.summary.id.as_ref()?, self.terms());
        let mut to = from.clone();
        change(&mut to);
        // A right to reply outlasts the ceiling under which it was given, and would be the next finding.
        if is_broad(from) && !is_broad(&to) && self.unasked_replies().any(|edge| matches!(edge.from, End::One(_))) {
            to.operations.remove(&Operation::Reply);
        }
        if to.operations.is_empty() || to.target_project_ids.is_empty() {
            return self.revoke();
        }
        let (command, effect) = (narrow_command(id, from, &to, None), self.losses(&to) + &self.unmasked(Some(&to)));
        Some(Fix::new(command, effect, Change::Narrow(id.clone(), to)))
    }

    /// Stops the grant from starting work, and leaves it the rest.
    pub fn stop_sending(&self) -> Option<Fix> {
        self.narrow(|to| to.operations.retain(|it| matches!(it, Operation::List | Operation::Read | Operation::Wait)))
    }

    pub fn expire_in(&self, period: Period, now: Timestamp) -> Option<Fix> {
        let id = self.grant.summary.id.as_ref()?;
        let to = Terms { expires_at: Some(now.checked_add(period.length()).ok()?), ..self.terms().clone() };
        let (command, effect) =
            (narrow_command(id, self.terms(), &to, Some(period)), format!("The grant ends in {period}."));
        Some(Fix::new(command, effect, Change::Narrow(id.clone(), to)))
    }

    /// Writes into the token what the limits leave of it.
    pub fn keep_limits(&self) -> Option<Fix> {
        let (id, to) = (self.grant.summary.id.as_ref()?, self.terms());
        if to.target_project_ids.is_empty() {
            return self.revoke();
        }
        let command = narrow_command(id, &Terms::of(self.grant.token.token_scope()), to, None);
        Some(Fix::new(command, KEEPS_LIMIT.into(), Change::Narrow(id.clone(), to.clone())))
    }

    /// Leaves the grant what it has used. None if that is all of it.
    pub fn narrow_to_use(&self) -> Option<Fix> {
        let used = &self.grant.summary.used;
        if used.used_operations.is_empty() {
            return self.revoke();
        }
        if used.unused_operations.is_empty() && used.unused_project_ids.is_empty() {
            return None;
        }
        self.narrow(|to| {
            (to.operations, to.target_project_ids) = (used.used_operations.clone(), used.used_project_ids.clone())
        })
    }

    fn losses(&self, to: &Terms) -> String {
        let (from, used) = (self.terms(), &self.grant.summary.used);
        let (operations, projects) =
            (&from.operations - &to.operations, &from.target_project_ids - &to.target_project_ids);
        let mut lost = Vec::from_iter(operations.iter().map(ToString::to_string));
        lost.extend(projects.iter().map(|project| format!("the project {project}")));
        if to.max_runtime_mode < from.max_runtime_mode {
            lost.push(format!("messages to threads above {}", to.max_runtime_mode));
        }
        let mut words = format!("The grant loses {}.", listed(lost));
        let in_use = Vec::from_iter(operations.intersection(&used.used_operations));
        if !in_use.is_empty() {
            words += &format!(" It has used {}.", listed(in_use));
        }
        words
    }

    /// Names the reach through others that would be left, and so be a new finding, with the grant on these terms or gone.
    fn unmasked(&self, to: Option<&Terms>) -> String {
        let graph = self.graph;
        let allows = |to: &Terms, far: Node| {
            to.operations.contains(&Operation::Send)
                && graph.place(far).project_id.as_ref().is_some_and(|id| to.target_project_ids.contains(id))
                && (graph.place(far).thread_id.is_none() || graph.modes(far).is_some_and(|it| it.within(to.ceiling())))
        };
        let stays = |edge: &Edge| {
            edge.ground != Ground::Grant(self.position) || to.is_some_and(|to| allows(to, graph.first(edge.to)))
        };
        let keeps = |area| {
            let mut edges = graph.at(End::One(self.grant.node), Way::Forward);
            edges.any(|edge| edge.flow == Flow::Send && graph.area(edge.to) == area && stays(edge))
        };
        let left = self.masked.iter().filter(|relay| stays(&relay.first) && !keeps(relay.area));
        let left: BTreeSet<_> =
            left.map(|it| format!("{} through {}", graph.area_place(it.area), graph.place(it.holder))).collect();
        if left.is_empty() {
            return String::new();
        }
        format!(
            " {} could still start work in {}, which would be an indirect-reach finding.",
            self.grant.summary.holder,
            listed(left)
        )
    }
}
