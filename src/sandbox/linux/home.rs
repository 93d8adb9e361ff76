//! Gets a project's own folders ready for a sandbox.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::Path,
};

use anyhow::{Context, Result};

use crate::sandbox::{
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
    copy_settings(plan, &home)?;
    for (path, mount) in plan.mounts.iter() {
        make_mount_point(plan, path, mount).with_context(|| format!("{} cannot be mounted", path.display()))?;
    }
    Ok(())
}

/// Names are looked up through the supervisor. And ssh refuses settings that belong neither to the user nor to root,
/// as root's files seem to inside, so it gets copies.
fn write_etc(etc: &Path) -> io::Result<()> {
    // With no search domain, the supervisor gets a name as it was typed, and completes it as the user's settings say.
    replace_file(&etc.join("resolv.conf"), b"nameserver 127.0.0.1\nsearch .\n")?;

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
        _ if entry.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() >= blank(path).len() as u64) => {
            Ok(())
        }
        _ => folder.clear(name).and_then(|()| fs::File::create_new(entry)?.write_all(blank(path))),
    }
}

/// What a mount point holds. It stays when the user removes their own file, and an empty file is not valid JSON.
fn blank(file: &Path) -> &'static [u8] {
    if file.extension() == Some("json".as_ref()) { b"{}" } else { b"" }
}

/// A copy lasts until the user changes the original.
fn copy_settings(plan: &Plan, home: &Dir) -> io::Result<()> {
    for (original, own) in &plan.copied_settings {
        let as_copied = plan.folders.project(&plan.project).join("settings").join(own);
        let content = fs::read(original)?;
        let is_missing = home.read(own).is_none_or(|copy| copy.is_empty() || copy == blank(own));
        if is_missing || fs::read(&as_copied).ok().as_ref() != Some(&content) {
            home.write(own, content.as_slice())?;
            replace_file(&as_copied, &content)?;
        }
    }
    Ok(())
}
