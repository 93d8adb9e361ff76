//! Invites, and the commands that set a link up.

use super::*;

fn add(pc: &Server, invite: &str) -> Response {
    pc.api("POST", "/links", json!({"invite": invite, "name": "vm"}))
}

#[test]
fn two_commands_and_a_paste_link_two_machines() {
    let (pc, vm) = (World::new(), Server::with().flags(&LISTEN).world());
    let invite = vm.cli("link invite --projects api,Web --expires 2h --name pc --json").json()["invite"].take();
    let added = run(pc.command().args(["link", "add", "-", "--name", "vm"]), &format!(" {}\r\n", invite.text())).ok();
    let (outbound, inbound) = (pc.link(), vm.link());
    assert_eq!(outbound["fingerprint"], inbound["ownFingerprint"]);
    assert_eq!(outbound["ownFingerprint"], inbound["fingerprint"]);
    assert!(added.contains(outbound["fingerprint"].text()), "{added}");
    assert!(vm.cli("link list").ok().contains(inbound["fingerprint"].text()));

    let grant = pc.cli("grant create planner --to VM/api --json").json();
    assert_eq!((grant["environmentId"].text(), &grant["expiresAt"]), (&*vm.environment_id(), &inbound["expiresAt"]));
    pc.planner.send_with("worker", "hello", json!({"environmentId": vm.environment_id()})).unwrap();
    assert!(pc.cli("grant create planner --to vm/hq").failure().contains("has no project"));
    assert!(pc.cli("grant create planner --to vm/api,web").failure().contains("one environment"));
    assert!(pc.cli("grant create planner --to vm/api --max-mode auto").failure().contains("does not allow"));
    assert!(!(pc.log() + &vm.log()).contains(invite.text()));
}

#[test]
fn an_invite_works_once() {
    let vm = Server::with().flags(&LISTEN).world();
    let invite = vm.invite(json!({}));
    add(&Server::new(), &invite).ok();
    assert!(add(&Server::new(), &invite).problem(&[400, 422])["detail"].text().contains("used already"));
    assert_eq!(vm.items("/links").list().len(), 1);
}

#[test]
fn a_mistake_at_the_source_does_not_spend_the_invite() {
    let (pc, vm) = (Server::new(), Server::with().flags(&LISTEN).world());
    let invite = vm.invite(json!({}));
    assert!(add(&pc, &invite[..invite.len() - 9]).problem(&[400, 422])["detail"].text().contains("cut off"));
    assert!(add(&vm, &invite).problem(&[400, 422])["detail"].text().contains("itself"));
    pc.api("POST", "/links", json!({"invite": invite, "name": "v/m"})).problem(&[400, 422]);
    add(&pc, &invite).ok();
}

#[test]
fn the_link_listener_is_off_by_default_and_serves_nothing_else() {
    let body = json!({"targetProjectIds": ["api"]});
    assert!(World::new().api("POST", "/invites", body).problem(&[409])["detail"].text().contains("--link-listen"));

    let (p, proxy) = Pair::proxied();
    for (method, path) in [("GET", "/api/v1/grants"), ("POST", "/mcp"), ("GET", "/"), ("POST", "/link/v2/call")] {
        proxy.upstream.request(method, path).bearer(&p.vm.admin_token()).send().problem(&[404]);
    }
    proxy.upstream.request("POST", "/link/v1/call").bearer(&p.vm.admin_token()).send().problem(&[401]);
    p.vm.request("POST", "/link/v1/call").send().problem(&[404]);
}

#[test]
fn a_new_address_needs_no_new_pairing_but_must_hold_the_same_key() {
    let p = Pair::new();
    let other = Server::with().flags(&LISTEN).world();
    p.pc.cli(&format!("link edit vm --address {}", other.link_url())).ok();
    let refused = p.send("secret", json!({}));
    let message = refused.refused("environment_unreachable");
    assert!(message.contains("certificate") && message.contains("was not sent"), "{message}");
    assert!(p.pc.cli("link list").ok().contains("certificate"));

    p.vm.restart();
    p.pc.cli(&format!("link edit vm --address {}", p.vm.link_url())).ok();
    p.send("hello", json!({})).unwrap();
    eventually("the error clears", || p.pc.link()["lastError"].is_null().then_some(()));
    assert!(p.pc.link()["lastContactAt"].is_string());
}

#[test]
fn a_link_can_be_made_again_and_its_old_grants_stay_dead() {
    let p = Pair::new();
    add(&p.pc, &p.vm.invite(json!({}))).problem(&[409]);
    p.pc.cli("link revoke vm").ok();
    add(&p.pc, &p.vm.invite(json!({}))).ok();
    p.read("worker").refused("grant_revoked");
    p.pc.cli("grant create planner --to vm/api").ok();
    p.send("again", json!({})).unwrap();
    p.reply("welcome back").unwrap();
    p.pc.await_queue(&p.pc.planner, 1);
}

