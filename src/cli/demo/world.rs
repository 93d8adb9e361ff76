//! The demo's world: a server on a scratch folder, with three projects and a scripted agent in each.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::{from_value, json};
use tempfile::TempDir;

use crate::{
    cli::serve::{self, Options, Running},
    store::Folder,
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
            service.create_project(from_value(json!({"id": project, "name": project, "path": path}))?).await?;
            let thread = json!({"id": thread, "projectId": project, "title": title, "agent": "scripted"});
            service.create_thread(from_value(thread)?).await?;
        }
        Ok(())
    }

    pub fn folder(&self, project: &str) -> PathBuf {
        self.scratch.path().join(project)
    }

    /// Stops the server and its agents, and removes the scratch folder.
    pub async fn stop(self) {
        self.server.stop().await;
    }
}
