//! Finds the installed agents and their logins.

use serde::Serialize;

use crate::{agents::BuiltIn, kernel::context::agent_config::AgentConfig};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Found {
    pub name: BuiltIn,
    /// Whether `hallpass join` can start its terminal program.
    pub can_join: bool,
    /// Whether hallpass can run it for a managed thread.
    pub can_manage: bool,
    pub login: Option<String>,
    /// What is missing, and how to get it.
    pub missing: Vec<String>,
}

pub(super) fn find(config: &AgentConfig) -> Vec<Found> {
    let describe = |&name: &BuiltIn| {
        let profile = config.profile(name.as_str())?;
        let (located, account) = (profile.locate(), profile.account());
        let (can_join, can_manage, login) =
            (which::which(name.as_str()).is_ok(), located.is_ok(), name.login(&account));
        let no_login = (login.is_none() && (can_join || can_manage))
            .then(|| format!("No login found. {}", name.facts().how_to_log_in));
        Some(Found { name, can_join, can_manage, login, missing: located.err().into_iter().chain(no_login).collect() })
    };
    BuiltIn::ALL.iter().filter_map(describe).collect()
}
