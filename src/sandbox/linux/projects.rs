//! Holds a running sandbox to the projects as the server last published them.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, bail};

use super::changes::Changes;
use crate::sandbox::plan::{Index, Plan};

/// How long the server has to publish a change that a new sandbox was already planned with.
const PUBLISHED_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Projects(Index);

impl Projects {
    pub fn read(plan: &Plan) -> Self {
        Self(serde_json::from_slice(&fs::read(plan.folders.index()).unwrap_or_default()).unwrap_or_default())
    }

    /// Waits until what is published gives the sandbox all that it has. From then on, less means that it was taken away.
    pub async fn caught_up(plan: &Plan, changes: &mut Changes) -> Result<Self> {
        changes.add(&plan.folders.index())?;
        let catch_up = async { while !Self::read(plan).allow(plan) && changes.next().await.is_ok() {} };
        let _ = tokio::time::timeout(PUBLISHED_WITHIN, catch_up).await;
        let projects = Self::read(plan);
        projects.check(plan).map(|()| projects)
    }

    fn allow(&self, plan: &Plan) -> bool {
        let own = self.0.get(&plan.project);
        own.is_none_or(|it| it.named_folder == plan.named_folder && it.settings.allows_all_of(&plan.settings))
    }

    /// An error means that the sandbox must end at once.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        if !self.allow(plan) {
            bail!("The sandbox was stopped, since the project no longer has all that it was started with. Start again");
        }
        if let Some(folder) = self.others(plan).into_iter().find(|folder| plan.mounts.shows(folder)) {
            bail!(
                "The sandbox was stopped, since it could see {}, which has become another project. Start again, and \
                 that folder will be hidden",
                folder.display()
            );
        }
        Ok(())
    }

    /// The folders of the projects that this sandbox must not see.
    pub fn others(&self, plan: &Plan) -> Vec<PathBuf> {
        let others = self.0.iter().filter(|(id, _)| **id != plan.project).map(|(_, other)| other.folder.clone());
        others.filter(|it| !it.starts_with(&plan.project_folder) && !plan.visible_projects.contains(it)).collect()
    }

    /// The ports that the user has given any project. A sandbox that listened on one would be reached by that project.
    pub fn local_ports(&self) -> impl Iterator<Item = u16> {
        self.0.values().flat_map(|project| project.settings.local_ports.iter().copied())
    }
}
