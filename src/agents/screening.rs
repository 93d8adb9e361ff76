//! Sorts an agent's settings for a thread below `auto` or in `plan`, where nothing may run unasked.
//!
//! A setting passes only if the agent's allow-list knows it. Any other is left out where hallpass can arrange that. The
//! rest are unchecked: the agent loads them, and its thread counts as broad.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{
    account::{Account, Place},
    formats::Format,
    keys::{Class, Keys, fits},
};
use crate::{
    model::text,
    sandbox::paths::{entries, read_text, real_path},
};

const MAX_NAMES_CHARS: usize = 300;

/// Where an agent works.
#[derive(Clone)]
pub(crate) struct Site {
    pub account: Account,
    /// Its working folder, on the disk.
    pub folder: PathBuf,
    pub is_confined: bool,
}

impl Site {
    /// The folders from the top of its repository down to its working folder.
    pub(super) fn folders(&self) -> Vec<&Path> {
        let depth = self.folder.ancestors().position(|above| above.join(".git").exists()).unwrap_or(0);
        let mut folders = Vec::from_iter(self.folder.ancestors().take(depth + 1));
        folders.reverse();
        folders
    }

    /// Whether `path` stays in the project. An agent may have made it a link to a file that only the user can read.
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.folders().first().is_some_and(|top| real_path(path).starts_with(real_path(top)))
    }
}

/// A place from which an agent loads settings.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) origin: Origin,
    pub(super) place: Place,
    content: Content,
    /// The keys that the agent's start switches off.
    switched_off: &'static [&'static str],
    /// Keys that are inert here, beyond the allow-list.
    also_inert: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// An administrator's policy, which hallpass never changes.
    System,
    /// A file of the user's. A sandbox has what passes in its place.
    User,
    /// A variable of the user's, which hallpass sets anew.
    Variable,
    /// A file of the project's that the agent reads itself. Covering it would show as a change in git.
    Project,
    /// A file of the project's that the agent is told not to read. hallpass hands on what passes.
    HandedOn,
}

#[derive(Clone)]
enum Content {
    Table(Format, &'static Keys),
    /// A folder, with the test of whether an entry is inert.
    Folder(fn(&Path) -> bool),
}

impl Source {
    fn new(origin: Origin, place: Place, content: Content) -> Self {
        Self { origin, place, content, switched_off: &[], also_inert: Vec::new() }
    }

    pub(super) fn table(origin: Origin, place: Place, format: Format, keys: &'static Keys) -> Self {
        Self::new(origin, place, Content::Table(format, keys))
    }

    pub(super) fn folder(origin: Origin, place: Place, is_inert: fn(&Path) -> bool) -> Self {
        Self::new(origin, place, Content::Folder(is_inert))
    }

    /// The variable `name`, which holds JSON.
    pub(super) fn variable(name: &str, keys: &'static Keys) -> Self {
        Self::table(Origin::Variable, Place::same(name.into()), Format::Json, keys)
    }

    pub(super) fn switching_off(self, switched_off: &'static [&'static str]) -> Self {
        Self { switched_off, ..self }
    }

    pub(super) fn also_inert(self, also_inert: Vec<String>) -> Self {
        Self { also_inert, ..self }
    }

