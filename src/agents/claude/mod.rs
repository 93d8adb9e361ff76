//! Claude Code, and the adapter that speaks ACP for it.

mod facts;
mod files;
mod hosts;
mod joined;
mod managed;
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

pub(super) struct Claude;

impl Agent for Claude {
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

    fn manage(&self, start: &Start, _: &mut Command) -> Result<Acp> {
        managed::manage(start)
    }

    fn read_call(&self, update: &CallUpdate) -> CallFacts {
        managed::read_call(update)
    }

    fn read_meta(&self, meta: &Value) -> Option<Signal> {
        meta["claudeCode"]["parentToolUseId"].is_string().then_some(Signal::Subagent)
    }

    fn modes(&self, account: &Account, arguments: &Arguments, folder: &Path, own: Option<&Path>) -> Result<Detected> {
        joined::modes(account, arguments, folder, own)
    }

    fn join(&self, terminal: &Terminal, command: &mut Command) -> Result<Box<dyn Any>> {
        joined::join(terminal, command).map(|()| Box::new(()) as _)
    }

    fn reported_modes(&self, event: &Value) -> Option<Modes> {
        event["permission_mode"].as_str().map(joined::named)
    }

    fn silent_end(&self, turn: &Turn, _: Option<&str>) -> Option<SilentEnd> {
        joined::was_interrupted(turn)?.then_some(SilentEnd::Interrupted)
    }

    fn is_notification(&self, prompt: &str) -> bool {
        prompt.starts_with("<task-notification>")
    }

    fn under_t3(&self) -> Option<&'static dyn UnderT3> {
        Some(&t3::T3)
    }
}
