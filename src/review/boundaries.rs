//! Where the sandbox does not keep projects apart, so that an agent needs no grant, and what else each was given.

use std::collections::{BTreeMap, BTreeSet};

use super::finding_kind::{Finding, FindingKind};
use crate::{
    kernel::{ReadTx, Result},
    model::{Project, text},
    sandbox::{Host, Overlap, Through},
};

pub(super) fn overlaps(tx: ReadTx) -> Result<Vec<Overlap>> {
    let host = Host::new(tx.context.folder.path(), &tx.db.projects().into_vec()?, "");
    // Where there is no home folder, no confined agent starts.
    Ok(host.map(|host| host.confining(tx.context.config.agents.confine).overlaps()).unwrap_or_default())
}

pub(super) fn findings(tx: ReadTx) -> Result<Vec<Finding>> {
    let (mut found, mut repositories) = (Vec::new(), BTreeMap::<_, BTreeSet<String>>::new());
    for Overlap { project, other, through } in overlaps(tx)? {
        let reason = match through {
            Through::Repository(common) => {
                repositories.entry(common).or_default().extend([project.to_string(), other.to_string()]);
                continue;
            }
            Through::Nesting => {
                format!("The folder of {other} lies in that of {project}, so the two are one boundary.")
            }
            Through::Path { path, writable } => {
                let (verb, path) = (if writable { "write" } else { "read" }, path.to_string_lossy());
                format!("The agents of {project} can {verb} {}, which {other} uses too.", text::one_line(&path))
            }
        };
        found.push(reason);
    }
    for projects in repositories.into_values().map(Vec::from_iter) {
        let Some((last, others)) = projects.split_last() else { continue };
        found.push(format!("{} and {last} share a git repository, so they are one boundary.", others.join(", ")));
    }
    Ok(found.into_iter().map(|reason| FindingKind::SharedBoundary.finding(None, reason, None)).collect())
}

/// What each confined project was given on this machine, and so reaches with no grant.
pub(super) fn left_open(tx: ReadTx) -> Result<Vec<String>> {
    let projects = tx.db.projects().into_vec()?;
    let confined = projects.iter().filter(|project| tx.context.config.agents.confines(project));
    Ok(confined.filter_map(extras).collect())
}

fn extras(project: &Project) -> Option<String> {
    let settings = &project.sandbox;
    let ports: Vec<String> = settings.local_ports.iter().map(ToString::to_string).collect();
    let t3_tools: Vec<String> = settings.t3_tools.iter().map(ToString::to_string).collect();
    let lists = [
        ("read", &settings.read_paths),
        ("write", &settings.write_paths),
        ("connect to the local ports", &ports),
        ("read the variables", &settings.pass_env),
        ("use T3 Code's", &t3_tools),
    ];
    let given = lists.into_iter().filter(|(_, list)| !list.is_empty());
    let given: Vec<String> = given.map(|(verb, list)| format!("{verb} {}", list.join(", "))).collect();
    (!given.is_empty())
        .then(|| text::one_line(&format!("The agents of {} can also {}.", project.id, given.join("; "))).into())
}
