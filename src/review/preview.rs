//! What a new grant, or a finding's fix, would change. Each compares two reviews of one snapshot, and stores nothing.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    finding_kind::{Change, Finding, FindingKind, Fix},
    findings,
    graph::{Graph, Node, Way},
    load::Snapshot,
    names::Names,
    outcome::Outcome,
    paths::{Effect, Extent, Path},
    searches::{self, List},
    summary::Summary,
    ways::{self, Pair, WayIn},
    world::World,
};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result,
        grants::{self, NewGrant},
    },
    model::{GrantId, period::Period},
};

/// What a grant would add, if it were minted now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantPreview)]
pub(crate) struct Preview {
    /// It has no id.
    pub grant: Summary,
    /// What calls under it would get.
    pub outcome: Outcome,
    /// Those that the grant would have. They come with no fix, since there is nothing to change yet.
    pub findings: Vec<Finding>,
    /// The paths of the holder's reach that are new.
    pub influences: Vec<Path>,
    pub reads: Vec<Path>,
    /// The new paths that lead to the holder.
    pub influenced_by: Vec<Path>,
    /// The threads that can put the holder to work already, and so gain all that it does.
    pub shared_with: Vec<Path>,
    #[serde(skip)]
    pub names: Names,
}

/// What a fix would change, if it were run now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct FixPreview {
    #[serde(flatten)]
    pub fix: Fix,
    /// The steps from and to the grant's holder that nothing would allow any more.
    pub ends: Vec<WayIn>,
    pub resolves: Vec<Finding>,
    pub raises: Vec<Finding>,
    #[serde(skip)]
    pub names: Names,
}

pub(super) fn grant(tx: ReadTx, new: &NewGrant, extent: Extent) -> Result<Preview> {
    let ((holder, terms), snapshot) = (new.terms(tx)?, Snapshot::load(tx)?);
    let outcome = Outcome::of_new(tx, &holder, &terms)?;
    let (before, world) = (World::of(tx, snapshot.clone())?, World::of(tx, snapshot.with_grant(tx, holder, &terms)?)?);
    let (start, grant) = (world.node(&new.source_thread_id)?, world.grants.len() - 1);
    let old = || List::new(&before.graph, extent);
    let without = |known: &[Path]| List::new(&world.graph, extent).without(known);
    let mut shared_with = searches::influenced_by(old(), &[start]);
    let influenced_by = searches::influenced_by(without(&shared_with), &[start]);
    shared_with.retain(|path| path.effect == Effect::Work);
    Ok(Preview {
        names: Names::of(tx, &world)?,
        findings: findings::of_supposed(tx, &world, grant),
        grant: world.grants[grant].summary.clone(),
        outcome,
        influences: searches::influences(without(&searches::influences(old(), start)), start),
        reads: searches::reads(without(&searches::reads(old(), start)), start),
        influenced_by,
        shared_with,
    })
}

/// The fix of the grant's finding of this kind or, with none, the one that narrows the grant to its use.
pub(super) fn fix(tx: ReadTx, id: &GrantId, kind: Option<FindingKind>, unused_for: Period) -> Result<FixPreview> {
    grants::find(tx, id)?;
    let missing = |what: &str| {
        Refusal::new(Code::NotFound, format!("the grant {id} {what}; `hallpass review` shows what holds now"))
    };
    let snapshot = Snapshot::load(tx)?;
    let position =
        snapshot.grants.iter().position(|it| it.id.as_ref() == Some(id)).ok_or_else(|| missing("has ended"))?;
    let mut before = World::of(tx, snapshot.clone())?;
    let found = findings::all(tx, &mut before, unused_for)?;
    let fix = match kind {
        Some(kind) => {
            let finding = found.iter().find(|it| it.kind == kind && it.grant_id.as_ref() == Some(id));
            finding.and_then(|it| it.fix.clone()).ok_or_else(|| missing(&format!("has no {kind} finding")))?
        }
        None => before.grants[position]
            .summary
            .narrow_to_use
            .clone()
            .ok_or_else(|| missing("has used all that it allows"))?,
    };
    let terms = if let Some(Change::Narrow(_, terms)) = &fix.change { Some(terms) } else { None };
    let mut after = World::of(tx, snapshot.with_terms(tx, position, terms)?)?;
    let left = findings::all(tx, &mut after, unused_for)?;
    Ok(FixPreview {
        ends: ended(&before.graph, before.grants[position].node, &after.graph),
        resolves: only_in(&found, &left),
        raises: only_in(&left, &found),
        names: Names::of(tx, &before)?,
        fix,
    })
}

fn ended(before: &Graph, holder: Node, after: &Graph) -> Vec<WayIn> {
    fn steps<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = Pair<'a>> {
        let spans = ways::spans_at(graph, node, Way::Forward).chain(ways::spans_at(graph, node, Way::Backward));
        ways::pairs(spans, Extent::All)
    }
    // Only threads have the same node in both graphs.
    let name = |graph: &Graph, node: Node| (graph.place(node).clone(), graph.modes(node));
    let key = |graph: &Graph, step: &Pair| (name(graph, step.from), step.edge.flow, name(graph, step.to));
    let holder_after = after.find(before.place(holder));
    let kept: HashSet<_> = holder_after.iter().flat_map(|it| steps(after, it)).map(|step| key(after, &step)).collect();
    ways::grouped(before, steps(before, &holder).filter(|step| !kept.contains(&key(before, step))))
}

/// Those of `these` that `others` does not have. A finding about a grant or a thread stays the same one if its words change.
fn only_in(these: &[Finding], others: &[Finding]) -> Vec<Finding> {
    fn key(it: &Finding) -> (FindingKind, &str) {
        let about = it.grant_id.as_ref().map(GrantId::as_str).or(it.thread_id.as_ref().map(|id| id.as_str()));
        (it.kind, about.unwrap_or(&it.reason))
    }
    let known: HashSet<_> = others.iter().map(key).collect();
    these.iter().filter(|it| !known.contains(&key(it))).cloned().collect()
}
