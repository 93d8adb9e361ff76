//! `hallpass keys`

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::json;

use super::{
    Context,
    client::Client,
    describe::{self, Names},
    output::{self, Output},
    responses::{Grant, RevokedGrants},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    id: u32,
    state: String,
    public_key: String,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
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

/// Shows what retiring the key ends, and asks for confirmation.
async fn confirm(api: &Client, out: Output, id: u32, yes: bool) -> Result<()> {
    let grants: Vec<Grant> = api.items_as(&format!("/keys/{id}/grants"), &[]).await?;
    if grants.is_empty() {
        return Ok(());
    }
    output::note(&format!("Retiring key {id} ends these grants for good:"));
    let names = Names::fetch(api, out).await?;
    grants.iter().for_each(|grant| output::note(&format!("  {}: {}", grant.id, names.grant_sentence(grant))));
    if yes {
        return Ok(());
    }
    if !output::confirm("Retire it?")? {
        bail!("nothing was changed. Give --yes to go on; `hallpass grant edit` moves a grant to the active key");
    }
    Ok(())
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Command::List => {
            let columns = [("ID", "id"), ("STATE", "state"), ("CREATED", "createdAt"), ("PUBLIC KEY", "publicKey")];
            out.table(api.items("/keys", &[]).await?, &columns, "There are no keys.")
        }
        Command::Rotate => {
            let key = api.post_as::<Key>("/keys/rotate", json!({})).await?;
            let next = "Older grants work until you run `hallpass keys retire` on their key.";
            out.say(&key, &format!("Key {} now signs new grants: {}\n{next}", key.id, key.public_key))
        }
        Command::Retire { id, yes } => {
            // The server refuses to retire the active key, so there is nothing to confirm for it.
            if api.items_as::<Key>("/keys", &[]).await?.iter().any(|key| key.id == id && key.state != "active") {
                confirm(&api, out, id, yes).await?;
            }
            let retired = api.post_as::<RevokedGrants>(&format!("/keys/{id}/retire"), json!({})).await?;
            out.say(&retired, &format!("Retired key {id}. {}", describe::revoked(&retired)))
        }
    }
}
