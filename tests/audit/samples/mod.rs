//! The sample tokens in `keys/` get the verdicts that are written beside them.

mod make;

use std::{collections::HashSet, fs, path::Path};

use hallpass::{
    grant::{Call, Denial, InvalidToken, Keyring, RevocationId, Verifier},
    model::{Address, Modes},
};

use crate::support::*;

fn verdict(verifier: &Verifier, token: &str, facts: &Value, revoked: &HashSet<RevocationId>) -> String {
    let grant = match token.parse().and_then(|token| verifier.verify(&token)) {
        Ok(grant) => grant,
        Err(invalid) => {
            let cause = match invalid {
                InvalidToken::Malformed => "malformed",
                InvalidToken::UnknownKey => "unknown_key",
                InvalidToken::Signature => "signature",
                InvalidToken::TooLarge | InvalidToken::TooManyBlocks => "size",
                InvalidToken::Form { .. } | InvalidToken::Unbounded(_) => "form",
                other => panic!("{other}"),
            };
            return format!("invalid: {cause}");
        }
    };
    let fact = |name: &str| facts[name].text();
    let call = Call::new(
        fact("environment").parse().unwrap(),
        Address::new(fact("source_environment").parse().unwrap(), fact("source_thread").parse().unwrap()),
        fact("operation").parse().unwrap(),
        fact("target_project").parse().unwrap(),
        Modes::new(fact("runtime_mode").parse().unwrap(), fact("interaction_mode").parse().unwrap()),
    );
    let call = facts["tasks"].as_u64().into_iter().fold(call, Call::with_tasks_used);
    match grant.decide(&call, revoked, fact("time").parse().unwrap()) {
        Ok(()) => "allowed".into(),
        Err(Denial::Revoked) => "revoked".into(),
        Err(Denial::Expired(_)) => "denied: time".into(),
        Err(Denial::Exhausted(_) | Denial::NoTaskCount) => "denied: tasks".into(),
        Err(Denial::Caveat { caveat, .. }) => format!("denied: {}", caveat.name().unwrap()),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn each_sample_token_gets_its_verdict() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("keys");
    if std::env::var_os("HALLPASS_REWRITE_SAMPLES").is_some() {
        make::write(&folder);
    }
    let samples: Value = serde_json::from_slice(&fs::read(folder.join("samples.json")).unwrap()).unwrap();
    let key = fs::read_to_string(folder.join("sample.pub")).unwrap().parse().unwrap();
    let verifier = Verifier::new(Keyring::default().with(samples["keyId"].as_u64().unwrap() as u32, key));
    let revoked = samples["revoked"].list().iter().map(|id| id.text().parse().unwrap()).collect();

    assert_eq!(samples["cases"], make::cases(), "run this test with HALLPASS_REWRITE_SAMPLES=1");
    for case in samples["cases"].list() {
        let facts = merged(samples["facts"].clone(), case["facts"].clone());
        let token = samples["tokens"][case["token"].text()].text();
        assert_eq!(verdict(&verifier, token, &facts, &revoked), case["verdict"], "{case}");
    }
}
