//! Paths through the graph, as the reviewer reads them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::graph::{Edge, End, Flow, Graph, Ground, Node, Place, Seen, Tree, Way};
use crate::model::{GrantId, InteractionMode, Modes, RuntimeMode, string_enum};

/// The steps that a path shows. A longer one shows its first and last halves.
const MAX_STEPS: usize = 32;

string_enum! {
    /// What a path lets its start do to its end.
    pub(crate) enum Effect {
        /// Start work there, with no help from the user.
        Work = "work",
        /// Start work there with a result or a question, if a thread on the way sends a task and asks for its result.
        Result = "result",
        /// Get its words there, if a thread on the way reads or waits.
        Text = "text",
        /// The same as either, once the user has released a held reply.
        Release = "release",
        /// Read it, or have it read.
        Read = "read",
    }
}

string_enum! {
    /// What one place on a path does to the next.
    pub(crate) enum Via {
        Start = "start",
        Send = "send",
        Reply = "reply",
        /// The result of a task that the next sent it. No ceiling holds it.
        Result = "result",
        /// A question about such a task.
        Question = "question",
        /// A reply to a broader thread. It starts nothing unless the user releases it.
        HeldReply = "held-reply",
        Read = "read",
        Wait = "wait",
        /// The next reads it.
        ReadBy = "read-by",
        /// The next waits on it, and so gets the answers to its own messages.
        WaitedOnBy = "waited-on-by",
        /// Within another environment, which cannot be seen from here.
        Assumed = "assumed",
        /// It stops a run that it sent.
        Cancel = "cancel",
    }
}

