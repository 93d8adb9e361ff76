//! `[limits]` in `hallpass.toml`

use std::fs;

use crate::{support::*, *};

const LIMITS: &str = r#"[limits]
max_lifetime = "7d"
max_runtime_mode = "auto-accept-edits"
max_interaction_mode = "plan"
never_grant = [" WEB "]
"#;

fn within() -> Value {
    json!({
        "targetProjectIds": ["api"], "maxRuntimeMode": "auto-accept-edits", "maxInteractionMode": "plan",
        "expiresAt": from_now(7 * 86_400),
    })
}

/// Terms that break one limit each, and the key that says so.
fn breaches() -> [(Value, &'static str); 5] {
    [
        (json!({"expiresAt": null}), "max_lifetime"),
        (json!({"expiresAt": from_now(8 * 86_400)}), "max_lifetime"),
        (json!({"maxRuntimeMode": "auto"}), "max_runtime_mode"),
        (json!({"maxInteractionMode": "default"}), "max_interaction_mode"),
        (json!({"targetProjectIds": ["api", "web"]}), "never_grant"),
    ]
}

#[test]
fn minting_editing_previewing_and_inviting_past_a_limit_are_refused() {
    let w = listening().config(LIMITS).world();
    let holder = json!({"sourceThreadId": "planner"});
    let grant = w.post("/grants", merged(within(), holder.clone()));
    let path = format!("/grants/{}", grant["id"].text());
    w.invite(within());
    for (breach, key) in breaches() {
        let terms = merged(within(), breach.clone());
        for refused in [
            w.api("POST", "/grants", merged(terms.clone(), holder.clone())),
            w.api("POST", "/review/preview", merged(terms.clone(), holder.clone())),
            w.api("PATCH", &path, breach),
            w.api("POST", "/invites", terms),
        ] {
            assert_mentions(refused.problem(&[400])["detail"].text(), &["hallpass.toml", key]);
        }
    }
    assert_eq!(w.items("/grants"), json!([grant]));
    let all = w.cli("grant create planner --to web --max-mode auto").failure();
    assert_mentions(&all, &["never_grant", "--max-mode", "--max-interaction-mode", "--expires"]);
    w.cli("grant create aide --to api --max-interaction-mode plan --expires 7d").ok();
}

#[test]
fn limits_hold_at_both_ends_of_a_link() {
    let (desk, mut vm) = (Server::with().config(LIMITS).world(), listening().world());
    let [early, late] = [(); 2].map(|()| vm.invite(json!({"targetProjectIds": ["web"], "maxRuntimeMode": "auto"})));
    desk.post("/links", json!({"invite": early, "name": "vm"}));
    let abroad =
        json!({"sourceThreadId": "planner", "environmentId": vm.environment_id(), "targetProjectIds": ["web"]});
    let broad = merged(merged(within(), abroad.clone()), json!({"maxRuntimeMode": "auto"}));
    assert_mentions(desk.api("POST", "/grants", broad).problem(&[400])["detail"].text(), &["max_runtime_mode"]);
    // `never_grant` names projects of the desk, and this `web` is another.
    desk.post("/grants", merged(within(), abroad));

    // An invite from before a limit does not get round it.
    let address = desk.items("/links")[0]["address"].text().replace("https://", "");
    vm.setup = Server::with().flags(&["--link-listen", &address]);
    fs::write(vm.data.join("hallpass.toml"), LIMITS).unwrap();
    vm.crash();
    eventually("the listener has its port back", || vm.launch(vm.serve_command(0)).ok());
    let refused = Server::new().api("POST", "/links", json!({"invite": late, "name": "vm"}));
    assert_mentions(refused.problem(&[400])["detail"].text(), &["never_grant"]);
    assert_eq!(vm.items("/links").list().len(), 1);
}

#[track_caller]
fn assert_refused(answer: Answer, code: &str, limit: &str) {
    assert_eq!(answer.code(), code);
    assert_mentions(&format!("{answer:?}"), &[limit]);
}

#[test]
fn an_older_grant_gets_only_what_the_limits_allow_until_they_are_lifted() {
    let w = World::new();
    for thread in [&w.planner, &w.worker] {
        w.change(thread, mode("auto"));
    }
    let planning = w.thread_with("planning", "api", json!({"interactionMode": "plan"}));
    let grant = w.grant(&w.planner, &["api", "web"]);
    w.planner.send(&w.stranger, "before").unwrap();
    w.reconfigure(LIMITS);

    assert_refused(w.planner.read(&w.stranger), "capability_denied", "never_grant");
    assert_refused(w.stranger.send(&w.planner, "a reply"), "capability_denied", "never_grant");
    assert_refused(w.planner.send(&w.worker, "work"), "runtime_mode_escalation_denied", "max_runtime_mode");
    assert_refused(w.planner.send(&w.peer, "work"), "interaction_mode_escalation_denied", "max_interaction_mode");
    w.planner.send(&planning, "work").unwrap();
    assert!(!w.planner.sees().contains(&w.stranger.id));
    let shown = w.get(&format!("/grants/{grant}"));
    assert_eq!((&shown["targetProjectIds"], shown["maxRuntimeMode"].text()), (&json!(["api"]), "auto-accept-edits"));
    let limits = ["never_grant", "max_runtime_mode", "max_interaction_mode", "max_lifetime"];
    assert_eq!(shown["takenByLimits"].each("limit"), limits);
    assert_mentions(&w.cli(&format!("grant show {grant}")).ok(), &limits);
    assert_mentions(&w.cli("grant list").ok(), &["active (limited)"]);
    assert_mentions(w.finding("breaks-limit")["reason"].text(), &limits);
    assert_eq!(w.who("web")["waysIn"], json!([]));

    w.reconfigure("");
    w.planner.read(&w.stranger).unwrap();
    w.planner.send(&w.worker, "work").unwrap();

    // Its fix writes the limits into the token.
    w.reconfigure(LIMITS);
    w.mend(&w.finding("breaks-limit"));
    assert!(w.findings("breaks-limit").is_empty());
    w.reconfigure("");
    assert_eq!(w.get(&format!("/grants/{grant}"))["expiresAt"], shown["expiresAt"]);
    assert_eq!(w.planner.read(&w.stranger).code(), "thread_not_found");
}

#[test]
fn max_lifetime_ends_an_older_grant_for_good() {
    let w = World::new();
    let grant = w.grant(&w.planner, &["api"]);
    w.reconfigure("limits.max_lifetime = '1s'");
    eventually("the grant has ended", || (w.state(&grant) == "expired").then_some(()));
    assert_refused(w.planner.read(&w.worker), "grant_expired", "max_lifetime");
    // A write that comes after the one which stores the end.
    w.project("later");
    w.reconfigure("");
    assert_refused(w.planner.read(&w.worker), "grant_expired", "max_lifetime");
}

#[test]
fn max_thread_runtime_mode_lowers_managed_threads_and_shuts_off_broader_external_ones() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    w.create_thread("managed", "api", json!({"agent": "idle", "runtimeMode": "full-access"}));
    for thread in [&w.worker, &w.peer] {
        w.change(thread, mode("auto"));
    }
    w.reconfigure(&format!("limits.max_thread_runtime_mode = 'auto-accept-edits'\n{IDLE_AGENT}"));
    for id in ["managed", "worker"] {
        let shown = w.get(&format!("/threads/{id}"));
        assert_eq!(shown["runtimeMode"], "auto-accept-edits");
        assert_mentions(shown["limited"].text(), &["max_thread_runtime_mode"]);
        assert_mentions(&w.cli(&format!("thread show {id}")).ok(), &[shown["limited"].text()]);
    }
    let list = w.cli("thread list").ok();
    assert_eq!(["(limited)", "(limited; its agent may be broader)"].map(|note| list.matches(note).count()), [1, 2]);
    assert_refused(w.worker.send(&w.peer, "work"), "runtime_mode_escalation_denied", "max_thread_runtime_mode");
    w.worker.send("managed", "work").unwrap();
    let started = w.worker.call("handoff_start", json!({"projectId": "api", "message": "work"})).unwrap();
    assert_eq!(w.get(&format!("/threads/{}", started["threadId"].text()))["limited"], Value::Null);
    for refused in [
        w.api("PATCH", "/threads/planner", mode("auto")),
        w.api("POST", "/threads", json!({"projectId": "api", "title": "New", "runtimeMode": "auto"})),
        w.api("POST", "/threads/planner/join", json!({"confinement": "confined", "runtimeMode": "auto"})),
    ] {
        assert_mentions(refused.problem(&[400])["detail"].text(), &["max_thread_runtime_mode"]);
    }
    assert_eq!(json!(w.findings("breaks-limit")).each("threadId"), ["peer", "worker", "managed"]);

    w.reconfigure(IDLE_AGENT);
    assert_eq!(w.get("/threads/managed")["runtimeMode"], "full-access");
}

