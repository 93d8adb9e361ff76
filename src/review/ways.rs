//! Every single step into a thread or a project, with or without hallpass, and the most that it can do there unasked.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    boundaries,
    graph::{Edge, Flow, Graph, Ground, Node, Place, Way},
    paths::{self, Effect, Extent, Step, StepBasis, Via, is_zero},
    text::listed,
    world::World,
};
use crate::{
    kernel::{ReadTx, Result, context::projects},
    model::{GrantId, Host, InteractionMode, ProjectId, RuntimeMode, string_enum, text},
    sandbox::{Overlap, Through},
    service::{hosts::agent_trust, requests::allowed_commands},
};

const MAX_PAIRS: usize = 2000;

/// How one thread, or a linked environment, gets to another on one basis.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WayIn {
    pub from: Place,
    pub to: Place,
    /// In a long list, how many more threads with the same project and modes each end stands for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub from_alike: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub to_alike: usize,
    pub via: Vec<Via>,
    pub basis: StepBasis,
    pub grant_id: Option<GrantId>,
    /// The most that any of them does. Null if it can only cancel.
    pub effect: Option<Effect>,
    pub words: String,
}

string_enum! {
    pub(crate) enum BypassKind {
        SharedFolder = "shared-folder",
        UnconfinedAgent = "unconfined-agent",
    }
}

/// A way in that needs no call to hallpass, so that no grant or limit closes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Bypass {
    pub kind: BypassKind,
    pub from: Place,
    pub words: String,
}

/// The most that work can do once it has started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Unasked {
    /// Of a project, its broadest thread.
    pub thread: Place,
    pub runtime_mode: RuntimeMode,
    pub interaction_mode: InteractionMode,
    /// Those that you allowed for good, if its modes would have it ask.
    pub allowed_commands: Vec<String>,
    pub words: String,
}

fn noun(flow: Flow) -> &'static str {
    match flow {
        Flow::Start => "starting it",
        Flow::Send => "message",
        Flow::Reply => "reply",
        Flow::Result => "result",
        Flow::Question => "question",
        Flow::HeldReply => "a reply that is held",
        Flow::Read => "being read",
        Flow::Wait => "being waited on",
        Flow::Assumed => "ways that cannot be seen",
        Flow::Cancel => "cancelling its own runs",
    }
}

/// An edge, between some of the threads at its ends.
pub(super) struct Span<'a> {
    edge: &'a Edge,
    from: &'a [Node],
    to: &'a [Node],
}

/// An edge between two threads, each of which may stand for others of its class.
pub(super) struct Pair<'a> {
    pub edge: &'a Edge,
    pub from: Node,
    pub to: Node,
    from_alike: usize,
    to_alike: usize,
}

/// Each edge that starts at `node`, or going backward finishes there.
pub(super) fn spans_at<'a>(graph: &'a Graph, node: &'a Node, way: Way) -> impl Iterator<Item = Span<'a>> {
    let own = std::slice::from_ref(node);
    graph.around(*node, way).map(move |edge| match way {
        Way::Forward => Span { edge, from: own, to: graph.members(&edge.to) },
        Way::Backward => Span { edge, from: graph.members(&edge.from), to: own },
    })
}

/// Grants times threads can be very many. A bounded list of more than `MAX_PAIRS` has one thread of each class that a
/// grant leads to or from.
pub(super) fn pairs<'a>(spans: impl Iterator<Item = Span<'a>>, extent: Extent) -> impl Iterator<Item = Pair<'a>> {
    let spans = Vec::from_iter(spans);
    let count: usize = spans.iter().map(|span| span.from.len() * span.to.len()).sum();
    let is_long = extent == Extent::Bounded && count > MAX_PAIRS;
    spans.into_iter().flat_map(move |Span { edge, from, to }| {
        let is_grouped = is_long && matches!(edge.ground, Ground::Grant(_));
        let [(from, from_alike), (to, to_alike)] =
            [from, to].map(|nodes| if is_grouped { (&nodes[..1], nodes.len() - 1) } else { (nodes, 0) });
        let all =
            from.iter().flat_map(move |&from| to.iter().map(move |&to| Pair { edge, from, to, from_alike, to_alike }));
        all.filter(|pair| pair.from != pair.to)
    })
}

