//! What the git filter and workspaces cost, each beside its baseline by turns.
//!
//! `cargo bench --bench repository`, or with `-- work` only the handing over of files and changes. It needs Linux, bubblewrap, FUSE and git.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use support::{EVERY_OPERATION, Server, Thread, json};

const COMMIT: &str = "Run echo more >> d0/f0 && git commit -qam more && echo done";

struct Bench {
    server: Server,
    planner: Thread,
}

impl Bench {
    fn shell(&self, folder: &Path, script: &str) -> String {
        let mut shell = Command::new("bash");
        let output =
            shell.args(["-ec", script]).envs(self.server.setup.env.clone()).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A project whose repository has `files` files, a hundred to a folder.
    fn project(&self, id: &str, files: usize) -> PathBuf {
        let folder = self.server.scratch.path().join(id);
        for file in 0..files {
            let file = folder.join(format!("d{}/f{}", file / 100, file % 100));
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, format!("{}\n", file.display()).repeat(20)).unwrap();
        }
        self.shell(&folder, "git init -q; git add .; git -c gc.auto=0 commit -qm all; git gc -q");
        self.server.post("/projects", json!({"id": id, "name": id, "path": folder, "agents": ["scripted"]}));
        self.server.grant_with(&self.planner, &[id], json!({"operations": EVERY_OPERATION}));
        folder
    }

    fn hand_off(&self, project: &str, task: &str) {
        let started = self.planner.start_worker(project, json!({"message": task, "replyWhenDone": false})).unwrap();
        let ended =
            self.planner.wait_with(started["threadId"].as_str().unwrap(), json!({"timeoutMs": 45_000})).unwrap();
        assert!(ended["result"] == "done", "{ended}");
        // As the user would, so that no limit on a planner's own work is met.
        self.server.post("/threads/planner/continue", json!(null));
    }

