//! The closed set of forms. Every refused token here is well signed, so only its form can be the cause.

use biscuit_auth::{KeyPair, builder_ext::BuilderExt, format::schema};
use prost::Message;

use super::*;
use crate::grant::denial::{MAX_BLOCKS, MAX_BYTES};

const OTHER_CHECK: &str = "a check in none of the four allowed forms";

fn form(block: usize, found: &'static str) -> InvalidToken {
    InvalidToken::Form { block, found }
}

fn serialized(biscuit: &Biscuit) -> Token {
    presented(&biscuit.to_vec().unwrap()).unwrap()
}

/// A token whose first block is `code` and `checks`, signed with the trusted key.
fn signed(code: &str, checks: &[Caveat]) -> Token {
    let root = KeyPair::from_bytes(key().expose_secret(), Algorithm::Ed25519.into()).unwrap();
    let builder = Biscuit::builder().merge(token::block(checks)).code(code).unwrap();
    serialized(&builder.root_key_id(1).build(&root).unwrap())
}

#[test]
fn the_three_forms_are_read_with_any_variable_name() {
    let code = r#"check if operation("read");
        check if target_project($time), {"api", "db"}.contains($time);
        check if time($now), $now < 2027-01-15T08:00:00Z;"#;
    let expected = [
        Caveat::Is(Name::Operation, "read".into()),
        Caveat::In(Name::TargetProject, ["api".into(), "db".into()].into()),
        Caveat::Before(at(0)),
    ];
    assert_eq!(verified(&appended(&mint(&scope()), code)).blocks()[1], expected);
}

