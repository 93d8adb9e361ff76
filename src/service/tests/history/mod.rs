//! The service and a naive model of its rules, driven through the same random histories.
//!
//! `HALLPASS_TEST_STEPS` makes the run longer, and `HALLPASS_TEST_SEED` makes it another.

mod handoff_model;
mod handoff_pair;
mod model;
mod pair;
mod step;

use std::{cell::RefCell, collections::BTreeMap};

use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::pair::Pair;
use super::size;

const LENGTH: usize = 250;

/// A run that never met one of these has shown nothing about it.
const MUST_MEET: [&str; 30] = [
    "started",
    "taken back",
    "question",
    "answer",
    "collected",
    "renewed",
    "withheld",
    "run_not_found",
    "own project",
    "under a grant",
    "reply",
    "retry",
    "mode_ceiling",
    "loop_limit",
    "result",
    "narrowed",
    "edited",
    "old token",
    "restart",
    "thread_not_found",
    "project_not_found",
    "grant_not_found",
    "grant_revoked",
    "grant_expired",
    "capability_denied",
    "runtime_mode_escalation_denied",
    "interaction_mode_escalation_denied",
    "thread_not_sendable",
    "parent_not_active",
    "client_request_conflict",
];

#[test]
fn the_service_does_what_the_model_does_in_any_history() {
    let (steps, seed) = (size("HALLPASS_TEST_STEPS", 5000), size("HALLPASS_TEST_SEED", 1));
    let mut runner = TestRunner::new(Config {
        cases: steps.div_ceil(LENGTH as u32),
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..Config::default()
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let met = RefCell::new(BTreeMap::<_, u64>::new());
    // The range's lower end is what lets a failing history shrink.
    let history = proptest::collection::vec(step::step(), 0..=2 * LENGTH);
    let outcome = runner.run(&(1..3_u32, history), |(loop_limit, history)| {
        runtime.block_on(async {
            let mut pair = Pair::new(loop_limit).await;
            for step in history {
                pair = pair.take(step).await;
            }
            pair.finish().await.into_iter().for_each(|what| *met.borrow_mut().entry(what).or_default() += 1);
        });
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let met = met.into_inner();
    println!("{met:?}");
    assert_eq!(Vec::from_iter(MUST_MEET.into_iter().filter(|what| !met.contains_key(what))), [""; 0]);
}