    fn in_sandbox(&self, project: &str, script: &str) -> String {
        let mut shell = self.server.command();
        shell.args(["project", "shell", project, "--", "bash", "-ec", script]).envs(self.server.setup.env.clone());
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// In milliseconds.
fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

/// `pair` gives the baseline's time and the other.
fn report(what: &str, target: f64, rounds: usize, pair: impl FnMut(usize) -> [f64; 2]) {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let pairs: Vec<[f64; 2]> = (0..rounds).map(pair).collect();
    let [baseline, ratio] =
        [|it: &[f64; 2]| it[0], |it: &[f64; 2]| it[1] / it[0]].map(|of| median(pairs.iter().map(of).collect()));
    println!("{what}: {ratio:.2} times {baseline:.1} ms (target {target})");
}

fn history(bench: &Bench) {
    bench.project("used", 100);
    (0..95).for_each(|_| bench.hand_off("used", COMMIT));
    report("the 100th hand-off, beside the first", 1.2, 11, |round| {
        let new = format!("new{round}");
        bench.project(&new, 100);
        [time(|| bench.hand_off(&new, COMMIT)), time(|| bench.hand_off("used", COMMIT))]
    });
    (106..300).for_each(|_| bench.hand_off("used", "Run echo done"));
    for (id, place) in [("beside", "../worktrees"), ("within", ".worktrees")] {
        bench.shell(
            &bench.project(id, 100),
            &format!("for n in $(seq 300); do git worktree add -q --detach {place}/task-$n; done"),
        );
    }
    for (id, what) in
        [("used", "workspaces"), ("beside", "worktrees beside the project"), ("within", "worktrees in it")]
    {
        let start = |project| time(|| bench.in_sandbox(project, ":"));
        report(&format!("a sandbox's start with 300 {what}, beside none"), 1.5, 21, |_| [start("new0"), start(id)]);
    }
}

fn in_the_folder(bench: &Bench, id: &str, folder: &Path) {
    for (what, command) in [("git status", "git status"), ("a commit", "echo $RANDOM >> d0/f0; git commit -qam more")] {
        let script = format!(
            "git status >/dev/null; began=$EPOCHREALTIME; for n in $(seq 10); do {command}; done >/dev/null; echo $began $EPOCHREALTIME"
        );
        let each = |times: String| {
            let times: Vec<f64> =
                times.split_whitespace().map(|time| time.replace(',', ".").parse().unwrap()).collect();
            (times[1] - times[0]) * 100.0
        };
        report(&format!("{what} among {id} files, beside outside"), 2.0, 7, |_| {
            [each(bench.shell(folder, &script)), each(bench.in_sandbox(id, &script))]
        });
    }
}

/// The most memory that the server has held, in MiB.
fn peak_memory(server: &Server) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

fn files(bench: &Bench) {
    let Bench { server, planner } = bench;
    let folder = server.give_file("hq", "small").with_file_name("");
    bench.shell(&folder, "head -c 64M /dev/urandom > large; sync large");
    let (reader, holder) = (server.thread("reader", "hq"), server.thread("holder", "hq"));
    let send = |file: &'static str| {
        let (planner, reader) = (planner.clone(), reader.clone());
        support::background(move || planner.send_with(reader, "see", json!({"files": [file]})))
    };
    send("small").join().unwrap();
    let before = peak_memory(server);
    report("sending 64 MiB, beside a copy with a sync", 2.0, 7, |round| {
        let copy = format!("cp --reflink=never large copy{round}; sync copy{round}");
        [time(|| bench.shell(&folder, &copy)), time(|| send("large").join().unwrap())]
    });
    println!("the server's peak memory: {before:.1} MiB after a small file, {:.1} after 64 MiB", peak_memory(server));
    server.project("other");
    let revoke = |begin: &dyn Fn() -> Box<dyn FnOnce()>| {
        let grant = server.grant(&holder, &["other"]);
        let finish = begin();
        std::thread::sleep(std::time::Duration::from_millis(10));
        let took = time(|| server.revoke(&grant));
        finish();
        took
    };
    let sending = || -> Box<dyn FnOnce()> {
        let sent = send("large");
        Box::new(|| drop(sent.join().unwrap()))
    };
    let copying = || -> Box<dyn FnOnce()> {
        let copy = "cp --reflink=never large copy$$; sync copy$$";
        let mut shell = Command::new("sh").args(["-ec", copy]).current_dir(&folder).spawn().unwrap();
        Box::new(move || assert!(shell.wait().unwrap().success()))
    };
    let what = "a revoke while 64 MiB are sent, beside one";
    report(&format!("{what} at rest"), 1.5, 15, |_| [revoke(&|| Box::new(|| ())), revoke(&sending)]);
    report(&format!("{what} while cp copies them"), 1.0, 15, |_| [revoke(&copying), revoke(&sending)]);
}

/// All that a workspace adds to a run's end is counted, so this is more than `changes` alone takes.
fn changes(bench: &Bench) {
    let folder = bench.project("changed", 20_000);
    let task = "Run echo more >> d0/f0; echo done";
    let [in_workspace, in_folder] = [true, false].map(|worktree| {
        let arguments = json!({"message": task, "worktree": worktree, "replyWhenDone": false});
        bench.planner.start_worker("changed", arguments).unwrap()["threadId"].as_str().unwrap().to_owned()
    });
    let run = |worker: &String| {
        bench.server.post(&format!("/threads/{worker}/continue"), json!(null));
        bench.planner.send(worker, task).unwrap();
        while bench.planner.wait_with(worker, json!({"timeoutMs": 45_000})).unwrap()["timedOut"] == true {}
    };
    [&in_workspace, &in_folder].into_iter().for_each(run);
    report("what a workspace of 20,000 files adds to a run, beside git status and git diff --stat", 1.0, 7, |_| {
        let git = time(|| bench.shell(&folder, "git status; git diff --stat"));
        [git, time(|| run(&in_workspace)) - time(|| run(&in_folder))]
    });
}

fn main() {
    let program = env!("CARGO_BIN_EXE_hallpass");
    let config = format!("[agents]\nidle_seconds = 0\nprofiles.scripted.command = [{program:?}, 'scripted-agent']");
    let mut server = Server::with().config(&config).prepare();
    let home = server.scratch.path().join("home");
    fs::create_dir(&home).unwrap();
    fs::write(home.join(".gitconfig"), "[user]\nname = Me\nemail = me@example.com\n[gc]\nauto = 0\n").unwrap();
    server.setup.env.push(("HOME".into(), home.into()));
    server.start();
    let bench = Bench { planner: server.thread_with("planner", "hq", json!({"runtimeMode": "auto"})), server };

    files(&bench);
    changes(&bench);
    if std::env::args().any(|argument| argument == "work") {
        return;
    }
    for files in [100, 5000] {
        in_the_folder(&bench, &files.to_string(), &bench.project(&files.to_string(), files));
    }
    history(&bench);
    let large = bench.project("50000", 50_000);
    in_the_folder(&bench, "50000", &large);
    report("a hand-off with a new workspace of 50,000 files, beside git worktree add", 1.3, 5, |round| {
        let add = format!("git worktree add -q ../large-{round}");
        [time(|| bench.shell(&large, &add)), time(|| bench.hand_off("50000", "Run echo done"))]
    });
}
