//! Enums of strings: written one way on the wire, and read however people type them.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de;

/// A word outside its closed set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{given:?} is not one of {}", .choices.join(", "))]
pub struct UnknownWord {
    given: String,
    choices: &'static [&'static str],
}

/// The position of `text` in `choices`, whatever its case, outer spaces, or `_` for `-`.
pub(crate) fn position(text: &str, choices: &'static [&'static str]) -> Result<usize, UnknownWord> {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let is_meant = |choice: &&str| choice.bytes().map(fold).eq(text.trim().bytes().map(fold));
    // Every stored row has the exact words.
    let found = choices.iter().position(|choice| *choice == text).or_else(|| choices.iter().position(is_meant));
    found.ok_or_else(|| UnknownWord { given: text.chars().take(64).collect(), choices })
}

/// Parses a string without copying it. Every stored row is full of ids and enums.
pub(crate) fn deserialize_parsed<'de, T: FromStr<Err: fmt::Display>, D: de::Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    struct Parser<T>(PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for Parser<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }
    from.deserialize_str(Parser(PhantomData))
}

/// Declares an enum whose variants are words, ordered as they are written. A word is matched as `tt`, since utoipa
/// does not see a `rename` through a `literal`.
macro_rules! string_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$each:meta])* $variant:ident = $word:tt,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
        #[non_exhaustive]
        $vis enum $name {
            $($(#[$each])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every value, in order.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];
            pub(crate) const WORDS: &'static [&'static str] = &[$($word),+];

            /// The word as it stands on the wire.
            pub fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::model::UnknownWord;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::model::word::position(text, Self::WORDS).map(|at| Self::ALL[at])
            }
        }

        #[cfg(feature = "server")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": Self::WORDS })
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::model::word::deserialize_parsed(from)
            }
        }
    };
}
pub(crate) use string_enum;
