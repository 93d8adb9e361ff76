//! Which settings and hooks are copied where.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    folder,
    git_config::{self, Scope, Setting},
    git_keys,
    hooks::Hooks,
    packages,
    secrets::Passed,
    target::{Learnt, Target},
};
use crate::sandbox::{
    dir::{Dir, lock},
    folders::{create_private, named_for},
    git::{Checkout, Git, Repository},
    network::NamedServer,
    paths::{real_path, without_dots},
    variables::Variables,
};

/// The folders of a git folder that are copied. git-crypt's filter fails without its keys, which open only this tree.
const COPIED_FOLDERS: [&str; 3] = ["hooks", "info", "git-crypt"];
/// Settings that name a file or folder that git reads.
const NAMING: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "http.sslcainfo"];

/// Where the copies for a worktree's git folder go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Destination {
    /// The private folder that the filter shows among the files of the git folder `root`.
    Filtered { root: PathBuf, own: PathBuf },
    /// The clone at `path` in a workspace's `tree`, whose `records` are deleted with it.
    Clone { tree: PathBuf, path: PathBuf, records: PathBuf },
}

/// All that is needed to bring the copies up to date, in any process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Copies {
    /// None if git is not installed.
    pub git: Option<Git>,
    pub users_home: PathBuf,
    /// The project's own home. An unconfined agent has none.
    pub own_home: Option<PathBuf>,
    /// Holds what the user had at the last copy. No sandbox sees it.
    pub records: PathBuf,
    pub checkouts: Vec<(Checkout, Destination)>,
    pub passed: Passed,
    /// The user's files that the home gets, each with its place there.
    pub home_files: Vec<(PathBuf, PathBuf)>,
}

impl Copies {
    /// The user's settings files for a project's home, each with its place there.
    pub fn home_files(home: &Path, variables: &Variables) -> Vec<(PathBuf, PathBuf)> {
        let config = variables.path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let global = variables.path("GIT_CONFIG_GLOBAL").unwrap_or_else(|| home.join(".gitconfig"));
        let git = [(global, ".gitconfig".into()), (config.join("git/config"), ".config/git/config".into())];
        git.into_iter().chain(packages::files(home, &config, variables)).collect()
    }

    /// The sandbox's own folder that stands for `folder` of a worktree.
    pub fn own_folder(&self, folder: &Path) -> PathBuf {
        named_for(&self.records.with_file_name("folders"), folder)
    }

    pub fn update(&self) -> io::Result<Learnt> {
        create_private(&self.records)?;
        let _only_one = lock(&self.records.join("lock"))?;
        let mut learnt = Learnt::default();
        self.home_files.iter().for_each(|(file, _)| learnt.sources.add(file));
        if let Some(home) = &self.own_home {
            for (file, path) in &self.home_files {
                let target = Target { root: home, path: path.clone(), records: &self.records };
                packages::copy(file, &target, &self.passed, &mut learnt)?;
            }
        }
        let Some(git) = &self.git else { return Ok(learnt) };
        let global = git_config::list(git, None)?;
        self.learn(git, &global, None, &mut learnt);
        let global: Vec<Setting> = global.into_iter().filter(|setting| setting.scope == Scope::Global).collect();
        if let Some(home) = &self.own_home {
            let target = Target { root: home, path: ".gitconfig".into(), records: &self.records };
            let can_sign = self.passed.has_signing_key(&global, &self.users_home);
            git_config::copy(git, git_keys::shown(&global, &self.passed, can_sign, &mut learnt), &target)?;
        }
        for (place, (checkout, destination)) in self.checkouts.iter().enumerate() {
            let common = &checkout.repository.common;
            let is_first = self.checkouts[..place].iter().all(|(earlier, _)| earlier.repository.common != *common);
            self.update_checkout(git, &global, checkout, destination, is_first, &mut learnt)?;
        }
        Ok(learnt)
    }

