//! A thread's call, taken to the environment that can answer it.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    Links,
    client::{Failure, PATIENCE, quote},
};
use crate::{
    grant::Target,
    model::{EnvironmentId, GrantId},
    service::{
        Code, Refusal, Result,
        access::{Actor, Caller},
        calls::{self, Answer, Call, Route},
        credentials::ThreadCredential,
        links::{
            self, Direction,
            abroad::{self, Journey, Leaving, Sending},
            protocol::Outcome,
        },
        read::{Listing, Reading, Unreachable},
        send::Receipt,
        wait::Waited,
    },
};

/// A long wait goes as several short ones, so that a dead network shows within seconds.
const WAIT_SLICE: Duration = Duration::from_secs(3);
const MAX_RESULT_BYTES: usize = 64 << 10;
/// Pages of one environment's threads that go into a list of all.
const MAX_PAGES: usize = 50;

/// A refusal, and whether the call may have been carried out all the same.
struct Failed {
    refusal: Refusal,
    maybe_done: bool,
}

impl From<Refusal> for Failed {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, maybe_done: false }
    }
}

/// An answer from another environment.
trait Remote: Serialize + DeserializeOwned {
    /// Puts `there` beside each thread, whatever the answer itself says, and gives the grant that it names.
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId>;
}

impl Remote for Listing {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.threads.iter_mut().for_each(|thread| thread.environment_id = Some(there.clone()));
        self.unreachable_environments.clear();
        self.grant_id.clone()
    }
}

impl Remote for Reading {
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.thread.listed.environment_id = Some(there.clone());
        for from in
            self.items.iter_mut().map(|item| &mut item.provenance).filter(|from| from.sender_thread_id.is_some())
        {
            from.sender_environment_id =
                from.sender_environment_id.take().or_else(|| Some(there.clone())).filter(|id| id != here);
        }
        self.grant_id.clone()
    }
}

impl Remote for Receipt {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

impl Remote for Waited {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

/// A destination may refuse a call, but not speak of the caller's own thread or credential.
fn relay(name: &str, refusal: &Refusal) -> Refusal {
    let foreign = matches!(
        refusal.code,
        Code::ParentNotActive | Code::Unauthenticated | Code::Forbidden | Code::NotFound | Code::Conflict
    );
    Refusal::new(
        if foreign { Code::Unavailable } else { refusal.code },
        format!("The environment {name} says: {}", quote(&refusal.message)),
    )
}

fn unreachable(name: &str, cause: &str) -> Refusal {
    Refusal::new(Code::EnvironmentUnreachable, format!("The environment {name} cannot be reached: {cause}."))
}

impl Links {
    /// Answers a thread's call, here or across a link.
    pub async fn answer(&self, credential: &ThreadCredential, route: Route, call: Call) -> Result<Answer> {
        let (service, caller) = (&self.service, Caller::Thread(credential.clone()));
        call.check_sizes()?;
        let journey = |environment| Journey { credential: credential.clone(), environment, grant: route.grant.clone() };
        let journey = match (route.environment.clone(), &call) {
            (None, Call::List(list)) if list.project_id.is_none() => {
                return Box::pin(self.list_everywhere(&caller, &route, list, journey)).await.map(Answer::List);
            }
            (Some(environment), _) if environment != service.environment => journey(environment),
            _ => return service.answer(caller, route, call).await,
        };
        if !service.read(|tx| journey.is_granted(tx))? {
            return service.answer(caller, route, call).await;
        }
        // Boxed, so that local calls do not carry its state.
        let Failed { refusal, maybe_done } = match Box::pin(self.abroad(&journey, &call)).await {
            Ok(answer) => return Ok(answer),
            Err(failed) => failed,
        };
        // With links both ways, a right to reply comes after the caller's own grants.
        if let (Call::Send(send), false) = (&call, maybe_done) {
            let target = Target::Unknown(route.to(service, &send.thread_id));
            let (action, grant) = (send.action(), route.grant.as_deref());
            if service.read(|tx| Ok(Actor::of(tx, &caller)?.question(action, target, grant).decide(tx).is_ok()))? {
                return service.answer(caller, route, call).await;
            }
        }
        journey.count(service, &call, Err(&refusal));
        Err(refusal)
    }

