//! Configures each agent's own terminal program: hallpass's tools, and the hooks that follow its turns.

use std::{ffi::OsString, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{
    arguments::Arguments,
    gemini::{self, Extension},
    modes,
};
use crate::{
    kernel::context::agent_config::BuiltIn,
    managed::{SERVER_NAME, TOKEN_VARIABLE, configure_opencode},
};

pub(crate) struct Terminal<'a> {
    pub program: &'a Path,
    /// What the user gave the program.
    pub arguments: &'a [OsString],
    pub mcp_url: &'a str,
    pub token: &'a str,
    /// A private folder that lasts as long as the agent.
    pub scratch: &'a Path,
    pub hook_timeout: u64,
}

impl Terminal<'_> {
    /// Completes `command`, which so far ends with the agent's program. The token goes in no argument and no file.
    /// Keep the result until the agent has exited.
    pub fn configure(&self, agent: Option<BuiltIn>, command: &mut Command) -> Result<Option<Extension>> {
        let mut extension = None;
        match agent {
            Some(BuiltIn::Claude) => return self.claude(command).map(|()| None),
            Some(BuiltIn::Codex) => self.codex(command)?,
            Some(BuiltIn::Opencode) => self.opencode(command)?,
            Some(BuiltIn::Gemini) => {
                command.env(gemini::URL_VARIABLE, self.mcp_url).env(gemini::TOKEN_VARIABLE, self.token);
                extension = Some(Extension::install()?);
            }
            None => {}
        }
        command.args(self.arguments);
        Ok(extension)
    }

    fn claude(&self, command: &mut Command) -> Result<()> {
        let arguments = Arguments(self.arguments);
        let headers = json!({"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")});
        let servers = json!({"mcpServers": {SERVER_NAME: {"type": "http", "url": self.mcp_url, "headers": headers}}});
        let [record, watch] = self.hooks(BuiltIn::Claude)?.map(shell_words::join);
        let mut hooks = vec![json!({"type": "command", "command": record})];
        // With one prompt and no terminal it would wait for the watcher, and never exit.
        if !arguments.has(&["-p", "--print"]) {
            hooks.push(json!({"type": "command", "command": watch, "asyncRewake": true, "timeout": self.hook_timeout}));
        }
        let events = ["SessionStart", "UserPromptSubmit", "Stop", "StopFailure"];
        let ours = json!({
            "crossSessionInbound": "refuse",
            "permissions": {"allow": [format!("mcp__{SERVER_NAME}")], "deny": ["SendMessage", "ListAgents"]},
            "hooks": Map::from_iter(events.map(|event| (event.into(), json!([{"hooks": hooks}])))),
        });
        // Only the last `--settings` counts, so the user's is merged with ours. It may hold keys, so it goes in a file.
        let settings: OsString = match modes::claude_settings(&arguments)? {
            None => ours.to_string().into(),
            Some(mut settings) => {
                merge(&mut settings, ours);
                let path = self.scratch.join("settings.json");
                fs::write(&path, settings.to_string())?;
                path.into()
            }
        };
        // `--mcp-config` takes any number of values, so it must not be the last before the user's arguments.
        command.args(["--mcp-config", &servers.to_string(), "--settings"]).arg(settings);
        command.args(arguments.without("--settings"));
        Ok(())
    }

    fn codex(&self, command: &mut Command) -> Result<()> {
        let url = self.mcp_url;
        let server = toml::toml! {
            url = url
            bearer_token_env_var = TOKEN_VARIABLE
            default_tools_approval_mode = "approve"
        };
        command.args(["-c", &format!("mcp_servers.{SERVER_NAME}={}", toml::Value::from(server))]);
        let [record, watch] = self.hooks(BuiltIn::Codex)?.map(shell_words::join);
        let mut trusted = Map::new();
        for (event, key, timeout) in [
            ("SessionStart", "session_start", 60),
            ("UserPromptSubmit", "user_prompt_submit", 60),
            ("Stop", "stop", 60),
            ("Interrupt", "interrupt", 3),
        ] {
            let mut hooks = vec![json!({"async": false, "command": record, "timeout": timeout, "type": "command"})];
            if event == "UserPromptSubmit" {
                hooks.push(json!({"async": true, "command": watch, "timeout": self.hook_timeout, "type": "command"}));
            }
            // Codex runs a hook only if it has this digest of it, with the keys in order. The user's hooks stay as they are.
            for (index, hook) in hooks.iter().enumerate() {
                let digest = hex::encode(Sha256::digest(json!({"event_name": key, "hooks": [hook]}).to_string()));
                let name = format!("/<session-flags>/config.toml:{key}:0:{index}");
                trusted.insert(name, json!({"trusted_hash": format!("sha256:{digest}")}));
            }
            command.args(["-c", &format!("hooks.{event}={}", toml::Value::try_from(json!([{"hooks": hooks}]))?)]);
        }
        command.args(["-c", &format!("hooks.state={}", toml::Value::try_from(trusted)?)]);
        // The shared daemon would run commands outside the sandbox, and a snapshot of the shell would put the token in
        // a file.
        command.args(["--no-daemon", "-c", "features.shell_snapshot=false"]);
        Ok(())
    }

    fn opencode(&self, command: &mut Command) -> Result<()> {
        let headers = json!({"Authorization": format!("Bearer {{env:{TOKEN_VARIABLE}}}")});
        let server = json!({"type": "remote", "url": self.mcp_url, "headers": headers, "oauth": false});
        let plugin = self.scratch.join("hallpass.mjs");
        fs::write(&plugin, include_str!("opencode.mjs"))?;
        let [record, watch] = self.hooks(BuiltIn::Opencode)?;
        let is_interactive = self.arguments.first().is_none_or(|first| first != "run");
        command.env("HALLPASS_HOOKS", json!({"record": record, "watch": is_interactive.then_some(watch)}).to_string());
        configure_opencode(command, json!({"mcp": {SERVER_NAME: server}, "plugin": [utf8(&plugin)?]}));
        Ok(())
    }

    /// The commands that record an event and that watch for messages.
    fn hooks(&self, agent: BuiltIn) -> Result<[Vec<String>; 2]> {
        let (hallpass, timeout) = (std::env::current_exe()?, self.hook_timeout.to_string());
        let hook = [utf8(&hallpass)?, "hook", "--url", self.mcp_url, "--state", utf8(self.scratch)?, agent.as_str()];
        let mut watch = vec!["watch", &timeout];
        if agent == BuiltIn::Codex {
            watch.extend(["--codex", utf8(self.program)?]);
        }
        Ok([vec!["record"], watch].map(|job| hook.into_iter().chain(job).map(Into::into).collect()))
    }
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not valid UTF-8, so it cannot be given to the agent", path.display()))
}

/// Lays `over` on `base`. Objects are merged, and lists are joined.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}
