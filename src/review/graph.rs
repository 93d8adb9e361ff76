//! Whose words can reach whom, and searches over that.
//!
//! The access check tells the threads of a project apart only by their modes, so an edge can end at a whole class of
//! them. That keeps the graph as large as the grants, and not as the pairs of threads.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{EnvironmentId, GrantId, Modes, ProjectId, ThreadId};

pub(super) type Node = usize;
/// Stands for `Place::area`, and is cheaper to compare.
pub(super) type Area = usize;

/// A thread here, a project of another environment, or any thread of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Place {
    /// Null for this environment.
    pub environment_id: Option<EnvironmentId>,
    pub project_id: Option<ProjectId>,
    pub thread_id: Option<ThreadId>,
    /// Given for a thread of the project that does not exist yet, and that an agent may start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub new_thread: bool,
}

impl Place {
    pub fn abroad(environment: &EnvironmentId, project: Option<&ProjectId>) -> Self {
        Self { environment_id: Some(environment.clone()), project_id: project.cloned(), ..Self::default() }
    }

    pub fn project(id: &ProjectId) -> Self {
        Self { project_id: Some(id.clone()), ..Self::default() }
    }

    /// The project that this is in.
    pub fn area(&self) -> Self {
        Self { environment_id: self.environment_id.clone(), project_id: self.project_id.clone(), ..Self::default() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.environment_id, &self.project_id, &self.thread_id) {
            (Some(environment), Some(project), _) => write!(f, "{project} of {environment}"),
            (Some(environment), None, _) => write!(f, "any thread of {environment}"),
            (None, Some(project), Some(thread)) => write!(f, "{project}/{thread}"),
            (None, Some(project), None) if self.new_thread => write!(f, "a new thread in {project}"),
            (None, Some(project), None) => write!(f, "{project}"),
            (None, None, _) => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    One(Node),
    Class(usize),
}

/// How words get from an edge's start to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Flow {
    /// The start makes the end, and gives it its first message.
    Start,
    Send,
    Reply,
    /// The result of a run that the end asked for. No ceiling holds it.
    Result,
    /// A question during such a run, which starts work at the end.
    Question,
    /// A reply to a broader thread, which starts nothing until the user releases it.
    HeldReply,
    /// The end reads the start.
    Read,
    /// The end waits on the start, and so gets the answers to its own messages.
    Wait,
    /// Within another environment, which cannot be seen from here.
    Assumed,
    /// The start stops a run that it sent. No words pass.
    Cancel,
}

/// What allows an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ground {
    OwnProject,
    Attachment,
    /// By its position among the live grants.
    Grant(usize),
    Unseen,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub from: End,
    pub to: End,
    pub flow: Flow,
    pub ground: Ground,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Way {
    Forward,
    Backward,
}

struct Point {
    place: Place,
    modes: Option<Modes>,
    class: Option<usize>,
    area: Area,
    commands: usize,
}

#[derive(Default)]
pub(super) struct Graph {
    points: Vec<Point>,
    classes: Vec<Vec<Node>>,
    edges: Vec<Edge>,
    /// The edges at each node and each class, forward and backward.
    at_node: Vec<[Vec<usize>; 2]>,
    at_class: Vec<[Vec<usize>; 2]>,
    area_numbers: HashMap<Place, Area>,
    areas: Vec<Place>,
    /// By position. A grant that is only supposed has none.
    pub grant_ids: Vec<Option<GrantId>>,
}

/// The classes that a walk has left and entered, so that it goes through each one's edges and members once.
#[derive(Default)]
pub(super) struct Seen {
    left: HashSet<End>,
    entered: HashSet<End>,
}

/// What a search found, nearest first.
#[derive(Default)]
pub(super) struct Tree {
    pub order: Vec<Node>,
    /// The edge by which each node was found, and the node at its other end. A seed has none.
    found: HashMap<Node, Option<(Edge, Node)>>,
    /// For each node but the seeds, how many steps it is from its seed, and where the first of them leads.
    branches: HashMap<Node, (usize, Node)>,
}

impl Tree {
    pub fn has(&self, node: Node) -> bool {
        self.found.contains_key(&node)
    }

