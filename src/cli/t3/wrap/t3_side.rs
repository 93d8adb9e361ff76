//! What the wrapper itself tells T3 Code and its user.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Error, Result};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::{
    agents::t3::Line,
    cli::output,
    t3::{Setup, transcripts},
};

/// A line can hold a prompt's images.
const MAX_LINE_BYTES: usize = 256 << 20;
/// How long a wrapper that cannot start waits for a request to refuse.
const FIRST_REQUEST: Duration = Duration::from_secs(5);

pub(super) fn lines<R: AsyncRead>(reader: R) -> FramedRead<R, LinesCodec> {
    FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES))
}

pub(super) struct T3Side<'a> {
    setup: &'a Setup,
    /// The conversation that T3's arguments name.
    pub conversation: Option<String>,
}

impl<'a> T3Side<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self { setup, conversation: None }
    }

    pub fn send(&self, line: &str) -> io::Result<()> {
        writeln!(io::stdout(), "{line}")
    }

    /// Shows `text` in the thread.
    pub fn notify(&self, text: &str) -> io::Result<()> {
        self.send(&self.setup.agent.notice(text).to_string())
    }

    /// Shows `text` in the thread, and in `t3 status`.
    pub fn report(&self, text: &str) -> io::Result<()> {
        if let Err(error) = self.setup.record_incident(text) {
            output::warn(&error.to_string());
        }
        self.notify(text)
    }

    /// Makes T3's `request` fail. The thread can go on once the cause is gone.
    pub fn refuse(&self, request: &Value, error: &Error) -> io::Result<()> {
        if let Err(error) = self.keep_resumable() {
            output::warn(&format!("{error:#}"));
        }
        let why = format!("cannot start {}: {error:#}", self.setup.built_in);
        self.report(&why)?;
        let refusal = self.setup.agent.refusal(request, &format!("hallpass: {why}"));
        refusal.map_or(Ok(()), |refusal| self.send(&refusal.to_string()))
    }

    /// Refuses T3's first request, and gives the error with which the wrapper ends.
    pub async fn refuse_start(&self, error: Error) -> Result<()> {
        let first = tokio::time::timeout(FIRST_REQUEST, lines(tokio::io::stdin()).next()).await;
        let first = first.ok().flatten().and_then(Result::ok).unwrap_or_default();
        self.refuse(&Line::parse(first).json, &error)?;
        Err(error)
    }

    fn keep_resumable(&self) -> Result<()> {
        let Some(conversation) = &self.conversation else { return Ok(()) };
        Ok(transcripts::make_resumable(self.setup, conversation, &dunce::canonicalize(".")?)?)
    }
}
