//! What a command may see, and how that becomes a confined command.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use super::{
    Error, Host, Workspace,
    agent::AgentNeeds,
    folders::create_private,
    git::{Checkout, Repository},
    host::Place,
    mounts::{Mount, Mounts},
    network::{NamedServer, NetworkPlan},
    own_home::OwnHome,
    paths::{entries, real_path, without_dots},
    plan::{GitPlan, Plan, RESOLV_CONF, SPARE_RESOLV_CONF, SUPERVISOR, Servers, THREAD_VARIABLE, VARIABLE_PREFIX},
    settings::{self, Copies, Learnt},
    stamp::{FileId, Sources},
    toolchains,
    variables::{self, Variables},
};
use crate::model::ThreadId;

/// Stands for `XDG_RUNTIME_DIR` inside.
const RUNTIME_FOLDER: &str = "/run/project";

/// What a command may do with its project's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Which files a command works on.
pub(super) enum Work {
    InFolder,
    InWorkspace(Box<Workspace>),
    /// This git folder, whole, and nothing that an agent has written. hallpass's own git stores a worker's branch so.
    Receiving(Checkout),
}

/// What a running sandbox was made from.
pub(crate) struct Mounted {
    /// None for a watched file that did not exist.
    files: Vec<(PathBuf, Option<FileId>)>,
    settings: Option<(Copies, Sources)>,
}

impl Mounted {
    /// Whether it still shows what is there. A mount keeps the old file when the user saves by rename.
    pub fn is_current(&self) -> bool {
        self.files.iter().all(|(path, id)| FileId::at(path) == *id)
    }

    /// Its supervisor does this too, but may not have by the time that the next run starts.
    pub fn update_settings(&mut self) {
        let Some((copies, sources)) = self.settings.as_mut().filter(|(_, sources)| !sources.are_unchanged()) else {
            return;
        };
        copies.update().into_iter().for_each(|learnt| *sources = learnt.sources);
    }
}

/// What a command may see, beyond what all get: the system, toolchains, copies of the user's settings, the files that the
/// command names, and the project's own home and `/tmp`.
pub(crate) struct Sandbox<'a> {
    pub(super) host: &'a Host,
    pub(super) place: &'a Place,
    pub(super) access: Access,
    /// Each of these must exist.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Covered wherever a folder above would show it, and never shown for being named by the command.
    pub hidden: Vec<PathBuf>,
    /// The ports of this machine to which it may connect.
    pub local_ports: BTreeSet<u16>,
    /// Names of variables that it inherits from this process, beyond the usual ones.
    pub variables: Vec<String>,
    pub agent: AgentNeeds,
    /// Whether it may read the files that its arguments name by absolute path.
    pub shows_arguments: bool,
    pub(super) work: Work,
}

impl<'a> Sandbox<'a> {
    /// A command that runs `command` in this sandbox, with its arguments, folder and the variables set on it.
    ///
    /// Standard input, output and error pass through, and are set on the result. Its exit status is the command's, or
    /// 125 if the sandbox failed, with the cause on standard error. SIGTERM reaches every process inside, and none
    /// outlives it or its parent.
    pub fn confine(&self, command: &Command) -> Result<Command, Error> {
        self.confine_and_track(command).map(|(confined, _)| confined)
    }

