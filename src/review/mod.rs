//! What the live grants add up to: findings, paths of influence, and the reason for one verdict.
//!
//! No rule is restated here. Every edge is an answer of the access check, on one snapshot of the store.

mod access;
mod agents;
mod boundaries;
mod chains;
mod edges;
mod explain;
mod finding_kind;
mod findings;
mod fixes;
mod graph;
mod limited;
mod load;
mod map;
mod names;
mod network;
mod open_work;
mod outcome;
mod paths;
mod preview;
mod searches;
mod summary;
mod text;
mod ways;
mod words;
mod world;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use self::{
    graph::{End, Ground, Way},
    load::Snapshot,
    searches::List,
    ways::{Bypass, Unasked, WayIn},
    world::World,
};
use crate::{
    kernel::{
        ReadTx, Refusal, Result, Service,
        context::{projects, threads},
        grants::NewGrant,
    },
    model::{EnvironmentId, GrantId, Modes, ProjectId, ThreadId, Timestamp, period::Period},
};

pub(crate) use self::{
    access::Access,
    explain::{Explanation, Query, Verb},
    finding_kind::{Change, Finding, FindingKind, Fix, Severity},
    graph::Place,
    map::Arrow,
    names::Names,
    network::NetworkReach,
    outcome::{Attached, OtherGrant, Outcome, Plan, Proposal, ProposalKind},
    paths::{Effect, Extent, Path, Step, Via},
    preview::{FixPreview, Preview},
    summary::Summary,
    words::{Named, Piece, Words, is_generated, is_uuid},
};

/// A grant that has gone this long without a call is a finding, unless the reviewer gives another length.
const UNUSED_FOR: Period = Period::days(30);

/// One analysis at a time, so that however many are asked for, they take one core and leave the rest to calls.
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Review)]
pub(crate) struct Report {
    pub at: Timestamp,
    /// Whether the user has paused calls across projects. The review shows what holds once they resume.
    pub paused: bool,
    /// Every live grant, oldest first.
    pub grants: Vec<Summary>,
    /// Most severe first, and within a kind the broadest mode first.
    pub findings: Vec<Finding>,
    /// What the threads of one project can do in another, in one step.
    pub arrows: Vec<Arrow>,
    /// Those that are not archived.
    pub threads: Vec<ReviewedThread>,
    pub network: NetworkReach,
    /// What else confined agents can reach with no grant.
    pub sandbox_leaves_open: Vec<String>,
    #[serde(skip)]
    pub names: Names,
}

/// What decides a thread's reach, besides the grants.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReviewedThread {
    pub thread: Place,
    #[serde(flatten)]
    pub modes: Modes,
    /// The threads of other projects that you attached for it to read.
    pub attached: Vec<Place>,
    /// Given if a thread of this environment started it.
    pub started_by_thread_id: Option<ThreadId>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reach {
    pub thread: Place,
    pub paused: bool,
    /// Its live grants. They also cover threads that are made later, which no path can name.
    pub grants: Vec<Summary>,
    /// Each thing that it can do itself, to each thread.
    pub direct: Vec<Step>,
    /// A shortest path to each thread that its words can reach.
    pub influences: Vec<Path>,
    /// A shortest path to each thread that it can read, or have read by a thread that it can put to work.
    pub reads: Vec<Path>,
    #[serde(skip)]
    pub arrows: Vec<Arrow>,
    #[serde(skip)]
    pub names: Names,
}

/// What can reach a project, or one thread of it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Who {
    pub project_id: ProjectId,
    /// Null for a whole project.
    pub thread_id: Option<ThreadId>,
    pub paused: bool,
    /// Null if nothing there takes messages.
    pub unasked: Option<Unasked>,
    /// The live grants that name the project. They also cover threads that are made later, which no path can name.
    pub grants: Vec<Summary>,
    /// Every single step in from outside.
    pub ways_in: Vec<WayIn>,
    pub bypasses: Vec<Bypass>,
    /// From each thread outside, a shortest path to the broadest thread inside that its words can reach.
    pub influenced_by: Vec<Path>,
    /// From each thread outside that can read it, or have it read, a shortest path.
    pub read_by: Vec<Path>,
    /// A shortest path to each other thread that its words can get to, as by a read of one of its readers.
    pub spreads_to: Vec<Path>,
    #[serde(skip)]
    pub arrows: Vec<Arrow>,
    #[serde(skip)]
    pub names: Names,
}

