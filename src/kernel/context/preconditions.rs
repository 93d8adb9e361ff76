//! Entity tags, with which a write is refused if its subject has changed since the writer read it (RFC 9110, 13.1.1).

use serde::Serialize;
use serde_json::json;

use super::{
    digest::digest,
    refusal::{Code, Refusal, Result},
};
use crate::model::{Modes, Project, Thread};

/// Something that the user can change.
pub(crate) trait Tagged {
    /// The fields that a write can change. Activity, such as a new message, must not make a write stale.
    fn settings(&self) -> impl Serialize;

    /// With its quotes, as the `ETag` header has it.
    fn etag(&self) -> String {
        format!("\"{}\"", &digest(&json!(self.settings()).to_string())[..32])
    }
}

/// The entity tags of an `If-Match` header. The default, for a request without one, matches anything.
#[derive(Clone, Debug, Default)]
pub(crate) struct IfMatch(pub Option<Vec<String>>);

impl IfMatch {
    /// Call it in the write's own transaction.
    pub fn check(&self, current: &impl Tagged) -> Result<()> {
        match &self.0 {
            Some(tags) if !tags.contains(&current.etag()) => Err(Refusal::new(
                Code::PreconditionFailed,
                "it has changed since it was read, so nothing was done; read it again, and send its new ETag in If-Match",
            )),
            _ => Ok(()),
        }
    }
}

impl Tagged for Project {
    fn settings(&self) -> impl Serialize {
        self
    }
}

impl Tagged for Thread {
    fn settings(&self) -> impl Serialize {
        thread_settings(&self.title, self.modes.as_target(), [self.host.agent(), self.model.as_deref()], self.archived)
    }
}

/// A stored thread and its view have the same tag.
pub(crate) fn thread_settings(
    title: &str,
    modes: Modes,
    agent_and_model: [Option<&str>; 2],
    archived: bool,
) -> impl Serialize {
    (title, modes, agent_and_model, archived)
}
