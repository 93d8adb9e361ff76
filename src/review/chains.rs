//! What only several grants together allow: cycles, and reach that nobody was granted.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    graph::{Area, Edge, End, Flow, Graph, Ground, Node, Way},
    paths::{self, Effect, Hop, Path},
};

/// Grants under which messages can go round and round.
pub(super) struct Cycle {
    /// By position, so oldest first.
    pub grants: BTreeSet<usize>,
    /// The newest of them, and one way round through it.
    pub newest: usize,
    pub path: Path,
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
pub(super) fn cycles(graph: &Graph) -> Vec<Cycle> {
    let cycle_of = graph.cycles(|edge| matches!(edge.flow, Flow::Send | Flow::Assumed));
    let mut found = BTreeMap::new();
    for (grant, edge) in granted(graph.edges().iter()) {
        let Some(number) = cycle_of(edge) else { continue };
        let (grants, newest) = found.entry(number).or_insert((BTreeSet::new(), (grant, *edge)));
        grants.insert(grant);
        *newest = (grant, *edge);
    }
    let cycles = found.into_iter().map(|(number, (grants, (newest, edge)))| {
        let holder = graph.first(edge.from);
        let tree = graph.search(graph.members(&edge.to), Way::Forward, |edge| cycle_of(edge) == Some(number));
        let first = tree.trail(holder).last().map_or(holder, |(_, _, seed)| seed);
        let hops = [(edge, Way::Forward, first)].into_iter().chain(paths::hops_to(&tree, holder)).collect();
        Cycle { grants, newest, path: paths::path(graph, holder, Effect::Work, hops) }
    });
    let mut cycles: Vec<_> = cycles.collect();
    cycles.sort_by_key(|cycle| cycle.newest);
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
