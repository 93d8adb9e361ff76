//! One snapshot's threads and live grants, with the graph that the access check makes of them.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    graph::{End, Flow, Graph, Ground, Node, Place},
    text::listed,
};
use crate::{
    model::{EnvironmentId, GrantId, Modes, Operation, ProjectId, Thread, ThreadId, Timestamp},
    service::{Result, context::counters::Usage, grants::Terms},
    store::tables::Holder,
};

/// A live grant, as its token has it.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ReviewedGrant)]
pub(crate) struct Summary {
    pub id: Option<GrantId>,
    pub holder: Place,
    /// The environment that the projects are in. Null for this one.
    pub environment_id: Option<EnvironmentId>,
    #[serde(flatten)]
    pub terms: Terms,
    pub created_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
    /// All of the above as a sentence.
    pub words: String,
}

pub(super) struct Live {
    pub summary: Summary,
    pub holder: Holder,
    pub node: Node,
    pub usage: Usage,
}

/// The threads of one project that have the same modes and are alike in being archived.
#[derive(Clone, Copy)]
pub(super) struct Class {
    pub end: End,
    pub modes: Modes,
    /// It can be read, but takes no messages and makes no calls.
    pub archived: bool,
}

pub(super) struct World {
    /// By node.
    pub threads: Vec<Thread>,
    pub grants: Vec<Live>,
    pub graph: Graph,
    pub classes: BTreeMap<ProjectId, Vec<Class>>,
    pub nodes: HashMap<ThreadId, Node>,
    abroad: HashMap<(Place, Option<Modes>), Node>,
    /// Two ids that no thread has, under which a class is put to the access check.
    pub probes: [ThreadId; 2],
}

impl World {
    pub fn of_threads(threads: Vec<Thread>) -> Self {
        let (mut graph, mut nodes, mut alike) = (Graph::default(), HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for Thread { id, project, modes, archived, .. } in &threads {
            let place = Place { environment_id: None, project_id: Some(project.clone()), thread_id: Some(id.clone()) };
            let node = graph.add_node(place, Some(*modes));
            nodes.insert(id.clone(), node);
            alike.entry((project.clone(), *archived, modes.runtime, modes.interaction)).or_default().push(node);
        }
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for ((project, archived, runtime, interaction), members) in alike {
            let class = Class { end: graph.add_class(members), modes: Modes::new(runtime, interaction), archived };
            classes.entry(project).or_default().push(class);
        }
        let probes = [ThreadId::generate(), ThreadId::generate()];
        Self { threads, grants: Vec::new(), graph, classes, nodes, abroad: HashMap::new(), probes }
    }

    pub fn add_grant(
        &mut self,
        id: Option<GrantId>,
        holder: Holder,
        terms: Terms,
        created_at: Timestamp,
        usage: Usage,
    ) -> Result<usize> {
        let (node, environment_id) = match &holder {
            Holder::Thread(thread) => (self.node(thread)?, None),
            Holder::Environment(source) => (self.environment(source), None),
            Holder::Remote { thread, environment, .. } => (self.node(thread)?, Some(environment.clone())),
        };
        let place = self.graph.place(node).clone();
        self.graph.grant_ids.push(id.clone());
        let summary = Summary {
            words: sentence(&place, environment_id.as_ref(), &terms),
            last_used_at: usage.last_used_at,
            holder: place,
            id,
            environment_id,
            terms,
            created_at,
        };
        self.grants.push(Live { summary, holder, node, usage });
        Ok(self.grants.len() - 1)
    }

    /// The node of a thread that a stored row names.
    pub fn node(&self, thread: &ThreadId) -> Result<Node> {
        Ok(self.nodes.get(thread).copied().ok_or(crate::store::Error::Damaged("threads"))?)
    }

    /// The node for any thread of another environment.
    pub fn environment(&mut self, id: &EnvironmentId) -> Node {
        let place = Place::abroad(id, None);
        *self.abroad.entry((place.clone(), None)).or_insert_with(|| self.graph.add_node(place, None))
    }

    /// The node for the threads of a project abroad: those up to `modes` that are sent to, or else those that are read.
    /// What happens over there cannot be seen, so any thread there is taken to reach any other.
    pub fn project_abroad(&mut self, environment: &EnvironmentId, project: &ProjectId, modes: Option<Modes>) -> Node {
        let (whole, place) = (End::One(self.environment(environment)), Place::abroad(environment, Some(project)));
        *self.abroad.entry((place.clone(), modes)).or_insert_with(|| {
            let node = self.graph.add_node(place, modes);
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

fn sentence(holder: &Place, environment: Option<&EnvironmentId>, terms: &Terms) -> String {
    let lists = |operation| terms.operations.contains(&operation);
    let mut deeds = listed(terms.operations.iter().filter(|&&operation| operation != Operation::Reply));
    if deeds.is_empty() {
        deeds = "start nothing".into();
    }
    // A reviewer needs every project, however many there are.
    let projects = terms.target_project_ids.iter().map(ProjectId::as_str).collect::<Vec<_>>().join(", ");
    let mut words = format!("{holder} may {deeds} in {projects}");
    words.extend(environment.map(|environment| format!(" of {environment}")));
    words += &terms.expires_at.map_or(", with no expiry.".into(), |end| format!(", until {end}."));
    if lists(Operation::Send) {
        words +=
            &format!(" It may message threads up to {} and {}.", terms.max_runtime_mode, terms.max_interaction_mode);
    }
    if lists(Operation::Reply) {
        words += " Those that it has messaged may reply.";
    }
    words
}
