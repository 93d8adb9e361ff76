//! What a source calls the projects that its threads call from. The names are its own words, and are only ever shown.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    kernel::{
        ReadTx, Result, Service,
        context::input::MAX_NAME_CHARS,
        grants::linked,
        store::{Change, Table},
    },
    model::{EnvironmentId, ProjectId, text},
};

static NAMES: Table<EnvironmentId, BTreeMap<ProjectId, String>> = Table::new("link_project_names");

/// A source's further projects are shown by id.
const MAX_EACH: usize = 200;

pub(crate) fn of(tx: ReadTx, source: &EnvironmentId, project: &ProjectId) -> Result<Option<String>> {
    Ok(tx.db.get(&NAMES, source)?.and_then(|mut names| names.remove(project)))
}

/// The source's names with this one, or `None` if that changes nothing.
fn with(
    tx: ReadTx,
    source: &EnvironmentId,
    project: &ProjectId,
    name: &str,
) -> Result<Option<BTreeMap<ProjectId, String>>> {
    let mut names = tx.db.get(&NAMES, source)?.unwrap_or_default();
    let changed = names.insert(project.clone(), name.into()).is_none_or(|old| old != name);
    Ok((changed && names.len() <= MAX_EACH).then_some(names))
}

impl Service {
    pub async fn note_project_name(
        self: &Arc<Self>,
        source: EnvironmentId,
        project: ProjectId,
        name: &str,
    ) -> Result<()> {
        let name = text::clip(name, MAX_NAME_CHARS).to_owned();
        if self.read(|tx| with(tx, &source, &project, &name))?.is_none() {
            return Ok(());
        }
        self.write(move |tx| {
            let Some(names) = with(tx.read(), &source, &project, &name)? else { return Ok(()) };
            tx.db.announce(Change::Projects);
            Ok(tx.db.put(&NAMES, &source, &names)?)
        })
        .await
    }
}

/// The name of a project at either end of a link, or its id if the other side has not told it.
pub(crate) fn shown(tx: ReadTx, environment: &EnvironmentId, id: &ProjectId) -> Result<String> {
    let offered = linked::outbound(tx, environment)?.map(|link| link.projects).unwrap_or_default();
    let offered = offered.into_iter().find(|project| project.id == *id).map(|project| project.name);
    Ok(offered.or(of(tx, environment, id)?).unwrap_or_else(|| id.to_string()))
}
