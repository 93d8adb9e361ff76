//! The policy that has Gemini CLI ask hallpass about all that the user's own rules do not deny.
//!
//! It is given as an administrator's, which outranks every rule of the user's, those that deny too. So it repeats theirs
//! in their own order, and asks where they would allow. The priorities are those of its `createPolicyEngineConfig`.

use serde_json::{Value, json};

use super::facts::FACTS;
use crate::agents::{agent::Tool, formats::strings, names::SERVER_NAME};

const HIGHEST: usize = 999;
/// Below the user's rules: one that asks about everything, and above it those for what changes nothing.
const FIRST_OF_USERS: usize = 2;
/// Every rule of an extension's is below all of the user's.
const EXTENSION_TIER: i64 = -1000;

/// `users` and `extensions` are tables of policy files, and `settings` is all of its settings, merged.
pub(super) fn narrowed(users: &[Value], extensions: &[Value], settings: &Value) -> Value {
    let in_files = |files: &[Value], tier: i64| -> Vec<(i64, Value)> {
        let rules = files.iter().filter_map(|file| file["rule"].as_array()).flatten().filter(|rule| rule.is_object());
        rules.map(|rule| (tier + rule["priority"].as_i64().unwrap_or(0), rule.clone())).collect()
    };
    let theirs = [in_files(users, 0), in_files(extensions, EXTENSION_TIER), in_settings(settings)].concat();
    let mut ranks = Vec::from_iter(theirs.iter().map(|(priority, _)| *priority));
    ranks.sort_unstable();
    ranks.dedup();

    let tools = |kind| Vec::from_iter(FACTS.tools_of(kind));
    let mut rules = vec![
        json!({"toolName": "*", "decision": "ask_user", "priority": 0}),
        json!({"toolName": tools(&[Tool::Read]), "decision": "allow", "priority": 1}),
        json!({"toolName": "*", "mcpName": SERVER_NAME, "decision": "allow", "priority": 1}),
        json!({"toolName": tools(&[Tool::Withheld]), "decision": "deny", "priority": HIGHEST}),
    ];
    for (priority, mut rule) in theirs {
        rule["priority"] = (FIRST_OF_USERS + ranks.partition_point(|rank| *rank < priority)).min(HIGHEST).into();
        if rule["decision"] != "deny" {
            rule["decision"] = "ask_user".into();
        }
        rules.push(rule);
    }
    json!({"rule": rules})
}

/// The rules that it makes of its settings.
fn in_settings(settings: &Value) -> Vec<(i64, Value)> {
    const SHELL: &str = "run_shell_command";
    let rule = |entry: &str, decision: &str| {
        let (tool, prefix) = entry.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((entry, ""));
        let tool = if tool == "ShellTool" { SHELL } else { tool };
        match (tool, prefix) {
            (SHELL, prefix) if !prefix.is_empty() => {
                json!({"toolName": tool, "commandPrefix": prefix, "decision": decision})
            }
            _ => json!({"toolName": tool, "decision": decision}),
        }
    };
    let (tools, mut rules) = (&settings["tools"], Vec::new());
    rules.extend(strings(&tools["exclude"]).map(|entry| (400, rule(entry, "deny"))));
    rules.extend(strings(&tools["confirmationRequired"]).map(|entry| (350, rule(entry, "ask_user"))));
    rules.extend(strings(&tools["allowed"]).map(|entry| (300, rule(entry, "allow"))));
    // To allow some commands is to deny the rest.
    if rules.iter().any(|(priority, rule)| *priority == 300 && rule.get("commandPrefix").is_some()) {
        rules.push((290, rule(SHELL, "deny")));
    }
    rules.extend(strings(&tools["core"]).map(|entry| (250, rule(entry, "allow"))));
    rules.extend(tools["core"].is_array().then(|| (240, rule("*", "deny"))));
    let server = |name| json!({"toolName": "*", "mcpName": name, "decision": "deny"});
    rules.extend(strings(&settings["mcp"]["excluded"]).map(|name| (900, server(name))));
    rules
}
