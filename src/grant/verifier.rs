//! Checks a token's form and signatures, and remembers the result.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use quick_cache::{Weighter, sync::Cache};

use super::{
    InvalidToken, Keyring, Name, RevocationId, Token, VerifiedGrant,
    authorizer::{Authorizer, cache},
    form,
    verified::Verified,
};

/// The memory in which one verifier keeps verified tokens: about 16,000 usual grants.
const CACHED_BYTES: u64 = 32 << 20;

#[derive(Clone)]
struct ByMemory;

impl Weighter<Arc<str>, Arc<Verified>> for ByMemory {
    fn weight(&self, token: &Arc<str>, verified: &Arc<Verified>) -> u64 {
        const PER_TOKEN: usize = 512;
        const PER_VALUE: usize = 40;
        let values = Name::ALL.iter().filter_map(|&name| verified.scope.values(name)).flatten();
        let scope: usize = values.map(|value| PER_VALUE + value.len()).sum();
        (PER_TOKEN + token.len() + scope + size_of_val(&*verified.revocation_ids)) as u64
    }
}

/// Verifies tokens against a keyring, and remembers a bounded number of them and of their verdicts.
pub struct Verifier {
    tokens: Cache<Arc<str>, Arc<Verified>, ByMemory>,
    authorizer: Arc<Authorizer>,
    serial: AtomicU64,
}

impl Verifier {
    /// A verifier that trusts these keys. To stop trusting one, make a new verifier.
    pub fn new(keyring: Keyring) -> Self {
        Self {
            tokens: cache(CACHED_BYTES, ByMemory),
            authorizer: Arc::new(Authorizer::new(keyring)),
            serial: AtomicU64::new(0),
        }
    }

    /// Checks the token's form and signatures. Whether it is revoked or expired is asked anew on each call.
    pub fn verify(&self, token: &Token) -> Result<VerifiedGrant, InvalidToken> {
        if let Some(known) = self.tokens.get(token.expose()) {
            return Ok(VerifiedGrant::new(known));
        }
        let bytes = token.to_bytes()?;
        let form = form::decode(&bytes)?;
        let key_id = form.root_key_id.ok_or(InvalidToken::UnknownKey)?;
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        let biscuit = self.authorizer.check_signatures(serial, &bytes, key_id)?;
        let ids =
            biscuit.revocation_identifiers().into_iter().map(|id| <[u8; 64]>::try_from(id).map(RevocationId::from));
        let verified = Arc::new(Verified {
            id: form.id,
            key_id,
            scope: form.blocks.iter().flatten().collect(),
            revocation_ids: ids.collect::<Result<_, _>>().map_err(|_| InvalidToken::Signature)?,
            text: token.expose().into(),
            serial,
            authorizer: Arc::clone(&self.authorizer),
        });
        self.tokens.insert(Arc::clone(&verified.text), Arc::clone(&verified));
        Ok(VerifiedGrant::new(verified).with_blocks(form.blocks))
    }

    /// As `verify`, for a token that is still text. A known one is not parsed again.
    #[cfg(feature = "server")]
    pub(crate) fn verify_text(&self, text: &str) -> Result<VerifiedGrant, InvalidToken> {
        self.tokens.get(text).map_or_else(|| self.verify(&text.parse()?), |known| Ok(VerifiedGrant::new(known)))
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("keyring", &self.authorizer.keyring).finish_non_exhaustive()
    }
}
