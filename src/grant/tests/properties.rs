//! What holds for every token. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a run longer or different.

use std::time::Duration;

use biscuit_auth::{AuthorizerBuilder, AuthorizerLimits, error::Token::FailedLogic, format::schema};
use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use prost::Message;

use super::*;
use crate::model::{InteractionMode, RuntimeMode};

/// The first value is the one that the usual grant lets through. Some are prefixes of others, or Biscuit's own symbols.
fn values(name: Name) -> &'static [&'static str] {
    match name {
        Name::Environment | Name::SourceEnvironment => &["env_a", "env_b"],
        Name::SourceThread => &["planner", "query"],
        Name::TargetProject => &["api", "web", "ap", "read"],
        Name::Operation => Operation::WORDS,
        Name::RuntimeMode => RuntimeMode::WORDS,
        Name::InteractionMode => InteractionMode::WORDS,
    }
}

fn value(name: Name) -> impl Strategy<Value = &'static str> {
    prop_oneof![2 => Just(values(name)[0]), 1 => select(values(name))]
}

fn caveat() -> impl Strategy<Value = Caveat> {
    select(Name::ALL).prop_flat_map(|name| {
        prop_oneof![
            value(name).prop_map(move |value| Caveat::Is(name, value.into())),
            btree_set(value(name).prop_map(String::from), 0..3).prop_map(move |set| Caveat::In(name, set)),
            (0..20_i64).prop_map(|second| Caveat::Before(at(second))),
            (0..8_u64).prop_map(Caveat::MaxTasks),
        ]
    })
}

fn moment() -> impl Strategy<Value = (Call, Timestamp)> {
    let facts: Vec<_> = Name::ALL.iter().map(|&name| value(name)).collect();
    (facts, any::<bool>(), 0..10_000_u64, 0..4_u64).prop_map(|(facts, sends, milliseconds, tasks)| {
        let (source, modes) = (Address::new(id(facts[1]), id(facts[2])), Modes::new(id(facts[5]), id(facts[6])));
        let operation = if sends { Operation::Send } else { id(facts[4]) };
        (
            Call::new(id(facts[0]), source, operation, id(facts[3]), modes).with_tasks_used(tasks),
            at(0) + Duration::from_millis(milliseconds),
        )
    })
}

/// Stock Biscuit's verdict, from the token's text and with no cache.
fn fresh(token: &Token, call: &Call, now: Timestamp) -> bool {
    let facts: String = call.facts().iter().map(|(name, value)| format!("{name}({value:?});")).collect();
    let code = format!(
        "{facts} tasks({}); time({}); allow if true;",
        call.tasks().unwrap(),
        Timestamp::from_second(now.as_second()).unwrap()
    );
    let limits = AuthorizerLimits { max_time: Duration::from_secs(60), ..AuthorizerLimits::default() };
    let authorizer = AuthorizerBuilder::new().set_limits(limits).code(code).unwrap().build(&biscuit(token));
    match authorizer.unwrap().authorize() {
        Err(FailedLogic(_)) => false,
        other => other.map(|_| true).unwrap(),
    }
}

fn in_scope(scope: &Scope, call: &Call, now: Timestamp) -> bool {
    call.facts().iter().all(|&(name, value)| scope.admits(name, value))
        && scope.expires_at().is_none_or(|end| now < end)
        && scope.max_tasks().is_none_or(|most| call.tasks().unwrap() < most)
}

/// Datalog that is one of the four forms, or a near miss.
fn near_miss() -> impl Strategy<Value = String> {
    let pick = |words: &'static [&'static str]| prop_oneof![3 => Just(words[0]), 1 => select(words)];
    let start = pick(&["check if", "check all", "reject if", "operation(\"send\") <-"]);
    let name = pick(&["target_project", "operation", "time", "grant", "source_thread"]);
    let set = pick(&["{\"api\"}", "{,}", "{\"send\", \"web\"}", "[\"api\"]", "\"api\"", "{1}", "{\"api\": 1}"]);
    let body = prop_oneof![
        (name.clone(), pick(&["\"api\"", "\"send\"", "$x", "1", "null"]))
            .prop_map(|(name, it)| format!("{name}({it})")),
        (name, set, pick(&["contains", "starts_with", "intersection"]))
            .prop_map(|(name, set, method)| format!("{name}($x), {set}.{method}($x)")),
        (pick(&["time", "operation"]), pick(&["<", "<=", ">", "===", "!="]), 0..10_i64)
            .prop_map(|(name, compare, second)| format!("{name}($t), $t {compare} {}", at(second))),
        (pick(&["tasks", "time"]), pick(&["<", "<=", ">", "===", "!="]), -1..5_i64)
            .prop_map(|(name, compare, most)| format!("{name}($n), $n {compare} {most}")),
    ];
    let end = pick(&["", " or true", ", true", ", operation($o)", " trusting authority"]);
    let is_datalog = |(start, _, end): &(&str, String, &str)| !(start.ends_with("<-") && end.starts_with(" or"));
    (start, body, end)
        .prop_filter("a rule has no `or`", is_datalog)
        .prop_map(|(start, body, end)| format!("{start} {body}{end}"))
}

