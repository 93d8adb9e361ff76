//! Finds the settings with which an agent acts unasked, and which hallpass cannot switch off.
//!
//! A thread whose agent has any counts as broad, so that no ceiling trusts its modes. Its agent's requests are still
//! answered from the modes that the user chose.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    kernel::{
        ReadTx, Result, Server, Service,
        admin::lifecycle,
        audit::{By, Fact},
        context::{
            Context,
            agent_config::{BuiltIn, Profile},
            projects, threads,
        },
        mailbox::runs,
    },
    model::{InteractionMode, Modes, Project, Run, RunStatus, RuntimeMode, Thread, ThreadId},
    sandbox::{Folders, Host, paths},
};

const GEMINI_SYSTEM_POLICIES: [&str; 2] =
    ["/etc/gemini-cli/policies", "/Library/Application Support/GeminiCli/policies"];

/// Where Codex keeps the user's settings and rules.
pub(crate) fn codex_home(profile: &Profile) -> Option<PathBuf> {
    let moved = profile.env.get("CODEX_HOME").map(Into::into).or_else(|| env::var_os("CODEX_HOME"));
    moved.map(Into::into).or_else(|| Some(dirs::home_dir()?.join(".codex")))
}

/// What lets the agent act unasked in `project`. It reads files, so it must not run in the writer.
pub(crate) fn find(context: &Context, profile: &Profile, project: Option<&Project>) -> Option<String> {
    let is_confined = project.map_or(context.config.agents.confine, |project| context.config.agents.confines(project));
    let own_home = project.filter(|_| is_confined).map(|it| Folders::new(context.folder.path()).home(&it.id));
    let folder = project.and_then(|project| project.path.as_deref()).map(Path::new);
    match profile.built_in? {
        BuiltIn::Codex => {
            // A sandbox leaves the user's own rules out.
            let users = codex_home(profile);
            let in_project = folder.into_iter().flat_map(Path::ancestors).map(|above| above.join(".codex"));
            let all = in_project.chain(own_home.map(|home| home.join(".codex"))).chain(users.clone());
            let homes = all.filter(|home| !is_confined || Some(home) != users.as_ref());
            // Rules are programs, and one that names no decision allows: so any rule at all counts.
            let is_rules = |file: &PathBuf| {
                file.extension().is_some_and(|end| end == "rules") && file.metadata().is_ok_and(|file| file.len() > 0)
            };
            let rules = homes.flat_map(|home| paths::entries(&home.join("rules"))).find(is_rules)?;
            Some(format!(
                "Codex runs what {} allows without asking, even in plan; move that file away",
                rules.display()
            ))
        }
        BuiltIn::Gemini => {
            if let Some(policy) = GEMINI_SYSTEM_POLICIES.iter().flat_map(|it| paths::entries(it.as_ref())).next() {
                return Some(format!("Gemini CLI follows {} in place of hallpass's policy", policy.display()));
            }
            let above = folder.map(Into::into).into_iter().chain(dirs::home_dir()).chain(own_home);
            let settings = above.map(|it| it.join(".gemini/settings.json")).find(|file| names_commands(file))?;
            Some(format!("Gemini CLI runs the hooks and tool commands in {} without asking", settings.display()))
        }
        BuiltIn::Claude | BuiltIn::Opencode => None,
    }
}

/// As [`find`], in the thread's workspace if it has one, whose files may differ from the project's.
pub(super) fn find_in_workspace(
    context: &Context,
    profile: &Profile,
    project: &Project,
    thread: &Thread,
) -> Option<String> {
    thread.branch()?;
    let host = Host::new(context.folder.path(), std::slice::from_ref(project), "").ok()?;
    let path = host.workspace(&project.id, &thread.id)?.working_folder(false).to_str().map(Into::into);
    find(context, profile, Some(&Project { path, ..project.clone() }))
}

fn names_commands(settings: &Path) -> bool {
    let Some(text) = paths::read_text(settings) else { return false };
    match serde_json::from_str::<Value>(&text) {
        Ok(settings) => {
            settings["hooks"].as_object().is_some_and(|hooks| !hooks.is_empty())
                || settings["tools"].get("discoveryCommand").is_some()
        }
        // It has comments, or is broken. An escape could spell either key.
        Err(_) => ["hooks", "discoveryCommand", "\\u"].iter().any(|sign| text.contains(sign)),
    }
}

/// Whether these modes ask about, or refuse, anything.
pub(crate) fn restricts(modes: Modes) -> bool {
    modes.runtime < RuntimeMode::Auto || modes.interaction == InteractionMode::Plan
}

/// The modes that ceilings should see, if the thread is managed and has others now.
fn due_modes(tx: ReadTx, thread: &Thread) -> Result<Option<Modes>> {
    let Some(profile) = thread.host.agent().and_then(|name| tx.context.config.agents.profile(name)) else {
        return Ok(None);
    };
    let (chosen, project) = (thread.modes.own(), projects::find(tx, &thread.project)?);
    let found = || {
        find(tx.context, &profile, Some(&project)).or_else(|| find_in_workspace(tx.context, &profile, &project, thread))
    };
    let is_broad = restricts(chosen) && found().is_some();
    Ok(Some(if is_broad { Modes::BROADEST } else { chosen }).filter(|modes| *modes != thread.modes.as_target()))
}

impl Service {
    /// Makes a managed thread count as broad, or no longer, as its agent's settings are now. A run that is about to
    /// start under a narrower ceiling goes back to the queue, where it is held.
    pub async fn follow_own_rules(self: &Arc<Self>, server: Server, id: &ThreadId) -> Result<()> {
        let (modes, seen) = self.read(|tx| {
            let thread = threads::find(tx, id)?;
            Ok((due_modes(tx, &thread)?, (thread.modes.own(), thread.host)))
        })?;
        let (Some(modes), id) = (modes, id.clone()) else { return Ok(()) };
        self.write(move |tx| {
            tx.with_thread(server, &id, |tx, thread| {
                // Whoever changed the thread meanwhile looks again.
                if seen != (thread.modes.own(), thread.host.clone()) {
                    return Ok(());
                }
                thread.observe_modes(modes);

                lifecycle::record(tx, &By::Server, Fact::ModesReported, thread)?;
                let is_too_narrow = |run: &Run| run.ceiling.is_some_and(|ceiling| !modes.within(ceiling));
                let starting = runs::active(tx.read(), thread)?.filter(|run| run.status() == RunStatus::Starting);
                starting.filter(is_too_narrow).map_or(Ok(()), |_| runs::put_back(tx, thread))
            })
        })
        .await
    }
}
