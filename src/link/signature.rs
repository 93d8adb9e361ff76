//! Signed requests (RFC 9421) with a digest of the body (RFC 9530), and the refusal of replays.

use std::collections::HashSet;

use axum::http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use sfv::{
    BareItem, Dictionary, FieldType, InnerList, Item, Key, ListEntry, ListSerializer, Parser, StringRef, key_ref,
};
use sha2::{Digest, Sha256, Sha512};

use crate::{
    grant::{PublicKey, RootKey},
    model::{EnvironmentId, Timestamp, random_suffix},
};

/// The routes of this version of the protocol lie under this path.
pub(crate) const ROUTES: &str = "/link/v1/";
pub(crate) const EPOCH: &str = "hallpass-epoch";
const DESTINATION: &str = "hallpass-destination";
/// The path before `ROUTES`, as the source wrote it. A proxy may have taken it off.
const PREFIX: &str = "hallpass-prefix";
const DIGEST: &str = "content-digest";
/// A signature must cover all of these, in any order.
const COVERED: [&str; 5] = ["@method", "@path", DIGEST, DESTINATION, EPOCH];
const LABEL: &str = "hallpass";
const ALGORITHM: &str = "ed25519";
const TAG: &str = "hallpass-link-v1";
/// Both bound the work that a request can cause before it is authenticated.
const MAX_SIGNATURES: usize = 8;
const MAX_COMPONENTS: usize = 32;
const MAX_SKEW_SECONDS: u64 = 300;
const NONCES_PER_EPOCH: usize = 100_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("the request is not signed as the link protocol asks")]
    Unsigned,
    #[error("the signature is not that of a linked environment's identity key, or the request was changed")]
    Signature,
    #[error("the body is not the one that was signed")]
    Digest,
    #[error("the request is meant for another environment; check the link's address")]
    Destination,
    #[error(
        "clock skew: the two machines' clocks are {0} s apart, and at most {MAX_SKEW_SECONDS} s is allowed; set them right"
    )]
    Skew(u64),
    #[error("the signature has expired")]
    Expired,
    #[error("the request was signed for an earlier run of this server")]
    Epoch,
    #[error("the request is a replay")]
    Replay,
}

/// A field's value as RFC 9421 gives it: its lines, joined by commas. A missing field is empty.
fn header(headers: &HeaderMap, name: &str) -> String {
    Vec::from_iter(headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default().trim())).join(", ")
}

fn dictionary(headers: &HeaderMap, name: &str) -> Option<Dictionary> {
    Parser::new(&header(headers, name)).parse().ok()
}

fn dictionary_of(key: &str, entry: impl Into<ListEntry>) -> anyhow::Result<HeaderValue> {
    let dictionary = Dictionary::from_iter([(key_ref(key).to_owned(), entry.into())]);
    Ok(dictionary.serialize().unwrap_or_default().try_into()?)
}

fn bytes(entry: &ListEntry) -> Option<&[u8]> {
    let ListEntry::Item(item) = entry else { return None };
    item.bare_item.as_byte_sequence()
}

fn string(item: &BareItem) -> Option<&str> {
    item.as_string().map(StringRef::as_str)
}

/// The text that is signed for a POST to `route`. There is none if `input` leaves out a required component, repeats one,
/// or has one that cannot be rebuilt behind a proxy.
fn signature_base(input: &InnerList, headers: &HeaderMap, route: &str) -> Option<String> {
    if input.items.len() > MAX_COMPONENTS {
        return None;
    }
    let (mut base, mut covered) = (String::new(), HashSet::new());
    for component in &input.items {
        let name = string(&component.bare_item).filter(|&name| component.params.is_empty() && covered.insert(name))?;
        let value = match name {
            "@method" => "POST".into(),
            "@path" => format!("{}{ROUTES}{route}", header(headers, PREFIX)),
            "@query" => "?".into(),
            "@authority" => header(headers, "host").to_ascii_lowercase(),
            _ if name.starts_with('@') => return None,
            _ => header(headers, name),
        };
        base += &format!("{}: {value}\n", component.serialize());
    }
    let mut parameters = ListSerializer::new();
    parameters.members([&input.clone().into()]);
    let parameters = parameters.finish().filter(|_| COVERED.iter().all(|name| covered.contains(name)))?;
    Some(format!("{base}\"@signature-params\": {parameters}"))
}

/// A request to be signed.
pub(super) struct Outgoing<'a> {
    pub source: &'a EnvironmentId,
    pub destination: &'a EnvironmentId,
    pub prefix: &'a str,
    pub route: &'a str,
    pub epoch: &'a str,
    pub body: &'a [u8],
}

impl Outgoing<'_> {
    pub fn sign(&self, key: &RootKey, now: Timestamp) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(DIGEST, dictionary_of("sha-256", Sha256::digest(self.body).to_vec())?);
        let values = [(DESTINATION, self.destination.as_str()), (EPOCH, self.epoch), (PREFIX, self.prefix)];
        for (name, value) in values.into_iter().filter(|(_, value)| !value.is_empty()) {
            headers.insert(name, value.try_into()?);
        }

        let text = |text| StringRef::from_str(text).map(BareItem::from);
        let nonce = random_suffix() + &random_suffix();
        let parameters = [
            ("alg", text(ALGORITHM)?),
            ("created", BareItem::Integer(now.as_second().try_into()?)),
            ("keyid", text(self.source.as_str())?),
            ("nonce", text(&nonce)?),
            ("tag", text(TAG)?),
        ];
        let input = InnerList::with_params(
            COVERED.map(|name| Item::new(sfv::string_ref(name))).into(),
            parameters.into_iter().map(|(name, value)| (key_ref(name).to_owned(), value)).collect(),
        );
        let base = signature_base(&input, &headers, self.route).ok_or(Rejection::Unsigned)?;
        headers.insert("signature", dictionary_of(LABEL, key.sign(base.as_bytes()).to_vec())?);
        headers.insert("signature-input", dictionary_of(LABEL, input)?);
        Ok(headers)
    }
}

