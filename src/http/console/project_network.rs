//! What a project's agents reach, on its page; the dialog that changes it; and the buttons for a refused host.

use axum::extract::State;
use maud::{Markup, html};
use serde_json::json;

use super::ui::{self, Fragment};
use crate::{
    http::{App, extract::Path},
    kernel::{
        ReadTx, Result,
        context::{limited, preconditions::Tagged},
    },
    model::{HostRule, Network, Project, ProjectId},
    service::{admin::network::ProjectNetwork, network::lists},
};

pub(super) fn section(tx: ReadTx, project: &Project) -> Result<Markup> {
    if !tx.context.config.agents.confines(project) {
        return Ok(html! {});
    }
    let mut network = ProjectNetwork::of(tx, project)?;
    let (refused, every_project) = (std::mem::take(&mut network.refused), std::mem::take(&mut network.every_project));
    Ok(html! {
        section #network {
            div.row {
                h2.grow { "Network" }
                button.button data-dialog={ "/projects/" (project.id) "/network" } { "Change…" }
            }
            @if let Some(taken) = limited::network_taken_from(tx, project) { p.note { (taken) } }
            (ui::facts(&network.rows(&lists::providers(tx)?)))
            @if !refused.is_empty() || !every_project.is_empty() {
                ul.rows.card {
                    @for host in &every_project {
                        li {
                            p.grow { code { (host) } " is allowed for all projects" }
                            (button("Remove", "/network/remove", host, "Removed from all projects"))
                        }
                    }
                    @for host in &refused { li { p.grow { code { (host) } " was refused" } (answers(&project.id, host)) } }
                }
            }
        }
    })
}

fn button(label: &str, path: &str, host: &HostRule, done: &str) -> Markup {
    html! { button.button data-api={ "POST /api/v1" (path) } data-body=(json!({"hosts": [host]})) data-done=(done) { (label) } }
}

/// A port of this machine is given to one project at a time.
pub(super) fn answers(project: &ProjectId, host: &HostRule) -> Markup {
    html! {
        div.row {
            (button("Allow", &format!("/projects/{project}/network/allow"), host, "Allowed"))
            @if host.local_ports().is_none() { (button("Allow for all projects", "/network/allow", host, "Allowed")) }
            (button("Dismiss", &format!("/projects/{project}/network/dismiss"), host, "Dismissed"))
        }
    }
}

pub(super) async fn edit(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Fragment> {
    let (project, limits) = (app.project(&id)?, &app.config.limits);
    let choices = [(Network::Listed, "Only listed hosts"), (Network::Open, "Any public address too")];
    let hosts = Vec::from_iter(project.sandbox.hosts.iter().map(ToString::to_string));
    let fields = html! {
        label.field {
            "Its agents reach"
            select name="network" {
                @for (network, label) in choices.into_iter().filter(|(network, _)| limits.cap_network(*network) == *network) {
                    option value=(network) selected[network == project.sandbox.network] { (label) }
                }
            }
        }
        (ui::lines("Hosts", "hosts", "", &hosts, "One to a line: a name, *.name, an address or a range. Add :PORT unless it is 80 or 443."))
        p.muted.small { "An agent can send whatever it reads to each. Taking one away cuts its connections." }
    };
    Ok(ui::fragment(html! {
        form data-api={ "PATCH /api/v1/projects/" (id) } data-if-match=(project.etag()) data-failed="NOT changed." {
            (ui::dialog("Change the network", fields, ui::confirm("Save")))
        }
    }))
}
