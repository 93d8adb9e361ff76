//! What a sandbox gets of git: in the project's folder, in a workspace, or to receive a worker's branch.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Access, Error, Sandbox, Workspace,
    description::Work,
    folders::{create_private, named_for},
    git::{self, Checkout, Guard, Guards, Repository},
    mounts::{Mount, Mounts},
    paths::real_path,
    plan::{FUSE_DEVICE, FilteredFolder, GitPlan, read_only_git},
    settings::{Copies, Destination, Passed},
    workspace::borrowed_at,
};

/// The other worktrees are shown if there are no more than this, since each costs a mount at every start.
const MAX_WORKTREES_SHOWN: usize = 8;

impl Sandbox<'_> {
    /// `programs` stay visible even where a workspace covers the user's checkout.
    pub(super) fn mount_git(&self, mounts: &mut Mounts, folder: &Path, programs: &[PathBuf]) -> Result<GitPlan, Error> {
        match &self.work {
            Work::InFolder => self.in_folder(mounts, folder, None),
            Work::InWorkspace(workspace) => {
                self.mount_workspace(mounts, workspace, programs);
                self.in_folder(mounts, folder, Some(workspace))
            }
            Work::Receiving(checkout) => {
                mounts.set(&checkout.repository.common, Mount::Write);
                self.alternates(checkout).iter().for_each(|objects| self.show_borrowed(mounts, objects));
                Ok(GitPlan::default())
            }
        }
    }

    fn mount_workspace(&self, mounts: &mut Mounts, workspace: &Workspace, programs: &[PathBuf]) {
        let tree =
            if self.access == Access::Write { Mount::Private } else { Mount::Substitute }(workspace.tree.clone());
        let top = &workspace.users.repository.top;
        let given = self.place.settings.read_paths.iter().map(|path| real_path(path.as_ref()));
        let kept: Vec<PathBuf> =
            given.filter(|path| !self.place.folder.starts_with(path)).chain(programs.to_vec()).collect();
        mounts.cover(top, tree.clone(), &kept);
        mounts.set(workspace.top(true), tree);
        for checkout in workspace.sources() {
            let common = &checkout.repository.common;
            let own = ["objects", "lfs/objects"].map(|name| common.join(name));
            for folder in own.iter().chain(&self.alternates(&checkout)) {
                if let Some(real) = self.resolve_optional(folder) {
                    mounts.set(borrowed_at(folder), Mount::Substitute(real));
                }
            }
            let alternates = self.alternates(&checkout);
            alternates.iter().filter(|it| !it.starts_with(top)).for_each(|objects| self.show_borrowed(mounts, objects));
        }
    }

    /// Filters and guards the user's repositories that the sandbox works in. Beside a workspace, those are in `writePaths`.
    fn in_folder(&self, mounts: &mut Mounts, folder: &Path, workspace: Option<&Workspace>) -> Result<GitPlan, Error> {
        let own_folders = self.host.folders.project(&self.place.project);
        let checkouts = self.checkouts(mounts, workspace.is_none().then_some(folder))?;
        let commons = || checkouts.iter().map(|checkout| &checkout.repository.common);
        let filtered = |common: &PathBuf| {
            let root = commons().filter(|above| common.starts_with(above)).min().unwrap_or(common).clone();
            FilteredFolder { own: named_for(&own_folders.join("git"), &root), root }
        };
        let destination = |checkout: &Checkout| {
            let FilteredFolder { root, own } = filtered(&checkout.repository.common);
            (checkout.clone(), Destination::Filtered { root, own })
        };
        let mut copies = self.copies();
        copies.checkouts =
            checkouts.iter().map(destination).chain(workspace.iter().flat_map(|it| it.destinations())).collect();
        let mut learnt = copies.update()?;
        let (home, config) = (&self.host.named_home, self.host.variables.path("XDG_CONFIG_HOME"));
        for name in ["ignore", "attributes"].map(|name| Path::new("git").join(name)) {
            let inside = home.join(".config").join(&name);
            self.show_setting(mounts, &config.as_ref().map_or(inside.clone(), |config| config.join(name)), &inside);
        }
        let is_covered = |path: &Path| workspace.is_some_and(|it| path.starts_with(&it.users.repository.top));
        learnt.named.iter().filter(|path| !is_covered(path)).for_each(|path| self.show_unless_hidden(mounts, path));

        let mut roots: Vec<FilteredFolder> = commons().map(filtered).collect();
        roots.sort_by(|one, other| one.root.cmp(&other.root));
        roots.dedup_by(|later, first| later.root == first.root);
        let fuse = File::options().read(true).write(true).open(FUSE_DEVICE);
        for FilteredFolder { root, own } in &roots {
            create_private(own)?;
            // So it stays if the filter cannot be mounted over it.
            mounts.cover(root, Mount::Read, &[]);
            if let Err(cause) = &fuse {
                learnt.differences.insert(read_only_git(cause));
                if own.join("config").is_file() {
                    mounts.set(root.join("config"), Mount::Substitute(own.join("config")));
                }
            }
        }
        for checkout in &checkouts {
            self.alternates(checkout).iter().for_each(|objects| self.show_borrowed(mounts, objects));
            if !checkout.is_trusted {
                learnt.differences.insert(appeared(&checkout.repository));
            }
        }

        let guards = Guards::find(&checkouts, &learnt.included, &learnt.hooks);
        let needed = guards.within(|path| mounts.is_writable(path))?;
        for (path, guard) in &needed {
            let own = copies.own_folder(path);
            let mount = if *guard == Guard::OwnFolder {
                create_private(&own).map(|()| Mount::Private(own))?
            } else {
                Mount::Read
            };
            mounts.cover(path, mount, &[]);
        }
        Ok(GitPlan {
            filtered: if fuse.is_ok() && copies.git.is_some() { roots } else { Vec::new() },
            is_writable: self.access == Access::Write,
            guarded: needed.into_iter().map(|(path, _)| path).collect(),
            guard_sources: guards.sources,
            submodules: guards.submodules,
            copies: Some(copies),
            learnt,
        })
    }

    /// The user's worktrees that the sandbox works in, which are mounted if they were not. `folder` is where it starts,
    /// unless that is in a workspace.
    fn checkouts(&self, mounts: &mut Mounts, folder: Option<&Path>) -> Result<Vec<Checkout>, Error> {
        let own = self.place.repository.as_ref().filter(|_| folder.is_some());
        let started_in = folder.and_then(|folder| self.worktree_at(folder)).map(|found| found.top);
        if let Some(top) = &started_in {
            mounts.set(top, if self.access == Access::Write { Mount::Write } else { Mount::Read });
        }
        let others = own.map(Repository::worktrees).filter(|all| all.len() <= MAX_WORKTREES_SHOWN).unwrap_or_default();
        let is_worktree = |top: &&PathBuf| own.is_some_and(|own| own.top == self.place.folder && own.has_worktree(top));
        others.iter().filter(is_worktree).for_each(|top| self.show_unless_hidden(mounts, top));

        let mut roots: Vec<PathBuf> = folder.map(|_| self.place.folder.clone()).into_iter().chain(started_in).collect();
        roots.extend(self.write.iter().map(|path| real_path(path)).filter(|path| mounts.is_writable(path)));
        let nested = self.host.places.iter().filter_map(|place| Some(&place.repository.as_ref()?.top));
        let nested: Vec<PathBuf> = nested.filter(|top| mounts.is_writable(top)).cloned().collect();
        let first_sight = self.host.first_sight(&self.place.project);
        let mut checkouts: Vec<Checkout> = Vec::new();
        for top in own.map(|own| own.top.clone()).into_iter().chain(git::tops(&roots)).chain(nested) {
            if !mounts.shows(&top) || checkouts.iter().any(|checkout| checkout.repository.top == top) {
                continue;
            }
            let is_shown =
                |found: &Repository| own.is_some_and(|own| own.common == found.common) || mounts.shows(&found.common);
            let is_trusted = first_sight.had(&top);
            match Repository::at(&top).filter(|found| is_shown(found) && (is_trusted || found.points_back())) {
                Some(repository) => checkouts.extend(Checkout { repository, is_trusted }.with_submodules(&first_sight)),
                None if !mounts.is_writable(&top) => {}
                None if top.join(".git").is_symlink() => return Err(Error::UnguardedLink(top.join(".git"))),
                None => mounts.set(top.join(".git"), Mount::Read),
            }
        }
        // Not the scratch folders that a caller adds for one command.
        let is_lasting = |root: &PathBuf| self.host.shares.iter().any(|share| share.path == *root);
        roots.retain(|root| mounts.is_writable(root) && is_lasting(root));
        first_sight.extend(&self.host.folders.first_sight(&self.place.project), &roots, &checkouts)?;
        Ok(checkouts)
    }

    /// With no checkouts yet.
    fn copies(&self) -> Copies {
        let (host, settings) = (self.host, &self.place.settings);
        let paths =
            settings.read_paths.iter().chain(&settings.write_paths).map(|path| real_path(path.as_ref())).collect();
        let ssh_agent = self.variables.iter().any(|name| name == "SSH_AUTH_SOCK" || name == "SSH_*");
        let own_home = Some(host.folders.home(&self.place.project));
        Copies { own_home, passed: Passed::Only { paths, ssh_agent }, ..host.unconfined_copies(&self.place.project) }
    }

    fn alternates(&self, checkout: &Checkout) -> Vec<PathBuf> {
        if checkout.is_trusted { checkout.repository.alternates() } else { Vec::new() }
    }

    /// Borrowed objects are part of the repository, and so are shown even from another project's folder.
    fn show_borrowed(&self, mounts: &mut Mounts, objects: &Path) {
        if let Some(real) = self.resolve_optional(objects) {
            self.link(mounts, objects, &real);
            mounts.add_read(&real);
        }
    }
}

fn appeared(repository: &Repository) -> String {
    format!(
        "The repository at {} appeared after agents could write there, so it may be an agent's. Read its config and hooks \
         before you run git in it. What it names outside the project is shown only with --read-path",
        repository.top.display()
    )
}
