//! The permission matrix in `docs/permissions.md`, drawn from a running server.

use std::{fmt::Write, fs};

use crate::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/permissions.md");
const REWRITE: &str = "HALLPASS_REWRITE_MATRIX";

const INTRODUCTION: &str = "\
# Permissions

Every cell is a running server's answer to one call: `yes`, or the [refusal code](tools.md#refusals). `cargo test`
fails when this page and the server differ, and `HALLPASS_REWRITE_MATRIX=1 cargo test --test core matrix` rewrites it.

The *holder* is a thread in project `hq`, and its grant is to project `api`. While the grant was still whole, the holder
sent a task to the *recipient*, a thread in `api`. The *neighbour* is another thread in `hq`, and the *bystander*
another in `api`. A `list` is of the target's project. Every target is an external thread with an active run, and an
external thread cannot be steered.
";

const OPERATIONS: [&str; 8] = ["list", "read", "wait", "auto", "queue", "steer", "restart", "interrupt"];

/// What becomes of the holder's grant.
const STATES: [&str; 8] = [
    "live",
    "live, and named in the call",
    "narrowed to list and read",
    "narrowed to plan mode",
    "moved to another project",
    "revoked",
    "revoked, and named in the call",
    "expired",
];

/// A caller and a target, by the names that [`cast`] gives them.
const PAIRS: [(&str, &str); 14] = [
    ("holder", "itself"),
    ("holder", "neighbour"),
    ("holder", "broader neighbour"),
    ("holder", "recipient"),
    ("holder", "broader thread in api"),
    ("holder", "archived thread in api"),
    ("holder", "attached thread in web"),
    ("holder", "other thread in web"),
    ("holder", "missing thread"),
    ("neighbour", "recipient"),
    ("recipient", "holder"),
    ("recipient", "neighbour"),
    ("bystander", "holder"),
    ("archived thread in api", "recipient"),
];

/// The thread that plays `role`, and its project.
fn cast(role: &str) -> (&'static str, &'static str) {
    match role {
        "holder" | "itself" => ("holder", "hq"),
        "neighbour" => ("neighbour", "hq"),
        "broader neighbour" => ("broad-hq", "hq"),
        "recipient" => ("recipient", "api"),
        "bystander" => ("bystander", "api"),
        "broader thread in api" => ("broad-api", "api"),
        "archived thread in api" => ("archived", "api"),
        "attached thread in web" => ("attached", "web"),
        "other thread in web" => ("other", "web"),
        "missing thread" => ("missing", "nowhere"),
        _ => panic!("nobody plays the {role}"),
    }
}

/// A server on which every role is played and the grant is in `state`.
fn stage(state: &str) -> (Server, Vec<Thread>, String) {
    let server = Server::new();
    let mut roles: Vec<_> = PAIRS.iter().flat_map(|(caller, target)| [cast(caller), cast(target)]).collect();
    roles.sort_unstable();
    roles.dedup();
    roles.retain(|(id, _)| *id != "missing");
    let threads: Vec<_> = roles.iter().map(|(id, project)| server.thread(id, project)).collect();
    let holder = threads.iter().find(|thread| thread.id == "holder").unwrap();
    server.change("broad-hq", json!({"runtimeMode": "auto"}));
    server.change("broad-api", json!({"runtimeMode": "auto"}));
    server.change("archived", json!({"archived": true}));
    server.say_with(holder, "see this", json!({"attachedThreadIds": ["attached"]}));
    holder.take();
    server.project("ops");
    let grant = server.grant(holder, &["api"]);
    holder.send("recipient", "task").unwrap();
    match state.trim_end_matches(", and named in the call") {
        "live" => {}
        "narrowed to list and read" => drop(server.attenuate(&grant, json!({"operations": ["list", "read"]}))),
        "narrowed to plan mode" => drop(server.attenuate(&grant, json!({"maxInteractionMode": "plan"}))),
        "moved to another project" => {
            server.patch(&format!("/grants/{grant}"), json!({"targetProjectIds": ["ops"]}));
        }
        "revoked" => drop(server.revoke(&grant)),
        "expired" => server.expire(&grant),
        _ => panic!("no grant is {state}"),
    }
    (server, threads, grant)
}

