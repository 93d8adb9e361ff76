//! The transport between hallpass and an agent: one JSON-RPC message to a line, with limits on what the agent may write.

use std::{io, num::NonZeroU32, sync::Arc, time::Duration};

use agent_client_protocol::{Client, ConnectTo, Lines};
use futures_util::{SinkExt, StreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
    time::timeout,
};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, FramedWrite, LinesCodec};

use super::redact::Redactor;
use crate::model::text;

const LONGEST_LINE: usize = 16 << 20;
/// Output is counted in KiB, and a line is at least one.
const KIB_A_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(1023);
const KIB_AT_ONCE: NonZeroU32 = NonZeroU32::MIN.saturating_add(65_535);
/// An agent may resend all of a command's output with each new line of it. Past this rate such updates wait.
const UPDATE_KIB_A_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(65_535);
const LONGEST_WRITE: Duration = Duration::from_secs(60);
/// How much of one process's noise is logged: lines, and characters of each.
const NOISE_LINES: usize = 20;
const NOISE_CHARS: usize = 200;
/// How many places in one line are tried as the start of a message.
const MESSAGE_STARTS: usize = 8;

/// What the transport saw, for explaining a failure.
#[derive(Default)]
pub(super) struct Diagnostics {
    /// The limit that the agent broke. It completes the sentence "The agent ...".
    pub violation: Option<String>,
    /// The last output that was not a message, such as a banner or a prompt to log in.
    pub last_noise: Option<String>,
}

/// The transport for one agent. The protocol crate queues without bound, so a line is read only while `events` has room.
pub(super) fn transport<Event: Send + 'static>(
    stdin: ChildStdin,
    stdout: ChildStdout,
    events: mpsc::Sender<Event>,
    diagnostics: Arc<Mutex<Diagnostics>>,
    redactor: Redactor,
) -> impl ConnectTo<Client> {
    let writer = (FramedWrite::new(stdin, LinesCodec::new()), Arc::clone(&diagnostics));
    let outgoing = futures_util::sink::unfold(writer, |(mut stdin, diagnostics), line: String| async move {
        // A closed pipe is not reported here: the agent's last output and its exit say more.
        if timeout(LONGEST_WRITE, stdin.send(line)).await.is_err() {
            diagnostics.lock().violation.get_or_insert_with(|| "stopped reading its input".into());
            return Err(io::Error::from(io::ErrorKind::TimedOut));
        }
        Ok((stdin, diagnostics))
    });
    let reader = Reader {
        lines: FramedRead::new(stdout, AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], LONGEST_LINE)),
        limiter: RateLimiter::direct(Quota::per_second(KIB_A_SECOND).allow_burst(KIB_AT_ONCE)),
        updates: RateLimiter::direct(Quota::per_second(UPDATE_KIB_A_SECOND)),
        noise_lines: 0,
        span: tracing::Span::current(),
        diagnostics,
        redactor,
    };
    let incoming = stream::unfold((reader, events), |(mut reader, events)| async move {
        tokio::task::yield_now().await;
        drop(events.reserve().await.ok()?);
        let message = reader.next().await.map_err(|cause| reader.diagnostics.lock().violation = Some(cause)).ok()??;
        Some((Ok(message), (reader, events)))
    });
    Lines::new(outgoing, incoming)
}

struct Reader {
    lines: FramedRead<ChildStdout, AnyDelimiterCodec>,
    limiter: DefaultDirectRateLimiter,
    updates: DefaultDirectRateLimiter,
    noise_lines: usize,
    span: tracing::Span,
    diagnostics: Arc<Mutex<Diagnostics>>,
    redactor: Redactor,
}

