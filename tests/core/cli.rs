//! The command line, as a person and as a script use it.

use jiff::{SignedDuration, Timestamp};

use crate::*;

#[test]
fn a_whole_hand_off_is_set_up_and_revoked_from_the_command_line() {
    let server = Server::new();
    for project in ["hq", "api", "web"] {
        server.cli(&format!("project create {project}")).ok();
    }
    let [planner, worker] = [("planner", "hq"), ("worker", "api")].map(|(id, project)| {
        server.cli(&format!("thread create {id} --project {project}")).ok();
        let token = server.cli(&format!("thread token {id}")).ok().trim_end().to_owned();
        Thread { endpoint: server.endpoint.clone(), id: id.to_owned(), token }
    });
    let said = server.cli("grant create planner --to api,web --expires 2h").ok();
    let grant = server.items("/grants")[0].take();
    assert_mentions(&said, &[grant["id"].text(), "planner", "api, web"]);
    planner.send(&worker, "add /health").unwrap();
    assert_mentions(&server.cli("queue list worker").ok(), &["planner", "add /health", grant["id"].text()]);
    worker.finish(&worker.take(), "added").unwrap();
    assert_mentions(&server.cli("thread timeline worker").ok(), &["planner", "add /health", "added"]);
    planner.send(&worker, "more").unwrap();
    server.cli("grant revoke planner --cancel-queued").ok();
    assert_eq!(planner.read(&worker).code(), "grant_revoked");
    assert_eq!(worker.drain(), NOTHING);
    assert!(!server.cli("grant list").ok().contains(grant["id"].text()));
    assert_mentions(&server.cli("grant list --all").ok(), &[grant["id"].text(), "revoked"]);
}

#[test]
fn projects_and_threads_are_changed_archived_and_deleted() {
    let w = World::new();
    w.cli("project edit web --name 'Web site'").ok();
    assert_eq!(w.get("/projects/web")["name"], "Web site");
    w.cli("thread edit stranger --title Visitor --mode Auto_Accept_Edits --interaction-mode plan").ok();
    let changed = json!({"title": "Visitor", "runtimeMode": "auto-accept-edits", "interactionMode": "plan"});
    assert_fields(&w.get("/threads/stranger"), changed);
    w.cli("thread archive visitor").ok();
    assert_eq!(w.cli("thread list --project web --json").json()["items"], json!([]));
    w.cli("thread unarchive visitor").ok();
    assert_eq!(w.cli("thread list --project web --json").json()["items"].each("id"), ["stranger"]);
    w.cli("project delete web").failure();
    w.cli("thread delete visitor").ok();
    w.cli("project delete 'web site'").ok();
    assert_eq!(w.items("/projects").each("id"), ["api", "hq"]);
    assert_ne!(w.cli("project create web --json").json()["id"], "web");
}

#[test]
fn archiving_and_deleting_say_what_ended_with_the_thread() {
    let w = World::new();
    for (command, thread) in [("archive", &w.planner), ("delete", &w.aide)] {
        let grant = w.grant(thread, &["api"]);
        let run = w.say(thread, "active")["runId"].take();
        thread.take();
        w.say(thread, "queued");
        thread.send(&w.peer, "task").unwrap();
        let said = w.cli(&format!("thread {command} {}", thread.id)).ok();
        assert_mentions(&said, &[&grant, run.text(), "Cancelled 1 queued", "Its hand-offs to peer go on"]);
    }
    assert_eq!(w.cli("thread archive worker").ok(), "Archived the thread worker.\n");
    assert_eq!(w.cli("thread archive worker").ok(), "The thread worker was archived already.\n");
}

#[test]
fn a_project_with_no_folder_shows_its_network() {
    let server = Server::new();
    server.cli("project create api --host docs.test --local-port 5432").ok();
    assert_mentions(&server.cli("project show api").ok(), &["no folder", "docs.test", "5432"]);
}

#[test]
fn deleting_a_project_names_the_folder_that_stays() {
    let server = Server::new();
    server.cli("project create api").ok();
    std::fs::create_dir_all(server.scratch.path().join("data-sandboxes/projects/api/home")).unwrap();
    assert_mentions(&server.cli("project delete api").ok(), &["conversations", "data-sandboxes"]);
}

