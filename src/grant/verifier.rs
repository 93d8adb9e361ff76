//! Checks a token's signatures and form, and puts calls to Biscuit's authorizer.

use std::{
    fmt,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use biscuit_auth::{
    AuthorizerBuilder, AuthorizerLimits, Biscuit,
    builder::{Fact, Term},
    error::{self, FailedCheck, Logic},
    macros::policy,
};
use quick_cache::{OptionsBuilder, UnitWeighter, Weighter, sync::Cache};

use super::{
    Cap, Caveat, Denial, InvalidToken, Keyring, Limit, Name, RevocationId, RevocationList, Scope, Token,
    caveat::{TIME, date},
    form,
};
use crate::model::{Address, EnvironmentId, GrantId, Modes, Operation, ProjectId, Timestamp};

/// The token text that one verifier keeps verified: about 1,500 usual grants.
const CACHED_TOKEN_BYTES: u64 = 1 << 20;
const CACHED_VERDICTS: u64 = 8192;
/// The token text whose signatures one verifier remembers as good: about 25,000 usual grants.
const CHECKED_TOKEN_BYTES: u64 = 16 << 20;
/// The form check is what bounds the work. Biscuit's default of 1 ms would deny valid calls on a busy machine.
const RUN_LIMIT: Duration = Duration::from_secs(10);

/// The facts of one call. They come from the credential and the store, never from the caller's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    environment: EnvironmentId,
    source: Address,
    project: ProjectId,
    operation: Operation,
    modes: Modes,
}

impl Call {
    /// `source`, the grant's holder, does `operation` in `project` of the verifier's own `environment`. `target` is
    /// the target thread's modes, which count on a send alone. On a reply, `project` is the replier's.
    pub fn new(
        environment: EnvironmentId,
        source: Address,
        operation: Operation,
        project: ProjectId,
        target: Modes,
    ) -> Self {
        let modes = if operation == Operation::Send { target } else { Modes::NARROWEST };
        Self { environment, source, project, operation, modes }
    }

    pub(super) fn facts(&self) -> [(Name, &str); 7] {
        [
            (Name::Environment, self.environment.as_str()),
            (Name::SourceEnvironment, self.source.environment.as_str()),
            (Name::SourceThread, self.source.thread.as_str()),
            (Name::TargetProject, self.project.as_str()),
            (Name::Operation, self.operation.as_str()),
            (Name::RuntimeMode, self.modes.runtime.as_str()),
            (Name::InteractionMode, self.modes.interaction.as_str()),
        ]
    }
}

/// The block and index of the check that failed, if one did.
type Verdict = Option<(usize, usize)>;
/// Keyed by a number that belongs to one verified token, and never by a grant's id, which outlives its tokens.
type Verdicts = Cache<(u64, Call), Verdict>;

#[derive(Clone)]
struct ByLength;

impl Weighter<Box<str>, VerifiedGrant> for ByLength {
    /// A token holds each string once, and its decoded checks hold a copy each: 32 KiB can become megabytes.
    fn weight(&self, token: &Box<str>, grant: &VerifiedGrant) -> u64 {
        let decoded = grant.blocks().iter().flatten().map(|caveat| match caveat {
            Caveat::Is(_, value) => value.len(),
            Caveat::In(_, values) => values.iter().map(String::len).sum(),
            Caveat::Before(_) => 0,
        });
        token.len().max(decoded.sum()) as u64
    }
}

impl Weighter<Box<str>, RevocationIds> for ByLength {
    fn weight(&self, token: &Box<str>, _: &RevocationIds) -> u64 {
        token.len() as u64
    }
}

type RevocationIds = Arc<[RevocationId]>;

/// Half of it is for newcomers. With the default of 3%, a full cache forgets a new entry before its second use.
fn cache<K: Eq + Hash, V: Clone, W: Weighter<K, V> + Clone>(items: usize, weight: u64, weighter: W) -> Cache<K, V, W> {
    let options =
        OptionsBuilder::new().estimated_items_capacity(items).weight_capacity(weight).hot_allocation(0.5).build();
    #[expect(clippy::expect_used, reason = "both capacities are given, which is all that can be missing")]
    Cache::with_options(options.expect("the options are whole"), weighter, Default::default(), Default::default())
}

