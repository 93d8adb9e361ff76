//! Paths through the graph, as the reviewer reads them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::graph::{Edge, Flow, Graph, Ground, Node, Place, Way};
use crate::model::{GrantId, InteractionMode, RuntimeMode, string_enum};

/// The steps that a path shows. A longer one shows its first and last halves.
pub(super) const MAX_STEPS: usize = 32;

/// How much an answer spells out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// It grows no faster than the threads and the grants. A small answer is the same as with `All`.
    Bounded,
    All,
}

pub(super) fn is_zero(count: &usize) -> bool {
    *count == 0
}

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
    /// In a long list of direct steps, how many more threads with the project and the modes of `to` it stands for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub to_alike: usize,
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
    /// At most 32: of a longer path, the first and the last 16. In a long list, some paths have only their first and last.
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
    Step { to: graph.place(to).clone(), runtime_mode, interaction_mode, via, basis, grant_id, to_alike: 0 }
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
    let length = hops.len();
    if length > MAX_STEPS {
        hops.drain(MAX_STEPS / 2..length - MAX_STEPS / 2);
    }
    shortened(graph, from, effect, &hops, length)
}

/// A path of `length` steps, of which `hops` are as many from its start as from its end.
pub(super) fn shortened(graph: &Graph, from: Node, effect: Effect, hops: &[Hop], length: usize) -> Path {
    let (left_out, to) = (length - hops.len(), hops.last().map_or(from, |&(_, _, to)| to));
    let steps: Vec<_> = hops.iter().map(|hop| step(graph, hop)).collect();
    let (mut words, mut at) = (format!("{} ", graph.place(from)), Some(graph.place(from)));
    for (index, step) in steps.iter().enumerate() {
        if index == steps.len() / 2 && left_out > 0 {
            words += &format!(", and so on for {left_out} step{} to a thread", if left_out == 1 { "" } else { "s" });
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
