//! Over random worlds, the review gives the starts and the cancels that real calls then achieve.

use std::collections::BTreeSet;

use rand::Rng;

use crate::{random::*, support::*};

/// Who does it, `start` or `cancel`, and where: a project or a thread.
type Steps = BTreeSet<(String, String, String)>;
/// Who starts a thread, in which project, and its two modes.
type Starts = BTreeSet<[String; 4]>;

fn world(seed: u64) -> Random {
    let mut world = Random::new(seed);
    for project in PROJECTS.into_iter().filter(|_| world.rng.gen_bool(0.7)) {
        world.server.allow_starts(project);
    }
    for _ in 0..5 {
        let holder = world.thread();
        let operations = ["send", "start", "cancel"].into_iter().filter(|_| world.rng.gen_bool(0.75));
        let operations = Vec::from_iter(operations.chain(["list"]));
        let body = merged(world.terms(&holder), json!({"sourceThreadId": holder.id, "operations": operations}));
        // A limit or an archived holder refuses it.
        let minted = world.server.api("POST", "/grants", body);
        world.grants.extend(minted.json()["id"].as_str().map(|id| (id.to_owned(), holder)));
    }
    world
}

/// A step of the review as one of `Steps`, if it is a start or a cancel in a thread that exists.
fn step(from: &Value, via: &Value, to: &Value) -> Option<(String, String, String)> {
    let place = match via.text() {
        "start" => &to["projectId"],
        "cancel" => &to["threadId"],
        _ => return None,
    };
    Some((from["threadId"].as_str()?.into(), via.text().into(), place.as_str()?.into()))
}

fn start(from: &Thread, project: &Value, modes: &Value) -> [String; 4] {
    [from.id.as_str(), project.text(), modes["runtimeMode"].text(), modes["interactionMode"].text()].map(Into::into)
}

/// Tries each cancel of a run that has started. Gives those that could be tried, and those that succeeded.
fn try_cancels(world: &Random) -> (Steps, Steps) {
    let (mut tried, mut done) = (Steps::new(), Steps::new());
    // Within a project any thread may interrupt any other, so the review lists no cancel there.
    for (from, to) in world.pairs().filter(|(from, to)| world.project[&from.id] != world.project[&to.id]) {
        // An archived thread has no inbox.
        if to.call("grant_list", json!({})).is_ok() {
            to.drain();
        }
        let Some(sent) = from.send(to, "task").ok().filter(|receipt| receipt["heldReason"].is_null()) else { continue };
        let (run, step) = (to.take(), (from.id.clone(), "cancel".to_owned(), to.id.clone()));
        assert_eq!(run["runId"], sent["runId"]);
        // A reply is no task, and cannot be cancelled.
        tried.extend((run["messageKind"] != "reply").then(|| step.clone()));
        match from.cancel(&sent) {
            Ok(_) => drop(done.insert(step)),
            Err(_) => drop(to.finish(&run, "done").unwrap()),
        }
    }
    (tried, done)
}

/// Tries each start, under each of the caller's grants and under none by name.
fn try_starts(world: &Random) -> (Steps, Starts) {
    let (mut steps, mut starts) = (Steps::new(), Starts::new());
    let choices = |from: &Thread| {
        let held = world.grants.iter().filter(|(_, holder)| holder.id == from.id);
        Vec::from_iter(held.map(|(grant, _)| json!({"grantId": grant})).chain([json!({})]))
    };
    for (from, project) in world.threads.iter().flat_map(|from| PROJECTS.map(|project| (from, project))) {
        for choice in choices(from) {
            let Ok(started) = from.start_worker(project, merged(choice, json!({"replyWhenDone": false}))) else {
                continue;
            };
            let thread = world.server.change(started["threadId"].text(), json!({"archived": true}));
            steps.insert((from.id.clone(), "start".into(), project.into()));
            starts.insert(start(from, &json!(project), &thread));
        }
    }
    (steps, starts)
}

fn check(seed: u64) -> Steps {
    let world = world(seed);
    let (mut outward, mut inward, mut starts) = (Steps::new(), Steps::new(), Starts::new());
    for thread in &world.threads {
        let reach = world.server.reach(thread);
        for it in reach["direct"].list() {
            outward.extend(step(&reach["thread"], &it["via"], &it["to"]));
            starts.extend((it["via"] == "start").then(|| start(thread, &it["to"]["projectId"], it)));
        }
    }
    let intos = world.threads.iter().map(|thread| world.server.ways_into(thread));
    for into in intos.chain(PROJECTS.map(|project| world.server.who(project))) {
        for way in into["waysIn"].list() {
            inward.extend(way["via"].list().iter().filter_map(|via| step(&way["from"], via, &way["to"])));
        }
    }

    let ((tried, cancels), (started, real_starts)) = (try_cancels(&world), try_starts(&world));
    let real = &cancels | &started;
    // The review also gives a cancel to a thread that can send nothing now, since an earlier run may be going on.
    for reported in [&mut outward, &mut inward] {
        reported.retain(|step| step.1 == "start" || tried.contains(step));
    }
    assert_eq!(outward, real, "seed {seed}: reported on the left, real on the right");
    assert_eq!(starts, real_starts, "seed {seed}: the modes of started threads");
    // A project's page leaves out the starts of its own threads.
    let is_from_outside = |(from, via, to): &(String, String, String)| via != "start" || world.project[from] != to;
    let from_outside = Steps::from_iter(real.iter().filter(|step| is_from_outside(step)).cloned());
    assert_eq!(inward, from_outside, "seed {seed}: ways in on the left, real on the right");
    real
}

#[test]
fn a_start_or_a_cancel_is_reported_if_and_only_if_the_real_call_succeeds() {
    let seen = Vec::from_iter(given_seeds().unwrap_or(SEEDS).flat_map(check));
    for kind in ["start", "cancel"] {
        assert!(seen.iter().filter(|(_, via, _)| via == kind).count() > 5, "too few worlds had a {kind}: {seen:?}");
    }
}
