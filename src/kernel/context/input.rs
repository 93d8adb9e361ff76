//! Limits on the text that users and agents give.

use serde::Deserialize;

use super::refusal::{Refusal, Result};
use crate::model::text;

pub(crate) const MAX_NAME_CHARS: usize = 200;
pub(crate) const MAX_MESSAGE_CHARS: usize = 120_000;
/// A `clientRequestId` or a `correlationId`.
pub(crate) const MAX_KEY_CHARS: usize = 256;

/// Refuses text that is empty or longer than `most` characters.
pub(crate) fn bounded(field: &str, text: &str, most: usize) -> Result<()> {
    match text.chars().count() {
        0 => Err(Refusal::invalid(format!("{field} is empty; give 1 to {most} characters"))),
        found if found > most => Err(Refusal::invalid(format!("{field} has {found} characters; give at most {most}"))),
        _ => Ok(()),
    }
}

/// A name or title, without the spaces around it.
pub(crate) fn name(field: &str, text: &str) -> Result<String> {
    bounded(field, text.trim(), MAX_NAME_CHARS).map(|()| text.trim().into())
}

/// For a field of a change that can be left out (no change), null (cleared) or given.
pub(crate) fn nullable<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(from).map(Some)
}

/// Whether people would take two names for the same one.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    text::fold(a) == text::fold(b)
}

/// Refuses a name that another project, thread, verifier or link has. `others` gives the id and the name of each.
pub(crate) fn check_unique(
    kind: &str,
    name: &str,
    others: impl IntoIterator<Item = (impl std::fmt::Display, impl AsRef<str>)>,
) -> Result<()> {
    match others.into_iter().find(|(_, other)| same_name(name, other.as_ref())) {
        Some((id, _)) => {
            Err(Refusal::conflict(format!("there is already a {kind} named {name:?} ({id}); choose another name")))
        }
        None => Ok(()),
    }
}
