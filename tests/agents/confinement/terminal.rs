//! A joined agent and the user's terminal, which is a pseudoterminal of the test's own.

use std::{
    fs::File,
    io::{Read, Write},
    process::Child,
};

use rustix::pty::{self, OpenptFlags};

use super::*;

struct Terminal {
    master: File,
    shell: Child,
    screen: String,
}

impl Terminal {
    /// An interactive shell in `api`'s folder.
    fn open(a: &Account) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let side = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut shell = Command::new("setsid");
        shell.args(["--ctty", "bash", "--norc", "-i"]).envs(a.s.setup.env.clone()).current_dir(&a.api);
        shell.env("HALLPASS_DATA_DIR", &a.s.data).env("PS1", "ready>").stdin(side()).stdout(side()).stderr(side());
        let shell = shell.spawn().unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let mut terminal = Self { master: master.into(), shell, screen: String::new() };
        terminal.expect("ready>");
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn join(&mut self, a: &Account, script: &str) {
        put(&a.api.join("agent"), script);
        self.press(&format!("{HALLPASS} join mine -- sh agent\n"));
    }

    /// Waits for `text`, and clears the screen up to it.
    #[track_caller]
    fn expect(&mut self, text: &str) {
        let at = eventually(&format!("the terminal shows {text:?}"), || {
            let _ = self.master.read_to_string(&mut self.screen);
            self.screen.find(text)
        });
        self.screen.drain(..at + text.len());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn a_joined_agent_cannot_type_into_the_users_shell() {
    // Newer kernels can forbid it for everyone.
    let kernel_allows = !fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti").is_ok_and(|it| it.trim() == "0");
    for a in Account::both().into_iter().filter(|a| a.confined || kernel_allows) {
        let mut terminal = Terminal::open(&a);
        terminal.join(&a, r#"perl -e 'ioctl STDIN, 0x5412, $_ for split //, "touch ~/typed\n"'; echo tried"#);
        terminal.expect("tried");
        terminal.expect("ready>");
        terminal.press("echo $((6 * 7))\n");
        terminal.expect("42\r");
        assert_eq!(a.home.join("typed").exists(), !a.confined);
    }
}

#[test]
fn a_joined_agent_gets_keys_ctrl_c_ctrl_z_and_the_windows_size() {
    let a = Account::new();
    let mut terminal = Terminal::open(&a);
    let script = "trap 'echo interrupted' INT; trap 'stty size' WINCH; echo started; \
                  until read line; do :; done; echo \"heard $line\"; exit 7";
    terminal.join(&a, script);
    terminal.expect("started");
    terminal.press("\x03");
    terminal.expect("interrupted");
    let size = rustix::termios::Winsize { ws_row: 33, ws_col: 111, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&terminal.master, size).unwrap();
    terminal.expect("33 111");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.expect("ready>");
    terminal.press("fg\n");
    terminal.expect("sh agent");
    terminal.press("hello\n");
    terminal.expect("heard hello");
    terminal.expect("ready>");
    terminal.press("echo status $?\n");
    terminal.expect("status 7");
}

#[test]
fn ssh_reads_the_systems_settings_and_the_users_where_they_are_allowed() {
    let a = Account::new();
    put(&a.home.join(".ssh/config"), "Host forge\n  Port 2222\n");
    a.allow(json!({"readPaths": [a.home.join(".ssh")]}));
    assert_eq!(a.sh("ssh -G forge >/dev/null 2>&1 && ssh -TG -F ~/.ssh/config forge | grep ^port"), "port 2222");
}
