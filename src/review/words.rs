//! Sentences whose names are kept apart from their text, so that a page can set them off and no name can pass for our words.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    kernel::{ReadTx, Result, grants::linked, links::project_names},
    model::{EnvironmentId, ProjectId, Thread, text},
};

/// A longer list ends with a count.
const MAX_LISTED: usize = 8;
const MAX_NAME_CHARS: usize = 60;

/// T3 Code's ids have this form.
pub(crate) fn is_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

/// Whether hallpass or T3 Code made up the id of a thread or a project, so that it tells a person nothing.
pub(crate) fn is_generated(id: &str) -> bool {
    id.starts_with("th_") || id.starts_with("pr_") || is_uuid(id)
}

/// A thread or a project. A page shows its name. Plain text has its id, or its name in quotes if the id is generated.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Named {
    id: String,
    pub name: String,
}

impl Named {
    pub fn new(id: &impl ToString, name: &str) -> Self {
        Self { id: id.to_string(), name: name.into() }
    }

    pub fn thread(thread: &Thread) -> Self {
        Self::new(&thread.id, &thread.title)
    }

    /// One of another environment has its link before it, as in `vm/api`.
    pub fn project(tx: ReadTx, environment: &EnvironmentId, id: &ProjectId) -> Result<Self> {
        if *environment == tx.context.environment {
            let name = tx.db.project(id)?.map_or_else(|| id.to_string(), |project| project.name);
            return Ok(Self::new(id, &name));
        }
        let name = project_names::shown(tx, environment, id)?;
        let link = linked::name_of(tx, environment)?;
        Ok(Self { id: format!("{link}/{id}"), name: format!("{link}/{name}") })
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.id.rsplit('/').next().is_some_and(is_generated) {
            write!(f, "{:?}", text::shorten(&self.name, MAX_NAME_CHARS))
        } else {
            f.write_str(&self.id)
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Name(Named),
}

/// The API gives them as plain text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Words(pub Vec<Piece>);

impl Words {
    pub(super) fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// As in `a, b and c`.
    pub(super) fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        let mut items: Vec<Self> = items.into_iter().map(Into::into).collect();
        if items.len() > MAX_LISTED {
            let more = items.split_off(MAX_LISTED - 1).len();
            items.push(format!("{more} more").into());
        }
        let count = items.len();
        items.into_iter().enumerate().fold(Self::default(), |words, (index, item)| match index {
            0 => item,
            _ if index + 1 == count => words.then(" and ").then(item),
            _ => words.then(", ").then(item),
        })
    }
}

impl From<Named> for Words {
    fn from(name: Named) -> Self {
        Self(vec![Piece::Name(name)])
    }
}

impl From<String> for Words {
    fn from(text: String) -> Self {
        Self(vec![Piece::Text(text)])
    }
}

impl From<&str> for Words {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Words> for String {
    fn from(words: Words) -> Self {
        words.to_string()
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Name(name) => write!(f, "{name}"),
        })
    }
}
