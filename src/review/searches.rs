//! The searches for paths: from a thread, and to a thread or a project.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{
    graph::{Edge, Flow, Graph, Node, Place, Seen, Tree, Way},
    paths::{self, Effect, Extent, Hop, MAX_STEPS, Path, effect},
};
use crate::model::{InteractionMode, Modes, RuntimeMode};

/// The steps that a bounded list shows between the first and the last of its paths, in all.
const MIDDLE_STEPS: usize = 1000;

/// A path as a search found it: the trail of `node`, and perhaps one more step.
struct Walk<'a> {
    tree: &'a Tree,
    node: Node,
    /// In which the tree was searched. A forward one leads from a seed to `node`.
    way: Way,
    then: Option<Hop>,
}

impl Walk<'_> {
    fn start(&self) -> Node {
        if self.way == Way::Forward { self.tree.seed(self.node) } else { self.node }
    }

    fn length(&self) -> usize {
        self.tree.depth(self.node) + usize::from(self.then.is_some())
    }

    /// These steps of the trail in the order of the path, and its one more step.
    fn hops(&self, trail: impl Iterator<Item = (Node, Edge, Node)>) -> Vec<Hop> {
        let is_forward = self.way == Way::Forward;
        let mut hops: Vec<Hop> =
            trail.map(|(at, edge, next)| (edge, Way::Forward, if is_forward { at } else { next })).collect();
        if is_forward {
            hops.reverse();
        }
        hops.extend(self.then);
        hops
    }

    fn ends(&self) -> Vec<Hop> {
        let mut hops = self.hops(self.tree.trail_ends(self.node));
        if hops.len() > 2 {
            hops.remove(1);
        }
        hops
    }
}

/// What tells the reach of one path from another's.
type Key = (Place, Place, Effect, Option<RuntimeMode>, Option<InteractionMode>);

fn key(path: &Path) -> Key {
    (path.from.clone(), path.to.clone(), path.effect, path.runtime_mode, path.interaction_mode)
}

/// Gathers the paths of one search. It has every path, and their middle steps for as long as there is room.
pub(super) struct List<'a> {
    graph: &'a Graph,
    room: usize,
    known: HashSet<Key>,
    paths: Vec<Path>,
}

impl<'a> List<'a> {
    pub fn new(graph: &'a Graph, extent: Extent) -> Self {
        let room = if extent == Extent::All { usize::MAX } else { MIDDLE_STEPS };
        Self { graph, room, known: HashSet::new(), paths: Vec::new() }
    }

    /// It leaves out each path whose ends and effect one of `known` has.
    pub fn without(self, known: &[Path]) -> Self {
        Self { known: known.iter().map(key).collect(), ..self }
    }

    fn add(&mut self, effect: Effect, walk: &Walk) {
        let mut path = paths::shortened(self.graph, walk.start(), effect, &walk.ends(), walk.length());
        if !self.known.is_empty() && self.known.contains(&key(&path)) {
            return;
        }
        let middle = walk.length().min(MAX_STEPS).saturating_sub(2);
        if (1..=self.room).contains(&middle) {
            self.room -= middle;
            path = paths::path(self.graph, walk.start(), effect, walk.hops(walk.tree.trail(walk.node)));
        }
        self.paths.push(path);
    }
}

fn works(edge: &Edge) -> bool {
    effect(edge.flow) == Some(Effect::Work)
}

/// Takes the edges that start work, and those with one of `effects`.
fn works_or(effects: &[Effect]) -> impl Fn(&Edge) -> bool {
    move |edge| effect(edge.flow).is_some_and(|it| it == Effect::Work || effects.contains(&it))
}

fn is_read(edge: &Edge) -> bool {
    edge.flow == Flow::Read
}

/// Calls `found` for each node that words can pass to from the seeds, or from to them. Where work cannot start, the
/// paths that need a task, a reader and a release are all given, since none implies another.
fn spread(graph: &Graph, seeds: &[Node], way: Way, mut found: impl FnMut(Node, Effect, &Tree)) {
    let work = graph.search(seeds, way, works);
    let [result, text, release] =
        [Effect::Result, Effect::Text, Effect::Release].map(|it| graph.search(seeds, way, works_or(&[it])));
    // Whoever gets a result may also wait for it, so no node is found by results alone.
    let both = graph.search(seeds, way, works_or(&[Effect::Text, Effect::Release]));
    for &node in &both.order[seeds.len()..] {
        if result.has(node) && !work.has(node) {
            found(node, Effect::Result, &result);
        }
        match (work.has(node), text.has(node), release.has(node)) {
            (true, ..) => found(node, Effect::Work, &work),
            (_, false, false) => found(node, Effect::Release, &both),
            (_, by_text, by_release) => {
                if by_text {
                    found(node, Effect::Text, &text);
                }
                if by_release {
                    found(node, Effect::Release, &release);
                }
            }
        }
    }
}