    /// The way from `node` back to a seed: each node left, the edge taken and the node arrived at.
    pub fn trail(&self, node: Node) -> impl Iterator<Item = (Node, Edge, Node)> {
        let step = |node: Node| self.found.get(&node).copied().flatten().map(|(edge, next)| (node, edge, next));
        std::iter::successors(step(node), move |&(_, _, next)| step(next))
    }

    /// How many steps the trail of `node` has.
    pub fn depth(&self, node: Node) -> usize {
        self.branches.get(&node).map_or(0, |&(depth, _)| depth)
    }

    /// The first and the last step of that trail, without walking it.
    pub fn trail_ends(&self, node: Node) -> impl Iterator<Item = (Node, Edge, Node)> {
        let last =
            self.branches.get(&node).filter(|&&(depth, _)| depth > 1).and_then(|&(_, top)| self.trail(top).next());
        self.trail(node).take(1).chain(last)
    }

    /// The seed at which that trail ends.
    pub fn seed(&self, node: Node) -> Node {
        self.trail_ends(node).last().map_or(node, |(_, _, seed)| seed)
    }
}

impl Graph {
    pub fn add_node(&mut self, place: Place, modes: Option<Modes>, commands: usize) -> Node {
        let area = self.add_area(place.area());
        self.points.push(Point { place, modes, class: None, area, commands });
        self.at_node.push(Default::default());
        self.points.len() - 1
    }

    pub fn add_area(&mut self, place: Place) -> Area {
        *self.area_numbers.entry(place).or_insert_with_key(|place| {
            self.areas.push(place.clone());
            self.areas.len() - 1
        })
    }

    pub fn add_class(&mut self, members: Vec<Node>) -> End {
        members.iter().for_each(|&member| self.points[member].class = Some(self.classes.len()));
        self.classes.push(members);
        self.at_class.push(Default::default());
        End::Class(self.classes.len() - 1)
    }

    pub fn add_edge(&mut self, from: End, to: End, flow: Flow, ground: Ground) {
        for (end, way) in [(from, Way::Forward), (to, Way::Backward)] {
            let at = match end {
                End::One(node) => &mut self.at_node[node],
                End::Class(class) => &mut self.at_class[class],
            };
            at[way as usize].push(self.edges.len());
        }
        self.edges.push(Edge { from, to, flow, ground });
    }

    pub fn find(&self, place: &Place) -> Option<Node> {
        self.points.iter().position(|point| point.place == *place)
    }

    pub fn place(&self, node: Node) -> &Place {
        &self.points[node].place
    }

    /// A thread's modes, or for a project abroad the broadest that can be sent to. None where they are not known.
    pub fn modes(&self, node: Node) -> Option<Modes> {
        self.points[node].modes
    }

    /// How many commands it runs unasked although its modes would have it ask.
    pub fn commands(&self, node: Node) -> usize {
        self.points[node].commands
    }

    pub fn area(&self, end: End) -> Area {
        self.points[self.first(end)].area
    }

    pub fn area_place(&self, area: Area) -> &Place {
        &self.areas[area]
    }

    pub fn class(&self, node: Node) -> Option<End> {
        self.points[node].class.map(End::Class)
    }

    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub fn members<'a>(&'a self, end: &'a End) -> &'a [Node] {
        match end {
            End::One(node) => std::slice::from_ref(node),
            End::Class(class) => &self.classes[*class],
        }
    }

    /// One of the threads at `end`. A class is never empty.
    pub fn first(&self, end: End) -> Node {
        self.members(&end)[0]
    }

    /// The edges that start at exactly this end, or going backward finish there.
    pub fn at(&self, end: End, way: Way) -> impl Iterator<Item = &Edge> {
        let at = match end {
            End::One(node) => &self.at_node[node],
            End::Class(class) => &self.at_class[class],
        };
        at[way as usize].iter().map(|&edge| &self.edges[edge])
    }

