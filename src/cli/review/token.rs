//! `hallpass token inspect`: what a token holds, with no server. It shows tokens that hallpass would refuse too.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use biscuit_auth::{
    Algorithm,
    datalog::SymbolTable,
    format::{SerializedBiscuit, convert::proto_block_to_token_block, schema},
};
use jiff::Timestamp;
use prost::Message;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::{Context, Exit, output},
    grant::{InvalidToken, Keyring, Name, PublicKey, Scope, Token, Verifier},
    model::{GrantId, text::one_line},
};

/// Room for the largest token, in the JSON of its grant.
const MAX_INPUT: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Show a token's blocks, signatures, scope and revocation ids; with --key, exits 3 unless it is a good grant
    Inspect {
        /// A file with the token, or with the output of `grant show --json` [default: standard input]
        file: Option<PathBuf>,
        /// A root public key in hexadecimal. Give several after a rotation
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        key: Vec<PublicKey>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    valid: bool,
    problem: Option<String>,
    grant_id: Option<GrantId>,
    root_key_id: Option<u32>,
    signatures: Signatures,
    signed_by: Option<PublicKey>,
    blocks: Vec<Block>,
    /// The values that each fact may have; `None` for any.
    scope: Option<BTreeMap<Name, Option<Vec<String>>>>,
    expires_at: Option<Timestamp>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Signatures {
    Valid,
    Invalid,
    Unchecked,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    /// `None` if the block cannot be decoded.
    datalog: Option<Vec<String>>,
    revocation_id: String,
    third_party_key: Option<String>,
}

fn read(file: Option<&Path>) -> Result<Token> {
    let source: Box<dyn Read> = match file.filter(|&path| path != Path::new("-")) {
        // The name is not repeated, since it may be a token that was pasted here.
        Some(path) => Box::new(File::open(path).context(
            "cannot open that file; give a token in a file or on standard input, where other users cannot see it",
        )?),
        None => {
            if io::stdin().is_terminal() {
                output::note("Paste the token, then press Enter and Ctrl-D.");
            }
            Box::new(io::stdin())
        }
    };
    let input = io::read_to_string(source.take(MAX_INPUT)).context("cannot read the token as text")?;
    let input = input.trim_start_matches('\u{feff}').trim();
    ensure!(!input.is_empty(), "there is no token; give a file, or pipe `hallpass grant show GRANT --json` in");
    let json = serde_json::from_str::<Value>(input).unwrap_or_default();
    Ok(json["token"].as_str().or(json.as_str()).unwrap_or(input).parse()?)
}

/// Decodes one block, and adds its symbols to `shared` unless a third party signed it: such a block has its own table.
///
/// `UnverifiedBiscuit` would print a third party's block with the wrong keys, and no block if one is damaged.
fn block(signed: &schema::SignedBlock, shared: &mut SymbolTable) -> Block {
    let external = signed.external_signature.as_ref();
    let third_party = external.and_then(|it| biscuit_auth::PublicKey::from_proto(&it.public_key).ok());
    let mut statements = || {
        let block = proto_block_to_token_block(&schema::Block::decode(&*signed.block).ok()?, third_party).ok()?;
        let symbols =
            if external.is_some() { &block.symbols } else { shared.extend(&block.symbols).ok().map(|()| &*shared)? };
        let facts = block.facts.iter().map(|fact| symbols.print_fact(fact));
        let rules = block.rules.iter().map(|rule| symbols.print_rule(rule));
        let checks = block.checks.iter().map(|check| symbols.print_check(check));
        Some(facts.chain(rules).chain(checks).map(|statement| statement + ";").collect())
    };
    Block {
        datalog: statements(),
        revocation_id: hex::encode(&signed.signature),
        third_party_key: third_party.map(|key| key.to_string()),
    }
}

fn inspect(token: &Token, keys: &[PublicKey], now: Timestamp) -> Result<Report> {
    let bytes = token.to_bytes()?;
    let biscuit = schema::Biscuit::decode(&*bytes).ok().filter(|biscuit| !biscuit.authority.signature.is_empty());
    let biscuit = biscuit.ok_or(InvalidToken::Malformed)?;
    let signed_by = keys.iter().copied().find(|key| {
        let key = biscuit_auth::PublicKey::from_bytes(key.as_bytes(), Algorithm::Ed25519);
        key.is_ok_and(|key| SerializedBiscuit::from_slice(&bytes, key).is_ok())
    });
    let signatures = match signed_by {
        Some(_) => Signatures::Valid,
        None if keys.is_empty() => Signatures::Unchecked,
        None => Signatures::Invalid,
    };

    let (form, mut symbols) = (token.unverified(), SymbolTable::new());
    let signed = std::iter::once(&biscuit.authority).chain(&biscuit.blocks);
    let mut blocks = Vec::from_iter(signed.map(|signed| block(signed, &mut symbols)));
    if let Ok((id, caveats)) = &form {
        // Biscuit prints a string without escaping it, so one value could pass for several. `Caveat` escapes it.
        for (index, (block, caveats)) in blocks.iter_mut().zip(caveats).enumerate() {
            let fact = (index == 0).then(|| format!("grant({:?});", id.as_str()));
            block.datalog = Some(fact.into_iter().chain(caveats.iter().map(|caveat| format!("{caveat};"))).collect());
        }
    }

    let scope = form.as_ref().ok().map(|(_, blocks)| blocks.iter().flatten().collect::<Scope>());
    let expires_at = scope.as_ref().and_then(Scope::expires_at);
    let invalid = match signed_by {
        Some(key) => Verifier::new(Keyring::from_iter(biscuit.root_key_id.zip(Some(key)))).verify(token).err(),
        None if keys.is_empty() => form.as_ref().err().cloned(),
        None => Some(InvalidToken::Signature),
    };
    let expired = expires_at.filter(|&end| end <= now).map(|end| format!("it expired at {end}"));
    let problem = invalid.map(|invalid| invalid.to_string()).or(expired);
    let bounds = |scope: Scope| {
        Name::ALL.iter().map(|&name| (name, scope.values(name).map(|all| all.map(String::from).collect()))).collect()
    };
    Ok(Report {
        valid: signed_by.is_some() && problem.is_none(),
        problem,
        grant_id: form.ok().map(|(id, _)| id),
        root_key_id: biscuit.root_key_id,
        signatures,
        signed_by,
        blocks,
        scope: scope.map(bounds),
        expires_at,
    })
}

fn describe(report: &Report) -> String {
    let signatures = match report.signed_by {
        Some(key) => format!("all verify, from the key {key}"),
        None if report.signatures == Signatures::Invalid => "DO NOT VERIFY with any key given".into(),
        None => "NOT CHECKED; give --key".into(),
    };
    let mut lines = vec![
        format!("Grant       {}", report.grant_id.as_ref().map_or("-", GrantId::as_str)),
        format!("Root key    {}", report.root_key_id.map_or("-".into(), |id| id.to_string())),
        format!("Signatures  {signatures}"),
    ];
    for (index, block) in report.blocks.iter().enumerate() {
        let signer = block.third_party_key.as_ref().map(|key| format!(", signed by the third party {key}"));
        lines.push(format!("\nBlock {index}{}", signer.unwrap_or_default()));
        match &block.datalog {
            Some(statements) => lines.extend(statements.iter().map(|statement| format!("  {}", one_line(statement)))),
            None => lines.push("  DAMAGED: it cannot be decoded".into()),
        }
        lines.push(format!("  signature and revocation id: {}", block.revocation_id));
    }
    if let Some(scope) = &report.scope {
        lines.push("\nWhat all blocks together allow".into());
        lines.extend(scope.iter().map(|(name, values)| match values.as_deref() {
            None => format!("  {name:18}  any"),
            Some([]) => format!("  {name:18}  none"),
            Some(values) => format!("  {name:18}  {}", one_line(&values.join(", "))),
        }));
        lines.push(format!("  {:18}  {}", "expires", report.expires_at.map_or("never".into(), output::local_time)));
    }
    lines.push(match &report.problem {
        Some(problem) => format!("\nhallpass refuses it: {problem}."),
        None if report.valid => "\nIt is good, unless it was revoked or replaced: only its server knows.".into(),
        None => "\nAnyone could have written this, since its signatures were not checked.".into(),
    });
    lines.join("\n")
}

pub(super) fn run(context: &Context, Command::Inspect { file, key }: Command) -> Result<()> {
    let report = inspect(&read(file.as_deref())?, &key, Timestamp::now())?;
    let printed = context.out.say(&report, &describe(&report));
    if key.is_empty() || report.valid { printed } else { Err(Exit::BAD_VERDICT.into()) }
}
