//! The hand-off tools, for runs in another environment.

use std::time::Duration;

use super::{Links, exchange::Failed};
use crate::{
    grant::Action,
    model::{Address, EnvironmentId, RunId, RunStatus},
    service::{
        Result,
        access::Caller,
        identity::credentials::ThreadCredential,
        links::remote_calls::{self, Outgoing, RemoteCall},
        mailbox::{Receipt, answers},
        tools::{
            Destinations, HandoffRow, Route, Tool,
            handoff_cancel::HandoffCancel,
            handoff_list::{HandoffList, Handoffs},
            handoff_start::HandoffStart,
        },
    },
};

/// The most runs that one call asks about.
const MAX_RUNS: usize = 100;

/// One `handoff_list` call's way to the environments in which its caller has runs.
struct Linked<'a> {
    links: &'a Links,
    credential: &'a ThreadCredential,
    grant: Option<String>,
    text_offset: usize,
    /// The environments whose answer was counted for the audit log.
    counted: parking_lot::Mutex<Vec<EnvironmentId>>,
}

impl Destinations for Linked<'_> {
    async fn rows(&self, environment: &EnvironmentId, runs: Vec<RunId>) -> Result<Vec<HandoffRow>> {
        let (credential, environment, grant) = (self.credential.clone(), environment.clone(), self.grant.clone());
        let remote = RemoteCall { credential, environment, grant, action: Action::Wait, target: None };
        let mut rows = Vec::new();
        for chunk in runs.chunks(MAX_RUNS) {
            let mut list = HandoffList::of_runs(chunk, self.text_offset);
            // Every page has a row, so there are no more pages than runs.
            for _ in chunk {
                let (page, _) =
                    self.links.fetch(&remote, &list, Duration::ZERO).await.map_err(|failed| failed.refusal)?;
                rows.extend(page.handoffs);
                list.cursor = page.next_cursor;
                if list.cursor.is_none() {
                    break;
                }
            }
        }
        let mut counted = self.counted.lock();
        if !counted.contains(&remote.environment) {
            let service = &self.links.service;
            remote.count_allowed(
                service,
                service.read(|tx| remote.prepare(tx))?.grants.first().map(|it| it.grant_id.clone()),
            );
            counted.push(remote.environment);
        }
        Ok(rows)
    }
}

impl Links {
    pub(super) async fn list_handoffs(
        &self,
        credential: &ThreadCredential,
        route: &Route,
        list: &HandoffList,
    ) -> Result<Handoffs> {
        let (grant, text_offset) = (route.grant.clone(), list.text_offset);
        let linked = Linked { links: self, credential, grant, text_offset, counted: Default::default() };
        list.call_with(&self.service, &Caller::Thread(credential.clone()), route, &linked).await
    }

    pub(super) async fn forward_start(&self, remote: &RemoteCall, start: &HandoffStart) -> Result<Receipt, Failed> {
        let sender = self.service.address(remote.credential.thread());
        let ticket = remote_calls::ticket(&sender.thread, start.client_request_id.as_ref());
        let message = Outgoing {
            to: HandoffStart::remote_thread_id(&sender.environment, &ticket),
            text: start.message.clone(),
            correlation_id: start.correlation_id.clone(),
            retry: start.retry(&sender, &remote.environment),
            ticket: ticket.clone(),
            project: Some(start.project_id.clone()),
            answers: None,
        };
        let call = |id| {
            let mut call = start.clone();
            (call.client_request_id, call.correlation_id) = (Some(ticket.clone()), Some(id));
            call
        };
        self.send(remote, message, call).await
    }

    /// Only the destination knows whether the run has started, so a grant that lists either operation may leave.
    pub(super) async fn forward_cancel(
        &self,
        remote: &RemoteCall,
        cancel: &HandoffCancel,
    ) -> Result<<HandoffCancel as Tool>::Output, Failed> {
        let (cancelled, grant) = self.fetch(remote, cancel, Duration::ZERO).await?;
        let had_started = cancelled.status == RunStatus::Interrupted;
        let action = if had_started { Action::Cancel } else { Action::CancelQueued };
        RemoteCall { action, ..remote.clone() }.count_allowed(&self.service, grant);
        if had_started {
            let (caller, run) = (remote.credential.thread().clone(), cancelled.run_id.clone());
            let asker = Address::new(remote.environment.clone(), cancel.thread_id.clone());
            self.service.write(move |tx| answers::withdraw(tx, &caller, &asker, &run)).await?;
        }
        Ok(cancelled)
    }
}