string_enum! {
    /// What allows a step.
    pub(crate) enum StepBasis {
        OwnProject = "own-project",
        Attachment = "attachment",
        Grant = "grant",
        Unseen = "unseen",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Step {
    pub to: Place,
    /// The modes of `to`, as for a path's end.
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    pub via: Via,
    pub basis: StepBasis,
    /// Null also for a grant that is being previewed.
    pub grant_id: Option<GrantId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ReachPath)]
pub(crate) struct Path {
    pub from: Place,
    pub to: Place,
    pub effect: Effect,
    /// The modes in which the end works. In another environment, the broadest that can be sent to, or null.
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// How many commands that you allowed for good the end runs unasked, though its modes would have it ask.
    pub allowed_commands: usize,
    /// How many steps it has.
    pub length: usize,
    /// At most 32: of a longer path, the first and the last 16.
    pub steps: Vec<Step>,
    pub words: String,
}

/// One step of a walk: the edge, whether it is walked against its flow, and where that leads.
pub(super) type Hop = (Edge, Way, Node);

pub(super) fn step(graph: &Graph, &(edge, way, to): &Hop) -> Step {
    let via = match (edge.flow, way) {
        (Flow::Start, _) => Via::Start,
        (Flow::Result, _) => Via::Result,
        (Flow::Question, _) => Via::Question,
        (Flow::Cancel, _) => Via::Cancel,
        (Flow::Send, _) => Via::Send,
        (Flow::Reply, _) => Via::Reply,
        (Flow::HeldReply, _) => Via::HeldReply,
        (Flow::Read, Way::Forward) => Via::ReadBy,
        (Flow::Read, Way::Backward) => Via::Read,
        (Flow::Wait, Way::Forward) => Via::WaitedOnBy,
        (Flow::Wait, Way::Backward) => Via::Wait,
        (Flow::Assumed, _) => Via::Assumed,
    };
    let (basis, grant_id) = match edge.ground {
        Ground::OwnProject => (StepBasis::OwnProject, None),
        Ground::Attachment => (StepBasis::Attachment, None),
        Ground::Grant(grant) => (StepBasis::Grant, graph.grant_ids[grant].clone()),
        Ground::Unseen => (StepBasis::Unseen, None),
    };
    let (runtime_mode, interaction_mode) = graph.modes(to).map(|modes| (modes.runtime, modes.interaction)).unzip();
    Step { to: graph.place(to).clone(), runtime_mode, interaction_mode, via, basis, grant_id }
}

impl Step {
    pub(super) fn basis_words(&self) -> &str {
        match self.basis {
            StepBasis::OwnProject => "own project",
            StepBasis::Attachment => "attached",
            StepBasis::Grant => self.grant_id.as_ref().map_or("the new grant", GrantId::as_str),
            StepBasis::Unseen => "cannot be seen from here",
        }
    }

    /// What `from` does, as the rest of a sentence.
    fn words(&self, from: Option<&Place>) -> String {
        let verb = match self.via {
            Via::Start => "starts",
            Via::Result => "returns a result to",
            Via::Question => "puts a question to",
            Via::Cancel => "cancels its own runs in",
            Via::Send => "messages",
            Via::Reply | Via::HeldReply => "replies to",
            Via::Read => "reads",
            Via::Wait => "waits on",
            Via::ReadBy => "is read by",
            Via::WaitedOnBy => "gives its results to",
            Via::Assumed => "may reach",
        };
        let basis = self.basis_words();
        match self.via {
            Via::Read if from == Some(&self.to) => "can tell what it holds".into(),
            Via::HeldReply => format!("{verb} {} ({basis}; held until you release it)", self.to),
            _ => format!("{verb} {} ({basis})", self.to),
        }
    }
}

pub(super) fn path(graph: &Graph, from: Node, effect: Effect, mut hops: Vec<Hop>) -> Path {
    let (length, to) = (hops.len(), hops.last().map_or(from, |&(_, _, to)| to));
    let left_out = length.saturating_sub(MAX_STEPS);
    if left_out > 0 {
        hops.drain(MAX_STEPS / 2..MAX_STEPS / 2 + left_out);
    }
    let steps: Vec<_> = hops.iter().map(|hop| step(graph, hop)).collect();
    let (mut words, mut at) = (format!("{} ", graph.place(from)), Some(graph.place(from)));
    for (index, step) in steps.iter().enumerate() {
        if index == MAX_STEPS / 2 && left_out > 0 {
            words += &format!(", and so on for {left_out} steps to a thread");
            at = None;
        }
        words += if index == 0 { "" } else { ", which " };
        words += &step.words(at.replace(&step.to));
    }
    let modes = graph.modes(to);
    Path {
        from: graph.place(from).clone(),
        to: graph.place(to).clone(),
        effect,
        runtime_mode: modes.map(|modes| modes.runtime),
        interaction_mode: modes.map(|modes| modes.interaction),
        allowed_commands: graph.commands(to),
        length,
        steps,
        words,
    }
}

/// From the seed of a forward search to `node`.
pub(super) fn hops_to(tree: &Tree, node: Node) -> Vec<Hop> {
    let mut hops: Vec<_> = tree.trail(node).map(|(to, edge, _)| (edge, Way::Forward, to)).collect();
    hops.reverse();
    hops
}

/// From `node` to a seed of a backward search.
fn hops_from(tree: &Tree, node: Node) -> Vec<Hop> {
    tree.trail(node).map(|(_, edge, to)| (edge, Way::Forward, to)).collect()
}

fn works(edge: &Edge) -> bool {
    effect(edge.flow) == Some(Effect::Work)
}

/// What one step lets its start do to its end.
pub(super) fn effect(flow: Flow) -> Option<Effect> {
    match flow {
        Flow::Start | Flow::Send | Flow::Reply | Flow::Assumed => Some(Effect::Work),
        Flow::Result | Flow::Question => Some(Effect::Result),
        Flow::Read | Flow::Wait => Some(Effect::Text),
        Flow::HeldReply => Some(Effect::Release),
        Flow::Cancel => None,
    }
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
fn sorted(mut paths: Vec<Path>, far: fn(&Path) -> &Place) -> Vec<Path> {
    paths.sort_by_cached_key(|path| {
        let breadth = Reverse((path.runtime_mode, path.interaction_mode));
        (path.effect, far(path).area(), breadth, path.length, far(path).clone(), path.words.clone())
    });
    let outcome = |path: &Path| (path.effect, path.runtime_mode, path.interaction_mode, path.allowed_commands);
    paths.dedup_by(|a, b| a.words == b.words && outcome(a) == outcome(b));
    paths
}

/// Everything that the thread can do itself.
pub(super) fn direct(graph: &Graph, start: Node) -> Vec<Step> {
    let mut steps = Vec::new();
    for (end, way) in [Some(End::One(start)), graph.class(start)].into_iter().flatten().flat_map(both_ways) {
        // A reader and a waiter stand at the end of their edges.
        let its_own = |edge: &&Edge| matches!(edge.flow, Flow::Read | Flow::Wait) == (way == Way::Backward);
        for edge in graph.at(end, way).filter(its_own) {
            let others = graph.members(if way == Way::Forward { &edge.to } else { &edge.from });
            steps.extend(others.iter().filter(|&&it| it != start).map(|&other| step(graph, &(*edge, way, other))));
        }
    }
    steps.sort();
    steps.dedup();
    steps
}

fn both_ways(end: End) -> [(End, Way); 2] {
    [(end, Way::Forward), (end, Way::Backward)]
}

/// A project abroad that is only read is no more within reach than the rest of its environment.
fn is_in_reach(graph: &Graph, node: Node) -> bool {
    graph.modes(node).is_some() || graph.place(node).project_id.is_none()
}

pub(super) fn influences(graph: &Graph, start: Node) -> Vec<Path> {
    let mut paths = Vec::new();
    spread(graph, &[start], Way::Forward, |node, effect, tree| {
        if is_in_reach(graph, node) {
            paths.push(path(graph, start, effect, hops_to(tree, node)));
        }
    });
    sorted(paths, |path| &path.to)
}

pub(super) fn reads(graph: &Graph, start: Node) -> Vec<Path> {
    let (readers, mut seen) = (graph.search(&[start], Way::Forward, works), Seen::default());
    let (mut paths, mut listed) = (Vec::new(), HashSet::from([start]));
    for &reader in &readers.order {
        for (edge, read) in graph.neighbours(reader, Way::Backward, is_read, &mut seen) {
            if listed.insert(read) {
                let hops = hops_to(&readers, reader).into_iter().chain([(edge, Way::Backward, read)]).collect();
                paths.push(path(graph, start, Effect::Read, hops));
            }
        }
    }
    sorted(paths, |path| &path.to)
}

/// Whether the way on from `node` is only through any thread of its environment, whose own path says the same.
fn is_implied(graph: &Graph, tree: &Tree, node: Node) -> bool {
    let first = tree.trail(node).next();
    first.is_some_and(|(_, edge, next)| edge.flow == Flow::Assumed && graph.place(next).project_id.is_none())
}

/// From each node outside, a path to the broadest of `inside` that it reaches. Where neither of two is the broader, as
/// `auto` with `plan` and `approval-required` with `default`, both are given.
pub(super) fn influenced_by(graph: &Graph, inside: &[Node]) -> Vec<Path> {
    let mut by_breadth = BTreeMap::<_, Vec<_>>::new();
    for (&node, modes) in inside.iter().filter_map(|node| Some((node, graph.modes(*node)?))) {
        by_breadth.entry((modes.runtime, modes.interaction, graph.commands(node))).or_default().push(node);
    }
    let inside: HashSet<_> = inside.iter().collect();
    let (mut paths, mut given) = (Vec::new(), HashMap::<Node, Vec<(Effect, Modes, usize)>>::new());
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
                paths.push(path(graph, node, effect, hops_from(tree, node)));
            }
        });
    }
    sorted(paths, |path| &path.from)
}

