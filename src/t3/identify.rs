//! Finds the thread for which T3 has started an agent. T3 does not tell the process, so T3 is asked.

use std::{cmp::Reverse, time::Duration};

use reqwest::header::HeaderMap;
use secrecy::SecretString;
use serde_json::json;

use super::{
    client::Client,
    failure::{Failure, Result},
    gate,
    wire::Protocol,
};

/// Only the threads whose agents changed state last are searched: the one that is starting is among them.
const MAX_CANDIDATES: usize = 16;
/// A T3 that has just started can be slow to show a notice.
const SEARCH_TIME: Duration = Duration::from_secs(45);
const RETRY: Duration = Duration::from_millis(100);

/// T3's id for the thread whose process was given `token`, and in protocol 1 has printed a notice with the random `marker`.
pub(super) async fn thread(client: &Client, token: &SecretString, marker: Option<&str>) -> Result<String> {
    let search = async {
        match (client.server.protocol, marker) {
            (Protocol::V1, Some(marker)) => by_marker(client, marker).await,
            (Protocol::V1, None) => Ok(None),
            (Protocol::V2, _) => by_token(client, token).await,
        }
    };
    let unknown = || Failure::Malformed("it does not show which thread this agent is for".into());
    tokio::time::timeout(SEARCH_TIME, search).await.ok().transpose()?.flatten().ok_or_else(unknown)
}

/// T3 files a process's notices under its thread, a moment after they are printed.
async fn by_marker(client: &Client, marker: &str) -> Result<Option<String>> {
    loop {
        let mut threads = client.shell().await?.threads;
        threads.sort_by_key(|thread| Reverse(thread.session_changed_at()));
        for thread in threads.into_iter().take(MAX_CANDIDATES) {
            if client.has_notice(&thread.id, marker).await? {
                return Ok(Some(thread.id));
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn by_token(client: &Client, token: &SecretString) -> Result<Option<String>> {
    let message = |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let about = json!({"name": "hallpass", "version": env!("CARGO_PKG_VERSION")});
    let hello =
        message("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}));
    let session = gate::forward(&client.server, token, &HeaderMap::new(), &hello).await?.headers;
    let ask = message("tools/call", json!({"name": "orchestrator_capabilities", "arguments": {}}));
    let answer = gate::forward(&client.server, token, &session, &ask).await?.body.unwrap_or_default();
    Ok(answer["result"]["structuredContent"]["parentThreadId"].as_str().map(Into::into))
}
