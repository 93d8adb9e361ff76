//! `hallpass token inspect`, with no server.

use base64::{Engine, engine::general_purpose::URL_SAFE};
use biscuit_auth::{Biscuit, BlockBuilder, KeyPair, UnverifiedBiscuit, format::schema, macros::block};
use hallpass::{
    grant::{Keyring, RootKey, Scope, Token, Verifier},
    model::{Address, Operation},
};
use prost::Message;

use crate::support::*;

fn token(key: &RootKey, expiry: &str) -> Token {
    let holder = Address::new("env_a".parse().unwrap(), "planner".parse().unwrap());
    let scope = Scope::for_thread(&holder, ["api", "web"].map(|id| id.parse().unwrap()));
    let whole = key.mint(&"gr_1".parse().unwrap(), &scope.with_expiry(Some(expiry.parse().unwrap()))).unwrap();
    whole
        .attenuate(&Scope::default().with_operations([Operation::Read]).with_projects(["api".parse().unwrap()]))
        .unwrap()
}

fn inspect(input: &str, arguments: &[&str]) -> Output {
    let scratch = tempfile::tempdir().unwrap();
    run(hallpass().arg("--data-dir").arg(scratch.path().join("none")).args(["token", "inspect"]).args(arguments), input)
}

/// The exit status and the report.
fn checked(input: &str, key: &RootKey) -> (i32, Value) {
    let output = inspect(input, &["--json", "--key", &key.public().to_string()]);
    (output.code.unwrap(), serde_json::from_str(&output.stdout).unwrap())
}

#[test]
fn it_shows_blocks_signatures_the_effective_scope_and_revocation_ids() {
    let key = RootKey::generate(7);
    let token = token(&key, "2999-01-31T00:00:00Z");
    let (status, report) = checked(token.expose(), &key);
    assert_eq!(
        (status, &report["valid"], &report["rootKeyId"], &report["grantId"]),
        (0, &json!(true), &json!(7), &json!("gr_1"))
    );
    assert_eq!(
        (&report["scope"]["target_project"], &report["scope"]["operation"]),
        (&json!(["api"]), &json!(["read"]))
    );
    assert_eq!(report["expiresAt"], "2999-01-31T00:00:00Z");
    let verified = Verifier::new(Keyring::default().with(7, key.public())).verify(&token).unwrap();
    assert_eq!(
        report["blocks"].each("revocationId"),
        Vec::from_iter(verified.revocation_ids().iter().map(ToString::to_string))
    );

    let keys = format!("{},ed25519/{}", RootKey::generate(1).public(), key.public());
    let text = inspect(token.expose(), &["--key", &keys]).ok();
    assert_mentions(
        &text,
        &["all verify", "Block 1\n  check if target_project($x), {\"api\"}.contains($x);", "It is good"],
    );
    assert!(!text.contains(token.expose()));
}

#[test]
fn a_token_is_read_however_it_was_pasted() {
    let key = RootKey::generate(1);
    let token = token(&key, "2999-01-31T00:00:00Z");
    let (clean, text) = (checked(token.expose(), &key), token.expose());
    for pasted in [
        format!("\u{feff}  {text}\r\n"),
        format!("{}\r\n{}", &text[..64], text[64..].trim_end_matches('=')),
        format!("biscuit:{text}"),
        format!("\"{text}\"\n"),
        json!({"id": "gr_1", "token": text}).to_string(),
    ] {
        assert_eq!(checked(&pasted, &key), clean);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    assert_mentions(&inspect("", &[file.path().to_str().unwrap()]).ok(), &["gr_1"]);
}

#[test]
fn a_token_that_is_not_good_is_shown_all_the_same_and_exits_3() {
    let key = RootKey::generate(1);
    let good = token(&key, "2999-01-31T00:00:00Z");
    let with_fact = UnverifiedBiscuit::from_base64(good.expose())
        .unwrap()
        .append(block!("operation({text});", text = "send\nIt is good"));
    let with_fact = with_fact.unwrap().to_base64().unwrap();
    for (input, key, signatures, problem) in [
        (good.expose(), &RootKey::generate(1), "invalid", "signatures do not verify"),
        (token(&key, "2020-01-31T00:00:00Z").expose(), &key, "valid", "expired at 2020-01-31"),
        (&with_fact, &key, "valid", "block 2 of the token has a fact"),
    ] {
        let (status, report) = checked(input, key);
        assert_eq!((status, &report["valid"], report["signatures"].text()), (3, &json!(false), signatures));
        assert_mentions(report["problem"].text(), &[problem]);
        assert!(report["blocks"].list().len() >= 2);
    }
    assert!(!inspect(&with_fact, &[]).ok().lines().any(|line| line.trim_start().starts_with("It is good")));
    assert_mentions(&inspect(good.expose(), &[]).ok(), &["NOT CHECKED", "Anyone could have written this"]);
}

#[test]
fn a_block_of_random_bytes_is_a_bad_signature_and_hides_no_other_block() {
    let key = RootKey::generate(1);
    let bytes = URL_SAFE.decode(token(&key, "2999-01-31T00:00:00Z").expose()).unwrap();
    let mut damaged = schema::Biscuit::decode(&*bytes).unwrap();
    damaged.blocks[0].block = vec![0xff; 32];
    let (status, report) = checked(&URL_SAFE.encode(damaged.encode_to_vec()), &key);
    assert_eq!((status, report["signatures"].text()), (3, "invalid"));
    assert_mentions(report["problem"].text(), &["signatures do not verify"]);
    assert_eq!(report["blocks"][0]["datalog"][0], r#"grant("gr_1");"#);
    assert_eq!(report["blocks"][1]["datalog"], Value::Null);
}

#[test]
fn a_third_partys_block_shows_the_keys_that_it_trusts() {
    let [root, first, second] = [(); 3].map(|()| KeyPair::new());
    let checks = [&first, &second, &second].map(|key| format!("check if true trusting {};", key.public()));
    let block = |code: &str| BlockBuilder::new().code(code).unwrap();
    let token = Biscuit::builder().code(&checks[0]).unwrap().build(&root).unwrap();
    let foreign = token.third_party_request().unwrap().create_block(&first.private(), block(&checks[1])).unwrap();
    let token = token.append_third_party(first.public(), foreign).unwrap().append(block(&checks[2])).unwrap();
    let report = inspect(&token.to_base64().unwrap(), &["--json"]).json();
    assert_eq!(Vec::from_iter(report["blocks"].list().iter().map(|block| block["datalog"][0].text())), checks);
}

#[test]
fn what_is_no_token_is_an_error_that_repeats_none_of_it() {
    let token = token(&RootKey::generate(1), "2999-01-31T00:00:00Z");
    let text = token.expose();
    assert_mentions(&inspect("", &[]).failure(), &["there is no token"]);
    assert_mentions(&inspect(&text[..text.len() / 2], &[]).failure(), &["check that all of it was copied"]);
    assert_mentions(&inspect(&"A".repeat(50_000), &[]).failure(), &["at most 32 KiB"]);
    assert_mentions(&inspect(text, &["--key", "abc"]).failure(), &["64 hexadecimal digits"]);
    let misplaced = inspect("", &[text]).failure();
    assert!(misplaced.contains("standard input") && !misplaced.contains(&text[..40]), "{misplaced}");
}
