//! A token whose form and signatures are good, and its verdict on a call.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{
    Call, Cap, Caveat, Denial, InvalidToken, Limit, RevocationId, RevocationList, Scope, Token, authorizer::Authorizer,
    form,
};
use crate::model::{GrantId, Timestamp};

/// The form check is what bounds the work. Biscuit's default of 1 ms would deny valid calls on a busy machine.
const RUN_LIMIT: Duration = Duration::from_secs(10);

/// What every call needs of a token, and no more, so that a verifier can keep many.
pub(super) struct Verified {
    pub id: GrantId,
    pub key_id: u32,
    pub scope: Scope,
    pub revocation_ids: Box<[RevocationId]>,
    pub text: Arc<str>,
    /// No other token of its verifier has it.
    pub serial: u64,
    pub authorizer: Arc<Authorizer>,
}

impl Verified {
    fn bytes(&self) -> Result<Vec<u8>, InvalidToken> {
        self.text.parse::<Token>()?.to_bytes()
    }
}

/// A token whose form and signatures are good. Only a [`Verifier`](super::Verifier) makes one, and a clone is cheap.
#[derive(Clone)]
pub struct VerifiedGrant {
    token: Arc<Verified>,
    capped: Option<Arc<Capped>>,
    /// Decoded when first asked for, which an allowed call never does.
    blocks: OnceLock<Arc<Vec<Vec<Caveat>>>>,
    for_analysis: bool,
}

struct Capped {
    cap: Cap,
    scope: Scope,
}

impl VerifiedGrant {
    pub(super) fn new(token: Arc<Verified>) -> Self {
        Self { token, capped: None, blocks: OnceLock::new(), for_analysis: false }
    }

    pub(super) fn with_blocks(self, blocks: Vec<Vec<Caveat>>) -> Self {
        Self { blocks: Arc::new(blocks).into(), ..self }
    }

    /// For asking what very many calls would get, and never for allowing one. It answers from its decoded checks, which
    /// the property tests hold equal to the authorizer.
    #[cfg(any(test, feature = "server"))]
    pub(crate) fn for_analysis(self) -> Self {
        // Now, so that its clones share them.
        self.blocks();
        Self { for_analysis: true, ..self }
    }

    /// The id in the token's first block.
    pub fn id(&self) -> &GrantId {
        &self.token.id
    }

    /// The id of the root key that signed it.
    pub fn root_key_id(&self) -> u32 {
        self.token.key_id
    }

    /// What all of its blocks together let through, within its cap.
    pub fn scope(&self) -> &Scope {
        self.capped.as_ref().map_or(&self.token.scope, |capped| &capped.scope)
    }

    /// What its blocks would let through with no cap.
    pub fn token_scope(&self) -> &Scope {
        &self.token.scope
    }

    /// The same token, which now allows nothing past `cap`.
    #[must_use]
    pub fn capped(self, cap: Cap) -> Self {
        let capped = (cap != Cap::default()).then(|| Arc::new(Capped { scope: cap.apply(&self.token.scope), cap }));
        Self { capped, ..self }
    }

    /// Its cap, if it has one.
    pub fn cap(&self) -> Option<&Cap> {
        self.capped.as_ref().map(|capped| &capped.cap)
    }

    /// The denial of every call from `end`, the expiry of its scope, on.
    pub(crate) fn expired(&self, end: Timestamp) -> Denial {
        if self.token_scope().expires_at() == Some(end) {
            Denial::Expired(end)
        } else {
            Denial::Limit(Limit::Lifetime(end))
        }
    }

    /// Each block's checks, first block first.
    pub fn blocks(&self) -> &[Vec<Caveat>] {
        #[expect(clippy::expect_used, reason = "the verifier has decoded the same text")]
        let decode = || self.token.bytes().and_then(|bytes| form::decode(&bytes)).expect("a verified token").blocks;
        self.blocks.get_or_init(|| Arc::new(decode()))
    }

