//! Many hand-offs to agents that crash, hang, hit limits and print noise, while the server is killed now and then.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use super::*;

/// The task's number decides what the agent does. A limit lasts for two tries, whichever tasks those are.
const AGENT: &str = r#"
turn() {
  n=$(printf %s "$line" | sed 's/.*task-\([0-9]*\).*/\1/') limit=limit-$HALLPASS_THREAD
  if rm "$limit-1" 2>/dev/null || rm "$limit-2" 2>/dev/null; then error 'usage limit reached'; return; fi
  echo "$n" >> begun
  case $((n % 23)) in
    1) echo 'out of memory' >&2; exit 3 ;;
    5) (setsid sleep 600 >/dev/null 2>&1 &); kill -9 $$ ;;
    9) trap '' TERM; sleep 600 ;;
    13) touch "$limit-1" "$limit-2" ;;
    17 | 18 | 19) echo 'Update available'; printf '\033]0;title\007' ;;
  esac
  say "answer-$n"; end
}
serve"#;

/// Returns how many hand-offs ended in each way.
fn soak(hand_offs: usize, threads: usize, kill_every: usize) -> BTreeMap<&'static str, usize> {
    let mut s = with_agent(AGENT, "stall_seconds = 2\nretry_seconds = 1\nidle_seconds = 1");
    s.setup.flags = vec!["--loop-limit".into(), "100000".into()];
    s.restart();
    // Half of the agents are unconfined, since other things end those when the server dies.
    s.folder("web");
    s.patch("/projects/web", json!({"confine": false}));
    let planner = s.planner();
    s.grant(&planner, &["web"]);
    let workers = Vec::from_iter((0..threads).map(|number| format!("w{number}")));
    for (worker, project) in workers.iter().zip(["api", "web"].into_iter().cycle()) {
        s.managed_by("shell", worker, project, "auto");
    }

    let (mut open, mut sent, mut endings) = (HashMap::new(), 0, BTreeMap::new());
    let mut progressed = Instant::now();
    while sent < hand_offs || !open.is_empty() {
        while sent < hand_offs && open.len() < 2 * threads {
            let receipt =
                planner.send_with(&workers[sent % threads], &format!("task-{sent}"), json!({"replyWhenDone": true}));
            open.insert(receipt.unwrap()["runId"].text().to_owned(), sent);
            sent += 1;
            if sent % kill_every == 0 {
                s.restart();
            }
        }
        let run = planner.call("thread_inbox", json!({"timeoutMs": 500})).unwrap()["run"].take();
        if let Some(of) = run["inReplyToRunId"].as_str() {
            let Some(task) = open.remove(of) else { panic!("a second result: {run}") };
            *endings.entry(ending(run["text"].text(), task)).or_default() += 1;
            progressed = Instant::now();
        }
        if run.is_null() {
            // The user stops what has stalled.
            for thread in s.items("/threads").list().iter().filter(|thread| thread["agentState"] == "stalled") {
                s.post(&format!("/threads/{}/interrupt", thread["id"].text()), Value::Null);
            }
        } else {
            planner.finish(&run, "noted").unwrap();
        }
        assert!(progressed.elapsed() < Duration::from_secs(120), "stuck: {open:?}\n{}", s.items("/threads"));
    }

    s.until_no_process_is_left();
    s.restart();
    assert_eq!(planner.inbox(), None);
    let begun = ["api", "web"].map(|project| fs::read_to_string(s.folder(project).join("begun")).unwrap()).concat();
    let mut begun = Vec::from_iter(begun.lines());
    begun.sort_unstable();
    assert_eq!(begun.windows(2).find(|pair| pair[0] == pair[1]), None, "a task was begun twice");
    endings
}

fn ending(result: &str, task: usize) -> &'static str {
    let causes = [
        ("usage limit reached", "failed at a limit"),
        ("The run failed: The agent shell exited", "failed in a crash"),
        ("interrupted: the user stopped it", "stopped when stalled"),
        ("interrupted: the server stopped", "interrupted by a killed server"),
    ];
    match causes.into_iter().find(|(words, _)| result.contains(words)) {
        Some((_, ending)) => ending,
        None if result == format!("answer-{task}") => "answered",
        None => panic!("task {task} ended with neither its answer nor a cause: {result}"),
    }
}

#[test]
fn each_of_forty_hand_offs_ends_once_with_its_answer_or_its_cause() {
    let endings = soak(40, 4, 25);
    assert!(endings["answered"] >= 20, "{endings:?}");
}

#[test]
#[ignore = "takes minutes"]
fn each_of_five_hundred_hand_offs_ends_once_with_its_answer_or_its_cause() {
    let endings = soak(500, 20, 90);
    println!("{endings:?}");
    assert_eq!(endings.len(), 5, "some kind of failure never happened");
}
