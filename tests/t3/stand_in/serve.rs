//! The stand-in's HTTP routes and its socket, with a thread for each connection.

use std::{
    collections::HashMap,
    io::{
        BufRead, BufReader,
        ErrorKind::{Interrupted, WouldBlock},
        Read, Write,
    },
    net::{TcpListener, TcpStream},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::{self, Message};

use super::state::{Protocol, State};
use crate::support::{Json, Value, json};

const TICK: Duration = Duration::from_millis(5);
#[rustfmt::skip]
const TOOLS: [&str; 10] = [
    "orchestrator_capabilities", "delegate_task", "create_threads", "t3_thread_send", "t3_thread_launch", "t3_thread_update",
    "list_thread_pull_requests", "t3_project_delete", "preview_open", "device_list",
];

pub(super) fn listen(listener: &TcpListener, state: &Arc<Mutex<State>>, generation: u32) {
    for stream in listener.incoming().flatten().take_while(|_| state.lock().generation == generation) {
        let state = Arc::clone(state);
        std::thread::spawn(move || {
            let mut start = [0; 128];
            stream.peek(&mut start).ok()?;
            let start = String::from_utf8_lossy(&start);
            if !start.starts_with("GET /ws") {
                return request(stream, &state);
            }
            if state.lock().protocol == Protocol::V2 && !start.contains("orchestrationProtocol=2") {
                return write!(&stream, "HTTP/1.1 426 -\r\n\r\n").ok();
            }
            socket(stream, &state, generation)
        });
    }
}

fn request(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let path = head.first()?.split(' ').nth(1)?;
    let lacks_header = path.starts_with("/api/orchestration/") && header("x-t3-orchestration-protocol: ") != Some("2");
    let (status, answer) = match (&mut *state.lock(), lacks_header) {
        (State { protocol: Protocol::V2, .. }, true) => (400, String::new()),
        (state, _) => match route(state, path, header("authorization: Bearer "), &body) {
            Ok(Value::Null) => (202, String::new()),
            Ok(answer) => (200, answer.to_string()),
            Err(status) => (status, String::new()),
        },
    };
    let head =
        format!("HTTP/1.1 {status} -\r\nconnection: close\r\nmcp-session-id: s1\r\ncontent-length: {}", answer.len());
    write!(stream, "{head}\r\n\r\n{answer}").ok()
}

fn route(state: &mut State, path: &str, bearer: Option<&str>, body: &[u8]) -> Result<Value, u16> {
    match path {
        "/.well-known/t3/environment" => Ok(json!({
            "environmentId": "t3-environment", "serverVersion": state.version,
            "orchestrationProtocolVersion": state.named_protocol,
        })),
        "/oauth/token" => {
            let form: HashMap<_, _> = url::form_urlencoded::parse(body).collect();
            let code = state.code.take_if(|code| form["subject_token"] == *code).ok_or(401_u16)?;
            state.token = Some(format!("pairing-token-{code}"));
            Ok(json!({"access_token": state.token, "expires_in": 30 * 24 * 3600}))
        }
        "/mcp" => {
            let thread = bearer.and_then(|token| token.strip_prefix("t3-token-of-")).ok_or(401_u16)?;
            Ok(mcp(state, thread, &serde_json::from_slice(body).unwrap()))
        }
        _ if bearer.is_none() || bearer != state.token.as_deref() => Err(401),
        "/api/auth/websocket-ticket" => Ok(json!({"ticket": "ticket"})),
        "/api/orchestration/shell" => Ok(state.shell(false)),
        _ => {
            let id = path.strip_prefix("/api/orchestration/threads/").ok_or(404_u16)?;
            state.detail(&id.replace("%25", "%")).ok_or(404)
        }
    }
}

fn mcp(state: &mut State, thread: &str, message: &Value) -> Value {
    let thread_fields = json!({"type": "object", "properties": {"prompt": {}, "scratch": {}}});
    let fields =
        json!({"task": {}, "isolation": {}, "threadId": {}, "threads": {"type": "array", "items": thread_fields}});
    let result = match message["method"].text() {
        method if method.starts_with("notifications/") => return Value::Null,
        "initialize" => json!({
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "T3 Code", "version": "0"},
        }),
        "tools/list" => {
            json!({"tools": TOOLS.map(|name| json!({"name": name, "inputSchema": {"type": "object", "properties": fields}}))})
        }
        "tools/call" => {
            state.tool_calls.push(message["params"].clone());
            let answer = json!({"parentThreadId": thread});
            json!({"structuredContent": answer, "content": [{"type": "text", "text": answer.to_string()}]})
        }
        _ => json!({}),
    };
    json!({"jsonrpc": "2.0", "id": message["id"], "result": result})
}

