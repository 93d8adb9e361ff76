//! What only several grants together allow: cycles, and reach that nobody was granted.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    graph::{Area, Edge, End, Flow, Graph, Ground, Node, Way},
    paths::{self, Effect, Hop, Path},
};

/// The cycles that are listed for one group of projects that all reach each other.
const MAX_CYCLES: usize = 5;
/// In a group with more edges, no single grant that breaks all its cycles is looked for.
const MAX_EDGES_SEARCHED: usize = 1000;

/// One way in which messages can go round and round.
pub(super) struct Cycle {
    /// By position, so oldest first.
    pub grants: BTreeSet<usize>,
    /// The one of them whose sending the fix stops.
    pub to_stop: usize,
    pub path: Path,
    /// Whether cycles would be left in its group after the fixes of all that are listed.
    pub hides_others: bool,
}

/// A thread that can put a grant's holder to work, and so message a project that it cannot message itself.
pub(super) struct Relay {
    /// The grant that leads to the holder, and the holder's own.
    pub grants: [usize; 2],
    pub path: Path,
}

/// The edges that are a send under a grant, with the grant, oldest first.
fn granted<'a>(edges: impl Iterator<Item = &'a Edge>) -> impl Iterator<Item = (usize, &'a Edge)> {
    edges.filter_map(|edge| match (edge.flow, edge.ground) {
        (Flow::Send, Ground::Grant(grant)) => Some((grant, edge)),
        _ => None,
    })
}

/// Replies are left out, or every grant that lists `reply` would be a cycle.
fn is_message(edge: &Edge) -> bool {
    matches!(edge.flow, Flow::Send | Flow::Assumed)
}

/// The groups of `edges` that are on cycles with a grant in them.
fn groups<'a>(graph: &Graph, edges: impl Iterator<Item = &'a Edge>) -> Vec<Vec<Edge>> {
    let mut groups = graph.cycles(&Vec::from_iter(edges.copied()));
    groups.retain(|group| granted(group.iter()).next().is_some());
    groups
}

/// One way round `group` through its newest grant, and the groups that are left after its fix. That stops a grant which
/// breaks every cycle of the group if there is one, and otherwise the newest.
fn break_cycle(graph: &Graph, group: &[Edge], stopped: &[Cycle]) -> Option<(Cycle, Vec<Vec<Edge>>)> {
    let (newest, &edge) = granted(group.iter()).max_by_key(|&(grant, _)| grant)?;
    let areas: HashSet<Area> = group.iter().map(|edge| graph.area(edge.to)).collect();
    let is_stopped = |edge: &Edge| stopped.iter().any(|cycle| edge.ground == Ground::Grant(cycle.to_stop));
    let is_inside = |edge: &Edge| is_message(edge) && !is_stopped(edge) && areas.contains(&graph.area(edge.to));
    let (holder, tree) = (graph.first(edge.from), graph.search(graph.members(&edge.to), Way::Forward, is_inside));
    let mut hops: Vec<Hop> = tree.trail(holder).map(|(to, edge, _)| (edge, Way::Forward, to)).collect();
    hops.push((edge, Way::Forward, tree.seed(holder)));
    hops.reverse();

    let grants: BTreeSet<usize> = granted(hops.iter().map(|(edge, ..)| edge)).map(|(grant, _)| grant).collect();
    let without = |grant: usize| groups(graph, group.iter().filter(|edge| edge.ground != Ground::Grant(grant)));
    let mut candidates = grants.iter().rev().copied().filter(|_| group.len() <= MAX_EDGES_SEARCHED);
    let to_stop = candidates.find(|&grant| without(grant).is_empty()).unwrap_or(newest);
    let path = paths::path(graph, holder, Effect::Work, hops);
    Some((Cycle { grants, to_stop, path, hides_others: false }, without(to_stop)))
}

/// Once the fix of each has run, no cycle is left, unless one says that it hides others.
pub(super) fn cycles(graph: &Graph) -> Vec<Cycle> {
    let mut cycles = Vec::new();
    for group in groups(graph, graph.edges().iter().filter(|edge| is_message(edge))) {
        let (mut left, mut found) = (vec![group], Vec::new());
        while found.len() < MAX_CYCLES
            && let Some(group) = left.pop()
            && let Some((cycle, rest)) = break_cycle(graph, &group, &found)
        {
            found.push(cycle);
            left.extend(rest);
        }
        cycles.extend(found.into_iter().map(|cycle| Cycle { hides_others: !left.is_empty(), ..cycle }));
    }
    cycles.sort_by_key(|cycle| cycle.to_stop);
    cycles
}

/// A relay that is no finding only because its sender may message the far project itself.
pub(super) struct Masked {
    /// The sender's edge towards the holder.
    pub first: Edge,
    pub holder: Node,
    pub area: Area,
}

/// Each send by which a thread of another project can put `holder` to work, and the step to it from the neighbour that
/// the send goes to, if it goes to one.
fn ways_to(graph: &Graph, holder: Node) -> impl Iterator<Item = (usize, &Edge, Option<&Edge>)> {
    let class = graph.class(holder);
    let inner =
        move |edge: &&Edge| edge.flow == Flow::Send && edge.ground == Ground::OwnProject && Some(edge.from) != class;
    let neighbours = class.into_iter().flat_map(move |class| graph.at(class, Way::Backward).filter(inner));
    let entries = class.map(|class| (class, None)).into_iter().chain(neighbours.map(|edge| (edge.from, Some(edge))));
    entries.flat_map(move |(class, last): (End, Option<&Edge>)| {
        granted(graph.at(class, Way::Backward)).map(move |(grant, edge)| (grant, edge, last))
    })
}

/// At most one for each grant that is passed on, and by sender the masked ones of the other grants. `wanted` picks
/// among pairs of grants.
pub(super) fn relays(graph: &Graph, wanted: impl Fn([usize; 2]) -> bool) -> (Vec<Relay>, HashMap<Node, Vec<Masked>>) {
    let own: HashSet<_> =
        granted(graph.edges().iter()).map(|(_, edge)| (graph.first(edge.from), graph.area(edge.to))).collect();
    let (mut relays, mut masked) = (BTreeMap::new(), Vec::new());
    for (grant, edge) in granted(graph.edges().iter()) {
        if relays.contains_key(&grant) {
            continue;
        }
        let (holder, area) = (graph.first(edge.from), graph.area(edge.to));
        let abroad = &graph.area_place(area).environment_id;
        for (first, entry, last) in ways_to(graph, holder) {
            let sender = graph.first(entry.from);
            // Another environment needs no help to reach its own projects.
            let at_home =
                graph.area(entry.from) == area || (abroad.is_some() && graph.place(sender).environment_id == *abroad);
            if at_home || !wanted([first, grant]) {
                continue;
            }
            if own.contains(&(sender, area)) {
                masked.push((grant, sender, Masked { first: *entry, holder, area }));
                continue;
            }
            let mut hops: Vec<Hop> = vec![(*entry, Way::Forward, last.map_or(holder, |last| graph.first(last.from)))];
            hops.extend(last.map(|last| (*last, Way::Forward, holder)));
            hops.push((*edge, Way::Forward, graph.first(edge.to)));
            relays
                .insert(grant, Relay { grants: [first, grant], path: paths::path(graph, sender, Effect::Work, hops) });
            break;
        }
    }
    let mut by_sender = HashMap::<_, Vec<_>>::new();
    for (_, sender, relay) in masked.into_iter().filter(|(grant, ..)| !relays.contains_key(grant)) {
        by_sender.entry(sender).or_default().push(relay);
    }
    (relays.into_values().collect(), by_sender)
}
