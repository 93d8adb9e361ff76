//! `hallpass keys`

use anyhow::{Result, bail};

use super::{
    Context,
    client::Client,
    describe::{self, Names},
    output::{self, Output, cell, local_time},
};
use crate::kernel::{
    admin::keys::Retirement,
    grants::GrantView,
    store::tables::{KeyRecord, KeyState},
};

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
    let grants: Vec<GrantView> = api.list(&format!("/keys/{id}/grants")).await?;
    if grants.is_empty() {
        return Ok(());
    }
    output::note(&format!("Retiring key {id} ends these grants for good:"));
    let names = Names::fetch(api, out).await?;
    for grant in &grants {
        output::note(&format!("  {}: {} to {}", grant.id, names.holder(grant), names.projects(grant).join(", ")));
    }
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
        Command::List => out.list(&api.list::<KeyRecord>("/keys").await?, "There are no keys.", |key| {
            vec![
                ("ID", cell(&key.id)),
                ("STATE", cell(&key.state)),
                ("CREATED", local_time(key.created_at)),
                ("PUBLIC KEY", cell(&key.public_key)),
            ]
        }),
        Command::Rotate => {
            let key: KeyRecord = api.act("/keys/rotate").await?;
            let next = "Older grants work until you run `hallpass keys retire` on their key.";
            out.say(&key, &format!("Key {} now signs new grants: {}\n{next}", key.id, key.public_key))
        }
        Command::Retire { id, yes } => {
            // The server refuses to retire the active key, so there is nothing to confirm for it.
            if api.list::<KeyRecord>("/keys").await?.iter().any(|key| key.id == id && key.state != KeyState::Active) {
                confirm(&api, out, id, yes).await?;
            }
            let retired: Retirement = api.act(&format!("/keys/{id}/retire")).await?;
            out.say(&retired, &format!("Retired key {id}. {}", describe::revoked(&retired.revoked_grant_ids)))
        }
    }
}