#[test]
fn require_confinement_overrules_every_choice_against_it() {
    let w = Server::with().config(IDLE_AGENT).world();
    w.allow_starts("api");
    w.patch("/projects/api", json!({"confine": false}));
    w.create_thread("managed", "api", json!({"agent": "idle"}));
    let shown = || (w.get("/projects/api")["confine"].take(), w.get("/threads/managed")["confinement"].take());

    w.reconfigure(&format!("limits.require_confinement = true\n[agents]\nconfine = false\n{IDLE_AGENT}"));
    assert_eq!(shown(), (json!(true), json!("confined")));
    assert_mentions(w.finding("breaks-limit")["reason"].text(), &["api", "require_confinement"]);
    for refused in [
        w.api("PATCH", "/projects/web", json!({"confine": false})),
        w.api("POST", "/projects", json!({"name": "New", "confine": false})),
        w.api("POST", "/threads/planner/join", json!({"confinement": "unconfined"})),
    ] {
        assert_mentions(refused.problem(&[400])["detail"].text(), &["require_confinement"]);
    }
    w.reconfigure(IDLE_AGENT);
    assert_eq!(shown(), (json!(false), json!("unconfined")));
}

#[test]
fn the_limits_of_either_end_bind_an_older_grant_over_a_link() {
    let (desk, vm) = (World::new(), listening().world());
    for (server, thread) in [(&desk, "planner"), (&vm, "worker")] {
        server.change(thread, mode("auto"));
    }
    let invite = vm.invite(json!({"targetProjectIds": ["api"], "maxRuntimeMode": "auto"}));
    desk.post("/links", json!({"invite": invite, "name": "vm"}));
    let remote = json!({"environmentId": vm.environment_id()});
    desk.grant_with(&desk.planner, &["api"], remote.clone());
    let send = || desk.planner.send_with("worker", "work", remote.clone());
    send().unwrap();

    let limit = "limits.max_runtime_mode = 'approval-required'";
    desk.reconfigure(limit);
    assert_refused(send(), "runtime_mode_escalation_denied", "max_runtime_mode");
    desk.reconfigure("");

    let (mut vm, address) = (vm, desk.items("/links")[0]["address"].text().replace("https://", ""));
    vm.setup = Server::with().flags(&["--link-listen", &address]);
    fs::write(vm.data.join("hallpass.toml"), limit).unwrap();
    vm.crash();
    eventually("the listener has its port back", || vm.launch(vm.serve_command(0)).ok());
    let answer = eventually("the link is back", || Some(send()).filter(|it| it.code() != "environment_unreachable"));
    assert_eq!(answer.code(), "runtime_mode_escalation_denied");
}

