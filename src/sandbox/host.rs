//! The machine as every sandbox must take it into account: the user's home, the data folder, and what agents can write.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use super::{
    Error, Folders,
    folders::replace_file,
    git::{Checkout, FirstSight, Git, Repository},
    paths::{self, Resolved, real_path},
    plan::{Index, Published},
    variables::Variables,
};
use crate::model::{Project, ProjectId, SandboxSettings};

/// A project's folder, with links resolved.
pub(super) struct Place {
    pub project: ProjectId,
    pub named_folder: PathBuf,
    pub folder: PathBuf,
    pub repository: Option<Repository>,
    pub settings: SandboxSettings,
}

/// A file or folder that a confined project was given.
#[derive(Clone)]
pub(super) struct Share {
    pub project: ProjectId,
    pub path: PathBuf,
    pub writable: bool,
}

/// A snapshot, made anew for each use. Making one reads a few files for each project.
pub(crate) struct Host {
    /// Those of the process that starts the agents.
    pub(super) variables: Variables,
    /// `$HOME` as it is spelt, and with links resolved.
    pub(super) named_home: PathBuf,
    pub(super) home: PathBuf,
    pub(super) data_dir: PathBuf,
    pub(super) folders: Folders,
    pub(super) server_port: Option<u16>,
    pub(super) places: Vec<Place>,
    pub(super) shares: Vec<Share>,
    search_path: OnceLock<OsString>,
}

impl Host {
    /// `server_url` is where agents reach hallpass. It may be empty when no command is to be run.
    pub fn new(data_dir: &Path, projects: &[Project], server_url: &str) -> Result<Self, Error> {
        let named_home = dirs::home_dir().filter(|home| home.is_absolute());
        let named_home = named_home.ok_or(Error::NoHome)?;
        let mut host = Self {
            variables: Variables::inherited(),
            home: real_path(&named_home),
            named_home,
            data_dir: real_path(data_dir),
            folders: Folders::new(data_dir),
            server_port: url::Url::parse(server_url).ok().and_then(|url| url.port_or_known_default()),
            places: Vec::new(),
            shares: Vec::new(),
            search_path: OnceLock::new(),
        };
        let confined = || projects.iter().filter(|project| project.sandbox.confine);
        for project in confined() {
            for (paths, writable) in [(&project.sandbox.read_paths, false), (&project.sandbox.write_paths, true)] {
                paths.iter().for_each(|path| host.share(project, real_path(Path::new(path)), writable));
            }
        }
        host.places = projects.iter().filter_map(|project| host.place(project)).collect();
        for project in confined() {
            host.share_own_folders(project);
        }
        Ok(host)
    }

    /// With `confine = false` under `[agents]` there are no confined agents, and so no files that only they can write.
    pub fn confining(mut self, confine: bool) -> Self {
        if !confine {
            self.shares.clear();
        }
        self
    }

    /// The machine as the server with this process id sees it, so that a command shows what that server's agents get.
    pub fn seen_by(mut self, server: u32) -> Self {
        // Only Linux tells, and only Linux has a sandbox.
        let Some(servers) = Variables::of_process(server) else { return self };
        let terminal = std::mem::replace(&mut self.variables, servers);
        terminal.get("TERM").into_iter().for_each(|kind| self.variables.set("TERM", kind));
        self
    }

    /// None for a project that can have no sandbox.
    fn place(&self, project: &Project) -> Option<Place> {
        let named_folder = PathBuf::from(project.path.as_ref()?);
        let folder = real_path(&named_folder);
        self.check_shareable(&folder).ok()?;
        // An agent that may write a folder above this one could make a repository there, to join the two projects.
        let planted = |top: &Path| top != folder && self.writer_of(top).is_some();
        let repository = Repository::find(&folder)
            .filter(|it| self.check_shareable(&it.top).and(self.check_shareable(&it.common)).is_ok())
            .filter(|it| !planted(&it.top))
            .filter(|it| it.points_back() || self.first_sight(&project.id).had(&it.top));
        Some(Place { project: project.id.clone(), named_folder, folder, repository, settings: project.sandbox.clone() })
    }

    fn share_own_folders(&mut self, project: &Project) {
        let Some(place) = self.place_of(&project.id) else { return };
        let (folder, repository) = (place.folder.clone(), place.repository.clone());
        self.share(project, folder.clone(), true);
        let Some(Repository { top, common, .. }) = repository else { return };
        if !common.starts_with(&folder) {
            self.share(project, common, true);
        }
        if top != folder {
            self.share(project, top, false);
        }
    }

    fn share(&mut self, project: &Project, path: PathBuf, writable: bool) {
        if self.check_shareable(&path).is_ok() {
            self.shares.push(Share { project: project.id.clone(), path, writable });
        }
    }

    pub(super) fn place_of(&self, project: &ProjectId) -> Option<&Place> {
        self.places.iter().find(|place| place.project == *project)
    }

    pub(super) fn first_sight(&self, project: &ProjectId) -> FirstSight {
        FirstSight::read(&self.folders.first_sight(project))
    }

    /// The worktree that holds the project, and after it its submodules. Empty if the project is in no repository.
    pub fn checkouts(&self, project: &ProjectId) -> Vec<Checkout> {
        let Some(repository) = self.repository(project).cloned() else { return Vec::new() };
        let first_sight = self.first_sight(project);
        Checkout { is_trusted: first_sight.had(&repository.top), repository }.with_submodules(&first_sight)
    }

