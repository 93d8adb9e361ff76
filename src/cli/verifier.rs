//! `hallpass verifier`

use anyhow::Result;
use serde_json::json;

use super::{
    Context,
    client::text,
    output,
    resolve::only,
    responses::{Named, Typed},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let other servers ask for decisions
    #[command(subcommand, alias = "verifiers")]
    Verifier(Verifier),
}

#[derive(clap::Subcommand)]
pub(super) enum Verifier {
    /// Print a new token with which another server asks for decisions over AuthZEN
    #[command(alias = "create")]
    Add {
        /// Which server it is for
        name: String,
    },
    /// List the servers that may ask
    #[command(alias = "ls")]
    List,
    /// End a server's token
    #[command(aliases = ["rm", "delete", "revoke"])]
    Remove {
        /// Its id or name
        verifier: String,
    },
}

pub(super) async fn run(context: &Context, Command::Verifier(command): Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Verifier::Add { name } => {
            let added = api.post("/verifiers", json!({ "name": name })).await?;
            // Standard output has the token alone, so that a script can keep it.
            out.say(&added, text(&added, "token"))?;
            if !out.json {
                let (id, url) = (text(&added, "id"), &api.info.url);
                output::note(&format!(
                    "Added {id}. Its token is for {url}/access/v1/evaluation, and is not shown again."
                ));
            }
            Ok(())
        }
        Verifier::List => out.table(
            api.items("/verifiers", &[]).await?,
            &[("ID", "id"), ("NAME", "name"), ("CREATED", "createdAt")],
            "No verifiers yet. Make one with `hallpass verifier add NAME`.",
        ),
        Verifier::Remove { verifier } => {
            let (all, typed) = (api.items_as::<Typed<Named>>("/verifiers", &[]).await?, verifier.trim().to_lowercase());
            let by_id = all.iter().any(|it| it.id == typed);
            let found = all.into_iter().filter(|it| (if by_id { &it.id } else { &it.name }).to_lowercase() == typed);
            let id = only("verifier", &verifier, &Vec::from_iter(found.map(|it| it.json)))?;
            api.delete(&format!("/verifiers/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Removed {id}. Its token no longer works."))
        }
    }
}
