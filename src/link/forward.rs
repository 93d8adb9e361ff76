//! A thread's call, taken to the environment that can answer it.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Links, exchange::Failed};
use crate::{
    grant::{Action, Target},
    model::{Address, EnvironmentId, ThreadId},
    service::{
        Code, ReadTx, Refusal, Result,
        access::{Actor, Caller},
        grants::linked,
        identity::credentials::ThreadCredential,
        links::remote_calls::{self, Outgoing, RemoteCall},
        mailbox::{Receipt, questions},
        tools::{
            self, Answer, Call, Route,
            thread_list::{Listing, ThreadList, Unreachable},
            thread_send::ThreadSend,
            thread_wait::{ThreadWait, Waited},
        },
    },
};

/// A long wait goes as several short ones, so that a dead network shows within seconds.
const WAIT_SLICE: Duration = Duration::from_secs(3);
/// Pages of one environment's threads that go into a list of all.
const MAX_PAGES: usize = 50;

/// What a call that can cross a link asks for, and of which thread.
fn action_of(call: &Call) -> Option<(Action, Option<ThreadId>)> {
    let (action, thread) = match call {
        Call::List(_) => return Some((Action::List, None)),
        Call::Start(start) => return Some((Action::start(start.wants_result()), None)),
        Call::Cancel(cancel) => (Action::CancelQueued, &cancel.thread_id),
        Call::Handoffs(_) => return Some((Action::Wait, None)),
        Call::Read(read) => (Action::Read, &read.thread_id),
        Call::Send(send) => (Action::send(send.mode, send.reply_when_done), &send.thread_id),
        Call::Wait(wait) => (Action::Wait, &wait.thread_id),
        Call::Interrupt(interrupt) => (Action::Interrupt, &interrupt.thread_id),
        Call::Grants(_) | Call::Inbox(_) | Call::Finish(_) | Call::Ask(_) | Call::RequestGrant(_) => return None,
    };
    Some((action, Some(thread.clone())))
}

impl Links {
    /// Answers a thread's call, here or across a link. The remote paths are boxed, so that local calls do not carry
    /// their state.
    pub async fn answer(&self, credential: &ThreadCredential, route: Route, call: Call) -> Result<Answer> {
        let (service, caller) = (&self.service, Caller::Thread(credential.clone()));
        let Some((action, target)) = action_of(&call) else { return call.answer(service, caller, route).await };
        let to = |environment| {
            let (credential, grant, target) = (credential.clone(), route.grant.clone(), target.clone());
            RemoteCall { credential, environment, grant, action, target }
        };
        let remote = match (route.environment.clone(), &call) {
            (None, Call::List(list)) if list.project_id.is_none() => {
                return tools::answer(&Box::pin(self.list_everywhere(&caller, &route, list, to)).await?);
            }
            (_, Call::Handoffs(list)) => {
                return tools::answer(&Box::pin(self.list_handoffs(credential, &route, list)).await?);
            }
            (Some(environment), _) if environment != service.environment => to(environment),
            _ => return call.answer(service, caller, route).await,
        };
        if !service.read(|tx| remote.is_granted(tx))? {
            return call.answer(service, caller, route).await;
        }
        let Failed { refusal, maybe_done } = match Box::pin(self.call_remote(&remote, &call)).await {
            Ok(answer) => return Ok(answer),
            Err(failed) => failed,
        };
        // With links both ways, a right to reply comes after the caller's own grants.
        if let (Call::Send(send), false) = (&call, maybe_done) {
            let target = Target::Unknown(route.to(service, &send.thread_id));
            let may_reply = |tx: ReadTx| {
                Ok(Actor::reading(tx, &caller, route.grant.as_deref())?.request(action, target).decide(tx).is_ok())
            };
            if service.read(may_reply)? {
                return call.answer(service, caller, route).await;
            }
        }
        service.read(|tx| remote.count_refused(tx, refusal.code))?;
        service.read(|tx| Err(remote.name_causes(tx, refusal)))
    }

    async fn call_remote(&self, remote: &RemoteCall, call: &Call) -> Result<Answer, Failed> {
        let (answer, grant) = match call {
            Call::List(list) => {
                let (listing, grant) = self.fetch(remote, list, Duration::ZERO).await?;
                let first = ThreadList { cursor: 0, ..list.clone() }.page(listing);
                let next = list.cursor.saturating_add(first.threads.len());
                let next_cursor = (next < first.total && !first.threads.is_empty()).then_some(next);
                (
                    tools::answer(&Listing {
                        current_thread_id: remote.credential.thread().clone(),
                        next_cursor,
                        ..first
                    }),
                    grant,
                )
            }
            Call::Read(read) => {
                self.fetch(remote, read, Duration::ZERO).await.map(|(it, grant)| (tools::answer(&it), grant))?
            }
            Call::Wait(wait) => self.wait(remote, wait.clone()).await.map(|it| (tools::answer(&it), it.grant_id))?,
            Call::Send(send) => return Ok(tools::answer(&self.forward_send(remote, send).await?)?),
            Call::Start(start) => return Ok(tools::answer(&self.forward_start(remote, start).await?)?),
            Call::Cancel(cancel) => return Ok(tools::answer(&self.forward_cancel(remote, cancel).await?)?),
            // No grant allows the rest, and `prepare` says why.
            _ => {
                return Err(self
                    .service
                    .read(|tx| remote.prepare(tx))
                    .err()
                    .unwrap_or_else(Refusal::no_such_thread)
                    .into());
            }
        };
        remote.count_allowed(&self.service, grant);
        Ok(answer?)
    }

