//! The log's written form: lines that each hash the one before, and the checkpoints that sign them. No I/O.

use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{
    grant::{PublicKey, RootKey},
    model::{EnvironmentId, Timestamp, string_enum},
};

/// An entry's place in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = AuditLink)]
pub(crate) struct Link {
    pub seq: u64,
    /// SHA-256 of the hash before, in hexadecimal, and then of the entry's line up to `,"hash":`.
    pub hash: String,
}

fn ending(hash: &str) -> String {
    format!(r#","hash":"{hash}"}}"#)
}

/// JSON in printable ASCII alone, which no terminal obeys and no change of encoding alters.
fn in_ascii(json: String) -> String {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(unit).collect()
}

impl Link {
    /// What the first entry follows.
    pub fn origin() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }

    fn hash_with(&self, body: &[u8]) -> String {
        hex::encode(Sha256::new().chain_update(&self.hash).chain_update(body).finalize())
    }

    /// The number and the line of the entry after this one.
    pub(super) fn append(&self, at: Timestamp, event: &impl Serialize) -> serde_json::Result<(u64, String)> {
        #[derive(Serialize)]
        struct Body<'a, E> {
            seq: u64,
            at: Timestamp,
            #[serde(flatten)]
            event: &'a E,
        }
        let seq = self.seq + 1;
        let mut line = in_ascii(serde_json::to_string(&Body { seq, at, event })?);
        line.pop();
        line += &ending(&self.hash_with(line.as_bytes()));
        Ok((seq, line))
    }

    /// Whether `line`, which says that it is `next`, has the hash that follows from this one.
    pub(super) fn leads_to(&self, next: &Self, line: &[u8]) -> bool {
        line.strip_suffix(ending(&next.hash).as_bytes()).is_some_and(|body| self.hash_with(body) == next.hash)
    }
}

string_enum! {
    /// It is signed too, so a log cannot be cut at a checkpoint that was made for another place.
    pub(crate) enum CheckpointKind {
        /// Retention removed this entry and all before it.
        Start = "start",
        /// Stored as the log grew.
        Middle = "middle",
        /// This was the newest entry.
        End = "end",
    }
}

/// A root key's signed statement that the log had this hash at this entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    #[serde(rename = "checkpoint")]
    pub kind: CheckpointKind,
    pub environment_id: EnvironmentId,
    #[serde(flatten)]
    pub link: Link,
    pub at: Timestamp,
    pub key_id: u32,
    /// Ed25519, in lower-case hexadecimal.
    pub signature: String,
}

impl Checkpoint {
    pub(super) fn sign(
        kind: CheckpointKind,
        environment_id: EnvironmentId,
        link: Link,
        at: Timestamp,
        key: &RootKey,
    ) -> Self {
        let unsigned = Self { kind, environment_id, link, at, key_id: key.id(), signature: String::new() };
        Self { signature: hex::encode(key.sign(unsigned.message().as_bytes()).to_bytes()), ..unsigned }
    }

    fn message(&self) -> String {
        let Self { kind, environment_id, link: Link { seq, hash }, at, key_id, .. } = self;
        format!("hallpass audit checkpoint 1\n{kind}\n{environment_id}\n{seq}\n{hash}\n{at}\n{key_id}\n")
    }

    pub(super) fn is_signed_by(&self, keys: &[PublicKey]) -> bool {
        let (message, mut signature) = (self.message(), [0; 64]);
        hex::decode_to_slice(&self.signature, &mut signature).is_ok()
            // Decoding ignores letter case, and nothing signs the signature's own spelling.
            && hex::encode(signature) == self.signature
            && keys.iter().any(|key| key.verifies(message.as_bytes(), &Signature::from_bytes(&signature)))
    }
}