#[test]
fn the_user_speaks_stops_and_manages_a_queue() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.grant(&w.planner, &["api"]);
    let sent = ["a", "b", "c", "d", "e"].map(|text| w.planner.send(&w.worker, text).unwrap()["runId"].take());
    w.cli(&format!("queue release worker {}", sent[1].text())).ok();
    w.cli(&format!("queue cancel worker {}", sent[2].text())).ok();
    w.cli("thread continue worker").ok();
    assert_eq!(w.worker.drain(), ["a", "b", "d"]);
    w.cli("queue clear worker").ok();
    assert_eq!(w.queue(&w.worker), json!([]));

    run(w.command().args(["thread", "send", "worker", "-", "--attach", "Stranger"]), "two\r\nlines\n").ok();
    let task = w.worker.take();
    assert_fields(&task, json!({"text": "two\r\nlines\n", "createdBy": "user"}));
    w.worker.read(&w.stranger).unwrap();
    w.cli("thread detach worker stranger").ok();
    assert_eq!(w.worker.read(&w.stranger).code(), "thread_not_found");
    w.cli("thread interrupt worker").ok();
    assert_eq!(w.planner.check_on(&w.worker, &task)["status"], "interrupted");
}

#[test]
fn a_grant_is_created_with_terms_narrowed_and_edited() {
    let w = World::new();
    let line = "grant create planner --to 'API, Web' --operations read,send --max-mode auto --expires 1h --json";
    let terms = json!({"targetProjectIds": ["api", "web"], "operations": ["read", "send"], "maxRuntimeMode": "auto"});
    assert_fields(&w.cli(line).json(), terms);
    w.cli("grant narrow planner --to api").ok();
    assert_eq!(w.planner.read(&w.stranger).code(), "thread_not_found");
    assert_mentions(&w.cli("grant narrow planner --to api,web").failure(), &["web"]);
    assert_eq!(w.cli("grant edit planner --to web --expires never --json").json()["expiresAt"], Value::Null);
    w.planner.read(&w.stranger).unwrap();
    let shown = w.cli("grant show planner").ok();
    assert_mentions(&shown, &["check if source_thread(\"planner\")"]);
    assert!(!shown.contains(w.items("/grants")[0]["token"].text()));
}

#[test]
fn a_name_stands_for_an_id_only_when_it_is_unambiguous() {
    let w = World::new();
    let id = |name: &str| w.cli(&format!("thread show '{name}' --json")).json()["id"].take();
    w.change(&w.worker, json!({"title": "Fix login"}));
    assert_eq!(id(" fix LOGIN "), "worker");
    w.change(&w.stranger, json!({"title": "Fix login"}));
    assert_mentions(&w.cli("thread delete 'Fix login'").failure(), &["worker", "stranger"]);
    assert_eq!(id("web/Fix login"), "stranger");
    w.change(&w.peer, json!({"title": "planner"}));
    assert_eq!(id("planner"), "planner", "a title cannot take over an id");
    for nothing in ["plan", "../projects/hq", "planner/token", ""] {
        w.cli(&format!("thread show '{nothing}'")).failure();
    }
    let grants = [(); 2].map(|()| w.grant(&w.planner, &["api"]));
    assert_mentions(&w.cli("grant revoke planner").failure(), &[&grants[0], &grants[1]]);
    assert_eq!(w.items("/grants").each("state"), ["active", "active"]);
}

#[test]
fn expires_takes_a_length_a_date_or_a_timestamp() {
    let w = World::new();
    let create = |when: &str| {
        let arguments = ["grant", "create", "planner", "--to", "api", "--json", &format!("--expires={when}")];
        // Two hours east of UTC, in the POSIX spelling that needs no zone database.
        run(w.command().env("TZ", "<+02>-2").args(arguments), "")
    };
    let expiry = |when| create(when).json()["expiresAt"].text().parse::<Timestamp>().unwrap();
    for (when, minutes) in [("2h", 120), (" 2H\r\n", 120), ("90m", 90), ("7d", 7 * 24 * 60)] {
        let (earliest, length) = (Timestamp::now() - SignedDuration::from_secs(1), SignedDuration::from_mins(minutes));
        assert!((earliest + length..).contains(&expiry(when)) && expiry(when) <= Timestamp::now() + length, "{when}");
    }
    for when in ["2999-01-31", "2999/01/31", "31 Jan 2999", "2999-01-30T22:00:00Z", "2999-01-31 03:00+05:00"] {
        assert_eq!(expiry(when).to_string(), "2999-01-30T22:00:00Z", "{when}");
    }
    let minted = w.items("/grants");
    for when in ["soon", "2", "", "0s", "-2h", "2020-01-01", "2999-02-30", "01/02/2999", "99999y"] {
        assert_mentions(&create(when).failure(), &["expires"]);
    }
    assert_eq!(w.items("/grants"), minted);
}

