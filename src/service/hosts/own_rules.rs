//! Makes a managed thread count as broad while its agent loads a setting that hallpass cannot check.
//!
//! No ceiling then trusts its modes. Its agent's requests are still answered from the modes that the user chose.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use crate::{
    agents::{BuiltIn, Screening, Site},
    kernel::{
        ReadTx, Result, Server, Service,
        admin::lifecycle,
        audit::{By, Fact},
        context::{Context, agent_config::Profile, projects, threads},
        mailbox::runs,
    },
    model::{InteractionMode, Modes, Project, Run, RunStatus, RuntimeMode, Thread, ThreadId},
    sandbox::Host,
};

/// The settings that have been read for one request, since a project's threads share them.
#[derive(Default)]
pub(crate) struct Screenings(HashMap<(String, PathBuf, bool), Screening>);

impl Screenings {
    /// Of the thread's agent, in its workspace if it has one. It reads files, so it must not run in the writer.
    pub(super) fn of(
        &mut self,
        context: &Context,
        profile: &Profile,
        project: &Project,
        thread: &Thread,
    ) -> &Screening {
        let folder =
            in_workspace(context, project, thread).or(project.path.as_ref().map(Into::into)).unwrap_or_default();
        let is_confined = context.config.agents.confines(project);
        let known = self.0.entry((profile.name.clone(), folder.clone(), is_confined));
        known.or_insert_with(|| screen(profile, folder, is_confined))
    }
}

/// Nothing is known of an agent that is not built in.
pub(super) fn screen(profile: &Profile, folder: PathBuf, is_confined: bool) -> Screening {
    let screen = |agent: BuiltIn| agent.screen(&Site { account: profile.account(), folder, is_confined });
    profile.built_in.map(screen).unwrap_or_default()
}

fn in_workspace(context: &Context, project: &Project, thread: &Thread) -> Option<PathBuf> {
    thread.branch()?;
    let host = Host::new(context.folder.path(), std::slice::from_ref(project), "").ok()?;
    Some(host.workspace(&project.id, &thread.id)?.working_folder(false)).filter(|folder| folder.is_dir())
}

/// Whether these modes ask about, or refuse, anything.
pub(crate) fn restricts(modes: Modes) -> bool {
    modes.runtime < RuntimeMode::Auto || modes.interaction == InteractionMode::Plan
}

/// The modes that ceilings should see, if the thread is managed and has others now.
fn due_modes(tx: ReadTx, thread: &Thread) -> Result<Option<Modes>> {
    let Some(profile) = thread.host.agent().and_then(|name| tx.context.config.agents.profile(name)) else {
        return Ok(None);
    };
    let (chosen, project) = (thread.modes.own(), projects::find(tx, &thread.project)?);
    let is_broad =
        restricts(chosen) && !Screenings::default().of(tx.context, &profile, &project, thread).unchecked.is_empty();
    Ok(Some(if is_broad { Modes::BROADEST } else { chosen }).filter(|modes| *modes != thread.modes.as_target()))
}

impl Service {
    /// Makes a managed thread count as broad, or no longer, as its agent's settings are now. A run that is about to
    /// start under a narrower ceiling goes back to the queue, where it is held.
    pub async fn follow_own_rules(self: &Arc<Self>, server: Server, id: &ThreadId) -> Result<()> {
        let (modes, seen) = self.read(|tx| {
            let thread = threads::find(tx, id)?;
            Ok((due_modes(tx, &thread)?, (thread.modes.own(), thread.host)))
        })?;
        let (Some(modes), id) = (modes, id.clone()) else { return Ok(()) };
        self.write(move |tx| {
            tx.with_thread(server, &id, |tx, thread| {
                // Whoever changed the thread meanwhile looks again.
                if seen != (thread.modes.own(), thread.host.clone()) {
                    return Ok(());
                }
                thread.observe_modes(modes);

                lifecycle::record(tx, &By::Server, Fact::ModesReported, thread)?;
                let is_too_narrow = |run: &Run| run.ceiling.is_some_and(|ceiling| !modes.within(ceiling));
                let starting = runs::active(tx.read(), thread)?.filter(|run| run.status() == RunStatus::Starting);
                starting.filter(is_too_narrow).map_or(Ok(()), |_| runs::put_back(tx, thread))
            })
        })
        .await
    }
}
