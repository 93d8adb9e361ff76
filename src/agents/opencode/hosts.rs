//! The hosts of opencode's models and logins.
//!
//! Its catalogue, `https://models.opencode.ai/api.json`, gives most providers' addresses as `api`, and opencode keeps a
//! copy in its cache. The hosts below are in the program of `opencode-ai` 1.19.5: in its built-in catalogue, as the
//! default base URL of a provider's `@ai-sdk` package, or in its plugin for a ChatGPT login.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{
    facts::INLINE,
    files::{self, BEDROCK},
};
use crate::{
    agents::{
        cloud,
        formats::{Format, fields, merged},
        hosts::Hosts,
    },
    sandbox::paths::open_regular,
};

/// Its own provider, which needs no login, and its catalogue.
const OPENCODE: [&str; 2] = ["opencode.ai", "models.opencode.ai"];

/// Those to which the catalogue gives no address, and the most used of the others, for a user who has no copy of it yet.
const PROVIDERS: &[(&str, &[&str])] = &[
    ("anthropic", &["api.anthropic.com"]),
    ("cerebras", &["api.cerebras.ai"]),
    ("cohere", &["api.cohere.com"]),
    ("deepinfra", &["api.deepinfra.com"]),
    ("deepseek", &["api.deepseek.com"]),
    ("github-copilot", &["api.githubcopilot.com"]),
    ("google", &["generativelanguage.googleapis.com"]),
    ("groq", &["api.groq.com"]),
    ("mistral", &["api.mistral.ai"]),
    ("openai", &["api.openai.com", "chatgpt.com", "auth.openai.com"]),
    ("openrouter", &["openrouter.ai"]),
    ("perplexity", &["api.perplexity.ai"]),
    ("togetherai", &["api.together.xyz"]),
    ("venice", &["api.venice.ai"]),
    ("vercel", &["ai-gateway.vercel.sh"]),
    ("xai", &["api.x.ai"]),
];

/// The keys that it gets with no setting, each with the provider that it switches on.
const KEYS: [(&str, &str); 5] = [
    ("ANTHROPIC_API_KEY", "anthropic"),
    ("OPENAI_API_KEY", "openai"),
    ("OPENROUTER_API_KEY", "openrouter"),
    ("GEMINI_API_KEY", "google"),
    ("GOOGLE_GENERATIVE_AI_API_KEY", "google"),
];

pub(super) fn add(hosts: &mut Hosts) {
    let mut settings = hosts.add_files(Format::Json, files::layers(&hosts.account));
    let inline = hosts.account.text(INLINE).and_then(|text| Format::Json.parse(text)).unwrap_or_default();
    hosts.add_settings(&inline);
    settings.push(inline);
    let config = merged(&settings);
    OPENCODE.iter().for_each(|host| hosts.add(host));
    hosts.add_variables(&["OPENCODE_MODELS_URL"]);

    // A refresh in a sandbox changes a provider's tokens in the user's file, and can add no provider to it.
    let logins = hosts.read(Format::Json, &files::login(&hosts.account).outside);
    let mut ids = BTreeSet::from_iter(files::providers(&config));
    ids.extend(fields(&logins).map(|(id, _)| id.clone()));
    ids.extend(KEYS.iter().filter(|(key, _)| hosts.account.text(key).is_some()).map(|(_, id)| id.to_string()));
    let catalogue = catalogue(hosts);
    for id in &ids {
        add_provider(hosts, id, &config["provider"][id], catalogue.get(id).and_then(|listed| listed.api.as_deref()));
    }
}

/// What is read of a provider in the catalogue, which has megabytes of models.
#[derive(Deserialize)]
struct Listed {
    api: Option<String>,
}

fn catalogue(hosts: &Hosts) -> BTreeMap<String, Listed> {
    let file = files::xdg(&hosts.account, "XDG_CACHE_HOME", ".cache").outside.join("models.json");
    let file = open_regular(&file).filter(|_| hosts.trusts(&file));
    file.and_then(|file| serde_json::from_reader(std::io::BufReader::new(file)).ok()).unwrap_or_default()
}

fn add_provider(hosts: &mut Hosts, id: &str, own: &Value, listed: Option<&str>) {
    let options = &own["options"];
    let urls = [&options["baseURL"], &options["endpoint"], &own["api"]];
    if let Some(url) = urls.into_iter().find_map(Value::as_str).or(listed) {
        hosts.add(&with_variables(hosts, url));
    }
    let option = |key: &str, variables: &[&str]| {
        options[key].as_str().map(|it| with_variables(hosts, it)).or(hosts.variable(variables))
    };
    match id {
        BEDROCK => cloud::add_aws_hosts(hosts, options),
        "google-vertex" | "google-vertex-anthropic" => {
            let region = option("location", &["GOOGLE_VERTEX_LOCATION", "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION"]);
            let default = if id == "google-vertex" { "us-central1" } else { "global" };
            cloud::add_google_hosts(hosts, region.as_deref().unwrap_or(default));
        }
        "azure" => {
            let resource = option("resourceName", &["AZURE_RESOURCE_NAME"]);
            resource.iter().for_each(|resource| hosts.add(&format!("{resource}.openai.azure.com")));
        }
        _ => PROVIDERS.iter().filter(|(known, _)| *known == id).flat_map(|(_, all)| *all).for_each(|it| hosts.add(it)),
    }
}

/// The settings have a variable as `{env:NAME}`, and the catalogue as `${NAME}`.
fn with_variables(hosts: &Hosts, text: &str) -> String {
    let replace = |text: String, (name, value): (&str, &str)| {
        text.replace(&format!("{{env:{name}}}"), value).replace(&format!("${{{name}}}"), value)
    };
    hosts.account.variables.texts().fold(text.into(), replace)
}
