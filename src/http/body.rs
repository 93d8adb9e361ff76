//! Reads a request's body whole, within limits on its size and on the time that it takes.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use futures_util::StreamExt;

use super::capacity::Slot;
use crate::kernel::{Code, Refusal, Result};

pub(super) const MAX_BODY: usize = 2 << 20;
/// A body that is too large is still read this far, or its sender would see a broken pipe and not the refusal.
const MAX_DRAINED: usize = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A body up to this size needs no room in its caller's share.
const SMALL_BODY: usize = 16 << 10;
/// Parsed, a small JSON value takes up to a hundred times its size, and a call that waits keeps it all that time.
const MAX_VALUES: usize = 256;

/// A large body waits for room in `slot`. The user's requests have none, and never wait.
pub(super) async fn read(body: Body, mut slot: Option<&mut Slot<'_>>) -> Result<Bytes> {
    let most = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_BODY as u64) as u32;
    let read = async {
        let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
        while size <= MAX_DRAINED
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|_| Refusal::invalid("the body ended early; send the request again"))?;
            size += chunk.len();
            if let Some(slot) = slot.as_mut().filter(|_| size > SMALL_BODY) {
                slot.reserve(most).await;
            }
            if size <= MAX_BODY {
                bytes.extend_from_slice(&chunk);
            }
        }
        if size > MAX_BODY {
            return Err(Refusal::new(Code::TooLarge, format!("a body is at most {} MiB; send less", MAX_BODY >> 20)));
        }
        if let Some(slot) = slot {
            slot.body_arrived(size);
        }
        Ok(bytes.into())
    };
    let late = || Refusal::invalid(format!("the body did not arrive within {} s; send it again", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, read).await.unwrap_or_else(|_| Err(late()))
}

/// Counts what a parser would allocate for. Whether the body is JSON at all is for the parser to say.
pub(super) fn check_value_count(body: &[u8]) -> Result<()> {
    let (mut values, mut in_text, mut escaped) = (1, false, false);
    for byte in body {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_text,
            b'"' => in_text = !in_text,
            b',' | b'[' | b'{' if !in_text => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        let message = format!("a call holds at most {MAX_VALUES} JSON values; leave out what the tool does not take");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_is_refused_after_30_seconds() {
        let (start, stalled) = (tokio::time::Instant::now(), futures_util::stream::pending::<Result<Bytes>>());
        let refusal = read(Body::from_stream(stalled), None).await.unwrap_err();
        assert_eq!((refusal.code, start.elapsed().as_secs()), (Code::InvalidRequest, 30));
    }
}
