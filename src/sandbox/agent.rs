//! Where each known agent keeps its settings and its login, and which variables it needs.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};

use super::{
    paths::entries,
    variables::{Variables, local_port},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Claude,
    Codex,
    Opencode,
    Gemini,
}

/// One agent's files. Paths are relative to the home folder, or to the two folders named first.
pub(super) struct Layout {
    /// How the names of its programs and npm packages start.
    pub name: &'static str,
    settings_folder: &'static str,
    /// Holds the login and the conversations.
    state_folder: &'static str,
    /// The variable that moves both folders, if they are one.
    folder_variable: Option<&'static str>,
    /// The settings that may name a model server or a variable.
    config: &'static [&'static str],
    /// Its other settings, instructions and skills.
    extras: &'static [&'static str],
    /// What it reads from other agents' folders.
    borrowed: &'static [&'static str],
    pub login: &'static str,
    variables: &'static [&'static str],
}

/// Instructions that others import, and the scripts of hooks and status lines, lie beside the settings.
const EXTRA_EXTENSIONS: &[&str] = &["md", "sh", "py", "js", "mjs"];

#[rustfmt::skip]
const CLAUDE: Layout = Layout {
    name: "claude",
    settings_folder: ".claude",
    state_folder: ".claude",
    folder_variable: Some("CLAUDE_CONFIG_DIR"),
    config: &["settings.json"],
    extras: &["agents", "commands", "hooks", "keybindings.json", "output-styles", "plugins", "rules", "skills"],
    borrowed: &[],
    login: ".credentials.json",
    variables: &[
        "ANTHROPIC_*", "CLAUDE_CODE_*", "DISABLE_*", "ENABLE_TOOL_SEARCH", "MAX_THINKING_TOKENS", "MAX_MCP_OUTPUT_TOKENS",
        "MCP_TIMEOUT", "MCP_TOOL_TIMEOUT", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS", "CLOUD_ML_REGION",
    ],
};

#[rustfmt::skip]
const CODEX: Layout = Layout {
    name: "codex",
    settings_folder: ".codex",
    state_folder: ".codex",
    folder_variable: Some("CODEX_HOME"),
    config: &["config.toml"],
    extras: &["agents", "hooks.json", "prompts", "rules", "skills"],
    borrowed: &[".agents/skills"],
    login: "auth.json",
    variables: &["OPENAI_*", "CODEX_*", "NO_BROWSER"],
};

#[rustfmt::skip]
const OPENCODE: Layout = Layout {
    name: "opencode",
    settings_folder: ".config/opencode",
    state_folder: ".local/share/opencode",
    folder_variable: None,
    config: &["opencode.json", "opencode.jsonc", "config.json"],
    extras: &[
        "agent", "agents", "command", "commands", "plugin", "plugins", "skill", "skills", "themes", "tool", "tools",
        "tui.json",
    ],
    borrowed: &[".agents/skills", ".claude/CLAUDE.md", ".claude/skills"],
    login: "auth.json",
    variables: &[
        "OPENCODE_*", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY",
        "GOOGLE_GENERATIVE_AI_API_KEY", "npm_config_offline",
    ],
};

#[rustfmt::skip]
const GEMINI: Layout = Layout {
    name: "gemini",
    settings_folder: ".gemini",
    state_folder: ".gemini",
    folder_variable: Some("GEMINI_CLI_HOME"),
    config: &["settings.json", ".env"],
    extras: &["agents", "commands", "extensions", "gemini-credentials.json", "policies", "skills"],
    borrowed: &[".agents/skills"],
    login: "oauth_creds.json",
    variables: &["GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_GENAI_*", "GOOGLE_CLOUD_*", "NO_BROWSER"],
};

impl Kind {
    const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Opencode, Self::Gemini];

    pub fn layout(self) -> &'static Layout {
        match self {
            Self::Claude => &CLAUDE,
            Self::Codex => &CODEX,
            Self::Opencode => &OPENCODE,
            Self::Gemini => &GEMINI,
        }
    }

    /// The agent that `word` names as a program, a file of its package or an argument of `npx`.
    fn named_by(word: &Path) -> Option<Self> {
        let in_package = word.iter().skip_while(|part| *part != "node_modules");
        let mut names = in_package.chain(word.file_name()).filter_map(|name| name.to_str());
        names.find_map(|name| Self::ALL.into_iter().find(|kind| name.starts_with(kind.layout().name)))
    }
}

/// Where the user keeps an agent's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct AgentFiles {
    pub kind: Kind,
    pub home: PathBuf,
    pub settings_folder: PathBuf,
    pub state_folder: PathBuf,
    /// The folder's place in the project's home, if the user has moved it. Two accounts thus stay apart.
    pub moved_to: Option<PathBuf>,
    /// Settings that a variable holds.
    #[serde(skip)]
    more_config: String,
}

