//! opencode.

mod facts;
mod files;
mod hosts;
mod managed;
mod rules;
mod settings;

use std::{any::Any, fs, io, path::Path, process::Command};

use anyhow::Result;
use serde_json::json;

use super::{
    account::Account,
    acp::{Acp, CallFacts, CallUpdate, Start},
    agent::{Agent, Facts, Obstacle},
    arguments::Arguments,
    conversations::Arrival,
    files::Files,
    hosts::Hosts,
    names::{SERVER_NAME, TOKEN_VARIABLE},
    screening::{Site, Source},
    terminal::{Detected, Terminal, utf8},
};

pub(super) struct Opencode;

impl Agent for Opencode {
    fn facts(&self) -> &'static Facts {
        &facts::FACTS
    }

    fn files(&self, account: &Account) -> Files {
        files::find(account)
    }

    fn add_hosts(&self, found: &mut Hosts) {
        hosts::add(found);
    }

    fn other_login(&self, account: &Account) -> Option<String> {
        files::other_login(account)
    }

    fn obstacles(&self, account: &Account) -> Vec<Obstacle> {
        files::obstacles(account)
    }

    fn fill_home(&self, files: &Files, arrival: &mut Arrival) -> io::Result<()> {
        files::fill_home(files, arrival)
    }

    fn sources(&self, site: &Site) -> Vec<Source> {
        settings::sources(site)
    }

    fn manage(&self, start: &Start, command: &mut Command) -> Result<Acp> {
        managed::manage(start, command)
    }

    /// It names where a patch moves a file nowhere else.
    fn read_call(&self, update: &CallUpdate) -> CallFacts {
        let moved = update.input["files"].as_array().into_iter().flatten().filter_map(|file| file["movePath"].as_str());
        CallFacts { paths: moved.map(Into::into).collect(), ..CallFacts::default() }
    }

    /// It has no mode, only rules for each tool and agent.
    fn modes(&self, _: &Account, _: &Arguments, _: &Path, _: Option<&Path>) -> Result<Detected> {
        Ok(Detected::default())
    }

    fn join(&self, terminal: &Terminal, command: &mut Command) -> Result<Box<dyn Any>> {
        let headers = json!({"Authorization": format!("Bearer {{env:{TOKEN_VARIABLE}}}")});
        let server = json!({"type": "remote", "url": terminal.mcp_url, "headers": headers, "oauth": false});
        let plugin = terminal.scratch.join("hallpass.mjs");
        fs::write(&plugin, include_str!("plugin.mjs"))?;
        let [record, watch] = terminal.hooks(facts::FACTS.name)?;
        let is_interactive = terminal.arguments.0.first().is_none_or(|first| first != "run");
        command.env("HALLPASS_HOOKS", json!({"record": record, "watch": is_interactive.then_some(watch)}).to_string());
        let config = json!({"mcp": {SERVER_NAME: server}, "plugin": [utf8(&plugin)?]});
        facts::configure(command, terminal.account.text(facts::INLINE), config);
        command.args(terminal.arguments.0);
        Ok(Box::new(()))
    }
}
