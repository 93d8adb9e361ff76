//! Claude Code's files and login.

use std::{
    io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use crate::{
    agents::{
        account::{Account, Place},
        agent::Obstacle,
        cloud,
        conversations::{Arrival, files_in, folder_of},
        files::Files,
        formats::{Format, merged},
        names::SERVER_NAME,
    },
    sandbox::paths::entries,
};

const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const OTHERS: &[&str] =
    &["agents", "commands", "hooks", "keybindings.json", "output-styles", "plugins", "rules", "skills"];
/// Settings that name a command that gives it a key.
pub(super) const LOGIN_HELPERS: &[&str] =
    &["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper"];
pub(super) const BEDROCK: [&str; 2] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE"];
pub(super) const VERTEX: &str = "CLAUDE_CODE_USE_VERTEX";
pub(super) const FOUNDRY: &str = "CLAUDE_CODE_USE_FOUNDRY";

pub(super) fn folder(account: &Account) -> Place {
    account.folder(FOLDER_VARIABLE, ".claude")
}

pub(super) fn system_folder() -> &'static Path {
    Path::new(match std::env::consts::OS {
        "macos" => "/Library/Application Support/ClaudeCode",
        "windows" => r"C:\Program Files\ClaudeCode",
        _ => "/etc/claude-code",
    })
}

/// An administrator's settings: this machine's, and the copy of the organization's.
pub(super) fn policies(account: &Account) -> Vec<PathBuf> {
    let mut parts = Vec::from_iter(entries(&system_folder().join("managed-settings.d")));
    parts.retain(|part| part.extension() == Some("json".as_ref()));
    parts.sort();
    let remote = folder(account).outside.join("remote-settings.json");
    [system_folder().join("managed-settings.json")].into_iter().chain(parts).chain([remote]).collect()
}

/// The user's settings, and after them the administrator's.
pub(super) fn layers(account: &Account) -> Vec<PathBuf> {
    [folder(account).outside.join("settings.json")].into_iter().chain(policies(account)).collect()
}

fn settings(account: &Account) -> Vec<(PathBuf, Value)> {
    layers(account).into_iter().map(|file| (file.clone(), Format::Json.read(&file))).collect()
}

/// With the variables that those settings set.
pub(super) fn with_settings(account: &Account) -> Account {
    account.with(&merged(settings(account).iter().map(|(_, table)| &table["env"])))
}

pub(super) fn find(account: &Account) -> Files {
    let mut files = Files::new(folder(account), ".credentials.json", "CLAUDE.md", OTHERS);
    files.follow(account, FOLDER_VARIABLE, files.folder.inside.clone());
    files.config.push(files.folder.join("settings.json"));
    settings(account).into_iter().for_each(|(_, table)| files.add_settings(table));
    files.add_named(account, files.programs(&[LOGIN_HELPERS, &["command"]].concat()));
    files.add_imports(account);

    let account = &with_settings(account);
    let certificates = ["CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "NODE_EXTRA_CA_CERTS"];
    files.add_named(account, certificates.iter().filter_map(|name| account.text(name)));
    if BEDROCK.iter().any(|switch| account.is_on(switch)) {
        cloud::add_aws(account, &mut files);
    }
    if account.is_on(VERTEX) {
        cloud::add_google(account, &mut files);
    }
    if account.is_on(FOUNDRY) {
        files.variables.push("AZURE_*".into());
    }
    files
}

pub(super) fn other_login(account: &Account) -> Option<String> {
    let with_settings = with_settings(account);
    let provider = BEDROCK.iter().chain(&[VERTEX, FOUNDRY]).find(|switch| with_settings.is_on(switch));
    let has_key = |table: &Value| {
        let key = [&table["apiKeyHelper"], &table["env"]["ANTHROPIC_API_KEY"], &table["env"]["ANTHROPIC_AUTH_TOKEN"]];
        key.into_iter().any(Value::is_string)
    };
    let file = settings(account).into_iter().find(|(_, table)| has_key(table));
    provider.map(|switch| format!("its cloud provider's, by ${switch}")).or(file.map(|it| it.0.display().to_string()))
}

pub(super) fn obstacles(account: &Account) -> Vec<Obstacle> {
    let mut found = Vec::new();
    let is_ours = |entry: &Value| entry["serverName"] == SERVER_NAME;
    let may_be_ours = |entry: &Value| {
        is_ours(entry) || entry["serverUrl"].as_str().is_some_and(|url| url.contains("127.0.0.1") || url == "*")
    };
    let locks =
        |value: &Value, what: &str| *value == true || value.as_array().is_some_and(|it| it.contains(&what.into()));
    for (file, table) in settings(account) {
        let no_tools = [
            ("allowedMcpServers", table["allowedMcpServers"].as_array().is_some_and(|it| !it.iter().any(may_be_ours))),
            ("deniedMcpServers", table["deniedMcpServers"].as_array().is_some_and(|it| it.iter().any(is_ours))),
            ("disableSideloadFlags", table["disableSideloadFlags"] == true),
            ("strictPluginOnlyCustomization", locks(&table["strictPluginOnlyCustomization"], "mcp")),
        ];
        found.extend(no_tools.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| Obstacle::no_tools(key, &file)));
        let no_hooks = ["disableAllHooks", "allowManagedHooksOnly", "strictPluginOnlyCustomization"];
        let no_hooks = no_hooks.into_iter().filter(|key| locks(&table[key], "hooks"));
        found.extend(no_hooks.map(|key| Obstacle::no_hooks(key, &file)));
    }
    // With this file, it refuses to start with any other server.
    let servers = system_folder().join("managed-mcp.json");
    found.extend(servers.exists().then(|| Obstacle::no_tools("mcpServers", &servers)));
    let account = &with_settings(account);
    found.extend(cloud::aws_obstacle(account).filter(|_| BEDROCK.iter().any(|switch| account.is_on(switch))));
    found
}