#[test]
fn the_end_of_an_old_link_never_falls_on_the_next() {
    let p = Pair::new();
    for _ in 0..20 {
        let invite = p.vm.invite(json!({}));
        p.pc.post(&format!("/links/{}/revoke", p.pc.link()["id"].text()), Value::Null);
        add(&p.pc, &invite).ok();
        p.pc.grant_with(&p.pc.planner, &["api"], p.abroad(json!({})));
        p.read("worker").unwrap();
    }
}

#[test]
fn an_expired_link_is_replaced_while_its_sync_is_still_held() {
    let (pc, vm) = (World::new(), Server::with().flags(&LISTEN).world());
    for _ in 0..3 {
        add(&pc, &vm.invite(json!({}))).ok();
        assert_eq!(pc.link()["state"], "active");
        vm.expire(vm.link()["grantId"].text());
        eventually("the source knows of the expiry", || (pc.link()["state"] == "expired").then_some(()));
    }
}

#[test]
fn a_cancel_that_the_destination_has_not_heard_survives_a_new_pairing() {
    let p = Pair::new();
    p.send("old work", json!({})).unwrap();
    // It comes back on another port.
    p.vm.restart();
    p.pc.cli("link revoke vm --cancel-queued").ok();
    add(&p.pc, &p.vm.invite(json!({}))).ok();
    assert_eq!(p.vm.queue("worker"), json!([]));
}

#[test]
fn a_destination_cannot_lengthen_a_grant_of_the_source() {
    let end = from_now(3600);
    let p = Pair::with(&[], json!({"expiresAt": end}));
    assert!(p.pc.cli("grant create aide --to vm/api --expires 90d --dry-run").ok().contains(&end));
    p.vm.patch(&format!("/grants/{}", p.link_grant()), json!({"expiresAt": null}));
    eventually("the source hears", || p.pc.link()["expiresAt"].is_null().then_some(()));
    assert_eq!(p.pc.get(&format!("/grants/{}", p.grant))["expiresAt"], end);
    p.read("worker").unwrap();
}

#[test]
fn revoking_everything_withdraws_open_invites() {
    let vm = Server::with().flags(&LISTEN).world();
    let invite = vm.invite(json!({}));
    vm.cli("grant revoke --all").ok();
    add(&Server::new(), &invite).problem(&[400, 422]);
    assert_eq!(vm.items("/links"), json!([]));
}

#[test]
fn commands_speak_of_a_link_by_its_name() {
    let p = Pair::new();
    for line in ["grant list", "grant show planner", "grant edit planner --expires 1h"] {
        assert!(p.pc.cli(line).ok().contains("vm/api"), "{line}");
    }
    for line in ["review who vm/api", "explain planner send vm/worker", "grant create aide --to vm"] {
        assert!(p.pc.cli(line).failure().contains("vm is a link"), "{line}");
    }
    assert!(p.pc.cli("grant revoke planner --cancel-queued").ok().contains("at the next contact"));
}

#[test]
fn an_invite_is_listed_without_its_secret_until_it_is_redeemed() {
    let (pc, vm) = (World::new(), Server::with().flags(&LISTEN).world());
    let [laptop, _] = ["laptop", "desk"].map(|name| vm.invite(json!({ "name": name })));
    let listed = vm.cli("link invites").ok();
    assert!(["laptop", "desk", "api, web"].iter().all(|it| listed.contains(it)), "{listed}");
    assert!(!vm.items("/invites").to_string().contains("hallpass_link"));
    add(&pc, &laptop).ok();
    assert_eq!(vm.items("/invites").each("name"), ["desk"]);
    vm.cli("grant revoke --all").ok();
    assert_eq!(vm.cli("link invites").ok(), "No invite is open.\n");
}

#[test]
fn one_invite_is_withdrawn_and_the_other_still_works() {
    let (pc, vm) = (World::new(), Server::with().flags(&LISTEN).world());
    let [laptop, desk] = ["laptop", "desk"].map(|name| vm.invite(json!({ "name": name })));
    let id = vm.cli("link withdraw Laptop --json").json()["id"].text().to_owned();
    let listed = vm.cli("link list").ok();
    assert!(listed.contains("desk") && !listed.contains("laptop"), "{listed}");
    vm.api("DELETE", &format!("/invites/{id}"), Value::Null).problem(&[404]);
    add(&pc, &laptop).problem(&[400, 422]);
    add(&pc, &desk).ok();
    assert!(vm.cli("link withdraw desk").failure().contains("no open invite"));
}
