//! Gemini CLI in the user's own terminal.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::files::{self, SETTINGS};
use crate::{
    agents::{
        account::Account,
        arguments::Arguments,
        formats::{Format, strings},
        names::SERVER_NAME,
        terminal::{Detected, PLAN, Terminal, allowed_by, broadest, working},
    },
    model::{Modes, RuntimeMode},
    sandbox::replace_file,
};

/// Gemini CLI fills in no variable whose name looks secret, unless it has this prefix.
const TOKEN_VARIABLE: &str = "GEMINI_CLI_HALLPASS_TOKEN";
const URL_VARIABLE: &str = "GEMINI_CLI_HALLPASS_URL";
const FILES: [&str; 2] = ["gemini-extension.json", "join.lock"];

/// The modes for the name of one of its own.
fn named(name: &str) -> Modes {
    match name {
        "plan" => PLAN,
        "default" => working(RuntimeMode::ApprovalRequired),
        "auto_edit" => working(RuntimeMode::AutoAcceptEdits),
        _ => Modes::BROADEST,
    }
}

pub(super) fn modes(account: &Account, arguments: &Arguments, folder: &Path, own_home: Option<&Path>) -> Detected {
    let folders = [folder].into_iter().chain(own_home).map(|above| above.join(".gemini"));
    let stored = folders.chain([files::folder(account).outside]).map(|folder| folder.join(SETTINGS));
    let settings = Vec::from_iter(stored.chain(files::system_settings(account)).map(|file| Format::Json.read(&file)));
    let flag = arguments.has(&["-y", "--yolo"]).then_some("yolo").or(arguments.values(&["--approval-mode"]).pop());
    let stored = settings.iter().filter_map(|it| it["general"]["defaultApprovalMode"].as_str());
    let mut rules = arguments.lists(&["--allowed-tools"]);
    rules.extend(settings.iter().flat_map(|it| strings(&it["tools"]["allowed"])));
    let at_least = allowed_by(&rules, &["run_shell_command", "ShellTool"], &["write_file", "replace"]);
    Detected { modes: flag.map(named).or_else(|| broadest(stored.map(named))), at_least }
}

/// The extension that gives it hallpass's tools, since it takes MCP servers from files in its own folder alone. It is
/// the same for every thread, and the last `join` to end removes it.
pub(super) struct Extension {
    folder: PathBuf,
    lock: File,
}

pub(super) fn join(terminal: &Terminal, command: &mut Command) -> Result<Extension> {
    command.env(URL_VARIABLE, terminal.mcp_url).env(TOKEN_VARIABLE, terminal.token).args(terminal.arguments.0);
    let folder = files::folder(terminal.account).outside.join("extensions").join(SERVER_NAME);
    let headers = json!({"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")});
    let servers = json!({SERVER_NAME: {"httpUrl": format!("${{{URL_VARIABLE}}}"), "headers": headers}});
    let manifest = json!({"name": SERVER_NAME, "version": env!("CARGO_PKG_VERSION"), "mcpServers": servers});
    let [manifest_path, lock_path] = FILES.map(|name| folder.join(name));
    let install = || {
        fs::create_dir_all(&folder)?;
        let lock = File::create(lock_path)?;
        lock.lock_shared()?;
        replace_file(&manifest_path, manifest.to_string().as_bytes()).map(|()| lock)
    };
    let lock = install().with_context(|| format!("cannot write Gemini CLI's extension in {}", folder.display()))?;
    Ok(Extension { folder, lock })
}

impl Drop for Extension {
    fn drop(&mut self) {
        if self.lock.unlock().is_ok() && self.lock.try_lock().is_ok() {
            let _ = FILES.map(|name| fs::remove_file(self.folder.join(name)));
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
