//! `hallpass link`

use anyhow::{Context as _, Result, bail};

use super::{
    Context,
    grant::Terms,
    output::{self, Fields, cell, expiry_cell, local_time, time_cell},
    resolve::is_outbound,
};
use crate::{
    http::api::{
        common::Stop,
        links::{Invitation, NewLink},
    },
    kernel::{
        context::input,
        links::{
            invites::{NewInvite, OpenInvite},
            view::{LinkChange, LinkView},
        },
    },
    model::{ProjectId, RemoteRun},
};

fn row(link: &LinkView) -> Fields {
    vec![
        ("ID", cell(&link.id)),
        ("NAME", cell(&link.name)),
        ("ENVIRONMENT", cell(&link.environment_id)),
        ("DIRECTION", cell(&link.direction)),
        ("STATE", cell(&link.state)),
        ("PROJECTS", cell(&link.terms.target_project_ids)),
        ("ADDRESS", cell(&link.address)),
        ("FINGERPRINT", cell(&link.fingerprint)),
        ("LAST CONTACT", time_cell(link.last_contact_at)),
        ("LAST ERROR", cell(&link.last_error)),
    ]
}

fn fields(link: &LinkView) -> Fields {
    let mut fields = row(link);
    fields.extend([
        ("OWN FINGERPRINT", cell(&link.own_fingerprint)),
        ("GRANT", cell(&link.grant_id)),
        ("OPERATIONS", cell(&link.terms.operations)),
        ("MAX MODE", cell(&link.terms.max_runtime_mode)),
        ("MAX INTERACTION", cell(&link.terms.max_interaction_mode)),
        ("EXPIRES", expiry_cell(link.terms.expires_at)),
    ]);
    fields
}

fn invite_row(invite: &OpenInvite) -> Fields {
    vec![
        ("INVITE", cell(&invite.id)),
        ("NAME", cell(&invite.name)),
        ("PROJECTS", cell(&invite.terms.target_project_ids)),
        ("OPERATIONS", cell(&invite.terms.operations)),
        ("MAX MODE", cell(&invite.terms.max_runtime_mode)),
        ("LINK EXPIRES", expiry_cell(invite.terms.expires_at)),
        ("OPEN UNTIL", local_time(invite.invite_expires_at)),
    ]
}

/// The invite with that id, or the only one with that name.
fn find_invite<'a>(open: &'a [OpenInvite], typed: &str) -> Result<&'a OpenInvite> {
    let is_meant = |it: &&OpenInvite| it.name.iter().chain([&it.id]).any(|name| input::same_name(name, typed));
    match Vec::from_iter(open.iter().filter(is_meant))[..] {
        [only] => Ok(only),
        [] => {
            bail!("no open invite has that id or name; `hallpass link list` shows them, and any link that one has made")
        }
        _ => bail!("several open invites have that name; give an id from `hallpass link list`"),
    }
}

fn handoff_row(run: &RemoteRun) -> Fields {
    vec![
        ("HAND-OFF", cell(&run.run_id)),
        ("FROM", cell(&run.sender_thread_id)),
        ("TO", cell(&run.thread_id)),
        ("IN", cell(&run.project_id)),
        ("STATUS", cell(&run.status)),
        ("HELD", cell(&run.held_reason)),
    ]
}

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
    /// List the invites that can still be redeemed
    Invites,
    /// Withdraw an invite that has not been redeemed
    Withdraw {
        /// The invite's id or name, from `hallpass link list`
        invite: String,
    },
    /// On the machine that calls: redeem an invite
    Add {
        /// The invite, or - to read it from standard input, where other users cannot see it
        invite: String,
        /// What to call the other machine here, as in `--to vm/api`
        #[arg(long)]
        name: String,
    },
    /// List links, with their state, last contact and last error, and the open invites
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

