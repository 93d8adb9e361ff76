//! What every tool has in common.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::arguments::Schema;
use crate::{
    model::{Address, EnvironmentId, ThreadId},
    service::{Result, Service, access::Caller, context::Context},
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
pub(crate) trait Tool: DeserializeOwned + JsonSchema {
    const NAME: &str;
    const TITLE: &str;
    const EFFECT: Effect;
    /// Its name in the link protocol, if it can cross a link. It then takes the arguments of [`Route`] too.
    const LINK_NAME: Option<&str> = None;

    type Output: Serialize;

    /// Answers from what this environment holds.
    fn call(
        self,
        service: &Arc<Service>,
        caller: Caller,
        route: Route,
    ) -> impl Future<Output = Result<Self::Output>> + Send;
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
