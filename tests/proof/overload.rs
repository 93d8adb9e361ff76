//! With 512 MB of memory, each way to ask for too much meets its limit, and a revoke still goes through.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread::scope,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::*;

const CAP_KB: u64 = 500_000;
/// The most that may ever be resident. An idle server has about a fifth of it.
const PEAK_KB: u64 = 300_000;
const MAX_BODY: usize = 2 << 20;

/// A server that is refused more memory than the cap, and so aborts. The planner holds a grant to `api`.
fn capped(flags: &[&str]) -> (World, String) {
    capped_with(flags, "true")
}

/// The same, after the shell command `prepare`.
fn capped_with(flags: &[&str], prepare: &str) -> (World, String) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let server = Server::with().flags(flags).prepare();
    let (serve, mut command) = (server.serve_command(0), Command::new("sh"));
    command.arg("-c").arg(format!("{prepare} && ulimit -d {CAP_KB} && exec \"$0\" \"$@\""));
    // The cap counts each thread's stack, used or not, so it must not depend on the machine's cores.
    command.arg(serve.get_program()).args(serve.get_args()).env("TOKIO_WORKER_THREADS", "4");
    server.launch(command).unwrap();
    let w = World::on(server);
    let grant = w.grant(&w.planner, &["api"]);
    (w, grant)
}

/// Revokes on a new connection, as the command line would, and checks that memory has stayed within its bound.
#[track_caller]
fn revoke(w: &World, grant: &str, during: &str) {
    w.endpoint.move_to(&w.url());
    assert_eq!(w.revoke(grant)["state"], "revoked");
    let status = std::fs::read_to_string(format!("/proc/{}/status", w.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<u64>().unwrap() < PEAK_KB, "{during}: memory peaked at {peak} kB");
}

/// A connection on which `bytes` were written.
fn open(w: &World, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", w.port())).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    stream
}

fn head(caller: &Thread, length: usize) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer {}\r\n\
         MCP-Protocol-Version: {REVISION}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n",
        caller.token
    )
}

/// A wait on the worker, with `junk` as an argument that the tool does not know.
fn wait_with(junk: &str) -> String {
    let arguments = format!(r#"{{"threadId":"worker","timeoutMs":45000,"junk":{junk}}}"#);
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"t3_thread_wait","arguments":{arguments}}}}}"#
    )
}