impl AgentFiles {
    fn new(kind: Kind, home: &Path, variables: &Variables) -> Self {
        let moved = |variable, rest| variables.path(variable).map(|folder| folder.join(rest));
        let folder = kind.layout().folder_variable.and_then(|name| variables.path(name));
        // Gemini CLI's variable names the folder above its own.
        let folder = folder.map(|folder| if kind == Kind::Gemini { folder.join(".gemini") } else { folder });
        let moved_to = folder.as_ref().map(|folder| match folder.strip_prefix(home) {
            Ok(in_home) => in_home.into(),
            Err(_) => Path::new(".moved").join(folder.iter().skip(1).collect::<PathBuf>()),
        });
        let (settings, state) = match kind {
            Kind::Opencode => (moved("XDG_CONFIG_HOME", "opencode"), moved("XDG_DATA_HOME", "opencode")),
            Kind::Claude | Kind::Codex | Kind::Gemini => (folder.clone(), folder),
        };
        let inline = variables.get("OPENCODE_CONFIG_CONTENT").filter(|_| kind == Kind::Opencode);
        Self {
            kind,
            home: home.into(),
            settings_folder: settings.unwrap_or_else(|| home.join(kind.layout().settings_folder)),
            state_folder: state.unwrap_or_else(|| home.join(kind.layout().state_folder)),
            moved_to,
            more_config: inline.unwrap_or_default().to_string_lossy().into(),
        }
    }

    pub fn all(home: &Path, variables: &Variables) -> impl Iterator<Item = Self> {
        Kind::ALL.into_iter().map(|kind| Self::new(kind, home, variables))
    }

    /// The `given` agent, or else the one that `command` starts, directly or through a launcher.
    pub fn started_by(command: &Command, given: Option<&str>, home: &Path, variables: &Variables) -> Option<Self> {
        let program = Path::new(command.get_program());
        let is_launcher = ["node", "bun", "npx", "bunx", "env"].iter().any(|launcher| program.ends_with(launcher));
        let arguments = command.get_args().map(Path::new).filter(|_| is_launcher);
        let mut words = given.map(Path::new).into_iter().chain([program]).chain(arguments);
        words.find_map(Kind::named_by).map(|kind| Self::new(kind, home, variables))
    }

    /// Where the settings appear, from the project's home.
    pub fn own_settings_folder(&self) -> &Path {
        self.moved_to.as_deref().unwrap_or(Path::new(self.kind.layout().settings_folder))
    }

    /// Where the project's copy of the login and its conversations are, from its home.
    pub fn own_state_folder(&self) -> &Path {
        self.moved_to.as_deref().unwrap_or(Path::new(self.kind.layout().state_folder))
    }

    /// The variable that leads the agent to a moved folder, and its value inside.
    pub fn relocation(&self) -> Option<(&'static str, PathBuf)> {
        let folder = self.home.join(self.moved_to.as_ref()?);
        Some((
            self.kind.layout().folder_variable?,
            if self.kind == Kind::Gemini { folder.parent()?.into() } else { folder },
        ))
    }

    /// The user's files that hold its settings proper. Some may not exist.
    pub fn config_files(&self) -> impl Iterator<Item = PathBuf> {
        self.kind.layout().config.iter().map(|name| self.settings_folder.join(name))
    }

    /// Whether an entry of the settings folder is one that the sandbox shows.
    pub fn is_setting(&self, name: &OsStr) -> bool {
        let layout = self.kind.layout();
        layout.config.iter().chain(layout.extras).any(|listed| name == *listed)
            || Path::new(name).extension().is_some_and(|end| EXTRA_EXTENSIONS.iter().any(|listed| end == *listed))
    }

    /// Each settings file or folder, and its place inside. Some may not exist.
    pub fn settings(&self) -> Vec<(PathBuf, PathBuf)> {
        let own = entries(&self.settings_folder).filter_map(|source| {
            let name = source.file_name().filter(|name| self.is_setting(name))?;
            Some((source.clone(), self.home.join(self.own_settings_folder()).join(name)))
        });
        own.chain(self.kind.layout().borrowed.iter().map(|path| (self.home.join(path), self.home.join(path)))).collect()
    }

    /// The variables of the agent's providers, and those that the user's settings refer to.
    pub fn variables(&self, all: &Variables) -> Vec<String> {
        let mut names: Vec<String> = self.kind.layout().variables.iter().map(|&name| name.into()).collect();
        let words = self.config_words();
        let uses_bedrock =
            all.get("CLAUDE_CODE_USE_BEDROCK").is_some() || words.iter().any(|it| it.ends_with("USE_BEDROCK"));
        if self.kind == Kind::Claude && uses_bedrock {
            names.push("AWS_*".into());
        }
        // `env_key = "NAME"`, `${NAME}`, `{env:NAME}` and `$NAME`.
        let after_key = words.windows(2).filter(|pair| ["env_key", "bearer_token_env_var", "$"].contains(&&*pair[0]));
        names.extend(after_key.map(|pair| pair[1].clone()));
        names.extend(
            words.iter().filter_map(|word| word.strip_prefix("env:").or(word.strip_prefix('$'))).map(Into::into),
        );
        names
    }

    /// The ports of the proxies and model servers on this machine that the user's settings name.
    pub fn local_ports(&self) -> Vec<u16> {
        self.config_words().windows(2).filter_map(|pair| local_port(&pair[0], &pair[1])).collect()
    }

    /// The keys and values in the user's settings, in order. That reads JSON with comments, TOML and `.env` alike.
    fn config_words(&self) -> Vec<String> {
        let texts: Vec<_> = self.config_files().filter_map(|file| fs::read_to_string(file).ok()).collect();
        let lines = texts.iter().chain([&self.more_config]).flat_map(|text| text.lines()).map(str::trim_start);
        let lines = lines.filter(|line| !line.starts_with('#') && !line.starts_with("//"));
        let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'{},=*".contains(c)));
        words.filter(|word| !word.is_empty() && *word != ":").map(Into::into).collect()
    }
}
