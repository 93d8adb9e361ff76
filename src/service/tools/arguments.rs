//! A tool's schema, and reading arguments as models write them: null and `""` mean absent, numbers, booleans and lists
//! may be strings, and a name may be in another case or have underscores.

use std::{collections::BTreeMap, fmt::Display};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    kernel::{Refusal, Result, context::input},
    model::text,
};

const MAX_LIST: usize = 100;
/// How many names of unknown arguments are reported, and how much of each.
const MAX_IGNORED: (usize, usize) = (8, 64);

/// What schemars derives from a struct of arguments.
#[derive(Deserialize)]
pub(crate) struct Schema {
    description: String,
    properties: BTreeMap<String, Property>,
    #[serde(default)]
    required: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Property {
    #[serde(rename = "type", deserialize_with = "first_type")]
    kind: Kind,
    description: String,
    #[serde(rename = "enum", default)]
    choices: Vec<Option<String>>,
    /// With a minimum of 1, a 0 means absent.
    minimum: Option<u64>,
    min_length: Option<usize>,
    max_length: Option<usize>,
    /// From `#[schemars(extend("verbatim" = true))]`: the text is neither trimmed nor dropped when empty.
    #[serde(default)]
    verbatim: bool,
    /// From `#[schemars(extend("hidden" = true))]`: models are not told of it.
    #[serde(default)]
    hidden: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    String,
    Integer,
    Boolean,
    Array,
}

/// An optional argument's type is a list, of its own type and `null`.
fn first_type<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Kind, D::Error> {
    let kind = Value::deserialize(from)?;
    Kind::deserialize(kind.get(0).unwrap_or(&kind)).map_err(serde::de::Error::custom)
}

fn wrong(name: &str, problem: impl Display) -> Refusal {
    Refusal::invalid(format!("The argument {name} {problem}. Correct it and call again."))
}

/// A name without its case, `_` and `-`.
fn folded(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

impl Schema {
    pub(super) fn of<T: JsonSchema>() -> Self {
        let generator = SchemaSettings::default().with(|it| it.inline_subschemas = true).into_generator();
        #[expect(clippy::expect_used, reason = "it depends only on a tool's type, and any test that lists tools fails")]
        serde_json::from_value(generator.into_root_schema_for::<T>().to_value()).expect("a flat, documented struct")
    }

    pub(super) fn include(&mut self, other: Self) {
        self.properties.extend(other.properties);
    }

    pub fn description(&self) -> String {
        self.description.replace('\n', " ")
    }

    /// The JSON Schema that clients get. It has only what every model's API takes: no `anyOf`, `$ref`, list of types
    /// or `format`.
    pub fn published(&self) -> Map<String, Value> {
        let shown = self.properties.iter().filter(|(_, property)| !property.hidden);
        let properties: Map<_, _> = shown.map(|(name, property)| (name.clone(), property.published())).collect();
        let mut schema = Map::from_iter([("type".into(), "object".into()), ("properties".into(), properties.into())]);
        if !self.required.is_empty() {
            schema.insert("required".into(), json!(self.required));
        }
        schema
    }

    /// The arguments with the names and types that the schema gives, and the names of those that it does not have.
    pub(super) fn normalize(&self, given: Map<String, Value>) -> Result<(Value, Vec<String>)> {
        let (mut arguments, mut ignored) = (Map::new(), Vec::new());
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let meant = || self.properties.iter().find(|(known, _)| folded(known).eq(folded(&name)));
            let Some((name, property)) = self.properties.get_key_value(&name).or_else(meant) else {
                if ignored.len() < MAX_IGNORED.0 {
                    ignored.push(text::clip(&name, MAX_IGNORED.1).into());
                }
                continue;
            };
            if let Some(value) = property.normalize(name, value)?
                && arguments.insert(name.clone(), value).is_some()
            {
                return Err(wrong(name, "is given twice, in different spellings"));
            }
        }
        match self.required.iter().find(|name| !arguments.contains_key(*name)) {
            Some(name) => Err(wrong(name, "is missing")),
            None => Ok((arguments.into(), ignored)),
        }
    }
}

impl Property {
    fn published(&self) -> Value {
        let mut schema = json!({ "type": self.kind, "description": self.description.replace('\n', " ") });
        if self.kind == Kind::Array {
            schema["items"] = json!({ "type": "string" });
        }
        if !self.choices.is_empty() {
            schema["enum"] = self.choices.iter().flatten().cloned().collect();
        }
        schema
    }

    /// None if the value means that the argument is absent.
    fn normalize(&self, name: &str, value: Value) -> Result<Option<Value>> {
        if self.kind == Kind::Array {
            return list(name, value).map(|items| Some(items.into()));
        }
        let text = match value {
            Value::String(text) if self.verbatim => text,
            Value::String(text) if text.trim().is_empty() => return Ok(None),
            Value::String(text) => text.trim().into(),
            // Some clients turn "42" into a number before they look at the schema.
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return Err(wrong(name, "must be a single value, not a list or an object")),
        };
        match self.kind {
            // One too large to hold becomes the largest, since every limit is clamped.
            Kind::Integer => match text.parse::<f64>().ok().filter(|it| it.fract() == 0.0).map(|it| it as i64) {
                None => Err(wrong(name, "must be a whole number")),
                Some(..0) if self.minimum.is_some() => Err(wrong(name, "must not be negative")),
                Some(0) if self.minimum == Some(1) => Ok(None),
                Some(number) => Ok(Some(number.into())),
            },
            Kind::Boolean => match text.to_ascii_lowercase().as_str() {
                "false" | "0" => Ok(Some(false.into())),
                "true" | "1" => Ok(Some(true.into())),
                _ => Err(wrong(name, "must be true or false")),
            },
            Kind::String | Kind::Array => {
                if let Some(most) = self.max_length.filter(|_| !text.is_empty() || self.min_length.is_some()) {
                    input::bounded(name, &text, most)?;
                }
                Ok(Some(text.into()))
            }
        }
    }
}

/// A list, the JSON of one, or words with commas between them.
fn list(name: &str, value: Value) -> Result<Vec<String>> {
    let items: Vec<String> = match value {
        Value::String(text) if text.trim_start().starts_with('[') => serde_json::from_str(&text),
        Value::String(text) => Ok(text.split(',').take(MAX_LIST + 1).map(Into::into).collect()),
        other => serde_json::from_value(other),
    }
    .map_err(|_| wrong(name, "must be a list of strings"))?;
    if items.len() > MAX_LIST {
        return Err(wrong(name, format_args!("takes at most {MAX_LIST} items")));
    }
    Ok(items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}

/// Reads arguments that were normalized. A title in place of an id gets the same advice as an id that is not there.
pub(super) fn deserialize<T: DeserializeOwned>(arguments: &Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|error| match error.path().to_string().as_str() {
        "threadId" => Refusal::no_such_thread(),
        "projectId" => Refusal::no_such_project(),
        name => wrong(name, format_args!("is wrong: {}", error.inner())),
    })
}
