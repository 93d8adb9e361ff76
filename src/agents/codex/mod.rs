//! Codex, and the adapter that speaks ACP for it.

mod facts;
mod files;
mod hosts;
mod joined;
mod managed;
mod router;
mod rules;
mod settings;
mod t3;

use std::{any::Any, io, path::Path, process::Command};

use anyhow::Result;
use serde_json::Value;

use super::{
    account::Account,
    acp::{Acp, CallFacts, CallUpdate, Signal, Start},
    agent::{Agent, Facts, Obstacle},
    arguments::Arguments,
    conversations::Arrival,
    files::Files,
    hosts::Hosts,
    screening::{Site, Source},
    t3::UnderT3,
    terminal::{Detected, SilentEnd, Terminal, Turn},
};
use crate::model::Modes;

pub(super) struct Codex;

impl Agent for Codex {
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
        Ok(managed::manage(start, command))
    }

    fn read_call(&self, update: &CallUpdate) -> CallFacts {
        let server =
            (update.meta["is_mcp_tool_call"] == true).then(|| update.input["server"].as_str().unwrap_or_default());
        CallFacts { server: server.map(Into::into), ..CallFacts::default() }
    }

    /// It gives most errors of its model as text, ends the turn normally, and says only this.
    fn read_meta(&self, meta: &Value) -> Option<Signal> {
        let status = meta["codex"]["threadStatus"]["type"].as_str()?;
        Some(if status == "systemError" { Signal::ModelFailed } else { Signal::ModelWorks })
    }

    fn modes(&self, account: &Account, arguments: &Arguments, folder: &Path, own: Option<&Path>) -> Result<Detected> {
        Ok(Detected { modes: joined::modes(account, arguments, folder, own), ..Detected::default() })
    }

    fn join(&self, terminal: &Terminal, command: &mut Command) -> Result<Box<dyn Any>> {
        joined::join(terminal, command).map(|()| Box::new(()) as _)
    }

    fn reported_modes(&self, event: &Value) -> Option<Modes> {
        joined::modes_of_turn(event["transcript_path"].as_str()?.as_ref(), event["turn_id"].as_str()?)
    }

    fn silent_end(&self, turn: &Turn, id: Option<&str>) -> Option<SilentEnd> {
        joined::error_of_turn(turn.transcript.as_deref()?, id?).map(SilentEnd::Failed)
    }

    fn wake(&self, program: &Path, conversation: &str, prompt: &str) -> Option<Command> {
        let mut queue = Command::new(program);
        queue.args(["queue", "--thread", conversation, "--message", prompt]);
        Some(queue)
    }

    fn under_t3(&self) -> Option<&'static dyn UnderT3> {
        Some(&t3::T3)
    }
}
