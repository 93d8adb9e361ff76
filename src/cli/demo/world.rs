//! The demo's world: a server on a scratch folder, with three projects and a scripted agent in each.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    cli::serve::{self, Options, Running},
    kernel::store::Folder,
    model::ProjectId,
    service::admin::{projects::NewProject, threads::NewThread},
};

/// Each project, with its thread's id and title.
const THREADS: [(&str, &str, &str); 3] = [
    ("hq", "planner", "Planner (scripted)"),
    ("api", "backend", "Backend (scripted)"),
    ("web", "frontend", "Frontend (scripted)"),
];

/// No grant exists yet, and every thread is in `approval-required`.
pub(super) struct World {
    pub server: Running,
    scratch: TempDir,
}

impl World {
    pub async fn start() -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("hallpass-demo-").tempdir()?;
        let folder = Folder::new(scratch.path().join("data"));
        let this_program = std::env::current_exe()?;
        let command =
            toml::Value::from(vec![this_program.to_str().context("hallpass's path is not UTF-8")?, "scripted-agent"]);
        fs::create_dir(folder.path())?;
        // The only agent is our own script, and the demo has to run where there is no sandbox.
        fs::write(folder.config(), format!("[agents]\nconfine = false\nprofiles.scripted.command = {command}\n"))?;
        let world = Self { server: serve::start(folder, &Options::scratch()).await?, scratch };
        match world.populate().await {
            Ok(()) => Ok(world),
            Err(error) => {
                world.stop().await;
                Err(error)
            }
        }
    }

    async fn populate(&self) -> Result<()> {
        let service = &self.server.service;
        for (project, thread, title) in THREADS {
            let path = self.folder(project);
            fs::create_dir(&path)?;
            let id: ProjectId = project.parse()?;
            let path = path.to_str().context("the scratch folder's path is not valid UTF-8")?.into();
            let new = NewProject {
                id: Some(id.clone()),
                name: project.into(),
                path: Some(path),
                agents: Some(vec!["scripted".into()]),
                ..NewProject::default()
            };
            service.create_project(new).await?;
            let new = NewThread {
                id: Some(thread.parse()?),
                project_id: id,
                title: title.into(),
                runtime_mode: None,
                interaction_mode: None,
                agent: Some("scripted".into()),
                model: None,
            };
            service.create_thread(new).await?;
        }
        Ok(())
    }

    /// Makes the project's folder a repository with one commit. False if git is missing or fails.
    pub fn init_repository(&self, project: &str) -> bool {
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            // None of the user's settings, such as signing, applies.
            let needed = ["PATH", "SystemRoot"].map(|name| std::env::var_os(name).map(|value| (name, value)));
            git.env_clear().envs(needed.into_iter().flatten()).current_dir(self.folder(project));
            git.args(["-c", "user.name=Demo", "-c", "user.email=demo@example.com"]).args(arguments);
            git.output().is_ok_and(|output| output.status.success())
        };
        git(&["init"]) && git(&["commit", "--allow-empty", "--message", "Begin"])
    }

    pub fn folder(&self, project: &str) -> PathBuf {
        self.scratch.path().join(project)
    }

    /// Stops the server and its agents, and removes the scratch folder.
    pub async fn stop(self) {
        self.server.stop().await;
    }
}
