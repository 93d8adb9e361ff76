//! `hallpass link`

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::{
    Context,
    client::{Client, given, only, text},
    grant::{self, Terms},
    output::{self, Column, field},
};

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
const LISTED: usize = 10;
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
        /// At that address a proxy with an ordinary certificate ends TLS
        #[arg(long, requires = "address")]
        behind_proxy: bool,
    },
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
        /// Whether a proxy with an ordinary certificate ends TLS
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

/// The link with this id, name or environment, among those that `fits`. A live one comes before one that has ended.
async fn find(api: &Client, name: &str, fits: impl Fn(&Value) -> bool) -> Result<Value> {
    let mut found = api.items("/links", &[]).await?;
    found.retain(|link| {
        fits(link)
            && ["id", "name", "environmentId"].iter().any(|key| text(link, key).eq_ignore_ascii_case(name.trim()))
    });
    if found.iter().any(|link| link["state"] == "active") {
        found.retain(|link| link["state"] == "active");
    }
    only("link", name, &found).map(|_| found.swap_remove(0))
}

/// The environment and the id of `project` at the other end of the link `name`.
pub(super) async fn project(api: &Client, name: &str, project: &str) -> Result<(String, String)> {
    let link = find(api, name, |link| link["direction"] == "outbound").await?;
    let offered = link["projects"].as_array().cloned().unwrap_or_default();
    let by = |key| {
        Vec::from_iter(
            offered.iter().filter(|it| text(it, key).to_lowercase() == project.trim().to_lowercase()).cloned(),
        )
    };
    match [by("id"), by("name")].into_iter().find(|found| !found.is_empty()) {
        Some(found) => Ok((text(&link, "environmentId").into(), only("project", project, &found)?)),
        None => bail!("the link {name} has no project {project:?}; it has {}", field(&link, "targetProjectIds")),
    }
}

pub(super) async fn run(context: &Context, Command::Link(command): Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    let path = |link: Value| format!("/links/{}", text(&link, "id"));
    match command {
        Link::Invite { projects, terms, name, address, behind_proxy } => {
            let mut body = terms.body();
            body["targetProjectIds"] = grant::projects(&api, &projects).await?.into();
            (body["name"], body["address"], body["behindProxy"]) = (json!(name), json!(address), json!(behind_proxy));
            let made = api.post("/invites", given(body)).await?;
            let (invite, [address, end, fingerprint]) =
                (text(&made, "invite"), ["address", "expiresAt", "fingerprint"].map(|key| field(&made, key)));
            out.say(
                &made,
                &format!(
                    "On the other machine, run this once, before {end}:\n\n  hallpass link add {invite} --name vm\n\n\
                 It will connect to {address}, and should show the fingerprint {fingerprint}."
                ),
            )
        }
        Link::Add { mut invite, name } => {
            if invite == "-" {
                invite = std::io::read_to_string(std::io::stdin()).context("cannot read the invite")?;
            }
            let link = api.post("/links", json!({ "invite": invite, "name": name })).await?;
            let [name, projects, theirs, ours] =
                ["name", "targetProjectIds", "fingerprint", "ownFingerprint"].map(|key| field(&link, key));
            out.say(&link, &format!(
                "Linked {name}, with {projects}.\nIts fingerprint is {theirs}, and `hallpass link list` there should show {ours}.\n\
                 Grant a thread its projects with `hallpass grant create THREAD --to {name}/{}`.",
                output::cell(&link["targetProjectIds"][0])
            ))
        }
        Link::List => {
            let none =
                "No links. Start with `hallpass link invite --projects PROJECTS` on the machine that has the projects.";
            out.table(api.items("/links", &[]).await?, &FIELDS[..LISTED], none)
        }
        Link::Show { link } => {
            let link = find(&api, &link, |_| true).await?;
            out.record(&link, FIELDS)?;
            match link["handOffs"].as_array().filter(|all| !out.json && !all.is_empty()) {
                Some(all) => output::print("").and_then(|()| out.table(all.clone(), HAND_OFFS, "")),
                None => Ok(()),
            }
        }
        Link::Edit { link, name, address, behind_proxy } => {
            let moves = address.is_some() || behind_proxy.is_some();
            let link = match find(&api, &link, |link| !moves || link["direction"] == "outbound").await {
                // The server says why an inbound link cannot move.
                Err(_) if moves => find(&api, &link, |_| true).await?,
                found => found?,
            };
            out.record(
                &api.patch(
                    &path(link),
                    given(json!({ "name": name, "address": address, "behindProxy": behind_proxy })),
                )
                .await?,
                FIELDS,
            )
        }
        Link::Revoke { link, cancel_queued } => {
            let link = api
                .post(
                    &format!("{}/revoke", path(find(&api, &link, |_| true).await?)),
                    json!({ "cancelQueued": cancel_queued }),
                )
                .await?;
            out.say(
                &link,
                &format!("Revoked the link {}. The other end learns of it at the next contact.", field(&link, "name")),
            )
        }
    }
}
