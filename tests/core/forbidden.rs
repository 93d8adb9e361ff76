//! The kernel's boundary, as the compiler and its own signatures keep it.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

const CASES: &str = "tests/forbidden/cases.rs";

#[test]
fn code_that_goes_round_a_proof_does_not_compile() {
    let cases = fs::read_to_string(CASES).unwrap();
    let expected = cases.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once(" // ")?.1)));

    let arguments = "rustc --offline --lib --profile check --message-format short -- --cfg forbidden";
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test. ring's build script watches them, so all above it would be built again, here and later.
    let is_for_tests = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_for_tests) {
        cargo.env_remove(name);
    }
    let output = cargo.args(arguments.split(' ')).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    // As in `FILE:LINE:COLUMN: error[E0603]: ...`. An error about a lifetime has no code.
    let found = said.lines().filter_map(|line| {
        let (place, error) = line.split_once(": error")?;
        let number: u32 = place.split_once("cases.rs:")?.1.split_once(':')?.0.parse().ok()?;
        Some((number, error.trim_start_matches(['[', ':', ' ']).split([']', ' ']).next()?))
    });
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(expected), "{said}");
}

/// A function that the rest of the crate can call with a write transaction must also take one of these.
const PROOFS: [&str; 6] = ["Permit<", "Actor<", "User", "Server", "ThreadCredential", "OpenThread"];

/// These take none, and can neither grant nor deliver.
const WITHOUT_A_PROOF: [&str; 8] = [
    // They append to the audit log.
    "record",
    "record_about",
    // It keeps the receipt of other work.
    "once",
    // They apply the events of changes that had a proof.
    "run",
    "run_without_starting",
    // Their `RemoteCall` holds the caller's credential.
    "begin_send",
    "end_send",
    "keep_fetched",
];

#[test]
fn every_change_that_the_kernel_offers_takes_a_proof() {
    let mut found = BTreeSet::new();
    for file in crate::docs::files(Path::new("src/kernel"), "rs") {
        let source = fs::read_to_string(file).unwrap();
        let functions = ["pub fn ", "pub(crate) fn "].into_iter().flat_map(|start| source.split(start).skip(1));
        for signature in functions.map(|rest| rest.split_once('{').unwrap().0) {
            let takes_transaction = signature.contains("tx: &mut WriteTx");
            if takes_transaction && !PROOFS.iter().any(|proof| signature.contains(proof)) {
                found.insert(signature.split(['(', '<']).next().unwrap().to_owned());
            }
        }
    }
    assert_eq!(found, WITHOUT_A_PROOF.map(String::from).into());
}
