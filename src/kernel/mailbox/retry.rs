//! Retry keys: a repeated request gets its first receipt, and changes nothing.

use std::ops::Bound;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, WriteTx,
        context::{
            CHUNK, Context, digest,
            input::{self, MAX_KEY_CHARS},
        },
        store::Table,
    },
    model::Address,
};

const RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);

/// By caller and key.
static RETRIES: Table<(Address, String), Stored> = Table::new("retries");
/// By the millisecond of first use.
static RETRY_AGES: Table<(u64, Address, String), (u64, Address, String)> = Table::new("retry_ages");

#[derive(Serialize, Deserialize)]
struct Stored {
    request: String,
    receipt: Value,
    /// Its key in `RETRY_AGES`.
    since: u64,
}

/// One request's claim on a `clientRequestId`.
#[derive(Clone)]
pub(crate) struct Retry {
    key: (Address, String),
    request: String,
    /// The refusal of another request with the same key.
    conflict: &'static str,
}

impl Retry {
    /// A claim on one of the user's `Idempotency-Key`s. `request` is all that must be the same in a repeat.
    pub fn for_user(context: &Context, key: &str, request: &str) -> Result<Self> {
        input::bounded("Idempotency-Key", key, MAX_KEY_CHARS)?;
        let user = context.address(&"user".parse().map_err(|_| Refusal::no_such_thread())?);
        // Padded past the longest `clientRequestId`, so that a thread with the id `user` cannot claim it.
        let key = format!("{key:>width$}", width = MAX_KEY_CHARS + 1);
        let conflict = "an earlier attempt with other content has already taken effect, so this one changed nothing; \
                        check its result, and start afresh if you need another";
        Ok(Self { key: (user, key), request: digest(request), conflict })
    }

    /// `what` is the tool and all that must be the same in a repeat, but the target.
    pub fn new(caller: &Address, key: Option<&String>, target: &Address, what: &str) -> Option<Self> {
        let key = (caller.clone(), key?.clone());
        let conflict = "This clientRequestId was used for another target or text. Nothing was done; use a new one.";
        Some(Self { key, request: digest(&format!("{target} {what}")), conflict })
    }

    /// Does `work` and keeps its receipt, unless this is a repeat, which gets the first receipt.
    pub fn once<'tx, T: Serialize + DeserializeOwned>(
        retry: Option<&Self>,
        tx: &mut WriteTx<'tx>,
        work: impl FnOnce(&mut WriteTx<'tx>) -> Result<T>,
    ) -> Result<T> {
        if let Some(first) = Self::receipt(retry, tx.read())? {
            return Ok(first);
        }
        let receipt = work(tx)?;
        Self::keep(retry, tx, &receipt).map(|()| receipt)
    }

    /// The first receipt, if this is a repeat.
    pub fn receipt<T: DeserializeOwned>(retry: Option<&Self>, tx: ReadTx) -> Result<Option<T>> {
        let Some(retry) = retry else { return Ok(None) };
        match tx.db.get(&RETRIES, &retry.key)? {
            None => Ok(None),
            Some(stored) if stored.request == retry.request => {
                Ok(serde_json::from_value(stored.receipt)
                    .map_err(|_| crate::kernel::store::Error::Damaged("retries"))?)
            }
            Some(_) => Err(Refusal::new(Code::ClientRequestConflict, retry.conflict)),
        }
    }

    pub fn is_kept(retry: Option<&Self>, tx: ReadTx) -> Result<bool> {
        Ok(retry.map_or(Ok(false), |retry| tx.db.has(&RETRIES, &retry.key))?)
    }

    /// Frees a key that was kept without a receipt, once it is certain that nothing was done.
    pub(in crate::kernel) fn release(retry: Option<&Self>, tx: &mut WriteTx) -> Result<()> {
        let Some(Self { key, .. }) = retry else { return Ok(()) };
        if let Some(stored) = tx.db.get(&RETRIES, key)?.filter(|stored| stored.receipt.is_null()) {
            tx.db.remove(&RETRIES, key)?;
            tx.db.remove(&RETRY_AGES, &(stored.since, key.0.clone(), key.1.clone()))?;
        }
        Ok(())
    }

    /// A receipt of `None` keeps the key for this request without answering it.
    pub(in crate::kernel) fn keep(retry: Option<&Self>, tx: &mut WriteTx, receipt: &impl Serialize) -> Result<()> {
        let Some(Self { key, request, .. }) = retry else { return Ok(()) };
        let since = tx.db.get(&RETRIES, key)?.map_or(tx.now.as_millisecond().unsigned_abs(), |stored| stored.since);
        let age = (since, key.0.clone(), key.1.clone());
        tx.db.put(&RETRY_AGES, &age, &age)?;
        Ok(tx.db.put(
            &RETRIES,
            key,
            &Stored { request: request.clone(), receipt: serde_json::json!(receipt), since },
        )?)
    }
}

/// Drops some keys that are past their retention, and says whether there may be more.
pub(in crate::kernel) fn drop_old(tx: &mut WriteTx) -> Result<bool> {
    let cutoff = (tx.now.as_millisecond() - RETENTION.as_secs() * 1000).max(0).unsigned_abs();
    let oldest = tx.db.range(&RETRY_AGES, Bound::Unbounded, Bound::Unbounded).take(CHUNK);
    let old: Vec<_> =
        oldest.take_while(|age| !age.as_ref().is_ok_and(|age| age.0 >= cutoff)).collect::<Result<_, _>>()?;
    for age in &old {
        tx.db.remove(&RETRY_AGES, age)?;
        tx.db.remove(&RETRIES, &(age.1.clone(), age.2.clone()))?;
    }
    Ok(old.len() == CHUNK)
}
