//! What an agent needs of the user's files and variables.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::Value;

use super::{
    account::{Account, Place},
    formats::all_strings,
};
use crate::sandbox::paths::{entries, read_text};

/// Instructions that others import, and the scripts of hooks and status lines, lie beside the settings.
const SCRIPT_EXTENSIONS: &[&str] = &["md", "sh", "py", "js", "mjs"];

/// How many files deep the user's instructions may import others.
const IMPORT_DEPTH: usize = 5;

pub(crate) struct Files {
    /// The folder of its settings.
    pub folder: Place,
    pub login: Place,
    /// The user's instructions for every project.
    pub instructions: Place,
    /// The variables that lead it to a folder that the user has moved, with their values in a sandbox.
    pub moved: Vec<(&'static str, PathBuf)>,
    /// The files in which its terminal program saves the user's choices.
    pub config: Vec<Place>,
    /// What those and the system's settings hold. No agent can write them.
    pub settings: Vec<Value>,
    /// Its other files: skills, extensions, and what the settings name. Some may not exist.
    pub others: Vec<Place>,
    /// Files that hold more than it needs, each with the part that it gets.
    pub excerpts: Vec<(PathBuf, String)>,
    /// The variables that the settings refer to.
    pub variables: Vec<String>,
}

impl Files {
    /// For an agent whose login and instructions have these names in `folder`, beside the files and folders `others`.
    pub(super) fn new(folder: Place, login: &str, instructions: &str, others: &[&str]) -> Self {
        let is_script =
            |file: &PathBuf| file.extension().is_some_and(|end| SCRIPT_EXTENSIONS.iter().any(|it| end == *it));
        let scripts =
            entries(&folder.outside).filter(is_script).filter_map(|file| Some(folder.join(file.file_name()?)));
        Self {
            login: folder.join(login),
            instructions: folder.join(instructions),
            others: others.iter().map(|name| folder.join(name)).chain(scripts).collect(),
            folder,
            moved: Vec::new(),
            config: Vec::new(),
            settings: Vec::new(),
            excerpts: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Notes that `variable`, if the user has set it, must be `inside` in a sandbox.
    pub(super) fn follow(&mut self, account: &Account, variable: &'static str, inside: PathBuf) {
        self.moved.extend(account.variables.path(variable).map(|_| (variable, inside)));
    }

    /// Adds a table of the user's or the system's, and the variables that it has as `$NAME`, `${NAME}` or `{env:NAME}`.
    pub(super) fn add_settings(&mut self, table: Value) {
        for (_, text) in all_strings("", &table) {
            let uses = text.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
            let uses = uses.chain(text.split("{env:").skip(1));
            let names = uses.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
            self.variables.extend(names.filter(|name| !name.is_empty()).map(Into::into));
        }
        self.settings.push(table);
    }

    /// Adds the files that settings name by these paths. A folder is left out, since it may hold much else.
    pub(super) fn add_named(&mut self, account: &Account, paths: impl IntoIterator<Item = impl AsRef<str>>) {
        let named = paths.into_iter().map(|path| account.named(&self.folder, path.as_ref()));
        let files = Vec::from_iter(named.filter(|file| file.outside.is_file()));
        self.others.extend(files);
    }

    /// Adds the files that the user's instructions import with `@PATH`.
    pub(super) fn add_imports(&mut self, account: &Account) {
        let mut importing = vec![self.instructions.clone()];
        let mut seen = BTreeSet::from([self.instructions.inside.clone()]);
        for _ in 0..IMPORT_DEPTH {
            let mut imported = Vec::new();
            for file in importing {
                let folder = Place { outside: file.outside.with_file_name(""), inside: file.inside.with_file_name("") };
                let text = read_text(&file.outside).unwrap_or_default();
                let paths = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
                imported.extend(paths.map(|path| account.named(&folder, path)).filter(|it| it.outside.is_file()));
            }
            imported.retain(|file| seen.insert(file.inside.clone()));
            self.others.extend(imported.clone());
            importing = imported;
        }
    }

    /// The strings in the settings whose keys `is_wanted` accepts, at any depth.
    pub(super) fn values(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let all = self.settings.iter().flat_map(|table| all_strings("", table));
        all.filter(|(key, _)| is_wanted(key)).map(|(_, text)| text.into()).collect()
    }

    /// The programs that the command lines under these keys start.
    pub(super) fn programs(&self, keys: &[&str]) -> Vec<String> {
        let is_interpreter = |word: &String| ["sh", "bash", "node", "python", "python3"].contains(&word.as_str());
        let program = |line: String| shell_words::split(&line).ok()?.into_iter().find(|word| !is_interpreter(word));
        self.values(|key| keys.contains(&key)).into_iter().filter_map(program).collect()
    }

    /// All that a sandbox shows as it is.
    pub fn shown(&self) -> impl Iterator<Item = &Place> {
        self.config.iter().chain(&self.others)
    }
}
