//! Which servers run in sandboxes, and where the user reaches each. A supervisor keeps an empty file for each of its own.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Folders, folders::create_private, paths::entries};
use crate::model::ThreadId;

/// A server that a thread's agent has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenServer {
    /// Its port in the sandbox.
    pub port: u16,
    /// The port of this machine's loopback that leads to it.
    #[serde(rename = "localPort")]
    pub outside: u16,
}

/// Gives the file, `PID PORT OUTSIDE THREAD`, whose removal takes the server off the list.
pub(super) fn show(folders: &Folders, thread: Option<&ThreadId>, server: OpenServer) -> io::Result<PathBuf> {
    let (process, thread) = (std::process::id(), thread.map_or("", ThreadId::as_str));
    let file = folders.servers().join(format!("{process} {} {} {thread}", server.port, server.outside));
    create_private(&folders.servers())?;
    fs::write(&file, "").map(|()| file)
}

/// Each server, with the id of its thread or an empty one.
pub(super) fn all(folders: &Folders) -> impl Iterator<Item = (String, OpenServer)> + use<> {
    entries(&folders.servers()).filter_map(|file| {
        let [process, port, outside, thread] = file.file_name()?.to_str()?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        // A supervisor that was killed leaves its files behind.
        if !Path::new("/proc").join(process).exists() {
            let _ = fs::remove_file(&file);
            return None;
        }
        Some((thread.into(), OpenServer { port: port.parse().ok()?, outside: outside.parse().ok()? }))
    })
}

impl Folders {
    pub fn servers_of(&self, thread: &ThreadId) -> Vec<OpenServer> {
        let mut found: Vec<_> = all(self).filter(|(of, _)| of == thread.as_str()).map(|(_, server)| server).collect();
        found.sort();
        found
    }
}
