//! git's settings as git lists them, and keeping a copy in step with them.

use std::{
    fmt::Write,
    io,
    path::{Path, PathBuf},
};

use super::target::Target;
use crate::sandbox::git::{Git, Repository};

/// More files than this are taken for a loop of includes.
const MAX_FILES: usize = 256;

/// A key, and its value unless it is a bare `true`.
pub(super) type Pair = (String, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Scope {
    System,
    Global,
    Local,
    Worktree,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting {
    pub scope: Scope,
    /// The file that it is in.
    pub origin: PathBuf,
    /// Its section and its last part are in lower case.
    pub key: String,
    pub value: Option<String>,
}

impl Setting {
    /// The value as a path. A relative one starts at `base`.
    pub fn path(&self, home: &Path, base: &Path) -> Option<PathBuf> {
        let value = self.value.as_deref().filter(|value| !value.is_empty())?;
        Some(value.strip_prefix("~/").map_or_else(|| base.join(value), |rest| home.join(rest)))
    }

    pub fn is_include(&self) -> bool {
        self.key == "include.path" || self.key.starts_with("includeif.") && self.key.ends_with(".path")
    }
}

/// All that holds in `repository`, or outside any, in git's order.
pub(super) fn list(git: &Git, repository: Option<&Repository>) -> io::Result<Vec<Setting>> {
    let listed = git.read(repository, &["config", "--list", "-z", "--show-scope", "--show-origin"], b"")?;
    let listed = String::from_utf8_lossy(&listed);
    let fields: Vec<&str> = listed.split('\0').collect();
    let setting = |[scope, origin, entry]: &[&str; 3]| {
        let scope = match *scope {
            "system" => Scope::System,
            "global" => Scope::Global,
            "local" => Scope::Local,
            "worktree" => Scope::Worktree,
            _ => return None,
        };
        let (key, value) = pair(entry);
        Some(Setting { scope, origin: origin.strip_prefix("file:")?.into(), key, value })
    };
    Ok(fields.as_chunks().0.iter().filter_map(setting).collect())
}

fn pair(entry: &str) -> Pair {
    entry.split_once('\n').map_or((entry.into(), None), |(key, value)| (key.into(), Some(value.into())))
}

/// The settings in one file's text, without those that it includes.
fn parse(git: &Git, text: &[u8]) -> io::Result<Vec<Pair>> {
    let listed = git.read(None, &["config", "--list", "-z", "--no-includes", "--file", "-"], text)?;
    Ok(String::from_utf8_lossy(&listed).split_terminator('\0').map(pair).collect())
}

/// Adds the files that `settings` are in or include. An include whose condition is false counts too, with all that it
/// includes in turn, since an agent can make some conditions true.
pub(super) fn add_files(git: &Git, settings: &[Setting], home: &Path, files: &mut Vec<PathBuf>) {
    for setting in settings {
        if !files.contains(&setting.origin) {
            files.push(setting.origin.clone());
        }
    }
    for include in settings.iter().filter(|setting| setting.is_include()) {
        let file = include.path(home, &include.origin.with_file_name(""));
        let Some(file) = file.filter(|file| !files.contains(file) && files.len() < MAX_FILES) else { continue };
        files.push(file.clone());
        let inner = crate::sandbox::paths::read_text(&file).and_then(|text| parse(git, text.as_bytes()).ok());
        let setting = |(key, value)| Setting { scope: include.scope, origin: file.clone(), key, value };
        add_files(git, &inner.into_iter().flatten().map(setting).collect::<Vec<_>>(), home, files);
    }
}

/// Gives the copy each key whose values the user has changed since the last time.
pub(super) fn copy(git: &Git, users: Vec<Pair>, target: &Target) -> io::Result<()> {
    let (root, last) = (target.open_root()?, target.last::<Vec<Pair>>());
    let own = root.read(&target.path).filter(|own| !own.is_empty());
    if last.as_ref().map_or(users.is_empty(), |last| *last == users) && (own.is_some() || users.is_empty()) {
        return Ok(());
    }
    let merged = match own.and_then(|own| parse(git, &own).ok()).zip(last) {
        Some((mut own, last)) => {
            let has_changed = |key: &String| !values(&users, key).eq(values(&last, key));
            own.retain(|(key, _)| !has_changed(key));
            own.extend(users.iter().filter(|(key, _)| has_changed(key)).cloned());
            own
        }
        None => users.clone(),
    };
    root.write(&target.path, text(&merged).as_bytes())?;
    target.remember(&users)
}

fn values<'a>(all: &'a [Pair], key: &'a str) -> impl Iterator<Item = &'a Option<String>> {
    all.iter().filter(move |(other, _)| other == key).map(|(_, value)| value)
}

/// The syntax of git-config(1).
fn text(settings: &[Pair]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    let (mut text, mut current) = (String::new(), "");
    for (key, value) in settings {
        let Some((header, name)) = key.rsplit_once('.') else { continue };
        if std::mem::replace(&mut current, header) != header {
            let header =
                header.split_once('.').map_or(header.into(), |(section, sub)| format!("{section} {}", quoted(sub)));
            let _ = writeln!(text, "[{header}]");
        }
        let _ = writeln!(text, "\t{name}{}", value.as_ref().map_or(String::new(), |it| format!(" = {}", quoted(it))));
    }
    text
}