    async fn abroad(&self, journey: &Journey, call: &Call) -> Result<Answer, Failed> {
        Ok(match call {
            Call::List(list) => {
                let listing: Listing = self.fetch(journey, call, Duration::ZERO).await?;
                let first = calls::List { cursor: 0, ..list.clone() }.page(listing);
                let next = list.cursor.saturating_add(first.threads.len());
                let next_cursor = (next < first.total && !first.threads.is_empty()).then_some(next);
                Answer::List(Listing { current_thread_id: journey.credential.thread().clone(), next_cursor, ..first })
            }
            // No grant allows an interrupt, so that one is refused before it leaves.
            Call::Read(_) | Call::Interrupt(_) => {
                Answer::Read(Box::new(self.fetch(journey, call, Duration::ZERO).await?))
            }
            Call::Send(send) => Answer::Send(self.send(journey, send).await?),
            Call::Wait(wait) => Answer::Wait(self.wait(journey, wait.clone()).await?),
        })
    }

    /// One round trip. `Ok(None)` says that the link had changed, and that the call should be prepared again.
    async fn exchange<T: Remote>(
        &self,
        leaving: &Leaving,
        wait: Duration,
    ) -> Result<Option<(T, Option<GrantId>)>, Failed> {
        let (service, peer) = (&self.service, &leaving.link.peer);
        let outcome = self.client(&leaving.link)?.post(service, "call", &leaving.request, wait + PATIENCE).await;
        service.note_contact(
            &peer.environment,
            Direction::Outbound,
            outcome.as_ref().err().map(|failure| failure.cause().into()),
        );
        match outcome {
            Ok(Outcome::<T>::Answer(mut answer)) => {
                let size = serde_json::to_vec(&answer).map_or(usize::MAX, |json| json.len());
                let grant = answer.mark(&service.environment, &peer.environment);
                let presented = |id: &GrantId| leaving.request.grants.iter().any(|it| it.grant_id == *id);
                if size >= MAX_RESULT_BYTES || !grant.as_ref().is_none_or(presented) {
                    return Err(Failed {
                        refusal: unreachable(&peer.name, "its answer is not of the link protocol"),
                        maybe_done: true,
                    });
                }
                Ok(Some((answer, grant)))
            }
            Ok(Outcome::Refused { link: Some(standing), .. }) => {
                Ok(service.follow_link(peer.clone(), standing).await.map(|()| None)?)
            }
            // A commit that failed there may still have become durable.
            Ok(Outcome::Refused { refusal, .. }) => {
                Err(Failed { maybe_done: refusal.code == Code::Unavailable, refusal: relay(&peer.name, &refusal) })
            }
            Err(Failure::Rejected(refusal)) if refusal.code == Code::RateLimited => {
                Err(relay(&peer.name, &refusal).into())
            }
            Err(Failure::Rejected(refusal)) => {
                Err(unreachable(&peer.name, &format!("it refused the request: {refusal}")).into())
            }
            Err(Failure::Unreachable { sent, cause }) => {
                Err(Failed { refusal: unreachable(&peer.name, &cause), maybe_done: sent })
            }
        }
    }

    /// A call that changes nothing. It is authorized again when authority here changes, and before its answer is given.
    async fn fetch<T: Remote>(&self, journey: &Journey, call: &Call, wait: Duration) -> Result<T, Failed> {
        let service = &self.service;
        let mut watch = service.store.watch(journey.credential.thread());
        let prepare = || service.read(|tx| journey.prepare(tx, call));
        for _ in 0..3 {
            let leaving = prepare()?;
            let unchanged = || prepare().map(|now| now.request.grants == leaving.request.grants);
            let changed = async {
                loop {
                    watch.changed().await;
                    if !unchanged()? {
                        return Ok::<_, Refusal>(());
                    }
                }
            };
            let answer = tokio::select! {
                answer = self.exchange::<T>(&leaving, wait) => answer?,
                changed = changed => changed.map(|()| None)?,
                () = service.stopping.cancelled() => return Err(Refusal::stopping().into()),
            };
            if let (Some((answer, grant)), true) = (answer, unchanged()?) {
                journey.count(service, call, Ok(grant.as_ref()));
                return Ok(answer);
            }
        }
        prepare()?;
        Err(changing().into())
    }

    async fn wait(&self, journey: &Journey, mut wait: calls::Wait) -> Result<Waited, Failed> {
        let deadline = Instant::now() + calls::timeout(wait.timeout_ms);
        let actor = self.service.read(|tx| Actor::of(tx, &Caller::Thread(journey.credential.clone())))?;
        let _blocked = self.service.block_on_thread(&actor)?;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let (slice, began) = (left.min(WAIT_SLICE), Instant::now());
            wait.timeout_ms = u64::try_from(slice.as_millis()).ok();
            let waited: Waited = self.fetch(journey, &Call::Wait(wait.clone()), slice).await?;
            // A destination that says "timed out" early is not asked again and again.
            if !waited.timed_out || left <= WAIT_SLICE || began.elapsed() < slice / 2 {
                return Ok(waited);
            }
            wait.run_id = waited.run_id.map(|id| id.to_string());
        }
    }

