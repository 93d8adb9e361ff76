//! An allowed connection from a sandbox, beside the same one with no sandbox. It fails under 0.7 of the throughput, or if
//! opening takes 1 ms more.
//!
//! `cargo bench --bench network`. It needs Linux, bubblewrap, iproute2 and util-linux. It runs itself again in two network
//! namespaces of its own, which are joined to each other and to nothing else.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    process::Command,
    time::Instant,
};

use support::{Server, json, run};

const ROUNDS: usize = 7;
const OPENS: usize = 301;
const BYTES: usize = 1 << 30;
const BLOCK_BYTES: usize = 128 << 10;
const LEAST_RATIO: f64 = 0.7;
const MOST_ADDED_MS: f64 = 1.0;
const FAR: [u8; 4] = [198, 51, 100, 2];

/// `$0` is this program. /run hides the machine's resolver daemons.
const TWO_MACHINES: &str = r#"PATH=$PATH:/usr/sbin
    echo 'nameserver 198.51.100.2' >resolv.conf; real=$(realpath /etc/resolv.conf)
    mount -t tmpfs run /run; [ -e "$real" ] || install -D /dev/null "$real"; mount --bind resolv.conf "$real"
    unshare --net "$0" serve & far=$!
    until [ -e serving ]; do sleep 0.02; done
    ip link set lo up; ip link add name near type veth peer name far netns $far
    ip address add 198.51.100.1/24 dev near; ip link set near up
    nsenter -t $far -n sh -c 'ip address add 198.51.100.2/24 dev far; ip link set far up'
    "$0" compare"#;

fn send(mut stream: &TcpStream, bytes: usize) {
    let block = vec![0; BLOCK_BYTES.min(bytes)];
    (0..bytes.div_ceil(BLOCK_BYTES)).for_each(|_| stream.write_all(&block).unwrap());
}

fn receive(mut stream: impl Read, bytes: usize) {
    let mut block = vec![0; BLOCK_BYTES.min(bytes)];
    (0..bytes.div_ceil(BLOCK_BYTES)).for_each(|_| stream.read_exact(&mut block).unwrap());
}

/// Gives every name the address `FAR`. `POST /UP/DOWN` takes `UP` bytes, and then sends `DOWN`.
fn serve() {
    let (web, names) = (TcpListener::bind("0.0.0.0:80").unwrap(), UdpSocket::bind("0.0.0.0:53").unwrap());
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, asker)) = names.recv_from(&mut query) {
            let answers = u8::from(query[..length].ends_with(&[0, 1, 0, 1]));
            let record = [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4][..], &FAR].concat().repeat(answers.into());
            let head = [0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, 0];
            names.send_to(&[&query[..2], &head, &query[12..length], &record].concat(), asker).unwrap();
        }
    });
    fs::write("serving", "").unwrap();
    for stream in web.incoming().flatten() {
        let mut reader = BufReader::new(&stream);
        let head = Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        let sizes = Vec::from_iter(head[0].split([' ', '/']).filter_map(|word| word.parse().ok()));
        receive(reader, sizes[0]);
        send(&stream, sizes[1]);
    }
}

/// Seconds from the lookup to the last byte.
fn exchange(up: usize, down: usize) -> f64 {
    let began = Instant::now();
    let mut stream = TcpStream::connect("far.test:80").unwrap();
    let head = format!("POST /{up}/{down} HTTP/1.1\r\nHost: far.test\r\nContent-Length: {up}\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    send(&stream, up);
    receive(&stream, down);
    began.elapsed().as_secs_f64()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the milliseconds to a first byte, and the megabytes a second down and up.
fn measure() {
    let open = 1000.0 * median((0..OPENS).map(|_| exchange(0, 1)));
    let [down, up] = [exchange(0, BYTES), exchange(BYTES, 1)].map(|seconds| BYTES as f64 / 1e6 / seconds);
    println!("{}", json!([open, down, up]));
}

fn compare() {
    let (server, program) = (Server::new(), env::current_exe().unwrap());
    let folder = server.scratch.path().join("app");
    fs::create_dir(&folder).unwrap();
    server.post("/projects", json!({"id": "app", "name": "app", "path": folder, "hosts": ["far.test"]}));
    let figures =
        |command: &mut Command| -> [f64; 3] { serde_json::from_value(run(command.arg("measure"), "").json()).unwrap() };
    let confined = || figures(server.command().args(["project", "shell", "app", "--"]).arg(&program));
    // In pairs, so that a change in the machine's load falls on both.
    let pairs = Vec::from_iter((0..ROUNDS).map(|_| (figures(&mut Command::new(&program)), confined())));

    let alone = |index: usize| median(pairs.iter().map(|(alone, _)| alone[index]));
    let added = median(pairs.iter().map(|(alone, confined)| confined[0] - alone[0]));
    let [down, up] = [1, 2].map(|index| median(pairs.iter().map(|(alone, confined)| confined[index] / alone[index])));
    println!("open: {:.2} ms unconfined, and {added:.2} ms more confined", alone(0));
    println!("download: {:.0} MB/s unconfined, and {down:.2} times that confined", alone(1));
    println!("upload: {:.0} MB/s unconfined, and {up:.2} times that confined", alone(2));
    assert!(added <= MOST_ADDED_MS && down.min(up) >= LEAST_RATIO, "the sandbox's network costs too much");
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("serve") => serve(),
        Some("measure") => measure(),
        Some("compare") => compare(),
        _ => {
            let (scratch, mut machines) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
            machines.args(["--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
            machines.args(["sh", "-ec", TWO_MACHINES]).arg(env::current_exe().unwrap()).current_dir(scratch.path());
            assert!(machines.status().unwrap().success());
        }
    }
}
