//! `[limits]` in `hallpass.toml`, and what they mean for threads and projects. `grants::limits` has the rest.

use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, Result};
use crate::model::{HostRule, InteractionMode, Modes, Network, RuntimeMode, ThreadModes, period::Period};

/// What no grant, thread or project may exceed, however old it is.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// Counted from the moment of minting or editing.
    pub max_lifetime: Option<Period>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// Projects of this environment, each by its id or its name, in any case.
    pub never_grant: Vec<String>,
    pub max_thread_runtime_mode: Option<RuntimeMode>,
    pub require_confinement: bool,
    pub max_network: Option<Network>,
}

impl Limits {
    /// The broadest ceiling that a grant may have.
    pub fn grant_ceiling(&self) -> Modes {
        Modes::new(
            self.max_runtime_mode.unwrap_or(Modes::BROADEST.runtime),
            self.max_interaction_mode.unwrap_or(Modes::BROADEST.interaction),
        )
    }

    /// What a thread in `modes` gets.
    pub fn cap_thread(&self, modes: Modes) -> Modes {
        Modes::new(
            self.max_thread_runtime_mode.map_or(modes.runtime, |most| most.min(modes.runtime)),
            modes.interaction,
        )
    }

    /// Refuses to give a thread this mode.
    pub fn check_thread_mode(&self, mode: RuntimeMode) -> Result<()> {
        match self.max_thread_runtime_mode {
            Some(most) if mode > most => Err(Refusal::invalid(format!(
                "{mode} is above max_thread_runtime_mode under [limits] in hallpass.toml; give a runtimeMode (--mode) \
                 of at most {most}"
            ))),
            _ => Ok(()),
        }
    }

    /// What a project with this `network` gets.
    pub fn cap_network(&self, network: Network) -> Network {
        self.max_network.map_or(network, |most| most.min(network))
    }

    /// Refuses to give a project this `network`.
    pub fn check_network(&self, network: Network) -> Result<()> {
        if self.cap_network(network) == network {
            return Ok(());
        }
        Err(Refusal::invalid(
            "max_network under [limits] in hallpass.toml lets no project have an open network; list its hosts, or lift \
             that limit and restart the server",
        ))
    }

    /// Whether `max_network` overrules this entry of `hosts`.
    pub fn bars_host(&self, host: &HostRule) -> bool {
        self.max_network == Some(Network::Listed) && host.is_open()
    }

    /// What is left of a list of hosts.
    pub fn cap_hosts(&self, mut hosts: Vec<HostRule>) -> Vec<HostRule> {
        hosts.retain(|host| !self.bars_host(host));
        hosts
    }

    /// Refuses to allow these hosts.
    pub fn check_hosts(&self, hosts: &[HostRule]) -> Result<()> {
        let Some(host) = hosts.iter().find(|host| self.bars_host(host)) else { return Ok(()) };
        Err(Refusal::invalid(format!(
            "{host} is as wide as an open network, which max_network under [limits] in hallpass.toml forbids; list \
             narrower hosts, or lift that limit and restart the server"
        )))
    }

    /// Refuses to let an agent out of the sandbox.
    pub fn check_confined(&self, confined: bool) -> Result<()> {
        if confined || !self.require_confinement {
            return Ok(());
        }
        Err(Refusal::invalid(
            "require_confinement under [limits] in hallpass.toml lets no agent run unconfined; keep it confined, or \
             lift that limit and restart the server",
        ))
    }
}

impl ThreadModes {
    /// The modes that bound what the thread may ask of others.
    pub fn as_caller(&self, limits: &Limits) -> Modes {
        limits.cap_thread(self.own())
    }
}
