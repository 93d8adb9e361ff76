//! Which of git's settings an agent gets.

use std::path::Path;

use super::{
    git_config::{Pair, Setting},
    secrets::{Passed, without_credentials},
    target::Learnt,
};

/// The sections of git-config(1), and of common extensions, in which only an address can hold a secret.
#[rustfmt::skip]
const SECTIONS: &[&str] = &[
    "add", "advice", "alias", "am", "apply", "attr", "author", "blame", "branch", "checkout", "clean", "clone", "color",
    "column", "commit", "commitgraph", "committer", "core", "delta", "diff", "difftool", "extensions", "feature", "fetch",
    "filter", "format", "fsck", "gc", "gitflow", "gpg", "grep", "gui", "help", "hook", "hooks", "i18n", "init", "interactive",
    "lfs", "log", "mailinfo", "mailmap", "maintenance", "merge", "mergetool", "notes", "pack", "pager", "pretty", "protocol",
    "pull", "push", "rebase", "receive", "remote", "remotes", "repack", "rerere", "revert", "safe", "sequence", "ssh", "stash",
    "status", "submodule", "tag", "trailer", "transfer", "url", "user", "versionsort", "worktree",
];
/// The last part of the keys that are safe in `http`.
#[rustfmt::skip]
const HTTP_KEYS: &[&str] = &[
    "proxy", "sslcainfo", "sslcapath", "sslverify", "sslversion", "sslbackend", "version", "postbuffer", "lowspeedlimit",
    "lowspeedtime", "followredirects", "useragent",
];
/// Sections that only tune how the index is stored, or that matter to nothing inside. Their absence is not reported.
const UNUSED_SECTIONS: &[&str] = &["index", "include", "includeif", "fsmonitor", "trace2"];
const SIGNING: &[&str] = &["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"];

/// `settings` without their secrets, and without signing unless its key has been passed.
pub(super) fn shown(settings: &[Setting], passed: &Passed, can_sign: bool, learnt: &mut Learnt) -> Vec<Pair> {
    let mut shown = Vec::new();
    for Setting { origin, key, value, .. } in settings {
        let (section, name) = (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
        let given = (key.clone(), value.clone());
        if UNUSED_SECTIONS.contains(&section) || key == "core.fsmonitor" {
            continue;
        }
        if SIGNING.contains(&key.as_str()) && !can_sign {
            if !matches!(value.as_deref(), Some("false" | "no" | "off" | "0")) {
                learnt.differences.insert(UNSIGNED.into());
            }
            shown.push((key.clone(), Some("false".into())));
            continue;
        }
        let is_listed = SECTIONS.contains(&section) || section == "http" && HTTP_KEYS.contains(&name);
        let cleaned = (without_credentials(key), value.as_deref().map(without_credentials));
        if passed.has(origin) || is_listed && cleaned == given {
            shown.push(given);
            continue;
        }
        // A subsection can be an address with a password in it, so it is never printed.
        learnt.differences.insert(left_out(&format!("{section}.{name}"), is_listed, origin));
        shown.extend(is_listed.then_some(cleaned));
    }
    shown
}

const UNSIGNED: &str = "Commits and tags are not signed, since your key is not there. For an SSH key, give --read-path \
                        for the agent's socket and the public key, with --pass-env SSH_AUTH_SOCK";

/// Tells the user that `key`, or only the password in it, is missing from the copy of `file`.
pub(super) fn left_out(key: &str, only_password: bool, file: &Path) -> String {
    let what = if only_password { format!("The password in {key}") } else { format!("{key}, which may be a secret,") };
    format!("{what} is left out. --read-path {} passes that file whole", file.display())
}

/// Adds what the filter needs of git: a whole index in one file, and no tidying of the user's other worktrees.
pub(super) fn for_filter(mut settings: Vec<Pair>) -> Vec<Pair> {
    const NEEDED: [(&str, &str); 5] = [
        ("advice.sparseindexexpanded", "false"),
        ("core.splitindex", "false"),
        ("gc.worktreepruneexpire", "never"),
        ("gc.reflogexpire", "never"),
        ("gc.reflogexpireunreachable", "never"),
    ];
    settings.retain(|(key, _)| NEEDED.iter().all(|(needed, _)| key != needed));
    settings.extend(NEEDED.map(|(key, value)| (key.into(), Some(value.into()))));
    settings
}

/// Drops what describes the layout of the user's repository, which a clone does not share.
pub(super) fn for_clone(mut settings: Vec<Pair>) -> Vec<Pair> {
    #[rustfmt::skip]
    const LAYOUT: &[&str] = &[
        "core.bare", "core.worktree", "extensions.refstorage", "extensions.worktreeconfig", "extensions.relativeworktrees",
        "lfs.storage",
    ];
    settings.retain(|(key, _)| !LAYOUT.contains(&key.as_str()));
    settings
}
