//! Minting, narrowing, verifying and revoking: each good token beside a bad one.

use std::{collections::BTreeSet, time::Duration};

use super::*;
use crate::model::{InteractionMode, ProjectId, RuntimeMode};

fn failed(grant: &VerifiedGrant, call: &Call) -> Option<(usize, Option<Name>)> {
    match grant.decide(call, &none(), at(0)) {
        Ok(()) => None,
        Err(Denial::Caveat { block, caveat }) => Some((block, caveat.name())),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_minted_token_is_the_documented_datalog() {
    let ceiling = Modes::new(RuntimeMode::AutoAcceptEdits, InteractionMode::Plan);
    let token = mint(&scope().with_operations([Operation::Read]).with_ceiling(ceiling).with_expiry(at(0)));
    let checks = [
        r#"check if environment("env_a")"#,
        r#"check if source_environment("env_a")"#,
        r#"check if source_thread("planner")"#,
        r#"check if target_project($x), {"api", "web"}.contains($x)"#,
        r#"check if operation($x), {"read"}.contains($x)"#,
        r#"check if runtime_mode($x), {"approval-required", "auto-accept-edits"}.contains($x)"#,
        r#"check if interaction_mode($x), {"plan"}.contains($x)"#,
        "check if time($t), $t < 2027-01-15T08:00:00Z",
    ];
    assert_eq!(biscuit(&token).print_block_source(0).unwrap(), format!("grant(\"gr_1\");\n{};\n", checks.join(";\n")));
    let grant = verified(&token);
    assert_eq!(grant.blocks()[0].iter().map(ToString::to_string).collect::<Vec<_>>(), checks);
    assert_eq!((grant.id().as_str(), grant.scope().ceiling()), ("gr_1", Some(ceiling)));
    assert_eq!(grant.scope().projects(), [id::<ProjectId>("api"), id("web")]);
    assert_eq!(grant.scope().operations(), [Operation::Read]);
}

#[test]
fn each_fact_is_checked() {
    let ceiling = Modes::NARROWEST;
    let grant = verified(&mint(&scope().with_operations([Operation::Send]).with_ceiling(ceiling)));
    let ask = |environment, source, operation, project, modes| {
        failed(&grant, &Call::new(id(environment), source, operation, id(project), modes)).and_then(|(_, name)| name)
    };
    let (planner, send) = (|| address("planner"), Operation::Send);
    let namesake = Address::new(id("env_b"), id("planner"));
    let broader = Modes::new(RuntimeMode::AutoAcceptEdits, InteractionMode::Plan);
    assert_eq!(ask("env_a", planner(), send, "api", ceiling), None);
    assert_eq!(ask("env_b", planner(), send, "api", ceiling), Some(Name::Environment));
    assert_eq!(ask("env_a", namesake, send, "api", ceiling), Some(Name::SourceEnvironment));
    assert_eq!(ask("env_a", address("aide"), send, "api", ceiling), Some(Name::SourceThread));
    assert_eq!(ask("env_a", planner(), send, "ap", ceiling), Some(Name::TargetProject));
    assert_eq!(ask("env_a", planner(), Operation::Read, "api", ceiling), Some(Name::Operation));
    assert_eq!(ask("env_a", planner(), send, "api", broader), Some(Name::RuntimeMode));
    assert_eq!(ask("env_a", planner(), send, "api", Modes::default()), Some(Name::InteractionMode));
    assert_eq!(ask("env_a", address("aide"), send, "db", Modes::BROADEST), Some(Name::SourceThread));
}

#[test]
fn a_token_ends_at_its_earliest_expiry_though_its_verdict_is_cached() {
    let token = mint(&scope().with_expiry(at(20)));
    let token = token.attenuate(&Scope::default().with_expiry(at(10) + Duration::from_millis(900))).unwrap();
    let grant = verified(&token.attenuate(&Scope::default().with_expiry(at(30))).unwrap());
    let read = call(Operation::Read, "api");
    assert_eq!(grant.decide(&read, &none(), at(10) - Duration::from_nanos(1)), Ok(()));
    assert_eq!(grant.decide(&read, &none(), at(10)), Err(Denial::Expired(at(10))));
}

#[test]
fn a_date_past_the_last_timestamp_never_comes() {
    let grant = verified(&appended(&mint(&scope()), "check if time($t), $t < 9999-12-31T23:59:59Z"));
    assert_eq!(failed(&grant, &call(Operation::Read, "api")), None);
}

#[test]
fn a_block_narrows_and_cannot_widen() {
    let parent = mint(&scope());
    let child = verified(&parent.attenuate(&Scope::default().with_projects([id("api"), id("db")])).unwrap());
    assert_eq!(failed(&child, &call(Operation::Read, "api")), None);
    assert_eq!(failed(&child, &call(Operation::Read, "web")), Some((1, Some(Name::TargetProject))));
    assert_eq!(failed(&child, &call(Operation::Read, "db")), Some((0, Some(Name::TargetProject))));
    assert_eq!(child.scope().projects(), [id::<ProjectId>("api")]);
    assert!(child.descends_from(&verified(&parent)) && child.descends_from(&child));
    assert!(!verified(&parent).descends_from(&child) && !child.descends_from(&verified(&mint(&scope()))));
}

#[test]
fn an_empty_set_allows_nothing() {
    let grant = verified(&mint(&scope()).attenuate(&Scope::default().with_operations([])).unwrap());
    assert_eq!(failed(&grant, &call(Operation::Read, "api")), Some((1, Some(Name::Operation))));
    assert_eq!(grant.blocks()[1][0].to_string(), "check if operation($x), {,}.contains($x)");
}

#[test]
fn a_value_stays_a_value() {
    let value = "api\"); allow if true; //\n";
    let grant = verified(&mint(&scope()).append(&[Caveat::Is(Name::TargetProject, value.into())]).unwrap());
    assert_eq!(grant.blocks()[1][0].to_string(), r#"check if target_project("api\"); allow if true; //\n")"#);
    assert_eq!(failed(&grant, &call(Operation::Read, "api")), Some((1, Some(Name::TargetProject))));
    // An id is trimmed when a person types it, but Biscuit compares exactly.
    let spaced: Scope = [Caveat::Is(Name::TargetProject, " api".into())].iter().collect();
    assert_eq!(spaced.projects(), []);
}

#[test]
fn revoking_a_block_ends_what_was_derived_from_it_and_nothing_else() {
    let (parent, twin) = (mint(&scope()), mint(&scope()));
    let narrower = |token: &Token| token.attenuate(&Scope::default().with_projects([id("api")])).unwrap();
    let (child, sibling) = (narrower(&parent), narrower(&parent));
    let family = [&parent, &child, &narrower(&child), &sibling, &twin].map(verified);
    let alive = |revoked: &dyn RevocationList| {
        family.each_ref().map(|grant| match grant.decide(&call(Operation::Read, "api"), revoked, at(0)) {
            Err(Denial::Revoked) => false,
            other => other.map(|()| true).unwrap(),
        })
    };
    let [first, second] = family[1].revocation_ids().try_into().unwrap();
    assert_eq!(alive(&none()), [true; 5]);
    assert_eq!(alive(&BTreeSet::from([second])), [true, false, false, true, true]);
    assert_eq!(alive(&HashSet::from([first])), [false, false, false, false, true]);
    assert_eq!(first.as_bytes().as_slice(), biscuit(&parent).revocation_identifiers()[0]);
    assert_eq!(format!(" {first}\n").parse::<RevocationId>().unwrap(), first);
    assert!("abcd".parse::<RevocationId>().is_err());
}

#[test]
fn a_revocation_list_that_fails_denies() {
    struct Broken;
    impl RevocationList for Broken {
        fn is_revoked(&self, _: &RevocationId) -> Result<bool, LookupError> {
            Err("the disk is gone".into())
        }
    }
    let (grant, read) = (verified(&mint(&scope())), call(Operation::Read, "api"));
    assert_eq!(grant.decide(&read, &none(), at(0)), Ok(()));
    assert_eq!(grant.decide(&read, &Broken, at(0)), Err(Denial::Unavailable("the disk is gone".into())));
}

#[test]
fn a_run_limit_is_unavailable_and_the_next_call_works() {
    let (grant, read) = (verified(&mint(&scope())), call(Operation::Read, "api"));
    let forced = grant.decide_within(Duration::ZERO, &read, &none(), at(0));
    assert!(matches!(forced, Err(Denial::Unavailable(_))), "{forced:?}");
    assert_eq!(grant.decide(&read, &none(), at(0)), Ok(()));
    // The verdict is cached by now, so the authorizer does not run.
    assert_eq!(grant.decide_within(Duration::ZERO, &read, &none(), at(0)), Ok(()));
}

#[test]
fn tokens_with_one_id_share_no_verdict() {
    let (verifier, read) = (verifier(), call(Operation::Read, "web"));
    let [wide, narrow] = [scope(), scope().with_projects([id("api")])].map(|scope| mint(&scope));
    for _ in 0..2 {
        assert_eq!(failed(&verifier.verify(&wide).unwrap(), &read), None);
        assert_eq!(failed(&verifier.verify(&narrow).unwrap(), &read), Some((0, Some(Name::TargetProject))));
    }
}

#[test]
fn a_token_is_kept_without_its_checks_which_may_decode_to_megabytes() {
    // A token holds each string once, however many checks use it.
    let checks = vec![Caveat::Is(Name::TargetProject, "p".repeat(16_000)); 200];
    let (verifier, token) = (verifier(), mint(&scope()).append(&checks).unwrap());
    let [first, second] = [(); 2].map(|()| verifier.verify(&token).unwrap());
    assert!(std::ptr::eq(first.scope(), second.scope()) && !std::ptr::eq(first.blocks(), second.blocks()));
    assert!(first.blocks()[1] == checks && second.blocks()[1] == checks);
}

#[test]
fn more_tokens_than_stay_parsed_get_their_own_verdicts() {
    let verifier = verifier();
    let projects = |number: usize| (0..60).map(move |n| id(&format!("{number}-{n}-{}", "p".repeat(100))));
    let tokens = Vec::from_iter((0..80).map(|number| mint(&scope().with_projects(projects(number)))));
    tokens.iter().for_each(|token| drop(verifier.verify(token).unwrap()));
    for (number, token) in tokens.iter().enumerate() {
        let verdict = |of| {
            let project = projects(of).next().unwrap();
            let read = Call::new(id("env_a"), address("planner"), Operation::Read, project, Modes::default());
            failed(&verifier.verify(token).unwrap(), &read)
        };
        assert_eq!((verdict(number), verdict(number + 1)), (None, Some((0, Some(Name::TargetProject)))));
    }
}

#[test]
fn only_a_trusted_key_under_its_own_id_counts() {
    let sign = |key: RootKey| key.mint(&id("gr_1"), &scope()).unwrap();
    let second = RootKey::generate(2);
    let both = Verifier::new([&key(), &second].map(|it| (it.id(), it.public())).into_iter().collect());
    let token = sign(second);
    assert_eq!((both.verify(&token).unwrap().root_key_id(), token.root_key_id()), (2, Ok(Some(2))));
    assert_eq!(refusal(&token), InvalidToken::UnknownKey);
    assert_eq!(refusal(&sign(RootKey::generate(1))), InvalidToken::Signature);
    assert_eq!(both.verify(&sign(RootKey::from_secret(2, &[7; 32]))).unwrap_err(), InvalidToken::Signature);
}

#[test]
fn a_token_is_read_however_it_was_pasted() {
    let token = mint(&scope());
    let (start, end) = token.expose().split_at(76);
    assert_eq!(verified(&id(&format!(" {start}\r\n{}\n", end.trim_end_matches('=')))).id().as_str(), "gr_1");
    for pasted in [format!("{start}{end}\n"), format!("{start}{end}\r\n")] {
        assert_eq!(id::<Token>(&pasted).expose(), token.expose());
    }
    for bad in ["", "not a token!", start] {
        assert_eq!(refusal(&id(bad)), InvalidToken::Malformed);
    }
}

#[test]
fn a_sealed_token_works_and_cannot_be_narrowed() {
    let sealed = presented(&biscuit(&mint(&scope())).seal().unwrap().to_vec().unwrap()).unwrap();
    assert_eq!(failed(&verified(&sealed), &call(Operation::Read, "api")), None);
    assert_eq!(sealed.attenuate(&Scope::default()).unwrap_err(), InvalidToken::Sealed);
}

#[test]
fn a_public_key_is_a_strong_point() {
    let public = key().public();
    assert_eq!(format!(" ed25519/{public}\n").parse(), Ok(public));
    for bad in ["", "zz", &format!("01{}", "00".repeat(31))] {
        assert_eq!(bad.parse::<PublicKey>(), Err(InvalidKey));
    }
}

#[test]
fn secrets_do_not_print() {
    let token = mint(&scope());
    let printed = format!("{token:?} {:?} {:?} {:?}", key(), verified(&token), verifier());
    assert!(printed.contains("gr_1") && printed.contains(&key().public().to_string()));
    for secret in [&token.expose()[..40], "07070707", "7, 7, 7"] {
        assert!(!printed.contains(secret), "{printed}");
    }
}
