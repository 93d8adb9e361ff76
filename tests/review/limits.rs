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

#[test]
fn an_older_grant_that_breaks_a_limit_still_works_and_is_a_finding_that_its_command_mends() {
    let w = World::new();
    let grants = breaches().map(|(breach, _)| w.grant_with(&w.planner, &[], merged(within(), breach)));
    w.grant_with(&w.aide, &[], within());
    let barred = w.grant_with(&w.aide, &[], merged(within(), json!({"targetProjectIds": ["web"]})));
    fs::write(w.data.join("hallpass.toml"), LIMITS).unwrap();
    w.restart();
    w.planner.read(&w.stranger).unwrap();

    let found = w.findings("breaks-limit");
    assert_eq!(json!(found).each("grantId"), [&grants[..], std::slice::from_ref(&barred)].concat());
    for (finding, (_, key)) in found.iter().zip(breaches()) {
        assert_mentions(finding["reason"].text(), &[key]);
    }
    assert_eq!(w.cli("review --fail-on high").code, Some(3));
    found.iter().for_each(|finding| w.mend(finding));
    w.cli("review --fail-on high").ok();
    assert_eq!(
        (grants.map(|grant| w.state(&grant)), w.state(&barred)),
        (["active"; 5].map(String::from), "revoked".into())
    );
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
