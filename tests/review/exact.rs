//! Over random worlds, the review says what the real calls then do: no more, and no less.

use std::collections::{BTreeMap, BTreeSet};

use crate::{random::*, support::*};

/// Who does it, and to whom.
type Pairs = BTreeSet<(String, String)>;

impl Random {
    /// Tries every call, and sees which messages the targets are then given to work on.
    fn try_everything(&self) -> Edges {
        let pair = |from: &Thread, to: &Thread| (from.id.clone(), to.id.clone());
        let mut real = Edges::default();
        for (from, to) in self.pairs() {
            real.reads.extend(from.read(to).is_ok().then(|| pair(from, to)));
            real.waits.extend(matches!(from.wait(to).code(), "allowed" | "run_not_found").then(|| pair(from, to)));
        }
        // First under each grant by name, so that every reply that could come to be allowed is.
        let named =
            self.grants.iter().flat_map(|(grant, from)| self.threads.iter().map(move |to| (from, to, json!(grant))));
        for (from, to, grant) in named.chain(self.pairs().map(|(from, to)| (from, to, Value::Null))) {
            if let Ok(receipt) = from.send_with(to, &format!("from {}", from.id), json!({"grantId": grant})) {
                real.held.extend((receipt["heldReason"] == "mode_ceiling").then(|| pair(from, to)));
            }
        }
        for to in self.threads.iter().filter(|it| it.call("grant_list", json!({})).is_ok()) {
            to.read(to).unwrap();
            let senders = to.drain().into_iter().filter_map(|text| text.strip_prefix("from ").map(String::from));
            real.works.extend(senders.map(|from| (from, to.id.clone())));
        }
        let named =
            self.grants.iter().flat_map(|(grant, from)| self.threads.iter().map(move |to| (from, to, json!(grant))));
        for (from, to, grant) in named.chain(self.pairs().map(|(from, to)| (from, to, Value::Null))) {
            for wants_result in [true, false] {
                self.hand_off(from, to, json!({"grantId": grant, "replyWhenDone": wants_result}), &mut real);
            }
        }
        real
    }

