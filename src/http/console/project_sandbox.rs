//! What a project's agents see, on its page, and the dialog that changes it.

use axum::extract::State;
use maud::{Markup, html};

use super::ui::{self, Fragment};
use crate::{
    http::{App, extract::Path},
    kernel::{
        ReadTx, Result,
        context::{limited, preconditions::Tagged},
    },
    model::{Project, ProjectId, T3Tools},
    sandbox::Host,
    t3,
};

pub(super) fn section(tx: ReadTx, project: &Project) -> Result<Markup> {
    let (projects, config) = (tx.db.projects().into_vec()?, &tx.context.config.agents);
    let summary = || Host::new(tx.context.folder.path(), &projects, "")?.summary(project);
    Ok(html! {
        section #sandbox {
            div.row {
                h2.grow { "Sandbox" }
                button.button data-dialog={ "/projects/" (project.id) "/sandbox" } { "Change…" }
            }
            @if let Some(taken) = limited::taken_from_project(tx, &project.id)? { p.note { (taken) } }
            @if let Some(setup) = &project.setup { p { "Each new workspace first runs " code { (ui::name(setup)) } "." } }
            @if !config.confine {
                p.note.warn { "hallpass.toml has confine = false, so every agent can do all that you can." }
            } @else if !project.sandbox.confine {
                p.note.warn { "This project is not confined, so its agents can do all that you can." }
            } @else if project.path.is_none() {
                p.muted { "A project has a sandbox once it has a folder." }
            } @else {
                @match summary() {
                    Err(why) => p.note.warn { "Its agents cannot start: " (ui::name(&why.to_string())) "." },
                    Ok(rows) => {
                        (ui::facts(&rows))
                        (ui::command(&format!("hallpass project shell {}", project.id)))
                    },
                }
            }
        }
    })
}

fn t3_tools(chosen: &[T3Tools]) -> Markup {
    let risk = |tools: T3Tools| match tools {
        T3Tools::Previews => "its browser reaches every address and file that you do",
        T3Tools::Devices => "all projects share its simulators",
        T3Tools::Worktrees => "it runs the project's hooks and setup script as you",
    };
    html! {
        fieldset.picks {
            legend { "T3 Code's tools that act outside the sandbox" }
            @for &tools in T3Tools::ALL {
                label.choice {
                    input type="checkbox" name="t3Tools[]" value=(tools) checked[chosen.contains(&tools)];
                    span { (tools) span.muted.small { ": " (risk(tools)) } }
                }
            }
        }
    }
}

pub(super) async fn edit(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Fragment> {
    let project = app.project(&id)?;
    let settings = &project.sandbox;
    let ports: Vec<String> = settings.local_ports.iter().map(ToString::to_string).collect();
    let fields = html! {
        label.choice { input type="checkbox" name="confine" checked[settings.confine]; "Confine its agents" }
        p.muted.small { "An unconfined agent can do all that you can, and so grant itself anything." }
        (ui::lines("Also read", "readPaths", "", &settings.read_paths, "Files and folders, one to a line."))
        (ui::lines("Also write", "writePaths", "", &settings.write_paths, "Files and folders, one to a line."))
        (ui::lines("Local ports", "localPorts", "numbers", &ports, "Ports of this machine, such as a database's."))
        (ui::lines("Variables", "passEnv", "", &settings.pass_env, "Names from the server's environment, one to a line."))
        @if t3::is_connected(&app.folder) || !settings.t3_tools.is_empty() { (t3_tools(&settings.t3_tools)) }
        p.muted.small { "Taking something away stops the agents that are running with it." }
    };
    Ok(ui::fragment(html! {
        form data-api={ "PATCH /api/v1/projects/" (id) } data-if-match=(project.etag()) data-failed="NOT changed." {
            (ui::dialog("Change the sandbox", fields, ui::confirm("Save")))
        }
    }))
}
