//! `hallpass review --since FILE`: what can be reached now that a saved review did not show.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    kernel::grants::Terms,
    model::{EnvironmentId, Modes, Operation, RuntimeMode, ThreadId, Timestamp, text::one_line},
    review::{FindingKind, NetworkReach, Place},
};

/// What is compared of a review. It is no `Report`, since a file that an earlier release saved must still open.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Review {
    at: Timestamp,
    grants: Vec<Grant>,
    arrows: Vec<Arrow>,
    threads: Vec<Thread>,
    findings: Vec<Finding>,
    /// None in a review from before the lists, when every host could be reached.
    network: Option<NetworkReach>,
    sandbox_leaves_open: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    id: String,
    holder: Place,
    environment_id: Option<EnvironmentId>,
    #[serde(flatten)]
    terms: Terms,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arrow {
    from: Place,
    to: Place,
    runtime_mode: Option<RuntimeMode>,
    allowed_commands: usize,
    starts: bool,
    reads: bool,
    replies: bool,
    back_runtime_mode: Option<RuntimeMode>,
    back_allowed_commands: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    thread: Place,
    #[serde(flatten)]
    modes: Modes,
    attached: Vec<Place>,
    started_by_thread_id: Option<ThreadId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    kind: FindingKind,
    thread_id: Option<String>,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Comparison {
    since: Timestamp,
    pub new_reach: Vec<String>,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.new_reach.is_empty() {
            return write!(f, "No new reach since {:.0}.", self.since);
        }
        write!(f, "New reach since {:.0}", self.since)?;
        self.new_reach.iter().try_for_each(|line| write!(f, "\n  {}", one_line(line)))
    }
}

pub(super) fn read(file: &Path) -> Result<Review> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| {
        format!("{} is not a review of this version; save one with `hallpass review --json > FILE`", file.display())
    })
}

/// Longer paths are made of the steps that are compared, so a new one shows as its new step.
pub(super) fn compare(old: &Review, new: &Review) -> Comparison {
    let hosts = old.network.as_ref().zip(new.network.as_ref()).map(|(old, new)| new.gained_since(old));
    let lists = [grants(old, new), arrows(old, new), threads(old, new), hosts.unwrap_or_default(), bypasses(old, new)];
    Comparison { since: old.at, new_reach: lists.concat() }
}

/// What no single earlier grant of the same holder allowed, since grants never combine.
fn grants(old: &Review, new: &Review) -> Vec<String> {
    let mut earlier = HashMap::<_, Vec<&Terms>>::new();
    for grant in &old.grants {
        earlier.entry((&grant.holder, &grant.environment_id)).or_default().push(&grant.terms);
    }
    let mut lines = Vec::new();
    for Grant { id, holder, environment_id, terms } in &new.grants {
        let earlier = earlier.get(&(holder, environment_id)).map_or(&[][..], Vec::as_slice);
        for project in &terms.target_project_ids {
            let (place, mut gained) =
                (Place { environment_id: environment_id.clone(), ..Place::project(project) }, Vec::new());
            let mut lasts_longer = false;
            for &operation in &terms.operations {
                let has_ceiling = matches!(operation, Operation::Send | Operation::Start);
                let covering = Vec::from_iter(earlier.iter().filter(|old| {
                    old.target_project_ids.contains(project)
                        && old.operations.contains(&operation)
                        && (!has_ceiling || terms.ceiling().within(old.ceiling()))
                }));
                let end = |terms: &Terms| terms.expires_at.unwrap_or(Timestamp::MAX);
                match covering.into_iter().map(|old| end(old)).max() {
                    Some(old_end) => lasts_longer |= old_end < end(terms),
                    None if has_ceiling => {
                        gained.push(format!(
                            "{operation} up to {} and {}",
                            terms.max_runtime_mode, terms.max_interaction_mode
                        ));
                    }
                    None => gained.push(operation.to_string()),
                }
            }
            if !gained.is_empty() {
                lines.push(format!("{holder} has gained in {place}: {} ({id}).", gained.join(", ")));
            }
            if lasts_longer {
                let end = terms.expires_at.map_or("with no expiry".into(), |end| format!("until {end}"));
                lines.push(format!("{holder} reaches {place} for longer, {end} ({id})."));
            }
        }
    }
    lines
}

