//! Puts calls to Biscuit's authorizer, and remembers its verdicts.

use std::{hash::Hash, sync::Arc, time::Duration};

use biscuit_auth::{
    AuthorizerBuilder, AuthorizerLimits, Biscuit,
    builder::{Fact, Term},
    error::{self, FailedCheck, Logic},
    macros::policy,
};
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::{
    Call, Denial, InvalidToken, Keyring,
    caveat::{TASKS, TIME, date, integer},
};
use crate::model::Timestamp;

/// The memory in which verdicts are kept: 32,768 that allow a call.
const VERDICT_BYTES: u64 = 8 << 20;
/// The bytes of the tokens that stay parsed: about 500 usual grants. Parsed, a token takes ten times its size.
const PARSED_BYTES: u64 = 256 << 10;

/// The block and index of each check that failed.
pub(super) type Failed = Box<[(usize, usize)]>;

#[derive(Clone)]
struct BySize;

impl Weighter<u64, (Arc<Biscuit>, usize)> for BySize {
    fn weight(&self, _: &u64, (_, size): &(Arc<Biscuit>, usize)) -> u64 {
        *size as u64
    }
}

impl Weighter<(u64, Call), Option<Failed>> for BySize {
    fn weight(&self, _: &(u64, Call), failed: &Option<Failed>) -> u64 {
        256 + failed.as_deref().map_or(0, size_of_val) as u64
    }
}

/// Half of it is for newcomers. With the default of 3%, a full cache forgets a new entry before its second use.
pub(super) fn cache<K: Eq + Hash, V: Clone, W: Weighter<K, V> + Clone>(weight: u64, weighter: W) -> Cache<K, V, W> {
    let options =
        OptionsBuilder::new().estimated_items_capacity(256).weight_capacity(weight).hot_allocation(0.5).build();
    #[expect(clippy::expect_used, reason = "both capacities are given, which is all that can be missing")]
    Cache::with_options(options.expect("the options are whole"), weighter, Default::default(), Default::default())
}

/// Its caches are keyed by a number that belongs to one verified token, and never by a grant's id, which outlives its
/// tokens.
pub(super) struct Authorizer {
    pub keyring: Keyring,
    parsed: Cache<u64, (Arc<Biscuit>, usize), BySize>,
    verdicts: Cache<(u64, Call), Option<Failed>, BySize>,
}

impl Authorizer {
    pub fn new(keyring: Keyring) -> Self {
        Self { keyring, parsed: cache(PARSED_BYTES, BySize), verdicts: cache(VERDICT_BYTES, BySize) }
    }

    pub fn check_signatures(&self, serial: u64, bytes: &[u8], key_id: u32) -> Result<Arc<Biscuit>, InvalidToken> {
        let key = self.keyring.get(key_id).ok_or(InvalidToken::UnknownKey)?;
        let biscuit = Arc::new(Biscuit::from(bytes, key).map_err(|_| InvalidToken::Signature)?);
        self.parsed.insert(serial, (Arc::clone(&biscuit), bytes.len()));
        Ok(biscuit)
    }

    /// None if the call is allowed. The caller has found that the token has not expired at `now`. `parse` is
    /// for a token that is no longer parsed.
    pub fn verdict(
        &self,
        serial: u64,
        parse: impl FnOnce() -> Result<Arc<Biscuit>, InvalidToken>,
        call: &Call,
        now: Timestamp,
        max_time: Duration,
    ) -> Result<Option<Failed>, Denial> {
        // Time is only ever checked against an end, and none has passed, so the verdict holds for any such `now`.
        let key = (serial, call.clone());
        if let Some(verdict) = self.verdicts.get(&key) {
            return Ok(verdict);
        }
        let biscuit = self.parsed.get(&serial).map_or_else(parse, |(biscuit, _)| Ok(biscuit))?;
        let verdict = authorize(&biscuit, call, now, max_time)?;
        self.verdicts.insert(key, verdict.clone());
        Ok(verdict)
    }
}

fn authorize(biscuit: &Biscuit, call: &Call, now: Timestamp, max_time: Duration) -> Result<Option<Failed>, Denial> {
    let run = || {
        let mut builder = AuthorizerBuilder::new()
            .set_limits(AuthorizerLimits { max_time, ..AuthorizerLimits::default() })
            .policy(policy!("allow if true"))?
            .fact(Fact::new(TIME.into(), [date(now)]))?;
        for (name, value) in call.facts() {
            builder = builder.fact(Fact::new(name.as_str().into(), [Term::Str(value.into())]))?;
        }
        if let Some(count) = call.tasks() {
            builder = builder.fact(Fact::new(TASKS.into(), [integer(count)]))?;
        }
        builder.build(biscuit)?.authorize()
    };
    let locate = |check: &FailedCheck| match check {
        FailedCheck::Block(check) => Some((check.block_id as usize, check.check_id as usize)),
        FailedCheck::Authorizer(_) => None,
    };
    match run() {
        Ok(_) => Ok(None),
        Err(error::Token::FailedLogic(Logic::Unauthorized { checks, .. })) => {
            Ok(Some(checks.iter().filter_map(locate).collect()))
        }
        Err(error::Token::RunLimit(limit)) => Err(Denial::Unavailable(limit.to_string())),
        Err(_) => Err(InvalidToken::Malformed.into()),
    }
}
