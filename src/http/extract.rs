//! Extractors whose rejections are refusals that name what was wrong.

use std::{fmt, marker::PhantomData, ops::Deref, sync::Arc};

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor, value::MapAccessDeserializer};

use crate::{
    kernel::{Code, Refusal, Service},
    model::text,
};

/// The state of every handler.
pub(crate) type App = Arc<Service>;

/// A JSON object. No body at all is taken as `{}`.
pub(super) struct Body<T>(pub T);
pub(super) struct Path<T>(pub T);
pub(super) struct Query<T>(pub T);

/// A struct that must be written as a JSON object. By itself, serde also takes an array of the fields' values.
pub(super) struct Object<T>(pub T);

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        from.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// Parsers quote what they were given, which may be long.
fn brief(error: impl ToString) -> String {
    text::clip(&error.to_string(), 400).into()
}

/// serde's names for what a field takes, in a person's words.
const KINDS: [(&str, &str); 7] = [
    ("u16", "a whole number from 0 to 65535"),
    ("u32", "a whole number from 0 to 4294967295"),
    ("u64", "a whole number, 0 or more"),
    ("usize", "a whole number, 0 or more"),
    ("a boolean", "true or false"),
    ("a sequence", "a list"),
    ("a string", "text"),
];

/// For a value of the wrong kind: the field, what it takes, and what it was given.
fn wrong_kind(error: &serde_path_to_error::Error<serde_json::Error>) -> Option<String> {
    let message = error.inner().to_string();
    let rest = message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: "))?;
    let (given, expected) = rest.rsplit_once(" at line ")?.0.rsplit_once(", expected ")?;
    let (_, wanted) = KINDS.iter().find(|(name, _)| *name == expected)?;
    let value = given.find(['`', '"']).map_or(given, |start| given[start..].trim_matches('`'));
    // serde does not say which field of a flattened struct it was.
    let field = if error.path().iter().len() == 0 { "a value".into() } else { error.path().to_string() };
    Some(format!("{field} must be {wanted}, not {value}"))
}

pub(super) fn is_json(headers: &HeaderMap) -> bool {
    let media = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media.is_some_and(|media| media.trim().eq_ignore_ascii_case("application/json"))
}

pub(super) fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    let bytes = match bytes.trim_ascii() {
        [] => b"{}",
        bytes @ [b'{', ..] => bytes,
        _ => return Err(Refusal::invalid("the body must be a JSON object")),
    };
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| Refusal::invalid(brief(wrong_kind(&error).unwrap_or_else(|| error.to_string()))))?;
    json.end().map(|()| value).map_err(|error| Refusal::invalid(brief(error)))
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        json(&Bytes::from_request(request, state).await.map_err(|error| Refusal::invalid(brief(error)))?).map(Self)
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Refusal::new(Code::NotFound, brief(error)))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|error| Refusal::invalid(brief(error)))
    }
}