/// A request's signature, not yet checked.
pub(crate) struct Incoming<'a> {
    headers: &'a HeaderMap,
    input: InnerList,
    signature: Vec<u8>,
    created: i64,
    expires: Option<i64>,
    nonce: String,
    /// Who it says it is from.
    pub source: EnvironmentId,
}

impl<'a> Incoming<'a> {
    /// Finds the signature with this protocol's tag, whatever its label. A proxy may have added others.
    pub fn parse(headers: &'a HeaderMap) -> Result<Self, Rejection> {
        let ours = |(label, entry): (Key, ListEntry)| {
            let ListEntry::InnerList(input) = entry else { return None };
            let text = |name| string(input.params.get(name)?);
            let integer = |name| input.params.get(name)?.as_integer().map(i64::from);
            let other_algorithm = input.params.contains_key("alg") && text("alg") != Some(ALGORITHM);
            if text("tag")? != TAG || other_algorithm {
                return None;
            }
            Some(Self {
                headers,
                signature: bytes(dictionary(headers, "signature")?.get(&label)?)?.into(),
                created: integer("created")?,
                expires: integer("expires"),
                nonce: text("nonce")?.into(),
                source: text("keyid")?.parse().ok()?,
                input,
            })
        };
        let inputs = dictionary(headers, "signature-input").unwrap_or_default();
        inputs.into_iter().take(MAX_SIGNATURES).find_map(ours).ok_or(Rejection::Unsigned)
    }

    /// Checks everything but the body, which need not be read for a request that fails here.
    pub fn verify(&self, key: &PublicKey, route: &str, guard: &ReplayGuard, now: Timestamp) -> Result<(), Rejection> {
        let base = signature_base(&self.input, self.headers, route).ok_or(Rejection::Unsigned)?;
        if !self.signature[..].try_into().is_ok_and(|signature| key.verifies(base.as_bytes(), &signature)) {
            return Err(Rejection::Signature);
        }
        if header(self.headers, DESTINATION) != guard.environment.as_str() {
            return Err(Rejection::Destination);
        }
        match self.created.abs_diff(now.as_second()) {
            skew if skew > MAX_SKEW_SECONDS => Err(Rejection::Skew(skew)),
            _ if self.expires.is_some_and(|end| end < now.as_second()) => Err(Rejection::Expired),
            _ => guard.admit(&header(self.headers, EPOCH), &format!("{} {}", self.source, self.nonce)),
        }
    }

    /// Every SHA-256 and SHA-512 digest must match, and there must be one. Other algorithms are ignored.
    pub fn verify_body(&self, body: &[u8]) -> Result<(), Rejection> {
        let digests = dictionary(self.headers, DIGEST).unwrap_or_default();
        let matches = Vec::from_iter(digests.iter().filter_map(|(algorithm, digest)| match algorithm.as_str() {
            "sha-256" => Some(bytes(digest) == Some(&Sha256::digest(body)[..])),
            "sha-512" => Some(bytes(digest) == Some(&Sha512::digest(body)[..])),
            _ => None,
        }));
        if matches.is_empty() || matches.contains(&false) { Err(Rejection::Digest) } else { Ok(()) }
    }
}

/// Remembers nonces for one epoch, a random string that each request must sign. A restart, or a full set of nonces, begins a new
/// epoch, so no request can be replayed across either, and no nonce is ever written to disk.
pub(crate) struct ReplayGuard {
    environment: EnvironmentId,
    epoch: Mutex<(String, HashSet<[u8; 16]>)>,
}

impl ReplayGuard {
    pub fn new(environment: EnvironmentId) -> Self {
        Self { environment, epoch: Mutex::new((random_suffix(), HashSet::new())) }
    }

    pub fn epoch(&self) -> String {
        self.epoch.lock().0.clone()
    }

    fn admit(&self, claimed: &str, nonce: &str) -> Result<(), Rejection> {
        let mut short = [0; 16];
        short.copy_from_slice(&Sha256::digest(nonce)[..16]);
        let (epoch, seen) = &mut *self.epoch.lock();
        if seen.len() >= NONCES_PER_EPOCH {
            (*epoch, *seen) = (random_suffix(), HashSet::new());
        }
        if claimed != epoch {
            return Err(Rejection::Epoch);
        }
        if seen.insert(short) { Ok(()) } else { Err(Rejection::Replay) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_memory_begins_a_new_epoch_and_forgets_no_replay() {
        let guard = ReplayGuard::new("env_b".parse().unwrap());
        let first = guard.epoch();
        (0..NONCES_PER_EPOCH).for_each(|nonce| guard.admit(&first, &nonce.to_string()).unwrap());
        assert_eq!(guard.admit(&first, "0"), Err(Rejection::Epoch));
        assert_eq!(guard.admit(&guard.epoch(), "0"), Ok(()));
        assert_eq!(guard.admit(&guard.epoch(), "0"), Err(Rejection::Replay));
    }
}
