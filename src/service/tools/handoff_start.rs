//! `handoff_start`

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    extras,
    remote::{Failed, RemoteTool, Transport},
    thread_send,
    tool::{Effect, Route, Tool},
};
use crate::{
    grant::Action,
    kernel::{
        ReadTx, Refusal, Result, Service,
        access::{Actor, Caller},
        context::{
            digest,
            input::{MAX_KEY_CHARS, MAX_MESSAGE_CHARS, MAX_NAME_CHARS},
        },
        grants::linked,
        links::remote_calls::{self, Outgoing, RemoteCall},
        mailbox::{self, Content, Receipt, retry::Retry},
    },
    model::{Address, EnvironmentId, InteractionMode, ProjectId, ThreadId},
    service::hosts::{
        started::{self, NewWorker},
        workspaces::NewWorkspace,
    },
};

/// Start a new agent thread in a project, and give it a task. In a git repository it gets its own clone and branch,
/// so several can work at once: tell it to commit there. Returns threadId, runId and branch at once. Outside your own
/// project your grant must list start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HandoffStart {
    /// Your own project's id, or one from grant_list.
    pub project_id: ProjectId,
    /// All that the new agent needs, in 1 to 120000 characters.
    #[schemars(length(min = 1, max = MAX_MESSAGE_CHARS), extend("verbatim" = true))]
    pub message: String,
    /// Paths of files in your own folder, or that you were sent. It gets copies.
    #[serde(default, skip_serializing)]
    files: Vec<String>,
    /// The branch or commit to begin at, such as another worker's branch. By default, what is checked out.
    #[schemars(length(max = MAX_NAME_CHARS))]
    base: Option<String>,
    /// plan makes a worker that changes nothing, such as a reviewer.
    interaction_mode: Option<InteractionMode>,
    /// A short name for the thread and its branch.
    #[schemars(length(max = MAX_NAME_CHARS))]
    title: Option<String>,
    /// Which of the project's agents. By default, its first.
    #[schemars(length(max = MAX_NAME_CHARS))]
    agent: Option<String>,
    /// Which of the project's models. Usually left out.
    #[schemars(length(max = MAX_NAME_CHARS))]
    model: Option<String>,
    /// false works in the project's own folder instead.
    worktree: Option<bool>,
    /// By default the result comes to you as a message, unless a wait or a list has given it.
    reply_when_done: Option<bool>,
    /// A key of your own for this request. A retry with it never acts twice.
    #[schemars(length(max = MAX_KEY_CHARS))]
    pub client_request_id: Option<String>,
    /// Ties related messages together.
    #[schemars(length(max = MAX_KEY_CHARS))]
    pub correlation_id: Option<String>,
}

impl Tool for HandoffStart {
    const NAME: &str = "handoff_start";
    const TITLE: &str = "Start a worker";
    const EFFECT: Effect = Effect::Destructive;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Receipt;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Receipt> {
        if route.environment.as_ref().is_some_and(|id| *id != service.environment) {
            return Err(Refusal::no_such_project());
        }
        let (project, base) = (self.project_id.clone(), self.base.clone());
        let workspace = match self.worktree {
            Some(false) => None,
            _ => service.read_long(move |tx| NewWorkspace::of(tx, &project, base.as_deref())).await?,
        };
        let retry = |sender: &Address| self.retry(sender, &service.environment);
        let staged = extras::stage(service, &caller, &route, &self.files, retry).await?;
        let started = staged.write(move |tx, files| {
            let actor = Actor::writing(tx, &caller, route.grant.as_deref())?;
            Retry::once(self.retry(actor.address(), &tx.context.environment).as_ref(), tx, |tx| {
                let id = match (&self.client_request_id, actor.thread()) {
                    (Some(ticket), None) => Self::remote_thread_id(&actor.address().environment, ticket),
                    _ => ThreadId::generate(),
                };
                let permit =
                    actor.permit_start(tx.read(), &self.project_id, &id, self.interaction_mode, self.wants_result())?;
                if self.base.is_some() && workspace.is_none() {
                    return Err(Refusal::invalid(
                        "base needs a workspace, and this worker would work in the project's own folder. Leave it out.",
                    ));
                }
                let base_behind_upstream = workspace.as_ref().and_then(|it| it.behind_upstream);
                let thread = started::start(
                    tx,
                    &permit,
                    NewWorker { title: self.title, agent: self.agent, model: self.model, workspace },
                )?;
                let content = thread_send::content(
                    tx.read(),
                    &actor,
                    &self.message,
                    files,
                    self.correlation_id,
                    self.client_request_id,
                )?;
                let content = Content { result_once: self.reply_when_done.is_none(), ..content };
                let receipt = Receipt {
                    base_behind_upstream,
                    branch: Some(thread.branch().map(Into::into)),
                    ..mailbox::admit_first(tx, permit, content)?
                };
                thread_send::start_if_idle(tx, receipt)
            })
        });
        started.await
    }

    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        Some((Action::start(self.wants_result()), None))
    }

    async fn call_remote(&self, links: &impl Transport, remote: &RemoteCall) -> Result<Receipt, Failed> {
        links.service().read(|tx| self.check_understood(tx, &remote.environment))?;
        let sender = links.service().address(remote.credential.thread());
        let ticket = remote_calls::ticket(&sender.thread, self.client_request_id.as_ref());
        let retry = |sender: &Address| self.retry(sender, &remote.environment);
        let staged = extras::stage_own(links.service(), &remote.credential, &self.files, retry).await?;
        let message = Outgoing {
            files: staged.files.clone(),
            result_once: self.reply_when_done.is_none(),
            to: Self::remote_thread_id(&sender.environment, &ticket),
            text: self.message.clone(),
            correlation_id: self.correlation_id.clone(),
            retry: self.retry(&sender, &remote.environment),
            ticket: ticket.clone(),
            project: Some(self.project_id.clone()),
            answers: None,
        };
        let call = |id| {
            let mut call = self.clone();
            (call.client_request_id, call.correlation_id) = (Some(ticket.clone()), Some(id));
            call
        };
        links.send(remote, message, call).await
    }
}

impl HandoffStart {
    pub fn wants_result(&self) -> bool {
        self.reply_when_done != Some(false)
    }

    /// A destination ignores an argument that it does not know, and a reviewer would then start free to write.
    fn check_understood(&self, tx: ReadTx, destination: &EnvironmentId) -> Result<()> {
        let is_plain = self.base.is_none() && self.interaction_mode.is_none() && self.model.is_none();
        if is_plain || linked::outbound(tx, destination)?.is_some_and(|link| link.revision >= 1) {
            return Ok(());
        }
        Err(Refusal::invalid(
            "That machine runs a hallpass that takes no base, interactionMode or model. Nothing was started. Leave \
             them out, or ask the user to upgrade it.",
        ))
    }

    pub fn retry(&self, caller: &Address, environment: &EnvironmentId) -> Option<Retry> {
        let (key, target) =
            (self.client_request_id.as_ref()?, Address::new(environment.clone(), caller.thread.clone()));
        let what = format!("start {} {}{}", self.project_id, self.message, extras::in_retry(&self.files));
        Retry::new(caller, Some(key), &target, &what)
    }

    /// The id of the thread that `source` starts with `ticket`. Both ends work it out, so the source can take that
    /// thread's result even if the receipt is lost.
    pub fn remote_thread_id(source: &EnvironmentId, ticket: &str) -> ThreadId {
        ThreadId::from_digest(&digest(&format!("{source} {ticket}")))
    }
}

impl RemoteTool for HandoffStart {
    const WIRE_NAME: &str = "start";
    type Answer = Receipt;
}
