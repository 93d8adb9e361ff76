//! The digest under which tokens, commands and retried requests are stored.

use sha2::{Digest, Sha256};

/// SHA-256, in hexadecimal.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
