//! A check of information flow that knows none of the mailbox's rules. Every text is a unique mark, and a file has its
//! message's mark in its name. After each step, `ledger` asks of each mark that has moved what put it there, and of each
//! new turn what bounds it.
//!
//! The test plays the agents. Each repeats in its result whatever was steered into its run. The link's two ends call each
//! other directly, with no socket.
//!
//! `HALLPASS_TEST_STEPS` and `HALLPASS_TEST_SEED` change the random histories, and `HALLPASS_TEST_DEPTH` the exhaustive ones.

mod ledger;
mod step;
pub(super) mod wire;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use rand::{SeedableRng, rngs::StdRng};

use self::{
    step::{AIDE, MATE, OTHER, PLANNER, REMOTE, Step, WORKER},
    world::World,
};
use super::size;

const LENGTH: u32 = 120;
/// How many steps follow each opening, in every order.
const DEPTH: u32 = 3;

/// Random histories that never met one of these have shown nothing about it.
const MUST_MEET: [&str; 19] = [
    "a file with a result",
    "a file with a task",
    "answer",
    "cancelled",
    "crossed the link",
    "expired",
    "grant_exhausted",
    "limit_reached",
    "loop_limit",
    "never_grant",
    "question",
    "read under a grant",
    "released",
    "renewed",
    "reply",
    "restored",
    "result",
    "started",
    "steered",
];

/// The shortest history that broke each rule.
#[derive(Default)]
struct Breaches(BTreeMap<&'static str, (String, Vec<Step>)>);

impl Breaches {
    fn add(&mut self, world: &mut World, history: &[Step]) {
        for (rule, how) in world.ledger.breaches.drain(..) {
            if self.0.get(rule).is_none_or(|(_, known)| history.len() < known.len()) {
                self.0.insert(rule, (how, history.to_vec()));
            }
        }
    }

    fn assert_none(self) {
        let lines = self.0.iter().map(|(rule, (how, history))| format!("{rule}: {how}\n  after {history:?}\n"));
        assert!(self.0.is_empty(), "{}", String::from_iter(lines));
    }
}

#[tokio::test]
async fn words_and_turns_stay_within_their_bounds_in_random_histories() {
    let mut random = StdRng::seed_from_u64(size("HALLPASS_TEST_SEED", 1).into());
    let (mut breaches, mut met) = (Breaches::default(), BTreeSet::new());
    for round in 0..size("HALLPASS_TEST_STEPS", 1800).div_ceil(LENGTH) {
        let mut world = World::new(1 + round % 2).await;
        let mut history = Vec::new();
        while history.len() < LENGTH as usize {
            for step in step::random(&mut random) {
                history.push(step);
                world = world.take(step).await.0;
                breaches.add(&mut world, &history);
            }
        }
        world = world.settle().await;
        breaches.add(&mut world, &history);
        met.append(&mut world.ledger.met);
    }
    breaches.assert_none();
    assert_eq!(Vec::from_iter(MUST_MEET.into_iter().filter(|what| !met.contains(*what))), [""; 0]);
}

/// Tries every sequence of `steps` after `opening`, up to the depth. A step that changes nothing ends its branch.
async fn try_every_history(opening: &[Step], steps: &[Step]) {
    let longest = opening.len() + size("HALLPASS_TEST_DEPTH", DEPTH) as usize;
    let (mut breaches, mut pending, mut tried) = (Breaches::default(), vec![opening.to_vec()], 0);
    while let Some(history) = pending.pop() {
        let (mut world, mut changed) = (World::new(1).await, true);
        for &step in &history {
            (world, changed) = world.take(step).await;
        }
        if changed && history.len() < longest {
            pending.extend(steps.iter().map(|&step| [&history[..], &[step]].concat()));
        }
        world = world.settle().await;
        breaches.add(&mut world, &history);
        tried += 1;
    }
    println!("{tried} histories");
    breaches.assert_none();
    assert!(tried > steps.len() * 3, "only {tried} histories had steps that changed anything");
}

#[tokio::test]
async fn a_steered_answer_stays_in_its_project_in_every_short_history() {
    use Step::*;
    let opening = [Send(PLANNER, WORKER, true), Ask(WORKER), Steer(AIDE, PLANNER)];
    try_every_history(&opening, &[Finish(PLANNER), Finish(WORKER), Say(WORKER), Release(WORKER), Restore]).await;
}

#[tokio::test]
async fn a_late_answer_stays_out_of_other_runs_in_every_short_history() {
    use Step::*;
    let opening = [Send(PLANNER, WORKER, false), Ask(WORKER), Say(WORKER), Finish(WORKER), Send(OTHER, WORKER, true)];
    try_every_history(&opening, &[Finish(WORKER), Answer(PLANNER), Continue(WORKER), Look(WORKER), Expire]).await;
}

#[tokio::test]
async fn a_result_arrives_once_and_only_under_a_grant_in_every_short_history() {
    use Step::*;
    let opening = [Send(PLANNER, MATE, true), Send(PLANNER, REMOTE, true)];
    try_every_history(&opening, &[Finish(MATE), Finish(REMOTE), ToggleLimit, Expire, Revoke(0)]).await;
}
