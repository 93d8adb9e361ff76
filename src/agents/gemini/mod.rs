//! Gemini CLI.

mod facts;
mod files;
mod hosts;
mod joined;
mod managed;
mod policy;
mod settings;

use std::{any::Any, io, path::Path, process::Command};

use anyhow::Result;

use super::{
    account::Account,
    acp::{Acp, CallFacts, CallUpdate, Start},
    agent::{Agent, Facts, Obstacle},
    arguments::Arguments,
    conversations::Arrival,
    files::Files,
    hosts::Hosts,
    screening::{Site, Source},
    terminal::{Detected, Terminal},
};

pub(super) struct Gemini;

impl Agent for Gemini {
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

    fn read_call(&self, update: &CallUpdate) -> CallFacts {
        managed::read_call(update)
    }

    fn modes(&self, account: &Account, arguments: &Arguments, folder: &Path, own: Option<&Path>) -> Result<Detected> {
        Ok(joined::modes(account, arguments, folder, own))
    }

    fn join(&self, terminal: &Terminal, command: &mut Command) -> Result<Box<dyn Any>> {
        joined::join(terminal, command).map(|extension| Box::new(extension) as _)
    }
}
