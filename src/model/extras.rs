//! What a message or a result carries beside its text, and what a run has cost.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SentFileId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SentFile>,
    /// Given with the result of a run in a workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

impl Extras {
    pub fn of_files(files: &[SentFile]) -> Self {
        Self { files: files.into(), changes: None }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A file as it was when it was sent. The server keeps its copy under `id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentFile {
    pub id: SentFileId,
    pub name: String,
    pub size: u64,
    pub sha256: Hex,
}

/// A digest or a commit's id, in hexadecimal. Nothing else fits, so one from an agent or another machine is safe to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub(crate) struct Hex(String);

impl Hex {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(bytes))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an id or a digest is 40 or 64 hexadecimal digits")]
pub(crate) struct NotHex;

impl TryFrom<String> for Hex {
    type Error = NotHex;

    fn try_from(text: String) -> Result<Self, NotHex> {
        let fits = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if fits { Ok(Self(text)) } else { Err(NotHex) }
    }
}

/// How a workspace differs from the commit at which it began, as git reported it at the end of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Changes {
    pub base: Hex,
    /// The last commit of its branch.
    pub head: Hex,
    pub commits: u64,
    /// Changed since `base`, committed or not.
    pub files: u64,
    pub insertions: u64,
    pub deletions: u64,
    /// How many files differ from what is committed.
    pub uncommitted: u64,
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (commits, files) = (counted(self.commits, "commit"), counted(self.files, "file"));
        write!(f, "{commits}, {files}, +{} -{}", self.insertions, self.deletions)?;
        if self.uncommitted > 0 {
            write!(f, ", {} not committed", counted(self.uncommitted, "file"))?;
        }
        Ok(())
    }
}

/// What an agent says that it has used. hallpass cannot check it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Usage {
    /// With those that were read from a cache, or written to one.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// By currency. Empty if the agent reports none.
    pub cost: BTreeMap<String, f64>,
}

const MAX_CURRENCIES: usize = 8;

impl Usage {
    pub fn plus(mut self, more: &Self) -> Self {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        for (currency, amount) in &more.cost {
            if self.cost.len() < MAX_CURRENCIES || self.cost.contains_key(currency) {
                *self.cost.entry(currency.clone()).or_default() += amount;
            }
        }
        self
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cost.iter().try_for_each(|(currency, amount)| write!(f, "{amount:.2} {currency}, "))?;
        f.write_str(&counted(self.input_tokens.saturating_add(self.output_tokens), "token"))
    }
}