    /// As [`Self::confine`], for a sandbox that is kept from run to run.
    pub fn confine_and_track(&self, command: &Command) -> Result<(Command, Mounted), Error> {
        let (plan, program, variables) = self.plan(command)?;
        let mut confined = Command::new(&plan.hallpass);
        confined.arg(SUPERVISOR);
        if let Some(first) = &self.agent.first {
            confined.args(["/bin/sh", "-c", &format!(r#"{first}; exec "$0" "$@""#)]);
        }
        confined.arg(program).args(command.get_args()).current_dir("/").env_clear();
        confined.envs(plan.variables()?).envs(variables.with_prefix(VARIABLE_PREFIX));

        let sources = plan.mounts.iter().filter_map(|(path, mount)| mount.source(path));
        // After an upgrade, this server could not start the new program.
        let files = sources.filter(|path| !plan.hallpass.starts_with(path) || path.is_dir());
        // The supervisor has yet to make some.
        let files = files.filter(|path| path.exists()).chain(self.agent.watched.iter().map(PathBuf::as_path));
        let files = files.map(|path| (path.into(), FileId::at(path))).collect();
        let GitPlan { copies, learnt, .. } = plan.git;
        Ok((confined, Mounted { files, settings: copies.zip(Some(learnt.sources)) }))
    }

    /// The plan, and the command's program and variables. It also brings the copies of the user's settings up to date.
    fn plan(&self, command: &Command) -> Result<(Plan, PathBuf, Variables), Error> {
        if !cfg!(target_os = "linux") {
            return Err(Error::Unsupported);
        }
        let host = self.host;
        let all = host.variables.of(command);
        let folder = command.get_current_dir().unwrap_or(&self.place.folder);
        let program = which::which_in(command.get_program(), all.get("PATH"), folder)
            .map_err(|_| Error::NoProgram(command.get_program().to_string_lossy().into()))?;
        let mut variables = all.passed(command, &self.variables, &self.agent.variables);
        let retries = settings::SHORT_RETRIES.map(|(name, value)| (name.into(), value.into()));
        for (name, value) in settings::package_variables(&all).into_iter().chain(retries) {
            if variables.get(&name).is_none() {
                variables.set(&name, value);
            }
        }
        variables.set("HOME", &host.named_home);
        variables.set("XDG_RUNTIME_DIR", RUNTIME_FOLDER);
        variables.set("PWD", folder);

        let hallpass = host_program()?;
        let working_folder = if matches!(self.work, Work::InFolder) { host.resolve(folder)? } else { folder.into() };
        let mut mounts = self.mounts(command, &program, &all)?;
        let git = self.mount_git(&mut mounts, &working_folder, &[real_path(&program), hallpass.clone()])?;
        let mounts = mounts.finish();
        self.check_cannot_write(&mounts, &hallpass)?;
        self.check_cannot_write(&mounts, &host.data_dir.join("hallpass.toml"))?;
        let thread = variables.get(THREAD_VARIABLE).and_then(|id| id.to_str()?.parse().ok());
        let network = self.network(&variables, &git.learnt, thread.clone());
        let other_projects = host.places.iter().map(|place| place.folder.clone());
        let copied = self.agent.copied.iter().filter(|(file, _)| self.resolve_optional(file).is_some());
        let plan = Plan {
            bwrap: host.trusted_program("bwrap").map_err(|_| Error::NoBubblewrap)?,
            hallpass,
            home: host.home.clone(),
            data_dir: host.data_dir.clone(),
            folders: host.folders.clone(),
            project: self.place.project.clone(),
            project_folder: self.place.folder.clone(),
            named_folder: self.place.named_folder.clone(),
            thread,
            servers: if matches!(self.work, Work::InFolder) { Servers::Shared } else { Servers::Own },
            working_folder,
            visible_projects: other_projects.filter(|folder| mounts.shows(folder)).collect(),
            mounts,
            network,
            login: self.agent.login.clone(),
            makes_user_namespace: self.agent.makes_user_namespace,
            copied_settings: copied.cloned().collect(),
            git,
            settings: self.place.settings.clone(),
        };
        Ok((plan, program, variables))
    }

    /// The user's home folder, and the variables that `command` would get if it were not confined.
    pub fn seen_outside(&self, command: &Command) -> (PathBuf, Variables) {
        (self.host.named_home.clone(), self.host.variables.of(command))
    }

    pub fn own_home(&self) -> Result<OwnHome<'a>, Error> {
        if cfg!(target_os = "linux") { Ok(OwnHome::open(self.host, self.place)?) } else { Err(Error::Unsupported) }
    }

    pub fn host(&self) -> &'a Host {
        self.host
    }

    /// `variables` are those that the command gets.
    fn network(&self, variables: &Variables, learnt: &Learnt, thread: Option<ThreadId>) -> NetworkPlan {
        let thread = match &self.work {
            Work::InFolder => thread,
            Work::InWorkspace(workspace) => Some(workspace.thread.clone()),
            Work::Receiving(_) => return NetworkPlan::default(),
        };
        let (project, local_ports) = (Some(self.place.project.clone()), self.local_ports.clone());
        let mut network = NetworkPlan { project, thread, local_ports, ..NetworkPlan::default() };
        let of_packages = learnt.package_servers.iter().filter(|(file, _)| self.host.trusted(file).is_ok());
        for server in self.agent.servers.iter().chain(&learnt.git_proxies).chain(of_packages.map(|(_, server)| server))
        {
            network.add(server.clone());
        }
        for (name, value) in variables.texts() {
            // What the project passes is for its own programs, whose hosts belong in its list.
            let is_projects = self.place.settings.pass_env.iter().any(|pattern| variables::fits(pattern, name));
            match NamedServer::of(name, value) {
                Some(NamedServer::Model(at)) if is_projects && !at.host.is_loopback() => {}
                Some(server) => network.add(server),
                None => {}
            }
        }
        network
    }

    /// The project's folder, in which a command starts unless it names another.
    pub fn folder(&self) -> &Path {
        &self.place.folder
    }

    /// Whether `folder` is among those that the project works in.
    pub fn holds(&self, folder: &Path) -> bool {
        let folder = real_path(folder);
        let within = |path: &PathBuf| folder.starts_with(real_path(path));
        let is_given = self.read.iter().chain(&self.write).any(within) || self.worktree_at(&folder).is_some();
        is_given && !self.hidden.iter().any(within)
    }

    /// The worktree of the project's repository that holds `folder`. A command that starts there works in it too.
    pub(super) fn worktree_at(&self, folder: &Path) -> Option<Repository> {
        let own = self.place.repository.as_ref().filter(|own| own.top == self.place.folder)?;
        let found = Repository::find(folder).filter(|found| found.common == own.common && found.points_back())?;
        self.host.check_shareable(&found.top).ok().map(|()| found)
    }

    /// Gives what its supervisor warns of.
    pub(super) fn try_to_start(&self) -> Result<Vec<String>, Error> {
        let tried = self.confine(&trial_command()?)?.stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&tried.stderr);
        if !tried.status.success() {
            return Err(Error::Failed(said.trim().into()));
        }
        Ok(said.lines().filter_map(|line| line.strip_prefix("hallpass: ")).map(Into::into).collect())
    }