/// Everything that the thread can do itself.
pub(super) fn direct(graph: &Graph, start: Node, extent: Extent) -> Vec<Step> {
    // A reader and a waiter stand at the end of their edges.
    let is_reading = |edge: &Edge| matches!(edge.flow, Flow::Read | Flow::Wait);
    let sending = spans_at(graph, &start, Way::Forward).filter(|span| !is_reading(span.edge));
    let reading = spans_at(graph, &start, Way::Backward).filter(|span| is_reading(span.edge));
    let step = |pair: Pair| {
        let (way, far) = if is_reading(pair.edge) { (Way::Backward, pair.from) } else { (Way::Forward, pair.to) };
        Step { to_alike: pair.from_alike + pair.to_alike, ..paths::step(graph, &(*pair.edge, way, far)) }
    };
    let mut steps = Vec::from_iter(pairs(sending.chain(reading), extent).map(step));
    steps.sort();
    steps.dedup();
    steps
}

/// The strongest first, and among equals those from other projects.
pub(super) fn grouped<'a>(graph: &Graph, pairs: impl Iterator<Item = Pair<'a>>) -> Vec<WayIn> {
    let mut groups = BTreeMap::<_, BTreeMap<Flow, _>>::new();
    for Pair { edge, from, to, from_alike, to_alike } in pairs {
        let group = groups.entry((graph.place(from), graph.place(to), edge.ground, from_alike, to_alike)).or_default();
        group.insert(edge.flow, (*edge, Way::Forward, to));
    }
    let ways = groups.into_iter().map(|((from, _, _, from_alike, to_alike), edges)| {
        let steps = Vec::from_iter(edges.values().map(|hop| paths::step(graph, hop)));
        let (from, first) = (from.clone(), &steps[0]);
        let link = if from.environment_id.is_some() { "over a link, " } else { "" };
        let by = listed(edges.keys().copied().map(noun));
        let [others_from, others_to] =
            [from_alike, to_alike].map(|it| if it == 0 { String::new() } else { format!(" (and {it} more like it)") });
        WayIn {
            words: format!(
                "{from}{others_from} reaches {}{others_to} by {by} ({link}{})",
                first.to,
                first.basis_words()
            ),
            from_alike,
            to_alike,
            to: first.to.clone(),
            via: steps.iter().map(|step| step.via).collect(),
            basis: first.basis,
            grant_id: first.grant_id.clone(),
            effect: edges.keys().copied().filter_map(paths::effect).min(),
            from,
        }
    });
    let mut ways = Vec::from_iter(ways);
    ways.sort_by_key(|way| (way.effect.is_none(), way.effect, way.basis == StepBasis::OwnProject));
    ways
}

/// Every step from outside into one thread, or into all those of a project.
pub(super) fn into(graph: &Graph, inside: &[Node], extent: Extent) -> Vec<WayIn> {
    if let [node] = inside {
        return grouped(graph, pairs(spans_at(graph, node, Way::Backward), extent));
    }
    let own: BTreeSet<_> = inside.iter().collect();
    let entering =
        graph.edges().iter().filter(|it| own.contains(&graph.first(it.to)) && !own.contains(&graph.first(it.from)));
    let spans = entering.map(|edge| Span { edge, from: graph.members(&edge.from), to: graph.members(&edge.to) });
    grouped(graph, pairs(spans, extent))
}

