//! The bubblewrap command for a plan.

use std::{fs, path::Path, process::Command};

use rustix::thread::CapabilitySet;

use crate::sandbox::{error::OR_UNCONFINED, mounts::Mount, plan::Plan};

/// The first argument of the hallpass process that bubblewrap starts.
pub(super) const INIT: &str = "sandbox-init";

/// There is no `--die-with-parent`, with which a SIGTERM to bubblewrap would be a SIGKILL to the command. `init` ends
/// the sandbox when the supervisor is gone.
pub(super) fn command(plan: &Plan) -> Command {
    let mut bwrap = Command::new(&plan.bwrap);
    bwrap.env_clear();
    // root needs none, and in one could not mount /proc where a container has covered parts of it.
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if !rustix::thread::capabilities(None).is_ok_and(|own| own.effective.contains(needed)) {
        bwrap.arg("--unshare-user");
    }
    bwrap.args(["--unshare-ipc", "--unshare-net", "--unshare-pid", "--as-pid-1"]);
    bwrap.args(["--cap-drop", "ALL", "--new-session", "--proc", "/proc", "--dev", "/dev"]);
    // For `init` alone: see `mounting`.
    bwrap.args(["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"]);
    if rustix::process::geteuid().is_root() {
        // root needs no capability to write these, and some name programs that the kernel runs.
        bwrap.args(["--ro-bind", "/proc/sys", "/proc/sys"]);
    }
    if needs_setfcap(plan) {
        bwrap.args(["--cap-add", "CAP_SETFCAP"]);
    }
    let mut empty_folders = vec![Path::new("/"), Path::new("/dev")];
    for (path, mount) in plan.mounts.iter() {
        match mount {
            Mount::Write if path.starts_with("/dev") => bwrap.arg("--dev-bind").args([path, path]),
            Mount::Write => bwrap.arg("--bind").args([path, path]),
            Mount::Read => bwrap.arg("--ro-bind").args([path, path]),
            Mount::Private(source) => bwrap.arg("--bind").args([source, path]),
            Mount::Substitute(source) => bwrap.arg("--ro-bind").args([source, path]),
            Mount::Hidden if path.is_dir() => {
                empty_folders.push(path);
                bwrap.arg("--tmpfs").arg(path)
            }
            Mount::Hidden => bwrap.args(["--ro-bind", "/dev/null"]).arg(path),
            // `home` has made the links in the project's own folders.
            Mount::Link(_) if plan.mounts.in_private_folder(path).is_some() => continue,
            Mount::Link(target) => bwrap.arg("--symlink").args([target, path]),
        };
    }
    // A write there would otherwise seem to work, take memory that no process accounts for, and be lost.
    for folder in empty_folders {
        bwrap.arg("--remount-ro").arg(folder);
    }
    bwrap.arg("--").arg(&plan.hallpass).arg(INIT);
    bwrap
}

/// Since Linux 5.12 root is mapped into a user namespace only by one who has this. It marks a file with capabilities,
/// which gives root no more than marking it setuid does.
pub(super) fn needs_setfcap(plan: &Plan) -> bool {
    plan.makes_user_namespace && rustix::process::geteuid().is_root()
}

/// Why bubblewrap ended before the command started, and what to do about it.
pub(super) fn explain(plan: &Plan, stderr: &str) -> String {
    let setting = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    let is_refused = ["namespace", "uid map", "RTM_NEW", "mount proc"].iter().any(|sign| stderr.contains(sign));
    let remedy = if !is_refused {
        "`hallpass project show NAME` lists what the sandbox holds".into()
    } else if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" {
        apparmor_remedy(&plan.bwrap)
    } else {
        "Allow user namespaces: set the sysctls user.max_user_namespaces above 0 and, on Debian, \
         kernel.unprivileged_userns_clone to 1. In a container, its seccomp and AppArmor profiles must allow them too"
            .into()
    };
    format!("bubblewrap could not make the sandbox ({}). {remedy}. {OR_UNCONFINED}", stderr.trim())
}

/// Ubuntu 24.04 lets only the programs that have a profile use user namespaces.
fn apparmor_remedy(bwrap: &Path) -> String {
    format!(
        "AppArmor keeps it from using user namespaces. Allow that with: echo 'abi <abi/4.0>, profile bwrap {} \
         flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r \
         /etc/apparmor.d/bwrap",
        bwrap.display()
    )
}
