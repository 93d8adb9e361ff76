//! `hallpass doctor`

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    agent::{self, Bubblewrap},
    cli::{
        Context, Exit,
        client::{Client, text},
        data_folder,
        output::{self, Output},
    },
    model::{string_enum, text::one_line},
    service::{agent_config::AgentConfig, config::Config},
    store::{Folder, KeyFile},
};

string_enum! {
    enum Level {
        Ok = "ok",
        /// Worth knowing, and nothing that is in use is broken.
        Note = "note",
        Fault = "fault",
    }
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    detail: String,
}

#[derive(Default)]
struct Report(Vec<Finding>);

pub(super) async fn run(context: &Context) -> Result<()> {
    let mut report = Report::default();
    let folder = &context.folder;
    #[cfg(unix)]
    report.permissions(folder);
    if let Some(problem) = data_folder::write_problem(folder) {
        report.add(Level::Fault, "disk", problem);
    }
    if let Some(files) = data_folder::foreign_files(folder) {
        report.add(Level::Note, "folder", files);
    }
    if folder.database().exists() && !folder.key_path(KeyFile::Identity).exists() {
        report.add(
            Level::Fault,
            "keys",
            format!("{} has no identity.key. Put the folder back.", folder.keys().display()),
        );
    }
    let config = Config::load(folder).unwrap_or_else(|error| {
        report.add(Level::Fault, "settings", format!("{error}"));
        Config::default()
    });
    if let Some(notify) = &config.notify {
        match which::which(&notify.program) {
            Ok(program) => report.add(Level::Ok, "notify", format!("runs {}", program.display())),
            Err(_) => {
                let fix = format!("{:?} is not a program on PATH. Correct notify in hallpass.toml.", notify.program);
                report.add(Level::Fault, "notify", fix);
            }
        }
    }
    let asked = async { report.server(&context.client()?, &config.agents, folder).await };
    if let Err(error) = asked.await {
        report.add(Level::Fault, "server", format!("{error:#}"));
    }

    if context.out.json {
        Output::print_json(&json!({ "items": report.0 }))?;
    } else {
        for Finding { level, subject, detail } in &report.0 {
            output::print(&format!("{level:<6} {}: {}", one_line(subject), detail.replace('\n', "\n       ")))?;
        }
    }
    if report.0.iter().any(|finding| finding.level == Level::Fault) { Err(Exit(1).into()) } else { Ok(()) }
}

impl Report {
    fn add(&mut self, level: Level, subject: &str, detail: impl Into<String>) {
        self.0.push(Finding { level, subject: subject.into(), detail: detail.into() });
    }

    #[cfg(unix)]
    fn permissions(&mut self, folder: &Folder) {
        use std::os::unix::fs::MetadataExt;
        let before = self.0.len();
        let keys = std::fs::read_dir(folder.keys()).into_iter().flatten().flatten().map(|key| key.path());
        for path in [folder.path().into(), folder.admin_token(), folder.keys()].into_iter().chain(keys) {
            if let Some(found) = path.metadata().ok().filter(|found| found.mode() & 0o077 != 0) {
                let (mode, path) = (if found.is_dir() { 700 } else { 600 }, path.to_string_lossy());
                self.add(
                    Level::Fault,
                    "folder",
                    format!("open to other accounts. Run: chmod {mode} {}", shell_words::quote(&path)),
                );
            }
        }
        if self.0.len() == before && folder.path().exists() {
            self.add(Level::Ok, "folder", format!("{} is closed to other accounts", folder.path().display()));
        }
        if rustix::process::geteuid().is_root() {
            self.add(
                Level::Note,
                "account",
                "root's agents can read the disk itself, confined or not. Use an ordinary account.",
            );
        }
    }

