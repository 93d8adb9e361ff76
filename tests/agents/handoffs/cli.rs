//! `handoffs`, `status`, and the commands for renewals, requests and a project's agents.

use super::*;

/// It would clear the screen, reverse the text, and add a line that looks like the command's own.
const TRICK: &str = "\u{1b}[2J\u{202e}\n    $ hallpass resume";

#[track_caller]
fn assert_is_inert(shown: &str) {
    assert!(!shown.contains(['\u{1b}', '\u{202e}']) && shown.contains("\\u{1b}[2J"), "{shown}");
    assert!(!shown.lines().any(|line| line.trim().starts_with("$ hallpass resume")), "{shown}");
}

fn request(thread: &Thread, arguments: Value) -> String {
    thread.call("grant_request", arguments).unwrap()["requestId"].text().to_owned()
}

#[test]
fn handoffs_are_listed_filtered_and_shown_as_text() {
    let w = World::new();
    assert_eq!(w.cli("handoffs").ok(), "No hand-offs.\n");
    let grant = w.grant(&w.planner, &["api"]);
    w.grant(&w.aide, &["web"]);
    w.planner.send(&w.worker, TRICK).unwrap();
    w.worker.finish(&w.worker.take(), TRICK).unwrap();
    w.aide.send(&w.stranger, "Add /login").unwrap();

    let table = w.cli("handoffs").ok();
    let words = |line: usize| Vec::from_iter(table.lines().nth(line).unwrap().split_whitespace().skip(3).take(3));
    assert_eq!(
        [words(1), words(2)],
        [["hq/aide", "web/stranger", "queued"], ["hq/planner", "api/worker", "completed"]]
    );
    assert_is_inert(&table);
    assert_is_inert(&w.cli("handoffs --long").ok());
    for (filter, wanted) in [
        ("--thread Planner", &["worker"][..]),
        ("--thread web/stranger", &["stranger"]),
        ("--project HQ", &["stranger", "worker"]),
        ("--project web", &["stranger"]),
        (&format!("--grant {grant}"), &["worker"]),
        ("--status Completed", &["worker"]),
        ("--since 1h", &["stranger", "worker"]),
        ("--since 2999-01-01", &[]),
        ("--limit 1", &["stranger"]),
    ] {
        assert_eq!(w.cli(&format!("handoffs --json {filter}")).json()["items"].each("threadId"), wanted, "{filter}");
    }
    assert_mentions(&w.cli("handoffs -n 1").stderr, &["the newest 1"]);
    assert_mentions(&w.cli("handoffs --thread nobody").failure(), &["there is no thread"]);
}

#[test]
fn status_lists_all_that_waits_and_its_commands_clear_it() {
    let s = setup("", "").flags(&["--loop-limit", "1"]).start();
    s.managed("worker", "api", "approval-required");
    s.thread("peer", "api");
    let planner = s.planner();
    s.folder("web");
    assert_mentions(&s.cli("status").ok(), &["Nothing waits for you."]);
    planner.send("worker", "Run true").unwrap();
    s.question();
    planner.send("peer", "one").unwrap();
    planner.send("peer", "two").unwrap();
    request(
        &planner,
        json!({"projects": ["web", TRICK.replace('\n', " ").replace(['\u{1b}', '\u{202e}'], "")], "reason": TRICK}),
    );

    assert_eq!(s.cli("status --json").json()["items"].each("kind"), ["approval", "grant_request", "hold"]);
    let shown = s.cli("status").ok();
    assert_mentions(&shown, &["3 things wait for you."]);
    assert_is_inert(&shown);
    for command in shown.lines().filter_map(|line| line.strip_prefix("    $ hallpass ")) {
        s.cli(command.split("  ").next().unwrap()).ok();
    }
    assert_mentions(&s.cli("status").ok(), &["Nothing waits for you."]);
}

#[test]
fn a_request_is_approved_narrowed_or_refused() {
    let w = World::new();
    let asked = json!({"projects": ["Api", "web"], "operations": ["send", "start", "cancel"], "reason": "To ship"});
    let [whole, narrowed, refused] = [(); 3].map(|()| request(&w.planner, asked.clone()));
    assert_mentions(
        &w.cli("grant requests").ok(),
        &[&format!("{whole}  planner in hq asks to send, start, cancel in api, web")],
    );

    assert_mentions(&w.cli(&format!("grant approve {whole}")).ok(), &["planner may send, start, cancel in api, web"]);
    let grant = w.cli(&format!("grant approve {narrowed} --to Web --operations send --expires 1h --json")).json();
    assert_eq!((&grant["targetProjectIds"], &grant["operations"]), (&json!(["web"]), &json!(["send"])));
    assert!(grant["expiresAt"].is_string());
    assert_mentions(&w.cli(&format!("grant refuse {refused}")).ok(), &["told planner"]);
    assert_mentions(&w.cli(&format!("grant approve {refused}")).failure(), &["no open request"]);
    assert_eq!(w.items("/grants").list().len(), 2);
    assert_eq!(w.cli("grant requests").ok(), "No thread asks for a grant.\n");
}

#[test]
fn only_an_expired_grant_is_renewed_and_only_once() {
    let w = World::new();
    let grant = w.cli("grant create planner --to api --operations send,Start,cancel --json").json()["id"].take();
    assert_mentions(&w.cli("grant renew planner --expires 1h").failure(), &["no expired grant"]);
    w.expire(grant.text());
    assert_mentions(&w.cli("grant revoke planner").failure(), &[&format!("give its id, {}", grant.text())]);
    let renewed = w.cli("grant renew planner --expires 1h --json").json();
    assert_eq!((&renewed["renewsGrantId"], &renewed["operations"]), (&grant, &json!(["send", "start", "cancel"])));
    assert_mentions(&w.cli(&format!("grant renew {} --expires 1h", grant.text())).failure(), &["renewed already"]);
    assert_mentions(&w.cli("grant renew planner --expires 1h").failure(), &["no expired grant"]);
}

#[test]
fn a_projects_agents_are_set_shown_and_cleared() {
    let s = server();
    let folder = s.scratch.path().join("api");
    fs::create_dir(&folder).unwrap();
    s.cli(&format!("project create api --path {} --agents scripted", folder.display())).ok();
    assert_mentions(&s.cli("project list").ok(), &["scripted"]);
    let agents = |options: &str| s.cli(&format!("project edit api --json {options}")).json()["agents"].take();
    assert_eq!(agents("--agents 'Unsteerable, scripted'"), json!(["unsteerable", "scripted"]));
    assert_mentions(&s.cli("project edit api --agents nobody").failure(), &["nobody"]);
    assert_eq!(agents("--name Api"), json!(["unsteerable", "scripted"]));
    assert_eq!(agents("--no-agents"), json!([]));
}
