//! Random worlds of threads and grants, with a history.

use std::{collections::BTreeMap, ops::Range};

use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IteratorRandom, SliceRandom},
};

use crate::support::*;

pub const SEEDS: Range<u64> = 0..16;
pub const PROJECTS: [&str; 4] = ["p0", "p1", "p2", "p3"];
pub const RUNTIME: [&str; 4] = ["approval-required", "auto-accept-edits", "auto", "full-access"];
const INTERACTION: [&str; 2] = ["plan", "default"];

const LIMITS: [&str; 4] = [
    "limits.never_grant = ['p1']",
    "limits.max_runtime_mode = 'approval-required'",
    "limits.max_thread_runtime_mode = 'approval-required'",
    "limits.max_interaction_mode = 'plan'",
];

/// The seeds of `REVIEW_SEEDS`, if it is set.
pub fn given_seeds() -> Option<Range<u64>> {
    let given = std::env::var("REVIEW_SEEDS").ok()?;
    given.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap())
}

pub struct Random {
    pub rng: StdRng,
    pub server: Server,
    pub threads: Vec<Thread>,
    pub project: BTreeMap<String, &'static str>,
    /// Each with its holder, ended ones too.
    pub grants: Vec<(String, Thread)>,
}

/// Lopsided, since modes drawn evenly would let few sends through.
fn modes(rng: &mut StdRng) -> (&'static str, &'static str) {
    (RUNTIME[*[0, 1, 1, 1, 2, 3].choose(rng).unwrap()], INTERACTION[usize::from(rng.gen_bool(0.8))])
}

impl Random {
    pub fn new(seed: u64) -> Self {
        let (rng, server) =
            (StdRng::seed_from_u64(seed), Server::with().config(IDLE_AGENT).flags(&["--loop-limit", "1000"]).start());
        let mut world = Self { rng, server, threads: Vec::new(), project: BTreeMap::new(), grants: Vec::new() };
        PROJECTS.iter().for_each(|id| drop(world.server.project(id)));
        (0..6).for_each(|_| world.add_thread());
        (0..5).for_each(|_| world.add_grant());
        (0..3).for_each(|_| world.chat());
        if seed.is_multiple_of(4) {
            let (expired, _) = world.grants.pop().unwrap();
            world.server.expire(&expired);
        }
        (0..8).for_each(|_| world.change());
        if seed % 4 == 1 {
            world.server.reconfigure(&format!("{}\n{IDLE_AGENT}", LIMITS[seed as usize / 4 % LIMITS.len()]));
        }
        world
    }

    pub fn thread(&mut self) -> Thread {
        self.threads.choose(&mut self.rng).unwrap().clone()
    }

    fn add_thread(&mut self) {
        let (id, project) = (format!("t{}", self.threads.len()), *PROJECTS.choose(&mut self.rng).unwrap());
        let (runtime, interaction) = modes(&mut self.rng);
        let fields = json!({"runtimeMode": runtime, "interactionMode": interaction});
        self.threads.push(self.server.thread_with(&id, project, fields));
        self.project.insert(id, project);
    }

    pub fn terms(&mut self, holder: &Thread) -> Value {
        let (own, rng) = (self.project[&holder.id], &mut self.rng);
        let count = rng.gen_range(1..=3);
        let projects = PROJECTS.into_iter().filter(|&id| id != own).choose_multiple(rng, count);
        let operations = ["read", "send", "wait", "reply"].into_iter().filter(|_| rng.gen_bool(0.7));
        let operations: Vec<_> = operations.chain(["list"]).collect();
        let (runtime, interaction) = if rng.gen_bool(0.4) { ("full-access", "default") } else { modes(rng) };
        json!({
            "targetProjectIds": projects, "operations": operations, "maxRuntimeMode": runtime, "maxInteractionMode": interaction,
        })
    }

    fn add_grant(&mut self) {
        let holder = self.thread();
        let body = merged(self.terms(&holder), json!({"sourceThreadId": holder.id}));
        self.grants.push((self.server.post("/grants", body)["id"].text().to_owned(), holder));
    }

    /// Leaves rights to reply behind, which later changes may or may not end.
    fn chat(&mut self) {
        let (grant, holder) = self.grants[self.rng.gen_range(0..4)].clone();
        for target in &self.threads {
            drop(holder.send_with(target, "earlier", json!({"grantId": grant})));
        }
    }

    /// Something that the user does. It may be refused, as for a grant that has ended, and then changes nothing.
    fn change(&mut self) {
        let ((grant, holder), thread) = (self.grants[self.rng.gen_range(0..4)].clone(), self.thread());
        let (grant, thread) = (format!("/grants/{grant}"), format!("/threads/{}", thread.id));
        let (runtime, interaction) = modes(&mut self.rng);
        let (method, path, body) = match self.rng.gen_range(0..12) {
            0 => ("POST", format!("{grant}/revoke"), Value::Null),
            1 | 2 => ("PATCH", grant, self.terms(&holder)),
            3 => ("POST", format!("{grant}/attenuate"), json!({"operations": ["reply"]})),
            4 => ("POST", format!("{grant}/attenuate"), json!({"maxRuntimeMode": RUNTIME[0]})),
            5 => ("PATCH", thread, json!({"archived": true})),
            6 | 7 => {
                ("POST", format!("{thread}/messages"), json!({"text": "see", "attachedThreadIds": [self.thread().id]}))
            }
            8 => return self.add_thread(),
            _ => ("PATCH", thread, json!({"runtimeMode": runtime, "interactionMode": interaction})),
        };
        let answer = self.server.api(method, &path, body);
        assert!(answer.status < 500, "{}", answer.text);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&Thread, &Thread)> {
        self.threads.iter().flat_map(|from| self.threads.iter().map(move |to| (from, to))).filter(|(a, b)| a.id != b.id)
    }
}
