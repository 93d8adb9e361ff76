//! Findings about the agents themselves: grants bind only one that cannot take the user's place, and ceilings only one
//! whose modes hold.

use std::collections::HashSet;

use super::{
    finding_kind::{Finding, FindingKind, Severity},
    fixes,
    graph::{Flow, Ground, Node},
    world::World,
};
use crate::{
    kernel::{ReadTx, Result, context::projects},
    model::{Host, text},
    service::hosts::{
        agent_trust::{self, Confinement},
        own_rules::Screenings,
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
    let screenings = &mut Screenings::default();
    for (node, thread) in world.threads.iter().enumerate().filter(|(_, thread)| !thread.archived) {
        let (id, place, standing) = (&thread.id, world.graph.place(node), agent_trust::among(tx, thread, screenings)?);
        let mode = Some(thread.modes.as_target().runtime);
        let finding = |kind: FindingKind, reason, fix| Finding { mode, ..kind.finding(Some(id), reason, fix) };
        // The one about confinement comes first, and the one about modes last. Either may name a file.
        let why = |warning: Option<&String>| text::one_line(warning.map_or("", String::as_str)).into_owned();
        let unconfined = standing.confinement == Confinement::Unconfined;

        if unconfined && thread.host != Host::External {
            let mut reason = format!(
                "The agent of {place} is you: it can read the admin token, and so grant itself anything. It is {}.",
                why(standing.warnings.first())
            );
            let by_project = tx.context.config.agents.confine && !projects::find(tx, &thread.project)?.sandbox.confine;
            if !tx.context.config.agents.confine {
                reason += " Take that line out, and restart the server.";
            }
            let effect = "The project's agents stop, and from then on see only its sandbox.";
            found.push(finding(
                FindingKind::UnconfinedAgent,
                reason,
                by_project.then(|| fixes::confine(&thread.project, effect)),
            ));
        } else if unconfined && thread.credential.is_some() {
            let reason = format!(
                "hallpass did not confine the agent of {place}. Unless something else hides the data folder from it, it \
                 is you: it can read the admin token, and so grant itself anything. `hallpass join` starts an agent confined."
            );
            // It may be in a container or on another machine, which cannot be seen from here.
            let severity = if tx.context.config.limits.require_confinement { Severity::High } else { Severity::Medium };
            found.push(Finding { severity, ..finding(FindingKind::UnconfinedAgent, reason, None) });
        }

        if standing.modes_verified || !messaging.contains(&node) {
            continue;
        }
        let (runtime, interaction) = (thread.modes.as_target().runtime, thread.modes.as_target().interaction);
        found.push(if thread.host != Host::External {
            let reason = format!(
                "{place} can send or be sent messages under a grant, and may not keep to {runtime} and {interaction} ({}).",
                why(standing.warnings.last())
            );
            finding(FindingKind::UnverifiedModes, reason, None)
        } else {
            let reason = format!(
                "{place} can send or be sent messages under a grant, and is external: that it keeps to {runtime} and \
                 {interaction} is only declared. hallpass enforces the modes of a thread whose agent it runs."
            );
            finding(FindingKind::DeclaredModes, reason, None)
        });
    }
    Ok(found)
}