#[test]
fn never_grant_takes_a_name_too_and_an_entry_that_fits_nothing_is_a_finding() {
    let w = Server::with().config("limits.never_grant = ['the vault', \"valut\\n\"]").world();
    w.post("/projects", json!({"id": "v1", "name": "The Vault"}));
    assert_mentions(&w.cli("grant create planner --to v1").failure(), &["\"The Vault\" (v1), which never_grant"]);
    assert_mentions(w.finding("unmatched-limit")["reason"].text(), &["\"valut\\n\""]);
}

#[test]
fn never_grant_follows_a_project_that_is_renamed() {
    let w = Server::with().config("limits.never_grant = ['the vault']").world();
    w.post("/projects", json!({"id": "v1", "name": "The Vault"}));
    w.patch("/projects/v1", json!({"name": "Harmless"}));
    w.restart();
    assert_mentions(&w.cli("grant create planner --to v1").failure(), &["never_grant"]);
}

#[test]
fn never_grant_covers_the_projects_that_are_one_boundary_with_a_listed_one() {
    let (w, root) = (World::new(), tempfile::tempdir().unwrap());
    let folder = |name: &str| {
        std::fs::create_dir_all(root.path().join(name)).unwrap();
        root.path().join(name)
    };
    let listed = folder("code/repository/vault");
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(folder("code/repository"))
            .status()
            .unwrap()
            .success()
    );
    w.post("/projects", json!({"id": "vault", "name": "vault", "path": listed}));
    w.patch("/projects/api", json!({"path": listed}));
    w.grant(&w.planner, &["api"]);
    w.reconfigure("limits.never_grant = ['vault']");
    assert_refused(w.planner.read(&w.worker), "capability_denied", "never_grant");

    for (path, is_covered) in [
        ("code/repository/vault/inner", true),
        ("code/vault", false),
        ("code/repository/beside", true),
        ("elsewhere", false),
        ("code", true),
    ] {
        w.patch("/projects/api", json!({"path": folder(path)}));
        assert_eq!(w.planner.read(&w.worker).is_err(), is_covered, "{path}");
    }
    w.cli("project delete vault").ok();
    w.planner.read(&w.worker).unwrap();
}

