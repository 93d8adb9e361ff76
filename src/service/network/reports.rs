//! Stores what the supervisors report: for the project, for the run that was active, and for the user to answer.

use std::{fs, sync::Arc};

use super::{
    lists, reached,
    waiting::{self, RefusedHost},
};
use crate::{
    kernel::{
        ReadTx, Result, Server, Service, WriteTx,
        mailbox::{
            runs,
            timeline::{self, Entry},
        },
    },
    model::{ItemType, Project, Run, RunStatus, Thread},
    sandbox::{
        Folders,
        network::{Outcome, Report, Visit},
    },
};

/// How many of a thread's runs a report is matched against. It is older than the last one only if the server was down.
const RECENT_RUNS: usize = 8;

/// Held until what was taken is stored, so that whoever asks next finds it.
static COLLECTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

impl Service {
    /// Stores the reports that wait. One that cannot be stored now stays for the next call.
    pub async fn collect_network_reports(self: &Arc<Self>, server: Server) {
        let service = Arc::clone(self);
        // On a task of its own: a caller that went away between the commit and the removal would have it stored twice.
        let collect = async move {
            let _only_one = COLLECTING.lock().await;
            for file in Report::take_all(&Folders::new(service.folder.path())) {
                match Report::read(&file) {
                    Ok(report) => service.write(move |tx| store(tx, server, &report)).await?,
                    Err(error) => {
                        tracing::warn!(%error, "a sandbox's report of the network is damaged, and was dropped")
                    }
                }
                let _ = fs::remove_file(file);
            }
            Result::<()>::Ok(())
        };
        let _ = tokio::spawn(collect).await;
    }
}

fn store(tx: &mut WriteTx, server: Server, report: &Report) -> Result<()> {
    let Some(project) = tx.db.project(&report.project)? else { return Ok(()) };
    let thread = report.thread.as_ref().map(|id| tx.db.thread(id)).transpose()?.flatten();
    let thread = thread.filter(|thread| thread.project == project.id);
    let (carried, refused): (Vec<&Visit>, Vec<&Visit>) =
        report.visits.iter().partition(|visit| visit.outcome == Outcome::Reached);
    if !carried.is_empty() {
        reached::add_to_project(tx, &project.id, &carried)?;
    }
    ask_user(tx, &project, thread.as_ref(), &refused)?;
    let Some(thread) = thread else { return Ok(()) };
    for run in recent_runs(tx.read(), &thread)? {
        let is_during = |visit: &&Visit| {
            run.started_at().is_some_and(|start| start <= visit.at)
                && run.completed_at().is_none_or(|end| visit.at <= end)
        };
        let during = Vec::from_iter(carried.iter().copied().filter(is_during));
        if !during.is_empty() {
            reached::add_to_run(tx, &thread.id, &run, &during)?;
        }
        for visit in refused.iter().copied().filter(is_during) {
            note_refusal(tx, server, &thread, &run, visit)?;
        }
    }
    Ok(())
}

fn ask_user(tx: &mut WriteTx, project: &Project, thread: Option<&Thread>, refused: &[&Visit]) -> Result<()> {
    let answered = [lists::of_project(tx.read(), project)?, waiting::dismissed(tx.read(), &project.id)?].concat();
    for visit in refused.iter().filter(|visit| visit.outcome == Outcome::NotListed) {
        let Some(target) = visit.target.clone() else { continue };
        if !answered.iter().any(|rule| rule.allows(&target)) {
            let thread = thread.map(|thread| thread.id.clone());
            waiting::add(tx, RefusedHost { project: project.id.clone(), thread, target, since: visit.at })?;
        }
    }
    Ok(())
}

/// The active run may be older than others that have ended, if it was held.
fn recent_runs(tx: ReadTx, thread: &Thread) -> Result<Vec<Run>> {
    let has_run = |run: &Result<Run, _>| {
        !run.as_ref().is_ok_and(|run| run.started_at().is_none() || run.completed_at().is_none())
    };
    let ended = tx.db.runs(&thread.id).rev().filter(has_run).take(RECENT_RUNS).collect::<Result<Vec<Run>, _>>()?;
    Ok(runs::active(tx, thread)?.into_iter().chain(ended).collect())
}

fn note_refusal(tx: &mut WriteTx, server: Server, thread: &Thread, run: &Run, visit: &Visit) -> Result<()> {
    let Some(target) = &visit.target else { return Ok(()) };
    // A run's items stay together in the timeline.
    let is_last =
        timeline::after(tx.read(), &thread.id, None).next_back().transpose()?.is_some_and(|it| it.run == run.id);
    if !reached::add_refusal(tx, &thread.id, run, target.rule())? || !is_last {
        return Ok(());
    }
    let entry = Entry {
        kind: ItemType::ToolCall,
        title: Some(format!("Connect to {}", target.rule())),
        text: visit.outcome.explain(target, &thread.project).unwrap_or_default(),
        status: RunStatus::Completed,
        refusal: Some("by the sandbox".into()),
    };
    tx.with_thread(server, &thread.id, |tx, thread| timeline::record(tx, thread, run, None, entry).map(drop))
}