    /// The edges that start at the node or its class, or going backward finish there.
    pub fn around(&self, node: Node, way: Way) -> impl Iterator<Item = &Edge> {
        [Some(End::One(node)), self.class(node)].into_iter().flatten().flat_map(move |end| self.at(end, way))
    }

    /// The nodes one step from `node`, but for those that `seen` has been given already.
    pub fn neighbours(&self, node: Node, way: Way, take: impl Fn(&Edge) -> bool, seen: &mut Seen) -> Vec<(Edge, Node)> {
        let mut found = Vec::new();
        for end in [Some(End::One(node)), self.class(node)].into_iter().flatten().filter(|&end| seen.left.insert(end)) {
            for edge in self.at(end, way).filter(|edge| take(edge)) {
                let far = if way == Way::Forward { edge.to } else { edge.from };
                if seen.entered.insert(far) {
                    found.extend(self.members(&far).iter().map(|&member| (*edge, member)));
                }
            }
        }
        found
    }

    /// Breadth first, so each trail is a shortest one.
    pub fn search(&self, seeds: &[Node], way: Way, take: impl Fn(&Edge) -> bool) -> Tree {
        let found = seeds.iter().map(|&seed| (seed, None)).collect();
        let mut tree = Tree { order: seeds.to_vec(), found, branches: HashMap::new() };
        let (mut seen, mut next) = (Seen::default(), 0);
        while let Some(&node) = tree.order.get(next) {
            for (edge, neighbour) in self.neighbours(node, way, &take, &mut seen) {
                tree.found.entry(neighbour).or_insert_with(|| {
                    let branch = tree.branches.get(&node).map_or((1, neighbour), |&(depth, top)| (depth + 1, top));
                    tree.branches.insert(neighbour, branch);
                    tree.order.push(neighbour);
                    Some((edge, node))
                });
            }
            next += 1;
        }
        tree
    }

    /// Those of `edges` that lie on a cycle of them. Each group has the edges that are on a cycle with each other.
    pub fn cycles(&self, edges: &[Edge]) -> Vec<Vec<Edge>> {
        // A class is two vertices, a way in and a way out, since its members do not reach each other through it.
        let (way_in, way_out) = (|end: End| (end, matches!(end, End::Class(_))), |end: End| (end, false));
        let mut joins = Vec::from_iter(edges.iter().map(|edge| (way_out(edge.from), way_in(edge.to))));
        let ends: HashSet<End> = edges.iter().flat_map(|edge| [edge.from, edge.to]).collect();
        for end in ends {
            joins.push((way_in(end), way_out(end)));
            if let End::One(node) = end
                && let Some(class) = self.class(node)
            {
                joins.extend([(way_in(class), way_in(end)), (way_out(end), way_out(class))]);
            }
        }
        let mut numbers = HashMap::new();
        let mut number = |vertex: (End, bool)| {
            let next = numbers.len();
            *numbers.entry(vertex).or_insert(next)
        };
        let joins: Vec<(usize, usize)> = joins.into_iter().map(|(from, to)| (number(from), number(to))).collect();
        let graph = petgraph::Graph::<(), (), petgraph::Directed, usize>::from_edges(&joins);
        let mut component = vec![0; graph.node_count()];
        // Kosaraju's, since petgraph's Tarjan recurses as deep as the longest chain.
        for members in petgraph::algo::kosaraju_scc(&graph) {
            let lowest = members.iter().map(|member| member.index()).min().unwrap_or_default();
            members.into_iter().for_each(|member| component[member.index()] = lowest);
        }
        let mut groups = BTreeMap::<usize, Vec<Edge>>::new();
        for (edge, (from, _)) in edges.iter().zip(joins).filter(|&(_, (from, to))| component[from] == component[to]) {
            groups.entry(component[from]).or_default().push(*edge);
        }
        groups.into_values().collect()
    }
}
