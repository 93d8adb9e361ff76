//! Codex's files and login.

use std::{
    io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    agents::{
        account::{Account, Place},
        agent::{Obstacle, Way},
        cloud,
        conversations::{Arrival, files_in, folder_of},
        files::Files,
        formats::{Format, fields, merged, strings},
        names::SERVER_NAME,
    },
    sandbox::paths::{entries, read_text},
};

const FOLDER_VARIABLE: &str = "CODEX_HOME";
pub(super) const CONFIG: &str = "config.toml";
const OTHERS: &[&str] = &[".env", "agents", "hooks.json", "prompts", "rules", "skills"];
pub(super) const BEDROCK: &str = "amazon-bedrock";

pub(super) fn folder(account: &Account) -> Place {
    account.folder(FOLDER_VARIABLE, ".codex")
}

pub(super) fn system_folder() -> &'static Path {
    Path::new(if cfg!(windows) { r"C:\ProgramData\OpenAI\Codex" } else { "/etc/codex" })
}

/// What an administrator allows.
pub(super) fn requirements() -> PathBuf {
    system_folder().join("requirements.toml")
}

/// The files of its settings outside any project and profile, of which the later outrank the earlier.
pub(super) fn layers(account: &Account) -> [PathBuf; 3] {
    [system_folder().join(CONFIG), folder(account).outside.join(CONFIG), system_folder().join("managed_config.toml")]
}

pub(super) fn profiles(account: &Account) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&folder(account).outside).filter(|file| file.to_string_lossy().ends_with(".config.toml"))
}

pub(super) fn config(account: &Account) -> Value {
    merged(&layers(account).map(|file| Format::Toml.read(&file)))
}

/// With the variables of its `.env`.
pub(super) fn with_settings(account: &Account) -> Account {
    account.with(&Format::Env.read(&folder(account).outside.join(".env")))
}

pub(super) fn find(account: &Account) -> Files {
    let folder = folder(account);
    let has_override = read_text(&folder.outside.join("AGENTS.override.md")).is_some_and(|it| !it.trim().is_empty());
    let mut files =
        Files::new(folder, "auth.json", if has_override { "AGENTS.override.md" } else { "AGENTS.md" }, OTHERS);
    files.follow(account, FOLDER_VARIABLE, files.folder.inside.clone());
    files.others.push(account.in_home(".agents/skills"));
    files.config.push(files.folder.join(CONFIG));
    files.add_settings(config(account));
    for profile in profiles(account) {
        files.config.extend(profile.file_name().map(|name| files.folder.join(name)));
        files.add_settings(Format::Toml.read(&profile));
    }

    let tables = files.settings.iter().flat_map(|it| fields(&it["model_providers"]).chain(fields(&it["mcp_servers"])));
    let headers =
        tables.flat_map(|(_, table)| fields(&table["env_http_headers"])).filter_map(|(_, name)| name.as_str());
    let headers = Vec::from_iter(headers.map(String::from));
    files.variables.extend(headers);
    files.variables.extend(files.values(|key| ["env_key", "bearer_token_env_var", "env_vars"].contains(&key)));
    files.add_named(account, files.values(|key| key.ends_with("_file") || key == "model_catalog_json"));
    files.add_named(account, files.programs(&["command"]));
    files.add_named(account, account.text("CODEX_CA_CERTIFICATE"));
    if files.settings.iter().any(|table| table["model_provider"] == BEDROCK) {
        cloud::add_aws(&with_aws_profile(account), &mut files);
    }
    files
}

fn with_aws_profile(account: &Account) -> Account {
    let mut account = with_settings(account);
    if let Some(profile) = config(&account)["model_providers"][BEDROCK]["aws"]["profile"].as_str() {
        account.variables.set("AWS_PROFILE", profile);
    }
    account
}

/// A provider that the user has added brings its own login, unless it asks for OpenAI's.
pub(super) fn other_login(account: &Account) -> Option<String> {
    let config = config(account);
    let name = config["model_provider"].as_str().filter(|name| *name != "openai")?;
    let provider = &config["model_providers"][name];
    match provider["env_key"].as_str() {
        Some(variable) => with_settings(account).text(variable).map(|_| format!("${variable}")),
        None => (provider["requires_openai_auth"] != true).then(|| format!("that of the provider {name}")),
    }
}

pub(super) fn obstacles(account: &Account) -> Vec<Obstacle> {
    let (mut found, file) = (Vec::new(), requirements());
    let required = Format::Toml.read(&file);
    if required["mcp_servers"].as_object().is_some_and(|servers| !servers.contains_key(SERVER_NAME)) {
        found.push(Obstacle::no_tools("mcp_servers", &file));
    }
    let policies = &required["allowed_approval_policies"];
    if policies.is_array() && !strings(policies).any(|policy| policy == "on-request") {
        let text = format!(
            "allowed_approval_policies in {} lacks on-request, which hallpass needs. Have it added.",
            file.display()
        );
        found.push(Obstacle { way: Way::Any, text });
    }
    if required["allow_managed_hooks_only"] == true {
        found.push(Obstacle::no_hooks("allow_managed_hooks_only", &file));
    }
    for file in layers(account).into_iter().chain([file]) {
        let table = Format::Toml.read(&file);
        if table["features"]["hooks"] == false || table["features"]["codex_hooks"] == false {
            found.push(Obstacle::no_hooks("features.hooks", &file));
        }
        let is_in_keyring = matches!(table["cli_auth_credentials_store"].as_str(), Some("keyring" | "auto"));
        if is_in_keyring && !folder(account).outside.join("auth.json").exists() {
            let text = format!(
                "its login is in your keyring, which no sandbox reaches. Set cli_auth_credentials_store = \"file\" in {}, \
                 and run `codex login`.",
                file.display()
            );
            found.push(Obstacle { way: Way::Confined, text });
        }
    }
    found.extend(
        cloud::aws_obstacle(&with_aws_profile(account)).filter(|_| config(account)["model_provider"] == BEDROCK),
    );
    found
}

pub(super) fn fill_home(files: &Files, arrival: &Arrival) -> io::Result<()> {
    arrival.import(&files.folder, |is_ours| {
        let mut all = files_in(&files.folder.outside.join("sessions"));
        all.retain(|file| folder_of(file, "/payload/cwd").is_some_and(|folder| is_ours(&folder)));
        all
    })
}
