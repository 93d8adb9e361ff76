//! A tool call, whichever way it was read.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::{
    http::App,
    link::Links,
    service::{
        Code, Refusal, Result,
        identity::credentials::ThreadCredential,
        tools::{self, Answer, Definition, Parsed},
    },
};

#[derive(Clone)]
pub(super) struct Server {
    pub service: App,
    pub links: Arc<Links>,
}

impl Server {
    pub async fn call(
        &self,
        credential: &ThreadCredential,
        tool: &Definition,
        arguments: Map<String, Value>,
    ) -> Result<Answer> {
        let answer = async {
            self.service.presence.note_call(credential.thread(), self.service.now())?;
            let Parsed { call, route, ignored } = tool.parse(arguments)?;
            let answer = self.links.answer(credential, route, call).await?;
            if ignored.is_empty() {
                return Ok(answer);
            }
            let mut answer = json!(answer);
            answer["ignoredArguments"] = ignored.into();
            tools::answer(&answer)
        };
        answer.await.inspect_err(|refusal| {
            // The access check counts its own refusals.
            if matches!(refusal.code, Code::RateLimited | Code::QueueFull | Code::ParentNotActive) {
                self.service.count_thread_refusal(credential.thread(), "call", refusal.code);
            }
        })
    }
}

pub(super) fn failure_text(Refusal { code, message }: &Refusal) -> String {
    json!({ "_tag": "OrchestratorMcpFailure", "code": code, "message": message }).to_string()
}