#[test]
fn json_is_what_the_api_gives_from_every_page() {
    let (w, grant) = granted();
    for n in 0..100 {
        w.project(&format!("p{n}"));
    }
    w.say(&w.worker, "task");
    for (line, path) in [
        ("project list", "/projects"),
        ("thread list", "/threads"),
        ("grant list", "/grants"),
        ("queue list worker", "/threads/worker/queue"),
        ("queue list peer", "/threads/peer/queue"),
        ("keys list", "/keys"),
    ] {
        assert_eq!(w.cli(&format!("--json {line}")).json()["items"], w.items(path), "{line}");
    }
    assert_eq!(w.cli(&format!("grant show {grant} --json")).json(), w.get(&format!("/grants/{grant}")));
}

#[test]
fn a_refusal_exits_1_and_bad_usage_2_with_nothing_on_stdout() {
    let w = World::new();
    for (line, code, cause) in [
        ("grant create planner --to hq", 1, "hq"),
        ("grant create planner --to nowhere --json", 1, "nowhere"),
        ("grant revoke gr_unknown", 1, "gr_unknown"),
        ("grant create planner", 2, "--to"),
        ("grant create planner --to api --max-mode root", 2, "approval-required"),
    ] {
        let output = w.cli(line);
        assert_eq!((output.code, output.stdout.as_str()), (Some(code), ""), "{line}");
        assert_mentions(&output.stderr, &[cause]);
    }
}

#[test]
fn with_no_server_a_command_says_how_to_start_one() {
    let server = Server::with().prepare();
    assert_mentions(&server.cli("project list").failure(), &["hallpass serve", server.data.to_str().unwrap()]);
    assert!(!server.data.exists());
    server.start();
    run(hallpass().args(["project", "list", "--data-dir"]).arg(&server.data), "").ok();
    server.crash();
    assert_mentions(&server.cli("project list").failure(), &["hallpass serve"]);
}

#[test]
fn there_are_completions_for_each_shell() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert_mentions(&run(hallpass().args(["completions", shell]), "").ok(), &["grant", "revoke", "expires"]);
    }
}

#[test]
fn text_from_agents_and_titles_cannot_steer_the_terminal_or_forge_a_row() {
    let (w, _) = granted();
    let hostile = "x\u{1b}[2J\u{9b}31m\u{202e}\r\u{7}\u{2028}\nforged";
    w.patch("/projects/api", json!({"name": hostile}));
    w.change(&w.worker, json!({"title": hostile}));
    w.planner.send(&w.worker, hostile).unwrap();
    w.worker.finish(&w.worker.take(), hostile).unwrap();
    w.planner.send(&w.worker, hostile).unwrap();
    let harmless = |shown: &str| {
        assert_mentions(shown, &["forged"]);
        assert!(shown.chars().all(|c| c == '\n' || !(c.is_control() || "\u{202e}\u{2028}".contains(c))), "{shown:?}");
        assert!(!shown.contains("\nforged"), "{shown}");
    };
    for line in ["project list", "thread list", "thread show worker", "queue list worker", "thread timeline worker"] {
        let shown = w.cli(line).ok();
        harmless(&shown);
        // A timeline keeps a message's lines, indented. A table keeps each cell on one.
        let in_one_row = shown.lines().all(|row| row.contains("forged") == row.contains("[2J"));
        assert!(in_one_row || line.contains("timeline"), "{shown}");
        harmless(&w.cli(&format!("{line} --json")).ok());
    }
    harmless(&run(w.command().args(["project", "show", &format!("no {hostile}")]), "").failure());
    assert_eq!(w.cli("queue list worker --json").json()["items"][0]["text"], hostile);
}

