//! `hallpass doctor`

use std::{path::Path, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    agents::Way,
    cli::{
        Context, Exit,
        client::Client,
        confined::Projects,
        data_folder, network,
        output::{self, Output},
        t3::status as t3_status,
    },
    kernel::{
        admin::pause::PauseState,
        context::config::Config,
        grants::GrantState,
        links::view::LinkView,
        store::{Folder, KeyFile},
    },
    managed,
    model::{Direction, Project, ProjectId, string_enum, text::one_line},
    sandbox::{Access, Folders, Host, Trials, git::leftovers::Leftovers},
    service::{
        admin::threads::ThreadView,
        hosts::{
            agent_status::StateName,
            agent_trust::{AgentTrust, AgentView, Confinement},
        },
    },
    t3::T3State,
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
    if let Some(notify) = config.notify.as_ref().filter(|notify| which::which(&notify.program).is_err()) {
        let fix = format!("{:?} is not a program on PATH. Correct notify in hallpass.toml.", notify.program);
        report.add(Level::Fault, "notify", fix);
    }
    // It is drawn on standard error, and only if that is a terminal.
    let progress = ProgressBar::new_spinner();
    progress.enable_steady_tick(Duration::from_millis(100));
    if let Err(error) = report.server(context, &config, &progress).await {
        report.add(Level::Fault, "server", format!("{error:#}"));
    }
    progress.finish_and_clear();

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
                "root's agents can read the secrets in /etc, confined or not. Use an ordinary account.",
            );
        }
    }

    /// Tries the sandbox of each project that has one.
    fn sandboxes(&mut self, projects: &Projects, progress: &ProgressBar) {
        let has_folder = |project: &&Project| project.path.as_ref().is_some_and(|path| Path::new(path).is_dir());
        let with_folder = Vec::from_iter(projects.all.iter().filter(has_folder));
        let mut trials = Trials::default();
        for (done, project) in with_folder.iter().enumerate() {
            progress.set_message(format!("Checking the sandbox of project {} of {}", done + 1, with_folder.len()));
            let (id, subject) = (project.id.as_str(), format!("project {}", project.id));
            match projects.sandbox(id).and_then(|sandbox| Ok(sandbox.map(|it| trials.check(&it)).transpose()?)) {
                Ok(Some(differences)) => {
                    differences.iter().for_each(|it| self.add(Level::Note, &subject, format!("{}.", one_line(it))))
                }
                Ok(None) => self.add(Level::Note, &subject, "is not confined, so its agents can do all that you can."),
                Err(why) => self.add(Level::Fault, &subject, format!("its agents cannot start: {why}.")),
            }
        }
    }

    /// Clears up after earlier releases, in this folder and wherever a project is or was.
    async fn leftovers(&mut self, api: &Client, projects: &Projects) -> Result<()> {
        #[derive(Deserialize)]
        struct Entry {
            detail: Detail,
        }
        #[derive(Deserialize)]
        struct Detail {
            path: Option<String>,
        }
        let history: Vec<Entry> = api.list_where("/audit", &[("kind", "project")]).await?;
        let earlier = history.iter().filter_map(|entry| entry.detail.path.as_deref());
        let now = projects.all.iter().flat_map(|it| it.path.iter().chain(&it.sandbox.write_paths)).map(String::as_str);
        let mut found = Leftovers::default();
        for folder in earlier.chain(now).chain(["."]).collect::<std::collections::BTreeSet<_>>() {
            found.clear(Path::new(folder));
        }
        let shown = |file: &Path| one_line(&file.to_string_lossy()).into_owned();
        for file in &found.removed {
            self.add(Level::Note, "git", format!("removed {}, which an earlier hallpass left.", shown(file)));
        }
        for file in &found.stuck {
            self.add(
                Level::Fault,
                "git",
                format!("an earlier hallpass left {}, which breaks git. Remove it.", shown(file)),
            );
        }
        for file in &found.set_aside {
            let next = "It may hold your own change or an agent's. Read it, put back what is yours, and remove it.";
            self.add(Level::Note, "git", format!("an earlier hallpass set aside {}. {next}", shown(file)));
        }
        Ok(())
    }

    /// What keeps grants from doing what they show.
    async fn state(&mut self, api: &Client, folder: &Folder) -> Result<()> {
        if api.get_as::<PauseState>("/pause").await?.paused {
            self.add(Level::Note, "pause", "calls across projects are paused. `hallpass resume` lifts that.");
        }
        let [saved, started] =
            [folder.config(), folder.server_info()].map(|path| path.metadata()?.modified()).map(Result::ok);
        if saved > started {
            self.add(Level::Note, "settings", "hallpass.toml was saved after the server started. Restart the server.");
        }
        let t3 = t3_status::fetch(api).await?;
        if t3.state != T3State::Disconnected {
            self.add(if t3.problem.is_some() { Level::Fault } else { Level::Ok }, "t3", t3_status::headline(&t3));
            t3_status::warnings(&t3).into_iter().for_each(|warning| self.add(Level::Note, "t3", warning));
        }
        for link in api.list::<LinkView>("/links").await?.iter().filter(|link| link.state == GrantState::Active) {
            let deaf = link.direction == Direction::Inbound && api.info.link_url.is_none();
            let deaf = deaf.then_some("nothing listens for it. Restart the server with --link-listen.");
            if let Some(trouble) = deaf.or(link.last_error.as_deref()) {
                self.add(Level::Note, &format!("link {}", link.name), trouble);
            }
        }
        Ok(())
    }

    async fn server(&mut self, context: &Context, settings: &Config, progress: &ProgressBar) -> Result<()> {
        progress.set_message("Asking the server");
        let (api, folder, config) = (&context.client()?, &context.folder, &settings.agents);
        let agents: Vec<AgentView> = api.list("/agents").await?;
        let mut threads: Vec<ThreadView> = api.list("/threads").await?;
        threads.retain(|thread| !thread.archived && thread.agent.is_some());
        self.add(Level::Ok, "server", format!("{} answers at {}", api.info.environment_id, api.info.url));
        self.state(api, folder).await?;
        for ThreadView { id, agent_status: status, .. } in &threads {
            let level = match status.agent_state {
                StateName::Blocked => Level::Fault,
                StateName::Stalled => Level::Note,
                _ => continue,
            };
            let [cause, next_step] =
                [&status.agent_cause, &status.next_step].map(|it| it.as_deref().unwrap_or_default());
            let state = status.agent_state;
            self.add(level, &format!("thread {id}"), format!("its agent is {state}. {cause}\n{next_step}"));
        }
        progress.set_message("Reading the projects' folders");
        let projects = Projects::of_server(context, api).await?;
        self.leftovers(api, &projects).await?;
        for offer in network::offers(context, api, |_| true).await? {
            self.add(Level::Note, "network", format!("{}\nTo allow them: {}", offer.summary(), offer.command()));
        }
        if let Some(notify) = settings.notify.as_ref().filter(|notify| which::which(&notify.program).is_ok()) {
            match projects.host.trusted_command(&notify.program, &notify.arguments) {
                Ok(command) => self.add(Level::Ok, "notify", format!("runs {}", command.get_program().display())),
                Err(why) => self.add(Level::Fault, "notify", format!("is not run: {why}.")),
            }
        }

        progress.set_message("Trying the sandbox");
        let scratch = Scratch::new(folder, &projects.all)?;
        let sandbox = || scratch.host.sandbox(&scratch.project, Access::Write);
        let mut confines = config.confine;
        match confines.then(|| sandbox()?.check()) {
            None => self.add(
                Level::Note,
                "confinement",
                "hallpass.toml has confine = false, so agents can do all that you can.",
            ),
            Some(Ok(_)) => {
                self.add(Level::Ok, "confinement", "the sandbox passes its test");
                self.sandboxes(&projects, progress);
            }
            Some(Err(why)) => {
                confines = false;
                let is_wanted = projects.all.is_empty() || projects.all.iter().any(|it| it.sandbox.confine);
                self.add(if is_wanted { Level::Fault } else { Level::Note }, "confinement", format!("{why}."));
            }
        }
        // With no sandbox, an agent is tried only where the user has chosen to run it unconfined.
        let unconfined: Vec<_> = threads.iter().filter(|it| it.trust.confinement == Confinement::Unconfined).collect();
        let runs = |thread: &ThreadView, agent: &AgentView| thread.agent.as_ref() == Some(&agent.name);
        let may_start =
            |agent: &AgentView| confines || !config.confine || unconfined.iter().any(|thread| runs(thread, agent));
        progress.set_message("Starting each agent");
        let trials = agents.iter().map(async |agent| match (&agent.program, config.profile(&agent.name)) {
            (Some(_), _) if !may_start(agent) => Err("cannot be started without a sandbox.".into()),
            (Some(program), Some(profile)) => {
                let sandbox = confines.then(sandbox).transpose().map_err(|error| error.to_string())?;
                let trial = managed::trial(&profile, Path::new(program), scratch.folder.path(), sandbox, config);
                trial.await.map(|()| format!("{program} starts and opens a conversation"))
            }
            (Some(_), None) => Err("hallpass.toml has changed. Restart the server.".into()),
            (None, _) => Err(agent.problem.clone().unwrap_or_default()),
        });
        let doubts = |of: &AgentTrust| {
            let left_out = of.left_out.iter().map(|it| format!("below auto and in plan it does not get {it}."));
            Vec::from_iter(of.warnings.iter().filter(|it| it.starts_with("modes")).cloned().chain(left_out))
        };
        for (agent, trial) in agents.iter().zip(futures_util::future::join_all(trials).await) {
            let users: Vec<&ThreadView> = threads.iter().filter(|thread| runs(thread, agent)).collect();
            let subject = format!("agent {}", agent.name);
            let level = if users.is_empty() { Level::Note } else { Level::Fault };
            let obstacles =
                Vec::from_iter(agent.obstacles.iter().filter(|it| it.way != Way::Confined || config.confine));
            match trial {
                Ok(works) if obstacles.is_empty() => self.add(Level::Ok, &subject, works),
                Ok(_) => {}
                Err(why) => self.add(level, &subject, why),
            }
            for obstacle in obstacles {
                // Managed threads are not held up by the others, or the user may have given what was missing.
                self.add(
                    if obstacle.way == Way::Any { level } else { Level::Note },
                    &subject,
                    one_line(&obstacle.text),
                );
            }
            let doubts: std::collections::BTreeSet<_> =
                users.into_iter().map(|it| &it.trust).chain([&agent.trust]).flat_map(doubts).collect();
            doubts.into_iter().for_each(|doubt| self.add(Level::Note, &subject, doubt));
        }

        for thread in threads.iter().filter(|thread| agents.iter().all(|agent| !runs(thread, agent))) {
            let fix = format!(
                "its agent {} is not on offer. Choose another with `hallpass thread edit`.",
                json!(thread.agent)
            );
            self.add(Level::Fault, &format!("thread {}", thread.id), fix);
        }
        for project in &projects.all {
            if threads.iter().any(|thread| thread.project_id == project.id)
                && !project.path.as_ref().is_some_and(|path| Path::new(path).is_dir())
            {
                let fix =
                    format!("its folder {} is missing. Set another with `hallpass project edit`.", json!(project.path));
                self.add(Level::Fault, &format!("project {}", project.id), fix);
            }
        }
        Ok(())
    }
}

/// An empty project that the server does not know, in which the sandbox and each agent are tried.
struct Scratch {
    folder: tempfile::TempDir,
    project: Project,
    host: Host,
    own_folders: std::path::PathBuf,
}

impl Scratch {
    fn new(data: &Folder, others: &[Project]) -> Result<Self> {
        let (folder, id) = (tempfile::tempdir()?, ProjectId::generate());
        let project = json!({"id": id, "name": id, "path": folder.path(), "createdAt": crate::model::Timestamp::now()});
        let project: Project = serde_json::from_value(project)?;
        let host = Host::new(data.path(), &[others, std::slice::from_ref(&project)].concat(), "")?;
        Ok(Self { folder, project, host, own_folders: Folders::new(data.path()).project(&id) })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.own_folders);
    }
}
