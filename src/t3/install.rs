//! Finding T3 Code on this machine, by the files in its state folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use url::Url;

use super::failure::{Failure, Result};
use crate::{kernel::Refusal, model::Timestamp};

/// `server-runtime.json`, which a server writes as it starts. The desktop app's port changes from start to start.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Runtime {
    pid: u32,
    pub origin: Url,
    pub started_at: Timestamp,
}

impl Runtime {
    /// After a crash the file names a port that anyone may have taken since, so its process must be alive.
    pub fn read(state: &Path) -> Result<Self> {
        let file = fs::read(state.join("server-runtime.json")).ok();
        let runtime = file.and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        runtime.filter(|it| is_alive(it.pid)).ok_or_else(|| Failure::Unreachable("it is not running".into()))
    }
}

#[cfg(unix)]
pub(super) fn is_alive(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}

#[cfg(not(unix))]
pub(super) fn is_alive(_: u32) -> bool {
    false
}

/// T3's home folder: the one given, else the one that T3 itself would use.
pub(super) fn home(given: Option<PathBuf>) -> Result<PathBuf, Refusal> {
    if cfg!(windows) {
        return Err(Refusal::conflict(
            "T3 Code cannot be connected on Windows, since its agents' wrapper is a shell script. Run both programs in WSL 2",
        ));
    }
    let default = || std::env::var_os("T3CODE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".t3")));
    let home = given.or_else(default).filter(|home| home.is_absolute());
    let home = home.ok_or_else(|| Refusal::invalid("baseDir must be the absolute path of T3 Code's home folder"))?;
    Ok(dunce::canonicalize(&home).unwrap_or(home))
}

/// The state folder of the server that runs under `home`.
pub(super) fn find(home: &Path) -> Result<PathBuf, Refusal> {
    let state = home.join("userdata");
    Runtime::read(&state).map(|_| state).map_err(|_| {
        Refusal::conflict(format!(
            "no T3 Code server of {} is running. Start it on this machine, or give its folder with --base-dir",
            home.display()
        ))
    })
}
