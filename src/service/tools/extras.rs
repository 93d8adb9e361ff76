//! What several tools do with a message's files, and with a result that they give.

use std::sync::Arc;

use super::{
    remote::{Failed, Transport},
    tool::Route,
};
use crate::{
    kernel::{
        ReadTx, Result, Service,
        access::Caller,
        identity::credentials::ThreadCredential,
        links::remote_calls::RemoteCall,
        mailbox::{
            Receipt,
            files::{self, ExtrasView, FileView},
            given,
            retry::Retry,
        },
    },
    model::{Address, Extras, RunId, SentFile},
    service::files::{Staged, copy_own, give_to_project, transfer},
};

/// Copies a message's files: those that a thread here names, or those that another environment has put here.
pub(super) async fn stage(
    service: &Arc<Service>,
    caller: &Caller,
    route: &Route,
    paths: &[String],
    retry: impl FnOnce(&Address) -> Option<Retry>,
) -> Result<Staged> {
    match caller {
        Caller::Remote { environment, .. } => transfer::copy_uploaded(service, environment, &route.uploaded).await,
        Caller::Thread(credential) => stage_own(service, credential, paths, retry).await,
    }
}

/// A repeat copies nothing, so it gets its first receipt even if the files have gone.
pub(super) async fn stage_own(
    service: &Arc<Service>,
    caller: &ThreadCredential,
    paths: &[String],
    retry: impl FnOnce(&Address) -> Option<Retry>,
) -> Result<Staged> {
    let first = |tx: ReadTx| Retry::receipt::<Receipt>(retry(&service.address(caller.thread())).as_ref(), tx);
    if paths.is_empty() || service.read(first)?.is_some() {
        return Ok(Staged::new(service));
    }
    copy_own(service, caller, paths).await
}

/// What `paths` add to all that must be the same in a repeat.
pub(super) fn in_retry(paths: &[String]) -> String {
    paths.iter().flat_map(|path| ["\0", path]).collect()
}

/// Fetches the files that another environment's answer offers, and gives them to the caller's project. Whatever happens,
/// no path or id of that environment's is left.
pub(super) async fn fetch(links: &impl Transport, remote: &RemoteCall, extras: &mut ExtrasView) -> Result<(), Failed> {
    let offered = |FileView { id, name, size, sha256, .. }| Some(SentFile { id: id?, name, size, sha256 });
    let offered = Vec::from_iter(extras.files.drain(..).filter_map(offered));
    if offered.is_empty() {
        return Ok(());
    }
    extras.files = offered.iter().map(Into::into).collect();
    let (service, staged) = (links.service(), links.download(remote, &offered).await?);
    let fetched = Extras::of_files(&staged.files);
    let (caller, is_kept) = service.read(|tx| {
        let caller = remote.credential.active_thread(tx)?;
        let kept = fetched.files.iter().map(|file| files::is_kept_for(tx, &caller.id, &file.id));
        let is_kept = kept.collect::<Result<Vec<_>>>()?.into_iter().all(|it| it);
        Ok((caller, is_kept))
    })?;
    if !is_kept {
        let remote = remote.clone();
        staged.write(move |tx, files| remote.keep_fetched(tx, files)).await?;
    }
    extras.files = give_to_project(service, &caller.project, &fetched)?.files;
    Ok(())
}

/// The outcome of a run that has ended, as a tool is about to give it: all of its text, and each of its files.
pub(super) struct Whole<'a> {
    pub run: &'a RunId,
    pub result: Option<&'a str>,
}

/// Notes that the caller has these results. If that cannot be stored, it only gets them once more.
pub(super) async fn mark_given(service: &Arc<Service>, caller: &ThreadCredential, results: Vec<Whole<'_>>) {
    let sender = service.address(caller.thread());
    let is_worth_it = |it: &&Whole| service.read(|tx| given::is_worth_marking(tx, &sender, it.run, it.result));
    let runs = Vec::from_iter(results.iter().filter(|it| is_worth_it(it).unwrap_or(false)).map(|it| it.run.clone()));
    if !runs.is_empty() {
        let caller = caller.clone();
        let _ = service.write(move |tx| given::mark(tx, &caller, &runs)).await;
    }
}
