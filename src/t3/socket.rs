//! T3's WebSocket, which carries Effect RPC: a request is answered by chunks, if it is a stream, and then an exit.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use url::Url;

use super::{
    failure::{Failure, Result},
    wire::Text,
};

/// The most that is read of one answer, here or over HTTP.
pub(super) const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct Socket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// One message can hold a list of frames.
    received: VecDeque<Frame>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Frame {
    #[serde(rename = "_tag")]
    tag: String,
    pub request_id: Option<String>,
    /// A chunk's items.
    #[serde(default)]
    pub values: Vec<Box<RawValue>>,
    exit: Option<Exit>,
}

#[derive(Deserialize)]
struct Exit {
    value: Option<Box<RawValue>>,
    #[serde(default)]
    cause: Vec<Cause>,
}

#[derive(Deserialize)]
struct Cause {
    error: Option<CauseError>,
}

#[derive(Deserialize)]
struct CauseError {
    message: Option<Text>,
}

impl Frame {
    /// Whether nothing more will come for its request.
    pub fn is_last(&self) -> bool {
        !matches!(self.tag.as_str(), "Chunk" | "Pong")
    }
}

/// The library's errors can quote the URL, which holds a ticket.
fn closed<E>(_: E) -> Failure {
    Failure::Unreachable("its socket closed".into())
}

impl Socket {
    pub async fn open(url: &Url) -> Result<Self> {
        let limit = Some(MAX_ANSWER_BYTES);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let opened = tokio_tungstenite::connect_async_with_config(url.as_str(), Some(config), true).await;
        Ok(Self { stream: opened.map_err(closed)?.0, received: VecDeque::new() })
    }

    async fn send(&mut self, frame: Value) -> Result<()> {
        self.stream.send(Message::text(frame.to_string())).await.map_err(closed)
    }

    /// `id` is a number, as text.
    pub async fn request(&mut self, id: &str, method: &str, payload: Value) -> Result<()> {
        self.send(json!({"_tag": "Request", "id": id, "tag": method, "payload": payload, "headers": []})).await
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.send(json!({"_tag": "Ping"})).await
    }

    /// Asks for a stream's next chunk.
    pub async fn acknowledge(&mut self, id: &str) -> Result<()> {
        self.send(json!({"_tag": "Ack", "requestId": id})).await
    }

    /// Cancelling this loses no frame.
    pub async fn next(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.received.pop_front() {
                return Ok(frame);
            }
            match self.stream.next().await.ok_or_else(|| closed(()))?.map_err(closed)? {
                Message::Text(text) if text.starts_with('[') => self.received = serde_json::from_str(&text)?,
                Message::Text(text) => return Ok(serde_json::from_str(&text)?),
                _ => {}
            }
        }
    }

    pub async fn call<T: DeserializeOwned>(mut self, method: &str, payload: Value) -> Result<T> {
        self.request("1", method, payload).await?;
        let exit = self.next().await?.exit.ok_or_else(|| Failure::Malformed(format!("{method} gave no result")))?;
        let _ = self.stream.close(None).await;
        match exit.value {
            Some(value) => Ok(serde_json::from_str(value.get())?),
            None => {
                let message = exit.cause.into_iter().find_map(|cause| cause.error?.message);
                Err(Failure::Rejected(message.map_or_else(|| format!("{method} failed"), |text| text.0)))
            }
        }
    }
}