/// What the same grants now lead to, since threads, their modes or their projects' settings changed.
fn arrows(old: &Review, new: &Review) -> Vec<String> {
    let earlier: HashMap<_, _> = old.arrows.iter().map(|arrow| ((&arrow.from, &arrow.to), arrow)).collect();
    let (none, mut lines) = (Arrow::default(), Vec::new());
    for now @ Arrow { from, to, .. } in &new.arrows {
        let was = earlier.get(&(from, to)).copied().unwrap_or(&none);
        if let Some(mode) = now.runtime_mode.filter(|_| now.runtime_mode > was.runtime_mode) {
            lines.push(format!("{from} can start work in {to} in {mode}."));
        }
        if let Some(mode) = now.back_runtime_mode.filter(|_| now.back_runtime_mode > was.back_runtime_mode) {
            lines.push(format!("What comes back from {to} can start work in {from} in {mode}."));
        }
        let gains = [
            (now.starts && !was.starts, from, "can start threads in", to),
            (now.reads && !was.reads, from, "can read or wait on", to),
            (now.replies && !was.replies, to, "can start work with a reply in", from),
            (now.allowed_commands > was.allowed_commands, from, "can have more commands run unasked in", to),
            (now.back_allowed_commands > was.back_allowed_commands, to, "can have more commands run unasked in", from),
        ];
        lines.extend(
            gains.into_iter().filter(|gain| gain.0).map(|(_, who, what, place)| format!("{who} {what} {place}.")),
        );
    }
    lines
}

fn threads(old: &Review, new: &Review) -> Vec<String> {
    let earlier: HashMap<_, _> = old.threads.iter().map(|it| (&it.thread, it)).collect();
    let connected: HashSet<_> = new.arrows.iter().flat_map(|arrow| [&arrow.from, &arrow.to]).collect();
    let mut lines = Vec::new();
    for Thread { thread, modes, attached, started_by_thread_id: starter } in &new.threads {
        let (was, area) = (earlier.get(thread), thread.area());
        // A new thread that is like an earlier one of its project adds no step to those that the project had. Nor
        // does one that an earlier thread started within its own modes: a new right to start is reported by itself.
        let is_like = |it: &Thread| it.modes == *modes && it.thread.project_id == thread.project_id;
        let started_it = |it: &Thread| starter.is_some() && it.thread.thread_id == *starter && modes.within(it.modes);
        let is_known = match was {
            Some(was) => modes.within(was.modes),
            None => old.threads.iter().any(|it| is_like(it) || started_it(it)),
        };
        if !is_known && connected.contains(&area) {
            let Modes { runtime, interaction } = modes;
            lines.push(format!(
                "{thread}, whose project reaches or is reached by others, is now in {runtime} and {interaction}."
            ));
        }
        let gained = attached.iter().filter(|it| was.is_none_or(|was| !was.attached.contains(it)));
        lines.extend(gained.map(|read| format!("{thread} can read {read} (attached).")));
    }
    lines
}

/// What needs no grant.
fn bypasses(old: &Review, new: &Review) -> Vec<String> {
    fn key(finding: &Finding) -> (FindingKind, &str) {
        (finding.kind, finding.thread_id.as_deref().unwrap_or(&finding.reason))
    }
    let earlier: HashSet<_> = old.findings.iter().map(key).collect();
    let is_bypass = |it: &&Finding| matches!(it.kind, FindingKind::UnconfinedAgent | FindingKind::SharedBoundary);
    let found = new.findings.iter().filter(is_bypass).filter(|it| !earlier.contains(&key(it))).map(|it| &it.reason);
    found.chain(new.sandbox_leaves_open.difference(&old.sandbox_leaves_open)).cloned().collect()
}