pub(super) async fn run(context: &Context, Command::Link(command): Command) -> Result<()> {
    let (api, out) = (context.client()?, context.out);
    match command {
        Link::Invite { projects, terms, name, address, behind_proxy } => {
            let projects = projects.iter().filter(|name| !name.trim().is_empty()).map(|name| api.project(name));
            let new = NewInvite {
                target_project_ids: futures_util::future::try_join_all(projects).await?,
                expires_at: terms.expires_at(),
                max_tasks: terms.max_tasks(),
                operations: terms.operations,
                max_runtime_mode: terms.max_mode,
                max_interaction_mode: terms.max_interaction_mode,
                name,
                address,
                behind_proxy: Some(behind_proxy),
            };
            let made = api.post_as("/invites", &new).await?;
            let Invitation { invite, address, fingerprint, expires_at } = &made;
            let text = format!(
                "On the other machine, run this once, before {}:\n\n  hallpass link add {invite} --name vm\n\n\
                 With - in the invite's place it reads that from standard input, and the shell's history has no secret.\n\
                 It will connect to {address}, and should show the fingerprint {fingerprint}.\n\
                 The link lasts until {}. `hallpass link invites` shows its other terms.",
                local_time(*expires_at),
                new.expires_at.map_or("you revoke it".into(), local_time)
            );
            out.say(&made, &text)
        }
        Link::Invites => out.list(&api.list("/invites").await?, "No invite is open.", invite_row),
        Link::Withdraw { invite } => {
            let open: Vec<OpenInvite> = api.list("/invites").await?;
            let invite = find_invite(&open, &invite)?;
            api.delete(&format!("/invites/{}", invite.id)).await?;
            out.say(invite, &format!("Withdrew the invite {}.", invite.id))
        }
        Link::Add { mut invite, name } => {
            if invite == "-" {
                invite = std::io::read_to_string(std::io::stdin()).context("cannot read the invite")?;
            }
            let link = api.post_as("/links", &NewLink { invite, name }).await?;
            let LinkView { name, terms, fingerprint, own_fingerprint, .. } = &link;
            let projects = &terms.target_project_ids;
            let text = format!(
                "Linked {name}, with {}.\n\
                 Its fingerprint is {fingerprint}, and `hallpass link list` there should show {own_fingerprint}.\n\
                 Grant a thread its projects with `hallpass grant create THREAD --to {name}/{}`.",
                cell(projects),
                projects.first().map_or("PROJECT", ProjectId::as_str)
            );
            out.say(&link, &text)
        }
        Link::List => {
            let none =
                "No links. Start with `hallpass link invite --projects PROJECTS` on the machine that has the projects.";
            let invites: Vec<OpenInvite> = api.list("/invites").await?;
            out.list(&api.list("/links").await?, if invites.is_empty() { none } else { "No links yet." }, row)?;
            if !out.json && !invites.is_empty() {
                output::print("\nOpen invites, which `hallpass link withdraw INVITE` takes back:")?;
                out.list(&invites, "", invite_row)?;
            }
            Ok(())
        }
        Link::Show { link } => {
            let link = api.link(&link, |_| true).await?;
            out.show(&link, fields(&link))?;
            if !out.json && !link.hand_offs.is_empty() {
                output::print("")?;
                out.list(&link.hand_offs, "", handoff_row)?;
            }
            Ok(())
        }
        Link::Edit { link, name, address, behind_proxy } => {
            let moves = address.is_some() || behind_proxy.is_some();
            let link = match api.link(&link, |link| !moves || is_outbound(link)).await {
                // The server says why an inbound link has no address to change.
                Err(_) if moves => api.link(&link, |_| true).await?,
                found => found?,
            };
            let change = LinkChange { name, address, behind_proxy };
            let link = api.patch_as(&format!("/links/{}", link.id), &change).await?;
            out.show(&link, fields(&link))
        }
        Link::Revoke { link, cancel_queued } => {
            let link = api.link(&link, |_| true).await?;
            let stop = Stop { cancel_queued: Some(cancel_queued) };
            let revoked: LinkView = api.post_as(&format!("/links/{}/revoke", link.id), &stop).await?;
            out.say(
                &revoked,
                &format!("Revoked the link {}. The other end learns of it at the next contact.", link.name),
            )
        }
    }
}
