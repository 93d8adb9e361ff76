//! Codex's files of rules. Each is a program in Starlark, and a rule that names no decision allows.

use std::path::Path;

use crate::sandbox::paths::read_text;

/// Comes before the user's rules, in which it takes the place of `prefix_rule`.
const NO_ALLOWING: &str = "def narrowing_rule(pattern, decision = \"allow\", *more, **named):\n    \
    if decision != \"allow\":\n        prefix_rule(pattern, decision, *more, **named)\n\n";
const PLAIN_WORDS: [&str; 6] = ["prefix_rule", "pattern", "decision", "justification", "match", "not_match"];

/// The same program, in which a rule that allows does nothing.
pub(super) fn without_allowing(rules: &str) -> String {
    [NO_ALLOWING, &rules.replace("prefix_rule", "narrowing_rule")].concat()
}

pub(super) fn allows_nothing(file: &Path) -> bool {
    file.extension() != Some("rules".as_ref()) || read_text(file).is_some_and(|text| only_restricts(&text))
}

/// Whether it is nothing but calls of `prefix_rule` with literal arguments, of which each forbids or asks.
fn only_restricts(rules: &str) -> bool {
    let Some(tokens) = plain_tokens(rules) else { return false };
    let is_call = |call: &[&str]| {
        let ["prefix_rule", "(", arguments @ .., ")"] = call else { return false };
        let restricts = |three: &[&str]| matches!(three, ["decision", "=", "\"forbidden\"" | "\"prompt\""]);
        !arguments.contains(&"(") && arguments.split(|token| *token == ",").any(restricts)
    };
    tokens.split_inclusive(|token| *token == ")").all(is_call)
}

/// None if it has anything but those words, brackets, commas, `=` and simple strings.
fn plain_tokens(rules: &str) -> Option<Vec<&str>> {
    let (mut tokens, mut rest) = (Vec::new(), rules.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find(['\r', '\n']).unwrap_or(rest.len()),
            '(' | ')' | '[' | ']' | ',' | '=' => 1,
            '"' if !rest.starts_with("\"\"\"") => {
                rest[1..].find(['"', '\\', '\n']).filter(|end| rest[1 + end..].starts_with('"'))? + 2
            }
            _ => PLAIN_WORDS.iter().find(|word| rest.starts_with(**word))?.len(),
        };
        tokens.extend((first != '#').then(|| &rest[..length]));
        rest = rest[length..].trim_start();
    }
    Some(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_plainly_forbid_or_ask_allow_nothing() {
        let forbids = r#"prefix_rule(pattern = ["rm", ["-r", "-f"]], decision = "forbidden") # no"#;
        assert!(
            only_restricts("") && only_restricts(&format!("{forbids}\r\n{}", forbids.replace("forbidden", "prompt")))
        );
        for more in [
            r#"prefix_rule(pattern = ["rm"]) # decision = "forbidden")"#,
            r#"prefix_rule(pattern = ["rm"], justification = 'decision = "forbidden",')"#,
            r#"prefix_rule(pattern = ["rm"], decision = "forbidden" and "allow")"#,
            r#"prefix_rule(pattern = ["rm"], justification = "\", decision = "forbidden", \"")"#,
            "match = prefix_rule\ndecision = \"forbidden\",\nmatch([\"rm\"])",
            "prefix_rule([\"rm\"])\ndecision = \"forbidden\",",
        ] {
            assert!(!only_restricts(&format!("{forbids}\n{more}")), "{more}");
        }
    }
}