    /// `is_first` unless another worktree of its repository has given the settings that they share.
    fn update_checkout(
        &self,
        git: &Git,
        global: &[Setting],
        checkout: &Checkout,
        destination: &Destination,
        is_first: bool,
        learnt: &mut Learnt,
    ) -> io::Result<()> {
        let Repository { top, git_dir, common } = &checkout.repository;
        let own_files = [common.join("config"), git_dir.join("config.worktree")];
        own_files.iter().for_each(|file| learnt.sources.add(file));
        let mut all = git_config::list(git, Some(&checkout.repository))?;
        self.learn(git, &all, Some(checkout), learnt);
        let hooks = all.iter().rfind(|setting| setting.key == "core.hookspath").and_then(|it| self.path(it, top));
        all.retain(|it| it.scope == Scope::Global || checkout.is_trusted || own_files.contains(&it.origin));

        let can_sign = self.passed.has_signing_key(&all, &self.users_home);

        // What `includeIf` adds to the global settings holds for this repository alone.
        let (worktree, mut shared): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.scope == Scope::Worktree);
        shared.retain(|setting| setting.scope != Scope::System);
        let in_home = shared.iter().zip(global).take_while(|(here, everywhere)| here == everywhere).count();
        let [shared, worktree] =
            [&shared[in_home..], &worktree].map(|it| git_keys::shown(it, &self.passed, can_sign, learnt));

        let records = if let Destination::Clone { records, .. } = destination { records } else { &self.records };
        let target = |root, path| Target { root, path, records };
        let in_git_dir = |file: &Path| match destination {
            Destination::Filtered { root, own } => Some(target(own, file.strip_prefix(root).ok()?.into())),
            Destination::Clone { tree, path, .. } => {
                let relative = file.strip_prefix(git_dir).or_else(|_| file.strip_prefix(common)).ok()?;
                Some(target(tree, path.join(".git").join(relative)))
            }
        };
        let configs = match destination {
            Destination::Filtered { .. } => [is_first.then(|| git_keys::for_filter(shared)), Some(worktree)],
            Destination::Clone { .. } => [Some(git_keys::for_clone([shared, worktree].concat())), None],
        };
        for (file, settings) in own_files.iter().zip(configs) {
            if let Some((settings, target)) = settings.zip(in_git_dir(file)) {
                git_config::copy(git, settings, &target)?;
            }
        }
        let source = |folder: &Path| if checkout.is_trusted { real_path(folder) } else { folder.into() };
        let folders = COPIED_FOLDERS.iter().map(|name| common.join(name)).chain([git_dir.join("info")]);
        for folder in folders.chain(hooks.clone()).collect::<BTreeSet<_>>() {
            let Some(mut target) = in_git_dir(&folder) else { continue };
            // A linked worktree's `info` and the shared one are one folder in a clone, and each needs its own record.
            let records = named_for(records, &folder);
            target.records = &records;
            folder::copy(&source(&folder), &target, &mut learnt.sources)?;
        }

        let hooks = Hooks::find(checkout, hooks);
        learnt.named.extend(hooks.elsewhere);
        for file in hooks.untracked_files {
            learnt.sources.add(&file);
            if let (Destination::Clone { tree, path, .. }, Ok(relative)) = (destination, file.strip_prefix(top)) {
                let clone = Dir::open(tree)?.below(path)?;
                if !clone.has(relative) {
                    Dir::open(top)?.copy(relative, &clone)?;
                }
            }
            learnt.included.push(file);
        }
        for folder in hooks.untracked_folders {
            let own = self.own_folder(&folder);
            let target = match destination {
                Destination::Filtered { .. } => Target { root: &own, path: PathBuf::new(), records },
                Destination::Clone { tree, path, .. } => {
                    target(tree, path.join(folder.strip_prefix(top).unwrap_or(&folder)))
                }
            };
            folder::copy(&folder, &target, &mut learnt.sources)?;
            learnt.hooks.push(folder);
        }
        Ok(())
    }

    /// Notes the files and proxies that `settings` name.
    fn learn(&self, git: &Git, settings: &[Setting], checkout: Option<&Checkout>, learnt: &mut Learnt) {
        let is_users = |it: &&Setting| it.scope <= Scope::Global || checkout.is_some_and(|it| it.is_trusted);
        for setting in settings.iter().filter(is_users) {
            if NAMING.contains(&setting.key.as_str()) {
                let path = self.path(setting, Path::new("")).filter(|path| path.is_absolute());
                learnt.named.extend(path);
            }
            let value = setting.value.as_ref().filter(|_| setting.key.ends_with(".proxy"));
            learnt.git_proxies.extend(value.and_then(|value| NamedServer::of(&setting.key, value)));
        }
        git_config::add_files(git, settings, &self.users_home, &mut learnt.included);
        learnt.included.iter().for_each(|file| learnt.sources.add(file));
    }

    fn path(&self, setting: &Setting, base: &Path) -> Option<PathBuf> {
        setting.path(&self.users_home, base).map(|path| without_dots(&path))
    }
}
