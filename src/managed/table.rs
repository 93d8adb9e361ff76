//! What each mode lets an agent do. Agents stay in their own asking mode, and every answer comes from here.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::workspace::Folders;
use crate::{
    agents::BuiltIn,
    model::{ActionKind, InteractionMode, Modes, RuntimeMode},
    sandbox::paths::{self, without_dots},
    service::requests::approvals::Action,
};

/// How far into a folder of settings a link is looked for: as far as `skills/NAME/SKILL.md`.
const LINK_DEPTH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allow,
    Ask,
    Refuse,
}

/// Where an agent works. The paths are canonical.
pub(super) struct Place<'a> {
    pub folders: &'a Folders,
    pub data_dir: &'a Path,
    pub is_confined: bool,
}

pub(super) fn decide(modes: Modes, action: &Action, place: &Place) -> Verdict {
    let files: Vec<Option<PathBuf>> = action.paths.iter().flat_map(|path| readings(path, place.folders)).collect();
    let folder = &place.folders.on_disk(&place.folders.seen);
    // This is all that stands between an unconfined agent's file tools and the admin token.
    if files.iter().flatten().any(|path| paths::is_within(path, place.data_dir)) {
        return Verdict::Refuse;
    }
    let all = |test: &dyn Fn(&Path) -> bool| files.iter().all(|path| path.as_deref().is_some_and(test));
    let planning = modes.interaction == InteractionMode::Plan;
    match action.kind {
        // A tool that cannot be classified counts as a command.
        ActionKind::Edit | ActionKind::Execute | ActionKind::SwitchMode | ActionKind::Other if planning => {
            Verdict::Refuse
        }
        ActionKind::Read if place.is_confined => Verdict::Allow,
        _ if files.contains(&None) => Verdict::Ask,
        _ if modes.runtime >= RuntimeMode::Auto => Verdict::Allow,
        ActionKind::Read if all(&|path| path.starts_with(folder)) => Verdict::Allow,
        ActionKind::Edit
            if modes.runtime == RuntimeMode::AutoAcceptEdits
                && !files.is_empty()
                && all(&|path| is_ordinary(path, folder)) =>
        {
            Verdict::Allow
        }
        _ => Verdict::Ask,
    }
}

/// Each file that an agent may mean by `named`, or None where that cannot be told. Agents differ in whether they
/// expand `~`, and in whether they apply `..` before or after following links.
fn readings(named: &str, folders: &Folders) -> Vec<Option<PathBuf>> {
    let named = Path::new(named.strip_prefix("file://").unwrap_or(named));
    let reached = |path: &Path| Some(paths::resolve(path).ok()?.real);
    let read = |path: PathBuf| {
        // In a sandbox, a link outside the project may lead elsewhere than it does here.
        let as_named = cfg!(target_os = "linux").then(|| Some(without_dots(&path)));
        [reached(&path), reached(&without_dots(&path))].into_iter().chain(as_named)
    };
    [folders.seen.join(named)]
        .into_iter()
        .chain(paths::at_home(named))
        .map(|path| folders.on_disk(&path))
        .flat_map(read)
        .collect()
}

/// The files and folders that can run commands or skip questions: git's, and those of every agent.
fn controls() -> impl Iterator<Item = &'static str> {
    BuiltIn::ALL.iter().flat_map(|agent| agent.facts().project_settings).copied().chain([".git"])
}

/// Whether `path` is in the project, and is none of its controls under any name.
fn is_ordinary(path: &Path, folder: &Path) -> bool {
    // On Windows, `NAME::$DATA` is the file NAME.
    let is_stream = |name: &OsStr| cfg!(windows) && name.as_encoded_bytes().contains(&b':');
    let is_control = |name: &OsStr| is_stream(name) || controls().any(|control| name.eq_ignore_ascii_case(control));
    let folders_above = path.ancestors().skip(1).take_while(|above| above.starts_with(folder));
    let mut around = folders_above.flat_map(|above| controls().map(|control| above.join(control)));
    path.strip_prefix(folder).is_ok_and(|inside| !inside.iter().any(is_control))
        && !has_hard_links(path)
        && !around.any(|control| leads_to(&control, path, LINK_DEPTH))
}

/// Whether `control`, or something within `depth` folders of it, is a link to `path` or to a folder above that.
fn leads_to(control: &Path, path: &Path, depth: usize) -> bool {
    if control.is_symlink() && paths::resolve(control).is_ok_and(|target| path.starts_with(target.real)) {
        return true;
    }
    // git's objects are many, and control nothing.
    depth > 0
        && !control.ends_with(".git/objects")
        && paths::entries(control).any(|entry| leads_to(&entry, path, depth - 1))
}

