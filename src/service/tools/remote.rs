//! What a tool needs to cross a link, and where each call is answered. The wire is in `link/`.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    kernel::{
        Refusal, Result, Service,
        links::remote_calls::{Outgoing, RemoteCall},
        mailbox::Receipt,
    },
    model::{EnvironmentId, GrantId, SentFile},
    service::files::Staged,
};

/// A refusal, and whether the call may have been carried out all the same.
pub(crate) struct Failed {
    pub refusal: Refusal,
    pub maybe_done: bool,
}

impl From<Refusal> for Failed {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, maybe_done: false }
    }
}

/// A tool's arguments, as they cross a link.
pub(crate) trait RemoteTool: Serialize + Send + Sync {
    /// Its name in the link protocol.
    const WIRE_NAME: &str;
    type Answer: RemoteAnswer;
}

/// An answer from another environment.
pub(crate) trait RemoteAnswer: Serialize + DeserializeOwned + Send {
    /// Puts `there` beside each thread, whatever the answer itself says, and gives the grant that it names.
    fn mark(&mut self, here: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId>;
}

impl RemoteAnswer for Receipt {
    fn mark(&mut self, _: &EnvironmentId, there: &EnvironmentId) -> Option<GrantId> {
        self.environment_id = Some(there.clone());
        self.grant_id.clone()
    }
}

/// Carries calls to other environments.
pub(crate) trait Transport: Sync {
    fn service(&self) -> &Arc<Service>;

    /// A call that changes nothing. It is authorized again when authority here changes, and before its answer is given.
    /// The destination may take `wait` to answer. Gives the grant that the answer names, too.
    fn fetch<T: RemoteTool>(
        &self,
        remote: &RemoteCall,
        call: &T,
        wait: Duration,
    ) -> impl Future<Output = Result<(T::Answer, Option<GrantId>), Failed>> + Send;

    /// Copies the files that an answer offered, for as long as the call is allowed.
    fn download(&self, remote: &RemoteCall, offered: &[SentFile]) -> impl Future<Output = Result<Staged>> + Send;

    /// Sends a message with its files. It is recorded here before it leaves and again with its receipt. `call` makes the
    /// call from the message's correlation id.
    fn send<T: RemoteTool<Answer = Receipt>>(
        &self,
        remote: &RemoteCall,
        message: Outgoing,
        call: impl Fn(String) -> T + Send,
    ) -> impl Future<Output = Result<Receipt, Failed>> + Send;
}
