//! Gemini CLI's files and login.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::facts::FACTS;
use crate::{
    agents::{
        account::{Account, Place},
        agent::{Obstacle, Way},
        cloud,
        conversations::{Arrival, files_in},
        files::Files,
        formats::{Format, merged, strings},
        keys::Class,
        names::SERVER_NAME,
    },
    sandbox::paths::entries,
};

/// It names the folder above `.gemini`.
const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
pub(super) const SETTINGS: &str = "settings.json";
const OTHERS: &[&str] = &["agents", "commands", "extensions", "gemini-credentials.json", "policies", "skills"];

pub(super) fn home(account: &Account) -> Place {
    account.folder(HOME_VARIABLE, "")
}

pub(super) fn folder(account: &Account) -> Place {
    home(account).join(".gemini")
}

pub(super) fn system_folder() -> &'static Path {
    Path::new(match std::env::consts::OS {
        "macos" => "/Library/Application Support/GeminiCli",
        "windows" => r"C:\ProgramData\gemini-cli",
        _ => "/etc/gemini-cli",
    })
}

/// The system's defaults, and the system's settings, which outrank all others.
pub(super) fn system_settings(account: &Account) -> [PathBuf; 2] {
    let settings = account.variables.path("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(system_folder().join(SETTINGS));
    let defaults = account.variables.path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
    [defaults.unwrap_or(settings.with_file_name("system-defaults.json")), settings]
}

/// The files of its settings outside any project, of which the later outrank the earlier.
pub(super) fn layers(account: &Account) -> [PathBuf; 3] {
    let [defaults, system] = system_settings(account);
    [defaults, folder(account).outside.join(SETTINGS), system]
}

/// The user's `.env`, which it reads if the project has none.
pub(super) fn env_file(account: &Account) -> PathBuf {
    Some(folder(account).outside.join(".env"))
        .filter(|file| file.exists())
        .unwrap_or(home(account).outside.join(".env"))
}

/// With the variables of that file.
pub(super) fn with_settings(account: &Account) -> Account {
    let mut table = Format::Env.read(&env_file(account));
    table.as_object_mut().into_iter().for_each(|table| table.retain(|name, _| account.text(name).is_none()));
    account.with(&table)
}

fn uses_vertex(account: &Account) -> bool {
    chooses_vertex(&merged(&layers(account).map(|file| Format::Json.read(&file))), &with_settings(account))
}

pub(super) fn chooses_vertex(settings: &Value, account: &Account) -> bool {
    settings["security"]["auth"]["selectedType"] == "vertex-ai" || account.is_on("GOOGLE_GENAI_USE_VERTEXAI")
}

pub(super) fn find(account: &Account) -> Files {
    let settings = merged(&layers(account).map(|file| Format::Json.read(&file)));
    let instructions = strings(&settings["context"]["fileName"]).next().unwrap_or("GEMINI.md");
    let mut files = Files::new(folder(account), "oauth_creds.json", instructions, OTHERS);
    files.follow(account, HOME_VARIABLE, home(account).inside);
    files.others.push(home(account).join(".agents/skills"));
    files.others.extend(system_settings(account).map(Place::same));
    files.config.extend([SETTINGS, ".env"].map(|name| files.folder.join(name)));
    files.others.extend(strings(&settings["policyPaths"]).map(|path| account.named(&files.folder, path)));
    files.add_settings(settings);

    let mut variables = Format::Env.read(&env_file(account));
    if !env_file(account).starts_with(&files.folder.outside) {
        // `~/.env` holds other programs' secrets too.
        FACTS.inert_variables.sift(&mut variables, &mut |_, class| class != Class::Unknown);
        files
            .excerpts
            .extend(variables.is_object().then(|| (home(account).inside.join(".env"), Format::Env.write(&variables))));
    }
    files.add_settings(variables);
    files.add_imports(account);
    files.add_named(account, files.programs(&["command"]));
    let account = &with_settings(account);
    files.add_named(account, account.text("GEMINI_SYSTEM_MD"));
    if uses_vertex(account) {
        cloud::add_google(account, &mut files);
    }
    files
}

pub(super) fn other_login(account: &Account) -> Option<String> {
    let variables = Format::Env.read(&env_file(account));
    let has_key = FACTS.login_variables.iter().any(|name| variables[name].is_string());
    let saved = Some(folder(account).outside.join("gemini-credentials.json")).filter(|file| file.is_file());
    let file = has_key.then(|| env_file(account)).or(saved).map(|file| file.display().to_string());
    uses_vertex(account).then(|| "Vertex AI's".into()).or(file)
}

pub(super) fn obstacles(account: &Account) -> Vec<Obstacle> {
    let mut found = Vec::new();
    for file in layers(account) {
        let table = Format::Json.read(&file);
        let has_ours = |list: &Value| strings(list).any(|name| name == SERVER_NAME || name == "*");
        let no_tools = [
            ("mcp.allowed", table["mcp"]["allowed"].is_array() && !has_ours(&table["mcp"]["allowed"])),
            ("mcp.excluded", has_ours(&table["mcp"]["excluded"])),
            ("admin.mcp.enabled", table["admin"]["mcp"]["enabled"] == false),
            (
                "tools.core",
                table["tools"]["core"].is_array() && !strings(&table["tools"]["core"]).any(|it| it.starts_with("mcp_")),
            ),
        ];
        found.extend(no_tools.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| Obstacle::no_tools(key, &file)));
        if table["admin"]["extensions"]["enabled"] == false {
            found.push(Obstacle { way: Way::Joined, ..Obstacle::no_tools("admin.extensions.enabled", &file) });
        }
        if table["tools"]["sandbox"] == true || table["tools"]["sandbox"].is_string() {
            let text = format!(
                "tools.sandbox in {} starts a container, which cannot be done from hallpass's sandbox. Take it out.",
                file.display()
            );
            found.push(Obstacle { way: Way::Confined, text });
        }
    }
    found
}

pub(super) fn fill_home(files: &Files, arrival: &Arrival) -> io::Result<()> {
    copy_trust(files, arrival)?;
    arrival.import(&files.folder, |is_ours| {
        let owner = |folder: &Path| fs::read_to_string(folder.join(".project_root"));
        let all = entries(&files.folder.outside.join("tmp"));
        all.filter(|it| owner(it).is_ok_and(|it| is_ours(it.trim().as_ref()))).flat_map(|it| files_in(&it)).collect()
    })
}

/// The list of trusted folders names the user's other projects. The project gets the entries that cover it.
fn copy_trust(files: &Files, arrival: &Arrival) -> io::Result<()> {
    let (file, folder) = (files.folder.join("trustedFolders.json"), arrival.home.project_folder());
    let (home, own) = (&arrival.home.dir, arrival.in_home(&file));
    let Value::Object(mut trusted) = Format::Json.read(&file.outside) else { return Ok(()) };
    trusted.retain(|path, rule| {
        let path = Path::new(path);
        let covered = path.parent().filter(|_| rule == "TRUST_PARENT").unwrap_or(path);
        folder.starts_with(covered) || covered.starts_with(folder)
    });
    if home.has(own) { Ok(()) } else { home.write(own, Value::Object(trusted).to_string().as_bytes()) }
}
