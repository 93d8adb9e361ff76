//! The extension that gives Gemini CLI hallpass's tools. It takes MCP servers from files in its own folder alone.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::modes::gemini_home;
use crate::{kernel::store::Folder, managed::SERVER_NAME};

/// Gemini CLI fills in no variable whose name looks secret, unless it has this prefix.
pub(super) const TOKEN_VARIABLE: &str = "GEMINI_CLI_HALLPASS_TOKEN";
pub(super) const URL_VARIABLE: &str = "GEMINI_CLI_HALLPASS_URL";
const FILES: [&str; 2] = ["gemini-extension.json", "join.lock"];

/// The installed extension. It is the same for every thread, and the last `join` to end removes it.
pub(crate) struct Extension {
    folder: PathBuf,
    lock: File,
}

impl Extension {
    pub(super) fn install() -> Result<Self> {
        let folder = gemini_home().context("there is no home folder")?.join(".gemini/extensions").join(SERVER_NAME);
        let headers = json!({"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")});
        let servers = json!({SERVER_NAME: {"httpUrl": format!("${{{URL_VARIABLE}}}"), "headers": headers}});
        let manifest = json!({"name": SERVER_NAME, "version": env!("CARGO_PKG_VERSION"), "mcpServers": servers});
        let [manifest_path, lock_path] = FILES.map(|name| folder.join(name));
        let install = || {
            fs::create_dir_all(&folder)?;
            let lock = File::create(lock_path)?;
            lock.lock_shared()?;
            Folder::write(&manifest_path, manifest.to_string().as_bytes()).map(|()| lock)
        };
        let lock = install().with_context(|| format!("cannot write Gemini CLI's extension in {}", folder.display()))?;
        Ok(Self { folder, lock })
    }
}

impl Drop for Extension {
    fn drop(&mut self) {
        if self.lock.unlock().is_ok() && self.lock.try_lock().is_ok() {
            let _ = FILES.map(|name| fs::remove_file(self.folder.join(name)));
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
