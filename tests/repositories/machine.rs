//! Ports, processes and the disk, which sandboxes share with the user.

use std::{
    fs,
    io::Read,
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::*;

/// Starts a server on `port` that says `word`, and asks it.
fn serve(port: u16, word: &str) -> String {
    let server = format!(
        r#"$s = IO::Socket::INET->new(Listen => 5, ReuseAddr => 1, LocalAddr => "127.0.0.1:{port}") or die; fork and exit; close STDOUT; close STDERR; while ($c = $s->accept) {{ print $c "{word}"; close $c }}"#
    );
    format!("perl -MIO::Socket::INET -e '{server}' && bash -c 'cat </dev/tcp/127.0.0.1/{port}'")
}

fn heard_at(port: u16) -> Option<String> {
    let mut word = String::new();
    TcpStream::connect(("127.0.0.1", port)).ok()?.read_to_string(&mut word).ok().map(|_| word)
}

/// The port of this machine that the thread shows for its server on `port`.
#[track_caller]
fn shown_port(user: &User, thread: &str, port: u16) -> u16 {
    let server = eventually("the server is shown", || {
        user.s.get(&format!("/threads/{thread}"))["servers"].list().first().cloned()
    });
    assert_eq!(server["port"], port);
    server["localPort"].as_u64().unwrap().try_into().unwrap()
}

fn users_server() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
fn each_worker_tests_its_own_server_and_the_user_opens_each() {
    let (user, (_, port)) = (User::new(), users_server());
    let workers = ["first", "second"].map(|word| (word, user.worker(&serve(port, word))));
    for (word, worker) in &workers {
        assert_eq!(worker.said, *word);
        let shown = shown_port(&user, &worker.id, port);
        assert_eq!(heard_at(shown).as_deref(), Some(*word));
        assert_mentions(&user.hallpass(&["thread", "show", &worker.id]).ok(), &[&format!("localhost:{shown}")]);
    }
    user.order(&workers[0].1.id, "pkill perl; echo stopped");
    eventually("it is no longer shown", || {
        user.s.get(&format!("/threads/{}", workers[0].1.id))["servers"].list().is_empty().then_some(())
    });
}

#[test]
fn a_sandbox_takes_no_port_that_the_user_has_used_or_given_to_a_project() {
    for is_given in [false, true] {
        let (user, (listener, port)) = (User::new(), users_server());
        if is_given {
            user.s.patch("/projects/hq", json!({"path": user.home.join("hq"), "localPorts": [port]}));
            drop(listener);
        } else {
            user.inside("echo up");
            drop(listener);
        }
        assert_eq!(user.inside(&serve(port, "agent")), "agent");
        assert_ne!(shown_port(&user, "standing", port), port);
    }
}

/// The processes that `root` has started, at any depth, and itself.
fn tree(root: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{root}/task")).unwrap().flatten();
    let children: String = tasks.map(|task| fs::read_to_string(task.path().join("children")).unwrap()).collect();
    children.split_whitespace().flat_map(tree).chain([root.into()]).collect()
}

#[test]
fn an_idle_sandbox_never_wakes() {
    let user = User::new();
    let mut shell = user.s.command();
    shell.args(["project", "shell", "app", "--", "sh", "-c", "git status >/dev/null; touch up; exec sleep 600"]);
    let mut shell = shell.envs(user.s.setup.env.clone()).spawn().unwrap();
    eventually("it is up", || user.folder.join("up").exists().then_some(()));
    let switches = || {
        let mut sandbox = tree(&shell.id().to_string());
        sandbox.pop();
        let tasks =
            sandbox.into_iter().flat_map(|process| fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten());
        let statuses: String = tasks.map(|task| fs::read_to_string(task.path().join("status")).unwrap()).collect();
        statuses.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    eventually("two seconds pass with no wake-up", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(2));
        (switches() == before).then_some(())
    });
    shell.kill().unwrap();
    shell.wait().unwrap();
}

#[test]
fn a_sandbox_leaves_the_user_processes_and_is_the_first_to_go_for_memory() {
    let user = User::new();
    let look = "ulimit -Hu; cat /proc/self/oom_score_adj; grep -E '^Cap(Prm|Amb|Bnd)' /proc/self/status | cut -f2 | uniq; touch /dev/big 2>/dev/null || echo full";
    let shell = format!(
        "prlimit --nproc=4000 {HALLPASS} --data-dir {} project shell app -- bash -c \"{look}\"",
        user.s.data.display()
    );
    assert_eq!(user.outside(&shell), "3000\n1000\n0000000000000000\nfull");
}

#[test]
fn without_fuse_git_reads_and_doctor_says_why() {
    let user = User::new();
    user.outside("git remote add origin https://SECRET@git.example/app");
    let without_fuse = |arguments: &str| {
        let script = format!(
            "touch ~/closed; mount --bind ~/closed /dev/fuse; {HALLPASS} --data-dir {} {arguments}",
            user.s.data.display()
        );
        let mut command = Command::new("unshare");
        run(command.args(["-rm", "sh", "-c", &script]).envs(user.s.setup.env.clone()), "").stdout
    };
    let look = "project shell app -- sh -c 'git log -1 --format=%s; git commit -qm no --allow-empty || echo refused'";
    assert_eq!(without_fuse(look), "two\nrefused\n");
    assert_mentions(&without_fuse("doctor"), &["cannot use FUSE"]);
}

#[test]
fn an_agent_that_has_filled_the_disk_can_be_interrupted() {
    let scratch = tempfile::tempdir().unwrap();
    let mut machine = Command::new("unshare");
    machine.args(["--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c"]);
    machine.arg(include_str!("full-disk.sh")).env("HALLPASS", HALLPASS).current_dir(scratch.path());
    assert_eq!(run(&mut machine, "").ok(), "stopped all the same\nits command has ended\ninterrupted\n");
}