pub(super) fn read_by(graph: &Graph, inside: &[Node]) -> Vec<Path> {
    let (mut seen, mut readings) = (Seen::default(), BTreeMap::new());
    for &read in inside {
        for (edge, reader) in graph.neighbours(read, Way::Forward, is_read, &mut seen) {
            readings.entry(reader).or_insert((edge, Way::Backward, read));
        }
    }
    let tree = graph.search(&Vec::from_iter(readings.keys().copied()), Way::Backward, works);
    let inside: HashSet<_> = inside.iter().collect();
    let paths =
        tree.order.iter().filter(|&node| !inside.contains(node) && !is_implied(graph, &tree, *node)).map(|&node| {
            let mut hops = hops_from(&tree, node);
            hops.extend(readings.get(&hops.last().map_or(node, |&(_, _, reader)| reader)));
            path(graph, node, Effect::Read, hops)
        });
    sorted(paths.collect(), |path| &path.from)
}

/// Where the words of `inside` can get to with no release, but for the readers of `read_by`.
pub(super) fn spreads_to(graph: &Graph, inside: &[Node], read_by: &[Path]) -> Vec<Path> {
    let readers: HashSet<_> = read_by.iter().map(|path| &path.from).collect();
    let tree = graph.search(inside, Way::Forward, works_or(&[Effect::Text]));
    let found = tree.order[inside.len()..]
        .iter()
        .filter(|&&node| is_in_reach(graph, node) && !readers.contains(graph.place(node)));
    let paths = found.map(|&node| {
        let seed = tree.trail(node).last().map_or(node, |(_, _, seed)| seed);
        path(graph, seed, Effect::Text, hops_to(&tree, node))
    });
    sorted(paths.collect(), |path| &path.to)
}

/// Those of `after` whose ends and effect none of `before` has.
pub(super) fn added(before: &[Path], mut after: Vec<Path>) -> Vec<Path> {
    let key = |path: &Path| (path.from.clone(), path.to.clone(), path.effect, path.runtime_mode, path.interaction_mode);
    let known: HashSet<_> = before.iter().map(key).collect();
    after.retain(|path| !known.contains(&key(path)));
    after
}
