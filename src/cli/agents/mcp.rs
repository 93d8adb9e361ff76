//! `hallpass mcp`: a bridge from MCP's stdio transport to the server's HTTP endpoint.

use std::{collections::HashMap, io, pin::pin};

use anyhow::Result;
use futures_util::{SinkExt, Stream, StreamExt, stream};
use rmcp::model::{ErrorCode, RequestId};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    task::{AbortHandle, JoinSet},
};
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::{
    envelope::{Envelope, Kind},
    tools::Tools,
};

/// Above the server's own limit, so that the server's refusal is the one that a client usually sees.
const LONGEST_LINE: u64 = 16 << 20;
/// Past this many open requests, no more input is read.
const MAX_OPEN: usize = 512;

enum Line {
    Whole(Vec<u8>),
    TooLong,
}

/// The lines of standard input. One that is too long is read to its end, and not kept.
fn lines() -> impl Stream<Item = io::Result<Line>> {
    stream::try_unfold(BufReader::new(tokio::io::stdin()), async |mut input| {
        let mut bytes = Vec::new();
        let mut is_too_long = false;
        loop {
            let length = (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await?;
            if (length as u64) < LONGEST_LINE || bytes.ends_with(b"\n") {
                break;
            }
            is_too_long = true;
            bytes.clear();
        }
        let line = if is_too_long { Some(Line::TooLong) } else { (!bytes.is_empty()).then_some(Line::Whole(bytes)) };
        Ok(line.map(|line| (line, input)))
    })
}

/// The requests that the server has not answered yet. They overlap, since some wait.
struct Bridge {
    tools: Tools,
    open: JoinSet<Option<Value>>,
    by_id: HashMap<RequestId, AbortHandle>,
}

/// Relays standard input to `tools` until it ends and every request is answered.
pub(crate) async fn bridge(tools: Tools) -> Result<()> {
    let mut input = pin!(lines().fuse());
    let mut output = FramedWrite::new(tokio::io::stdout(), LinesCodec::new());
    let mut bridge = Bridge { tools, open: JoinSet::new(), by_id: HashMap::new() };
    loop {
        let answer = tokio::select! {
            Some(line) = input.next(), if bridge.open.len() < MAX_OPEN => bridge.accept(line?).err(),
            Some(answer) = bridge.open.join_next() => answer.ok().flatten(),
            else => return Ok(()),
        };
        if let Some(answer) = answer {
            if let Some(revision) = answer["result"]["protocolVersion"].as_str() {
                bridge.tools.set_revision(revision);
            }
            output.send(answer.to_string()).await?;
        }
    }
}

impl Bridge {
    /// Starts relaying the line, or gives the error that answers it.
    fn accept(&mut self, line: Line) -> Result<(), Value> {
        let Line::Whole(bytes) = line else {
            let message = format!("a line is at most {} MiB; send less", LONGEST_LINE >> 20);
            return Err(failure(None, ErrorCode::INVALID_REQUEST, &message));
        };
        let text = String::from_utf8(bytes).map_err(|error| {
            let id = Envelope::parse(&String::from_utf8_lossy(error.as_bytes())).unwrap_or_default().id;
            failure(id, ErrorCode::PARSE_ERROR, &format!("the line is not UTF-8: {error}"))
        })?;
        // Some shells put a byte order mark before what they pipe.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(());
        }
        let envelope = Envelope::parse(text)
            .map_err(|error| failure(None, ErrorCode::PARSE_ERROR, &format!("the line is not JSON: {error}")))?;
        if let Kind::Cancel(id) = &envelope.kind {
            // Over HTTP, closing the request is what cancels it.
            self.by_id.remove(id).inspect(|request| request.abort());
            return Ok(());
        }
        self.by_id.retain(|_, request| !request.is_finished());
        let id = envelope.id.clone();
        let request = self.open.spawn(relay(self.tools.clone(), envelope, text.into()));
        self.by_id.extend(id.map(|id| (id, request)));
        Ok(())
    }
}

/// The answer to one message, if it is to have one.
async fn relay(tools: Tools, envelope: Envelope, message: String) -> Option<Value> {
    let answer = tools.exchange(&envelope, message).await;
    if !matches!(envelope.kind, Kind::Request) {
        return None;
    }
    match answer {
        Ok(Some(Value::Object(mut answer))) => {
            // The server gives no id when it cannot parse a message, and the client would wait for ever.
            answer.insert("id".into(), json!(envelope.id));
            Some(answer.into())
        }
        Ok(batch) => batch,
        Err(error) => Some(failure(envelope.id, ErrorCode::INTERNAL_ERROR, &format!("{error:#}"))),
    }
}

fn failure(id: Option<RequestId>, code: ErrorCode, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
