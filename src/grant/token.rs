//! A token that nobody has verified yet.

use std::str::FromStr;

use base64::{
    Engine,
    alphabet::URL_SAFE,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use biscuit_auth::{BlockBuilder, UnverifiedBiscuit};
use secrecy::{ExposeSecret, SecretString};

use super::{Caveat, InvalidToken, Scope, denial::MAX_BYTES, form};

/// Biscuit libraries pad their base64, and people lose the padding when they copy it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A Biscuit token in URL-safe base64. `Debug` does not show it.
#[derive(Clone, Debug)]
pub struct Token(SecretString);

impl Token {
    /// The token's text.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// The id of the root key that the token says it was signed with. This is a hint, and is not signed.
    pub fn root_key_id(&self) -> Result<Option<u32>, InvalidToken> {
        Ok(form::decode(&self.to_bytes()?)?.root_key_id)
    }

    /// The grant's id and each block's checks, as the token claims them. No signature is checked.
    #[cfg(feature = "server")]
    pub(crate) fn unverified(&self) -> Result<(crate::model::GrantId, Vec<Vec<Caveat>>), InvalidToken> {
        form::decode(&self.to_bytes()?).map(|form| (form.id, form.blocks))
    }

    /// This token with one more block, which holds the bounds of `narrower`. It needs no key, and cannot widen.
    pub fn attenuate(&self, narrower: &Scope) -> Result<Self, InvalidToken> {
        self.append(&narrower.caveats())
    }

    pub(crate) fn append(&self, caveats: &[Caveat]) -> Result<Self, InvalidToken> {
        let bytes = self.to_bytes()?;
        form::decode(&bytes)?;
        let token = UnverifiedBiscuit::from(&bytes).map_err(|_| InvalidToken::Malformed)?;
        let longer = token.append(block(caveats)).map_err(|_| InvalidToken::Sealed)?;
        Self::from_bytes(&longer.to_vec().map_err(|_| InvalidToken::Malformed)?)
    }

    /// Refuses to hand out a token that a verifier would refuse for its form.
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidToken> {
        form::decode(bytes)?;
        Ok(Self(BASE64.encode(bytes).into()))
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>, InvalidToken> {
        BASE64.decode(self.expose()).map_err(|_| InvalidToken::Malformed)
    }
}

pub(super) fn block(caveats: &[Caveat]) -> BlockBuilder {
    let mut block = BlockBuilder::new();
    block.checks = caveats.iter().map(Caveat::to_check).collect();
    block
}

/// Takes a token as it was pasted: white space in and around it does not count, nor does the `biscuit:` prefix
/// that Biscuit's specification suggests.
impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        // Every call of an embedded verifier parses a token, and this test is much faster than the split.
        let clean = text.bytes().fold(true, |clean, byte| clean & byte.is_ascii_graphic());
        let text = text.trim_start();
        let text = text.strip_prefix("biscuit:").unwrap_or(text);
        let text: String = if clean { text.into() } else { text.split_whitespace().collect() };
        if text.len() > MAX_BYTES.div_ceil(3) * 4 { Err(InvalidToken::TooLarge) } else { Ok(Self(text.into())) }
    }
}

impl<'de> serde::Deserialize<'de> for Token {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}
