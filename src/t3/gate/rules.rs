//! What becomes of a message to T3's MCP server, and of its list of tools. It does no I/O.

use serde_json::{Map, Value};

use super::table::{Route, Rule};
use crate::{
    kernel::{Code, Refusal, Result},
    model::{
        T3Tools,
        t3::{Effect, Named},
    },
};

/// What the model is told about the gate.
const INSTRUCTIONS: &str = "hallpass limits these tools to this thread's project. To reach another project, use the \
    tools of the hallpass server, under a grant. If a tool of T3 Code's is missing or refused, tell the user that \
    `hallpass t3 status` names what is kept out, and do not look for another way.";

pub(in crate::t3) enum Passage {
    /// T3 answers, if the caller may reach all that the call names.
    ToT3 { effect: Effect, named: Vec<Named> },
    /// This tool of hallpass's answers.
    ToOwn { tool: String, arguments: Map<String, Value> },
}

fn denied(message: String) -> Refusal {
    Refusal::new(Code::CapabilityDenied, message)
}

/// The way of a call with these `params`, from a project that has made these `choices`.
pub(in crate::t3) fn passage(params: &Value, choices: &[T3Tools]) -> Result<Passage> {
    let tool = params["name"].as_str().unwrap_or_default();
    let rule = Rule::find(tool, choices).map_err(|choice| match choice {
        Some(choice) => denied(format!(
            "This project's agents do not have T3's {choice}. The user can allow them with \
             `hallpass project edit PROJECT --t3-tools {choice}`."
        )),
        None => denied("hallpass does not pass this tool. Use one that is listed.".into()),
    })?;
    let arguments = match &params["arguments"] {
        Value::Object(arguments) => arguments.clone(),
        Value::Null => Map::new(),
        _ => return Err(Refusal::invalid("the arguments must be an object")),
    };
    let mut values = Vec::new();
    for (name, value) in &arguments {
        flatten(name.clone(), value, &mut values);
    }
    if let Some((path, _)) = values.iter().find(|(path, _)| !rule.passes(path)) {
        return Err(denied(format!("hallpass does not pass {path:?}. Leave it out.")));
    }
    Ok(match rule.route {
        Route::ToT3(effect) => {
            let named = values.iter().filter_map(|(path, value)| named(path, value)).collect();
            Passage::ToT3 { effect, named }
        }
        Route::ToOwn(tool) => Passage::ToOwn { tool: tool.into(), arguments },
        Route::Shared => Passage::ToOwn { tool: tool.into(), arguments },
    })
}

/// Adds each plain value at or below `path`. Null is an argument that was left out.
fn flatten<'a>(path: String, value: &'a Value, values: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| flatten(path.clone(), item, values)),
        Value::Object(fields) => fields.iter().for_each(|(name, it)| flatten(format!("{path}.{name}"), it, values)),
        _ => values.push((path, value)),
    }
}

/// What an argument names, by T3's id.
fn named(path: &str, value: &Value) -> Option<Named> {
    let id = value.as_str().unwrap_or_default().to_owned();
    match path.rsplit('.').next()? {
        "threadId" | "targetThreadId" => Some(Named::Thread(id)),
        "projectId" => Some(Named::Project(id)),
        "providerInstanceId" | "instanceId" => Some(Named::Agent(id)),
        "environmentId" => Some(Named::Environment),
        _ => None,
    }
}

/// Takes what does not pass out of a list of tools, so that a model does not try it. Gives the names of the tools that
/// the agent has lost.
pub(in crate::t3) fn trim_tools(tools: &mut Vec<Value>, choices: &[T3Tools]) -> Vec<String> {
    let mut kept_out = Vec::new();
    tools.retain_mut(|tool| {
        let name = tool["name"].as_str().unwrap_or_default().to_owned();
        let (Ok(rule), Some(tool)) = (Rule::find(&name, choices), tool.as_object_mut()) else {
            kept_out.push(name);
            return false;
        };
        match rule.route {
            Route::Shared => return false,
            Route::ToOwn(_) => drop(tool.remove("outputSchema")),
            Route::ToT3(_) => {}
        }
        tool.get_mut("inputSchema").into_iter().for_each(|schema| trim_schema(schema, "", rule));
        true
    });
    kept_out
}

fn trim_schema(schema: &mut Value, above: &str, rule: &Rule) {
    if let Some(items) = schema.get_mut("items") {
        trim_schema(items, above, rule);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, property| {
            let path = format!("{above}{name}");
            trim_schema(property, &format!("{path}."), rule);
            rule.passes_within(&path)
        });
    }
}

/// Adds what the gate does to the result of `initialize`.
pub(in crate::t3) fn describe_server(result: &mut Map<String, Value>) {
    let own = result.get("instructions").and_then(Value::as_str);
    let instructions = Vec::from_iter(own.into_iter().chain([INSTRUCTIONS])).join("\n\n");
    result.insert("instructions".into(), instructions.into());
}
