//! The five calls that one thread makes on others. The same types cross a link.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Result, Service,
    access::Caller,
    page::{self, MAX_MESSAGE_CHARS},
    read::{Listing, Reading},
    send::{Interruption, Receipt},
    wait::Waited,
};
use crate::model::{Address, EnvironmentId, ProjectId, SendMode, ThreadId, string_enum};

const DEFAULT_TIMEOUT_MS: u64 = 25_000;
/// Agents cut a tool call at 30 or 60 seconds.
const MAX_TIMEOUT_MS: u64 = 45_000;
pub(crate) const MAX_KEY_CHARS: usize = 256;
const MAX_REASON_CHARS: usize = 2000;

pub(crate) fn timeout(milliseconds: Option<u64>) -> Duration {
    Duration::from_millis(milliseconds.unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS))
}

/// What every call may say about its way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    /// As the caller wrote it: a call that needs no grant ignores it.
    pub grant: Option<String>,
    pub environment: Option<EnvironmentId>,
}

impl Route {
    pub fn to(&self, service: &Service, thread: &ThreadId) -> Address {
        Address::new(self.environment.as_ref().unwrap_or(&service.environment).clone(), thread.clone())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Call {
    List(List),
    Read(Read),
    Send(Send),
    Wait(Wait),
    Interrupt(Interrupt),
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Answer {
    List(Listing),
    Read(Box<Reading>),
    Send(Receipt),
    Wait(Waited),
    Interrupt(Interruption),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct List {
    pub project_id: Option<ProjectId>,
    pub statuses: Vec<String>,
    pub title_contains: Option<String>,
    pub cursor: usize,
    pub limit: Option<usize>,
}

string_enum! {
    pub(crate) enum ReadView {
        Messages = "messages",
        /// With tool calls.
        Activity = "activity",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Read {
    pub thread_id: ThreadId,
    pub view: Option<ReadView>,
    pub after_position: Option<u64>,
    pub limit: Option<usize>,
    pub run_limit: Option<usize>,
    pub max_chars_per_item: Option<usize>,
    pub item_id: Option<String>,
    pub text_offset: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Send {
    pub thread_id: ThreadId,
    pub message: String,
    pub mode: Option<SendMode>,
    pub client_request_id: Option<String>,
    pub correlation_id: Option<String>,
    pub reply_when_done: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Wait {
    pub thread_id: ThreadId,
    pub run_id: Option<String>,
    pub timeout_ms: Option<u64>,
    pub text_offset: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Interrupt {
    pub thread_id: ThreadId,
    pub run_id: Option<String>,
    pub reason: Option<String>,
    pub client_request_id: Option<String>,
}

impl Call {
    pub fn check_sizes(&self) -> Result<()> {
        let optional =
            |field, text: &Option<String>, most| text.iter().try_for_each(|text| page::bounded(field, text, most));
        match self {
            Self::Send(send) => {
                page::bounded("message", &send.message, MAX_MESSAGE_CHARS)?;
                optional("clientRequestId", &send.client_request_id, MAX_KEY_CHARS)?;
                optional("correlationId", &send.correlation_id, MAX_KEY_CHARS)
            }
            Self::Interrupt(interrupt) => {
                optional("reason", &interrupt.reason, MAX_REASON_CHARS)?;
                optional("clientRequestId", &interrupt.client_request_id, MAX_KEY_CHARS)
            }
            Self::List(list) => optional("titleContains", &list.title_contains, MAX_REASON_CHARS),
            Self::Read(_) | Self::Wait(_) => Ok(()),
        }
    }
}

impl Service {
    /// Answers a call from what this environment holds.
    pub async fn answer(self: &Arc<Self>, caller: Caller, route: Route, call: Call) -> Result<Answer> {
        call.check_sizes()?;
        match call {
            Call::List(list) => self.list_for(&caller, &route, &list).map(Answer::List),
            Call::Read(read) => self.read_for(&caller, &route, &read).map(|reading| Answer::Read(Box::new(reading))),
            Call::Send(send) => self.send(caller, route, send).await.map(Answer::Send),
            Call::Wait(wait) => self.wait(&caller, &route, &wait).await.map(Answer::Wait),
            Call::Interrupt(interrupt) => self.interrupt(caller, route, interrupt).await.map(Answer::Interrupt),
        }
    }
}