#[test]
fn a_misspelt_key_or_value_stops_the_server_and_names_its_line() {
    for (config, line, hint) in [
        ("[limits]\n\nmax_lifetme = '7d'", "line 3", "max_lifetime"),
        ("# mine\n[limit]\nmax_lifetime = '7d'", "line 2", "limits"),
        ("max_lifetime = '7d'", "line 1", "limits"),
        ("[limits]\nmax_lifetime = '1 month'", "line 2", "as days"),
        ("[limits]\nmax_lifetime = 30", "line 2", "30d"),
        ("[limits]\nmax_runtime_mode = 'automatic'", "line 2", "auto-accept-edits"),
        ("[limits]\nnever_grant = 'web'", "line 2", "sequence"),
    ] {
        let server = Server::with().config(config).prepare();
        assert_mentions(&server.launch(server.serve_command(0)).unwrap_err(), &["hallpass.toml", line, hint]);
    }
}

#[test]
fn a_file_saved_on_windows_sets_the_same_limits() {
    let saved = format!(
        "\u{feff}{}",
        LIMITS.replace('\n', "\r\n").replace("7d", "1 Week").replace("auto-accept-edits", "Auto_Accept_Edits")
    );
    let [clean, saved] = [LIMITS, &saved].map(|config| {
        Server::with().config(config).world().cli("grant create planner --to web --max-mode auto").failure()
    });
    assert_eq!(saved, clean);
}

#[test]
fn a_host_as_wide_as_an_open_network_is_bound_by_max_network() {
    let w = World::new();
    w.patch("/projects/api", json!({"hosts": ["0.0.0.0/0", "git.example"]}));
    w.reconfigure("limits.max_network = 'listed'");
    assert_mentions(w.finding("breaks-limit")["reason"].text(), &["overrules 0.0.0.0/0"]);
    let network = w.get("/review")["network"].to_string();
    assert!(network.contains("git.example") && !network.contains("0.0.0.0"), "{network}");
    assert_mentions(&w.cli("network allow *.com --project web").failure(), &["as wide as an open network"]);
}

#[test]
fn a_ceiling_that_no_thread_may_reach_is_not_found_broad() {
    let w = World::new();
    w.grant_with(&w.planner, &["api"], json!({"maxRuntimeMode": "auto"}));
    w.finding("broad-ceiling");
    w.reconfigure("limits.max_thread_runtime_mode = 'auto-accept-edits'");
    assert!(w.findings("broad-ceiling").is_empty());
}
