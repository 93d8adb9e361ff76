//! `hallpass token inspect`: what a token holds, with no server. It shows tokens that hallpass would refuse too.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use biscuit_auth::{Algorithm, Biscuit, UnverifiedBiscuit};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::report::list;
use crate::{
    cli::{
        Context,
        client::text,
        output::{self, cell, field},
    },
    grant::{InvalidToken, Keyring, Name, PublicKey, Scope, Token, Verifier},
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
    let token = json["token"].as_str().or(json.as_str()).unwrap_or(input);
    // Biscuit's specification suggests this prefix wherever a token is text.
    Ok(token.trim_start_matches("biscuit:").parse()?)
}

fn inspect(token: &Token, keys: &[PublicKey], now: Timestamp) -> Result<Value> {
    let bytes = URL_SAFE_NO_PAD.decode(token.expose().trim_end_matches('=')).map_err(|_| InvalidToken::Malformed)?;
    let biscuit = UnverifiedBiscuit::from(&bytes).map_err(|_| InvalidToken::Malformed)?;
    let signs = |key: &&PublicKey| {
        let key = biscuit_auth::PublicKey::from_bytes(key.as_bytes(), Algorithm::Ed25519);
        key.is_ok_and(|key| Biscuit::from(&bytes, key).is_ok())
    };
    let signer = keys.iter().find(signs);
    let signatures = match signer {
        Some(_) => "valid",
        None if keys.is_empty() => "unchecked",
        None => "invalid",
    };

    let (form, mut blocks) = (token.unverified(), Vec::new());
    for (index, (id, third_party)) in
        biscuit.revocation_identifiers().iter().zip(biscuit.external_public_keys()).enumerate()
    {
        let source = biscuit.print_block_source(index).map_err(|_| anyhow!("block {index} of the token is damaged"))?;
        // A value may hold a line feed, and must not pass for a line of its own. The decoded checks escape it.
        let datalog = match &form {
            Ok((id, blocks)) => {
                let fact = (index == 0).then(|| format!("grant({:?});", id.as_str()));
                fact.into_iter().chain(blocks[index].iter().map(|caveat| format!("{caveat};"))).collect()
            }
            Err(_) => vec![source.trim_end().to_owned()],
        };
        let third_party = third_party.map(|key| key.to_string());
        blocks.push(json!({ "datalog": datalog, "revocationId": hex::encode(id), "thirdPartyKey": third_party }));
    }

    let scope = form.as_ref().ok().map(|(_, blocks)| blocks.iter().flatten().collect::<Scope>());
    let expires_at = scope.as_ref().and_then(|scope| scope.expires_at());
    let problem = match (&form, signer, biscuit.root_key_id()) {
        (Err(invalid), ..) => Some(invalid.to_string()),
        (_, None, _) if !keys.is_empty() => Some(InvalidToken::Signature.to_string()),
        (_, Some(&key), id) => {
            Verifier::new(Keyring::from_iter(id.zip(Some(key)))).verify(token).err().map(|it| it.to_string())
        }
        _ => None,
    };
    let problem = problem.or_else(|| expires_at.filter(|&end| end <= now).map(|end| format!("it expired at {end}")));
    let bounds = scope.map(|scope| {
        let bound = |&name: &Name| (name.as_str(), scope.values(name).map(|values| values.map(String::from).collect()));
        Name::ALL.iter().map(bound).collect::<BTreeMap<_, Option<Vec<_>>>>()
    });
    Ok(json!({
        "valid": signer.is_some() && problem.is_none(), "problem": problem, "grantId": form.ok().map(|(id, _)| id),
        "rootKeyId": biscuit.root_key_id(), "signatures": signatures, "signedBy": signer, "blocks": blocks,
        "scope": bounds, "expiresAt": expires_at,
    }))
}

fn describe(report: &Value) -> String {
    let signatures = match text(report, "signatures") {
        "valid" => format!("all verify, from the key {}", text(report, "signedBy")),
        "invalid" => "DO NOT VERIFY with any key given".into(),
        _ => "NOT CHECKED; give --key".into(),
    };
    let mut lines = vec![
        format!("Grant       {}", cell(&report["grantId"])),
        format!("Root key    {}", cell(&report["rootKeyId"])),
        format!("Signatures  {signatures}"),
    ];
    for (index, block) in list(report, "blocks").iter().enumerate() {
        let signer = block["thirdPartyKey"].as_str().map(|key| format!(", signed by the third party {key}"));
        lines.push(format!("\nBlock {index}{}", signer.unwrap_or_default()));
        lines.extend(list(block, "datalog").iter().map(|line| format!("  {}", cell(line))));
        lines.push(format!("  signature and revocation id: {}", text(block, "revocationId")));
    }
    if report["scope"].is_object() {
        lines.push("\nWhat all blocks together allow".into());
        lines.extend(Name::ALL.iter().map(|name| match &report["scope"][name.as_str()] {
            Value::Null => format!("  {name:18}  any"),
            values if *values == json!([]) => format!("  {name:18}  none"),
            values => format!("  {name:18}  {}", cell(values)),
        }));
        lines.push(format!("  {:18}  {}", "expires", field(report, "expiresAt")));
    }
    lines.push(match report["problem"].as_str() {
        Some(problem) => format!("\nhallpass refuses it: {problem}."),
        None if report["valid"] == true => {
            "\nIt is good, unless it was revoked or replaced: only its server knows.".into()
        }
        None => "\nAnyone could have written this, since its signatures were not checked.".into(),
    });
    lines.join("\n")
}

pub(super) fn run(context: &Context, Command::Inspect { file, key }: Command) -> Result<()> {
    let report = inspect(&read(file.as_deref())?, &key, Timestamp::now())?;
    let printed = context.out.say(&report, &describe(&report));
    if key.is_empty() || report["valid"] == true { printed } else { Err(crate::cli::Exit::BAD_VERDICT.into()) }
}
