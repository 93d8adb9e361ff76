//! What clients commonly leave out of a message, and rmcp would refuse it for. hallpass has no use for any of it.

use axum::body::Bytes;
use serde_json::{Value, json};

/// The message with `"arguments": null` taken as no arguments, and an `initialize` that describes no client as anyone's.
pub(super) fn fill_in(original: Bytes) -> Bytes {
    // Nearly every message has neither word, and is not parsed twice.
    if !str::from_utf8(&original).is_ok_and(|text| text.contains("null") || text.contains("initialize")) {
        return original;
    }
    let Ok(mut message) = serde_json::from_slice::<Value>(&original) else { return original };
    let defaults = match message["method"].as_str() {
        Some("tools/call") if message["params"].get("arguments") == Some(&Value::Null) => {
            vec![("arguments", json!({}))]
        }
        Some("initialize") if message["params"]["protocolVersion"].is_string() => {
            vec![("capabilities", json!({})), ("clientInfo", json!({"name": "", "version": ""}))]
        }
        _ => return original,
    };
    for (name, default) in defaults {
        let given = &mut message["params"][name];
        if given.is_null() {
            *given = default;
        }
    }
    message.to_string().into()
}
