//! `tools/list` and `tools/call`

use axum::{http::StatusCode, response::Response};
use serde_json::{Map, Value, json};

use super::{
    message::Params,
    rpc::{self, Error, INVALID_PARAMS},
};
use crate::{
    link::Links,
    service::{
        Code, Refusal, Result, Service,
        identity::credentials::ThreadCredential,
        tools::{self, Answer, DEFINITIONS, Definition, Effect, Parsed},
    },
};

pub(super) fn list() -> Value {
    let describe = |tool: &Definition| {
        json!({
            "name": tool.name,
            "title": tool.title,
            "description": tool.schema.description(),
            "inputSchema": tool.schema.published(),
            "annotations": {
                "readOnlyHint": tool.effect == Effect::ReadOnly,
                "destructiveHint": tool.effect == Effect::Destructive,
                "idempotentHint": tool.effect != Effect::Destructive,
                "openWorldHint": false,
            },
        })
    };
    DEFINITIONS.iter().map(describe).collect()
}

pub(super) struct ToolCall {
    tool: &'static Definition,
    arguments: Map<String, Value>,
}

impl ToolCall {
    pub fn new(params: Params) -> Result<Self, Error> {
        let status = if params.lacks_capabilities() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        let invalid = |message: String| Error::new(INVALID_PARAMS, message).with_status(status);
        let Params { name, arguments, .. } = params;
        let name = name.as_str().unwrap_or_default().trim();
        let tool = DEFINITIONS.iter().find(|tool| tool.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Vec::from_iter(DEFINITIONS.iter().map(|tool| tool.name)).join(", ");
            invalid(format!("no such tool; there are {names}"))
        })?;
        match arguments {
            Value::Object(arguments) => Ok(Self { tool, arguments }),
            Value::Null => Ok(Self { tool, arguments: Map::new() }),
            _ => Err(invalid("arguments must be an object".into())),
        }
    }

    /// A caller that hangs up drops this future, which ends a wait. The writer finishes a write either way.
    pub async fn answer(self, service: &Service, links: &Links, credential: &ThreadCredential) -> Result<Answer> {
        let answer = async {
            service.presence.note_call(credential.thread(), service.now())?;
            let Parsed { call, route, ignored } = self.tool.parse(self.arguments)?;
            let answer = links.answer(credential, route, call).await?;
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
                service.count_thread_refusal(credential.thread(), "call", refusal.code);
            }
        })
    }
}

/// Some agents show their model only the text, and others only the structure, so a result has both.
pub(super) fn respond(id: &Value, answer: Result<Answer>, is_stateless: bool) -> Response {
    let answer = answer.map_err(|Refusal { code, message }| {
        json!({ "_tag": "OrchestratorMcpFailure", "code": code, "message": message }).to_string()
    });
    let text = answer.as_ref().map_or_else(String::as_str, Answer::as_json);
    rpc::respond(id, text.len() * 5 / 2, |body| {
        body.extend_from_slice(br#"{"content":[{"type":"text","text":"#);
        serde_json::to_writer(&mut *body, text)?;
        let mut push = |json: &str| body.extend_from_slice(json.as_bytes());
        push("}],");
        if is_stateless {
            push(r#""resultType":"complete","#);
        }
        if answer.is_ok() {
            push(r#""isError":false,"structuredContent":"#);
            push(text);
        } else {
            push(r#""isError":true"#);
        }
        push("}");
        Ok(())
    })
}
