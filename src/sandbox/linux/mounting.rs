//! The mounts that `init` makes after bubblewrap's. For them it keeps one capability, which nothing that it starts gets.

use std::{
    fs::File,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use anyhow::Result;
use nix::sched::CloneFlags;
use rustix::{
    fs::{CWD, StatVfsMountFlags},
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags},
    thread::{CapabilitySet, CapabilitySets},
};

use crate::sandbox::{
    dir::{open_without_links, path_of},
    plan::{RESOLV_CONF, SPARE_RESOLV_CONF},
    stamp::FileId,
};

/// Where that is not allowed, as under some AppArmor profiles, it keeps none and every mount fails.
pub(super) fn keep_only_the_right_to_mount() -> Result<()> {
    // See `bwrap::needs_setfcap`.
    let passed_on = rustix::thread::capabilities(None)?.permitted & CapabilitySet::SETFCAP;
    let kept = if prepare(passed_on).is_ok() { CapabilitySet::SYS_ADMIN | passed_on } else { CapabilitySet::empty() };
    // With nothing inheritable, the kernel also empties the ambient set.
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

fn prepare(passed_on: CapabilitySet) -> Result<()> {
    // bubblewrap's mounts belong to a user namespace above ours.
    nix::sched::unshare(CloneFlags::CLONE_NEWNS)?;
    // root would get back all that is in the bounding set with each program that it runs.
    for capability in bounding_set().into_iter().filter(|capability| *capability != passed_on) {
        rustix::thread::remove_capability_from_bounding_set(capability)?;
    }
    Ok(())
}

pub(super) fn bounding_set() -> Vec<CapabilitySet> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    all.filter(|&capability| rustix::thread::capability_is_in_bounding_set(capability) == Ok(true)).collect()
}

/// Mounts a FUSE file system at `folder`, and gives the descriptor through which it is served. The kernel wants `device`,
/// a path-only descriptor of `/dev/fuse`, opened in the namespace that mounts it.
pub(super) fn mount_filter(folder: &Path, device: OwnedFd, is_writable: bool) -> Result<OwnedFd> {
    let opened = File::options().read(true).write(true).open(path_of(&device.into()))?;
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let options = format!("fd={},rootmode=40000,user_id={user},group_id={group}", opened.as_raw_fd());
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
    flags.set(MountFlags::RDONLY, !is_writable);
    let options = std::ffi::CString::new(options)?;
    rustix::mount::mount("hallpass", path_of(&open_without_links(folder)?), "fuse", flags, &*options)?;
    Ok(opened.into())
}

/// The user's file may have become a link to something that is not in the sandbox. `move_mount` covers the link itself.
pub(super) fn cover_resolv_conf() -> Result<()> {
    if FileId::at(RESOLV_CONF.as_ref()) == FileId::at(SPARE_RESOLV_CONF.as_ref()) {
        return Ok(());
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = rustix::mount::open_tree(CWD, SPARE_RESOLV_CONF, flags)?;
    Ok(rustix::mount::move_mount(copy, "", CWD, RESOLV_CONF, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Makes `path` read-only, and the folders between it and the mount at `around` impossible to rename.
pub(super) fn make_read_only(path: &Path, around: &Path) -> Result<()> {
    let mount_on_itself = |path: &Path| -> Result<()> {
        let open = open_without_links(path)?;
        Ok(rustix::mount::mount_bind_recursive(path_of(&open), path_of(&open))?)
    };
    mount_on_itself(path)?;
    let mounted = open_without_links(path)?;
    // The kernel refuses to lift a restriction that another namespace set.
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(MountFlags::NOEXEC, rustix::fs::fstatvfs(&mounted)?.f_flag.contains(StatVfsMountFlags::NOEXEC));
    rustix::mount::mount_remount(path_of(&mounted), flags, "")?;
    path.ancestors().skip(1).take_while(|folder| *folder != around).try_for_each(mount_on_itself)
}
