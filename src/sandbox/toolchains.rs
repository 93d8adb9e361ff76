//! What every sandbox reads: the system and the user's toolchains. Never caches or credentials.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
};

use super::{
    Host,
    paths::{entries, real_path},
    variables::Variables,
};

const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/sys",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/run/current-system",
    "/var/lib/ca-certificates",
];

/// Toolchains whose programs on `PATH` are shims, or lie apart from the rest. Relative paths start at the home folder.
const MANAGERS: &[&str] = &[
    ".asdf",
    ".config/mise",
    ".local/lib",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
    "/home/linuxbrew/.linuxbrew",
];

/// What a program in `PREFIX/bin` may need of `PREFIX`.
const PREFIX_PARTS: &[&str] = &["bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share", "ssl"];

pub(super) fn system() -> impl Iterator<Item = PathBuf> {
    SYSTEM.iter().map(PathBuf::from)
}

/// The toolchains that `PATH` and the other variables lead to. Some of the paths may not exist.
pub(super) fn find(host: &Host, variables: &Variables) -> Vec<PathBuf> {
    let home = &host.named_home;
    let mut found: Vec<PathBuf> = MANAGERS.iter().map(|path| home.join(path)).chain(variables.named_paths()).collect();
    for folder in env::split_paths(variables.get("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && !is_on_windows_drive(folder))
    {
        let is_system = system().any(|system| folder.starts_with(system));
        if !is_system {
            found.extend(prefix_of(host, &folder));
            found.extend(pnpm_packages(&folder, variables));
            found.push(folder.clone());
        }
        if !is_system || folder == Path::new("/usr/local/bin") {
            let linked = entries(&folder).filter(|entry| entry.is_symlink() && entry.is_file());
            found.extend(linked.flat_map(|link| installation(host, &link)));
        }
    }
    found.sort();
    found.dedup();
    found
}

/// What the scripts that `pnpm add -g` puts in `folder` run. Of pnpm's store that is only the packages that they link
/// to, since the rest are other projects' dependencies.
fn pnpm_packages(folder: &Path, variables: &Variables) -> BTreeSet<PathBuf> {
    let is_home = |it: &&Path| it.ends_with("pnpm") || variables.path("PNPM_HOME").as_deref() == Some(it);
    let Some(home) = folder.ancestors().take(2).find(is_home) else { return BTreeSet::new() };
    let (global, store) = (home.join("global"), real_path(&home.join("store")));
    let installs = entries(&global).flat_map(|layout| entries(&layout).chain([layout]));
    let mut to_search = Vec::from_iter(installs.map(|install| install.join("node_modules")));
    let mut found = BTreeSet::from([global, home.join("nodejs"), home.join(".tools")]);
    while let Some(modules) = to_search.pop() {
        let is_scope = |entry: &Path| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
        let packages = entries(&modules).flat_map(|it| if is_scope(&it) { entries(&it).collect() } else { vec![it] });
        for package in packages.filter(|it| it.is_symlink()).map(|link| real_path(&link)) {
            let beside = package.ancestors().find(|above| above.ends_with("node_modules") && above.starts_with(&store));
            to_search.extend(beside.map(PathBuf::from).filter(|modules| found.insert(modules.clone())));
        }
    }
    found
}

/// WSL adds Windows's `PATH`. Those folders are slow to list, and their programs cannot run in a sandbox.
fn is_on_windows_drive(folder: &Path) -> bool {
    folder.strip_prefix("/mnt").is_ok_and(|rest| rest.iter().next().is_some_and(|drive| drive.len() == 1))
}

/// `file`, and what it needs to run: the npm packages or the prefix in which it is installed.
pub(super) fn installation(host: &Host, file: &Path) -> Vec<PathBuf> {
    let Ok(real) = host.resolve(file) else { return Vec::new() };
    let mut parts = match real.ancestors().filter(|above| above.ends_with("node_modules")).last() {
        Some(packages) => vec![packages.into()],
        None => real.parent().map(|folder| prefix_of(host, folder)).unwrap_or_default(),
    };
    parts.push(file.into());
    parts
}

/// The installation whose programs are in `folder`.
fn prefix_of(host: &Host, folder: &Path) -> Vec<PathBuf> {
    if let Some(package) = folder.ancestors().find(|above| above.parent() == Some(Path::new("/opt"))) {
        return vec![package.into()];
    }
    // These two hold the user's documents and data, whatever their layout suggests.
    let is_personal =
        |prefix: &Path| [host.home.clone(), real_path(&host.home.join(".local"))].contains(&real_path(prefix));
    let prefix = folder.parent().filter(|prefix| folder.ends_with("bin") && !is_personal(prefix));
    prefix.into_iter().flat_map(|prefix| PREFIX_PARTS.iter().map(|part| prefix.join(part))).collect()
}
