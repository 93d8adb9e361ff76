//! Works out the command for an agent that T3 Code wants: its project, its sandbox and its tools.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    agents::{self, Starter, TOKEN_VARIABLE, t3::Tools},
    cli::{client::Client, confined::Projects, context::Context, t3::status::WITHOUT_SERVER},
    model::{Project, ProjectId, ThreadId, Timestamp},
    sandbox::{Access, Folders, Given, Host, Sandbox, THREAD_VARIABLE},
    service::admin::threads::ThreadView,
    t3::{AgentStart, Attachments, Setup, StartedAgent, transcripts::Transcripts},
};

/// Carries T3's token from the wrapper that had it in an argument to the one that replaces it.
pub(super) const TAKEN_TOKEN: &str = "HALLPASS_T3_TOKEN";
/// In protocol 2, names the thread of a process that serves one.
const T3_THREAD_VARIABLE: &str = "T3CODE_THREAD_ID";
/// Stands for a project when T3 starts an agent outside any, as it does to ask about the login.
const NO_PROJECT: &str = "t3:no-project";

/// A thread whose T3 token the server has taken.
pub(super) struct Registered {
    pub id: ThreadId,
    pub t3_id: String,
    pub place: Place,
    pub tools: Tools,
}

/// Where a process runs.
#[derive(Clone, PartialEq)]
pub(super) struct Place {
    pub project: ProjectId,
    pub confined: bool,
}

/// A session's process, ready to start. An unconfined one uses the user's own transcripts and attachments.
pub(super) struct Prepared {
    pub command: Command,
    pub place: Place,
    pub transcripts: Option<Transcripts>,
    pub attachments: Option<Attachments>,
}

impl Prepared {
    pub fn is_in_project(&self) -> bool {
        self.place.project.as_str() != NO_PROJECT
    }
}

pub(super) struct Launcher<'a> {
    context: &'a Context,
    pub setup: &'a Setup,
    arguments: Vec<String>,
}

impl<'a> Launcher<'a> {
    pub fn new(context: &'a Context, setup: &'a Setup, arguments: Vec<String>) -> Self {
        Self { context, setup, arguments }
    }

    /// The server may have restarted since the last call.
    pub fn api(&self) -> Result<Client> {
        self.context.client().context(WITHOUT_SERVER)
    }

    /// Gives the server T3's token, in exchange for the thread's own.
    pub async fn register(api: &Client, token: &SecretString, marker: Option<String>) -> Result<Registered> {
        let start = AgentStart { t3_token: token.expose_secret().into(), marker };
        let started: StartedAgent = api.post_as("/t3/agents", &start).await?;
        let tools = Tools {
            url: format!("{}/mcp", api.info.url),
            gate_url: format!("{}/t3/mcp", api.info.url),
            token: started.token.into(),
        };
        let place = Place { project: started.project_id, confined: started.confined };
        Ok(Registered { id: started.thread_id, t3_id: started.t3_thread_id, place, tools })
    }

    /// Whether the agent's arguments or variables hold `secret`.
    pub fn would_pass(&self, secret: &str) -> bool {
        let passed = env::vars_os().filter(|(name, _)| !self.token_variables().any(|taken| name == taken));
        let mut values = passed.filter_map(|(_, value)| value.into_string().ok()).chain(self.arguments.clone());
        values.any(|value| value.contains(secret))
    }

