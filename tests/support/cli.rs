//! Running the `hallpass` command.

use std::{
    io::{Read, Seek, Write},
    process::Command,
};

use serde_json::Value;

use super::{Server, server::Process, timing::eventually};

/// The built binary, with none of the caller's hallpass settings.
pub fn hallpass() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hallpass"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HALLPASS_")) {
        command.env_remove(name);
    }
    command.env_remove("RUST_LOG");
    command
}

/// Runs `command` to its end with `input` on stdin. One that does not end is killed, and fails the test.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Output {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut process = Process(command.spawn().unwrap());
    let status = eventually("the command ends", || process.0.try_wait().unwrap());
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut text = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut text).unwrap();
        text
    });
    Output { code: status.code(), stdout, stderr }
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// What a command that succeeded printed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.ok();
        let Ok(value) = serde_json::from_str(&text) else { panic!("not JSON: {text}") };
        value
    }

    /// What a command that failed, without a panic or a signal, said on stderr.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!matches!(self.code, None | Some(0 | 101)) && !self.stderr.is_empty(), "{self:#?}");
        self.stderr
    }
}

impl Server {
    /// The command, pointed at this server's data folder.
    pub fn command(&self) -> Command {
        let mut command = hallpass();
        command.env("HALLPASS_DATA_DIR", &self.data);
        command
    }

    /// Runs `hallpass LINE`, split as a shell would split it.
    #[track_caller]
    pub fn cli(&self, line: &str) -> Output {
        run(self.command().args(shell_words::split(line).unwrap()), "")
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}