fn table(state: &str) -> String {
    let (server, threads, grant) = stage(state);
    let find = |id| threads.iter().find(|thread| thread.id == id);
    let named = state.ends_with("named in the call").then_some(grant);
    let mut table = format!("\n## The grant is {state}\n\n");
    table += "| caller | target | list | read | wait | send `auto` | send `queue` | send `steer` | send `restart` | ";
    table += "interrupt |\n|---|---|---|---|---|---|---|---|---|---|\n";
    for (caller, target) in PAIRS {
        write!(table, "| {caller} | {target} |").unwrap();
        let (caller, (id, project)) = (find(cast(caller).0).unwrap(), cast(target));
        for operation in OPERATIONS {
            if let Some(target) = find(id).filter(|target| target.id != "archived" && target.inbox().is_none()) {
                server.say(target, "keep busy");
                target.take();
            }
            let (tool, arguments) = match operation {
                "list" => ("list", json!({"projectId": project})),
                "read" | "wait" | "interrupt" => (operation, json!({"threadId": id, "timeoutMs": 0})),
                mode => ("send", json!({"threadId": id, "message": "task", "mode": mode})),
            };
            let answer = caller.call(&format!("t3_thread_{tool}"), merged(arguments, json!({"grantId": named})));
            write!(table, " {} |", if answer.is_ok() { "**yes**" } else { answer.code() }).unwrap();
        }
        table.push('\n');
    }
    table
}

const HANDOFFS: &str = "
## Hand-offs

The recipient is working on one task of the holder's, and has another in its queue. `api` lists an agent that may be
started, and `web`, which the grant also covers, lists none. An earlier task's result has a file. The recipient
asks; every other call is the holder's.

| the grant | start in `api` | start in `web` | list | ask | cancel the queued task | cancel the started task | send a file | get a result's file | ask for a diff |
|---|---|---|---|---|---|---|---|---|---|
";

fn handoff_row(state: &str) -> String {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    let grant = w.grant_with(&w.planner, &["api", "web"], json!({"operations": EVERY_OPERATION}));
    w.give_file("hq", "spec.md");
    w.give_file("api", "report.md");
    let reported = w.planner.send(&w.worker, "report").unwrap();
    w.worker
        .call("thread_finish", json!({"runId": w.worker.take()["runId"], "result": "", "files": ["report.md"]}))
        .unwrap();
    let [started, queued] = ["a", "b"].map(|text| w.planner.send(&w.worker, text).unwrap());
    w.worker.take();
    let keep = |wanted: &[&str]| drop(w.attenuate(&grant, json!({"operations": wanted})));
    match state {
        "lists every operation" => {}
        "lists the default ones" => keep(&EVERY_OPERATION[..5]),
        "has used its budget" => drop(w.attenuate(&grant, json!({"maxTasks": 3}))),
        "is revoked" => drop(w.revoke(&grant)),
        "has expired" => w.expire(&grant),
        "was renewed" => {
            w.expire(&grant);
            w.renew(&grant);
        }
        _ => keep(&Vec::from_iter(EVERY_OPERATION.into_iter().filter(|it| state != format!("lacks `{it}`")))),
    }
    let cell = |answer: Answer| answer.map_or_else(|refusal| refusal.code, |_| "**yes**".into());
    let listed = w.planner.handoffs(json!({}))[0]["status"].text().replace("queued", "**yes**");
    let [api, web] = ["api", "web"].map(|project| cell(w.planner.start_worker(project, json!({}))));
    let (asked, cancelled) = (cell(w.worker.ask("?")), [queued, started].map(|run| cell(w.planner.cancel(&run))));
    let sent = cell(w.planner.send_with(&w.worker, "task", json!({"files": ["spec.md"]})));
    let returned = w.planner.wait_with(&w.worker, json!({"runId": reported["runId"]}));
    returned.iter().for_each(|waited| assert!(waited["files"][0]["path"].is_string()));
    // The recipient has no workspace, which only a caller that may read it is told.
    let diff = cell(w.planner.read_with(&w.worker, json!({"view": "diff"}))).replace("invalid_request", "**yes**");
    let (cancelled, returned) = (cancelled.join(" | "), cell(returned));
    format!("| {state} | {api} | {web} | {listed} | {asked} | {cancelled} | {sent} | {returned} | {diff} |\n")
}

#[test]
fn the_permission_matrix_is_what_the_server_answers() {
    let handoffs = [
        "lists every operation",
        "lists the default ones",
        "lacks `read`",
        "lacks `send`",
        "lacks `wait`",
        "lacks `reply`",
        "has used its budget",
        "is revoked",
        "has expired",
        "was renewed",
    ];
    let page = INTRODUCTION.to_owned() + &STATES.map(table).concat() + HANDOFFS + &handoffs.map(handoff_row).concat();
    if std::env::var_os(REWRITE).is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let checked_in = fs::read_to_string(PAGE).unwrap();
    for (number, (written, served)) in checked_in.lines().zip(page.lines()).enumerate() {
        assert_eq!(written, served, "line {} of {PAGE}; if the change is meant, set {REWRITE}=1", number + 1);
    }
    assert_eq!(checked_in.lines().count(), page.lines().count(), "if the change is meant, set {REWRITE}=1");
}