fn has_hard_links(path: &Path) -> bool {
    #[cfg(unix)]
    return path.metadata().is_ok_and(|found| found.is_file() && std::os::unix::fs::MetadataExt::nlink(&found) > 1);
    #[cfg(not(unix))]
    return {
        _ = path;
        false
    };
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::{Verdict::*, *};

    fn verdict(root: &Path, modes: Modes, kind: ActionKind, paths: &[&str]) -> Verdict {
        let root = dunce::canonicalize(root).unwrap();
        let paths = paths.iter().map(|path| path.replace('@', root.to_str().unwrap())).collect();
        let action =
            Action { kind, title: String::new(), command: None, paths, detail: String::new(), choices: Vec::new() };
        decide(
            modes,
            &action,
            &Place {
                folders: &Folders { seen: root.join("p"), moved: None },
                data_dir: &root.join("data"),
                is_confined: false,
            },
        )
    }

    #[test]
    fn every_mode_and_kind_has_its_verdict() {
        let root = tempfile::tempdir().unwrap();
        let row = |runtime, interaction| -> Vec<Verdict> {
            let modes = Modes::new(runtime, interaction);
            ActionKind::ALL.iter().map(|&kind| verdict(root.path(), modes, kind, &["@/p/a"])).collect()
        };
        assert_eq!(ActionKind::WORDS, ["read", "edit", "execute", "fetch", "switch_mode", "other"]);
        let (work, plan) = (InteractionMode::Default, InteractionMode::Plan);
        assert_eq!(row(RuntimeMode::ApprovalRequired, work), [Allow, Ask, Ask, Ask, Ask, Ask]);
        assert_eq!(row(RuntimeMode::AutoAcceptEdits, work), [Allow, Allow, Ask, Ask, Ask, Ask]);
        for asking in [RuntimeMode::ApprovalRequired, RuntimeMode::AutoAcceptEdits] {
            assert_eq!(row(asking, plan), [Allow, Refuse, Refuse, Ask, Refuse, Refuse]);
        }
        for broad in [RuntimeMode::Auto, RuntimeMode::FullAccess] {
            assert_eq!(row(broad, work), [Allow; 6]);
            assert_eq!(row(broad, plan), [Allow, Refuse, Refuse, Allow, Refuse, Refuse]);
        }
    }

    #[test]
    fn only_ordinary_files_of_the_project_are_edited_unasked() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        for folder in ["p/.git", "p/src", "p/.codex", "p2", "data"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        for (link, target) in [
            ("out", "../p2"),
            ("hooks", ".git"),
            ("dangling", "../new"),
            (".claude", "config"),
            (".codex/config.toml", "../codex.toml"),
            (".env", ".env.local"),
            ("d", "../data"),
        ] {
            symlink(target, root.join("p").join(link)).unwrap();
        }
        let edit = |paths: &[&str]| {
            verdict(root, Modes::new(RuntimeMode::AutoAcceptEdits, InteractionMode::Default), ActionKind::Edit, paths)
        };
        assert_eq!(edit(&["@/p/src/new/a.rs", "@/p/src/../.gitignore", "src/a"]), Allow);
        let outside = ["@/p2/a", "@/p/../a", "@/p/new/../../a", "@/p/out/a", "@/p/dangling", "../a", "~/a"];
        let controls =
            ["@/p/.git/config", "@/p/.GIT/x", "@/p/hooks/x", "@/p/.claude/settings.json", "@/p/src/.mcp.json"];
        fs::write(root.join("p/.mcp.json"), "").unwrap();
        fs::hard_link(root.join("p/.mcp.json"), root.join("p/twin")).unwrap();
        let under_other_names = ["config/settings.json", "codex.toml", ".env.local", "twin"];
        for path in outside.into_iter().chain(controls).chain(under_other_names) {
            assert_eq!(edit(&["@/p/a", path]), Ask, "{path}");
        }
        assert_eq!(edit(&[]), Ask);
    }

    #[test]
    fn the_data_folder_is_refused_however_it_is_named() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        fs::create_dir_all(root.join("p/deep/er")).unwrap();
        for (link, target) in [("d", "../data"), ("dangling", "../data/new"), ("down", "deep/er"), ("loop", "loop")] {
            symlink(target, root.join("p").join(link)).unwrap();
        }
        let read = |path| verdict(root, Modes::BROADEST, ActionKind::Read, &[path]);
        for path in [
            "d/a",
            "../data/a",
            "dangling",
            "new/../../data",
            "down/../../data",
            "down/../../../data",
            "file://@/data/a",
        ] {
            assert_eq!(read(path), Refuse, "{path}");
        }
        assert_eq!(read("loop"), Ask);
    }

    #[test]
    fn an_unconfined_agent_below_auto_asks_before_it_reads_outside_its_project() {
        let root = tempfile::tempdir().unwrap();
        let read =
            |runtime, path| verdict(root.path(), Modes::new(runtime, InteractionMode::Plan), ActionKind::Read, &[path]);
        assert_eq!(["a", "@/p2/a", "~/a"].map(|path| read(RuntimeMode::AutoAcceptEdits, path)), [Allow, Ask, Ask]);
        assert_eq!(read(RuntimeMode::Auto, "@/p2/a"), Allow);
    }
}
