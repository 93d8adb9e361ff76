//! One type for each kind of id, checked once when it is made.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// Text that is not an id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an id is 1 to 128 of A-Z a-z 0-9 . _ : - and starts with a letter or digit")]
#[non_exhaustive]
pub struct InvalidId;

fn is_id(text: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
}

/// Sixty random bits, in letters and digits that are hard to misread.
pub(crate) fn random_suffix() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let bits: u64 = rand::random();
    (0..12).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect()
}

macro_rules! id {
    ($(#[$meta:meta])* $vis:vis $name:ident $(, $prefix:literal)?) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema, schemars::JsonSchema), schemars(with = "String", description = ""))]
        #[cfg_attr(feature = "server", schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$"))]
        $vis struct $name(Arc<str>);

        impl $name {
            $(
                #[doc = concat!("A new random id that starts with `", $prefix, "_`.")]
                pub fn generate() -> Self {
                    Self(format!("{}_{}", $prefix, random_suffix()).into())
                }
            )?

            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let text = text.trim();
                if is_id(text) { Ok(Self(text.into())) } else { Err(InvalidId) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                super::word::deserialize_parsed(from)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// Names one data folder, and so one server.
    pub EnvironmentId, "env"
);
id!(
    /// Names a project within its environment.
    pub ProjectId, "pr"
);
id!(
    /// Names a thread within its environment.
    pub ThreadId, "th"
);
id!(
    /// A grant's handle. It stays the same when the grant's token changes.
    pub GrantId, "gr"
);
#[cfg(feature = "server")]
id!(
    /// Names a run. It carries the run's ordinal in its thread, so no index is needed to find it.
    pub(crate) RunId
);

#[cfg(feature = "server")]
id!(
    /// Names the server's copy of a file. It cannot be guessed, and a linked environment fetches the copy by it.
    pub(crate) SentFileId
);

#[cfg(feature = "server")]
impl SentFileId {
    pub(crate) fn generate() -> Self {
        Self([random_suffix(), random_suffix()].concat().into())
    }

    /// An id that looks like a generated one, from a digest in hexadecimal.
    pub(crate) fn from_digest(digest: &str) -> Self {
        Self(format!("{digest:.32}").into())
    }
}

#[cfg(feature = "server")]
impl ThreadId {
    /// An id that looks like a generated one, from a digest in hexadecimal.
    pub(crate) fn from_digest(digest: &str) -> Self {
        Self(format!("th_{digest:.16}").into())
    }
}

#[cfg(feature = "server")]
impl RunId {
    pub(crate) fn generate(ordinal: u64) -> Self {
        Self(format!("run_{ordinal}_{}", random_suffix()).into())
    }

    /// What the asker calls a question that waits in an outbox under `number`. Its run is made in another environment.
    pub(crate) fn of_remote_question(number: u64) -> Self {
        Self(format!("ask_{number}").into())
    }

    /// The ordinal that this id claims. The run found there must still have this id.
    pub(crate) fn ordinal(&self) -> Option<u64> {
        self.0.strip_prefix("run_")?.split_once('_')?.0.parse().ok()
    }
}

/// A thread together with its environment: the same thread id can exist in several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// Where the thread lives.
    pub environment: EnvironmentId,
    /// Its id there.
    pub thread: ThreadId,
}

impl Address {
    /// The address of `thread` in `environment`.
    pub fn new(environment: EnvironmentId, thread: ThreadId) -> Self {
        Self { environment, thread }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.environment, self.thread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_keeps_to_its_alphabet_and_length() {
        for good in ["a", "0", "A.b_c:d-e", &"x".repeat(128)] {
            assert_eq!(good.parse::<ThreadId>().unwrap().as_str(), good);
        }
        for bad in ["", "-a", ".", "a b", "a/b", "a\0", "é", "a\"", &"x".repeat(129)] {
            assert_eq!(bad.parse::<ThreadId>(), Err(InvalidId), "{bad:?}");
        }
        assert_eq!(" pasted\r\n".parse::<ThreadId>().unwrap().as_str(), "pasted");
    }
}
