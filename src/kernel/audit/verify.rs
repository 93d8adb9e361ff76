//! Checks an export offline, a line at a time.

use std::io::{self, BufRead, Read};

use serde::Serialize;

use super::chain::{Checkpoint, CheckpointKind, Link};
use crate::{
    grant::PublicKey,
    kernel::Result,
    model::{EnvironmentId, Timestamp},
};

/// Far above any entry, and what bounds the memory that a file can take.
const MAX_LINE: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot read the export: {0}")]
    Io(#[from] io::Error),
    #[error("entry {0} was changed: line {1} does not match its hash")]
    Changed(u64, u64),
    #[error("entry {0} was changed, or this is not an export in UTF-8: line {1} is neither an entry nor a checkpoint")]
    Unreadable(u64, u64),
    #[error("entry {seq} was dropped or moved: line {line} is for entry {found}")]
    Missing { seq: u64, line: u64, found: u64 },
    #[error(
        "the log was rewritten, hashes and all, somewhere in entries {first} to {last}: {witness} has another hash"
    )]
    Rewritten { first: u64, last: u64, witness: String },
    #[error("entry {0} and any after it were cut off: {1}")]
    CutOff(u64, String),
    #[error("line {0} is out of place: an export has one start and one end, and is of one environment")]
    Stray(u64),
    #[error("line {0} was changed: it is not the checkpoint alone, as the server wrote it")]
    Padded(u64),
    #[error(
        "{witness} says that key {key} signed it, and no key that was given verifies it. Give that key too, from \
         `hallpass keys list`; if you did, it is forged"
    )]
    Signature { witness: String, key: u32 },
    #[error("the kept checkpoint is of the environment {0}, and the export is of {1}")]
    OtherEnvironment(EnvironmentId, EnvironmentId),
    #[error(
        "the kept checkpoint is for entry {kept}, and the server says that retention removed entries 1 to {start}. \
         Nothing ties this export to it; check that the retention explains that, and use a newer checkpoint"
    )]
    Pruned { kept: u64, start: u64 },
}

/// What a good export was found to hold.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Verified {
    pub environment_id: EnvironmentId,
    /// The entries up to this one were removed by retention.
    pub pruned: u64,
    pub last_seq: u64,
    /// When the end was signed, and by which key.
    pub signed_at: Timestamp,
    pub key_id: u32,
}

struct Reader<'a> {
    keys: &'a [PublicKey],
    kept: &'a [Checkpoint],
    line: u64,
    head: Link,
    pruned: u64,
    /// The newest checkpoint so far.
    signed: Option<Checkpoint>,
}

const KEPT: &str = "the kept checkpoint";

fn check_signature(checkpoint: &Checkpoint, keys: &[PublicKey], witness: &str) -> Result<(), Fault> {
    let fault = || Fault::Signature { witness: witness.into(), key: checkpoint.key_id };
    checkpoint.is_signed_by(keys).then_some(()).ok_or_else(fault)
}

impl Reader<'_> {
    fn take(&mut self, line: &[u8]) -> Result<(), Fault> {
        if self.signed.as_ref().is_some_and(|last| last.kind == CheckpointKind::End) {
            return Err(Fault::Stray(self.line));
        }
        let (seq, number) = (self.head.seq.saturating_add(1), self.line);
        let unreadable = |_| Fault::Unreadable(seq, number);
        if line.starts_with(br#"{"checkpoint""#) {
            let checkpoint: Checkpoint = serde_json::from_slice(line).map_err(unreadable)?;
            // The signature covers its fields and not its line, where more fields could pose as an entry.
            if serde_json::to_vec(&checkpoint).map_err(unreadable)? != line {
                return Err(Fault::Padded(number));
            }
            return self.checkpoint(checkpoint);
        }
        let link: Link = serde_json::from_slice(line).map_err(unreadable)?;
        if link.seq != seq {
            return Err(self.missing(link.seq));
        }
        if !self.head.leads_to(&link, line) {
            return Err(Fault::Changed(seq, number));
        }
        self.advance(link)
    }

    fn missing(&self, found: u64) -> Fault {
        Fault::Missing { seq: self.head.seq.saturating_add(1), line: self.line, found }
    }

    fn advance(&mut self, head: Link) -> Result<(), Fault> {
        self.head = head;
        if self.kept.iter().any(|kept| kept.link.seq == self.head.seq && kept.link != self.head) {
            // Whoever did this could sign, so the checkpoints in the file narrow nothing down.
            return Err(Fault::Rewritten { first: 1, last: self.head.seq, witness: KEPT.into() });
        }
        Ok(())
    }

    fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), Fault> {
        let witness = format!("the checkpoint on line {}", self.line);
        check_signature(&checkpoint, self.keys, &witness)?;
        let Checkpoint { environment_id, link, .. } = &checkpoint;
        if checkpoint.kind == CheckpointKind::Start && self.head.seq == 0 {
            if let Some(kept) = self.kept.iter().find(|kept| kept.link.seq < link.seq) {
                return Err(Fault::Pruned { kept: kept.link.seq, start: link.seq });
            }
            self.pruned = link.seq;
            self.advance(link.clone())?;
        }
        if link.seq > self.head.seq {
            return Err(self.missing(link.seq));
        }
        if link.seq < self.head.seq || self.signed.as_ref().is_some_and(|last| last.environment_id != *environment_id) {
            return Err(Fault::Stray(self.line));
        }
        if *link != self.head {
            let first = self.signed.as_ref().map_or(1, |last| last.link.seq.saturating_add(1)).min(link.seq);
            return Err(Fault::Rewritten { first, last: link.seq, witness });
        }
        self.signed = Some(checkpoint);
        Ok(())
    }

    fn finish(self) -> Result<Verified, Fault> {
        let cut = |why| Fault::CutOff(self.head.seq.saturating_add(1), why);
        let end = self.signed.filter(|last| last.kind == CheckpointKind::End);
        let end = end.ok_or_else(|| cut("the file stops before the checkpoint that ends an export".into()))?;
        for kept in self.kept {
            if kept.environment_id != end.environment_id {
                return Err(Fault::OtherEnvironment(kept.environment_id.clone(), end.environment_id));
            }
            if kept.link.seq > self.head.seq {
                return Err(cut(format!("{KEPT} is for entry {}", kept.link.seq)));
            }
        }
        let (pruned, last_seq) = (self.pruned, self.head.seq);
        Ok(Verified { environment_id: end.environment_id, pruned, last_seq, signed_at: end.at, key_id: end.key_id })
    }
}

/// Checks that `export` is one whole log, signed by `keys`, that holds all that the `kept` checkpoints saw.
pub(crate) fn verify(mut export: impl BufRead, keys: &[PublicKey], kept: &[Checkpoint]) -> Result<Verified, Fault> {
    kept.iter().try_for_each(|kept| check_signature(kept, keys, KEPT))?;
    let mut reader = Reader { keys, kept, line: 0, head: Link::origin(), pruned: 0, signed: None };
    let mut buffer = Vec::new();
    while export.by_ref().take(MAX_LINE).read_until(b'\n', &mut buffer)? > 0 {
        reader.line += 1;
        // What an editor or a shell adds when it saves a file changes no entry.
        let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
        if !line.is_empty() {
            reader.take(line)?;
        }
        buffer.clear();
    }
    reader.finish()
}
