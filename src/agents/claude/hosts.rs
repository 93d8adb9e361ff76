//! The hosts of Claude Code's model and login.
//!
//! Anthropic lists its own under "Network access requirements" at <https://code.claude.com/docs/en/network-config>. The
//! two that are taken from there are `BASE_API_URL` and `TOKEN_URL` in the program of claude-agent-acp 0.101.0, which
//! also has the cloud providers' hosts. The list's others are for a browser's sign-in, updates, connectors and statistics.

use serde_json::Value;

use super::files::{self, BEDROCK, FOUNDRY, VERTEX};
use crate::agents::{
    cloud,
    formats::{Format, merged},
    hosts::Hosts,
};

const ANTHROPIC: [&str; 2] = ["api.anthropic.com", "platform.claude.com"];

pub(super) fn add(hosts: &mut Hosts) {
    let settings = hosts.add_files(Format::Json, files::layers(&hosts.account));
    hosts.account = hosts.account.with(&merged(&settings)["env"]);
    let account = hosts.account.clone();
    if BEDROCK.iter().any(|switch| account.is_on(switch)) {
        cloud::add_aws_hosts(hosts, &Value::Null);
    } else if account.is_on(VERTEX) {
        cloud::add_google_hosts(hosts, account.text("CLOUD_ML_REGION").unwrap_or("us-east5"));
        for (_, region) in hosts.variables(&["VERTEX_REGION_*"]) {
            cloud::add_google_hosts(hosts, &region);
        }
    } else if account.is_on(FOUNDRY) {
        let resource = account.text("ANTHROPIC_FOUNDRY_RESOURCE");
        resource.into_iter().for_each(|resource| hosts.add(&format!("{resource}.services.ai.azure.com")));
        // Where Azure's identity library gets a token.
        hosts.add("login.microsoftonline.com");
    } else {
        ANTHROPIC.iter().for_each(|host| hosts.add(host));
        hosts.add_variables(&["CLAUDE_CODE_CUSTOM_OAUTH_URL"]);
    }
}
