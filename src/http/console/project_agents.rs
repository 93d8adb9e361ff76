//! The agents that other threads may start in a project, on its page, and the dialog that changes them.

use axum::extract::State;
use maud::{Markup, html};

use super::ui::{self, Fragment};
use crate::{
    http::{App, extract::Path},
    kernel::{Result, context::preconditions::Tagged},
    model::{Project, ProjectId},
};

pub(super) fn section(project: &Project) -> Markup {
    html! {
        section #agents {
            div.row {
                h2.grow { "Agents that hand-offs may start" }
                button.button data-dialog={ "/projects/" (project.id) "/agents" } { "Choose…" }
            }
            @if let Some(default) = project.agents.first() {
                p {
                    (ui::list(project.agents.iter().map(|name| html! { b { (ui::name(name)) } })))
                    @if project.agents.len() > 1 { ". The default is " (ui::name(default)) } "."
                    @if !project.models.is_empty() {
                        " A starter may choose among the models " (ui::list(project.models.iter().map(|name| ui::name(name)))) "."
                    }
                }
            } @else {
                p.muted { "None, so no agent can start a thread here." }
            }
        }
    }
}

pub(super) async fn edit(State(app): State<App>, Path(id): Path<ProjectId>) -> Result<Fragment> {
    let (project, known) = (app.project(&id)?, app.agents());
    let others = known.iter().map(|agent| &agent.name).filter(|name| !project.agents.contains(name));
    let names = Vec::from_iter(project.agents.iter().chain(others));
    let label = |name: &str| {
        let installed = known.iter().any(|agent| agent.name == name && agent.program.is_some());
        format!("{name}{}", if installed { "" } else { " (not installed)" })
    };
    // Both fields fill one list, whose first entry is the default.
    let body = html! {
        p.muted { "This project's own threads, and those with a grant that lists start, can start a thread with one of these." }
        label.field {
            "Default agent"
            select name="agents[]" {
                option value="" { "None" }
                @for name in &names { option value=(name) selected[project.agents.first() == Some(name)] { (label(name)) } }
            }
        }
        fieldset {
            legend { "Also allowed" }
            div.choices {
                @for name in &names {
                    label.choice {
                        input type="checkbox" name="agents[]" value=(name) checked[project.agents.iter().skip(1).any(|it| it == *name)];
                        (label(name))
                    }
                }
            }
        }
        label.field {
            "Models"
            textarea name="models" rows="2" data-lines autocapitalize="off" spellcheck="false" { (project.models.join("\n")) }
            small { "One to a line. A starter may choose one of these. Otherwise the agent's own settings decide." }
        }
    };
    Ok(ui::fragment(html! {
        form data-api={ "PATCH /api/v1/projects/" (id) } data-if-match=(project.etag()) data-failed="NOT changed." {
            (ui::dialog("Agents that hand-offs may start", body, ui::confirm("Save")))
        }
    }))
}
