//! Permits for the messages that no open call of their author brings: the user's, the server's, results, and what a link collected.

use std::sync::Arc;

use super::{
    permit::{Authority, Deliver, Permit},
    presented,
    request::{AccessRequest, GrantSelector, party},
};
use crate::{
    grant::{Action, Claim, Party, Request, Target, VerifiedGrant},
    model::{
        Address, Author, EnvironmentId, GrantId, MessageKind, Modes, RemoteThread, Run, SendMode, Sender, Thread,
        ThreadId, text,
    },
    service::{
        Result, WriteTx,
        context::{input::MAX_NAME_CHARS, unless_refused},
        grants,
    },
    store::tables::{GRANTS, THREADS},
};

/// The user may write to any thread.
pub(in crate::service) fn permit_user<'tx>(tx: &WriteTx<'tx>, to: &ThreadId) -> Permit<'tx, Deliver> {
    Permit::new(Deliver::queued(tx.context.address(to), Author::User, MessageKind::User), Authority::default())
}

/// The server may tell any thread something in its own words.
pub(in crate::service) fn permit_notice<'tx>(tx: &WriteTx<'tx>, to: &ThreadId) -> Permit<'tx, Deliver> {
    Permit::new(Deliver::queued(tx.context.address(to), Author::Server, MessageKind::Notice), Authority::default())
}

/// For the user's words to the run that the thread is working on.
pub(in crate::service) fn permit_user_steer<'tx>(tx: &WriteTx<'tx>, to: &ThreadId) -> Permit<'tx, Deliver> {
    let deliver = Deliver::queued(tx.context.address(to), Author::User, MessageKind::User);
    Permit::new(Deliver { mode: Some(SendMode::Steer), ..deliver }, Authority::default())
}

/// For the server's word that `worker`'s `run` is held, to a thread here that may still wait on it.
pub(in crate::service) fn permit_hold_notice<'tx>(
    tx: &WriteTx<'tx>,
    worker: &Thread,
    run: &Run,
    asker: &Address,
) -> Result<Option<Permit<'tx, Deliver>>> {
    let allowed = tx.context.is_local(asker) && permit_result(tx, worker, run, asker)?.is_some();
    Ok(allowed.then(|| permit_notice(tx, &asker.thread)))
}

/// For the result of `worker`'s `run`, if `asker` may still wait on it. While the user has paused, the result is
/// stored all the same, and waits in the queue.
pub(in crate::service) fn permit_result<'tx>(
    tx: &WriteTx<'tx>,
    worker: &Thread,
    run: &Run,
    asker: &Address,
) -> Result<Option<Permit<'tx, Deliver>>> {
    let (tx, message) = (tx.read(), &run.message);
    let (asking, using) = if tx.context.is_local(asker) {
        let Some(thread) = tx.db.get(&THREADS, &asker.thread)?.filter(|it| !it.archived) else { return Ok(None) };
        (party(tx, &thread), GrantSelector::Any)
    } else {
        let (Some(sender), Some(link), Some(origin)) = (&message.sender, &message.grant, &message.origin_grant) else {
            return Ok(None);
        };
        let token = presented::for_replies(tx, &tx.db.need(&GRANTS, link)?, origin)?;
        (
            Party::new(asker.clone(), sender.project.clone(), Modes::NARROWEST),
            GrantSelector::Presented(Arc::new([token])),
        )
    };
    let request =
        AccessRequest { using, ..AccessRequest::new(asking, Action::Wait, Target::Thread(party(tx, worker))) };
    let Some(allowed) = unless_refused(request.decide_unpaused(tx))? else { return Ok(None) };
    let address = tx.context.address(&worker.id);
    let author = Author::Thread(Sender { address, project: worker.project.clone(), title: worker.title.clone() });
    let authority = Authority::of(&allowed, request.origin(tx, &allowed)?);
    Ok(Some(Permit::new(Deliver::queued(asker.clone(), author, MessageKind::Result), authority)))
}

/// The modes that a remote replier is taken to have. No thread above the grant's ceiling was ever messaged under it, so
/// none may claim to be one.
pub(crate) fn believed_modes(grant: &VerifiedGrant, claimed: Modes) -> Modes {
    claimed.meet(grant.scope().ceiling().unwrap_or(Modes::NARROWEST))
}

/// For a reply, a question or a result that the destination `environment` says that `from` wrote to `to`, under `grant`. The
/// destination is trusted no further than that grant reaches.
pub(in crate::service) fn permit_collected<'tx>(
    tx: &WriteTx<'tx>,
    (environment, from): (&EnvironmentId, &RemoteThread),
    to: &ThreadId,
    grant: &GrantId,
    kind: MessageKind,
) -> Result<Option<Permit<'tx, Deliver>>> {
    let tx = tx.read();
    let record = tx.db.get(&GRANTS, grant)?.filter(|record| record.holder.is_remote(to, environment));
    let (Some(record), Some(thread)) = (record, tx.db.get(&THREADS, to)?) else { return Ok(None) };
    let record = grants::newest_renewal(tx, record)?;
    let Some(token) = unless_refused(grants::usable(tx, &record))? else { return Ok(None) };

    let address = Address::new(environment.clone(), from.thread_id.clone());
    let modes = tx.context.config.limits.cap_thread(believed_modes(&token, from.modes));
    let remote = Party::new(address.clone(), from.project_id.clone(), modes);
    let (own, is_result) = (party(tx, &thread), kind == MessageKind::Result);
    let (request, claim) = if is_result {
        (Request::new(environment.clone(), own, Action::Wait, Target::Thread(remote)), Claim::holder(token))
    } else {
        (Request::new(environment.clone(), remote, Action::Send(None), Target::Thread(own)), Claim::replier(token))
    };
    let Some(allowed) = unless_refused(request.decide([Ok(claim)], &tx, tx.now))? else { return Ok(None) };

    let title = text::clip(&from.title, MAX_NAME_CHARS).into();
    let author = Author::Link(Sender { address, project: from.project_id.clone(), title });
    let deliver = Deliver::queued(tx.context.address(to), author, kind);
    let deliver = Deliver { ceiling: (!is_result).then_some(allowed.ceiling), ..deliver };
    Ok(Some(Permit::new(deliver, Authority { grant: Some(record.id), ..Authority::default() })))
}
