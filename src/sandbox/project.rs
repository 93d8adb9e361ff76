//! What each project's sandbox holds, and the questions that follow from that.

use std::path::{Path, PathBuf};

use super::{
    Access, Error, Host, Sandbox, Workspace,
    agent::AgentNeeds,
    description::Work,
    git::Checkout,
    host::{Place, Share},
    mounts::Mount,
    paths::real_path,
    toolchains,
};
use crate::model::{Project, ProjectId};

/// Two projects that the sandbox does not keep apart.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Overlap {
    /// The project whose agents get in.
    pub project: ProjectId,
    pub other: ProjectId,
    pub through: Through,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Through {
    /// Both use this git folder.
    Repository(PathBuf),
    /// The other's folder is, or lies in, this one's.
    Nesting,
    /// One of this project's `readPaths` or `writePaths` that the other's agents, or the other's files, are also in.
    Path { path: PathBuf, writable: bool },
}

impl Host {
    /// Describes the sandbox of `project`, which must be one of the projects that the host was made with.
    pub fn sandbox(&self, project: &Project, access: Access) -> Result<Sandbox<'_>, Error> {
        self.home.parent().ok_or(Error::NoHome)?;
        let named = Path::new(project.path.as_ref().ok_or_else(|| Error::NoFolder(project.id.clone()))?);
        self.check_shareable(named)?;
        self.resolve(named)?;
        let place = self.place_of(&project.id).ok_or_else(|| Error::NoFolder(project.id.clone()))?;
        let settings = &project.sandbox;