    /// What keeps grants from doing what they show.
    async fn state(&mut self, api: &Client, folder: &Folder) -> Result<()> {
        if api.get("/pause").await?["paused"] == true {
            self.add(Level::Note, "pause", "calls across projects are paused. `hallpass resume` lifts that.");
        }
        let [saved, started] =
            [folder.config(), folder.server_info()].map(|path| path.metadata()?.modified()).map(Result::ok);
        if saved > started {
            self.add(Level::Note, "settings", "hallpass.toml was saved after the server started. Restart the server.");
        }
        for link in api.items("/links", &[]).await?.iter().filter(|link| link["state"] == "active") {
            let deaf = link["direction"] == "inbound" && api.info.link_url.is_none();
            let deaf = deaf.then_some("nothing listens for it. Restart the server with --link-listen.");
            if let Some(trouble) = deaf.or(link["lastError"].as_str()) {
                self.add(Level::Note, &format!("link {}", text(link, "name")), trouble);
            }
        }
        Ok(())
    }

    async fn server(&mut self, api: &Client, config: &AgentConfig, folder: &Folder) -> Result<()> {
        let (agents, mut threads) = (api.items("/agents", &[]).await?, api.items("/threads", &[]).await?);
        threads.retain(|thread| thread["archived"] == false && !thread["agent"].is_null());
        self.add(Level::Ok, "server", format!("{} answers at {}", api.info.environment_id, api.info.url));
        self.state(api, folder).await?;
        match agents.iter().flat_map(warnings).find(|warning| warning.starts_with("unconfined")) {
            Some(why) => self.add(Level::Note, "confinement", format!("{why}. Restart the server once that is fixed.")),
            None => self.add(Level::Ok, "confinement", "bubblewrap hides the data folder and other processes"),
        }

        let bubblewrap = Bubblewrap::find(config, folder.path()).ok();
        let trials =
            agents.iter().map(async |agent| match (agent["program"].as_str(), config.profile(text(agent, "name"))) {
                (Some(program), Some(profile)) => {
                    let trial = agent::trial(&profile, Path::new(program), bubblewrap.as_ref(), config, folder.path());
                    trial.await.map(|()| format!("{program} starts and opens a conversation"))
                }
                (Some(_), None) => Err("hallpass.toml has changed. Restart the server.".into()),
                (None, _) => Err(text(agent, "problem").to_owned()),
            });
        let doubts = |of: &Value| warnings(of).filter(|warning| warning.starts_with("modes")).collect::<Vec<_>>();
        for (agent, trial) in agents.iter().zip(futures_util::future::join_all(trials).await) {
            let users: Vec<&Value> = threads.iter().filter(|thread| thread["agent"] == agent["name"]).collect();
            let subject = format!("agent {}", text(agent, "name"));
            match trial {
                Ok(works) => self.add(Level::Ok, &subject, works),
                Err(why) => self.add(if users.is_empty() { Level::Note } else { Level::Fault }, &subject, why),
            }
            let doubts: std::collections::BTreeSet<_> = users.into_iter().chain([agent]).flat_map(doubts).collect();
            doubts.into_iter().for_each(|doubt| self.add(Level::Note, &subject, doubt));
        }

        for thread in threads.iter().filter(|thread| agents.iter().all(|agent| agent["name"] != thread["agent"])) {
            let fix =
                format!("its agent {} is not on offer. Choose another with `hallpass thread edit`.", thread["agent"]);
            self.add(Level::Fault, &format!("thread {}", text(thread, "id")), fix);
        }
        for project in api.items("/projects", &[]).await? {
            if threads.iter().any(|thread| thread["projectId"] == project["id"])
                && !Path::new(text(&project, "path")).is_dir()
            {
                let fix =
                    format!("its folder {} is missing. Set another with `hallpass project edit`.", project["path"]);
                self.add(Level::Fault, &format!("project {}", text(&project, "id")), fix);
            }
        }
        Ok(())
    }
}

fn warnings(of: &Value) -> impl Iterator<Item = String> {
    of["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into)
}
