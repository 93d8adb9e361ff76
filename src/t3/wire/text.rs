//! Text from JavaScript, which may have been cut inside a surrogate pair.

use serde::{Deserialize, Deserializer, de::Visitor};

/// Read as bytes, since `serde_json` refuses a whole document for one lone surrogate in a `String`.
#[derive(Clone, Debug, Default)]
pub(in crate::t3) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_bytes(Lossy)
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = Text;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
        Ok(Text(String::from_utf8_lossy(bytes).into()))
    }
}