    pub fn repository(&self, project: &ProjectId) -> Option<&Repository> {
        self.place_of(project)?.repository.as_ref()
    }

    /// Refuses a path that would show a sandbox the home folder, the data folder or another sandbox's own folders.
    pub fn check_shareable(&self, path: &Path) -> Result<(), Error> {
        let real = real_path(path);
        if self.home.starts_with(&real) {
            return Err(Error::ContainsHome(path.into()));
        }
        let overlaps = |private: &Path| private.starts_with(&real) || real.starts_with(private);
        if overlaps(&self.data_dir) || overlaps(self.folders.root()) {
            return Err(Error::OverlapsData(path.into()));
        }
        Ok(())
    }

    /// The project whose confined agents can write `real`, a path without links.
    fn writer_of(&self, real: &Path) -> Option<ProjectId> {
        let own = real.strip_prefix(self.folders.root().join("projects")).ok();
        let own = own.and_then(|rest| rest.iter().next()?.to_str()?.parse().ok());
        own.or_else(|| self.writable_around(real).next().map(|share| share.project))
    }

    fn writable_around(&self, real: &Path) -> impl Iterator<Item = Share> {
        let given = self.shares.iter().filter(move |share| share.writable && real.starts_with(&share.path));
        given.cloned().chain(self.worktree_around(real))
    }

    /// An agent that is started in another worktree of its project's repository writes that. There may be hundreds, so
    /// they are not listed.
    pub(super) fn worktree_around(&self, real: &Path) -> Option<Share> {
        let found = Repository::find(real).filter(Repository::points_back)?;
        let has_it = |place: &&Place| {
            let is_confined = self.shares.iter().any(|share| share.project == place.project);
            is_confined
                && place.repository.as_ref().is_some_and(|it| it.common == found.common && it.top == place.folder)
        };
        let project = self.places.iter().find(has_it)?.project.clone();
        self.check_shareable(&found.top).ok().map(|()| Share { project, path: found.top, writable: true })
    }

    /// Where `path` leads, unless an agent could have sent it somewhere that the agent cannot write already.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf, Error> {
        let Resolved { real, links } = existing(path)?;
        let escapes = |link: &PathBuf| {
            let leaves = |share: Share| !real.starts_with(&share.path);
            self.writable_around(link).any(leaves) || link.starts_with(self.folders.root())
        };
        if let Some(link) = links.iter().find(|link| escapes(link)) {
            return Err(Error::UntrustedLink(link.clone()));
        }
        Ok(real)
    }

    /// Where `path` leads, unless a confined agent can change that file or a link on the way to it.
    pub fn trusted(&self, path: &Path) -> Result<PathBuf, Error> {
        let Resolved { real, links } = existing(path)?;
        let writer = links.iter().chain([&real]).find_map(|step| self.writer_of(step));
        match writer {
            Some(project) => Err(Error::AgentWritable { path: path.into(), project }),
            None => Ok(real),
        }
    }

    /// Our `PATH`, without the folders in which a confined agent could put a program.
    pub(super) fn trusted_search_path(&self) -> OsString {
        let all = self.variables.get("PATH").unwrap_or_default();
        let trusted = env::split_paths(all).filter(|folder| folder.is_absolute() && self.trusted(folder).is_ok());
        self.search_path.get_or_init(|| env::join_paths(trusted).unwrap_or_default()).clone()
    }

    /// Finds a program that is to run outside any sandbox.
    pub(super) fn trusted_program(&self, name: &str) -> Result<PathBuf, Error> {
        let found = which::which_in(name, Some(self.trusted_search_path()), env::current_dir()?);
        let found = found.or_else(|_| which::which(name)).map_err(|_| Error::NoProgram(name.into()))?;
        self.trusted(&found).map(|_| found)
    }

    pub fn git(&self) -> Result<Git, Error> {
        Ok(Git::new(self.trusted_program("git")?, &self.variables))
    }

    /// A command to run outside any sandbox. No confined agent can change its program, a script that it is given, or
    /// what it finds on `PATH` or in its working folder.
    pub fn trusted_command(&self, program: &str, arguments: &[String]) -> Result<Command, Error> {
        let mut command = Command::new(self.trusted_program(program)?);
        let files = arguments.iter().flat_map(|argument| argument.split_whitespace().chain([argument.as_str()]));
        for file in files.map(Path::new).filter(|file| file.is_file()) {
            self.trusted(file)?;
        }
        if self.trusted(&env::current_dir()?).is_err() {
            command.current_dir(&self.home);
        }
        command.args(arguments).env("PATH", self.trusted_search_path());
        Ok(command)
    }

    /// Tells the running sandboxes which projects there are. One that has more than it would now get stops.
    pub fn publish_projects(&self) -> io::Result<()> {
        if self.places.is_empty() && !self.folders.root().exists() {
            return Ok(());
        }
        let entry = |Place { project, named_folder, folder, settings, .. }: &Place| {
            let (named_folder, folder, settings) = (named_folder.clone(), folder.clone(), settings.clone());
            (project.clone(), Published { named_folder, folder, settings })
        };
        let index: Index = self.places.iter().map(entry).collect();
        replace_file(&self.folders.index(), &serde_json::to_vec(&index)?)
    }
}

fn existing(path: &Path) -> Result<Resolved, Error> {
    path.metadata().and_then(|_| paths::resolve(path)).map_err(|source| Error::Unusable { path: path.into(), source })
}