    async fn wait(&self, remote: &RemoteCall, mut wait: ThreadWait) -> Result<Waited, Failed> {
        let (service, caller) = (&self.service, remote.credential.thread());
        let (deadline, target) = (
            Instant::now() + tools::timeout(wait.timeout_ms),
            Address::new(remote.environment.clone(), wait.thread_id.clone()),
        );
        let (_blocked, mut watch) =
            (service.block_on_thread(&Caller::Thread(remote.credential.clone()))?, service.store.watch(caller));
        // The run's question comes by a sync, and so into the caller's own queue. The first look finds out which run it is.
        let (mut waited, _) = self
            .fetch(remote, &ThreadWait { timeout_ms: Some(0), continued: false, ..wait.clone() }, Duration::ZERO)
            .await?;
        (wait.run_id, wait.continued) = (waited.run_id.as_ref().map(ToString::to_string), true);
        let mut is_last = false;
        loop {
            service.read(|tx| waited.add_question(tx, caller, &target, wait.text_offset))?;
            let left = deadline.saturating_duration_since(Instant::now());
            if !waited.timed_out || left.is_zero() || is_last {
                return Ok(waited);
            }
            let (slice, began) = (left.min(WAIT_SLICE), Instant::now());
            wait.timeout_ms = u64::try_from(slice.as_millis()).ok();
            let asked = async {
                let Some(run) = &waited.run_id else { return std::future::pending().await };
                while service.read(|tx| questions::asked_in(tx, caller, &target, run))?.is_none() {
                    watch.changed().await;
                }
                Ok::<_, Refusal>(())
            };
            tokio::select! {
                fetched = self.fetch(remote, &wait, slice) => {
                    // A destination that says "timed out" early is not asked again and again.
                    (waited, is_last) = (fetched?.0, left <= WAIT_SLICE || began.elapsed() < slice / 2);
                }
                asked = asked => asked?,
            }
        }
    }

    async fn forward_send(&self, remote: &RemoteCall, send: &ThreadSend) -> Result<Receipt, Failed> {
        let (sender, target) =
            (remote.credential.thread(), Address::new(remote.environment.clone(), send.thread_id.clone()));
        let ticket = remote_calls::ticket(sender, send.client_request_id.as_ref());
        let question = send
            .answers_run_id
            .as_ref()
            .map(|id| self.service.read(|tx| questions::remote_ids(tx, sender, &target, id)));
        let (answers, id_there) = question.transpose()?.unzip();
        let send = ThreadSend { answers_run_id: id_there.map(|id| id.to_string()), ..send.clone() };
        let message = Outgoing {
            project: None,
            answers,
            retry: send.retry(&self.service.address(sender), &target),
            to: target.thread,
            text: send.message.clone(),
            correlation_id: send.correlation_id.clone(),
            ticket: ticket.clone(),
        };
        let call =
            |id| ThreadSend { client_request_id: Some(ticket.clone()), correlation_id: Some(id), ..send.clone() };
        self.send(remote, message, call).await
    }

    /// One environment's threads, as many as the page could need.
    async fn list_in(&self, remote: &RemoteCall, list: &ThreadList) -> Result<Listing> {
        let fetch = async |cursor| {
            let page = ThreadList { cursor, limit: Some(usize::MAX), ..list.clone() };
            self.fetch(remote, &page, Duration::ZERO).await.map(|(listing, _)| listing).map_err(|failed| failed.refusal)
        };
        let mut all = fetch(0).await?;
        for _ in 1..MAX_PAGES {
            let Some(next) =
                all.next_cursor.filter(|_| all.threads.len() < list.cursor.saturating_add(list.page_size()))
            else {
                break;
            };
            let mut more = fetch(next).await?;
            all.threads.append(&mut more.threads);
            all.next_cursor = more.next_cursor;
        }
        remote.count_allowed(&self.service, all.grant_id.clone());
        Ok(all)
    }

    /// The threads here and in every environment that answers.
    async fn list_everywhere(
        &self,
        caller: &Caller,
        route: &Route,
        list: &ThreadList,
        to: impl Fn(EnvironmentId) -> RemoteCall,
    ) -> Result<Listing> {
        let (mut all, remotes) = self.service.read(|tx| {
            let remotes = linked::all_outbound(tx)?.into_iter().map(|link| (link.peer.name, to(link.peer.environment)));
            Ok((list.all(tx, caller, route)?, Vec::from_iter(remotes.filter(|(_, remote)| remote.prepare(tx).is_ok()))))
        })?;
        let answers = join_all(remotes.iter().map(|(_, remote)| self.list_in(remote, list))).await;
        for ((name, remote), answer) in remotes.into_iter().zip(answers) {
            match answer {
                Ok(mut listing) => {
                    all.total = all.total.saturating_add(listing.total);
                    all.grant_id = all.grant_id.or(listing.grant_id);
                    all.threads.append(&mut listing.threads);
                }
                Err(ended) if matches!(ended.code, Code::GrantRevoked | Code::GrantExpired) => {}
                Err(why) => {
                    all.unreachable_environments.push(Unreachable { environment_id: remote.environment, name, why })
                }
            }
        }
        Ok(list.page(all))
    }
}
