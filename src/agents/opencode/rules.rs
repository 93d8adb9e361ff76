//! Narrows opencode's rules of permission: what the user's deny stays denied, and all else asks hallpass.
//!
//! A table of rules maps a tool's name to an action, or to a table from a pattern of its input to an action. Names and
//! patterns take `*`, and the last rule that fits decides.

use serde_json::{Map, Value, json};

use super::facts::FACTS;
use crate::agents::{agent::Tool, formats::fields, keys::fits, names::SERVER_NAME};

/// These change nothing. A tool that leaves the project asks a second time, with its paths.
const UNASKED: [&str; 4] = ["todowrite", "skill", "invalid", "external_directory"];

/// The rules in a table of settings, or of one agent, in the order in which opencode applies them.
pub(super) fn of(table: &Value) -> Value {
    let mut rules = Map::new();
    for (tool, is_on) in fields(&table["tools"]) {
        let name = if ["write", "patch"].contains(&tool.as_str()) { "edit" } else { tool };
        rules.insert(name.into(), if *is_on == false { "deny" } else { "allow" }.into());
    }
    match &table["permission"] {
        Value::String(action) => rules.extend([("*".into(), action.as_str().into())]),
        permission => rules.extend(fields(permission).map(|(name, rule)| (name.clone(), rule.clone()))),
    }
    rules.into()
}

/// One table that asks about all that the user's `tables` do not deny.
pub(super) fn narrowed(tables: &[Value]) -> Value {
    let users = Vec::from_iter(tables.iter().flat_map(fields));
    let ours = format!("{SERVER_NAME}_*");
    let (for_ours, others): (Vec<_>, Vec<_>) =
        users.iter().map(|(name, _)| name.as_str()).partition(|name| name.starts_with(&format!("{SERVER_NAME}_")));
    let unasked = UNASKED.into_iter().chain([&*ours]).chain(for_ours);
    let mut rules = Map::new();
    for (name, otherwise) in
        ["*"].into_iter().chain(others).map(|it| (it, "ask")).chain(unasked.map(|it| (it, "allow")))
    {
        set_last(&mut rules, name, for_tool(&users, name, otherwise));
    }
    FACTS.tools_of(&[Tool::Withheld]).for_each(|name| set_last(&mut rules, name, "deny".into()));
    rules.into()
}

/// All that the user's rules say of the tool `name`, with `otherwise` for whatever they do not deny.
fn for_tool(users: &[(&String, &Value)], name: &str, otherwise: &str) -> Value {
    let mut patterns = Map::from_iter([("*".into(), otherwise.into())]);
    for (_, rule) in users.iter().filter(|(names, _)| fits(names, name)) {
        let table = if rule.is_object() { (*rule).clone() } else { json!({"*": rule}) };
        for (pattern, action) in fields(&table) {
            if pattern == "*" {
                patterns.clear();
            }
            set_last(&mut patterns, pattern, if action == "deny" { "deny" } else { otherwise }.into());
        }
    }
    // Some tools take no table.
    if patterns.len() == 1 { patterns.values().next().cloned().unwrap_or_default() } else { patterns.into() }
}

fn set_last(table: &mut Map<String, Value>, key: &str, value: Value) {
    table.retain(|other, _| other != key);
    table.insert(key.into(), value);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As opencode decides.
    fn action(tables: &[Value], tool: &str, input: &str) -> String {
        let rules =
            tables.iter().flat_map(fields).filter(|(name, _)| fits(name, tool)).flat_map(|(_, rule)| match rule {
                Value::Object(patterns) => {
                    Vec::from_iter(patterns.iter().filter(|(it, _)| fits(it, input)).map(|it| it.1))
                }
                action => vec![action],
            });
        rules.last().and_then(Value::as_str).unwrap_or("allow").into()
    }

    #[test]
    fn whatever_the_user_denies_is_denied_and_all_else_that_acts_asks() {
        let tables = [
            json!({}),
            json!({"*": "allow"}),
            json!({"*": "deny", "bash": {"git *": "allow"}}),
            json!({"bash": {"*": "allow", "rm *": "deny", "rm -i *": "allow"}, "read": {"*.env": "deny"}}),
            json!({"bash": "allow", "*": "deny", "hallpass_*": "allow"}),
            json!({"hallpass_send": "deny", "skill": {"*": "ask", "rm *": "deny"}, "web*": "deny"}),
        ];
        for (first, second) in tables.iter().flat_map(|first| tables.iter().map(move |second| (first, second))) {
            let users = [first.clone(), second.clone()];
            let both = [first.clone(), narrowed(&users)];
            for tool in ["bash", "read", "edit", "webfetch", "new", "skill", "hallpass_send", "hallpass_list"] {
                for input in ["git log", "rm x", "rm -i x", "a.env"] {
                    let otherwise = if tool == "skill" || tool.starts_with("hallpass") { "allow" } else { "ask" };
                    let expected = if action(&users, tool, input) == "deny" { "deny" } else { otherwise };
                    assert_eq!(action(&both, tool, input), expected, "{tool} {input} under {first} and {second}");
                }
            }
        }
    }
}
