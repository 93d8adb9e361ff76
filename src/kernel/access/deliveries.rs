//! Permits for the messages that no open call of their author brings: the user's, the server's, results, and what a link collected.

use std::sync::Arc;

use super::{
    actor::Actor,
    permit::{Authority, Deliver, Permit},
    presented,
    request::{AccessRequest, GrantSelector, party},
};
use crate::{
    grant::{Action, Claim, Party, Request, Target, VerifiedGrant},
    kernel::{
        ReadTx, Result, User, WriteTx,
        context::{counters::Usage, input::MAX_NAME_CHARS, unless_refused},
        grants::{self, index},
        store::tables::{GRANTS, Reach, THREADS},
    },
    model::{
        Address, Asked, Body, EnvironmentId, GrantId, HeldReason, Holds, Modes, Operation, RemoteThread, ResultHold,
        Run, RunId, SendMode, Sender, Thread, ThreadId, text,
    },
};

/// The user may write to any thread, and let it read the `attached` ones.
pub(crate) fn permit_user<'tx>(
    tx: &WriteTx<'tx>,
    _: &User,
    to: &ThreadId,
    attached: Vec<ThreadId>,
) -> Permit<'tx, Deliver> {
    Permit::new(Deliver::queued(tx.context.address(to), Body::User { attached }), Authority::default())
}

/// The server may tell any thread something in its own words.
pub(in crate::kernel) fn permit_notice<'tx>(tx: &WriteTx<'tx>, to: &ThreadId) -> Permit<'tx, Deliver> {
    Permit::new(Deliver::queued(tx.context.address(to), Body::Notice), Authority::default())
}

/// For the server's word of something that the user has decided. It is not the user's message, and resets no count.
pub(crate) fn permit_users_decision<'tx>(tx: &WriteTx<'tx>, _: &User, to: &ThreadId) -> Permit<'tx, Deliver> {
    permit_notice(tx, to)
}

/// For the user's words to the run that the thread is working on.
pub(crate) fn permit_user_steer<'tx>(tx: &WriteTx<'tx>, _: &User, to: &ThreadId) -> Permit<'tx, Deliver> {
    let deliver = Deliver::queued(tx.context.address(to), Body::User { attached: Vec::new() });
    Permit::new(Deliver { mode: Some(SendMode::Steer), ..deliver }, Authority::default())
}

/// For the server's word that `worker`'s `run` is held, to a thread here that may still wait on it.
pub(in crate::kernel) fn permit_hold_notice<'tx>(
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
pub(in crate::kernel) fn permit_result<'tx>(
    tx: &WriteTx<'tx>,
    worker: &Thread,
    run: &Run,
    asker: &Address,
) -> Result<Option<Permit<'tx, Deliver>>> {
    permit_outcome(tx, worker, run, asker, false)
}

/// As `permit_result`, for what the run's agent said after it had ended.
pub(in crate::kernel) fn permit_follow_up<'tx>(
    tx: &WriteTx<'tx>,
    worker: &Thread,
    run: &Run,
    asker: &Address,
) -> Result<Option<Permit<'tx, Deliver>>> {
    permit_outcome(tx, worker, run, asker, true)
}

fn permit_outcome<'tx>(
    tx: &WriteTx<'tx>,
    worker: &Thread,
    run: &Run,
    asker: &Address,
    is_follow_up: bool,
) -> Result<Option<Permit<'tx, Deliver>>> {
    let Some(authority) = authorize_wait(tx.read(), worker, run, asker)? else { return Ok(None) };
    let address = tx.context.address(&worker.id);
    let needs_release = match run.result_hold {
        ResultHold::None => false,
        ResultHold::Held => true,
        // The user has seen the result, but not this.
        ResultHold::Released => is_follow_up,
    };
    // The worker's own queue is where the user releases a result for another environment.
    let is_held = needs_release && (authority.grant.is_some() || *asker == address);
    let from = authority.source(Sender { address, project: worker.project.clone(), title: worker.title.clone() });
    let deliver = Deliver::queued(asker.clone(), Body::Result { from, of: run.id.clone(), is_follow_up });
    Ok(Some(Permit::new(Deliver { holds: steered_if(is_held), ..deliver }, authority)))
}

fn steered_if(is_held: bool) -> Holds {
    is_held.then_some(HeldReason::Steered).into_iter().collect()
}