#[test]
fn a_revoke_says_what_it_leaves_and_a_grant_what_keeps_it_from_working() {
    let w = World::new();
    w.cli("pause").ok();
    let granted = w.cli("grant create planner --to api --max-mode auto");
    assert_mentions(&granted.stderr, &["paused", "planner is in approval-required"]);
    w.cli("resume").ok();
    for text in ["a", "b", "c"] {
        w.planner.send(&w.worker, text).unwrap();
    }
    w.worker.take();
    let said = w.cli("grant revoke planner").ok();
    assert_mentions(&said, &["2 queued", "1 running"]);
    let mend = said.split('`').nth(1).unwrap().strip_prefix("hallpass ").unwrap();
    assert_mentions(&w.cli(mend).ok(), &["Cancelled 2"]);
}

#[test]
fn creating_a_thing_twice_makes_no_twin() {
    let w = World::new();
    assert_mentions(&w.cli("thread create worker --project api").failure(), &["there is already a thread named"]);
    assert_mentions(&w.cli("thread create worker --project web").stderr, &["the id worker is taken"]);
    for line in ["project create 'My Shop'", "verifier add shop"] {
        w.cli(line).ok();
        w.cli(line).failure();
    }
}

#[test]
fn completions_offer_the_modes() {
    assert_mentions(&run(hallpass().args(["completions", "bash"]), "").ok(), &["auto-accept-edits auto full-access"]);
}

#[test]
fn text_that_starts_with_a_dash_is_text() {
    let w = World::new();
    for text in ["- fix the test\n- update the docs", "---\ntitle: spec\n---", "-1", "--force is broken", "-h is wrong"]
    {
        run(w.command().args(["thread", "send", "worker", text, "--json"]), "").json();
        assert_eq!(w.worker.drain(), [text]);
    }
    assert_eq!(w.cli("pause --reason '- a leak' --json").json()["reason"], "- a leak");
    assert_eq!(w.cli("thread edit worker --title '- spare -' --json").json()["title"], "- spare -");
    assert_eq!(w.cli("thread create '- draft -' --project api --json").json()["title"], "- draft -");
    assert_mentions(&w.cli("approval refuse ap_1 --reason '- use rg'").failure(), &["ap_1"]);
    w.grant(&w.planner, &["api"]);
    w.cli("resume").ok();
    w.planner.send_with(&w.worker, "task", json!({"correlationId": "-x1"})).unwrap();
    assert_eq!(w.cli("trace -x1 --json").json()["correlationId"], "-x1");
    assert_eq!(w.cli("audit list --correlation -x1 --json").json()["items"][0]["correlationId"], "-x1");
    assert_mentions(&w.cli("thread send worker --help").ok(), &["Usage"]);
}

#[test]
fn a_release_says_what_still_holds_the_message() {
    let w = Server::with().flags(&["--loop-limit", "1"]).world();
    w.grant(&w.planner, &["api"]);
    w.planner.send(&w.worker, "first").unwrap();
    let run = w.planner.send(&w.worker, "second").unwrap()["runId"].take();
    w.change(&w.worker, json!({"runtimeMode": "auto"}));
    let release = || w.cli(&format!("queue release worker {}", run.text())).ok();
    assert_mentions(&release(), &["still held", "mode_ceiling"]);
    assert_mentions(&release(), &["Released"]);
    assert_mentions(&release(), &["was not held"]);
}

#[test]
fn a_joined_thread_is_shown_and_refused_in_the_modes_that_it_sends_as() {
    let w = World::new();
    w.change(&w.aide, json!({"runtimeMode": "auto"}));
    w.planner.call("thread_inbox", json!({"timeoutMs": 0, "agentRuntimeMode": "full-access"})).unwrap();
    assert_mentions(&w.cli("thread show planner").ok(), &["approval-required (takes messages as full-access)"]);
    let refusal = w.planner.send(&w.aide, "task").unwrap_err();
    assert_mentions(&refusal.message, &["sends as approval-required"]);
}

#[test]
fn every_way_of_asking_for_help_groups_the_commands() {
    let server = Server::new();
    for asked in ["--help", "-h", "help"] {
        assert_mentions(&server.cli(asked).ok(), &["Every day:", "Getting started:"]);
    }
    assert_mentions(&server.cli("").stderr, &["Every day:", "Getting started:"]);
    assert_mentions(&server.cli("grnt").stderr, &["unrecognized subcommand", "grant"]);
}