/// Verifies tokens against a keyring, and remembers a bounded number of them and of their verdicts.
pub struct Verifier {
    keyring: Keyring,
    tokens: Cache<Box<str>, VerifiedGrant, ByLength>,
    verdicts: Arc<Verdicts>,
    serial: AtomicU64,
    /// Tokens whose signatures were found good under this keyring.
    checked: Cache<Box<str>, RevocationIds, ByLength>,
}

impl Verifier {
    /// A verifier that trusts these keys. To stop trusting one, make a new verifier.
    pub fn new(keyring: Keyring) -> Self {
        Self {
            keyring,
            tokens: cache(256, CACHED_TOKEN_BYTES, ByLength),
            verdicts: Arc::new(cache(CACHED_VERDICTS as usize, CACHED_VERDICTS, UnitWeighter)),
            serial: AtomicU64::new(0),
            checked: cache(256, CHECKED_TOKEN_BYTES, ByLength),
        }
    }

    /// Checks the token's form and signatures. Whether it is revoked or expired is asked anew on each call.
    pub fn verify(&self, token: &Token) -> Result<VerifiedGrant, InvalidToken> {
        if let Some(known) = self.tokens.get(token.expose()) {
            return Ok(known);
        }
        let bytes = token.to_bytes()?;
        let form = form::decode(&bytes)?;
        let (biscuit, revocation_ids) = self.check_signatures(token, &bytes, &form)?;
        let grant = self.grant(form, revocation_ids, Some(biscuit))?;
        self.tokens.insert(token.expose().into(), grant.clone());
        Ok(grant)
    }

    /// As `verify`, for asking what very many calls would get, and never for allowing one. The grant answers from its
    /// decoded checks, which the property tests hold equal to the authorizer, and takes no room from the callers' own.
    #[cfg(any(test, feature = "server"))]
    pub(crate) fn verify_for_analysis(&self, token: &Token) -> Result<VerifiedGrant, InvalidToken> {
        let bytes = token.to_bytes()?;
        let form = form::decode(&bytes)?;
        let revocation_ids = match self.checked.get(token.expose()) {
            Some(known) => known,
            None => self.check_signatures(token, &bytes, &form)?.1,
        };
        self.grant(form, revocation_ids, None)
    }

    fn check_signatures(
        &self,
        token: &Token,
        bytes: &[u8],
        form: &form::Form,
    ) -> Result<(Biscuit, RevocationIds), InvalidToken> {
        let key = form.root_key_id.and_then(|id| self.keyring.get(id)).ok_or(InvalidToken::UnknownKey)?;
        let biscuit = Biscuit::from(bytes, key).map_err(|_| InvalidToken::Signature)?;
        let revocation_ids: RevocationIds = biscuit
            .revocation_identifiers()
            .into_iter()
            .map(|id| <[u8; 64]>::try_from(id).map(RevocationId::from))
            .collect::<Result<_, _>>()
            .map_err(|_| InvalidToken::Signature)?;
        self.checked.insert(token.expose().into(), Arc::clone(&revocation_ids));
        Ok((biscuit, revocation_ids))
    }

    fn grant(
        &self,
        form: form::Form,
        revocation_ids: RevocationIds,
        biscuit: Option<Biscuit>,
    ) -> Result<VerifiedGrant, InvalidToken> {
        let verified = Verified {
            id: form.id,
            key_id: form.root_key_id.ok_or(InvalidToken::UnknownKey)?,
            scope: form.blocks.iter().flatten().collect(),
            blocks: form.blocks,
            revocation_ids,
            biscuit,
            serial: self.serial.fetch_add(1, Ordering::Relaxed),
            verdicts: Arc::clone(&self.verdicts),
        };
        Ok(VerifiedGrant(Arc::new(verified), None))
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("keyring", &self.keyring).finish_non_exhaustive()
    }
}

struct Verified {
    id: GrantId,
    key_id: u32,
    scope: Scope,
    blocks: Vec<Vec<Caveat>>,
    revocation_ids: RevocationIds,
    /// None in a grant that is only for analysis.
    biscuit: Option<Biscuit>,
    serial: u64,
    verdicts: Arc<Verdicts>,
}

/// A token whose form and signatures are good. Only a [`Verifier`] makes one, and a clone is cheap.
#[derive(Clone)]
pub struct VerifiedGrant(Arc<Verified>, Option<Arc<Capped>>);

struct Capped {
    cap: Cap,
    scope: Scope,
}

impl VerifiedGrant {
    /// The id in the token's first block.
    pub fn id(&self) -> &GrantId {
        &self.0.id
    }