    /// Each block's revocation id. Revoking the first ends the grant and all that was derived from it.
    pub fn revocation_ids(&self) -> &[RevocationId] {
        &self.token.revocation_ids
    }

    /// Whether this token is `other`, or was made from it by appending blocks.
    pub fn descends_from(&self, other: &Self) -> bool {
        self.revocation_ids().starts_with(other.revocation_ids())
    }

    /// Refuses a token that is revoked or expired.
    pub fn check_live(&self, revoked: &(impl RevocationList + ?Sized), now: Timestamp) -> Result<(), Denial> {
        for id in self.revocation_ids() {
            if revoked.is_revoked(id).map_err(|error| Denial::Unavailable(error.to_string()))? {
                return Err(Denial::Revoked);
            }
        }
        match self.scope().expires_at() {
            Some(end) if end <= now => Err(self.expired(end)),
            _ => Ok(()),
        }
    }

    /// The token's verdict on one call: the revocation list, then Biscuit's authorizer, then the cap.
    ///
    /// The caller's own modes, and the calls that never cross projects, are for [`Request::decide`](super::Request).
    pub fn decide(&self, call: &Call, revoked: &(impl RevocationList + ?Sized), now: Timestamp) -> Result<(), Denial> {
        self.decide_within(RUN_LIMIT, call, revoked, now)
    }

    pub(super) fn decide_within(
        &self,
        limit: Duration,
        call: &Call,
        revoked: &(impl RevocationList + ?Sized),
        now: Timestamp,
    ) -> Result<(), Denial> {
        self.check_live(revoked, now)?;
        let failed = if self.for_analysis {
            self.first_failing_check(call).map(|check| [check].into())
        } else {
            let Verified { authorizer, serial, key_id, .. } = &*self.token;
            let parse = || authorizer.check_signatures(*serial, &self.token.bytes()?, *key_id);
            authorizer.verdict(*serial, parse, call, now, limit)?
        };
        if let Some(failed) = failed {
            // Of several failures, name the most basic one: who calls, then where, then what, then in which mode, and last
            // the budget.
            let checks =
                failed.iter().filter_map(|&(block, index)| Some((block, self.blocks().get(block)?.get(index)?)));
            let order = |&(block, check): &(usize, &Caveat)| (check.name().is_none(), check.name(), block);
            return Err(match checks.min_by_key(order).ok_or(InvalidToken::Malformed)? {
                (_, Caveat::MaxTasks(_)) if call.tasks().is_none() => Denial::NoTaskCount,
                (_, Caveat::MaxTasks(most)) => Denial::Exhausted(*most),
                (block, caveat) => Denial::Caveat { block, caveat: caveat.clone() },
            });
        }
        self.cap().and_then(|cap| cap.broken_by(call.facts())).map_or(Ok(()), |limit| Err(Denial::Limit(limit)))
    }

    /// The block and index of the most basic check that Biscuit's authorizer would fail, if the token has not expired.
    fn first_failing_check(&self, call: &Call) -> Option<(usize, usize)> {
        let refused = call.facts().into_iter().find(|&(name, value)| !self.token_scope().admits(name, value));
        if refused.is_none() && self.token_scope().max_tasks().is_none() {
            return None;
        }
        let fails = |check: &Caveat| match (check, refused) {
            (Caveat::Is(bound, only), Some((name, value))) => *bound == name && only != value,
            (Caveat::In(bound, values), Some((name, value))) => *bound == name && !values.contains(value),
            (Caveat::MaxTasks(most), None) => call.tasks().is_none_or(|used| used >= *most),
            _ => false,
        };
        self.blocks().iter().enumerate().find_map(|(block, checks)| Some((block, checks.iter().position(fails)?)))
    }
}

impl fmt::Debug for VerifiedGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifiedGrant").field("id", self.id()).field("scope", self.scope()).finish_non_exhaustive()
    }
}