/// Streams send a chunk only once the last one was acknowledged, as Effect RPC's do.
fn socket(stream: TcpStream, state: &Mutex<State>, generation: u32) -> Option<()> {
    let mut socket = tungstenite::accept(stream).ok()?;
    socket.get_ref().set_read_timeout(Some(TICK)).ok()?;
    let (mut shell, mut archive, mut config, mut unacknowledged) = (None, None, None, Vec::new());
    while state.lock().generation == generation {
        let frame: Value = match socket.read() {
            Ok(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
            // A read with a timeout is interrupted when the process is stopped and continued.
            Err(tungstenite::Error::Io(error)) if matches!(error.kind(), WouldBlock | Interrupted) => Value::Null,
            _ => return None,
        };
        let (id, mut out) = (frame["id"].clone(), Vec::new());
        match (frame["_tag"].as_str(), frame["tag"].as_str()) {
            (Some("Ping"), _) => out.push(json!({"_tag": "Pong"})),
            (Some("Ack"), _) => unacknowledged.retain(|id| *id != frame["requestId"]),
            (_, Some("orchestration.subscribeShell")) => {
                shell = Some((id.clone(), state.lock().events.len()));
                out.push(json!({"_tag": "Chunk", "requestId": id, "values": [{"kind": "snapshot"}]}));
            }
            (_, Some("orchestration.subscribeArchivedShell")) => {
                archive = Some((id, state.lock().archive_events.len()))
            }
            (_, Some("subscribeServerConfig")) => config = Some((id, Value::Null)),
            (_, Some(method)) => {
                let exit = call(state, generation, method, &frame["payload"])?;
                out.push(json!({"_tag": "Exit", "requestId": id, "exit": exit}));
            }
            _ => {}
        }
        let state = state.lock();
        let mut chunk = |id: &Value, values: Value| {
            let is_due = !unacknowledged.contains(id) && !state.withholds_events;
            if is_due {
                unacknowledged.push(id.clone());
                out.push(json!({"_tag": "Chunk", "requestId": id, "values": values}));
            }
            is_due
        };
        for (subscription, events) in [(&mut shell, &state.events), (&mut archive, &state.archive_events)] {
            if let Some((id, sent)) = subscription
                && *sent < events.len()
                && chunk(id, events[*sent..].into())
            {
                *sent = events.len();
            }
        }
        if let Some((id, sent)) = &mut config
            && let settings = state.settings()
            && *sent != settings
            && chunk(id, json!([{"type": "settingsUpdated"}]))
        {
            *sent = settings;
        }
        // Protocol 2 can send a list of frames as one message.
        if state.protocol == Protocol::V2 && !out.is_empty() {
            out = vec![out.into()];
        }
        drop(state);
        out.into_iter().try_for_each(|frame| socket.send(Message::text(frame.to_string())).ok())?;
    }
    None
}

/// How the call ends, or none if its connection is to close.
fn call(state: &Mutex<State>, generation: u32, method: &str, payload: &Value) -> Option<Value> {
    let value = match method {
        "server.getSettings" => state.lock().settings(),
        "orchestration.getArchivedShellSnapshot" => state.lock().shell(true),
        "orchestration.launchThread" if state.lock().protocol == Protocol::V2 => {
            assert_eq!(payload["workspaceStrategy"]["type"], "root");
            state.lock().create_thread(payload);
            json!({"threadId": payload["threadId"], "resumed": false})
        }
        "orchestration.dispatchCommand" => {
            state.lock().commands.push(payload.clone());
            while state.lock().stalls_commands {
                std::thread::sleep(TICK);
            }
            let mut state = Some(state.lock()).filter(|state| state.generation == generation)?;
            if state.rejects_commands {
                return Some(json!({"_tag": "Failure", "cause": [{"_tag": "Fail", "error": {"message": "too long"}}]}));
            }
            state.dispatch(payload);
            (!state.loses_answers).then(|| json!({"sequence": state.events.len()}))?
        }
        other => panic!("hallpass called {other}"),
    };
    Some(json!({"_tag": "Success", "value": value}))
}