    fn verdict(&self, site: &Site, name: &str, class: Class) -> Verdict {
        let is_projects = matches!(self.origin, Origin::Project | Origin::HandedOn);
        let is_off = |pattern: &&str| fits(pattern, name) || fits(&format!("{pattern}.*"), name);
        match (class, self.origin) {
            (Class::Inert, _) => Verdict::Passes,
            _ if self.also_inert.iter().any(|pattern| fits(pattern, name)) => Verdict::Passes,
            (Class::UsersOwn, _) if !is_projects => Verdict::Passes,
            (Class::Login, _) if !is_projects => Verdict::Unchecked,
            (_, Origin::System) => Verdict::Unchecked,
            (_, Origin::Variable | Origin::HandedOn) => Verdict::LeftOut,
            (_, Origin::User) if site.is_confined => Verdict::LeftOut,
            (_, Origin::User | Origin::Project) if self.switched_off.iter().any(is_off) => Verdict::LeftOut,
            (_, Origin::User | Origin::Project) => Verdict::Unchecked,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passes,
    LeftOut,
    Unchecked,
}

/// One source, sorted.
#[derive(Clone, PartialEq)]
pub(super) struct Screened {
    pub origin: Origin,
    pub place: Place,
    pub found: Found,
}

#[derive(Clone, PartialEq)]
pub(super) enum Found {
    Table { format: Format, whole: Value, passed: Value },
    Folder { passed: Vec<PathBuf>, refused: Vec<PathBuf> },
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Screening {
    pub(super) sources: Vec<Screened>,
    /// The variables that the agent does not get.
    pub(super) variables: Vec<String>,
    /// For the user: what is kept from the agent, and what it loads that may run something unasked.
    pub left_out: Vec<String>,
    pub unchecked: Vec<String>,
    /// For each file that cannot be parsed, where its fault is. Its deny rules would be lost, so the agent does not start.
    pub unreadable: Vec<String>,
}

impl Screening {
    pub(super) fn of(site: &Site, sources: Vec<Source>) -> Self {
        let mut screening = Self::default();
        for source in sources {
            let found = match source.content {
                Content::Table(format, keys) => screening.table(site, &source, format, keys),
                Content::Folder(is_inert) => screening.folder(site, &source, is_inert),
            };
            screening.sources.push(Screened { origin: source.origin, place: source.place, found });
        }
        screening
    }

    /// Leaves out those of the agent's variables, `patterns`, that are not inert.
    pub(super) fn add_variables(&mut self, account: &Account, patterns: &[&str], keys: &Keys, named: &[String]) {
        let own = account.variables.texts().filter(|(name, _)| patterns.iter().any(|pattern| fits(pattern, name)));
        let own = own.filter(|(name, _)| !named.iter().any(|pattern| fits(pattern, name)));
        let mut table = Value::Object(Map::from_iter(own.map(|(name, value)| (name.into(), value.into()))));
        keys.sift(&mut table, &mut |name, class| {
            self.variables.extend((class == Class::Unknown).then(|| name.into()));
            true
        });
        self.left_out.extend(listed(&self.variables, "the environment"));
    }

    fn table(&mut self, site: &Site, source: &Source, format: Format, keys: &Keys) -> Found {
        let (path, mut named) = (&source.place.outside, Vec::new());
        let text = match source.origin {
            Origin::Variable => site.account.text(&path.to_string_lossy()).map(String::from),
            Origin::Project | Origin::HandedOn if !site.holds(path) => {
                named.push((source.verdict(site, "", Class::Unknown), "a link that leaves the project".into()));
                None
            }
            Origin::System | Origin::User | Origin::Project | Origin::HandedOn => read_text(path),
        };
        let whole = format.try_parse(&text.unwrap_or_default()).unwrap_or_else(|line| {
            self.unreadable.push(format!("{} is not valid at line {line}", shown(path)));
            json!({})
        });
        let mut passed = whole.clone();
        keys.sift(&mut passed, &mut |name, class| {
            let verdict = source.verdict(site, name, class);
            named.push((verdict, name.into()));
            verdict != Verdict::LeftOut
        });
        self.name(path, named);
        Found::Table { format, whole, passed }
    }

    fn folder(&mut self, site: &Site, source: &Source, is_inert: fn(&Path) -> bool) -> Found {
        let is_projects = matches!(source.origin, Origin::Project | Origin::HandedOn);
        let mut all = Vec::from_iter(entries(&source.place.outside));
        all.sort();
        let (passed, refused): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|entry| (!is_projects || site.holds(entry)) && is_inert(entry));
        let names = refused.iter().filter_map(|entry| Some(entry.file_name()?.to_string_lossy().into_owned()));
        let named = names.map(|name| (source.verdict(site, &name, Class::Unknown), name)).collect();
        self.name(&source.place.outside, named);
        Found::Folder { passed, refused }
    }

    fn name(&mut self, path: &Path, named: Vec<(Verdict, String)>) {
        let with = |wanted| Vec::from_iter(named.iter().filter(|(it, _)| *it == wanted).map(|(_, name)| name.clone()));
        self.left_out.extend(listed(&with(Verdict::LeftOut), &shown(path)));
        self.unchecked.extend(listed(&with(Verdict::Unchecked), &shown(path)));
    }

    /// What passes of each table whose source `is_wanted` accepts, in the order of the sources.
    pub(super) fn passed(&self, is_wanted: impl Fn(&Screened) -> bool) -> impl Iterator<Item = &Value> {
        self.sources.iter().filter(move |source| is_wanted(source)).filter_map(|source| match &source.found {
            Found::Table { passed, .. } => Some(passed),
            Found::Folder { .. } => None,
        })
    }

    /// Each table as it is on the disk, in the order of the sources.
    pub(super) fn whole(&self) -> impl Iterator<Item = &Value> {
        self.sources.iter().filter_map(|source| match &source.found {
            Found::Table { whole, .. } => Some(whole),
            Found::Folder { .. } => None,
        })
    }
}

fn shown(path: &Path) -> String {
    text::one_line(&path.to_string_lossy()).into_owned()
}

fn listed(names: &[String], place: &str) -> Option<String> {
    let all = names.join(", ");
    let kept = text::clip(&all, MAX_NAMES_CHARS);
    let more = if kept.len() < all.len() { "… and more" } else { "" };
    (!names.is_empty()).then(|| format!("{}{more} in {place}", text::one_line(kept)))
}
