//! Stopped means that nothing of the run goes on.

use rustix::process::Signal;

use super::*;

/// Starts a command as Codex does, in a session of its own. It holds `lock`, and lets go of it at SIGTERM.
const LOCKER: &str = r#"(setsid sh -c 'trap "sleep 0.2; rm lock; exit" TERM; touch lock; while :; do sleep 0.05; done' >/dev/null 2>&1 &)"#;

fn holding_a_lock(confine: &str) -> (Server, PathBuf) {
    // The agent ends a cancelled turn properly, and leaves the command running.
    let cancelled = r#"respond '"result":{"stopReason":"cancelled"}'"#;
    let s = with_agent(&format!("session; {LOCKER}; read -r _; {cancelled}; stay"), confine);
    s.say("worker", "work");
    let lock = s.folder("api").join("lock");
    until_exists(lock.clone());
    (s, lock)
}

#[test]
fn an_interrupt_ends_a_detached_command_and_lets_it_clean_up_first() {
    for confine in ["confine = true", "confine = false"] {
        let (s, lock) = holding_a_lock(confine);
        s.post("/threads/worker/interrupt", Value::Null);
        s.until_no_process_is_left();
        assert!(!lock.exists(), "{confine}");
    }
}

#[test]
fn an_unconfined_command_ends_with_the_server_however_that_ends() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (s, lock) = holding_a_lock("confine = false");
        s.stop(signal);
        s.until_no_process_is_left();
        assert!(!lock.exists(), "{signal:?}");
    }
}

#[test]
fn a_command_that_ignores_sigterm_is_killed() {
    let s = with_agent(
        r#"session; (setsid sh -c 'trap "" TERM; touch up; sleep 600' &); await up; exit"#,
        "confine = false",
    );
    s.say("worker", "work");
    s.until("worker", "failed");
    s.until_no_process_is_left();
}