/// `inside` are threads of `project`.
pub(super) fn bypasses(tx: ReadTx, world: &World, project: &ProjectId, inside: &[Node]) -> Result<Vec<Bypass>> {
    let (mut found, mut unconfined) = (Vec::new(), BTreeSet::new());
    let inside: BTreeSet<&Node> = inside.iter().collect();
    let outside = |node: &Node| !inside.contains(node) && world.threads.get(*node).is_none_or(|it| !it.archived);
    for node in world.classes.keys().flat_map(|id| world.members(id)).filter(outside) {
        if is_unconfined(tx, world, node)? && unconfined.insert(world.graph.place(node)) {
            let from = world.graph.place(node).clone();
            let words = format!(
                "The agent of {from} is not confined, so it can do all that you can, for whoever puts it to work."
            );
            found.push(Bypass { kind: BypassKind::UnconfinedAgent, from, words });
        }
    }
    let mut folders = BTreeMap::new();
    if projects::find(tx, project)?.path.is_some() && world.members(project).any(|node| outside(&node)) {
        folders.insert(project.clone(), "work in the same folder".to_owned());
    }
    for Overlap { project: entering, other, through } in boundaries::overlaps(tx)? {
        let from = match &through {
            _ if entering == *project => other,
            // Reading the project's files puts nothing in them.
            Through::Path { writable: false, .. } => continue,
            _ if other == *project => entering,
            _ => continue,
        };
        folders.entry(from).or_insert(match through {
            Through::Repository(_) => "share a git repository with it".into(),
            Through::Nesting => "work in a folder that nests with its own".into(),
            Through::Path { path, .. } => format!("share {} with it", text::one_line(&path.to_string_lossy())),
        });
    }
    found.extend(folders.into_iter().map(|(from, how)| Bypass {
        kind: BypassKind::SharedFolder,
        words: format!("The agents of {from} {how}, so it may read or run what they write."),
        from: Place::project(&from),
    }));
    Ok(found)
}

fn is_unconfined(tx: ReadTx, world: &World, node: Node) -> Result<bool> {
    match (world.threads.get(node), &world.graph.place(node).project_id) {
        (Some(thread), _) if thread.host == Host::External && thread.credential.is_none() => Ok(false),
        (Some(thread), _) => Ok(agent_trust::unconfined_reason(tx, thread)?.is_some()),
        (None, Some(project)) => Ok(!projects::is_confined(tx, project)?),
        (None, None) => Ok(false),
    }
}

/// For the broadest of `inside` that takes messages, if any does.
pub(super) fn unasked(tx: ReadTx, world: &World, inside: &[Node]) -> Result<Option<Unasked>> {
    let graph = &world.graph;
    let open = inside.iter().filter(|&&node| world.threads.get(node).is_none_or(|thread| !thread.archived));
    let broadest = open.filter_map(|&node| Some((node, graph.modes(node)?))).max_by_key(|&(node, modes)| {
        (modes.interaction, modes.runtime >= RuntimeMode::Auto, graph.commands(node), modes.runtime)
    });
    let Some((node, modes)) = broadest else { return Ok(None) };
    let thread = graph.place(node).clone();
    let project = thread.project_id.as_ref().filter(|_| graph.commands(node) > 0);
    let allowed_commands = project.map(|id| allowed_commands::in_project(tx, id)).transpose()?.unwrap_or_default();
    let deeds = match (modes.interaction, modes.runtime) {
        (InteractionMode::Plan, _) => "read and plan",
        (_, RuntimeMode::ApprovalRequired) => "read",
        (_, RuntimeMode::AutoAcceptEdits) => "read, and edit its project's files",
        (_, RuntimeMode::Auto | RuntimeMode::FullAccess) => "read, edit files and run any command",
    };
    let mut words = format!("Unasked, {thread} can {deeds} ({} and {}).", modes.runtime, modes.interaction);
    if !allowed_commands.is_empty() {
        words += " It can also run the commands that you allowed for good.";
    }
    if is_unconfined(tx, world, node)? {
        words += " It is not confined, so that goes for all that you can reach.";
    }
    if world.threads.get(node).map(|it| agent_trust::of(tx, it)).transpose()?.is_some_and(|it| !it.modes_verified) {
        words += " hallpass cannot verify that it keeps to its modes.";
    }
    Ok(Some(Unasked {
        thread,
        runtime_mode: modes.runtime,
        interaction_mode: modes.interaction,
        allowed_commands,
        words,
    }))
}
