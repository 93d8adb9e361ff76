//! The stand-in's HTTP routes and its socket, with a thread for each connection.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::{self, Message};

use super::state::{Protocol, State};
use crate::support::{Json, Value, json};

const TICK: Duration = Duration::from_millis(5);
const TOOLS: [&str; 5] = ["delegate_task", "create_threads", "t3_thread_send", "schedule_task", "preview_open"];

pub(super) fn listen(listener: &TcpListener, state: &Arc<Mutex<State>>, generation: u32) {
    for stream in listener.incoming().flatten().take_while(|_| state.lock().generation == generation) {
        let state = Arc::clone(state);
        std::thread::spawn(move || {
            let mut start = [0; 7];
            stream.peek(&mut start).ok()?;
            if &start == b"GET /ws" { socket(stream, &state, generation) } else { request(stream, &state) }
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
    let (status, answer) = match route(&mut state.lock(), path, header("authorization: Bearer "), &body) {
        Ok(answer) => (200, answer.to_string()),
        Err(status) => (status, String::new()),
    };
    let head =
        format!("HTTP/1.1 {status} -\r\nconnection: close\r\nmcp-session-id: s1\r\ncontent-length: {}", answer.len());
    write!(stream, "{head}\r\n\r\n{answer}").ok()
}

fn route(state: &mut State, path: &str, bearer: Option<&str>, body: &[u8]) -> Result<Value, u16> {
    match path {
        "/.well-known/t3/environment" => Ok(json!({"environmentId": "t3-environment", "serverVersion": state.version})),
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
    let fields = json!({"task": {}, "target": {}, "threads": {"items": {"properties": {"prompt": {}, "target": {}}}}});
    let result = match message["method"].text() {
        "tools/list" => {
            json!({"tools": TOOLS.map(|name| json!({"name": name, "inputSchema": {"properties": fields}}))})
        }
        "tools/call" if state.protocol == Protocol::V2 => {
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
    let (mut shell, mut config, mut unacknowledged) = (None, None, Vec::new());
    while state.lock().generation == generation {
        let frame: Value = match socket.read() {
            Ok(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
            Err(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => Value::Null,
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
        if let Some((id, sent)) = &mut shell
            && *sent < state.events.len()
            && chunk(id, state.events[*sent..].into())
        {
            *sent = state.events.len();
        }
        if let Some((id, sent)) = &mut config
            && let settings = state.settings()
            && *sent != settings
            && chunk(id, json!([{"type": "settingsUpdated"}]))
        {
            *sent = settings;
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
