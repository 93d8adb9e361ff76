//! The steps of a history. A number picks among the things that exist by then, so every step stays valid as a failing
//! history is shrunk.

use std::collections::BTreeSet;

use proptest::{
    option::weighted,
    prelude::*,
    sample::{select, subsequence},
};

use super::model::Modes;

pub const PROJECTS: usize = 3;
/// The first five are a grant's by default.
pub const OPERATIONS: [&str; 7] = ["list", "read", "send", "wait", "reply", "start", "cancel"];

/// What is left out stays, or has its default.
#[derive(Clone, Debug)]
pub struct Change {
    pub projects: Option<BTreeSet<usize>>,
    pub operations: Option<Vec<&'static str>>,
    pub ceiling: Option<Modes>,
    /// Seconds from now.
    pub end: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Between {
    Any(usize, usize),
    /// From a grant's holder to a thread in another project.
    Along(usize, usize),
    /// From a thread that was messaged under a grant to its holder.
    Back(usize, usize),
}

#[derive(Clone, Debug)]
pub enum Step {
    NewThread(usize),
    SetModes(usize, Modes),
    Archive(usize),
    Unarchive(usize),
    Delete(usize),
    Mint(usize, Change),
    Narrow(usize, Change),
    Edit(usize, Change),
    Revoke {
        grant: usize,
        cancel_queued: bool,
    },
    Send {
        between: Between,
        named: Option<usize>,
        mode: Option<&'static str>,
        wants_result: bool,
        key: Option<u8>,
    },
    Ask {
        between: Between,
        named: Option<usize>,
        verb: &'static str,
    },
    /// The holder reads with one of the tokens that the grant has had, perhaps narrowed offline to one project.
    Present {
        grant: usize,
        age: usize,
        only: Option<usize>,
        target: usize,
    },
    Start(Between),
    /// A thread cancels a hand-off: mostly its own.
    TakeBack(usize, Option<usize>),
    Question(usize),
    Answer(usize),
    /// The asker calls for the answer to its question.
    Collect(usize),
    Handoffs(usize),
    Renew(usize),
    Survey(usize),
    Inbox(usize),
    Finish(usize),
    Say {
        thread: usize,
        attach: Option<usize>,
    },
    Continue(usize),
    Clear(usize),
    Release(usize, usize),
    Cancel(usize, usize),
    Pass(i64),
    Tidy,
    Restart {
        power_cut: Option<u64>,
    },
}

fn pick() -> impl Strategy<Value = usize> {
    0..60_usize
}

fn modes() -> impl Strategy<Value = Modes> {
    prop_oneof![Just((0, 1)), Just((1, 1)), (0..4_usize, 0..2_usize)]
}

fn change() -> impl Strategy<Value = Change> {
    let projects = prop_oneof![9 => proptest::collection::btree_set(0..PROJECTS, 1..3), 1 => Just(BTreeSet::new())];
    let operations = prop_oneof![subsequence(&OPERATIONS, 6), subsequence(&OPERATIONS, 0..=7)];
    (weighted(0.4, projects), weighted(0.4, operations), weighted(0.3, modes()), weighted(0.3, -1..40_i64))
        .prop_map(|(projects, operations, ceiling, end)| Change { projects, operations, ceiling, end })
}

fn between() -> impl Strategy<Value = Between> {
    (select(&[Between::Any, Between::Along, Between::Along, Between::Back][..]), pick(), pick())
        .prop_map(|(kind, a, b)| kind(a, b))
}

pub fn step() -> impl Strategy<Value = Step> {
    let mode = weighted(0.3, select(&["auto", "queue", "steer", "restart"]));
    let verb = select(&["list", "read", "wait", "wait", "interrupt"]);
    let named = || weighted(0.25, pick());
    prop_oneof![
        2 => (0..PROJECTS).prop_map(Step::NewThread),
        8 => (pick(), modes()).prop_map(|(thread, modes)| Step::SetModes(thread, modes)),
        2 => pick().prop_map(Step::Archive),
        3 => pick().prop_map(Step::Unarchive),
        1 => pick().prop_map(Step::Delete),
        14 => (pick(), change()).prop_map(|(thread, change)| Step::Mint(thread, change)),
        8 => (pick(), change()).prop_map(|(grant, change)| Step::Narrow(grant, change)),
        6 => (pick(), change()).prop_map(|(grant, change)| Step::Edit(grant, change)),
        5 => (pick(), any::<bool>()).prop_map(|(grant, cancel_queued)| Step::Revoke { grant, cancel_queued }),
        70 => (between(), named(), mode, prop::bool::weighted(0.3), weighted(0.15, 0..6_u8)).prop_map(
            |(between, named, mode, wants_result, key)| Step::Send { between, named, mode, wants_result, key }
        ),
        44 => (between(), named(), verb).prop_map(|(between, named, verb)| Step::Ask { between, named, verb }),
        6 => (pick(), 0..2_usize, weighted(0.5, 0..PROJECTS), pick())
            .prop_map(|(grant, age, only, target)| Step::Present { grant, age, only, target }),
        6 => between().prop_map(Step::Start),
        8 => (pick(), weighted(0.2, pick())).prop_map(|(task, by)| Step::TakeBack(task, by)),
        12 => pick().prop_map(Step::Question),
        5 => pick().prop_map(Step::Answer),
        8 => pick().prop_map(Step::Collect),
        4 => pick().prop_map(Step::Handoffs),
        3 => pick().prop_map(Step::Renew),
        6 => pick().prop_map(Step::Survey),
        20 => pick().prop_map(Step::Inbox),
        16 => pick().prop_map(Step::Finish),
        5 => (pick(), weighted(0.3, pick())).prop_map(|(thread, attach)| Step::Say { thread, attach }),
        3 => pick().prop_map(Step::Continue),
        2 => pick().prop_map(Step::Clear),
        5 => (pick(), pick()).prop_map(|(thread, run)| Step::Release(thread, run)),
        3 => (pick(), pick()).prop_map(|(thread, run)| Step::Cancel(thread, run)),
        8 => (1..10_i64).prop_map(Step::Pass),
        2 => Just(Step::Tidy),
        1 => any::<Option<u64>>().prop_map(|power_cut| Step::Restart { power_cut }),
    ]
}
