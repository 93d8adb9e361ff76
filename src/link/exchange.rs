//! One call across a link: a read that is authorized again while it is out, or a send that is never made twice.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Links,
    client::{ANSWER_TIMEOUT, Failure, quote},
};
use crate::{
    grant::Action,
    kernel::{
        Code, Refusal, Result, Service,
        links::{
            protocol::{Answered, Forwarded, Outcome},
            remote_calls::{Outgoing, Prepared, RemoteCall, Sending},
        },
        mailbox::Receipt,
    },
    model::{Direction, GrantId, SentFile},
    service::{
        files::{Staged, transfer},
        tools::remote::{Failed, RemoteAnswer, RemoteTool, Transport},
    },
};

/// How often a call is prepared again because the link or a grant changed meanwhile.
const ATTEMPTS: usize = 3;
/// How much longer a destination may take to answer a message with files.
const COPY_TIME: Duration = Duration::from_secs(20);
const MAX_RESULT_BYTES: usize = 64 << 10;

/// A destination may refuse a call, but not speak of the caller's own thread or credential.
pub(super) fn relay(name: &str, refusal: &Refusal) -> Refusal {
    let foreign = matches!(
        refusal.code,
        Code::ParentNotActive | Code::Unauthenticated | Code::Forbidden | Code::NotFound | Code::Conflict
    );
    Refusal::new(
        if foreign { Code::Unavailable } else { refusal.code },
        format!("The environment {name} says: {}", quote(&refusal.message)),
    )
}

pub(super) fn unreachable(name: &str, cause: &str) -> Refusal {
    Refusal::new(Code::EnvironmentUnreachable, format!("The environment {name} cannot be reached: {cause}."))
}

fn changing() -> Refusal {
    Refusal::new(Code::Unavailable, "The link or the grant kept changing during the call. Try again.")
}

impl Links {
    /// One round trip. `Ok(None)` says that the link had changed, and that the call should be prepared again.
    async fn exchange<T: RemoteTool>(
        &self,
        prepared: &Prepared,
        action: Action,
        call: &T,
        files: &[SentFile],
        wait: Duration,
    ) -> Result<Option<(T::Answer, Option<GrantId>)>, Failed> {
        let (service, peer) = (&self.service, &prepared.link.peer);
        let request = Forwarded {
            caller: prepared.caller.clone(),
            project_name: Some(prepared.project_name.clone()),
            grants: prepared.grants.clone(),
            call: json!({ T::WIRE_NAME: call }),
            files: files.into(),
        };
        let outcome = self.client(&prepared.link)?.post(service, "call", &request, wait + ANSWER_TIMEOUT).await;
        service.note_contact(
            &peer.environment,
            Direction::Outbound,
            outcome.as_ref().err().map(|failure| failure.cause().into()),
        );
        match outcome {
            Ok(Outcome::<T::Answer>::Answer(Answered { mut answer, uses })) => {
                let size = serde_json::to_vec(&answer).map_or(usize::MAX, |json| json.len());
                let grant = answer.mark(&service.environment, &peer.environment);
                let presented = |id: &GrantId| prepared.grants.iter().any(|it| it.grant_id == *id);
                if size >= MAX_RESULT_BYTES || !grant.as_ref().is_none_or(presented) {
                    return Err(Failed {
                        refusal: unreachable(&peer.name, "its answer does not follow the link protocol"),
                        maybe_done: true,
                    });
                }
                prepared.note_uses(service, action, uses);
                Ok(Some((answer, grant)))
            }
            Ok(Outcome::Refused { link: Some(status), .. }) => {
                Ok(service.follow_link(self.server, peer.clone(), status).await.map(|()| None)?)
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
}

impl Transport for Links {
    fn service(&self) -> &Arc<Service> {
        &self.service
    }

    async fn fetch<T: RemoteTool>(
        &self,
        remote: &RemoteCall,
        call: &T,
        wait: Duration,
    ) -> Result<(T::Answer, Option<GrantId>), Failed> {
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
                answer = self.exchange(&prepared, remote.action, call, &[], wait) => answer?,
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

    async fn download(&self, remote: &RemoteCall, offered: &[SentFile]) -> Result<Staged> {
        transfer::fetch(&self.service, &remote.environment, offered, |request| self.chunk_for(remote, request)).await
    }

    async fn send<T: RemoteTool<Answer = Receipt>>(
        &self,
        remote: &RemoteCall,
        mut message: Outgoing,
        call: impl Fn(String) -> T + Send,
    ) -> Result<Receipt, Failed> {
        let service = &self.service;
        for _ in 0..ATTEMPTS {
            self.upload(remote, &message.files).await?;
            let (recording, recorded) = (remote.clone(), message.clone());
            let (prepared, correlation_id, again) =
                match service.write(move |tx| recording.begin_send(tx, &recorded)).await? {
                    Sending::Repeat(receipt) => return Ok(receipt),
                    Sending::Recorded { prepared, correlation_id, again } => (prepared, correlation_id, again),
                };
            message.correlation_id = Some(correlation_id.clone());
            let arguments = call(correlation_id);
            let wait = if message.files.is_empty() { Duration::ZERO } else { COPY_TIME };
            let outcome = self.exchange(&prepared, remote.action, &arguments, &message.files, wait).await;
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
