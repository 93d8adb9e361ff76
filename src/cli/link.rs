//! `hallpass link`

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::json;

use super::{
    Context,
    client::given,
    grant::Terms,
    output::{self, Column, joined},
    responses,
};
use crate::model::{ProjectId, Timestamp};

const FIELDS: &[Column] = &[
    ("ID", "id"),
    ("NAME", "name"),
    ("ENVIRONMENT", "environmentId"),
    ("DIRECTION", "direction"),
    ("STATE", "state"),
    ("PROJECTS", "targetProjectIds"),
    ("ADDRESS", "address"),
    ("FINGERPRINT", "fingerprint"),
    ("LAST CONTACT", "lastContactAt"),
    ("LAST ERROR", "lastError"),
    ("OWN FINGERPRINT", "ownFingerprint"),
    ("GRANT", "grantId"),
    ("OPERATIONS", "operations"),
    ("MAX MODE", "maxRuntimeMode"),
    ("MAX INTERACTION", "maxInteractionMode"),
    ("EXPIRES", "expiresAt"),
];
/// How many of them `link list` shows.
const LISTED: usize = 10;
const INVITES: &[Column] = &[
    ("NAME", "name"),
    ("PROJECTS", "targetProjectIds"),
    ("OPERATIONS", "operations"),
    ("MAX MODE", "maxRuntimeMode"),
    ("LINK EXPIRES", "expiresAt"),
    ("OPEN UNTIL", "inviteExpiresAt"),
];
const HAND_OFFS: &[Column] = &[
    ("HAND-OFF", "runId"),
    ("FROM", "senderThreadId"),
    ("TO", "threadId"),
    ("IN", "projectId"),
    ("STATUS", "status"),
    ("HELD", "heldReason"),
];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let threads on one machine reach projects on another
    #[command(subcommand)]
    Link(Link),
}

#[derive(clap::Subcommand)]
pub(super) enum Link {
    /// On the machine with the projects: print an invite that works once, for ten minutes
    Invite {
        /// The projects that the other machine may be granted, by id or name
        #[arg(long, required = true, value_delimiter = ',')]
        projects: Vec<String>,
        #[command(flatten)]
        terms: Terms,
        /// What to call the other machine here
        #[arg(long)]
        name: Option<String>,
        /// Where it reaches this one: HOST:PORT or https://HOST/PREFIX [default: that of --link-listen]
        #[arg(long)]
        address: Option<String>,
        /// A proxy with an ordinary certificate terminates TLS at that address
        #[arg(long, requires = "address")]
        behind_proxy: bool,
    },
    /// List the invites that can still be redeemed; `grant revoke --all` withdraws them
    Invites,
    /// On the machine that calls: redeem an invite
    Add {
        /// The invite, or - to read it from standard input, where other users cannot see it
        invite: String,
        /// What to call the other machine here, as in `--to vm/api`
        #[arg(long)]
        name: String,
    },
    /// List links, with their state, last contact and last error
    #[command(alias = "ls")]
    List,
    /// Show a link
    Show {
        /// The link's name or id
        link: String,
    },
    /// Change a link's name or address, without pairing again
    #[command(alias = "set")]
    Edit {
        /// The link's name or id
        link: String,
        /// What to call it
        #[arg(long, required_unless_present_any = ["address", "behind_proxy"])]
        name: Option<String>,
        /// Where the other machine listens for links: HOST:PORT or https://HOST/PREFIX
        #[arg(long)]
        address: Option<String>,
        /// Whether a proxy with an ordinary certificate terminates TLS
        #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
        behind_proxy: Option<bool>,
    },
    /// Revoke a link, from either end, and every grant that was made from it
    Revoke {
        /// The link's name or id
        link: String,
        /// Cancel the messages that are queued under it, at both ends
        #[arg(long)]
        cancel_queued: bool,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invitation {
    invite: String,
    address: String,
    fingerprint: String,
    expires_at: Timestamp,
}

pub(super) async fn run(context: &Context, Command::Link(command): Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Link::Invite { projects, terms, name, address, behind_proxy } => {
            let projects = projects.iter().filter(|name| !name.trim().is_empty()).map(|name| api.project(name));
            let mut body = terms.body();
            body["targetProjectIds"] = futures_util::future::try_join_all(projects).await?.into();
            (body["name"], body["address"], body["behindProxy"]) = (json!(name), json!(address), json!(behind_proxy));
            let made = api.post_as("/invites", given(body)).await?;
            let Invitation { invite, address, fingerprint, expires_at } = &*made;
            let text = format!(
                "On the other machine, run this once, before {}:\n\n  hallpass link add {invite} --name vm\n\n\
                 It will connect to {address}, and should show the fingerprint {fingerprint}.",
                output::local_time(*expires_at)
            );
            out.say(&made, &text)
        }
        Link::Invites => out.table(api.items("/invites", &[]).await?, INVITES, "No invite is open."),
        Link::Add { mut invite, name } => {
            if invite == "-" {
                invite = std::io::read_to_string(std::io::stdin()).context("cannot read the invite")?;
            }
            let link = api.post_as("/links", json!({ "invite": invite, "name": name })).await?;
            let responses::Link { name, target_project_ids: projects, fingerprint, own_fingerprint, .. } = &*link;
            let text = format!(
                "Linked {name}, with {}.\n\
                 Its fingerprint is {fingerprint}, and `hallpass link list` there should show {own_fingerprint}.\n\
                 Grant a thread its projects with `hallpass grant create THREAD --to {name}/{}`.",
                joined(projects),
                projects.first().map_or("PROJECT", ProjectId::as_str)
            );
            out.say(&link, &text)
        }
        Link::List => {
            let none =
                "No links. Start with `hallpass link invite --projects PROJECTS` on the machine that has the projects.";
            out.table(api.items("/links", &[]).await?, &FIELDS[..LISTED], none)
        }
        Link::Show { link } => {
            let link = api.link(&link, |_| true).await?;
            out.record(&link.json, FIELDS)?;
            if !out.json && !link.hand_offs.is_empty() {
                output::print("")?;
                out.table(link.hand_offs.clone(), HAND_OFFS, "")?;
            }
            Ok(())
        }
        Link::Edit { link, name, address, behind_proxy } => {
            let moves = address.is_some() || behind_proxy.is_some();
            let link = match api.link(&link, |link| !moves || link.is_outbound()).await {
                // The server says why an inbound link has no address to change.
                Err(_) if moves => api.link(&link, |_| true).await?,
                found => found?,
            };
            let change = given(json!({ "name": name, "address": address, "behindProxy": behind_proxy }));
            out.record(&api.patch(&format!("/links/{}", link.id), change).await?, FIELDS)
        }
        Link::Revoke { link, cancel_queued } => {
            let link = api.link(&link, |_| true).await?;
            let revoked =
                api.post(&format!("/links/{}/revoke", link.id), json!({ "cancelQueued": cancel_queued })).await?;
            out.say(
                &revoked,
                &format!("Revoked the link {}. The other end learns of it at the next contact.", link.name),
            )
        }
    }
}
