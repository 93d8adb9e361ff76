//! What every start of an agent has in common: managed, joined, under T3 Code or in `project shell`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    account::Account,
    acp::{Acp, Start},
    agent::OwnSandbox,
    conversations::Arrival,
    registry::BuiltIn,
    screening::{Found, Origin, Screening, Site},
};
use crate::sandbox::{
    AgentNeeds, Given, Sandbox, SharedLogin,
    paths::{read_text, real_path},
};

/// Where a confined agent finds the files that were made for this start.
const SCRATCH: &str = "/run/hallpass";

/// Follows the user's own instructions in a sandbox.
const NOTICE: &str = "# hallpass\n\n\
    You run in a sandbox that hallpass made for this project. You have the project's files, a home folder of your own and \
    /tmp. You cannot reach the user's other files, their keys and git logins, the other programs on their machine, or \
    hosts that they have not allowed. So leave pushing to the user, and reach other projects only with hallpass's tools.\n\n\
    A host that is not allowed gives status 403 from the hallpass sandbox, the TLS alert \"access denied\", or an immediate \
    reset. The user has then been asked, and can allow it with `hallpass network allow HOST --project PROJECT`.\n\n\
    When the sandbox blocks something that you need, do not work around it. Tell the user what it is, and that \
    `hallpass project edit` can allow a path, a port or a variable.\n";

/// Who starts an agent.
#[derive(Clone, Copy)]
pub(crate) enum Starter<'a> {
    /// The server or T3 Code, with the conversation that the agent will resume if that is known.
    Program(Option<&'a str>),
    /// `hallpass join`. Terminal programs save their user's choices in their settings, and Codex does not start until
    /// it has. So it gets the project's own copy of those.
    Terminal,
    /// `hallpass project shell`.
    Shell,
}

/// Gives `sandbox` the settings, login and variables of `agent`, which `command` starts.
///
/// Call it before anything that comes from the project is set on `command`: what it finds there opens ports and hosts.
pub(crate) fn equip(agent: BuiltIn, sandbox: &mut Sandbox, command: &mut Command, starter: Starter) -> Result<()> {
    let (home, variables) = sandbox.seen_outside(command);
    let account = Account { home, variables };
    let (facts, files) = (agent.facts(), agent.files(&account));

    let home = sandbox.own_home()?;
    let conversation = if let Starter::Program(conversation) = starter { conversation } else { None };
    let mut arrival = Arrival { account: &account, home: &home, command, conversation, first: None };
    agent.fill_home(&files, &mut arrival).context("the project's earlier conversations cannot be copied")?;
    let login = SharedLogin {
        users: files.login.outside.clone(),
        in_home: arrival.in_home(&files.login).into(),
        refreshed_fields: facts.refreshed_fields.iter().map(ToString::to_string).collect(),
    };

    let is_terminal = matches!(starter, Starter::Terminal);
    let (copied, shown): (Vec<_>, Vec<_>) = files.shown().partition(|it| is_terminal && files.config.contains(it));
    let mut needs = AgentNeeds {
        variables: facts.variables.iter().map(ToString::to_string).chain(files.variables.clone()).collect(),
        servers: agent.servers(&account, sandbox.host()),
        shown: shown.into_iter().map(|it| (it.outside.clone(), it.inside.clone())).collect(),
        copied: copied.into_iter().map(|it| (it.outside.clone(), arrival.in_home(it).into())).collect(),
        login: Some(login),
        first: arrival.first,
        makes_user_namespace: facts.own_sandbox != OwnSandbox::None,
        ..AgentNeeds::default()
    };
    drop(home);
    // The user may have given the whole of such a file.
    for (file, text) in files.excerpts.into_iter().filter(|(file, _)| !sandbox.holds(file)) {
        needs.watched.push(file.clone());
        needs.give(file, Given::File(text));
    }
    if !matches!(starter, Starter::Shell) {
        let users = sandbox.resolve_optional(&files.instructions.outside).and_then(|file| read_text(&file));
        needs.give(files.instructions.inside, Given::File(format!("{}\n\n{NOTICE}", users.unwrap_or_default())));
        needs.watched.push(files.instructions.outside);
    }
    command.envs(files.moved);
    sandbox.agent = needs;
    Ok(())
}

impl BuiltIn {
    /// Sorts its settings for a thread below `auto` or in `plan`. It reads files, so it must not run in the writer.
    pub fn screen(self, site: &Site) -> Screening {
        let (facts, mut screening) = (self.facts(), Screening::of(site, self.sources(site)));
        let named = self.files(&site.account).variables;
        screening.add_variables(&site.account, facts.variables, facts.inert_variables, &named);
        screening
    }
}

/// A managed agent's start. Keep it until the agent has exited.
pub(crate) struct Managed {
    pub acp: Acp,
    agent: BuiltIn,
    site: Site,
    screening: Screening,
    _scratch: TempDir,
}

impl Managed {
    /// Whether the agent's settings are still those that it was started with.
    pub fn is_current(&self) -> bool {
        self.agent.screen(&self.site) == self.screening
    }
}

/// Completes `command`, which starts `agent` for a managed thread, and the sandbox that [`equip`] has prepared for it.
/// `seen` is the site's folder as the agent sees it.
pub(crate) fn manage(
    agent: BuiltIn,
    site: Site,
    seen: &Path,
    restricts: bool,
    command: &mut Command,
    sandbox: Option<&mut Sandbox>,
) -> Result<Managed> {
    let screening = agent.screen(&site);
    ensure!(screening.unreadable.is_empty(), "{}; correct that", screening.unreadable.join(", and "));
    for name in screening.variables.iter().filter(|_| restricts) {
        command.env_remove(name);
    }
    let folder = tempfile::Builder::new().prefix("hallpass-agent-").tempdir()?;
    let (scratch, files) = (real_path(folder.path()), agent.files(&site.account));
    let scratch_seen = if site.is_confined { Path::new(SCRATCH) } else { &scratch };
    let start =
        Start { site: &site, seen, files: &files, screening: &screening, restricts, scratch: &scratch, scratch_seen };
    let mut acp = agent.manage(&start, command)?;
    if let Some(sandbox) = sandbox {
        if restricts {
            replace_users_settings(&screening, sandbox);
        }
        acp.given.drain(..).for_each(|(path, given)| sandbox.agent.give(path, given));
        sandbox.agent.give(PathBuf::from(SCRATCH), Given::Folder(scratch));
    }
    Ok(Managed { acp, agent, site, screening, _scratch: folder })
}

/// A place that the user has not filled is covered too, since the project's other agents can write its home.
fn replace_users_settings(screening: &Screening, sandbox: &mut Sandbox) {
    for source in screening.sources.iter().filter(|source| source.origin == Origin::User) {
        let inside = source.place.inside.clone();
        match &source.found {
            Found::Table { format, passed, .. } => sandbox.agent.give(inside, Given::File(format.write(passed))),
            Found::Folder { passed, .. } if passed.is_empty() => sandbox.agent.give(inside, Given::EmptyFolder),
            Found::Folder { refused, .. } => sandbox.hidden.extend(refused.iter().map(|entry| real_path(entry))),
        }
    }
}