fn who(tx: ReadTx, project: ProjectId, thread: Option<ThreadId>, extent: Extent) -> Result<Who> {
    let world = World::of(tx, Snapshot::load(tx)?)?;
    let inside = match &thread {
        Some(thread) => vec![world.node(thread)?],
        None => world.members(&project).collect(),
    };
    let list = || List::new(&world.graph, extent);
    let (influenced_by, read_by) = (searches::influenced_by(list(), &inside), searches::read_by(list(), &inside));
    Ok(Who {
        names: Names::of(tx, &world)?,
        paused: tx.db.is_paused()?,
        unasked: ways::unasked(tx, &world, &inside)?,
        grants: world.summaries(|it| it.environment_id.is_none() && it.terms.target_project_ids.contains(&project)),
        ways_in: ways::into(&world.graph, &inside, extent),
        bypasses: ways::bypasses(tx, &world, &project, &inside)?,
        spreads_to: searches::spreads_to(list(), &inside, &read_by),
        arrows: map::among(&world, influenced_by.iter().chain(&read_by)),
        influenced_by,
        read_by,
        project_id: project,
        thread_id: thread,
    })
}

fn reviewed_threads(World { threads, graph, .. }: &World, environment: &EnvironmentId) -> Vec<ReviewedThread> {
    let open = threads.iter().enumerate().filter(|(_, thread)| !thread.archived);
    let reviewed = open.map(|(node, thread)| {
        let attachments = graph.at(End::One(node), Way::Backward).filter(|edge| edge.ground == Ground::Attachment);
        let attached = attachments.map(|edge| graph.place(graph.first(edge.from)).clone()).collect();
        let starter = thread.started.as_ref().map(|started| &started.by);
        let started_by_thread_id = starter.filter(|by| by.environment == *environment).map(|by| by.thread.clone());
        ReviewedThread {
            thread: graph.place(node).clone(),
            modes: thread.modes.as_target(),
            attached,
            started_by_thread_id,
        }
    });
    reviewed.collect()
}

impl Service {
    pub async fn review(self: &Arc<Self>, unused_for: Option<Period>) -> Result<Report> {
        self.analyse(move |tx| {
            let mut world = World::of(tx, Snapshot::load(tx)?)?;
            Ok(Report {
                names: Names::of(tx, &world)?,
                at: tx.now(),
                paused: tx.db.is_paused()?,
                findings: findings::all(tx, &mut world, unused_for.unwrap_or(UNUSED_FOR))?,
                arrows: map::arrows(&world),
                threads: reviewed_threads(&world, &tx.context.environment),
                network: NetworkReach::of(tx)?,
                sandbox_leaves_open: boundaries::left_open(tx)?,
                grants: world.grants.into_iter().map(|grant| grant.summary).collect(),
            })
        })
        .await
    }

    pub async fn reach(self: &Arc<Self>, thread: ThreadId, extent: Extent) -> Result<Reach> {
        self.analyse(move |tx| {
            threads::find(tx, &thread)?;
            let world = World::of(tx, Snapshot::load(tx)?)?;
            let (graph, start) = (&world.graph, world.node(&thread)?);
            let list = || List::new(graph, extent);
            let (influences, reads) = (searches::influences(list(), start), searches::reads(list(), start));
            Ok(Reach {
                names: Names::of(tx, &world)?,
                thread: graph.place(start).clone(),
                paused: tx.db.is_paused()?,
                grants: world.summaries(|grant| grant.holder.thread_id.as_ref() == Some(&thread)),
                direct: ways::direct(graph, start, extent),
                arrows: map::among(&world, influences.iter().chain(&reads)),
                influences,
                reads,
            })
        })
        .await
    }

    pub async fn who(self: &Arc<Self>, project: ProjectId, extent: Extent) -> Result<Who> {
        self.analyse(move |tx| who(tx, projects::find(tx, &project)?.id, None, extent)).await
    }

    pub async fn who_reaches_thread(self: &Arc<Self>, thread: ThreadId, extent: Extent) -> Result<Who> {
        self.analyse(move |tx| who(tx, threads::find(tx, &thread)?.project, Some(thread), extent)).await
    }

    /// It refuses what minting would refuse.
    pub async fn preview_grant(self: &Arc<Self>, new: NewGrant, extent: Extent) -> Result<Preview> {
        self.analyse(move |tx| preview::grant(tx, &new, extent)).await
    }

    /// It refuses what the change itself would refuse. It reads one holder's grants, and so waits for no review.
    pub fn preview_change(&self, proposal: &Proposal) -> Result<Outcome> {
        self.read(|tx| Outcome::of(tx, &proposal.plan(tx)?))
    }

    /// For the grant's finding of this kind or, with none, for narrowing it to what it has used.
    pub async fn preview_fix(
        self: &Arc<Self>,
        grant: GrantId,
        kind: Option<FindingKind>,
        unused_for: Option<Period>,
    ) -> Result<FixPreview> {
        self.analyse(move |tx| preview::fix(tx, &grant, kind, unused_for.unwrap_or(UNUSED_FOR))).await
    }

    /// Runs `work` on a snapshot, away from the threads that answer calls.
    async fn analyse<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(ReadTx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (service, turn) = (Arc::clone(self), TURN.acquire().await.map_err(|_| Refusal::stopping())?);
        let done = tokio::task::spawn_blocking(move || {
            // Held here, since the work goes on when the one who asked has gone.
            let _turn = turn;
            service.read(work)
        });
        done.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}