impl Reader {
    /// The next message, or None at the end of the output. The error names the limit that was broken.
    async fn next(&mut self) -> Result<Option<String>, String> {
        while let Some(line) = self.lines.next().await {
            let line = line.map_err(|error| match error {
                AnyDelimiterCodecError::MaxChunkLengthExceeded => {
                    format!("wrote a line of more than {} MiB", LONGEST_LINE >> 20)
                }
                AnyDelimiterCodecError::Io(error) => format!("could not be read ({error})"),
            })?;
            let cost = NonZeroU32::MIN.saturating_add(u32::try_from(line.len() >> 10).unwrap_or(u32::MAX));
            let line = String::from_utf8_lossy(&line);
            let (before, message, after) = split_message(&line).unwrap_or((&line, "", ""));
            if is_update_of_call(message) {
                let _ = self.updates.until_n_ready(cost).await;
            } else if !matches!(self.limiter.check_n(cost), Ok(Ok(()))) {
                return Err(
                    "flooded its output (the limit is 1 MiB or 1,024 lines a second, after the first 64 MiB)".into()
                );
            }
            self.keep_noise([before, after].concat().trim());
            if !message.is_empty() {
                return Ok(Some(replace_lone_surrogates(message)));
            }
        }
        Ok(None)
    }

    fn keep_noise(&mut self, noise: &str) {
        if noise.is_empty() {
            return;
        }
        let noise = text::one_line(text::clip(&self.redactor.redact(noise), NOISE_CHARS)).into_owned();
        self.noise_lines += 1;
        if self.noise_lines <= NOISE_LINES {
            tracing::warn!(parent: &self.span, output = %noise, "ignored an agent's output that is not ACP");
        }
        self.diagnostics.lock().last_noise = Some(noise);
    }
}

/// Finds the JSON-RPC message in a line, and what is before and after it. A terminal's control sequence ends no line.
fn split_message(line: &str) -> Option<(&str, &str, &str)> {
    #[derive(Deserialize)]
    struct Envelope {
        jsonrpc: String,
    }
    line.match_indices('{').take(MESSAGE_STARTS).find_map(|(start, _)| {
        let (before, rest) = line.split_at(start);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Envelope>();
        values.next()?.ok().filter(|envelope| envelope.jsonrpc == "2.0")?;
        let (message, after) = rest.split_at(values.byte_offset());
        Some((before, message, after))
    })
}

/// Such an update replaces what the last one said, so it adds nothing to the timeline. In a string, the quotes would be
/// escaped.
fn is_update_of_call(message: &str) -> bool {
    message.contains(r#""tool_call_update""#)
}

/// JavaScript writes half of a surrogate pair as an escape that serde refuses, which would lose the whole message.
pub(crate) fn replace_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut fixed, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find('\\') {
        let (before, escape) = rest.split_at(start);
        let (length, replacement) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
            (Some(0xd800..=0xdfff), _) => (6, Some("\u{fffd}")),
            _ => (2, None),
        };
        let (escape, after) = escape.split_at_checked(length).unwrap_or((escape, ""));
        fixed.extend([before, replacement.unwrap_or(escape)]);
        rest = after;
    }
    fixed + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_pairs_are_replaced() {
        let decoded = |json| serde_json::from_str::<String>(&replace_lone_surrogates(json)).unwrap();
        assert_eq!(decoded(r#""a\ud83d b\uDE00 \ud83d\ud83d\ude00""#), "a\u{fffd} b\u{fffd} \u{fffd}😀");
        assert_eq!(decoded(r#""\\ud83d \u00e9\n\ud83d""#), "\\ud83d é\n\u{fffd}");
    }

    #[test]
    fn a_message_is_found_between_noise() {
        let message = r#"{"jsonrpc":"2.0","method":"m","params":{"text":"\ud83d"}}"#;
        let line = format!("\x1b]0;{{title}}\x07{message}\x1b[0m\r");
        assert_eq!(split_message(&line), Some(("\x1b]0;{title}\x07", message, "\x1b[0m\r")));
        assert_eq!(split_message(r#"{"level":"info"}"#), None);
    }
}
