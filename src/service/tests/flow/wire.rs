//! Carries calls and syncs between two services, in place of the link's HTTP client.

use serde_json::{Value, json};

use crate::{
    grant::Action,
    kernel::{
        Result,
        grants::linked,
        identity::credentials::ThreadCredential,
        links::{
            outbound,
            protocol::{Outcome, Redeem},
            remote_calls::{self, Outgoing, Prepared, RemoteCall, Sending},
        },
        mailbox::questions,
    },
    model::Address,
    service::tests::{ExposeSecret, Rig, call, merged, parsed},
};

/// Lets `near` reach `project` of `far`, on these terms.
pub async fn link(near: &Rig, far: &Rig, terms: Value) {
    // The name is reserved, and nothing here connects anywhere.
    far.service.link_listener.get_or_init(|| Some("https://link.invalid".into()));
    let (invite, _) = far.service.invite(parsed(terms)).await.unwrap();
    let redeem = Redeem { secret: invite.secret.expose_secret().into(), key: near.service.identity.public() };
    let status = far.service.redeem(near.service.environment.clone(), redeem).await.unwrap();
    near.service.add_link(invite, "far".into(), status).await.unwrap();
}

/// Syncs until neither side has news.
pub async fn sync(near: &Rig, far: &Rig) {
    let there = &far.service.environment;
    let next = || near.service.read(|tx| outbound::next_sync(tx, &linked::outbound(tx, there)?.unwrap(), None));
    while let Some(sync) = next().unwrap() {
        let synced = far.service.sync(far.service.server(), &near.service.environment, sync.clone()).await.unwrap();
        let had_news = sync.has_news() || !synced.messages.is_empty();
        near.service.take_synced(near.service.server(), there.clone(), sync, synced).await.unwrap();
        if !had_news {
            return;
        }
    }
}

async fn exchange(near: &Rig, far: &Rig, prepared: &Prepared, name: &str, arguments: Value) -> Result<Value> {
    let forwarded = json!({"caller": prepared.caller, "grants": prepared.grants, "call": call(name, arguments)});
    match far.service.answer_forwarded(&near.service.environment, parsed(forwarded)).await? {
        Outcome::Answer(answered) => Ok(json!(answered.answer)),
        Outcome::Refused { refusal, .. } => Err(refusal),
    }
}

/// A call of `send`, `read`, `wait` or `cancel` by a thread of `near`.
pub async fn forward(near: &Rig, far: &Rig, caller: &ThreadCredential, name: &str, arguments: Value) -> Result<Value> {
    let action = match name {
        "send" => Action::send(None, arguments["replyWhenDone"] == true),
        "read" => Action::Read,
        "wait" => Action::Wait,
        _ => Action::CancelQueued,
    };
    let target = Address::new(far.service.environment.clone(), parsed(&arguments["threadId"]));
    let remote = RemoteCall {
        credential: caller.clone(),
        environment: target.environment.clone(),
        grant: None,
        action,
        target: Some(target.thread.clone()),
    };
    if name != "send" {
        return exchange(near, far, &near.service.read(|tx| remote.prepare(tx))?, name, arguments).await;
    }
    let ids = |id| near.service.read(|tx| questions::remote_ids(tx, caller.thread(), &target, id));
    let (answers, id_there) = arguments["answersRunId"].as_str().map(ids).transpose()?.unzip();
    let message = Outgoing {
        to: target.thread.clone(),
        text: parsed(&arguments["message"]),
        correlation_id: None,
        retry: None,
        ticket: remote_calls::ticket(caller.thread(), None),
        project: None,
        answers,
        files: Vec::new(),
        result_once: false,
    };
    let arguments = merged(arguments, json!({"clientRequestId": message.ticket, "answersRunId": id_there}));
    let (recording, recorded) = (remote.clone(), message.clone());
    let begun = near.service.write(move |tx| recording.begin_send(tx, &recorded)).await?;
    let Sending::Recorded { prepared, .. } = begun else { panic!("it has no retry key") };
    let answer = exchange(near, far, &prepared, name, arguments).await;
    let receipt = answer.as_ref().ok().map(parsed);
    near.service.write(move |tx| remote.end_send(tx, &message, prepared.grants, receipt)).await?;
    answer
}
