//! Gets a project's own folders ready for a sandbox.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::{conversations, outbound::NAME_SERVER};
use crate::sandbox::{
    agent::{AgentFiles, Kind},
    dir::{Dir, lock},
    folders::{create_private, replace_file},
    mounts::Mount,
    paths::entries,
    plan::Plan,
    variables::SAVED_PATH,
};

pub(super) fn prepare(plan: &Plan) -> Result<()> {
    create_private(&plan.folders.project(&plan.project))?;
    let _only_one = lock(&plan.folders.project(&plan.project).join("lock"))?;
    write_etc(&plan.folders.etc())?;
    create_private(&plan.folders.home(&plan.project))?;
    let home = Dir::open(&plan.folders.home(&plan.project))?;
    if !home.has(".profile") {
        home.write(".profile", format!("export PATH=\"${SAVED_PATH}\"\n").as_bytes())?;
    }
    if let Some(agent) = &plan.agent {
        remove_unused_mount_points(agent, &home)?;
        copy_settings(plan, agent, &home)?;
        copy_state(plan, agent, &home)?;
        conversations::import_once(plan, agent, &home)
            .context("the project's earlier conversations cannot be copied")?;
    }
    for (path, mount) in plan.mounts.iter() {
        make_mount_point(plan, path, mount).with_context(|| format!("{} cannot be mounted", path.display()))?;
    }
    Ok(())
}

/// Names are looked up through the supervisor. And ssh refuses settings that belong neither to the user nor to root,
/// as root's files seem to inside, so it gets copies.
fn write_etc(etc: &Path) -> io::Result<()> {
    let outside = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let others =
        outside.lines().filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("nameserver"));
    let resolv_conf = others.fold(format!("nameserver {NAME_SERVER}\n"), |text, line| text + line + "\n");
    replace_file(&etc.join("resolv.conf"), resolv_conf.as_bytes())?;

    let (originals, copies) = (Path::new("/etc/ssh/ssh_config.d"), etc.join("ssh_config.d"));
    create_private(&copies)?;
    let files = entries(originals).chain(entries(&copies).filter(|copy| copy.extension() == Some("conf".as_ref())));
    for name in files.filter_map(|file| file.file_name().map(ToOwned::to_owned)) {
        replace_file(&copies.join(&name), &fs::read(originals.join(&name)).unwrap_or_default())?;
    }
    Ok(())
}

/// bubblewrap would make these itself, but through any link that an agent has left in the way.
fn make_mount_point(plan: &Plan, path: &Path, mount: &Mount) -> io::Result<()> {
    let Some(name) = path.file_name() else { return Ok(()) };
    let Some((private, relative)) = plan.mounts.in_private_folder(path) else { return Ok(()) };
    let folder = Dir::open(private)?.make(relative)?;
    let entry = folder.entry(name);
    match mount {
        Mount::Link(target) if entry.read_link().is_ok_and(|old| old == *target) => Ok(()),
        Mount::Link(target) => folder.clear(name).and_then(|()| symlink(target, entry)),
        _ if mount.source(path).unwrap_or(path).is_dir() => folder.make(name.as_ref()).map(drop),
        _ if entry.symlink_metadata().is_ok_and(|found| found.is_file()) => Ok(()),
        _ => folder.clear(name).and_then(|()| fs::File::create_new(entry).map(drop)),
    }
}

/// A settings file that the user has removed would otherwise appear as an empty one, which is not valid JSON.
fn remove_unused_mount_points(agent: &AgentFiles, home: &Dir) -> io::Result<()> {
    let settings = home.make(agent.own_settings_folder())?;
    for name in entries(&settings.entry(".")).filter_map(|entry| entry.file_name().map(ToOwned::to_owned)) {
        let is_empty = settings.entry(&name).symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0);
        if is_empty && agent.is_setting(&name) && !agent.settings_folder.join(&name).exists() {
            settings.clear(name)?;
        }
    }
    Ok(())
}

/// A copy lasts until the user changes the original.
fn copy_settings(plan: &Plan, agent: &AgentFiles, home: &Dir) -> io::Result<()> {
    let own = home.make(agent.own_settings_folder())?;
    for (original, name) in plan.copied_settings.iter().filter_map(|file| Some((file, file.file_name()?))) {
        let as_copied =
            plan.folders.project(&plan.project).join("settings").join(agent.own_settings_folder()).join(name);
        let content = fs::read(original)?;
        if fs::read(&as_copied).ok().as_ref() != Some(&content) || own.read(name).is_none_or(|copy| copy.is_empty()) {
            own.write(name, content.as_slice())?;
            replace_file(&as_copied, &content)?;
        }
    }
    Ok(())
}

/// Some files mix the user's choices with what the agent records of every project. The project gets its own part.
fn copy_state(plan: &Plan, agent: &AgentFiles, home: &Dir) -> io::Result<()> {
    let read = |file: &Path| serde_json::from_slice::<Map<String, Value>>(&fs::read(file).ok()?).ok();
    let write = |folder: &Dir, name, state| folder.write(name, Value::Object(state).to_string().as_bytes());
    let folder = &plan.project_folder;
    match agent.kind {
        Kind::Claude => {
            const NAME: &str = ".claude.json";
            const ACCOUNT: [&str; 4] = ["oauthAccount", "primaryApiKey", "customApiKeyResponses", "mcpServers"];
            let outside = if agent.moved_to.is_some() { &agent.settings_folder } else { &agent.home };
            let Some(mut users) = read(&outside.join(NAME)) else { return Ok(()) };
            let inside = home.make(agent.moved_to.as_deref().unwrap_or(Path::new("")))?;
            let old = inside.read(NAME).and_then(|old| serde_json::from_slice::<Map<String, Value>>(&old).ok());
            let mut new = old.clone().unwrap_or_else(|| own_part_of_claude_state(&users, folder));
            new.extend(ACCOUNT.into_iter().filter_map(|key| users.remove_entry(key)));
            if old.as_ref() == Some(&new) { Ok(()) } else { write(&inside, NAME, new) }
        }
        Kind::Gemini => {
            const NAME: &str = "trustedFolders.json";
            let inside = home.make(agent.own_settings_folder())?;
            let Some(mut trusted) = read(&agent.settings_folder.join(NAME)).filter(|_| !inside.has(NAME)) else {
                return Ok(());
            };
            trusted.retain(|path, rule| {
                let path = Path::new(path);
                let covered = path.parent().filter(|_| rule == "TRUST_PARENT").unwrap_or(path);
                folder.starts_with(covered) || covered.starts_with(folder)
            });
            write(&inside, NAME, trusted)
        }
        Kind::Codex | Kind::Opencode => Ok(()),
    }
}

/// The plain preferences, and the entries of this project's folders. Other lists and tables may name other projects.
fn own_part_of_claude_state(users: &Map<String, Value>, folder: &Path) -> Map<String, Value> {
    let mut own = users.clone();
    own.retain(|key, value| key == "projects" || !(value.is_object() || value.is_array()));
    if let Some(Value::Object(projects)) = own.get_mut("projects") {
        projects.retain(|path, _| Path::new(path).starts_with(folder));
    }
    own
}