    fn token_variables(&self) -> impl Iterator<Item = &'static str> {
        self.setup.agent.token_variable().into_iter().chain([TAKEN_TOKEN])
    }

    pub async fn helper(&self, output_files: Vec<PathBuf>) -> Result<Command> {
        let (projects, place, folder) = self.locate(&self.api()?, None, Path::new(".")).await?;
        let mut command = self.command(&folder);
        if !place.confined {
            return Ok(command);
        }
        let mut sandbox = self.sandbox(&projects, &place.project, &mut command)?;
        sandbox.write.extend(output_files);
        Ok(sandbox.confine(&command)?)
    }

    /// Without a `thread`, the process has no tools until it is handed one.
    pub async fn session(&self, folder: &Path, thread: Option<&Registered>) -> Result<Prepared> {
        let api = self.api()?;
        let known = match thread {
            Some(thread) => Some((thread.id.clone(), thread.place.project.clone())),
            None => announced_thread(&api).await,
        };
        let (thread_id, project) = known.unzip();
        let (projects, mut place, folder) = self.locate(&api, project, folder).await?;
        let tools = thread.map(|thread| &thread.tools);
        let mut command = self.command(&folder);
        command.args(self.setup.agent.session_arguments(tools));
        command.envs(tools.map(|tools| (TOKEN_VARIABLE, tools.token.expose_secret())));
        command.envs(thread_id.as_ref().map(|id| (THREAD_VARIABLE, id.as_str())));
        if let Some(thread) = thread {
            place = thread.place.clone();
        }
        if !place.confined {
            return Ok(Prepared { command, place, transcripts: None, attachments: None });
        }

        let mut sandbox = self.sandbox(&projects, &place.project, &mut command)?;
        ensure!(
            sandbox.holds(&folder),
            "{0} is outside its project's sandbox; allow it with `hallpass project edit {1} --write-path {0}`",
            folder.display(),
            place.project
        );
        let attachments = Attachments::new(self.setup)?;
        let (originals, copies) = attachments.substitute();
        sandbox.agent.give(originals, Given::Folder(copies));
        // T3 drops what a process writes to standard error, so a thread's sandbox is tried first.
        if thread_id.is_some() {
            sandbox.check()?;
        }
        let home = Folders::new(self.context.folder.path()).home(&place.project);
        let transcripts = Transcripts::new(self.setup, home, [folder, sandbox.folder().into()]);
        let command = sandbox.confine(&command)?;
        Ok(Prepared { command, place, transcripts: Some(transcripts), attachments: Some(attachments) })
    }

    /// The projects, the one that is given or that holds `folder`, and the folder to start in.
    async fn locate(
        &self,
        api: &Client,
        project: Option<ProjectId>,
        folder: &Path,
    ) -> Result<(Projects, Place, PathBuf)> {
        let mut projects = Projects::load(self.context, api).await?;
        let mut folder = dunce::canonicalize(folder).with_context(|| format!("cannot use {}", folder.display()))?;
        let project = match project.or_else(|| project_at(&projects, &folder)) {
            Some(project) => project,
            None => {
                folder = dirs::cache_dir().context("there is no home folder")?.join("hallpass/empty");
                std::fs::create_dir_all(&folder)?;
                let project = Project {
                    id: NO_PROJECT.parse()?,
                    name: NO_PROJECT.into(),
                    path: Some(folder.to_str().context("the cache folder's path is not valid UTF-8")?.into()),
                    sandbox: Default::default(),
                    agents: Vec::new(),
                    models: Vec::new(),
                    setup: None,
                    created_at: Timestamp::now(),
                };
                projects.all.push(project.clone());
                projects.host = Host::new(self.context.folder.path(), &projects.all, &api.info.url)?;
                project.id
            }
        };
        let confined = projects.is_confined(project.as_str())?;
        Ok((projects, Place { project, confined }, folder))
    }

    fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.setup.program);
        command.args(&self.arguments).current_dir(folder);
        for name in self.token_variables() {
            command.env_remove(name);
        }
        command
    }

    fn sandbox<'p>(&self, projects: &'p Projects, project: &ProjectId, command: &mut Command) -> Result<Sandbox<'p>> {
        let mut sandbox = projects.host.sandbox(projects.get(project.as_str())?, Access::Write)?;
        sandbox.hidden.push(self.setup.state.clone());
        sandbox.variables.extend(self.setup.variables()?.into_iter().chain([T3_THREAD_VARIABLE.into()]));
        agents::equip(self.setup.built_in, &mut sandbox, command, Starter::Program(None))?;
        Ok(sandbox)
    }
}

/// The thread that T3 says a process is for, and its project. Only the token, which comes later, proves that.
async fn announced_thread(api: &Client) -> Option<(ThreadId, ProjectId)> {
    let id: ThreadId = env::var(T3_THREAD_VARIABLE).ok()?.parse().ok()?;
    let thread: ThreadView = api.get_as(&format!("/threads/{id}")).await.ok()?;
    (thread.host == "t3").then_some((id, thread.project_id))
}

/// The project whose sandbox holds `folder`. Of projects that nest, the innermost.
fn project_at(projects: &Projects, folder: &Path) -> Option<ProjectId> {
    let holds = |project: &&Project| projects.host.sandbox(project, Access::Write).is_ok_and(|it| it.holds(folder));
    let depth = |project: &&Project| project.path.as_ref().filter(|path| folder.starts_with(path)).map(String::len);
    projects.all.iter().filter(holds).max_by_key(depth).map(|project| project.id.clone())
}