/// Appends any bytes as a well-signed block, as the holder of a token can.
fn with_raw_block(token: &Token, block: Vec<u8>) -> Token {
    use ed25519_dalek::{Signer, SigningKey};
    let mut token = schema::Biscuit::decode(&*token.to_bytes().unwrap()).unwrap();
    let Some(schema::proof::Content::NextSecret(secret)) = &token.proof.content else { panic!("sealed") };
    // The block names the key that signs it as the next one too, so the proof stays as it is.
    let next_key = token.blocks.last().unwrap_or(&token.authority).next_key.clone();
    let signed = [&block[..], &next_key.algorithm.to_le_bytes(), &next_key.key].concat();
    let signature = SigningKey::from_bytes(secret.as_slice().try_into().unwrap()).sign(&signed).to_vec();
    token.blocks.push(schema::SignedBlock { block, next_key, signature, external_signature: None, version: None });
    presented(&token.encode_to_vec()).unwrap()
}

/// A token derived from the usual grant is refused, or means what its scope says and no more than its parent.
fn refused_or_exact(token: &Token, moments: &[(Call, Timestamp)]) -> Result<(), TestCaseError> {
    let Ok(grant) = verifier().verify(token) else { return Ok(()) };
    for (call, now) in moments {
        match grant.decide(call, &none(), *now) {
            Err(Denial::Invalid(_)) => {}
            verdict => prop_assert_eq!(verdict.is_ok(), in_scope(grant.scope(), call, *now)),
        }
        prop_assert!(!in_scope(grant.scope(), call, *now) || in_scope(&scope(), call, *now));
    }
    Ok(())
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn attenuation_never_widens(blocks in vec(vec(caveat(), 0..3), 1..5), moments in vec(moment(), 8)) {
        let mut token = mint(&scope());
        let mut parent = verified(&token);
        for block in blocks {
            token = token.append(&block).unwrap();
            let child = verified(&token);
            prop_assert_eq!(child.blocks().last().unwrap(), &block);
            for (call, now) in &moments {
                prop_assert!(child.decide(call, &none(), *now).is_err() || parent.decide(call, &none(), *now).is_ok());
            }
            parent = child;
        }
    }

    #[test]
    fn the_cache_the_scope_and_a_fresh_authorizer_agree(
        blocks in vec(vec(caveat(), 0..3), 0..3),
        moments in vec((moment(), 0..20_i64), 6),
    ) {
        // One verifier for the whole family, whose tokens share an id and are asked the same calls.
        let (verifier, mut family) = (verifier(), vec![mint(&scope().with_ceiling(Modes::BROADEST))]);
        for block in blocks {
            family.push(family.last().unwrap().append(&block).unwrap());
        }
        for ((call, first), again) in moments {
            for (token, now) in family.iter().flat_map(|token| [(token, first), (token, at(again))]) {
                let (grant, expected) = (verifier.verify(token).unwrap(), fresh(token, &call, now));
                prop_assert_eq!(grant.decide(&call, &none(), now).is_ok(), expected);
                prop_assert_eq!(in_scope(grant.scope(), &call, now), expected);
                let analysed = verifier.verify(token).unwrap().for_analysis();
                prop_assert_eq!(analysed.decide(&call, &none(), now), grant.decide(&call, &none(), now));
            }
        }
    }
}

proptest! {
    #![proptest_config(config(512))]

    #[test]
    fn any_datalog_is_refused_or_exact(code in near_miss(), moments in vec(moment(), 6)) {
        refused_or_exact(&appended(&mint(&scope()), &code), &moments)?;
    }

    #[test]
    fn any_signed_bytes_are_refused_or_exact(
        block in vec(caveat(), 1..4),
        changes in vec((any::<Index>(), prop_oneof![any::<u8>(), 0..12_u8]), 0..3),
        moments in vec(moment(), 6),
    ) {
        let parent = mint(&scope());
        let child = schema::Biscuit::decode(&*parent.append(&block).unwrap().to_bytes().unwrap()).unwrap();
        let mut bytes = child.blocks[0].block.clone();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        let token = with_raw_block(&parent, bytes);
        prop_assert!(!changes.is_empty() || verifier().verify(&token).is_ok());
        refused_or_exact(&token, &moments)?;
    }

    #[test]
    fn any_text_is_refused(text in prop_oneof![".*", "[A-Za-z0-9_-]{0,200}"]) {
        prop_assert!(verifier().verify(&text.parse().unwrap()).is_err());
    }
}

#[test]
fn no_changed_bit_gives_more() {
    let token = mint(&scope().with_expiry(at(5))).attenuate(&Scope::default().with_projects([id("api")])).unwrap();
    let (verifier, bytes) = (verifier(), token.to_bytes().unwrap());
    let original = verifier.verify(&token).unwrap();
    for bit in 0..bytes.len() * 8 {
        let mut changed = bytes.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        // Protobuf has several spellings of one token. Each must be the same grant, and end with the same revocation.
        if let Ok(grant) = verifier.verify(&presented(&changed).unwrap()) {
            assert_eq!((grant.id(), grant.blocks()), (original.id(), original.blocks()), "bit {bit}");
            assert_eq!(grant.revocation_ids(), original.revocation_ids(), "bit {bit}");
        }
    }
}
