//! `hallpass keys`, `pause` and `resume`

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    Context,
    client::{Client, given, text},
    grant,
    output::{self, Output},
};
use crate::model::text::one_line;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Manage the keys that sign grants
    #[command(subcommand, alias = "key")]
    Keys(Keys),
    /// Stop all calls across projects, and the delivery of what they queued, until `resume`
    Pause {
        /// A note for whoever finds the server paused
        #[arg(long)]
        reason: Option<String>,
    },
    /// Lift the pause
    Resume,
}

#[derive(clap::Subcommand)]
pub(super) enum Keys {
    /// List the public keys
    #[command(alias = "ls")]
    List,
    /// Sign new grants with a new key; the old ones still work
    Rotate,
    /// End every grant under an old key, after showing which, and delete its secret
    Retire {
        /// Its id, as the list shows it
        id: u32,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

/// Shows what retiring the key ends, and has the user agree.
async fn confirm(api: &Client, id: u32, yes: bool) -> Result<()> {
    let grants = api.items(&format!("/keys/{id}/grants"), &[]).await?;
    if grants.is_empty() {
        return Ok(());
    }
    output::note(&format!("Retiring key {id} ends these grants for good:"));
    let links = api.items("/links", &[]).await?;
    for it in grants.into_iter().map(|it| grant::readable(it, &links)) {
        output::note(&format!("  {}: {}", text(&it, "id"), one_line(&grant::sentence(&it))));
    }
    if yes {
        return Ok(());
    }
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        output::note("Retire it? [y/N] ");
        io::stdin().read_line(&mut answer)?;
    }
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was changed. Give --yes to go on; `hallpass grant edit` moves a grant to the active key");
    }
    Ok(())
}

fn revoked(answer: &Value) -> String {
    match answer["revokedGrantIds"].as_array().map_or(0, Vec::len) {
        0 => "There was no live grant to revoke.".into(),
        _ => format!("Revoked {}.", output::cell(&answer["revokedGrantIds"])),
    }
}

/// `hallpass grant revoke --all`
pub(super) async fn revoke_all(api: &Client, out: Output, cancel_queued: bool) -> Result<()> {
    let answer = api.post("/revoke-all", json!({ "cancelQueued": cancel_queued })).await?;
    let queued = if cancel_queued {
        format!("Cancelled {} queued.", answer["cancelled"])
    } else {
        "Messages that are already queued stay; --cancel-queued cancels them.".into()
    };
    out.say(&answer, &format!("{} {queued}", revoked(&answer)))
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::Keys(Keys::List) => {
            let columns = [("ID", "id"), ("STATE", "state"), ("CREATED", "createdAt"), ("PUBLIC KEY", "publicKey")];
            out.table(api.items("/keys", &[]).await?, &columns, "There are no keys.")
        }
        Command::Keys(Keys::Rotate) => {
            let key = api.post("/keys/rotate", json!({})).await?;
            let next = "Older grants work until you run `hallpass keys retire` on their key.";
            out.say(&key, &format!("Key {} now signs new grants: {}\n{next}", key["id"], text(&key, "publicKey")))
        }
        Command::Keys(Keys::Retire { id, yes }) => {
            // The server refuses the active key, and nobody should be asked about that first.
            if api.items("/keys", &[]).await?.iter().any(|key| key["id"] == id && key["state"] != "active") {
                confirm(&api, id, yes).await?;
            }
            let retired = api.post(&format!("/keys/{id}/retire"), json!({})).await?;
            out.say(&retired, &format!("Retired key {id}. {}", revoked(&retired)))
        }
        Command::Pause { reason } => out.say(
            &api.post("/pause", given(json!({ "reason": reason }))).await?,
            "Paused. Calls across projects are refused, and what they queued waits, until `hallpass resume`.\n\
             Runs that have started go on; `hallpass thread interrupt` stops one.",
        ),
        Command::Resume => out.say(&api.post("/resume", json!({})).await?, "Calls across projects are allowed."),
    }
}
