//! opencode's files and login.

use std::{
    io::{self, BufReader, Seek},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

use super::facts::INLINE;
use crate::{
    agents::{
        account::{Account, Place},
        agent::Obstacle,
        cloud,
        conversations::Arrival,
        files::Files,
        formats::{Format, fields, merged, strings},
    },
    model::random_suffix,
};

/// The files of settings in a folder, of which the later outrank the earlier.
pub(super) const CONFIGS: [&str; 2] = ["opencode.json", "opencode.jsonc"];
#[rustfmt::skip]
const OTHERS: &[&str] = &[
    "agent", "agents", "command", "commands", "mode", "modes", "plugin", "plugins", "skill", "skills", "themes", "tool",
    "tools", "tui.json",
];
pub(super) const BEDROCK: &str = "amazon-bedrock";

/// A sandbox has no XDG variables, so each folder is at its default place there.
pub(super) fn xdg(account: &Account, variable: &str, default: &str) -> Place {
    let inside = account.home.join(default);
    Place { outside: account.variables.path(variable).unwrap_or(inside.clone()), inside }.join("opencode")
}

pub(super) fn folder(account: &Account) -> Place {
    xdg(account, "XDG_CONFIG_HOME", ".config")
}

pub(super) fn login(account: &Account) -> Place {
    xdg(account, "XDG_DATA_HOME", ".local/share").join("auth.json")
}

/// The user's folders of settings beyond the first.
pub(super) fn more_folders(account: &Account) -> Vec<Place> {
    let named = account.variables.path("OPENCODE_CONFIG_DIR").map(Place::same);
    [account.in_home(".opencode")].into_iter().chain(named).collect()
}

/// The user's settings that the project's outrank.
pub(super) fn first_configs(account: &Account) -> Vec<Place> {
    let own = ["config.json"].into_iter().chain(CONFIGS).map(|name| folder(account).join(name));
    own.chain(account.variables.path("OPENCODE_CONFIG").map(Place::same)).collect()
}

pub(super) fn system_configs() -> [PathBuf; 2] {
    let folder = match std::env::consts::OS {
        "macos" => "/Library/Application Support/opencode",
        "windows" => r"C:\ProgramData\opencode",
        _ => "/etc/opencode",
    };
    CONFIGS.map(|name| Path::new(folder).join(name))
}

/// The files of its settings outside any project, of which the later outrank the earlier.
pub(super) fn layers(account: &Account) -> Vec<PathBuf> {
    let more = more_folders(account).into_iter().flat_map(|folder| CONFIGS.map(|name| folder.join(name)));
    first_configs(account).into_iter().chain(more).map(|file| file.outside).chain(system_configs()).collect()
}

pub(super) fn find(account: &Account) -> Files {
    let mut files = Files::new(folder(account), "", "AGENTS.md", OTHERS);
    files.login = login(account);
    if !files.instructions.outside.exists() && !account.is_on("OPENCODE_DISABLE_CLAUDE_CODE") {
        files.instructions.outside = account.home.join(".claude/CLAUDE.md");
    }
    files.others.extend([".agents/skills", ".claude/CLAUDE.md", ".claude/skills"].map(|path| account.in_home(path)));
    let (own, named): (Vec<_>, Vec<_>) =
        first_configs(account).into_iter().partition(|file| file.outside.starts_with(&files.folder.outside));
    files.config = own;
    files.others.extend(named);
    for folder in more_folders(account) {
        files.others.extend(CONFIGS.iter().chain(OTHERS).map(|name| folder.join(name)));
    }
    for file in layers(account) {
        files.add_settings(Format::Json.read(&file));
    }
    files.add_settings(account.text(INLINE).and_then(|text| Format::Json.parse(text)).unwrap_or_default());

    let texts = files.values(|_| true);
    let included = texts.iter().flat_map(|text| text.split("{file:").skip(1)).filter_map(|rest| rest.split('}').next());
    files.add_named(account, included);
    files.add_named(account, files.values(|key| key == "instructions"));
    for provider in providers(&merged(&files.settings)) {
        match provider.as_str() {
            BEDROCK => cloud::add_aws(&with_aws_profile(account, &files), &mut files),
            "google-vertex" | "google-vertex-anthropic" => cloud::add_google(account, &mut files),
            "azure" => files.variables.extend(["AZURE_API_KEY".into(), "AZURE_RESOURCE_NAME".into()]),
            _ => files.variables.push(key_variable(&provider)),
        }
    }
    files.variables.extend(files.values(|key| key == "env"));
    files
}

/// The ids of the providers that `config` names.
pub(super) fn providers(config: &Value) -> Vec<String> {
    let models = [&config["model"], &config["small_model"]].into_iter().filter_map(Value::as_str);
    let of_models = models.filter_map(|model| model.split('/').next());
    let defined = fields(&config["provider"]).map(|(id, _)| id.as_str());
    of_models.chain(defined).chain(strings(&config["enabled_providers"])).map(Into::into).collect()
}

/// The variable from which nearly every provider takes its key.
fn key_variable(provider: &str) -> String {
    provider.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_") + "_API_KEY"
}

fn with_aws_profile(account: &Account, files: &Files) -> Account {
    let mut account = account.clone();
    if let Some(profile) = merged(&files.settings)["provider"][BEDROCK]["options"]["profile"].as_str() {
        account.variables.set("AWS_PROFILE", profile);
    }
    account
}

pub(super) fn other_login(account: &Account) -> Option<String> {
    let config = merged(&find(account).settings);
    let has_login = |id: &String| {
        let options = &config["provider"][id]["options"];
        let is_cloud = id == BEDROCK || id.starts_with("google-vertex");
        is_cloud || options["apiKey"].is_string() || account.text(&key_variable(id)).is_some()
    };
    providers(&config).into_iter().find(has_login).map(|id| format!("that of the provider {id}"))
}

pub(super) fn obstacles(account: &Account) -> Vec<Obstacle> {
    let files = find(account);
    let uses_bedrock = providers(&merged(&files.settings)).iter().any(|id| id == BEDROCK);
    let aws = cloud::aws_obstacle(&with_aws_profile(account, &files)).filter(|_| uses_bedrock);
    let pure = account.is_on("OPENCODE_PURE").then(|| Obstacle::no_hooks("OPENCODE_PURE", "the environment".as_ref()));
    aws.into_iter().chain(pure).collect()
}

pub(super) fn fill_home(files: &Files, arrival: &mut Arrival) -> io::Result<()> {
    // With no model in its settings, it takes the one that the user chose last.
    let recent = xdg(arrival.account, "XDG_STATE_HOME", ".local/state").join("model.json");
    if let Some(file) =
        std::fs::File::open(&recent.outside).ok().filter(|_| !arrival.home.dir.has(arrival.in_home(&recent)))
    {
        arrival.home.dir.write(arrival.in_home(&recent), file)?;
    }
    let Some(id) = arrival.conversation.filter(|id| id.starts_with("ses_")) else { return Ok(()) };
    let mut first = None;
    arrival.home.once(arrival.in_home(&files.login).parent().unwrap_or("".as_ref()), Some(id), || {
        first = export(files, arrival, id)?.map(|name| format!(r#""$0" import ~/{name} </dev/null >&2; rm ~/{name}"#));
        Ok(())
    })?;
    arrival.first = first;
    Ok(())
}

/// It keeps all conversations in one database. So it exports the one that is wanted, outside, to a file in the project's
/// home. Gives that file's name.
fn export(files: &Files, arrival: &Arrival, id: &str) -> io::Result<Option<String>> {
    let (program, state) = (Path::new(arrival.command.get_program()), files.login.outside.parent());
    let data_home = state.filter(|state| state.join("opencode.db").exists()).and_then(Path::parent);
    let path = arrival.home.trusted_search_path(program).filter(|_| program.ends_with("opencode"));
    let Some((data_home, path)) = data_home.zip(path) else { return Ok(None) };
    // With no settings and no project, it loads nothing that an agent can write.
    let (empty, mut exported) = (tempfile::tempdir()?, tempfile::tempfile()?);
    let mut export = Command::new(program);
    export.args(["export", id]).current_dir(empty.path()).env_clear();
    export.envs(arrival.account.variables.texts().filter(|(name, _)| name.starts_with("OPENCODE_DISABLE_")));
    export.env("HOME", empty.path()).env("XDG_DATA_HOME", data_home).env("PATH", path);
    let is_there = export.stdin(Stdio::null()).stdout(exported.try_clone()?).stderr(Stdio::null()).status()?.success();
    exported.rewind()?;
    let session = serde_json::from_reader::<_, Value>(BufReader::new(&exported)).ok().filter(|_| is_there);
    // The id came from an agent, and may be that of another project's conversation.
    let folder = session.as_ref().and_then(|session| session.pointer("/info/directory")?.as_str());
    if !folder.is_some_and(|folder| Path::new(folder).starts_with(arrival.home.project_folder())) {
        return Ok(None);
    }
    let name = format!("conversation-{}.json", random_suffix());
    exported.rewind()?;
    arrival.home.dir.write(&name, exported).map(|()| Some(name))
}
