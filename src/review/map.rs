//! Collapses the edges between threads into one arrow for each pair of projects.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    graph::{Area, End, Flow, Graph, Ground, Place},
    paths::Path,
    world::World,
};
use crate::model::{GrantId, RuntimeMode};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Arrow {
    /// Where the holder or the reader is.
    pub from: Place,
    pub to: Place,
    /// The broadest mode in which a message can start work there. Null if none can.
    pub runtime_mode: Option<RuntimeMode>,
    /// How many commands that you allowed for good such a message can run.
    pub allowed_commands: usize,
    /// Whether a new thread can be started there.
    pub starts: bool,
    /// Whether a thread there can be read or waited on.
    pub reads: bool,
    /// Whether a reply from there can start work without a release.
    pub replies: bool,
    /// The broadest mode in which a reply, a result or a question from there can start work in `from`, if that is here.
    pub back_runtime_mode: Option<RuntimeMode>,
    /// How many commands that you allowed for good such work can run.
    pub back_allowed_commands: usize,
    pub grant_ids: BTreeSet<GrantId>,
}

/// Raises `mode` and `commands` to what work at `end` can do.
fn raise(graph: &Graph, end: End, mode: &mut Option<RuntimeMode>, commands: &mut usize) {
    let node = graph.first(end);
    *mode = graph.modes(node).map(|modes| modes.runtime).max(*mode);
    *commands = graph.commands(node).max(*commands);
}

pub(super) fn arrows(World { graph, grants, .. }: &World) -> Vec<Arrow> {
    let mut arrows = HashMap::<(Area, Area), Arrow>::new();
    // A grant has its arrow even if it reaches none of today's threads, since it covers those that are made later.
    for grant in grants {
        for &to in &grant.areas {
            arrows
                .entry((graph.area(End::One(grant.node)), to))
                .or_default()
                .grant_ids
                .extend(grant.summary.id.clone());
        }
    }
    for edge in graph.edges().iter().filter(|edge| matches!(edge.ground, Ground::Grant(_) | Ground::Attachment)) {
        let outward = matches!(edge.flow, Flow::Start | Flow::Send | Flow::Cancel);
        let (holder, target) = if outward { (edge.from, edge.to) } else { (edge.to, edge.from) };
        let own = [graph.area(target)];
        let targets = match edge.ground {
            // A reply from abroad comes from no one project, so it marks each that the grant names.
            Ground::Grant(grant) if graph.area_place(own[0]).project_id.is_none() => &grants[grant].areas[..],
            _ => &own,
        };
        for &to in targets {
            let arrow = arrows.entry((graph.area(holder), to)).or_default();
            arrow.starts |= edge.flow == Flow::Start;
            arrow.replies |= edge.flow == Flow::Reply;
            match edge.flow {
                Flow::Start | Flow::Send => raise(graph, target, &mut arrow.runtime_mode, &mut arrow.allowed_commands),
                Flow::Reply | Flow::Result | Flow::Question => {
                    raise(graph, holder, &mut arrow.back_runtime_mode, &mut arrow.back_allowed_commands);
                }
                Flow::Read | Flow::Wait => arrow.reads = true,
                Flow::HeldReply | Flow::Assumed | Flow::Cancel => {}
            }
        }
    }
    let mut arrows = Vec::from_iter(arrows);
    arrows.sort_unstable_by_key(|&((from, to), _)| (graph.area_place(from), graph.area_place(to)));
    let place = |area| graph.area_place(area).clone();
    arrows.into_iter().map(|((from, to), arrow)| Arrow { from: place(from), to: place(to), ..arrow }).collect()
}

/// Every arrow between the projects that `paths` touch, on a shortest path or not.
pub(super) fn among<'a>(world: &World, paths: impl IntoIterator<Item = &'a Path>) -> Vec<Arrow> {
    let places = paths.into_iter().flat_map(|path| path.steps.iter().map(|step| &step.to).chain([&path.from]));
    let areas: HashSet<_> = places.map(Place::area).collect();
    let is_touched = |place: &Place| {
        areas.contains(place)
            || place.environment_id.as_ref().is_some_and(|id| areas.contains(&Place::abroad(id, None)))
    };
    arrows(world).into_iter().filter(|arrow| is_touched(&arrow.from) && is_touched(&arrow.to)).collect()
}
