//! Pointing T3's agents at the wrapper, and back at their own programs.

use std::collections::BTreeMap;

use super::{
    files::{Connection, Files, Wrapped},
    settings::{Change, Instance},
    settings_file::SettingsFile,
    status::{AgentStatus, Status},
    wire::Protocol,
};
use crate::kernel::{Code, Refusal, Result, store::Folder};

/// Each agent as it will be, and the changes that make it so. What their programs were is added to `wrapped`.
pub(super) fn plan(
    files: &Files,
    file: &SettingsFile,
    protocol: Protocol,
    wrapped: &mut BTreeMap<String, Wrapped>,
) -> Result<(Vec<AgentStatus>, Vec<Change>)> {
    let (mut agents, mut changes) = (Vec::new(), Vec::new());
    for instance in Instance::all(&file.settings).into_iter().filter(|instance| instance.enabled) {
        agents.push(AgentStatus::new(instance.id.clone(), instance.agent));
        let Ok(agent) = instance.agent else { continue };
        let (program, was_listed) = match (wrapped_as(files, &instance, wrapped), &instance.program) {
            (Some(earlier), _) => (earlier.program.clone(), earlier.was_listed),
            (None, Some(program)) if Files::is_any_wrapper(program) => {
                return Err(Refusal::conflict(format!(
                    "T3 Code runs {program}, a wrapper that this data folder has no record of. Run `hallpass t3 \
                     disconnect` with the folder that made it, or clear that path in T3's settings"
                )));
            }
            (None, program) => (program.clone(), instance.is_listed()),
        };
        let wrapper = files.wrapper(&instance.id);
        if !instance.runs(&wrapper) {
            changes.extend(instance.wrap(wrapper.to_string_lossy().into(), protocol));
        }
        wrapped.insert(instance.id, Wrapped { agent: agent.into(), program, was_listed });
    }
    Ok((agents, changes))
}

/// Puts T3's settings back. One that the user has changed since is theirs, and stays.
pub(super) fn undo(files: &Files, connection: &Connection) -> Result<Vec<Change>> {
    let file = SettingsFile::read(&connection.state)?;
    let mut changes = Vec::new();
    for instance in Instance::all(&file.settings) {
        if let Some(wrapped) = wrapped_as(files, &instance, &connection.wrapped) {
            changes.push(instance.unwrap_to(wrapped.program.clone()));
            let was_made_for_the_wrapper = !wrapped.was_listed && wrapped.program.is_none();
            changes.extend(instance.removal().filter(|_| was_made_for_the_wrapper));
        }
    }
    file.apply(&changes)?;
    Ok(changes)
}

/// Whether T3 is set to start its agents through this data folder.
pub(crate) fn is_connected(data: &Folder) -> bool {
    Files::new(data).connection().is_ok_and(|connection| connection.is_some())
}

/// Disconnects while no server runs. The next one archives T3's threads before it takes a call. None if T3 is not
/// connected.
pub(crate) fn disconnect_offline(data: &Folder) -> Result<Option<Status>> {
    let files = Files::new(data);
    let Some(connection) = files.connection()? else { return Ok(None) };
    let _no_server = data.lock().map_err(|error| Refusal::new(Code::Unavailable, error.to_string()))?;
    let changes = undo(&files, &connection)?;
    files.mark_disconnected()?;
    Ok(Some(Status { changes, ..Status::default() }))
}

/// The record of the wrapper that `instance` runs. A copy of an agent in T3's settings runs the original's.
fn wrapped_as<'a>(files: &Files, instance: &Instance, wrapped: &'a BTreeMap<String, Wrapped>) -> Option<&'a Wrapped> {
    wrapped.iter().find(|(id, _)| instance.runs(&files.wrapper(id))).map(|(_, wrapped)| wrapped)
}
