//! `t3_thread_send`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    extras,
    remote::{Failed, RemoteTool, Transport},
    tool::{Effect, Route, Tool},
};
use crate::{
    grant::Action,
    kernel::{
        ReadTx, Result, Service, WriteTx,
        access::{Actor, Caller},
        context::{
            input::{MAX_KEY_CHARS, MAX_MESSAGE_CHARS},
            questions, threads,
        },
        dispatch,
        links::remote_calls::{self, Outgoing, RemoteCall},
        mailbox::{self, Content, Delivery, Receipt, answers, retry::Retry, runs},
    },
    model::{Address, Extras, Host, RunStatus, SendMode, SentFile, ThreadId},
};

/// Give another thread a task, or write to a thread that messaged you. It returns a runId at once, not the answer: use
/// t3_thread_wait for that, or set replyWhenDone. Do not use it to return the result of a task that you were given:
/// your final answer already reaches the sender. A heldReason means that the message waits for the user; do not send it
/// again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadSend {
    /// The thread's id from t3_thread_list, not its title.
    pub thread_id: ThreadId,
    /// All that the other agent needs, in 1 to 120000 characters.
    #[schemars(length(min = 1, max = MAX_MESSAGE_CHARS), extend("verbatim" = true))]
    pub message: String,
    /// Paths of files in your own folder, or that you were sent. It gets copies.
    #[serde(default, skip_serializing)]
    pub files: Vec<String>,
    /// Usually left out. queue waits its turn, and is the only mode for a reply. In your own project alone: steer joins
    /// the running turn, restart replaces it, and auto steers where it can.
    pub mode: Option<SendMode>,
    /// A key of your own for this request. A retry with it never acts twice.
    #[schemars(length(max = MAX_KEY_CHARS))]
    pub client_request_id: Option<String>,
    /// Ties related messages together. By default, that of the run you are working on.
    #[schemars(length(max = MAX_KEY_CHARS))]
    pub correlation_id: Option<String>,
    /// Have the result sent to you as a message when the run ends, so you need not wait.
    #[serde(default)]
    pub reply_when_done: bool,
    /// The runId of that thread's question, if this message answers it.
    pub answers_run_id: Option<String>,
}

impl Tool for ThreadSend {
    const NAME: &str = "t3_thread_send";
    const TITLE: &str = "Send a message to a thread";
    const EFFECT: Effect = Effect::Destructive;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Receipt;

    /// The check and the effect share one transaction, so nothing gets in after a revoke has returned.
    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Receipt> {
        let to = route.to(service, &self.thread_id);
        let staged = extras::stage(service, &caller, &route, &self.files, |sender| self.retry(sender, &to)).await?;
        let sent = staged.write(move |tx, files| {
            let actor = Actor::writing(tx, &caller, route.grant.as_deref())?;
            Retry::once(self.retry(actor.address(), &to).as_ref(), tx, |tx| {
                let content =
                    content(tx.read(), &actor, &self.message, files, self.correlation_id, self.client_request_id)?;
                let receipt = if let Some(question) = self.answers_run_id {
                    let question = question.parse().map_err(|_| questions::not_open())?;
                    let permit = actor.permit_answer(tx.read(), &to, &question, self.reply_when_done)?;
                    answers::answer(tx, permit, content)?
                } else {
                    let permit = actor.permit_send(tx.read(), &to, self.mode, self.reply_when_done)?;
                    mailbox::admit(tx, permit, content)?
                };
                start_if_idle(tx, receipt)
            })
        });
        sent.await
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::send(self.mode, self.reply_when_done), Some(self.thread_id.clone())))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Receipt, Failed> {
        let (sender, target) =
            (remote.credential.thread(), Address::new(remote.environment.clone(), self.thread_id.clone()));
        let ticket = remote_calls::ticket(sender, self.client_request_id.as_ref());
        let question = self
            .answers_run_id
            .as_ref()
            .map(|id| links.service().read(|tx| mailbox::questions::remote_ids(tx, sender, &target, id)));
        let (answers, id_there) = question.transpose()?.unzip();
        let send = ThreadSend { answers_run_id: id_there.map(|id| id.to_string()), ..self.clone() };
        let retry = |sender: &Address| send.retry(sender, &target);
        let staged = extras::stage_own(links.service(), &remote.credential, &self.files, retry).await?;
        let message = Outgoing {
            files: staged.files.clone(),
            result_once: false,
            project: None,
            answers,
            retry: send.retry(&links.service().address(sender), &target),
            to: target.thread,
            text: send.message.clone(),
            correlation_id: send.correlation_id.clone(),
            ticket: ticket.clone(),
        };
        let call =
            |id| ThreadSend { client_request_id: Some(ticket.clone()), correlation_id: Some(id), ..send.clone() };
        links.send(remote, message, call).await
    }
}

impl ThreadSend {
    pub fn retry(&self, caller: &Address, target: &Address) -> Option<Retry> {
        let key = self.client_request_id.as_ref()?;
        Retry::new(caller, Some(key), target, &format!("send {}{}", self.message, extras::in_retry(&self.files)))
    }
}

/// A message from `sender`. Without a correlation id, it has that of the run that the sender is working on.
pub(super) fn content<'a>(
    tx: ReadTx,
    sender: &Actor,
    text: &'a str,
    files: &[SentFile],
    correlation_id: Option<String>,
    client_request_id: Option<String>,
) -> Result<Content<'a>> {
    let correlation_id = correlation_id.map_or_else(|| runs::correlation_id_for(tx, sender.thread()), Ok)?;
    Ok(Content {
        ticket: client_request_id,
        extras: Extras::of_files(files),
        ..Content::in_chain(text, &correlation_id)
    })
}

/// Lets the thread's host start the run now, and says so in the receipt if it did. An external thread's run is always
/// reported as queued, since its agent has yet to collect it.
pub(super) fn start_if_idle(tx: &mut WriteTx, mut receipt: Receipt) -> Result<Receipt> {
    dispatch::run(tx)?;
    let (Some(run), RunStatus::Queued) = (&receipt.run_id, receipt.status) else { return Ok(receipt) };
    let thread = threads::find(tx.read(), &receipt.thread_id)?;
    if thread.host != Host::External && thread.active_run.as_ref() == Some(run) {
        receipt.status = thread.host.first_phase().into();
        if receipt.delivery == Delivery::Queued {
            receipt.delivery = Delivery::Started;
        }
    }
    Ok(receipt)
}

impl RemoteTool for ThreadSend {
    const WIRE_NAME: &str = "send";
    type Answer = Receipt;
}