/// By effect, then by the project at the far end, broadest and shortest first. A place that is not one thread has a node
/// for each of its modes, so several paths can say the same. One of those is kept.
fn sorted(List { mut paths, .. }: List, far: fn(&Path) -> &Place) -> Vec<Path> {
    paths.sort_by_cached_key(|path| {
        let breadth = Reverse((path.runtime_mode, path.interaction_mode));
        (path.effect, far(path).area(), breadth, path.length, far(path).clone(), path.words.clone())
    });
    let outcome = |path: &Path| (path.effect, path.runtime_mode, path.interaction_mode, path.allowed_commands);
    paths.dedup_by(|a, b| a.words == b.words && outcome(a) == outcome(b));
    paths
}

/// A project abroad that is only read is no more within reach than the rest of its environment.
fn is_in_reach(graph: &Graph, node: Node) -> bool {
    graph.modes(node).is_some() || graph.place(node).project_id.is_none()
}

pub(super) fn influences(mut list: List, start: Node) -> Vec<Path> {
    let graph = list.graph;
    spread(graph, &[start], Way::Forward, |node, effect, tree| {
        if is_in_reach(graph, node) {
            list.add(effect, &Walk { tree, node, way: Way::Forward, then: None });
        }
    });
    sorted(list, |path| &path.to)
}

pub(super) fn reads(mut list: List, start: Node) -> Vec<Path> {
    let graph = list.graph;
    let (readers, mut seen) = (graph.search(&[start], Way::Forward, works), Seen::default());
    let mut listed = HashSet::from([start]);
    for &reader in &readers.order {
        for (edge, read) in graph.neighbours(reader, Way::Backward, is_read, &mut seen) {
            if listed.insert(read) {
                let then = Some((edge, Way::Backward, read));
                list.add(Effect::Read, &Walk { tree: &readers, node: reader, way: Way::Forward, then });
            }
        }
    }
    sorted(list, |path| &path.to)
}

/// Whether the way on from `node` is only through any thread of its environment, whose own path says the same.
fn is_implied(graph: &Graph, tree: &Tree, node: Node) -> bool {
    let first = tree.trail(node).next();
    first.is_some_and(|(_, edge, next)| edge.flow == Flow::Assumed && graph.place(next).project_id.is_none())
}

/// From each node outside, a path to the broadest of `inside` that it reaches. Where neither of two is the broader, as
/// `auto` with `plan` and `approval-required` with `default`, both are given.
pub(super) fn influenced_by(mut list: List, inside: &[Node]) -> Vec<Path> {
    let graph = list.graph;
    let mut by_breadth = BTreeMap::<_, Vec<_>>::new();
    for (&node, modes) in inside.iter().filter_map(|node| Some((node, graph.modes(*node)?))) {
        by_breadth.entry((modes.runtime, modes.interaction, graph.commands(node))).or_default().push(node);
    }
    let inside: HashSet<_> = inside.iter().collect();
    let mut given = HashMap::<Node, Vec<(Effect, Modes, usize)>>::new();
    for ((runtime, interaction, commands), seeds) in by_breadth.into_iter().rev() {
        let modes = Modes::new(runtime, interaction);
        spread(graph, &seeds, Way::Backward, |node, effect, tree| {
            let given = given.entry(node).or_default();
            let outdone = given.iter().any(|&(it, most, runs)| {
                let runs_as_much = runs >= commands || most.runtime >= RuntimeMode::Auto;
                (it == effect || it == Effect::Work) && modes.within(most) && runs_as_much
            });
            if !outdone && !inside.contains(&node) && !is_implied(graph, tree, node) {
                given.push((effect, modes, commands));
                list.add(effect, &Walk { tree, node, way: Way::Backward, then: None });
            }
        });
    }
    sorted(list, |path| &path.from)
}

pub(super) fn read_by(mut list: List, inside: &[Node]) -> Vec<Path> {
    let graph = list.graph;
    let (mut seen, mut readings) = (Seen::default(), BTreeMap::new());
    for &read in inside {
        for (edge, reader) in graph.neighbours(read, Way::Forward, is_read, &mut seen) {
            readings.entry(reader).or_insert((edge, Way::Backward, read));
        }
    }
    let tree = graph.search(&Vec::from_iter(readings.keys().copied()), Way::Backward, works);
    let inside: HashSet<_> = inside.iter().collect();
    for &node in tree.order.iter().filter(|&node| !inside.contains(node) && !is_implied(graph, &tree, *node)) {
        let then = readings.get(&tree.seed(node)).copied();
        list.add(Effect::Read, &Walk { tree: &tree, node, way: Way::Backward, then });
    }
    sorted(list, |path| &path.from)
}

/// Where the words of `inside` can get to with no release, but for the readers of `read_by`.
pub(super) fn spreads_to(mut list: List, inside: &[Node], read_by: &[Path]) -> Vec<Path> {
    let graph = list.graph;
    let readers: HashSet<_> = read_by.iter().map(|path| &path.from).collect();
    let tree = graph.search(inside, Way::Forward, works_or(&[Effect::Text]));
    let found = tree.order[inside.len()..]
        .iter()
        .filter(|&&node| is_in_reach(graph, node) && !readers.contains(graph.place(node)));
    for &node in found {
        list.add(Effect::Text, &Walk { tree: &tree, node, way: Way::Forward, then: None });
    }
    sorted(list, |path| &path.to)
}
