//! The hosts of Codex's model and login.
//!
//! In <https://github.com/openai/codex>, `codex-rs/model-provider-info/src/lib.rs` has the API for a key and for a ChatGPT
//! login, and the built-in providers. `REFRESH_TOKEN_URL` in `codex-rs/login/src/auth/manager.rs` has the refresh.

use super::files::{self, BEDROCK};
use crate::agents::{
    cloud,
    formats::{Format, merged},
    hosts::Hosts,
};

const OPENAI: [&str; 3] = ["api.openai.com", "chatgpt.com", "auth.openai.com"];
const LOCAL_PROVIDERS: [(&str, &str); 2] = [("ollama", "11434"), ("lmstudio", "1234")];

pub(super) fn add(hosts: &mut Hosts) {
    let variables = hosts.read(Format::Env, &files::folder(&hosts.account).outside.join(".env"));
    hosts.account = hosts.account.with(&variables);
    OPENAI.iter().for_each(|host| hosts.add(host));
    hosts.add_variables(&["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]);

    // This adds the `base_url` of each of `model_providers`. The user may choose any profile when they start it.
    let layers = files::layers(&hosts.account).into_iter().chain(files::profiles(&hosts.account));
    let settings = hosts.add_files(Format::Toml, layers);
    let uses = |id: &str| settings.iter().any(|it| it["model_provider"] == id || it["oss_provider"] == id);
    if uses(BEDROCK) {
        cloud::add_aws_hosts(hosts, &merged(&settings)["model_providers"][BEDROCK]["aws"]);
    }
    for (_, port) in LOCAL_PROVIDERS.iter().filter(|(id, _)| uses(id)) {
        let port = hosts.variable(&["CODEX_OSS_PORT"]).unwrap_or(port.to_string());
        hosts.add(&format!("localhost:{port}"));
    }
}
