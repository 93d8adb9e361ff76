//! The lines between hallpass and an agent, with limits on what the agent may write.

use std::{
    io,
    num::NonZeroU32,
    sync::{Arc, OnceLock},
    time::Duration,
};

use agent_client_protocol::{Client, ConnectTo, Lines};
use futures_util::{SinkExt, StreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde::Deserialize;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
    time::timeout,
};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

use crate::model::text;

const LONGEST_LINE: usize = 16 << 20;
/// Output is counted in KiB, and a line is at least one.
const KIB_A_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(1023);
const KIB_AT_ONCE: NonZeroU32 = NonZeroU32::MIN.saturating_add(65_535);
const LONGEST_WRITE: Duration = Duration::from_secs(60);

/// The limit of the transport that the agent broke, if any.
pub(super) type Violation = Arc<OnceLock<String>>;

/// The transport for one agent. The protocol crate queues without bound, so a line is read only while `inbox` has room.
pub(super) fn transport<Event: Send + 'static>(
    stdin: ChildStdin,
    stdout: ChildStdout,
    inbox: mpsc::Sender<Event>,
    violation: Violation,
) -> impl ConnectTo<Client> {
    let outgoing = futures_util::sink::unfold(FramedWrite::new(stdin, LinesCodec::new()), {
        let violation = violation.clone();
        move |mut stdin, line: String| {
            let violation = violation.clone();
            async move {
                // A closed pipe is not reported here: the agent's last output and its exit say more.
                match timeout(LONGEST_WRITE, stdin.send(line)).await {
                    Ok(_) => Ok(stdin),
                    Err(_) => {
                        Err(io::Error::other(violation.get_or_init(|| "stopped reading its input".into()).clone()))
                    }
                }
            }
        }
    });
    let reader = Reader {
        lines: FramedRead::new(stdout, LinesCodec::new_with_max_length(LONGEST_LINE)),
        limiter: RateLimiter::direct(Quota::per_second(KIB_A_SECOND).allow_burst(KIB_AT_ONCE)),
    };
    let incoming = stream::unfold((reader, inbox, violation), |(mut reader, inbox, violation)| async move {
        tokio::task::yield_now().await;
        drop(inbox.reserve().await.ok()?);
        let line = reader.next().await.map_err(|cause| violation.set(cause)).ok()??;
        Some((Ok(line), (reader, inbox, violation)))
    });
    Lines::new(outgoing, incoming)
}

struct Reader {
    lines: FramedRead<ChildStdout, LinesCodec>,
    limiter: DefaultDirectRateLimiter,
}

#[derive(Deserialize)]
struct Envelope {
    jsonrpc: String,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<String>, String> {
        while let Some(line) = self.lines.next().await {
            let line = line.map_err(|error| match error {
                LinesCodecError::MaxLineLengthExceeded => {
                    format!("wrote a line of more than {} MiB", LONGEST_LINE >> 20)
                }
                LinesCodecError::Io(error) => format!("wrote something that is not ACP ({error})"),
            })?;
            let cost = NonZeroU32::MIN.saturating_add(u32::try_from(line.len() >> 10).unwrap_or(u32::MAX));
            if !matches!(self.limiter.check_n(cost), Ok(Ok(()))) {
                return Err(
                    "flooded its output (the limit is 1 MiB or 1,024 lines a second, after the first 64 MiB)".into()
                );
            }
            if serde_json::from_str::<Envelope>(&line).is_ok_and(|envelope| envelope.jsonrpc == "2.0") {
                return Ok(Some(line));
            }
            if !line.trim().is_empty() {
                return Err(format!("wrote something that is not ACP ({})", text::one_line(text::clip(&line, 200))));
            }
        }
        Ok(None)
    }
}
