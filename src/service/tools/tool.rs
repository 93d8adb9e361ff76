//! What every tool has in common.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    arguments::Schema,
    remote::{Failed, Transport},
};
use crate::{
    grant::{Action, Target},
    kernel::{
        ReadTx, Refusal, Result, Service,
        access::{Actor, Caller, Inquiry},
        context::Context,
        identity::credentials::ThreadCredential,
        links::remote_calls::RemoteCall,
    },
    model::{Address, EnvironmentId, SentFile, ThreadId},
};

const DEFAULT_TIMEOUT_MS: u64 = 25_000;
/// Agents cut a tool call at 30 or 60 seconds.
const MAX_TIMEOUT_MS: u64 = 45_000;

pub(crate) fn timeout(milliseconds: Option<u64>) -> Duration {
    Duration::from_millis(milliseconds.unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS))
}

/// What a call does, for MCP's hints to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    ReadOnly,
    /// It changes something, and doing so again changes nothing more.
    Idempotent,
    /// It starts or stops another thread's work.
    Destructive,
}

/// A tool's arguments.
pub(crate) trait Tool: DeserializeOwned + JsonSchema + Send + Sync {
    const NAME: &str;
    const TITLE: &str;
    const EFFECT: Effect;
    /// Its name in the link protocol, if it can cross a link. It then takes the arguments of [`Route`] too.
    const LINK_NAME: Option<&str> = None;

    type Output: Serialize + Send;

    /// Answers from what this environment holds.
    fn call(
        self,
        service: &Arc<Service>,
        caller: Caller,
        route: Route,
    ) -> impl Future<Output = Result<Self::Output>> + Send;

    /// For a tool that can cross a link: what it asks for, and of which thread.
    fn aim(&self) -> Option<(Action, Option<ThreadId>)> {
        None
    }

    /// Has another environment answer. By default no grant allows that, and `prepare` says why.
    fn call_remote(
        &self,
        links: &impl Transport,
        remote: &RemoteCall,
    ) -> impl Future<Output = Result<Self::Output, Failed>> + Send {
        let refusal = links.service().read(|tx| remote.prepare(tx)).err();
        std::future::ready(Err(refusal.unwrap_or_else(Refusal::no_such_thread).into()))
    }

    /// Answers a thread of this environment. A tool that gathers from several environments replaces this.
    fn route(
        self,
        links: &impl Transport,
        credential: &ThreadCredential,
        route: Route,
    ) -> impl Future<Output = Result<Self::Output>> + Send {
        call_where_named(self, links, credential, route)
    }
}

/// Answers a call here, or across the link that `route` names.
pub(super) async fn call_where_named<T: Tool>(
    tool: T,
    links: &impl Transport,
    credential: &ThreadCredential,
    route: Route,
) -> Result<T::Output> {
    let (service, caller) = (links.service(), Caller::Thread(credential.clone()));
    let elsewhere = route.environment.clone().filter(|environment| *environment != service.environment);
    let (Some(environment), Some((action, target))) = (elsewhere, tool.aim()) else {
        return tool.call(service, caller, route).await;
    };
    let remote = RemoteCall { credential: credential.clone(), environment, grant: route.grant.clone(), action, target };
    if !service.read(|tx| remote.is_granted(tx))? {
        return tool.call(service, caller, route).await;
    }
    // Boxed, so that a local call does not carry a remote one's state.
    let Failed { refusal, maybe_done } = match Box::pin(tool.call_remote(links, &remote)).await {
        Ok(answer) => return Ok(answer),
        Err(failed) => failed,
    };
    // With links both ways, a right to reply comes after the caller's own grants.
    if let Some(thread) = remote.target.as_ref().filter(|_| action.delivers() && !maybe_done) {
        let target = Target::Unknown(route.to(service, thread));
        let may_reply = |tx: ReadTx| {
            let request = Actor::reading(tx, &caller, route.grant.as_deref())?.request(action, target);
            Ok(Inquiry::new(tx).decide(&request).is_ok())
        };
        if service.read(may_reply)? {
            return tool.call(service, caller, route).await;
        }
    }
    service.read(|tx| {
        remote.count_refused(tx, refusal.code)?;
        Err(remote.name_causes(tx, refusal))
    })
}

/// Where a call goes, and under which grant.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct Route {
    /// Use exactly this grant. Usually left out.
    #[serde(rename = "grantId")]
    pub grant: Option<String>,
    /// For another machine: the environmentId given beside the id.
    #[serde(rename = "environmentId")]
    pub environment: Option<EnvironmentId>,
    /// The files that another environment has put here for this call.
    #[serde(skip)]
    pub uploaded: Vec<SentFile>,
}

impl Route {
    pub fn to(&self, context: &Context, thread: &ThreadId) -> Address {
        Address::new(self.environment.as_ref().unwrap_or(&context.environment).clone(), thread.clone())
    }
}

/// A tool as it is listed.
pub(crate) struct Definition {
    pub name: &'static str,
    pub title: &'static str,
    pub effect: Effect,
    pub link_name: Option<&'static str>,
    pub schema: Schema,
}

impl Definition {
    pub(super) fn of<T: Tool>() -> Self {
        let mut schema = Schema::of::<T>();
        if T::LINK_NAME.is_some() {
            schema.include(Schema::of::<Route>());
        }
        Self { name: T::NAME, title: T::TITLE, effect: T::EFFECT, link_name: T::LINK_NAME, schema }
    }
}
