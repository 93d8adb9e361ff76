//! Findings about the agents themselves: grants bind only one that cannot take the user's place, and ceilings only one
//! whose modes hold.

use std::collections::HashSet;

use super::{
    finding_kind::{Finding, FindingKind, Severity},
    graph::{Flow, Ground, Node},
    world::World,
};
use crate::{
    model::{Host, text},
    service::{
        ReadTx, Result,
        context::projects,
        hosts::agent_trust::{self, Confinement},
    },
};

/// The threads that can send or be sent a message under a grant.
fn messaging(World { graph, .. }: &World) -> HashSet<Node> {
    let sends = graph.edges().iter().filter(|it| it.flow == Flow::Send && matches!(it.ground, Ground::Grant(_)));
    let ends: HashSet<_> = sends.flat_map(|edge| [edge.from, edge.to]).collect();
    ends.iter().flat_map(|end| graph.members(end)).copied().collect()
}

pub(super) fn findings(tx: ReadTx, world: &World) -> Result<Vec<Finding>> {
    let (messaging, mut found) = (messaging(world), Vec::new());
    for (node, thread) in world.threads.iter().enumerate().filter(|(_, thread)| !thread.archived) {
        let (id, place, standing) = (&thread.id, world.graph.place(node), agent_trust::of(tx, thread)?);
        let finding = |kind: FindingKind, reason, fix| kind.finding(Some(id), reason, Some(fix));
        // The one about confinement comes first, and the one about modes last. Either may name a file.
        let why = |warning: Option<&String>| text::one_line(warning.map_or("", String::as_str)).into_owned();
        let unconfined = standing.confinement == Confinement::Unconfined;

        if unconfined && thread.host != Host::External {
            let reason = format!(
                "The agent of {place} is you: it can read the admin token, and so grant itself anything. It is {}.",
                why(standing.warnings.first())
            );
            let by_project = tx.context.config.agents.confine && !projects::find(tx, &thread.project)?.sandbox.confine;
            let fix = if by_project {
                format!("hallpass project edit {} --confine", thread.project)
            } else {
                "hallpass doctor".into()
            };
            found.push(finding(FindingKind::UnconfinedAgent, reason, fix));
        } else if unconfined && thread.credential.is_some() {
            let reason = format!(
                "hallpass did not confine the agent of {place}. Unless something else hides the data folder from it, it \
                 is you: it can read the admin token, and so grant itself anything."
            );
            let finding = finding(FindingKind::UnconfinedAgent, reason, format!("hallpass join {id} AGENT"));
            // It may be in a container or on another machine, which cannot be seen from here.
            found.push(Finding { severity: Severity::Medium, ..finding });
        }

        if standing.modes_verified || !messaging.contains(&node) {
            continue;
        }
        let (runtime, interaction) = (thread.modes.runtime, thread.modes.interaction);
        let fix = match thread.host {
            Host::T3(_) => format!("hallpass thread show {id}"),
            Host::External | Host::Managed(_) => format!("hallpass thread edit {id} --agent AGENT"),
        };
        found.push(if thread.host != Host::External {
            let reason = format!(
                "{place} can send or be sent messages under a grant, and may not keep to {runtime} and {interaction} ({}).",
                why(standing.warnings.last())
            );
            finding(FindingKind::UnverifiedModes, reason, fix)
        } else {
            let reason = format!(
                "{place} can send or be sent messages under a grant, and is external: that it keeps to {runtime} and \
                 {interaction} is only declared."
            );
            finding(FindingKind::DeclaredModes, reason, fix)
        });
    }
    Ok(found)
}
