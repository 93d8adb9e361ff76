//! Copying the files that a thread names.

use std::{path::Path, sync::Arc};

use super::store::{Staged, blocking};
use crate::{
    kernel::{Refusal, Result, Service, identity::credentials::ThreadCredential},
    model::text,
    sandbox::Host,
};

/// Copies the caller's own files as they are now. One that is not its own refuses them all.
pub(crate) async fn copy_own(service: &Arc<Service>, caller: &ThreadCredential, paths: &[String]) -> Result<Staged> {
    let mut staged = Staged::new(service);
    if paths.is_empty() {
        return Ok(staged);
    }
    let (thread, projects) = service.read(|tx| Ok((caller.active_thread(tx)?, tx.db.projects().into_vec()?)))?;
    let (service, paths) = (Arc::clone(service), paths.to_vec());
    blocking(move || {
        let host =
            Host::new(service.folder.path(), &projects, "").map_err(|error| Refusal::invalid(error.to_string()))?;
        let workspace = thread.branch().map(|_| host.workspace(&thread.project, &thread.id));
        for path in &paths {
            let file = match &workspace {
                Some(None) => None,
                Some(Some(workspace)) => host.open_own_file(&thread.project, Some(workspace), path.as_ref()),
                None => host.open_own_file(&thread.project, None, path.as_ref()),
            };
            let (file, name) = file.zip(Path::new(path).file_name()).ok_or_else(|| not_its_own(path))?;
            staged.add(name.to_string_lossy().into(), file)?;
        }
        Ok(staged)
    })
    .await
}

/// The same whatever is there, so that it tells nothing of what the caller cannot see.
fn not_its_own(path: &str) -> Refusal {
    Refusal::invalid(format!(
        "{:?} is not a regular file in your project's folder or your workspace (outside .git), nor one that you were \
         sent. Nothing was sent. Name each file by its path there, with no ~ or *. Pack a folder into one file, and \
         copy in a file that lies elsewhere.",
        text::clip(path, 200)
    ))
}
