//! Gives a sandbox a pseudoterminal of its own in place of the user's terminal.
//!
//! With the real one, a command could type into the user's shell (`TIOCSTI`), and read what they type later.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::{AsFd, OwnedFd},
    thread::{self, JoinHandle},
};

use rustix::{
    pty::OpenptFlags,
    termios::{self, OptionalActions, OutputModes, Termios},
};

use super::channel::{Channel, Resource};

pub(super) struct Terminal {
    users: File,
    master: File,
    /// The user's settings, if the command reads from the terminal and so it is in raw mode.
    cooked: Option<Termios>,
    output: Option<JoinHandle<()>>,
}

impl Terminal {
    /// Replaces each of standard input, output and error that is a terminal. None if none is.
    pub fn interpose(channel: &Channel, streams: &mut [OwnedFd; 3]) -> io::Result<Option<Self>> {
        let [stdin, stdout, stderr] = &*streams;
        let Some(users) = [stdout, stderr, stdin].into_iter().find(|stream| stream.is_terminal()) else {
            return Ok(None);
        };
        let (users, master) = (File::from(users.try_clone()?), File::from(channel.open(Resource::Terminal)?));
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let inside = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        let mut settings = termios::tcgetattr(&users)?;
        let cooked = stdin.is_terminal().then(|| settings.clone());
        if cooked.is_none() {
            // The user's terminal still turns each newline into two bytes.
            settings.output_modes.remove(OutputModes::OPOST);
        }
        termios::tcsetattr(&inside, OptionalActions::Now, &settings)?;

        let (mut screen, mut from_command, mut to_command) =
            (users.try_clone()?, master.try_clone()?, master.try_clone()?);
        let output = thread::spawn(move || drop(io::copy(&mut from_command, &mut screen)));
        let terminal = Self { users, master, cooked, output: Some(output) };
        terminal.take_over()?;
        if stdin.is_terminal() {
            let mut keyboard = File::from(stdin.try_clone()?);
            thread::spawn(move || io::copy(&mut keyboard, &mut to_command));
        }
        for stream in streams.iter_mut().filter(|stream| stream.is_terminal()) {
            *stream = inside.try_clone()?;
        }
        Ok(Some(terminal))
    }

    /// Passes every key on, Ctrl-C included, for the pseudoterminal to interpret.
    pub fn take_over(&self) -> io::Result<()> {
        if let Some(mut raw) = self.cooked.clone() {
            raw.make_raw();
            termios::tcsetattr(self.users.as_fd(), OptionalActions::Now, &raw)?;
        }
        self.resize()
    }

    pub fn resize(&self) -> io::Result<()> {
        Ok(termios::tcsetwinsize(&self.master, termios::tcgetwinsize(&self.users)?)?)
    }

    /// Discards unread input too, which may be the terminal's answer to a query that the command printed.
    pub fn hand_back(&self) {
        if let Some(cooked) = &self.cooked {
            let _ = termios::tcsetattr(&self.users, OptionalActions::Flush, cooked);
        }
    }

    /// Waits until the last output is shown. The sandbox must have ended.
    pub fn finish(mut self) {
        self.output.take().map(JoinHandle::join);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.hand_back();
    }
}
