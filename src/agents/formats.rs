//! The formats of agents' settings, each read as JSON.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::{model::text::line_at, sandbox::paths::read_text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
    /// `NAME=value`, a line each.
    Env,
}

impl Format {
    /// None unless `text` is a table in this format.
    pub fn parse(self, text: &str) -> Option<Value> {
        self.try_parse(text).ok()
    }

    /// The error is the line of the fault. A parser's own message could quote a secret.
    pub fn try_parse(self, text: &str) -> Result<Value, usize> {
        let text = text.trim_start_matches('\u{feff}');
        let table: Value = match self {
            _ if text.trim().is_empty() => json!({}),
            Self::Json => {
                jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|fault| fault.line_display())?
            }
            Self::Toml => {
                toml::from_str(text).map_err(|fault| fault.span().map_or(1, |span| line_at(text, span.start)))?
            }
            Self::Env => text.lines().filter_map(variable).collect::<Map<_, _>>().into(),
        };
        table.is_object().then_some(table).ok_or(1)
    }

    /// Null for a file that is missing or cannot be parsed.
    pub fn read(self, file: &Path) -> Value {
        read_text(file).and_then(|text| self.parse(&text)).unwrap_or_default()
    }

    pub fn write(self, table: &Value) -> String {
        match self {
            Self::Json => table.to_string(),
            Self::Toml => toml::to_string(table).unwrap_or_default(),
            Self::Env => fields(table)
                .filter_map(|(name, value)| Some((name, value.as_str().filter(|it| !it.contains(['\'', '\n']))?)))
                .map(|(name, value)| format!("{name}='{value}'\n"))
                .collect(),
        }
    }
}

/// Readers of `.env` differ in what they accept. So a line that names a variable counts, even if its value is unclear.
fn variable(line: &str) -> Option<(String, Value)> {
    let (name, _) = line.split_once(['=', ':']).filter(|_| !line.trim_start().starts_with('#'))?;
    let parsed = dotenvy::from_read_iter(line.as_bytes()).next().and_then(Result::ok);
    let name = name.trim().trim_start_matches("export ").trim();
    Some((name.into(), parsed.map(|(_, value)| value).unwrap_or_default().into()))
}

/// The YAML between the two lines of dashes that open a Markdown file, and the text after it.
pub(super) fn front_matter(text: &str) -> Option<(&str, &str)> {
    text.trim_start_matches('\u{feff}').trim_start().strip_prefix("---")?.split_once("\n---")
}

/// Whether the front matter of the Markdown `file` has no key but `keys`. Agents accept front matter that is not valid
/// YAML, so this goes by its lines.
pub(super) fn has_only_keys(file: &Path, keys: &[&str]) -> bool {
    let Some(text) = read_text(file) else { return false };
    let Some((matter, _)) = front_matter(&text) else { return true };
    let is_known = |line: &str| line.split_once(':').is_some_and(|(key, _)| keys.contains(&key));
    let mut lines = matter.split(['\r', '\n']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    lines.next().is_none_or(is_known) && lines.all(|line| is_known(line) || line.starts_with([' ', '-']))
}

/// The fields of `value`, if it is a table.
pub(super) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// `value` if it is a string, or the strings in it if it is a list.
pub(super) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}

/// Every string at any depth, with the key under which it stands.
pub(super) fn all_strings<'a>(key: &'a str, value: &'a Value) -> Vec<(&'a str, &'a str)> {
    match value {
        Value::String(text) => vec![(key, text)],
        Value::Array(items) => items.iter().flat_map(|item| all_strings(key, item)).collect(),
        _ => fields(value).flat_map(|(key, value)| all_strings(key, value)).collect(),
    }
}

/// Lays `over` on `base`. Tables are merged, and lists are joined.
pub(super) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}

/// One table of all, of which the later outrank the earlier.
pub(super) fn merged<'a>(tables: impl IntoIterator<Item = &'a Value>) -> Value {
    let mut whole = json!({});
    tables.into_iter().for_each(|table| merge(&mut whole, table.clone()));
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_as_people_save_them() {
        let expected = Some(json!({"A": "b c"}));
        assert_eq!(Format::Json.parse("\u{feff}// mine\r\n{\"A\": \"b c\",}\r\n"), expected);
        assert_eq!(Format::Toml.parse("\u{feff}# mine\r\nA = 'b c'\r\n"), expected);
        assert_eq!(Format::Env.parse("\u{feff}# mine = no\r\nexport A=\"b c\"\r\n"), expected);
        assert_eq!(Format::Env.parse("NODE_OPTIONS: --require x"), Some(json!({"NODE_OPTIONS": ""})));
        assert_eq!(Format::Json.try_parse("{\r\n\"A\": 1,\r\n]"), Err(3));
        assert_eq!((Format::Json.parse(" \n"), Format::Json.parse("[1]")), (Some(json!({})), None));
    }

    #[test]
    fn no_spelling_of_front_matter_hides_a_key() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let passes = |matter: &str| {
            std::fs::write(&file, format!("---\n{matter}\n---\nhooks: in the text")).unwrap();
            has_only_keys(file.path(), &["name", "tools"])
        };
        assert!(passes("name: use it: always\r\ntools:\r\n- Read\r\n  - Grep"));
        for matter in
            ["name: a\nhooks: b", " name: a\n hooks: b", "{hooks: b}", "name: a\n\"hooks\": b", "name: a\r<<: b"]
        {
            assert!(!passes(matter), "{matter}");
        }
    }
}