pub(super) fn fill_home(files: &Files, arrival: &Arrival) -> io::Result<()> {
    copy_state(files, arrival)?;
    arrival.import(&files.folder, |is_ours| conversations(&files.folder.outside, is_ours))
}

/// `.claude.json` mixes the user's choices with what it records of every project. The project gets its own part.
fn copy_state(files: &Files, arrival: &Arrival) -> io::Result<()> {
    const NAME: &str = ".claude.json";
    const ACCOUNT: [&str; 4] = ["oauthAccount", "primaryApiKey", "customApiKeyResponses", "mcpServers"];
    let file = if files.moved.is_empty() { arrival.account.in_home(NAME) } else { files.folder.join(NAME) };
    let parse = |bytes: Vec<u8>| serde_json::from_slice::<Map<String, Value>>(&bytes).ok();
    let Some(mut users) = std::fs::read(&file.outside).ok().and_then(parse) else { return Ok(()) };
    let (home, path) = (&arrival.home.dir, arrival.in_home(&file));
    let old = home.read(path).and_then(parse);
    let mut new = old.clone().unwrap_or_else(|| own_part(&users, arrival.home.project_folder()));
    new.extend(ACCOUNT.into_iter().filter_map(|key| users.remove_entry(key)));
    if old.as_ref() == Some(&new) { Ok(()) } else { home.write(path, Value::Object(new).to_string().as_bytes()) }
}

/// The plain preferences, and the entries of this project's folders. Other lists and tables may name other projects.
fn own_part(users: &Map<String, Value>, folder: &Path) -> Map<String, Value> {
    let mut own = users.clone();
    own.retain(|key, value| key == "projects" || !(value.is_object() || value.is_array()));
    if let Some(Value::Object(projects)) = own.get_mut("projects") {
        projects.retain(|path, _| Path::new(path).starts_with(folder));
    }
    own
}

/// It has a folder for each working folder, but `/a/b-c` and `/a/b/c` get the same one.
fn conversations(state: &Path, is_ours: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in entries(&state.join("projects")) {
        let conversations = entries(&folder).filter_map(|file| Some((folder_of(&file, "/cwd")?, file)));
        let (ours, others): (Vec<_>, Vec<_>) = conversations.partition(|(folder, _)| is_ours(folder));
        if others.is_empty() && !ours.is_empty() {
            found.extend(files_in(&folder));
        } else {
            found.extend(ours.into_iter().map(|(_, file)| file));
        }
    }
    found
}