#[test]
fn the_spellings_of_other_libraries_mean_what_biscuit_decides() {
    let block = BlockBuilder::new()
        .check_expiration_date(std::time::UNIX_EPOCH + at(5).as_duration().unsigned_abs())
        .check_operation("read");
    let block = block.code(r#"check if target_project($p), ["api", "db", "api"].contains($p)"#).unwrap();
    let text = biscuit(&mint(&scope())).append(block).unwrap().to_base64().unwrap();
    let grant = verified(&id(&format!(" biscuit:{text}\n")));
    assert_eq!((grant.scope().projects(), grant.scope().operations()), (vec![id("api")], vec![Operation::Read]));

    let allows = |operation, project, now| grant.decide(&call(operation, project), &none(), now).is_ok();
    let last_moment = at(6) - jiff::SignedDuration::from_nanos(1);
    assert!(allows(Operation::Read, "api", last_moment) && !allows(Operation::Read, "api", at(6)));
    assert!(!allows(Operation::Read, "web", at(0)) && !allows(Operation::Send, "api", at(0)));
}

#[test]
fn every_other_check_is_refused() {
    let token = mint(&scope());
    for code in [
        r#"reject if operation("send")"#,
        r#"check all operation($x), {"read"}.contains($x)"#,
        r#"check if operation("read") or operation("send")"#,
        r#"check if operation("read"), target_project("api")"#,
        r#"check if operation("read", "send")"#,
        r#"check if operation("read") trusting previous"#,
        r#"check if operation("read"), true"#,
        r#"check if user("root")"#,
        r#"check if grant("gr_1")"#,
        r#"check if Operation("read")"#,
        r#"check if time("now")"#,
        "check if true",
        "check if operation($x)",
        "check if operation(1)",
        r#"check if operation($x), $x == "read""#,
        r#"check if operation($x), $x.starts_with("r")"#,
        r#"check if operation($x), $x.matches("(a*)*b")"#,
        r#"check if operation($x), "read send".contains($x)"#,
        r#"check if operation($x), ["read", 1].contains($x)"#,
        r#"check if operation($x), [["read"]].contains($x)"#,
        r#"check if operation($x), !{"send"}.contains($x)"#,
        r#"check if operation($x), {"read"}.contains("read")"#,
        r#"check if operation($x), {"read"}.contains($x) || true"#,
        r#"check if operation($x), {"read"}.contains($x), true"#,
        r#"check if operation($x), {"read"}.any($y -> $y == $x)"#,
        r#"check if operation($x), {"read"}.extern::contains($x)"#,
        r#"check if user($x), {"root"}.contains($x)"#,
        r#"check if time($x), {"now"}.contains($x)"#,
        "check if operation($x), {1}.contains($x)",
        "check if operation($t), $t < 2030-01-01T00:00:00Z",
        "check if time($t), $t >= 2030-01-01T00:00:00Z",
        "check if time($t), $t > 2020-01-01T00:00:00Z",
        "check if time($t), 2020-01-01T00:00:00Z < $t",
        "check if time($t), $t < 1900000000",
        "check if time(2030-01-01T00:00:00Z)",
    ] {
        assert_eq!(refusal(&appended(&token, code)), form(1, OTHER_CHECK), "{code}");
    }
}

/// The last block's only query, changed as no builder would change it.
fn decode_with(code: &str, change: impl FnOnce(&mut schema::Rule)) -> Result<(), InvalidToken> {
    let mut token = schema::Biscuit::decode(&*appended(&mint(&scope()), code).to_bytes().unwrap()).unwrap();
    let mut block = schema::Block::decode(&*token.blocks[0].block).unwrap();
    change(&mut block.checks[0].queries[0]);
    token.blocks[0].block = block.encode_to_vec();
    form::decode(&token.encode_to_vec()).map(drop)
}

#[test]
fn an_unbound_variable_or_an_unknown_symbol_is_refused() {
    let other = schema::Term { content: Some(schema::term::Content::Variable(0)) };
    for code in [r#"check if operation($x), {"read"}.contains($x)"#, "check if time($t), $t < 2030-01-01T00:00:00Z"] {
        assert_eq!(decode_with(code, |_| {}), Ok(()));
        assert_eq!(decode_with(code, |query| query.body[0].terms[0] = other.clone()), Err(form(1, OTHER_CHECK)));
        assert_eq!(decode_with(code, |query| query.head.terms.push(other.clone())), Err(form(1, OTHER_CHECK)));
        assert_eq!(decode_with(code, |query| query.head.name = 5000), Err(form(1, OTHER_CHECK)));
    }
}

#[test]
fn facts_rules_and_trust_are_refused() {
    let token = mint(&scope());
    assert_eq!(refusal(&appended(&token, r#"operation("send")"#)), form(1, "a fact"));
    assert_eq!(refusal(&appended(&token, r#"grant("gr_2")"#)), form(1, "a fact"));
    assert_eq!(refusal(&appended(&token, "operation($x) <- target_project($x)")), form(1, "a rule"));
    let trusting = biscuit(&token).append(BlockBuilder::new().scope(biscuit_auth::builder::Scope::Previous)).unwrap();
    assert_eq!(refusal(&serialized(&trusting)), form(1, "a trust annotation"));

    // Nor does a good block after it hide a bad one, and this library appends to no such token.
    let bad = appended(&token, r#"operation("send")"#);
    assert_eq!(refusal(&appended(&bad, r#"check if operation("send")"#)), form(1, "a fact"));
    assert_eq!(bad.attenuate(&Scope::default()).unwrap_err(), form(1, "a fact"));
}

#[test]
fn a_third_partys_block_is_refused() {
    let (token, other) = (biscuit(&mint(&scope())), KeyPair::new());
    let block = token.third_party_request().unwrap().create_block(&other.private(), BlockBuilder::new()).unwrap();
    let token = token.append_third_party(other.public(), block).unwrap();
    assert_eq!(refusal(&serialized(&token)), form(1, "a third party's signature"));
}

#[test]
fn a_p256_key_is_refused() {
    let with = |algorithm| {
        let next = KeyPair::new_with_algorithm(algorithm);
        let token = biscuit(&mint(&scope())).append_with_keypair(&next, BlockBuilder::new()).unwrap();
        verifier().verify(&serialized(&token)).map(drop)
    };
    assert_eq!(with(Algorithm::Ed25519), Ok(()));
    assert_eq!(with(Algorithm::Secp256r1), Err(form(1, "a key that is not Ed25519")));
}

#[test]
fn sixteen_blocks_pass_and_seventeen_do_not() {
    let full = (1..MAX_BLOCKS).fold(mint(&scope()), |token, _| token.attenuate(&Scope::default()).unwrap());
    assert_eq!(verified(&full).blocks().len(), 16);
    assert_eq!(full.attenuate(&Scope::default()).unwrap_err(), InvalidToken::TooManyBlocks);
    assert_eq!(refusal(&appended(&full, "")), InvalidToken::TooManyBlocks);
}

#[test]
fn exactly_32_kib_pass_and_a_byte_more_does_not() {
    let token = biscuit(&mint(&scope()));
    let padded = |size| token.append(BlockBuilder::new().context("x".repeat(size))).unwrap().to_vec().unwrap();
    let room = 20_000 + MAX_BYTES - padded(20_000).len();
    let verify = |size| verifier().verify(&presented(&padded(size))?).map(drop);
    assert_eq!((padded(room).len(), verify(room)), (32 * 1024, Ok(())));
    assert_eq!(verify(room + 1), Err(InvalidToken::TooLarge));
    assert_eq!(presented(&padded(room + 4)).unwrap_err(), InvalidToken::TooLarge);
}

#[test]
fn the_first_block_has_one_grant_id_and_no_other_fact() {
    let checks = scope().caveats();
    assert_eq!(verified(&signed(r#"grant("gr_1")"#, &checks)).id().as_str(), "gr_1");
    for code in ["", r#"grant(" gr_1")"#, "grant(1)", r#"grant("a", "b")"#, r#"user("gr_1")"#] {
        assert_eq!(refusal(&signed(code, &checks)), form(0, "no grant id"), "{code}");
    }
    assert_eq!(refusal(&signed(r#"grant("gr_1"); operation("send")"#, &checks)), form(0, "a fact"));
}

#[test]
fn the_first_block_must_bound_all_but_the_thread_and_the_time() {
    for &name in Name::ALL {
        let checks: Vec<_> = scope().caveats().into_iter().filter(|check| check.name() != Some(name)).collect();
        let expected = if name == Name::SourceThread { Ok(()) } else { Err(InvalidToken::Unbounded(name)) };
        assert_eq!(verifier().verify(&signed(r#"grant("gr_1")"#, &checks)).map(drop), expected);
    }
    let unbounded = key().mint(&id("gr_1"), &Scope::default());
    assert_eq!(unbounded.unwrap_err(), InvalidToken::Unbounded(Name::Environment));
}

#[test]
fn a_block_cannot_be_taken_off() {
    let narrow = mint(&scope()).attenuate(&Scope::default().with_projects([id("api")])).unwrap();
    let mut cut = schema::Biscuit::decode(&*narrow.to_bytes().unwrap()).unwrap();
    assert_eq!(verified(&presented(&cut.encode_to_vec()).unwrap()).blocks().len(), 2);
    cut.blocks.clear();
    assert_eq!(refusal(&presented(&cut.encode_to_vec()).unwrap()), InvalidToken::Signature);
}