/// What lets `asker` wait on the run. The run's own grant comes first, so that the result is logged beside its task.
fn authorize_wait(tx: ReadTx, worker: &Thread, run: &Run, asker: &Address) -> Result<Option<Authority>> {
    let own_grant = run.message.grant().map(|id| tx.db.need(&GRANTS, id)).transpose()?;
    let (asking, selectors) = if tx.context.is_local(asker) {
        let Some(thread) = tx.db.get(&THREADS, &asker.thread)?.filter(|it| !it.archived) else { return Ok(None) };
        let own_grant = own_grant.map(|record| grants::newest_renewal(tx, record)).transpose()?;
        let own_grant = own_grant.map(|record| GrantSelector::Id(record.id.to_string()));
        (party(tx, &thread), own_grant.into_iter().chain([GrantSelector::Any]).collect())
    } else {
        let (Some(sender), Some(link), Some(origin)) = (run.message.sender(), own_grant, run.message.origin_grant())
        else {
            return Ok(None);
        };
        let token = presented::for_replies(tx, &link, origin)?;
        let asking = Party::new(asker.clone(), sender.project.clone(), Modes::NARROWEST);
        (asking, vec![GrantSelector::Presented(Arc::new([token]))])
    };
    let wait = AccessRequest::new(asking, Action::Wait, Target::Thread(party(tx, worker)));
    for using in selectors {
        let request = AccessRequest { using, ..wait.clone() };
        if let Some(allowed) = unless_refused(request.decide_unpaused(tx))? {
            request.note_use(tx, &allowed);
            return Ok(Some(Authority::of(&allowed, request.origin(tx, &allowed)?)));
        }
    }
    Ok(None)
}

/// For the result of `question`, a run of `answerer`'s, as the answer to a thread here. It is checked as a send.
pub(in crate::kernel) fn permit_answer_from_run<'tx>(
    tx: &WriteTx<'tx>,
    answerer: Thread,
    question: &Run,
    asker: &Address,
) -> Result<Permit<'tx, Deliver>> {
    let (deliver, authority) =
        Actor::answering(tx, answerer).authorize_answer(tx.read(), asker, &question.id, false)?;
    Ok(Permit::new(Deliver { holds: steered_if(question.is_result_held()), ..deliver }, authority))
}

/// The modes that a remote replier is taken to have. No thread above the grant's ceiling was ever messaged under it, so
/// none may claim to be one.
pub(crate) fn believed_modes(grant: &VerifiedGrant, claimed: Modes) -> Modes {
    claimed.meet(grant.scope().ceiling().unwrap_or(Modes::NARROWEST))
}

/// What a link's destination says that one of its threads wrote.
pub(in crate::kernel) enum Collected {
    Reply,
    /// It is expected if it is the first about a task whose result the recipient asked for.
    Question {
        asked: Asked,
        is_expected: bool,
    },
    Result {
        of: RunId,
        is_follow_up: bool,
    },
}

/// For a message that the destination `environment` says that `from` wrote to `to`, under `grant`. The destination is
/// trusted no further than that grant reaches. As here, a result may also come under any other that lets `to` wait.
pub(in crate::kernel) fn permit_collected<'tx>(
    tx: &WriteTx<'tx>,
    (environment, from): (&EnvironmentId, &RemoteThread),
    to: &ThreadId,
    grant: &GrantId,
    collected: Collected,
) -> Result<Option<Permit<'tx, Deliver>>> {
    let tx = tx.read();
    let record = tx.db.get(&GRANTS, grant)?.filter(|record| record.holder.is_remote(to, environment));
    let (Some(record), Some(thread)) = (record, tx.db.get(&THREADS, to)?) else { return Ok(None) };
    let is_result = matches!(collected, Collected::Result { .. });
    let mut records = vec![grants::newest_renewal(tx, record)?];
    for reached in index::reaching(tx, to.clone(), Reach::Environment(environment.clone())).filter(|_| is_result) {
        records.push(tx.db.need(&GRANTS, &reached?.grant)?);
    }

    let address = Address::new(environment.clone(), from.thread_id.clone());
    for record in records {
        let Some(token) = unless_refused(grants::usable(tx, &record))? else { continue };
        let modes = tx.context.config.limits.cap_thread(believed_modes(&token, from.modes));
        let remote = Party::new(address.clone(), from.project_id.clone(), modes);
        let own = party(tx, &thread);
        let (request, claim) = if is_result {
            (Request::new(environment.clone(), own, Action::Wait, Target::Thread(remote)), Claim::holder(token))
        } else {
            (Request::new(environment.clone(), remote, Action::Send(None), Target::Thread(own)), Claim::replier(token))
        };
        let Some(allowed) = unless_refused(request.decide([Ok(claim)], &tx, tx.now))? else { continue };
        let operation = if is_result { Operation::Wait } else { Operation::Reply };
        tx.context.counters.note_use(&record.id, &Usage::of_call(&[operation], Some(&from.project_id), tx.now));

        let authority = Authority { grant: Some(record.id), ..Authority::default() };
        let title = text::clip(&from.title, MAX_NAME_CHARS).into();
        let from = authority.source(Sender { address, project: from.project_id.clone(), title });
        let (body, ceiling) = match collected {
            Collected::Reply => (Body::Reply { from, answers: None }, Some(allowed.ceiling)),
            Collected::Question { asked, is_expected } => {
                (Body::Question { from, asked }, (!is_expected).then_some(allowed.ceiling))
            }
            Collected::Result { of, is_follow_up } => (Body::Result { from, of, is_follow_up }, None),
        };
        return Ok(Some(Permit::new(Deliver { ceiling, ..Deliver::queued(tx.context.address(to), body) }, authority)));
    }
    Ok(None)
}
