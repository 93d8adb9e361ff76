//! One call across a link: a read that is authorized again while it is out, or a send that is never made twice.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::{
    Links,
    answers::Remote,
    client::{ANSWER_TIMEOUT, Failure, quote},
};
use crate::{
    model::{Direction, GrantId},
    service::{
        Code, Refusal, Result,
        links::{
            protocol::{Forwarded, Outcome},
            remote_calls::{Outgoing, Prepared, RemoteCall, Sending},
        },
        mailbox::Receipt,
        tools::Tool,
    },
};

/// How often a call is prepared again because the link or a grant changed meanwhile.
const ATTEMPTS: usize = 3;
const MAX_RESULT_BYTES: usize = 64 << 10;

/// A refusal, and whether the call may have been carried out all the same.
pub(super) struct Failed {
    pub refusal: Refusal,
    pub maybe_done: bool,
}

impl From<Refusal> for Failed {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, maybe_done: false }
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

fn changing() -> Refusal {
    Refusal::new(Code::Unavailable, "The link or the grant kept changing during the call. Try again.")
}

impl Links {
    /// One round trip. `Ok(None)` says that the link had changed, and that the call should be prepared again.
    async fn exchange<T: Remote>(
        &self,
        prepared: &Prepared,
        call: &(impl Tool + Serialize),
        wait: Duration,
    ) -> Result<Option<(T, Option<GrantId>)>, Failed> {
        let (service, peer) = (&self.service, &prepared.link.peer);
        let request = Forwarded {
            caller: prepared.caller.clone(),
            project_name: Some(prepared.project_name.clone()),
            grants: prepared.grants.clone(),
            call: on_the_wire(call),
        };
        let outcome = self.client(&prepared.link)?.post(service, "call", &request, wait + ANSWER_TIMEOUT).await;
        service.note_contact(
            &peer.environment,
            Direction::Outbound,
            outcome.as_ref().err().map(|failure| failure.cause().into()),
        );
        match outcome {
            Ok(Outcome::<T>::Answer(mut answer)) => {
                let size = serde_json::to_vec(&answer).map_or(usize::MAX, |json| json.len());
                let grant = answer.mark(&service.environment, &peer.environment);
                let presented = |id: &GrantId| prepared.grants.iter().any(|it| it.grant_id == *id);
                if size >= MAX_RESULT_BYTES || !grant.as_ref().is_none_or(presented) {
                    return Err(Failed {
                        refusal: unreachable(&peer.name, "its answer does not follow the link protocol"),
                        maybe_done: true,
                    });
                }
                Ok(Some((answer, grant)))
            }
            Ok(Outcome::Refused { link: Some(status), .. }) => {
                Ok(service.follow_link(peer.clone(), status).await.map(|()| None)?)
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
    /// The destination may take `wait` to answer. Gives the grant that the answer names, too.
    pub(super) async fn fetch<T: Tool<Output: Remote> + Serialize>(
        &self,
        remote: &RemoteCall,
        call: &T,
        wait: Duration,
    ) -> Result<(T::Output, Option<GrantId>), Failed> {
        let service = &self.service;
        let mut watch = service.store.watch(remote.credential.thread());
        let prepare = || service.read(|tx| remote.prepare(tx));
        for _ in 0..ATTEMPTS {
            let prepared = prepare()?;
            let unchanged = || prepare().map(|now| now.grants == prepared.grants);
            let changed = async {
                loop {
                    watch.changed().await;
                    if !unchanged()? {
                        return Ok::<_, Refusal>(());
                    }
                }
            };
            let answer = tokio::select! {
                answer = self.exchange(&prepared, call, wait) => answer?,
                changed = changed => changed.map(|()| None)?,
                () = service.stopping.cancelled() => return Err(Refusal::stopping().into()),
            };
            if let (Some(answer), true) = (answer, unchanged()?) {
                return Ok(answer);
            }
        }
        prepare()?;
        Err(changing().into())
    }

    /// Sends a message, which is recorded here before it leaves and again with its receipt. `call` makes the call from
    /// the message's correlation id.
    pub(super) async fn send<T: Tool<Output = Receipt> + Serialize>(
        &self,
        remote: &RemoteCall,
        mut message: Outgoing,
        call: impl Fn(String) -> T,
    ) -> Result<Receipt, Failed> {
        let service = &self.service;
        for _ in 0..ATTEMPTS {
            let (recording, recorded) = (remote.clone(), message.clone());
            let (prepared, correlation_id, again) =
                match service.write(move |tx| recording.begin_send(tx, &recorded)).await? {
                    Sending::Repeat(receipt) => return Ok(receipt),
                    Sending::Recorded { prepared, correlation_id, again } => (prepared, correlation_id, again),
                };
            message.correlation_id = Some(correlation_id.clone());
            let outcome = self.exchange::<Receipt>(&prepared, &call(correlation_id), Duration::ZERO).await;
            let maybe_done = again || outcome.as_ref().is_err_and(|failed| failed.maybe_done);
            let receipt = outcome.as_ref().ok().cloned().flatten().map(|(receipt, _)| receipt);
            if receipt.is_some() || !maybe_done {
                let (recording, recorded) = (remote.clone(), message.clone());
                let stored = service.write(move |tx| recording.end_send(tx, &recorded, prepared.grants, receipt)).await;
                stored.map_err(|refusal| Failed { refusal, maybe_done: true })?;
            }
            match outcome {
                Ok(None) => {}
                Ok(Some((receipt, grant))) => {
                    remote.count_allowed(service, grant);
                    return Ok(receipt);
                }
                Err(Failed { mut refusal, .. }) => {
                    if matches!(refusal.code, Code::EnvironmentUnreachable | Code::Unavailable) {
                        refusal.message += next_step(maybe_done, message.retry.is_some());
                    }
                    return Err(Failed { refusal, maybe_done });
                }
            }
        }
        Err(changing().into())
    }
}

fn on_the_wire<T: Tool + Serialize>(call: &T) -> serde_json::Value {
    json!({ T::LINK_NAME.unwrap_or(T::NAME): call })
}

fn next_step(maybe_done: bool, has_retry_key: bool) -> &'static str {
    match (maybe_done, has_retry_key) {
        (false, _) => " The message was not sent. Try again later.",
        (true, true) => {
            " The message may have arrived. Retry with the same clientRequestId, which never starts the work twice."
        }
        (true, false) => {
            " The message may have arrived. Read the thread before sending it again, and give a clientRequestId next time."
        }
    }
}
