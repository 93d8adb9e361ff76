//! Giving a message's files to the project that is being shown that message.

use std::{fs, io};

use super::store::{failed, folders, path_of};
use crate::{
    kernel::{
        Result,
        access::Actor,
        context::Context,
        mailbox::files::{ExtrasView, FileView},
    },
    model::{Extras, ProjectId, SentFile},
    sandbox::create_private,
};

/// For a caller that may have them. One of another environment gets the ids by which to fetch them.
pub(crate) fn give(context: &Context, caller: &Actor, extras: &Extras) -> Result<ExtrasView> {
    if let Some(thread) = caller.thread() {
        return give_to_project(context, &thread.project, extras);
    }
    let offered = |file: &SentFile| FileView { id: Some(file.id.clone()), ..file.into() };
    Ok(ExtrasView { files: extras.files.iter().map(offered).collect(), ..extras.into() })
}

/// Puts the files where the project's agents can read them. It must not run in the writer.
pub(crate) fn give_to_project(context: &Context, project: &ProjectId, extras: &Extras) -> Result<ExtrasView> {
    let given = |file: &SentFile| Ok(FileView { path: link(context, project, file).map_err(failed)?, ..file.into() });
    Ok(ExtrasView { files: extras.files.iter().map(given).collect::<Result<_>>()?, ..extras.into() })
}

/// None if the copy is gone, as it is after a restore on another machine.
fn link(context: &Context, project: &ProjectId, file: &SentFile) -> io::Result<Option<String>> {
    let (copy, folder) = (path_of(context, &file.id), folders(context).received(project).join(file.id.as_str()));
    if !copy.exists() {
        return Ok(None);
    }
    create_private(&folder)?;
    let path = folder.join(&file.name);
    match fs::hard_link(copy, &path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(Some(path.to_string_lossy().into())),
    }
}
