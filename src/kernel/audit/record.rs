//! Appending an entry to the log.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{
    entry::{AUDIT, Event, damaged, head, length},
    search,
};
use crate::kernel::{Result, WriteTx, context::Context};

impl Event {
    pub fn record(self, tx: &mut WriteTx) -> Result<()> {
        let (seq, line) = head(tx.read().db)?.append(tx.now, &self).map_err(damaged)?;
        tx.db.put(&AUDIT, &seq, &RawValue::from_string(line).map_err(damaged)?)?;
        search::summarize(tx, seq)
    }

    /// Records the event with a salted digest of a message or a command, which may hold a secret.
    pub fn record_about(mut self, tx: &mut WriteTx, text: &str) -> Result<()> {
        let salt = tx.context.audit_salt(length(tx.read())? + 1);
        self.detail["saltedSha256"] =
            hex::encode(Sha256::new().chain_update(salt).chain_update(text).finalize()).into();
        self.record(tx)
    }
}

impl Context {
    /// The salt of the entry `seq`. It is derived from the identity key and is in no export, so whoever has only an
    /// export cannot test guesses at a text.
    pub fn audit_salt(&self, seq: u64) -> String {
        let keyed = Sha256::new().chain_update("hallpass audit salt").chain_update(self.identity.expose_secret());
        hex::encode(keyed.chain_update(seq.to_be_bytes()).finalize())
    }
}