    async fn send(&self, journey: &Journey, send: &calls::Send) -> Result<Receipt, Failed> {
        let (service, ticket) = (&self.service, abroad::ticket(journey.credential.thread(), send));
        for _ in 0..3 {
            let (leaving, again) = match service.begin_send(journey.clone(), send.clone(), ticket.clone()).await? {
                Sending::Repeat(receipt) => return Ok(receipt),
                Sending::Leaving { leaving, again } => (leaving, again),
            };
            let outcome = self
                .exchange::<Receipt>(&leaving, Duration::ZERO)
                .await
                .map(|answer| answer.map(|(receipt, _)| receipt));
            let maybe_done = again || outcome.as_ref().is_err_and(|failed| failed.maybe_done);
            let receipt = outcome.as_ref().ok().cloned().flatten();
            if receipt.is_some() || !maybe_done {
                let stored = service.end_send(journey.clone(), send.clone(), leaving.request, receipt).await;
                stored.map_err(|refusal| Failed { refusal, maybe_done: true })?;
            }
            match outcome {
                Ok(None) => {}
                Ok(Some(receipt)) => {
                    journey.count(service, &Call::Send(send.clone()), Ok(receipt.grant_id.as_ref()));
                    return Ok(receipt);
                }
                Err(Failed { mut refusal, .. }) => {
                    if matches!(refusal.code, Code::EnvironmentUnreachable | Code::Unavailable) {
                        refusal.message += match (maybe_done, &send.client_request_id) {
                            (false, _) => " The message was not sent. Try again later.",
                            (true, Some(_)) => {
                                " The message may have arrived. Retry with the same clientRequestId, which never starts the work twice."
                            }
                            (true, None) => {
                                " The message may have arrived. Read the thread before sending it again, and give a clientRequestId next time."
                            }
                        };
                    }
                    return Err(Failed { refusal, maybe_done });
                }
            }
        }
        Err(changing().into())
    }

    /// One environment's threads, as many as the page could need.
    async fn list_in(&self, journey: &Journey, list: &calls::List) -> Result<Listing> {
        let page = |cursor| Call::List(calls::List { cursor, limit: Some(usize::MAX), ..list.clone() });
        let fetch =
            async |call| self.fetch::<Listing>(journey, &call, Duration::ZERO).await.map_err(|failed| failed.refusal);
        let mut all = fetch(page(0)).await?;
        for _ in 1..MAX_PAGES {
            let Some(next) =
                all.next_cursor.filter(|_| all.threads.len() < list.cursor.saturating_add(list.page_size()))
            else {
                break;
            };
            let mut more = fetch(page(next)).await?;
            all.threads.append(&mut more.threads);
            all.next_cursor = more.next_cursor;
        }
        Ok(all)
    }

    /// The threads here and in every environment that answers.
    async fn list_everywhere(
        &self,
        caller: &Caller,
        route: &Route,
        list: &calls::List,
        journey: impl Fn(EnvironmentId) -> Journey,
    ) -> Result<Listing> {
        let service = &self.service;
        let mut all = service.list_all_for(caller, route, list)?;
        let journeys = service.read(|tx| {
            let journeys =
                links::all_outbound(tx)?.into_iter().map(|link| (link.peer.name, journey(link.peer.environment)));
            Ok(Vec::from_iter(journeys.filter(|(_, journey)| journey.prepare(tx, &Call::List(list.clone())).is_ok())))
        })?;
        let answers = join_all(journeys.iter().map(|(_, journey)| self.list_in(journey, list))).await;
        for ((name, journey), answer) in journeys.into_iter().zip(answers) {
            match answer {
                Ok(mut listing) => {
                    all.total = all.total.saturating_add(listing.total);
                    all.grant_id = all.grant_id.or(listing.grant_id);
                    all.threads.append(&mut listing.threads);
                }
                Err(ended) if matches!(ended.code, Code::GrantRevoked | Code::GrantExpired) => {}
                Err(why) => {
                    all.unreachable_environments.push(Unreachable { environment_id: journey.environment, name, why })
                }
            }
        }
        Ok(list.page(all))
    }
}

fn changing() -> Refusal {
    Refusal::new(Code::Unavailable, "The link or the grant kept changing during the call. Try again.")
}
