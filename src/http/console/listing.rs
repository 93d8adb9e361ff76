//! The threads that the sidebar and the overview show, by project.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::window::Window;
use crate::{
    kernel::{ReadTx, Result},
    model::{Project, RunStatus, Thread},
};

/// So that one large project does not push the others out of sight. A search shows more.
const MAX_EACH: usize = 10;
const MAX_FOUND_EACH: usize = 50;

pub(super) struct Group {
    pub project: Project,
    /// By title.
    pub threads: Vec<Thread>,
    omitted: usize,
}

impl Group {
    /// A link to the project's page, if that has more threads.
    pub fn rest(&self, class: &str) -> Markup {
        html! {
            @if self.omitted > 0 { li { a class=(class) href={ "#/projects/" (self.project.id) } { "And " (self.omitted) " more" } } }
        }
    }
}

pub(super) fn threads_of<'a>(tx: ReadTx<'a>, project: &Project) -> impl Iterator<Item = Result<Thread>> + use<'a> {
    tx.db.thread_ids_in(&project.id).map(move |id| Ok(tx.db.need_thread(&id?)?))
}

/// Whether it waits for the user, and whether it works.
pub(super) fn urgency(thread: &Thread) -> (bool, bool) {
    (thread.held > 0 || thread.status() == Some(RunStatus::Waiting), thread.active_run.is_some())
}

/// Projects, up to the row limit in all, each with the threads that matter most: `current`, those that wait for the user, those
/// that work, and then the most recent. Only a search finds archived ones.
pub(super) fn groups(tx: ReadTx, window: Window, find: &str, current: Option<&str>) -> Result<(Vec<Group>, Markup)> {
    let find = find.trim().to_lowercase();
    let matches = |texts: [&str; 2]| find.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&find));
    let group = |project: Project| {
        let project_matches = matches([&project.name, project.id.as_str()]);
        let mut threads = threads_of(tx, &project).collect::<Result<Vec<_>>>()?;
        threads.retain(|it| {
            (project_matches && !it.archived) || (!find.is_empty() && matches([&it.title, it.id.as_str()]))
        });
        threads.sort_by_key(|it| Reverse((current == Some(it.id.as_str()), urgency(it), it.updated_at)));
        let shown = threads.len().min(if find.is_empty() { MAX_EACH } else { MAX_FOUND_EACH });
        let omitted = threads.drain(shown..).count();
        // Activity decides which are shown, but not their order, so that rows stay where they are.
        threads.sort_by_cached_key(|it| (it.title.to_lowercase(), it.id.clone()));
        Ok((project_matches || shown > 0).then_some(Group { project, threads, omitted }))
    };
    let mut groups = Vec::new();
    // Each thread is a row, as is a project with none. A project is read only once the rows before it are used up.
    let listed = tx.db.projects().filter_map(|project| project.map_err(Into::into).and_then(group).transpose());
    let rows = listed.flat_map(|group: Result<Group>| match group {
        Ok(group) => {
            let rows = vec![Ok(groups.len()); group.threads.len().max(1)];
            groups.push(group);
            rows
        }
        Err(fault) => vec![Err(fault)],
    });
    let (rows, more) = window.take(rows)?;
    groups.truncate(rows.last().map_or(0, |last| last + 1));
    if let Some(last) = groups.last_mut() {
        let shown = rows.iter().rev().take_while(|index| Some(*index) == rows.last()).count().min(last.threads.len());
        last.omitted += last.threads.drain(shown..).count();
    }
    Ok((groups, more))
}