    /// Making it fails for the causes that would stop any agent.
    pub(super) fn trial_plan(&self) -> Result<Plan, Error> {
        self.plan(&trial_command()?).map(|(plan, ..)| plan)
    }

    /// The hidden paths that lie in what it shows. A sandbox that was started before one of them was hidden shows it.
    pub fn covered(&self) -> Vec<PathBuf> {
        let given = self.read.iter().chain(&self.write).map(|path| real_path(path));
        let shown: Vec<PathBuf> = given.chain(self.toolchains()).collect();
        self.hidden.iter().filter(|path| shown.iter().any(|above| path.starts_with(above))).cloned().collect()
    }

    /// The toolchains and settings that commands can read without an option, for the user to see.
    pub(super) fn toolchains(&self) -> Vec<PathBuf> {
        let mut mounts = Mounts::default();
        toolchains::system().for_each(|path| self.show(&mut mounts, &path));
        self.show_toolchains(&mut mounts, &self.host.variables);
        mounts.finish().iter().filter(|(_, mount)| **mount == Mount::Read).map(|(path, _)| path.into()).collect()
    }

    fn mounts(&self, command: &Command, program: &Path, variables: &Variables) -> Result<Mounts, Error> {
        let host = self.host;
        let mut mounts = self.own_mounts()?;
        for (paths, mount) in [(&self.read, Mount::Read), (&self.write, Mount::Write)] {
            // The project's home has a copy of these, with the secrets that the user has passed this way.
            let copied = Copies::home_files(&host.named_home, variables);
            let is_copied = |path: &&PathBuf| {
                copied.iter().any(|(file, place)| file == *path && host.named_home.join(place) == *file)
            };
            for path in paths.iter().filter(|path| mount == Mount::Write || !is_copied(path)) {
                host.check_shareable(path)?;
                let real = host.resolve(path)?;
                self.link(&mut mounts, path, &real);
                mounts.set(real, mount.clone());
            }
        }
        toolchains::system().for_each(|path| self.show(&mut mounts, &path));
        self.show_toolchains(&mut mounts, variables);
        for (source, inside) in self.agent.shown.iter().filter(|(_, inside)| !self.agent.given.contains_key(inside)) {
            self.show_setting(&mut mounts, source, inside);
        }
        let arguments = command
            .get_args()
            .map(Path::new)
            .filter(|path| self.shows_arguments && path.is_absolute() && path.is_file());
        for file in arguments.chain([program]) {
            toolchains::installation(host, file).iter().for_each(|path| self.show_unless_hidden(&mut mounts, path));
        }
        // These are shown even from another project's folder. Any link on the way has been checked.
        for file in [program, &host_program()?] {
            self.show(&mut mounts, file);
        }

        let private = [host.data_dir.clone(), host.folders.root().into()];
        // These paths have no links. Few are shown, and only those cost a look at the disk.
        let shown = Vec::from_iter(self.hidden.iter().chain(&private).filter(|it| mounts.shows(it) && it.exists()));
        shown.into_iter().for_each(|path| mounts.hide(&real_path(path)));
        let store = host.folders.project(&self.place.project).join("given");
        for (inside, given) in &self.agent.given {
            let inside = self.in_real_home(inside);
            // In a folder of the user's, no mount point can be made.
            if !mounts.shows(&inside) || inside.exists() {
                mounts.set(&inside, Mount::Substitute(given.make(&store, &inside)?));
            }
        }
        Ok(mounts)
    }

