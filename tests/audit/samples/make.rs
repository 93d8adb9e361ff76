//! Makes the samples, under a key that is never stored. The verdicts are written here, and not computed.

use std::{collections::BTreeMap, fs, path::Path};

use base64::{Engine, engine::general_purpose::URL_SAFE};
use biscuit_auth::{Algorithm, Biscuit, BlockBuilder, KeyPair, UnverifiedBiscuit};
use hallpass::{
    grant::{RootKey, Scope},
    model::{Address, InteractionMode, Modes, RuntimeMode, Timestamp},
};

use crate::support::*;

const KEY_ID: u32 = 1;

/// A token, the facts that differ from the usual ones, and the verdict.
pub fn cases() -> Value {
    let read = json!({"operation": "read", "interaction_mode": "plan"});
    let reading = |more| merged(read.clone(), more);
    let cases = [
        ("grant", json!({}), "allowed"),
        ("grant", json!({"target_project": "web", "runtime_mode": "auto-accept-edits"}), "allowed"),
        ("grant", reading(json!({"operation": "reply"})), "allowed"),
        ("grant", json!({"time": "2027-01-30T23:59:59Z"}), "allowed"),
        ("grant", json!({"time": "2027-01-31T00:00:00Z"}), "denied: time"),
        ("grant", json!({"environment": "env_b"}), "denied: environment"),
        ("grant", json!({"source_environment": "env_b"}), "denied: source_environment"),
        ("grant", json!({"source_thread": "worker"}), "denied: source_thread"),
        ("grant", json!({"target_project": "hq"}), "denied: target_project"),
        ("grant", json!({"target_project": "ap"}), "denied: target_project"),
        ("grant", json!({"runtime_mode": "auto"}), "denied: runtime_mode"),
        ("narrowed", read.clone(), "allowed"),
        ("narrowed", json!({}), "denied: operation"),
        ("narrowed", reading(json!({"target_project": "web"})), "denied: target_project"),
        ("narrowed", reading(json!({"time": "2027-01-15T00:00:00Z"})), "denied: time"),
        ("plan_only", json!({"interaction_mode": "plan"}), "allowed"),
        ("plan_only", json!({}), "denied: interaction_mode"),
        ("budget", json!({"tasks": 49}), "allowed"),
        ("budget", json!({"tasks": 50}), "denied: tasks"),
        ("budget", json!({"tasks": null}), "denied: tasks"),
        ("lowered_budget", json!({"tasks": 4}), "allowed"),
        ("lowered_budget", json!({"tasks": 5}), "denied: tasks"),
        ("raised_budget", json!({"tasks": 50}), "denied: tasks"),
        ("grant", json!({"tasks": null}), "allowed"),
        ("wider_check", json!({}), "allowed"),
        ("wider_check", json!({"target_project": "hq"}), "denied: target_project"),
        ("sealed", json!({}), "allowed"),
        ("link", json!({"source_environment": "env_b", "source_thread": "anyone"}), "allowed"),
        ("link", json!({}), "denied: source_environment"),
        ("16_blocks", json!({}), "allowed"),
        ("revoked", json!({}), "revoked"),
        ("child_of_revoked", json!({}), "revoked"),
        ("revoked_child", json!({}), "revoked"),
        ("cut_short", json!({}), "invalid: malformed"),
        ("altered", json!({"target_project": "ops"}), "invalid: signature"),
        ("other_key", json!({}), "invalid: signature"),
        ("other_key_id", json!({}), "invalid: unknown_key"),
        ("17_blocks", json!({}), "invalid: size"),
        ("with_fact", json!({}), "invalid: form"),
        ("with_rule", json!({}), "invalid: form"),
        ("with_reject", json!({}), "invalid: form"),
        ("with_expression", json!({}), "invalid: form"),
        ("with_third_party", json!({}), "invalid: form"),
        ("with_p256_key", json!({}), "invalid: form"),
        ("no_checks", json!({}), "invalid: form"),
    ];
    cases
        .into_iter()
        .map(|(token, facts, verdict)| json!({"token": token, "facts": facts, "verdict": verdict}))
        .collect()
}

fn block(code: &str) -> BlockBuilder {
    BlockBuilder::new().code(code).unwrap()
}

fn append(token: &UnverifiedBiscuit, code: &str) -> UnverifiedBiscuit {
    token.append(block(code)).unwrap()
}