        let mut write: Vec<PathBuf> = [named.into()].into_iter().chain(existing(&settings.write_paths)).collect();
        // git would otherwise commit the rest as deleted.
        let rest_of_repository = place.repository.as_ref().map(|it| it.top.clone()).filter(|top| *top != place.folder);
        let mut read: Vec<_> = existing(&settings.read_paths).chain(rest_of_repository).collect();
        if access == Access::Read {
            read.splice(..0, write.drain(..));
        }
        let others = self.places.iter().filter(|other| !one_boundary(place, other));
        Ok(Sandbox {
            host: self,
            place,
            access,
            read,
            write,
            hidden: others.map(|other| other.folder.clone()).collect(),
            local_ports: settings.local_ports.iter().copied().chain(self.server_port).collect(),
            variables: settings.pass_env.clone(),
            agent: AgentNeeds::default(),
            shows_arguments: true,
            work: Work::InFolder,
        })
    }

    pub fn workspace_sandbox(
        &self,
        project: &Project,
        workspace: &Workspace,
        access: Access,
    ) -> Result<Sandbox<'_>, Error> {
        Ok(Sandbox { work: Work::InWorkspace(Box::new(workspace.clone())), ..self.sandbox(project, access)? })
    }

    /// A sandbox for hallpass's own git, in which a link in the git folder leads nowhere.
    pub fn receiving_sandbox(&self, project: &Project, checkout: &Checkout) -> Result<Sandbox<'_>, Error> {
        let (read, write, variables) = Default::default();
        Ok(Sandbox {
            work: Work::Receiving(checkout.clone()),
            read,
            write,
            variables,
            ..self.sandbox(project, Access::Write)?
        })
    }

    /// What the project's agents see, under labels for a person, or why none can start.
    pub fn summary(&self, project: &Project) -> Result<Vec<(&'static str, Vec<String>)>, Error> {
        let (sandbox, settings) = (self.sandbox(project, Access::Write)?, &project.sandbox);
        let plan = sandbox.trial_plan()?;
        let hidden = plan.mounts.iter().filter(|(_, mount)| **mount == Mount::Hidden);
        let hidden: Vec<PathBuf> = hidden.map(|(path, _)| path.into()).collect();
        let shown = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
        let given = settings.read_paths.iter().chain(&settings.write_paths);
        let ports: Vec<String> = settings.local_ports.iter().map(ToString::to_string).collect();
        let rows = [
            ("Writes", shown(&sandbox.write)),
            ("Reads", shown(&sandbox.read)),
            ("Toolchains", shown(&sandbox.toolchains())),
            ("Hidden", shown(&hidden)),
            ("Missing", given.filter(|path| !Path::new(path).exists()).cloned().collect()),
            ("Own home", shown(&[self.folders.home(&project.id)])),
            ("Local ports", Vec::from_iter((!ports.is_empty()).then(|| ports.join(", ")))),
            ("Proxies", plan.network.proxies.iter().map(|proxy| proxy.rule().to_string()).collect()),
            ("Variables", settings.pass_env.clone()),
            ("T3 tools", settings.t3_tools.iter().map(ToString::to_string).collect()),
            ("Differs", plan.git.learnt.differences.into_iter().collect()),
        ];
        Ok(rows.into_iter().filter(|(_, values)| !values.is_empty()).collect())
    }

    /// Whether some confined agent can read `path`, or could once it exists. `settings` are the agents' own files.
    pub fn can_see(&self, path: &Path, settings: impl Iterator<Item = PathBuf>) -> bool {
        let real = real_path(path);
        if real.starts_with(&self.data_dir) {
            return false;
        }
        let variables = &self.variables;
        let common = toolchains::system().chain(toolchains::find(self, variables));
        let common = common.chain(settings).map(|path| real_path(&path));
        let shared = self.shares.iter().cloned().chain(self.worktree_around(&real)).map(|share| share.path);
        let mut seen = common.filter(|path| self.check_shareable(path).is_ok()).chain(shared);
        real.starts_with(self.folders.root()) || seen.any(|seen| real.starts_with(seen))
    }

    /// The other projects that are one boundary with `project`.
    pub fn neighbours<'a>(&'a self, project: &ProjectId) -> impl Iterator<Item = &'a ProjectId> + use<'a> {
        let place = self.place_of(project);
        let is_neighbour = move |other: &&Place| {
            place.is_some_and(|place| place.project != other.project && one_boundary(place, other))
        };
        self.places.iter().filter(is_neighbour).map(|other| &other.project)
    }

    /// Every way in which the confined agents of one project reach another project.
    pub fn overlaps(&self) -> Vec<Overlap> {
        let mut found = Vec::new();
        for share in &self.shares {
            let Some(place) = self.place_of(&share.project) else { continue };
            let others = self.places.iter().filter(|other| other.project != share.project);
            found.extend(others.filter_map(|other| {
                let through = self.way_in(place, share, other)?;
                Some(Overlap { project: place.project.clone(), other: other.project.clone(), through })
            }));
        }
        found.sort();
        found.dedup_by(|later, first| (&later.project, &later.other) == (&first.project, &first.other));
        found
    }

    fn way_in(&self, place: &Place, share: &Share, other: &Place) -> Option<Through> {
        if let Some(common) = shared_repository(place, other) {
            return Some(Through::Repository(common.into()));
        }
        if one_boundary(place, other) {
            return other.folder.starts_with(&place.folder).then_some(Through::Nesting);
        }
        // A project's own folder is hidden from the other, whatever path lies around it.
        let meets = |theirs: &Share| {
            (theirs.project == other.project && theirs.path != other.folder)
                && (share.path.starts_with(&theirs.path) || theirs.path.starts_with(&share.path))
        };
        let reaches = share.path.starts_with(&other.folder)
            || share.writable && share.path != place.folder && self.shares.iter().any(meets);
        reaches.then(|| Through::Path { path: share.path.clone(), writable: share.writable })
    }
}

/// A path that is gone, such as a cache or an agent's socket, gives nothing and stops nothing.
fn existing(paths: &[String]) -> impl Iterator<Item = PathBuf> {
    paths.iter().map(PathBuf::from).filter(|path| path.exists())
}

fn shared_repository<'a>(one: &'a Place, other: &Place) -> Option<&'a Path> {
    let common = &one.repository.as_ref()?.common;
    (*common == other.repository.as_ref()?.common).then_some(common)
}

/// Projects that nest or share a repository cannot be kept apart.
fn one_boundary(one: &Place, other: &Place) -> bool {
    one.folder.starts_with(&other.folder)
        || other.folder.starts_with(&one.folder)
        || shared_repository(one, other).is_some()
}