    /// The project's own folders, and the files in `/etc` that would not work inside.
    fn own_mounts(&self) -> Result<Mounts, Error> {
        let (host, project, mut mounts) = (self.host, &self.place.project, Mounts::default());
        let folders = &host.folders;
        for (inside, own) in [
            (host.home.as_path(), folders.home(project)),
            (Path::new("/tmp"), folders.tmp(project)),
            (Path::new("/var/tmp"), folders.tmp(project)),
            (Path::new(RUNTIME_FOLDER), folders.runtime(project)),
            // In memory, its files would outlast any process that the kernel could end to free them.
            (Path::new("/dev/shm"), folders.project(project).join("shm")),
        ]
        .into_iter()
        .filter(|_| !matches!(self.work, Work::Receiving(_)))
        {
            create_private(&own)?;
            mounts.set(inside, Mount::Private(own));
        }
        if !matches!(self.work, Work::Receiving(_)) {
            create_private(&folders.received(project))?;
            mounts.set(folders.received(project), Mount::Read);
        }
        if host.named_home != host.home {
            mounts.add_link(&host.named_home, &host.home);
        }
        for (file, substitute) in [(RESOLV_CONF, "resolv.conf"), ("/etc/ssh/ssh_config.d", "ssh_config.d")] {
            if let Ok(real) = dunce::canonicalize(file) {
                mounts.set(real, Mount::Substitute(folders.etc().join(substitute)));
            }
        }
        mounts.set(SPARE_RESOLV_CONF, Mount::Substitute(folders.etc().join("resolv.conf")));
        Ok(mounts)
    }

    fn show_toolchains(&self, mounts: &mut Mounts, variables: &Variables) {
        toolchains::find(self.host, variables).iter().for_each(|path| self.show_unless_hidden(mounts, path));
    }

    /// Shows a file that the user may keep elsewhere, at the place where a program looks for it by default.
    pub(super) fn show_setting(&self, mounts: &mut Mounts, source: &Path, inside: &Path) {
        let Some(real) = self.resolve_optional(source) else { return };
        // Skills are often links to where they are developed.
        let linked = entries(&real).filter(|entry| entry.is_symlink());
        linked.for_each(|entry| self.show_unless_hidden(mounts, &entry));
        let inside_real = self.in_real_home(inside);
        if real.is_file() && real != inside_real && mounts.in_private_folder(&inside_real).is_some() {
            mounts.set(inside_real, Mount::Substitute(real));
        } else if self.hidden.iter().all(|hidden| *hidden != real) {
            self.link(mounts, inside, &real);
            mounts.add_read(&real);
        }
    }

    pub(super) fn show_unless_hidden(&self, mounts: &mut Mounts, path: &Path) {
        let real = real_path(path);
        if !self.hidden.iter().any(|hidden| real.starts_with(hidden) || path.starts_with(hidden)) {
            self.show(mounts, path);
        }
    }

    /// Shows `path` read-only, if it exists and may be shown.
    fn show(&self, mounts: &mut Mounts, path: &Path) {
        if let Some(real) = self.resolve_optional(path) {
            self.link(mounts, path, &real);
            mounts.add_read(&real);
        }
    }

    /// Where `path` leads, if it exists and may be shown.
    pub fn resolve_optional(&self, path: &Path) -> Option<PathBuf> {
        let is_own = |real: &Path| real.starts_with("/proc") || real.starts_with("/dev");
        self.host.resolve(path).ok().filter(|real| !is_own(real) && self.host.check_shareable(real).is_ok())
    }

    /// Makes `named` lead to `real` inside, and likewise the path that `named` is a link to.
    pub(super) fn link(&self, mounts: &mut Mounts, named: &Path, real: &Path) {
        let next = named.read_link().ok().and_then(|target| Some(real_path(named.parent()?).join(target)));
        for path in [Some(named), next.as_deref()].into_iter().flatten().map(|path| self.in_real_home(path)) {
            if path != real {
                mounts.add_link(&path, real);
            }
        }
    }

    /// `path` without `..`, and without the link that `$HOME` may be.
    fn in_real_home(&self, path: &Path) -> PathBuf {
        let path = without_dots(path);
        path.strip_prefix(&self.host.named_home).map_or(path.clone(), |rest| self.host.home.join(rest))
    }

    fn check_cannot_write(&self, mounts: &Mounts, trusted: &Path) -> Result<(), Error> {
        if mounts.is_writable(&real_path(trusted)) {
            return Err(Error::AgentWritable { path: trusted.into(), project: self.place.project.clone() });
        }
        Ok(())
    }
}

/// A command that does nothing.
fn trial_command() -> std::io::Result<Command> {
    let mut command = Command::new(host_program()?);
    command.arg("--version");
    Ok(command)
}

/// The path of this program. It stays valid when an upgrade replaces the file.
fn host_program() -> std::io::Result<PathBuf> {
    static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let path = env::current_exe().ok()?;
        Some(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), Into::into))
    });
    PATH.clone().ok_or_else(|| std::io::Error::other("hallpass cannot find its own program"))
}
