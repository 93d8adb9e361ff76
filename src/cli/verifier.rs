//! `hallpass verifier`

use anyhow::Result;
use serde_json::json;

use super::{
    Context,
    output::{self, cell, local_time},
    resolve::{called, only},
};
use crate::{
    http::api::verifiers::{AddedVerifier, NewVerifier},
    kernel::identity::verifiers,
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
            let added: AddedVerifier = api.post_as("/verifiers", &NewVerifier { name }).await?;
            // Standard output has the token alone, so that a script can keep it.
            out.say(&added, &added.token)?;
            if !out.json {
                let (id, url) = (&added.verifier.id, &api.info.url);
                output::note(&format!(
                    "Added {id}. Its token is for {url}/access/v1/evaluation, and is not shown again."
                ));
            }
            Ok(())
        }
        Verifier::List => {
            let none = "No verifiers yet. Make one with `hallpass verifier add NAME`.";
            out.list(&api.list::<verifiers::Verifier>("/verifiers").await?, none, |it| {
                vec![("ID", cell(&it.id)), ("NAME", cell(&it.name)), ("CREATED", local_time(it.created_at))]
            })
        }
        Verifier::Remove { verifier } => {
            let all: Vec<verifiers::Verifier> = api.list("/verifiers").await?;
            let id = only(&verifier, called(&verifier, all))?.id;
            api.delete(&format!("/verifiers/{id}")).await?;
            out.say(&json!({ "id": id, "deleted": true }), &format!("Removed {id}. Its token no longer works."))
        }
    }
}
