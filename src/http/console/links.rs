//! Links to and from other machines.

use axum::{Router, extract::State, routing::get};
use maud::{Markup, html};
use secrecy::ExposeSecret;

use super::{
    form::Form,
    grants::{
        describe,
        fields::{self, Choice, Expiry},
    },
    ui::{self, Fragment, Page, Tone},
};
use crate::{
    http::{App, extract::Path},
    kernel::{
        ReadTx, Result, User,
        context::preconditions::Tagged,
        grants::{GrantState, Terms},
        links::{
            invites::{NewInvite, OpenInvite},
            view::{self, LinkView, fingerprint},
        },
    },
    link::invite,
    model::{Direction, Modes},
    review::Access,
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/links", get(page))
        .route("/new/invite", get(invite_form).post(invite))
        .route("/new/link", get(add))
        .route("/links/{id}/edit", get(edit))
        .route("/links/{id}/revoke", get(revoke))
}

fn card(tx: ReadTx, link: &LinkView) -> Result<Markup> {
    let live = link.state == GrantState::Active;
    let (holder, there) = match link.direction {
        Direction::Outbound => (html! { "A thread that you grant it" }, &link.environment_id),
        Direction::Inbound => (html! { "Any thread on " b { (link.name) } }, &tx.context.environment),
    };
    let terms = Access::of_link(tx, link)?.terms;
    Ok(html! {
        section.card.panel id=(link.id) {
            header {
                h2.grow { @if link.direction == Direction::Outbound { "To " } @else { "From " } (link.name) }
                @if live && link.last_error.is_some() { (ui::pill(Tone::Warn, "failing")) }
                @if link.paused { (ui::pill(Tone::Warn, "paused there")) }
                (describe::state(link.state, &terms))
            }
            div.pad.stack {
                p { (describe::sentence(tx, holder, if live { "may" } else { "was allowed to" }, there, &terms)?) }
                @if let Some(revoked) = &link.revoked { p.note { (describe::revoked(tx, revoked)?) } }
                @if let Some(error) = link.last_error.as_ref().filter(|_| live) { p.note.warn { (ui::name(error)) } }
                dl.facts {
                    @if let Some(address) = &link.address {
                        dt { "Address" } dd { code { (ui::name(address)) } @if link.behind_proxy { " (a proxy ends TLS)" } }
                    }
                    dt { "Last contact" }
                    dd { @if let Some(at) = link.last_contact_at { (ui::ago(tx.now(), at)) } @else { "none since the server started" } }
                    dt { "Its fingerprint" } dd { code { (link.fingerprint) } }
                    dt { "Ours" } dd { code { (link.own_fingerprint) } }
                }
                @if live {
                    div.row {
                        button.button data-dialog={ "/links/" (link.id) "/edit" } {
                            @if link.address.is_some() { "Change name or address…" } @else { "Rename…" }
                        }
                        @if let Some(grant) = &link.grant_id { a.button href={ "#/grants/" (grant) } { "Its grant" } }
                        button.button.risky data-dialog={ "/links/" (link.id) "/revoke" } { "Revoke" }
                    }
                }
            }
        }
    })
}

fn open_invite(tx: ReadTx, invite: &OpenInvite) -> Result<Markup> {
    let holder =
        html! { @if let Some(name) = &invite.name { "Any thread on " b { (name) } } @else { "Whoever uses it" } };
    Ok(html! {
        li id=(invite.id) {
            div.grow.block {
                p { (describe::sentence(tx, holder, "will be able to", &tx.context.environment, &invite.terms)?) }
                p.muted.small { "To use it: " (describe::time_left(tx.now(), Some(invite.invite_expires_at))) }
            }
            button.button.risky data-api={ "DELETE /api/v1/invites/" (invite.id) } data-done="Withdrawn"
                data-failed="NOT withdrawn." { "Withdraw" }
        }
    })
}

async fn page(State(app): State<App>) -> Result<Page> {
    let invites = app.list_invites()?;
    app.read(|tx| {
        let links = view::all(tx)?;
        let body = html! {
            @if !invites.is_empty() {
                section #invites {
                    h2 { "Open invites" }
                    ul.rows.card { @for invite in &invites { (open_invite(tx, invite)?) } }
                }
            }
            @if links.is_empty() {
                (ui::empty("No links", html! {
                    p {
                        "A link lets threads on one machine be granted projects on another. "
                        "Make an invite on the machine that has the projects, and add it on the other."
                    }
                }))
            } @else {
                p.muted { "Both machines show the same two fingerprints. If they differ, revoke the link." }
            }
            @for link in &links { (card(tx, link)?) }
        };
        Ok(Page::new("Links", body).actions(html! {
            button.button data-dialog="/new/invite" { "Invite…" }
            button.button data-dialog="/new/link" { "Add a link…" }
        }))
    })
}

