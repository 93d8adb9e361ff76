//! What the destination refuses of a request. The signer here is written from RFC 9421, apart from the server's.

use base64::{Engine, engine::general_purpose::STANDARD};
use ed25519_dalek::{Signer, SigningKey};
use sha2::{Digest, Sha256, Sha512};

use super::*;

/// A request that the PC made, to be changed and signed again.
#[derive(Clone)]
pub struct Forgery {
    upstream: Endpoint,
    pub key: [u8; 32],
    pub source: String,
    pub destination: String,
    pub epoch: String,
    pub created: i64,
    pub body: Value,
    pub components: Vec<&'static str>,
    /// Those other than `created`, `nonce` and `keyid`.
    pub parameters: &'static str,
    pub digest: fn(&str) -> String,
}

fn digest<D: Digest>(algorithm: &str, body: &str) -> String {
    format!("{algorithm}=:{}:", STANDARD.encode(D::digest(body)))
}

impl Forgery {
    pub fn of(p: &Pair, proxy: &Proxy) -> Self {
        let seen = proxy.last_call();
        Self {
            upstream: proxy.upstream.clone(),
            key: p.pc.identity(),
            source: p.here.clone(),
            destination: p.there.clone(),
            epoch: seen.headers["hallpass-epoch"].to_str().unwrap().into(),
            created: jiff::Timestamp::now().as_second(),
            body: serde_json::from_slice(&seen.body.unwrap()).unwrap(),
            components: vec!["@method", "@path", "content-digest", "hallpass-destination", "hallpass-epoch"],
            parameters: r#"alg="ed25519";tag="hallpass-link-v1""#,
            digest: |body| digest::<Sha256>("sha-256", body),
        }
    }

