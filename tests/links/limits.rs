//! The destination's `[limits]`, as the source meets and shows them.

use crate::*;

/// Restarts the destination with these limits, on the same link port.
fn limit(p: &mut Pair, limits: &str) {
    let address = p.vm.link_url().trim_start_matches("https://").to_owned();
    p.vm.server.setup = Server::with().flags(&["--link-listen", &address]);
    std::fs::write(p.vm.data.join("hallpass.toml"), format!("[limits]\n{limits}")).unwrap();
    p.vm.crash();
    eventually("the listener has its port back", || p.vm.launch(p.vm.serve_command(0)).ok());
}

#[test]
fn a_link_that_the_destinations_lifetime_has_ended_is_expired_at_both_ends() {
    let mut p = Pair::new();
    limit(&mut p, "max_lifetime = '1s'");
    let refusal =
        eventually("the grant has expired", || p.read("worker").err().filter(|it| it.code == "grant_expired"));
    assert!(refusal.message.contains("max_lifetime"), "{refusal:?}");
    assert_eq!([p.pc.state(&p.grant), p.vm.state(&p.link_grant())], ["expired"; 2]);
    assert_eq!([&p.pc.link()["state"], &p.vm.link()["state"]], ["expired"; 2]);
}

#[test]
fn the_source_shows_what_the_destinations_limits_leave_and_give_back() {
    let mut p = Pair::new();
    let shown = |p: &Pair| p.pc.get(&format!("/grants/{}", p.grant));
    limit(&mut p, "max_interaction_mode = 'plan'\nnever_grant = ['api']");
    let grant = eventually("the source has heard", || Some(shown(&p)).filter(|it| it["maxInteractionMode"] == "plan"));
    assert_eq!(grant["targetProjectIds"], json!([]));
    assert_eq!(grant["takenByLimits"].each("limit"), ["never_grant", "max_interaction_mode"]);
    assert_eq!(p.pc.link()["maxInteractionMode"], "plan");

    limit(&mut p, "");
    eventually("the source has heard", || shown(&p)["takenByLimits"].is_null().then_some(()));
    p.send("task", json!({})).unwrap();
}
