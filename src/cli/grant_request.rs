//! Shows the requests for grants that threads have made.

use anyhow::Result;

use super::{
    client::Client,
    describe::Names,
    output::{self, Output, cell},
};
use crate::{
    model::{Operation, text},
    service::requests::grant_requests::{GrantRequestView, RequestedProject},
};

/// The project that approving would grant, as the user would write it.
fn granted(project: &RequestedProject, names: &Names) -> Option<String> {
    let link = project.environment_id.as_ref().map(|id| format!("{}/", names.of(id))).unwrap_or_default();
    project.project_id.as_ref().map(|id| format!("{link}{id}"))
}

/// The first line holds none of the agent's words, and says what approving gives.
pub(super) fn print(request: &GrantRequestView, names: &Names, indent: &str) -> Result<()> {
    let GrantRequestView { id, thread_id, project_id, projects, operations, reason, .. } = request;
    let operations = cell(&operations.as_deref().unwrap_or(Operation::DEFAULT));
    let found = Vec::from_iter(projects.iter().filter_map(|project| granted(project, names)));
    let found = if found.is_empty() { "no project that can be granted".into() } else { cell(&found) };
    output::print(&format!("{indent}{id}  {thread_id} in {project_id} asks to {operations} in {found}"))?;
    for unknown in projects.iter().filter(|project| project.project_id.is_none()) {
        let name = text::one_line(&unknown.name);
        output::print(&format!("{indent}  Left out, since it does not name one other project: {name}"))?;
    }
    output::print(&format!("{indent}  Its agent says:"))?;
    output::quote(&format!("{indent}  "), reason)
}

pub(super) async fn list(api: &Client, out: Output) -> Result<()> {
    let requests: Vec<GrantRequestView> = api.list("/grant-requests").await?;
    if out.json || requests.is_empty() {
        return out.say(&output::last_page(&requests), "No thread asks for a grant.");
    }
    let names = Names::fetch(api, out).await?;
    requests.iter().try_for_each(|request| print(request, &names, ""))
}