    /// The id of the root key that signed it.
    pub fn root_key_id(&self) -> u32 {
        self.0.key_id
    }

    /// What all of its blocks together let through, within its cap.
    pub fn scope(&self) -> &Scope {
        self.1.as_ref().map_or(&self.0.scope, |capped| &capped.scope)
    }

    /// What its blocks would let through with no cap.
    pub fn token_scope(&self) -> &Scope {
        &self.0.scope
    }

    /// The same token, which now allows nothing past `cap`.
    #[must_use]
    pub fn capped(self, cap: Cap) -> Self {
        let capped = (cap != Cap::default()).then(|| Arc::new(Capped { scope: cap.apply(&self.0.scope), cap }));
        Self(self.0, capped)
    }

    /// Its cap, if it has one.
    pub fn cap(&self) -> Option<&Cap> {
        self.1.as_ref().map(|capped| &capped.cap)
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
        &self.0.blocks
    }

    /// Each block's revocation id. Revoking the first ends the grant and all that was derived from it.
    pub fn revocation_ids(&self) -> &[RevocationId] {
        &self.0.revocation_ids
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
        let verdict = match &self.0.biscuit {
            Some(biscuit) => self.cached_verdict(biscuit, limit, call, now)?,
            None => self.first_failing_check(call),
        };
        if let Some((block, index)) = verdict {
            return Err(Denial::Caveat { block, caveat: self.blocks()[block][index].clone() });
        }
        self.cap().and_then(|cap| cap.broken_by(call.facts())).map_or(Ok(()), |limit| Err(Denial::Limit(limit)))
    }

    /// What `authorize` gives for a token that has not expired, from the decoded checks.
    fn first_failing_check(&self, call: &Call) -> Verdict {
        let (name, value) = call.facts().into_iter().find(|&(name, value)| !self.token_scope().admits(name, value))?;
        let fails = |check: &Caveat| match check {
            Caveat::Is(bound, only) => *bound == name && only != value,
            Caveat::In(bound, values) => *bound == name && !values.contains(value),
            Caveat::Before(_) => false,
        };
        self.blocks().iter().enumerate().find_map(|(block, checks)| Some((block, checks.iter().position(fails)?)))
    }

    fn cached_verdict(
        &self,
        biscuit: &Biscuit,
        limit: Duration,
        call: &Call,
        now: Timestamp,
    ) -> Result<Verdict, Denial> {
        // Time is only ever checked against an end, and none has passed, so the verdict holds for any such `now`.
        let key = (self.0.serial, call.clone());
        if let Some(verdict) = self.0.verdicts.get(&key) {
            return Ok(verdict);
        }
        let verdict = self.authorize(biscuit, limit, call, now)?;
        self.0.verdicts.insert(key, verdict);
        Ok(verdict)
    }

    fn authorize(&self, biscuit: &Biscuit, max_time: Duration, call: &Call, now: Timestamp) -> Result<Verdict, Denial> {
        let run = || {
            let mut builder = AuthorizerBuilder::new()
                .set_limits(AuthorizerLimits { max_time, ..AuthorizerLimits::default() })
                .policy(policy!("allow if true"))?
                .fact(Fact::new(TIME.into(), [date(now)]))?;
            for (name, value) in call.facts() {
                builder = builder.fact(Fact::new(name.as_str().into(), [Term::Str(value.into())]))?;
            }
            builder.build(biscuit)?.authorize()
        };
        let failed = match run() {
            Ok(_) => return Ok(None),
            Err(error::Token::FailedLogic(Logic::Unauthorized { checks, .. })) => checks,
            Err(error::Token::RunLimit(limit)) => return Err(Denial::Unavailable(limit.to_string())),
            Err(_) => return Err(InvalidToken::Malformed.into()),
        };
        // Of several failures, name the most basic one: who calls, then where, then what, then in which mode.
        let located = failed.iter().filter_map(|check| match check {
            FailedCheck::Block(check) => {
                let (block, index) = (check.block_id as usize, check.check_id as usize);
                Some((self.blocks().get(block)?.get(index)?.name(), block, index))
            }
            FailedCheck::Authorizer(_) => None,
        });
        let (_, block, index) = located.min().ok_or(InvalidToken::Malformed)?;
        Ok(Some((block, index)))
    }
}

impl fmt::Debug for VerifiedGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifiedGrant").field("id", self.id()).field("scope", self.scope()).finish_non_exhaustive()
    }
}
