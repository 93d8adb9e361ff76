//! A snapshot's threads and live grants as the nodes of a graph. `edges` joins them.

use std::collections::{BTreeMap, HashMap};

use super::{
    graph::{Area, End, Flow, Graph, Ground, Node, Place},
    load::{Loaded, Snapshot},
    summary::{self, Summary, Use},
};
use crate::{
    grant::VerifiedGrant,
    kernel::{
        Result,
        grants::{Terms, limits},
        store::tables::Holder,
    },
    model::{EnvironmentId, InteractionMode, Modes, ProjectId, RuntimeMode, Thread, ThreadId},
};

pub(super) struct Live {
    pub summary: Summary,
    pub holder: Holder,
    pub token: VerifiedGrant,
    pub node: Node,
    /// Its projects, in the order of its terms.
    pub areas: Vec<Area>,
    pub tasks_used: u64,
}

/// Threads of one project that neither the access check nor the reviewer can tell apart.
#[derive(Clone, Copy)]
pub(super) struct Class {
    pub end: End,
    pub modes: Modes,
    pub sender_modes: Modes,
    /// It can be read, but takes no messages and makes no calls.
    pub archived: bool,
}

#[derive(Default)]
pub(super) struct World {
    /// By node.
    pub threads: Vec<Thread>,
    pub grants: Vec<Live>,
    pub graph: Graph,
    pub classes: BTreeMap<ProjectId, Vec<Class>>,
    pub nodes: HashMap<ThreadId, Node>,
    commands: HashMap<ProjectId, usize>,
    abroad: HashMap<(Place, Option<Modes>), Node>,
    startable: HashMap<(ProjectId, Modes), End>,
}

impl World {
    pub fn without_edges(Snapshot { threads, grants, commands }: Snapshot) -> Result<Self> {
        let (mut world, mut alike) = (Self { commands, ..Self::default() }, BTreeMap::<_, Vec<_>>::new());
        for thread in &threads {
            let (modes, sender) = (thread.modes.as_target(), thread.modes.own());
            // Only an agent that hallpass runs is answered from that list.
            let commands = if thread.host.agent().is_none() { 0 } else { world.commands_in(&thread.project, modes) };
            let place = Place { thread_id: Some(thread.id.clone()), ..Place::project(&thread.project) };
            let node = world.graph.add_node(place, Some(modes), commands);
            world.nodes.insert(thread.id.clone(), node);
            let kind = [modes, sender].map(|modes| (modes.runtime, modes.interaction));
            alike.entry((&thread.project, thread.archived, kind, commands)).or_default().push(node);
        }
        for ((project, archived, kind, _), members) in alike {
            let [modes, sender_modes] = kind.map(|(runtime, interaction)| Modes::new(runtime, interaction));
            let class = Class { end: world.graph.add_class(members), modes, sender_modes, archived };
            world.classes.entry(project.clone()).or_default().push(class);
        }
        world.threads = threads;
        grants.into_iter().try_for_each(|grant| world.add_grant(grant))?;
        Ok(world)
    }

    /// How many allowed commands count for a thread in `modes`. In `plan` none is run, and from `auto` up any is.
    fn commands_in(&self, project: &ProjectId, modes: Modes) -> usize {
        let asks = modes.interaction != InteractionMode::Plan && modes.runtime < RuntimeMode::Auto;
        self.commands.get(project).copied().filter(|_| asks).unwrap_or(0)
    }

    fn add_grant(&mut self, Loaded { id, holder, token, created_at, usage, tasks_used }: Loaded) -> Result<()> {
        let (node, environment_id) = match &holder {
            Holder::Thread(thread) => (self.node(thread)?, None),
            Holder::Environment(source) => (self.environment(source), None),
            Holder::Remote { thread, environment, .. } => (self.node(thread)?, Some(environment.clone())),
        };
        let (place, terms) = (self.graph.place(node).clone(), Terms::of(token.scope()));
        let area = |id| self.graph.add_area(Place { environment_id: environment_id.clone(), ..Place::project(id) });
        let areas = terms.target_project_ids.iter().map(area).collect();
        self.graph.grant_ids.push(id.clone());
        let summary = Summary {
            words: summary::sentence(&place, environment_id.as_ref(), &terms, tasks_used),
            used: Use::of(&terms, &usage, environment_id.is_some()),
            narrow_to_use: None,
            taken_by_limits: limits::taken(&token),
            last_used_at: usage.last_used_at,
            holder: place,
            id,
            environment_id,
            terms,
            created_at,
        };
        self.grants.push(Live { summary, holder, token, node, areas, tasks_used });
        Ok(())
    }

    /// The node of a thread that a stored row names.
    pub fn node(&self, thread: &ThreadId) -> Result<Node> {
        Ok(self.nodes.get(thread).copied().ok_or(crate::kernel::store::Error::Damaged("threads"))?)
    }

    /// The class of the threads that an agent may start in `project` with `modes`. One node stands for them all.
    pub fn started(&mut self, project: &ProjectId, modes: Modes) -> End {
        let commands = self.commands_in(project, modes);
        *self.startable.entry((project.clone(), modes)).or_insert_with(|| {
            let node =
                self.graph.add_node(Place { new_thread: true, ..Place::project(project) }, Some(modes), commands);
            let class = Class { end: self.graph.add_class(vec![node]), modes, sender_modes: modes, archived: false };
            self.classes.entry(project.clone()).or_default().push(class);
            class.end
        })
    }

    /// The node for any thread of another environment.
    pub fn environment(&mut self, id: &EnvironmentId) -> Node {
        let place = Place::abroad(id, None);
        *self.abroad.entry((place.clone(), None)).or_insert_with(|| self.graph.add_node(place, None, 0))
    }

    /// The node for the threads of a project abroad: those up to `modes` that are sent to, or else those that are read.
    /// What happens over there cannot be seen, so any thread there is taken to reach any other.
    pub fn project_abroad(&mut self, environment: &EnvironmentId, project: &ProjectId, modes: Option<Modes>) -> Node {
        let (whole, place) = (End::One(self.environment(environment)), Place::abroad(environment, Some(project)));
        *self.abroad.entry((place.clone(), modes)).or_insert_with(|| {
            let node = self.graph.add_node(place, modes, 0);
            let (from, to) = if modes.is_some() { (End::One(node), whole) } else { (whole, End::One(node)) };
            self.graph.add_edge(from, to, Flow::Assumed, Ground::Unseen);
            node
        })
    }

    pub fn members(&self, project: &ProjectId) -> impl Iterator<Item = Node> {
        self.classes.get(project).into_iter().flatten().flat_map(|class| self.graph.members(&class.end)).copied()
    }

    pub fn summaries(&self, keep: impl Fn(&Summary) -> bool) -> Vec<Summary> {
        self.grants.iter().map(|grant| &grant.summary).filter(|summary| keep(summary)).cloned().collect()
    }
}