pub fn write(folder: &Path) {
    let key = RootKey::generate(KEY_ID);
    let planner = Address::new("env_a".parse().unwrap(), "planner".parse().unwrap());
    let projects = ["api", "web"].map(|id| id.parse().unwrap());
    let scope = Scope::for_thread(&planner, projects.clone())
        .with_ceiling(Modes::new(RuntimeMode::AutoAcceptEdits, InteractionMode::Default))
        .with_expiry("2027-01-31T00:00:00Z".parse::<Timestamp>().unwrap());
    let mint = |key: &RootKey, scope: &Scope| {
        UnverifiedBiscuit::from_base64(key.mint(&"gr_01".parse().unwrap(), scope).unwrap().expose()).unwrap()
    };
    let (grant, revoked) = (mint(&key, &scope), mint(&key, &scope));
    let budget = mint(&key, &scope.clone().with_max_tasks(50));
    let harmless = r#"check if environment("env_a");"#;
    let (revoked_child, longest) =
        (append(&grant, harmless), (1..16).fold(grant.clone(), |it, _| append(&it, harmless)));
    let revocations = [&revoked, &revoked_child].map(|it| hex::encode(it.revocation_identifiers().last().unwrap()));

    let narrowing = r#"check if target_project("api"); check if operation($o), {"list", "read"}.contains($o);
        check if time($now), $now < 2027-01-15T00:00:00Z;"#;
    let link = Scope::for_environment(&"env_b".parse().unwrap(), &planner.environment, projects);
    let vouched =
        grant.third_party_request().unwrap().create_block(&KeyPair::new().private(), block(harmless)).unwrap();
    let p256 = KeyPair::new_with_algorithm(Algorithm::Secp256r1);
    let root = KeyPair::from_bytes(key.expose_secret(), Algorithm::Ed25519.into()).unwrap();
    let no_checks = Biscuit::builder().code(r#"grant("gr_01");"#).unwrap().root_key_id(KEY_ID).build(&root).unwrap();
    let tokens = [
        ("narrowed", append(&grant, narrowing)),
        ("plan_only", append(&grant, r#"check if interaction_mode("plan");"#)),
        ("wider_check", append(&grant, r#"check if target_project($x), {"api", "hq"}.contains($x);"#)),
        ("lowered_budget", append(&budget, "check if tasks($n), $n < 5;")),
        ("raised_budget", append(&budget, "check if tasks($n), $n < 500;")),
        ("budget", budget),
        ("sealed", grant.seal().unwrap()),
        ("link", mint(&key, &link)),
        ("17_blocks", append(&longest, harmless)),
        ("16_blocks", longest),
        ("child_of_revoked", append(&revoked, harmless)),
        ("revoked", revoked),
        ("revoked_child", revoked_child),
        ("other_key", mint(&RootKey::generate(KEY_ID), &scope)),
        ("other_key_id", mint(&RootKey::generate(KEY_ID + 1), &scope)),
        ("with_fact", append(&grant, r#"target_project("hq");"#)),
        ("with_rule", append(&grant, "seen($x) <- target_project($x);")),
        ("with_reject", append(&grant, r#"reject if operation("read");"#)),
        ("with_expression", append(&grant, r#"check if target_project($x), $x.starts_with("a");"#)),
        ("with_third_party", grant.append_third_party(&vouched.serialize().unwrap()).unwrap()),
        ("with_p256_key", grant.append_with_keypair(&p256, block(harmless)).unwrap()),
    ];
    let mut tokens = BTreeMap::from(tokens.map(|(name, token)| (name, token.to_vec().unwrap())));
    let grant = grant.to_vec().unwrap();
    let (mut altered, web) = (grant.clone(), grant.windows(3).position(|bytes| bytes == b"web").unwrap());
    altered[web..web + 3].copy_from_slice(b"ops");
    let cut_short = grant[..grant.len() / 2].to_vec();
    tokens.extend([("altered", altered), ("cut_short", cut_short), ("grant", grant)]);
    tokens.insert("no_checks", no_checks.to_vec().unwrap());

    let samples = json!({
        "keyId": KEY_ID,
        "facts": {
            "environment": "env_a", "source_environment": "env_a", "source_thread": "planner", "target_project": "api",
            "operation": "send", "runtime_mode": "approval-required", "interaction_mode": "default",
            "time": "2027-01-01T00:00:00Z", "tasks": 0,
        },
        "revoked": revocations,
        "cases": cases(),
        "tokens": BTreeMap::from_iter(tokens.into_iter().map(|(name, bytes)| (name, URL_SAFE.encode(bytes)))),
    });
    fs::write(folder.join("samples.json"), format!("{samples:#}\n")).unwrap();
    fs::write(folder.join("sample.pub"), format!("{}\n", key.public())).unwrap();
}
