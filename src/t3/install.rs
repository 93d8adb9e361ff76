//! Finding T3 Code on this machine, by the files in its state folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use url::Url;

use super::failure::{Failure, Result};
use crate::{kernel::Refusal, model::Timestamp};

/// The state folders under T3's home: a release's, and the orchestration-v2 branch's.
const STATE_FOLDERS: [&str; 2] = ["userdata", "userdata-v2"];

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
fn is_alive(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}

#[cfg(not(unix))]
fn is_alive(_: u32) -> bool {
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

/// The state folder of the one server that runs under `home`, at `url` if that is given.
pub(super) fn find(home: &Path, url: Option<&Url>) -> Result<PathBuf, Refusal> {
    let folders = STATE_FOLDERS.iter().map(|name| home.join(name));
    let mut running = Vec::from_iter(folders.filter_map(|state| Some((Runtime::read(&state).ok()?.origin, state))));
    running.retain(|(origin, _)| url.is_none_or(|url| is_same_server(url, origin)));
    match running.as_slice() {
        [(_, state)] => Ok(state.clone()),
        [] => Err(Refusal::conflict(format!(
            "no T3 Code server of {} is running{}. Start it on this machine, or give its folder with --base-dir",
            home.display(),
            url.map(|url| format!(" at {}", url.origin().ascii_serialization())).unwrap_or_default(),
        ))),
        [(first, _), (second, _), ..] => {
            Err(Refusal::conflict(format!("T3 Code runs at both {first} and {second}; choose one with --url")))
        }
    }
}

fn is_same_server(given: &Url, origin: &Url) -> bool {
    given.port() == origin.port() && (given.host() == origin.host() || given.host_str() == Some("localhost"))
}
