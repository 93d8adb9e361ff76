//! Checks many projects' sandboxes. Each is planned, and one of each layout is started, which costs far more.

use std::{
    collections::{BTreeSet, HashMap},
    fs::Metadata,
    mem::{Discriminant, discriminant},
    path::PathBuf,
};

use super::{Error, Sandbox, mounts::Mount, plan::Plan};

/// What decides whether a plan can be carried out, whichever project it is for.
#[derive(PartialEq, Eq, Hash)]
struct Layout {
    /// A path in the project's folder is relative to that. The folders that hallpass makes for it are left out.
    mounts: Vec<(PathBuf, Discriminant<Mount>)>,
    filtered_folders: usize,
    local_ports: BTreeSet<u16>,
    /// The folder that holds the project's, and the device, owner and mode of the project's.
    parent: Option<PathBuf>,
    folder: (u64, u32, u32),
}

impl Layout {
    fn of(plan: &Plan) -> Result<Self, Error> {
        let folder = &plan.project_folder;
        let mounts = plan.mounts.iter().filter(|(path, _)| !path.starts_with(plan.folders.root()));
        let mounts =
            mounts.map(|(path, mount)| (path.strip_prefix(folder).unwrap_or(path).into(), discriminant(mount)));
        let mut mounts: Vec<(PathBuf, _)> = mounts.collect();
        mounts.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(Self {
            mounts,
            filtered_folders: plan.git.filtered.len(),
            local_ports: plan.network.local_ports.clone(),
            parent: folder.parent().map(Into::into),
            folder: device_owner_and_mode(&folder.metadata()?),
        })
    }
}

#[cfg(unix)]
fn device_owner_and_mode(found: &Metadata) -> (u64, u32, u32) {
    use std::os::unix::fs::MetadataExt;
    (found.dev(), found.uid(), found.mode())
}

#[cfg(not(unix))]
fn device_owner_and_mode(_: &Metadata) -> (u64, u32, u32) {
    (0, 0, 0)
}

/// The layouts that have started, each with its warnings. One that fails is tried again for each project.
#[derive(Default)]
pub(crate) struct Trials(HashMap<Layout, Vec<String>>);

impl Sandbox<'_> {
    /// Sets the sandbox up and runs its probe, with nothing else in it. Gives what will differ from outside.
    pub fn check(&self) -> Result<Vec<String>, Error> {
        Trials::default().check(self)
    }
}

impl Trials {
    /// As [`Sandbox::check`].
    pub fn check(&mut self, sandbox: &Sandbox) -> Result<Vec<String>, Error> {
        let plan = sandbox.trial_plan()?;
        let layout = Layout::of(&plan)?;
        let warnings = match self.0.get(&layout) {
            Some(warnings) => warnings.clone(),
            None => sandbox.try_to_start()?,
        };
        self.0.insert(layout, warnings.clone());
        Ok(warnings.into_iter().chain(plan.git.learnt.differences).collect())
    }
}
