//! Results that a wait or a list has given whole. Such a result is not also sent as a message, unless its sender asked
//! for that in so many words, and a later list has only its start.

use super::{handoffs, runs};
use crate::{
    kernel::{
        ReadTx, Result, User, WriteTx,
        context::threads::{self, OpenThread},
        identity::credentials::ThreadCredential,
    },
    model::{Address, Body, Run, RunId},
};

/// How much a list repeats of a result that was given.
pub(crate) const REPEATED_CHARS: usize = 200;

/// Whether it would change anything to `mark` the run, whose result is `text`.
pub(crate) fn is_worth_marking(tx: ReadTx, sender: &Address, run: &RunId, text: Option<&str>) -> Result<bool> {
    let is_long = text.is_some_and(|text| text.chars().nth(REPEATED_CHARS).is_some());
    Ok(handoffs::find(tx, sender, run)?.is_some_and(|it| !it.result_given && (it.result_once || is_long)))
}

/// The caller has been given the whole results of these runs of its own.
pub(crate) fn mark(tx: &mut WriteTx, caller: &ThreadCredential, ended: &[RunId]) -> Result<()> {
    let sender = tx.context.address(caller.thread());
    for run in ended {
        if let Some(handoff) = handoffs::find(tx.read(), &sender, run)? {
            handoffs::save(tx, &handoffs::Handoff { result_given: true, ..handoff })?;
        }
    }
    threads::update_if_changed(tx, caller.thread(), |tx, thread| {
        let queued = runs::all_queued(tx.read(), &thread.id)?;
        queued.into_iter().try_for_each(|mut run| settle_if_given(tx, thread, &mut run))
    })
}

/// The user has stopped `sender` with its hand-offs, so the result of `run` is to start no turn there.
pub(crate) fn decline(tx: &mut WriteTx, _: &User, sender: &Address, run: &RunId) -> Result<()> {
    let Some(handoff) = handoffs::find(tx.read(), sender, run)? else { return Ok(()) };
    handoffs::save(tx, &handoffs::Handoff { result_once: true, result_given: true, ..handoff })
}

/// Ends a queued run without a turn, if its message is a result that the thread has had and wants only once.
pub(super) fn settle_if_given(tx: &mut WriteTx, thread: &mut OpenThread, run: &mut Run) -> Result<()> {
    let Body::Result { of, is_follow_up: false, .. } = &run.message.body else { return Ok(()) };
    let handoff = handoffs::find(tx.read(), &tx.context.address(&thread.id), of)?;
    if handoff.is_some_and(|handoff| handoff.result_once && handoff.result_given) {
        runs::settle(tx, thread, run)?;
    }
    Ok(())
}