fn address(value: Option<&str>, behind_proxy: bool) -> Markup {
    html! {
        label.field {
            "Address"
            input name="address" value=[value] required placeholder="HOST:PORT" autocapitalize="off" spellcheck="false";
            small { "Where the machine with the projects is reached: HOST:PORT, or an https URL." }
        }
        label.row { input type="checkbox" name="behindProxy" checked[behind_proxy]; "A proxy there ends TLS" }
    }
}

fn name(label: &str, value: Option<&str>, required: bool) -> Markup {
    html! {
        label.field {
            (label)
            input name="name" value=[value] required[required] autocomplete="off" autocapitalize="off" spellcheck="false";
            small { "One word, such as vm or laptop." }
        }
    }
}

async fn invite_form(State(app): State<App>) -> Result<Fragment> {
    let Some(own) = app.link_listener.get() else {
        let body = html! {
            p { "This server does not listen for links. Restart it with an address that the other machine can reach:" }
            (ui::command("hallpass serve --link-listen ADDRESS:7278"))
        };
        return Ok(ui::notice("Invite another machine", body));
    };
    app.read(|tx| {
        let (ids, broadest) = (fields::grantable(tx, None)?, fields::broadest(tx));
        let choices = ids.iter().map(|id| Choice::new(tx, &app.environment, id, false)).collect::<Result<Vec<_>>>()?;
        let body = html! {
            (fields::projects(&choices))
            div.pair {
                (name("The other machine's name", None, false))
                (fields::expiry(tx, Expiry::AfterHours(30 * 24), None))
            }
            (address(own.as_deref(), false))
            details.fold {
                summary { "Operations, ceilings and budget" }
                div.stack { (fields::permissions(&Terms::defaults(Modes::default()), Some(Modes::default().meet(broadest.ceiling())), &broadest)) }
            }
        };
        Ok(ui::fragment(html! {
            form data-api="POST /console/new/invite" { (ui::dialog("Invite another machine", body, ui::confirm("Make the invite"))) }
        }))
    })
}

async fn invite(app: User, Form(new): Form<NewInvite>) -> Result<Fragment> {
    let (made, end) = app.invite(new).await?;
    let body = html! {
        p { "On the other machine, open Links, choose Add a link, and paste this:" }
        (ui::command(invite::encode(&made).expose_secret()))
        p.note.warn { "Whoever uses it first gets the link. It works once, for " (ui::duration(app.now(), end)) ", and is not shown again." }
        p { "That machine should then show this fingerprint: " code { (fingerprint(&made.key)) } }
    };
    Ok(ui::notice("Your invite", body))
}

async fn add() -> Fragment {
    let body = html! {
        label.field {
            "Invite"
            textarea name="invite" rows="4" required autofocus autocomplete="off" autocapitalize="off" spellcheck="false" {}
            small { "From Invite on the other machine's Links page, or from hallpass link invite." }
        }
        (name("Name", None, true))
    };
    ui::fragment(html! {
        form data-api="POST /api/v1/links" data-done="Linked" { (ui::dialog("Add a link", body, ui::confirm("Add"))) }
    })
}

async fn edit(State(app): State<App>, Path(id): Path<String>) -> Result<Fragment> {
    let link = app.link(&id)?;
    let body = html! {
        (name("Name", Some(&link.name), true))
        @if link.address.is_some() { (address(link.address.as_deref(), link.behind_proxy)) }
    };
    Ok(ui::fragment(html! {
        form data-api={ "PATCH /api/v1/links/" (link.id) } data-if-match=(link.etag()) data-done="Saved" data-failed="NOT changed." { (ui::dialog("Change the link", body, ui::confirm("Save"))) }
    }))
}

async fn revoke(State(app): State<App>, Path(id): Path<String>) -> Result<Fragment> {
    let link = app.link(&id)?;
    let body = html! {
        p { "The link with " b { (link.name) } " ends at once on this side, with every grant that was made from it." }
        p.muted { "The other side learns of it at the next contact. Messages that are queued still run unless you cancel them." }
    };
    let buttons = html! {
        (ui::cancel())
        button.button.risky { "Revoke" }
        button.button.danger data-body=(ui::CANCEL_QUEUED) { "Revoke and cancel queued" }
    };
    Ok(ui::fragment(html! {
        form data-api={ "POST /api/v1/links/" (link.id) "/revoke" } data-done="Revoked" data-failed="The revoke FAILED." {
            (ui::dialog("Revoke the link", body, buttons))
        }
    }))
}
