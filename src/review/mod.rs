//! What the live grants add up to: findings, paths of influence, and the reason for one verdict.
//!
//! No rule is restated here. Every edge is an answer of the access check, on one snapshot of the store.

mod agents;
mod boundaries;
mod chains;
mod edges;
mod explain;
mod finding_kind;
mod findings;
mod graph;
mod load;
mod map;
mod names;
mod paths;
mod text;
mod world;

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use self::world::World;
use crate::{
    model::{ProjectId, ThreadId, Timestamp, period::Period},
    service::{
        ReadTx, Refusal, Result, Service,
        context::{keyring, projects, threads},
        grants::NewGrant,
    },
    store::tables::PAUSE,
};

pub(crate) use self::{
    explain::{Explanation, Query, Verb},
    finding_kind::{Finding, Severity},
    graph::Place,
    map::Arrow,
    names::Names,
    paths::{Effect, Path, Step, Via},
    world::Summary,
};

/// A grant that has gone this long without a call is a finding, unless the reviewer gives another length.
const UNUSED_FOR: Period = Period::days(30);

/// One analysis at a time, so that however many are asked for, they take one core and leave the rest to calls.
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Review)]
pub(crate) struct Report {
    pub at: Timestamp,
    /// Whether the user has paused calls across projects. The review shows what holds once they resume.
    pub paused: bool,
    /// Every live grant, oldest first.
    pub grants: Vec<Summary>,
    /// Most severe first.
    pub findings: Vec<Finding>,
    /// What the threads of one project can do in another, in one step.
    pub arrows: Vec<Arrow>,
    /// What confined agents can reach with no grant.
    pub sandbox_leaves_open: Vec<String>,
    #[serde(skip)]
    pub names: Names,
}

#[derive(Debug, Serialize, ToSchema)]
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
    pub names: Names,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Who {
    pub project_id: ProjectId,
    pub paused: bool,
    /// The live grants that name it. They also cover threads that are made later, which no path can name.
    pub grants: Vec<Summary>,
    /// From each thread outside it, a shortest path to the broadest thread inside that its words can reach.
    pub influenced_by: Vec<Path>,
    /// From each thread outside it that can read it, or have it read, a shortest path.
    pub read_by: Vec<Path>,
    /// A shortest path to each other thread that its words can get to, as by a read of one of its readers.
    pub spreads_to: Vec<Path>,
    #[serde(skip)]
    pub names: Names,
}

/// What a grant would add, if it were minted now.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = GrantPreview)]
pub(crate) struct Preview {
    /// It has no id.
    pub grant: Summary,
    /// Those that the grant would have. They come with no command, since there is nothing to mend yet.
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

impl Service {
    pub async fn review(self: &Arc<Self>, unused_for: Option<Period>) -> Result<Report> {
        self.analyse(move |tx| {
            let world = World::load(tx)?;
            Ok(Report {
                names: Names::of(tx, &world)?,
                at: tx.now,
                paused: tx.db.has(&PAUSE, &())?,
                findings: findings::all(tx, &world, unused_for.unwrap_or(UNUSED_FOR))?,
                arrows: map::arrows(&world),
                sandbox_leaves_open: boundaries::left_open(tx)?,
                grants: world.grants.into_iter().map(|grant| grant.summary).collect(),
            })
        })
        .await
    }

    pub async fn reach(self: &Arc<Self>, thread: ThreadId) -> Result<Reach> {
        self.analyse(move |tx| {
            threads::find(tx, &thread)?;
            let world = World::load(tx)?;
            let (graph, start) = (&world.graph, world.node(&thread)?);
            Ok(Reach {
                names: Names::of(tx, &world)?,
                thread: graph.place(start).clone(),
                paused: tx.db.has(&PAUSE, &())?,
                grants: world.summaries(|grant| grant.holder.thread_id.as_ref() == Some(&thread)),
                direct: paths::direct(graph, start),
                influences: paths::influences(graph, start),
                reads: paths::reads(graph, start),
            })
        })
        .await
    }

    pub async fn who(self: &Arc<Self>, project: ProjectId) -> Result<Who> {
        self.analyse(move |tx| {
            projects::find(tx, &project)?;
            let world = World::load(tx)?;
            let inside: Vec<_> = world.members(&project).collect();
            let read_by = paths::read_by(&world.graph, &inside);
            Ok(Who {
                names: Names::of(tx, &world)?,
                paused: tx.db.has(&PAUSE, &())?,
                grants: world
                    .summaries(|it| it.environment_id.is_none() && it.terms.target_project_ids.contains(&project)),
                influenced_by: paths::influenced_by(&world.graph, &inside),
                spreads_to: paths::spreads_to(&world.graph, &inside, &read_by),
                read_by,
                project_id: project,
            })
        })
        .await
    }

    /// It refuses what minting would refuse, and stores nothing.
    pub async fn preview_grant(self: &Arc<Self>, new: NewGrant) -> Result<Preview> {
        self.analyse(move |tx| {
            let (holder, terms) = new.terms(tx)?;
            let mut world = World::load(tx)?;
            let start = world.node(&new.source_thread_id)?;
            let around = |graph: &graph::Graph| {
                [paths::influences(graph, start), paths::reads(graph, start), paths::influenced_by(graph, &[start])]
            };
            let [influenced, read, mut shared_with] = around(&world.graph);
            let grant = world.suppose(tx, holder, terms)?;
            let [influences, reads, influenced_by] = around(&world.graph);
            let influenced_by = paths::added(&shared_with, influenced_by);
            shared_with.retain(|path| path.effect == Effect::Work);
            Ok(Preview {
                names: Names::of(tx, &world)?,
                findings: findings::of_supposed(tx, &world, grant)?,
                grant: world.grants[grant].summary.clone(),
                influences: paths::added(&influenced, influences),
                reads: paths::added(&read, reads),
                influenced_by,
                shared_with,
            })
        })
        .await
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
            service.read(|tx| {
                // Going through every token would push the callers' own out of the shared verifier.
                let verifier = keyring::new_verifier(tx.db)?;
                work(ReadTx { verifier: Some(&verifier), ..tx })
            })
        });
        done.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}