/// The JSON that takes the most memory for its size.
fn small_objects(count: usize) -> String {
    format!("[{}0]", r#"{"":0},"#.repeat(count))
}

/// Whether the server has answered on the connection, or closed it.
fn has_news(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let silent = stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
    stream.set_nonblocking(false).unwrap();
    !silent
}

/// All that comes until the server closes the connection.
fn rest(mut stream: TcpStream, within: Duration) -> String {
    let mut text = String::new();
    stream.set_read_timeout(Some(within)).unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn oversized_nested_and_swollen_bodies_are_refused() {
    let (w, grant) = capped(&[]);
    w.say(&w.worker, "something to wait for");
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let call = |junk: &str| w.planner.rpc("", Value::Null).body("application/json", wait_with(junk));
    let post = |name: &str| {
        let request = w.request("POST", "/api/v1/projects").bearer(&w.admin_token());
        request.body("application/json", format!(r#"{{"name":{name}}}"#))
    };
    let (huge, deep, swollen) = (format!("\"{}\"", "x".repeat(4 * MAX_BODY)), nested(1 << 19), small_objects(290_000));
    let refused = [
        (call(&huge), 413, "2 MiB"),
        (call(&deep), 413, "JSON values"),
        (call(&swollen), 413, "JSON values"),
        (post(&huge), 413, "2 MiB"),
        (post(&deep), 400, "name"),
        (post(&swollen), 400, "name"),
    ];
    scope(|scope| {
        for (request, status, cause) in refused.iter().cycle().take(8 * refused.len()) {
            scope.spawn(|| assert_mentions(request.clone().send().problem(&[*status])["detail"].text(), &[cause]));
        }
        assert_mentions(&call(&nested(200)).send().text, &["recursion limit"]);
        revoke(&w, &grant, "large bodies");
    });
    // Only structure is counted, not what a text holds.
    let text = r#"\",[{"#.repeat(1000);
    w.planner.send(&w.aide, &text).unwrap();
    assert_eq!(w.aide.drain(), [text]);
}

#[test]
fn idle_and_slow_connections_make_room_for_the_user() {
    let (w, grant) = capped(&[]);
    let long_head = format!("POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-Padding: {}", "x".repeat(60_000));
    let slow_body = head(&w.planner, MAX_BODY) + &" ".repeat(30_000);
    let streams = Vec::from_iter(["", &long_head, &slow_body].iter().cycle().take(1200).map(|bytes| open(&w, bytes)));
    eventually("all but the newest 1,024 are closed", || streams[..1200 - 1024].iter().all(has_news).then_some(()));
    revoke(&w, &grant, "slow connections");
    assert_eq!(w.planner.read(&w.worker).code(), "grant_revoked");
    assert!(!streams[1100..].iter().step_by(3).any(has_news));
    assert_mentions(&w.endpoint.exchange(long_head + &"x".repeat(10_000)), &["HTTP/1.1 431"]);
}

#[test]
fn with_few_descriptors_idle_connections_and_waits_leave_room_for_others() {
    let (w, grant) = capped_with(&[], "ulimit -n 256");
    w.say(&w.worker, "something to wait for");
    let body = wait_with("0");
    let mut waits = Vec::from_iter((0..=16).map(|_| open(&w, &(head(&w.planner, body.len()) + &body))));
    let refused = eventually("one wait is too many", || waits.iter().position(has_news));
    assert_mentions(&rest(waits.remove(refused), PATIENCE), &["HTTP/1.1 429", "16 for one caller"]);
    let idle = Vec::from_iter((0..300).map(|_| open(&w, "")));
    eventually("all but the newest 32 are closed", || idle[..300 - 32].iter().all(has_news).then_some(()));
    w.endpoint.move_to(&w.url());
    w.peer.read(&w.worker).unwrap();
    revoke(&w, &grant, "few descriptors");
    waits.into_iter().for_each(|wait| assert_mentions(&rest(wait, PATIENCE), &["grant_revoked"]));
}

#[test]
fn chunked_and_padded_waits_hold_up_no_large_message() {
    let (w, grant) = capped(&[]);
    w.say(&w.worker, "something to wait for");
    let callers = Vec::from_iter((0..40).map(|n| w.thread(&format!("caller{n}"), "api")));
    let waits = Vec::from_iter(callers.iter().zip([0, 20_000].iter().cycle()).map(|(caller, &padding)| {
        let body = wait_with(&format!("\"{}\"", "x".repeat(padding)));
        let head = head(caller, 0).replace("Content-Length: 0", "Transfer-Encoding: chunked");
        open(&w, &format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len()))
    }));
    let arrived = || w.items("/threads").list().iter().filter(|thread| thread["lastSeenAt"].is_string()).count();
    eventually("every wait has arrived", || (arrived() == callers.len()).then_some(()));
    for sender in [&w.planner, &callers[1]] {
        sender.send(&w.peer, &"x".repeat(100_000)).unwrap();
    }
    assert!(!waits.iter().any(has_news));
    revoke(&w, &grant, "chunked waits");
}

#[test]
fn a_thousand_open_waits_meet_their_limit_and_end_with_their_grants() {
    let (w, _) = capped(&[]);
    w.say(&w.worker, "something to wait for");
    let (body, mut callers) = (wait_with(&small_objects(100)), Vec::new());
    for caller in ["a", "b", "c", "d"].map(|id| w.thread(id, "hq")) {
        let grant = w.grant(&caller, &["api"]);
        let mut waits = Vec::from_iter((0..=256).map(|_| open(&w, &(head(&caller, body.len()) + &body))));
        // That one is refused shows that the other 256 are open.
        let refused = eventually("one wait is too many", || waits.iter().position(has_news));
        assert_mentions(&rest(waits.remove(refused), PATIENCE), &["rate_limited", "at most 256"]);
        callers.push((grant, waits));
    }
    for (grant, waits) in callers {
        assert!(!waits.iter().any(has_news));
        revoke(&w, &grant, "open waits");
        waits.into_iter().for_each(|wait| assert_mentions(&rest(wait, PATIENCE), &["grant_revoked"]));
    }
}

#[test]
fn a_flooding_thread_is_limited_and_holds_up_no_other() {
    let (w, grant) = capped(&["--rate-limit", "2"]);
    let (allowed, limited, text) = (AtomicUsize::new(0), AtomicUsize::new(0), "x".repeat(100_000));
    let deadline = Instant::now() + 2 * PATIENCE;
    let flood = || loop {
        assert!(Instant::now() < deadline, "the flood never met the revocation");
        match w.planner.send(&w.worker, &text).code() {
            "allowed" => allowed.fetch_add(1, SeqCst),
            "rate_limited" => limited.fetch_add(1, SeqCst),
            code => break assert_eq!(code, "grant_revoked"),
        };
    };
    scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(flood)));
        eventually("the flood is limited", || (limited.load(SeqCst) > 20).then_some(()));
        w.peer.send(&w.worker, "from another thread").unwrap();
        revoke(&w, &grant, "a flood");
    });
    assert_eq!(w.queue(&w.worker).list().len(), allowed.into_inner() + 1);
}