    pub fn request(&self) -> Request {
        let Self { source, destination, epoch, created, parameters, .. } = self;
        let (digest, nonce) = ((self.digest)(&self.body.to_string()), rand::random::<u64>());
        let value = |name| match name {
            "@method" => "POST",
            "@path" => "/link/v1/call",
            "content-digest" => &digest,
            "content-type" => "application/json",
            "hallpass-destination" => destination,
            _ => epoch,
        };
        let names = Vec::from_iter(self.components.iter().map(|name| format!("{name:?}"))).join(" ");
        let parameters = format!(r#"({names});keyid="{source}";{parameters};nonce="{nonce}";created={created}"#);
        let lines = String::from_iter(self.components.iter().map(|&name| format!("{name:?}: {}\n", value(name))));
        let base = format!("{lines}\"@signature-params\": {parameters}");
        let signature = STANDARD.encode(SigningKey::from_bytes(&self.key).sign(base.as_bytes()).to_bytes());
        (self.upstream.request("POST", "/link/v1/call").json(&self.body))
            .header("content-digest", &digest)
            .header("hallpass-destination", destination)
            .header("hallpass-epoch", epoch)
            .header("signature-input", &format!("hallpass={parameters}"))
            .header("signature", &format!("hallpass=:{signature}:"))
    }

    /// The code of the call's refusal, or `allowed`.
    pub fn verdict(&self) -> String {
        self.request().send().ok()["refused"]["refusal"]["code"].as_str().unwrap_or("allowed").into()
    }
}

#[track_caller]
fn refused(request: Request, cause: &str) {
    let problem = request.send().problem(&[401]);
    assert!(problem["detail"].text().contains(cause), "{problem}");
}

fn after_a_read() -> (Pair, Proxy, Forgery) {
    let (p, proxy) = Pair::proxied();
    p.read("worker").unwrap();
    let good = Forgery::of(&p, &proxy);
    assert_eq!(good.verdict(), "allowed");
    (p, proxy, good)
}

#[test]
fn a_stolen_token_is_nothing_without_the_sources_key() {
    let (p, proxy, good) = after_a_read();
    refused(Forgery { key: [7; 32], ..good.clone() }.request(), "identity key");
    refused(good.request().without("signature"), "not signed");

    // Nor does it serve another environment that has a link of its own.
    let thief = World::new();
    thief.post("/links", json!({"invite": p.vm.invite(json!({"address": proxy.address})), "name": "vm"}));
    assert_eq!(Forgery { key: thief.identity(), source: thief.environment_id(), ..good }.verdict(), "thread_not_found");
}

#[test]
fn a_request_with_a_bad_signature_is_in_the_audit_log_and_an_honest_one_is_not() {
    let (p, _proxy, good) = after_a_read();
    assert_eq!(p.vm.items("/audit?kind=call.refused"), json!([]));
    refused(Forgery { key: [7; 32], ..good }.request(), "identity key");
    let entry = &p.vm.items("/audit?kind=call.refused")[0];
    let found = [&entry["actor"], &entry["detail"]["action"], &entry["detail"]["code"]];
    assert_eq!(found, ["unknown", "link", "unauthenticated"]);
}

#[test]
fn a_replay_is_refused_across_a_restart_too() {
    let (p, proxy) = Pair::proxied();
    p.send("once", json!({})).unwrap();
    let seen = proxy.last_call();
    refused(seen.clone(), "replay");

    p.vm.restart();
    let again = Request { url: format!("{}/link/v1/call", p.vm.link_url()), ..seen };
    refused(again.clone(), "earlier run");
    let epoch = again.clone().send().header("hallpass-epoch").to_owned();
    refused(again.header("hallpass-epoch", &epoch), "was changed");
}

#[test]
fn a_changed_body_or_target_is_refused() {
    let (_p, _proxy, good) = after_a_read();
    let mut other = good.clone();
    other.body["call"]["read"]["threadId"] = "peer".into();
    refused(good.request().json(&other.body), "not the one that was signed");
    let digest = other.request().headers["content-digest"].to_str().unwrap().to_owned();
    refused(good.request().json(&other.body).header("content-digest", &digest), "was changed");
    let request = good.request();
    refused(Request { url: request.url.replace("/call", "/sync"), ..request }, "was changed");
    refused(good.request().header("hallpass-prefix", "/elsewhere"), "was changed");
}

#[test]
fn what_the_rfcs_leave_to_the_signer_is_accepted() {
    let (_p, _proxy, good) = after_a_read();
    let components = ["content-type"].into_iter().chain(good.components.iter().copied().rev()).collect();
    let both =
        |body: &str| format!("md5=:AA==:, {},{}", digest::<Sha512>("sha-512", body), digest::<Sha256>("sha-256", body));
    for other in [
        Forgery { components, ..good.clone() },
        Forgery { parameters: r#"tag="hallpass-link-v1";expires=99999999999"#, ..good.clone() },
        Forgery { digest: both, ..good.clone() },
        Forgery { digest: |body| digest::<Sha512>("sha-512", body), ..good.clone() },
    ] {
        assert_eq!(other.verdict(), "allowed");
    }

    let mut relabelled = good.request();
    for (name, proxys) in [("signature-input", r#"proxy=("@method");created=1"#), ("signature", "proxy=:AA==:")] {
        let own = relabelled.headers[name].to_str().unwrap().replacen("hallpass=", "sig1=", 1);
        relabelled = relabelled.header(name, proxys);
        relabelled.headers.append(name, own.parse().unwrap());
    }
    relabelled.send().ok();
}

#[test]
fn a_signature_that_covers_or_promises_too_little_is_refused() {
    let (_p, _proxy, good) = after_a_read();
    for (index, &name) in good.components.iter().enumerate() {
        let (mut fewer, mut repeated) = (good.clone(), good.clone());
        fewer.components.remove(index);
        repeated.components.push(name);
        refused(fewer.request(), "not signed");
        refused(repeated.request(), "not signed");
    }
    for (parameters, cause) in [
        (r#"tag="another-protocol""#, "not signed"),
        (r#"tag="hallpass-link-v1";alg="hmac-sha256""#, "not signed"),
        (r#"tag="hallpass-link-v1";expires=1"#, "expired"),
    ] {
        refused(Forgery { parameters, ..good.clone() }.request(), cause);
    }
    let one_wrong = |body: &str| format!("{}, {}", digest::<Sha256>("sha-256", body), digest::<Sha512>("sha-512", ""));
    refused(Forgery { digest: one_wrong, ..good.clone() }.request(), "not the one that was signed");
    refused(Forgery { digest: |_| "md5=:AA==:".into(), ..good }.request(), "not the one that was signed");
}

#[test]
fn a_request_for_another_environment_is_refused() {
    let (p, _proxy, good) = after_a_read();
    let astray = Forgery { destination: "env_other".into(), ..good }.request();
    refused(astray.clone(), "another environment");
    refused(astray.header("hallpass-destination", &p.there), "was changed");
}

#[test]
fn clock_skew_is_named() {
    let (_p, _proxy, good) = after_a_read();
    for skew in [-900, 900] {
        refused(Forgery { created: good.created + skew, ..good.clone() }.request(), "clock skew");
    }
    assert_eq!(Forgery { created: good.created - 120, ..good }.verdict(), "allowed");
}

#[test]
fn no_redirect_is_followed() {
    let (p, proxy) = Pair::proxied();
    p.read("worker").unwrap();
    let (before, location) = (proxy.calls().len(), format!("https://{}/link/v1/call", proxy.address));
    proxy.rewrite(move |_, response| {
        (response.status, response.text) = (307, String::new());
        response.headers.insert("location", location.parse().unwrap());
    });
    assert!(p.read("worker").refused("environment_unreachable").contains("no redirect"));
    assert_eq!(proxy.calls().len(), before + 1);
}
