//! `hallpass mcp`: a bridge from MCP's stdio transport to the server's HTTP endpoint.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use super::tools::Tools;

/// Above the server's own limit, so that the server's refusal is the one that a client usually sees.
const LONGEST_LINE: usize = 16 << 20;
/// Past this many open requests, no more input is read.
const MAX_OPEN: usize = 512;
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;

/// Relays standard input to `tools` until it ends and every request is answered. Requests overlap, since some wait.
pub(crate) async fn bridge(mut tools: Tools) -> Result<()> {
    let mut input = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(LONGEST_LINE)).fuse();
    let mut output = FramedWrite::new(tokio::io::stdout(), LinesCodec::new());
    let (mut open, mut by_id) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    loop {
        let answer = tokio::select! {
            Some(line) = input.next(), if open.len() < MAX_OPEN => match serde_json::from_str::<Value>(line?.trim()) {
                Ok(message) if message["method"] == "notifications/cancelled" => {
                    // Over HTTP, closing the request is what cancels it.
                    by_id.remove(&message["params"]["requestId"].to_string()).inspect(|request| request.abort());
                    None
                }
                Ok(message) => {
                    by_id.retain(|_, request| !request.is_finished());
                    by_id.insert(message["id"].to_string(), open.spawn(relay(tools.clone(), message)));
                    None
                }
                Err(error) if error.is_eof() && error.column() == 0 => None,
                Err(error) => Some(failure(&Value::Null, PARSE_ERROR, &format!("the line is not JSON: {error}"))),
            },
            Some(answer) = open.join_next() => answer.ok().flatten(),
            else => return Ok(()),
        };
        if let Some(answer) = answer {
            if let Some(revision) = answer["result"]["protocolVersion"].as_str() {
                tools.set_revision(revision);
            }
            output.send(answer.to_string()).await?;
        }
    }
}

/// The answer to one message. A notification has none.
async fn relay(tools: Tools, message: Value) -> Option<Value> {
    let answer = tools.exchange(&message).await;
    let id = message.get("id").filter(|_| message.get("method").is_some());
    match (answer, id) {
        (Ok(answer), _) => answer,
        (Err(error), Some(id)) => Some(failure(id, INTERNAL_ERROR, &format!("{error:#}"))),
        (Err(_), None) => None,
    }
}

fn failure(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