    /// Sends a task, and sees whether a question and the result then start work in the sender.
    fn hand_off(&self, from: &Thread, to: &Thread, arguments: Value, real: &mut Edges) {
        if !from.send_with(to, "task", arguments).is_ok_and(|receipt| receipt["heldReason"].is_null()) {
            return;
        }
        let (run, back) = (to.take(), (to.id.clone(), from.id.clone()));
        drop(to.call("handoff_ask", json!({"message": "question", "timeoutMs": 0})));
        to.finish(&run, "result").unwrap();
        let texts = from.drain();
        real.questions.extend(texts.iter().any(|it| it == "question").then(|| back.clone()));
        real.results.extend(texts.iter().any(|it| it == "result").then_some(back));
        to.drain();
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Edges {
    reads: Pairs,
    waits: Pairs,
    /// A message started work.
    works: Pairs,
    /// A message was taken, and waits for the user.
    held: Pairs,
    /// One of these started work in the sender of a task.
    results: Pairs,
    questions: Pairs,
}

fn id(place: &Value) -> String {
    place["threadId"].text().to_owned()
}

impl Edges {
    /// A question can pair one grant's right to reply with another's result. The review then shows only those two.
    fn comparable(&self) -> Self {
        Self { questions: &self.questions - &(&self.held & &self.results), ..self.clone() }
    }

    fn add(&mut self, from: String, via: &str, to: String) {
        match via {
            "read" => self.reads.insert((from, to)),
            "read-by" => self.reads.insert((to, from)),
            "wait" => self.waits.insert((from, to)),
            "waited-on-by" => self.waits.insert((to, from)),
            "send" | "reply" => self.works.insert((from, to)),
            "held-reply" => self.held.insert((from, to)),
            "result" => self.results.insert((from, to)),
            "question" => self.questions.insert((from, to)),
            other => panic!("no thread here can {other}"),
        };
    }

    fn reported_inward(intos: &[Value]) -> Self {
        let mut edges = Self::default();
        for way in intos.iter().flat_map(|into| into["waysIn"].list()) {
            way["via"].list().iter().for_each(|via| edges.add(id(&way["from"]), via.text(), id(&way["to"])));
        }
        edges
    }

    fn reported(reaches: &[Value]) -> Self {
        let mut edges = Self::default();
        for (reach, step) in
            reaches.iter().flat_map(|reach| reach["direct"].list().iter().map(move |step| (reach, step)))
        {
            edges.add(id(&reach["thread"]), step["via"].text(), id(&step["to"]));
        }
        edges
    }

    fn allows(&self, from: &str, via: &str, to: &str) -> bool {
        let (forth, back) = ((from.to_owned(), to.to_owned()), (to.to_owned(), from.to_owned()));
        match via {
            "send" | "reply" => self.works.contains(&forth),
            "held-reply" => self.held.contains(&forth),
            "result" => self.results.contains(&forth),
            "question" => self.questions.contains(&forth),
            "read" => from == to || self.reads.contains(&forth),
            "read-by" => self.reads.contains(&back),
            "waited-on-by" => self.waits.contains(&back),
            _ => false,
        }
    }

    /// Where paths of each effect lead, found the slow way.
    fn closures(&self) -> BTreeMap<&'static str, Pairs> {
        let flipped: Pairs = self.reads.union(&self.waits).map(|(a, b)| (b.clone(), a.clone())).collect();
        let work = closure(&self.works);
        let text = closure(&(&self.works | &flipped));
        let released = closure(&(&self.works | &self.held));
        let all = closure(&(&(&self.works | &flipped) | &self.held));
        // A thread that can be put to work can read itself.
        let read = &(&self.reads | &work) | &joined(&work, &self.reads);
        let release = &(&released - &work) | &(&all - &text);
        let result = &closure(&(&(&self.works | &self.results) | &self.questions)) - &work;
        BTreeMap::from([
            ("result", result),
            ("text", &text - &work),
            ("release", release),
            ("read", read),
            ("work", work),
        ])
    }
}

fn joined(first: &Pairs, then: &Pairs) -> Pairs {
    let onward =
        |(a, b): (String, String)| then.iter().filter(move |(c, _)| *c == b).map(move |(_, d)| (a.clone(), d.clone()));
    first.iter().cloned().flat_map(onward).filter(|(a, d)| a != d).collect()
}

fn closure(steps: &Pairs) -> Pairs {
    let longer = steps | &joined(steps, steps);
    if longer == *steps { longer } else { closure(&longer) }
}

fn all_paths<'a>(answers: &'a [Value], keys: [&'a str; 2]) -> impl Iterator<Item = &'a Value> {
    answers.iter().flat_map(move |answer| keys.into_iter().flat_map(|key| answer[key].list()))
}

/// Gives the kinds of step and path that this world had.
fn check(seed: u64) -> BTreeSet<String> {
    let world = Random::new(seed);
    let reaches: Vec<_> = world.threads.iter().map(|thread| world.server.reach(thread)).collect();
    let intos: Vec<_> = world.threads.iter().map(|thread| world.server.ways_into(thread)).collect();
    let whos = PROJECTS.map(|project| world.server.who(project));
    let explained = |(from, to): &(&Thread, &Thread)| {
        world.server.get(&format!("/review/explain?caller={}&operation=read&target={}", from.id, to.id))["allowed"]
            == true
    };
    let explained: Pairs = world.pairs().filter(explained).map(|(from, to)| (from.id.clone(), to.id.clone())).collect();

    let real = world.try_everything();
    assert_eq!(
        Edges::reported(&reaches).comparable(),
        real.comparable(),
        "seed {seed}: reported on the left, real on the right"
    );
    assert_eq!(
        Edges::reported_inward(&intos).comparable(),
        real.comparable(),
        "seed {seed}: ways in on the left, real on the right"
    );
    assert_eq!(explained, real.reads, "seed {seed}: explain");

    let (forward, backward) = (["influences", "reads"], ["influencedBy", "readBy"]);
    let ends = |path: &Value| (id(&path["from"]), id(&path["to"]));
    let into_project = |(from, to): (String, String)| (from, world.project[&to].to_owned());
    let closures = real.closures();
    for (effect, expected) in &closures {
        let found = all_paths(&reaches, forward).filter(|path| path["effect"] == *effect).map(ends);
        assert_eq!(found.collect::<Pairs>(), *expected, "seed {seed}: reach, {effect}");
        let found = all_paths(&intos, backward).filter(|path| path["effect"] == *effect).map(ends);
        assert_eq!(found.collect::<Pairs>(), *expected, "seed {seed}: into, {effect}");
    }
    // `who` gives only the paths to the broadest threads, and none that starts no work where another does.
    for effects in [&["work"][..], &["work", "result"], &["work", "text"], &["work", "text", "release"], &["read"]] {
        let expected =
            effects.iter().flat_map(|effect| &closures[effect]).filter(|(a, b)| world.project[a] != world.project[b]);
        let found = all_paths(&whos, backward).filter(|path| effects.contains(&path["effect"].text())).map(ends);
        let [found, expected]: [Pairs; 2] =
            [found.map(into_project).collect(), expected.cloned().map(into_project).collect()];
        assert_eq!(found, expected, "seed {seed}: who, {effects:?}");
    }
    let rank = |path: &Value| RUNTIME.iter().position(|mode| path["runtimeMode"] == *mode);
    let broadest = |answers, keys| {
        let mut most = BTreeMap::new();
        for path in all_paths(answers, keys)
            .filter(|it| it["effect"] == "work" && it["from"]["projectId"] != it["to"]["projectId"])
        {
            let known = most.entry(into_project(ends(path))).or_insert(None);
            *known = rank(path).max(*known);
        }
        most
    };
    assert_eq!(broadest(&whos, backward), broadest(&reaches, forward), "seed {seed}: the broadest mode");

    let mut seen = BTreeSet::new();
    for path in all_paths(&reaches, forward).chain(all_paths(&whos, backward)) {
        let mut at = id(&path["from"]);
        for step in path["steps"].list() {
            assert!(real.allows(&at, step["via"].text(), &id(&step["to"])), "seed {seed}: {}", path["words"]);
            seen.extend(["via", "basis"].map(|key| step[key].text().to_owned()));
            at = id(&step["to"]);
        }
        assert_eq!(at, id(&path["to"]), "seed {seed}: {}", path["words"]);
        seen.insert(format!("{} in {}", path["effect"].text(), path["steps"].list().len()));
    }
    seen
}

#[test]
fn an_edge_is_reported_if_and_only_if_the_real_call_succeeds() {
    let given = given_seeds();
    let seen: BTreeSet<_> = given.clone().unwrap_or(SEEDS).flat_map(check).collect();
    // Or the worlds were too plain to show anything.
    let wanted = "send,reply,result,held-reply,read,read-by,waited-on-by,attachment,grant,own-project,work in 3,text in 2,release in 2";
    for kind in wanted.split(',').filter(|_| given.is_none()) {
        assert!(seen.contains(kind), "no world had {kind}: {seen:?}");
    }
}

#[test]
fn a_preview_shows_exactly_the_paths_that_minting_then_adds() {
    let summary = |paths: &Value| -> BTreeSet<_> {
        paths.list().iter().map(|path| (id(&path["to"]), path["effect"].text().to_owned())).collect()
    };
    let mut added = 0;
    for seed in [2, 3, 6, 7, 10, 11] {
        let mut world = Random::new(seed);
        let holder = world.thread();
        world.server.change(&holder, json!({"archived": false}));
        let body = merged(world.terms(&holder), json!({"sourceThreadId": holder.id}));
        let (before, preview) = (world.server.reach(&holder), world.server.post("/review/preview", body.clone()));
        assert_eq!(world.server.reach(&holder), before, "seed {seed}: a preview changes nothing");
        world.server.post("/grants", body);
        let after = world.server.reach(&holder);
        for key in ["influences", "reads"] {
            assert_eq!(summary(&preview[key]), &summary(&after[key]) - &summary(&before[key]), "seed {seed}: {key}");
            added += preview[key].list().len();
        }
    }
    assert!(added > 5, "the grants added too little to show anything");
}
