//! Starts and stops the server: as a systemd user service, or else in the background.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep};

use crate::{
    cli::{client::Client, data_folder},
    kernel::store::{Folder, private},
};

const UNIT: &str = include_str!("../../../../examples/hallpass.service");
const WITHIN: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
#[cfg(windows)]
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub(super) struct Server<'a> {
    folder: &'a Folder,
    /// The options of `serve`.
    options: Vec<String>,
}

/// Whether this user has a systemd that can run the service.
pub(super) fn has_systemd() -> bool {
    systemctl(&["show-environment"]).is_ok()
}

pub(super) fn unit_path() -> Result<PathBuf> {
    Ok(dirs::config_dir().context("there is no home folder")?.join("systemd/user/hallpass.service"))
}

impl<'a> Server<'a> {
    /// At the addresses that are given, and otherwise as it last was.
    pub fn listening(folder: &'a Folder, listen: Option<SocketAddr>, link_listen: Option<SocketAddr>) -> Self {
        let mut server = Self::as_last(folder);
        for (flag, address) in [("--listen=", listen), ("--link-listen=", link_listen)] {
            let Some(address) = address else { continue };
            server.options.retain(|option| !option.starts_with(flag));
            server.options.push(format!("{flag}{address}"));
        }
        server
    }

    /// With the options that it last had.
    pub fn as_last(folder: &'a Folder) -> Self {
        let options = fs::read(folder.last_options()).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { folder, options: options.unwrap_or_default() }
    }

    /// Waits out a server that is starting or stopping: one that holds the folder, and does not answer.
    pub async fn until_settled(&self) -> Result<()> {
        let is_settled = || Ok(!self.folder.is_served() || Client::connect(self.folder).is_ok());
        until(is_settled, "another hallpass holds the data folder, and has not started or stopped").await
    }

    /// Stops the server, and waits until it has let go of the folder. False if none was running.
    pub async fn stop(&self) -> Result<bool> {
        self.until_settled().await?;
        if !self.folder.is_served() {
            return Ok(false);
        }
        let pid = Client::connect(self.folder)?.info.pid;
        // systemd would start it again.
        if systemctl(&["show", "--property=MainPID", "--value", "hallpass"])
            .is_ok_and(|main| main.trim().parse() == Ok(pid))
        {
            systemctl(&["stop", "hallpass"])?;
        } else {
            terminate(pid).with_context(|| format!("cannot stop the server, process {pid}"))?;
        }
        until(|| Ok(!self.folder.is_served()), &format!("the server, process {pid}, has not stopped"))
            .await
            .map(|()| true)
    }

    /// Whether the user's service is the one for this data folder, and is enabled.
    pub fn is_service(&self) -> bool {
        let unit = unit_path().ok().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let folder = quoted(&self.folder.path().to_string_lossy()).replace('$', "$$");
        let is_default = unit.contains("ExecStart")
            && !unit.contains("--data-dir")
            && data_folder::default().as_deref() == Some(self.folder.path());
        (unit.contains(&folder) || is_default) && systemctl(&["is-enabled", "hallpass"]).is_ok()
    }

    fn command_line(&self) -> Result<Vec<String>> {
        let utf8 =
            |path: &Path| path.to_str().map(String::from).with_context(|| format!("{} is not UTF-8", path.display()));
        let mut words =
            vec![utf8(&std::env::current_exe()?)?, "serve".into(), "--data-dir".into(), utf8(self.folder.path())?];
        words.extend(self.options.iter().cloned());
        Ok(words)
    }

    /// Writes the unit, unless the user has one, and enables it. Starts it if no server is running.
    pub async fn install_service(&self) -> Result<String> {
        ensure!(
            has_systemd(),
            "this user has no running systemd; give --no-service to start the server in the background"
        );
        let path = unit_path()?;
        if !path.exists() {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, self.unit()?).with_context(|| format!("cannot write {}", path.display()))?;
            systemctl(&["daemon-reload"])?;
        }
        systemctl(&["enable", "hallpass"])?;
        if !self.folder.is_served() {
            systemctl(&["start", "hallpass"])?;
            let hint = format!("see `journalctl --user -u hallpass`, and check the data folder in {}", path.display());
            self.until_ready(|| Ok(())).await.context(hint)?;
        }
        Ok(format!(
            "{} starts it when you log in. It gets no variables from your shell: put API keys in ~/.config/hallpass.env",
            path.display()
        ))
    }

    /// The example unit, with this program, this data folder and this `PATH`, on which the agents were found.
    fn unit(&self) -> Result<String> {
        let start = Vec::from_iter(self.command_line()?.iter().map(|word| quoted(word).replace('$', "$$"))).join(" ");
        let path = quoted(&format!("PATH={}", std::env::var("PATH").context("PATH is not set, or not UTF-8")?));
        let line = |line: &str| match line.split_once('=') {
            Some(("ExecStart", _)) => format!("ExecStart={start}\n"),
            Some(("Environment", _)) => format!("Environment={path}\n"),
            _ => format!("{line}\n"),
        };
        Ok(UNIT.lines().map(line).collect())
    }

    pub async fn start_in_background(&self) -> Result<String> {
        let log_path = self.folder.path().join("server.log");
        let log = private::folder(self.folder.path()).and_then(|()| fs::File::create(&log_path));
        let log = log.with_context(|| format!("cannot write {}", log_path.display()))?;
        let words = self.command_line()?;
        let mut command = process_wrap::tokio::CommandWrap::with_new(&words[0], |command| {
            command
                .args(&words[1..])
                .current_dir(self.folder.path())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log);
        });
        // In a session or a console of its own, it outlives this terminal.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::CreationFlags(CREATE_NO_WINDOW));
        let mut server = command.spawn()?;
        self.until_ready(|| match server.try_wait()? {
            Some(_) => bail!("the server did not start. It said:\n{}", fs::read_to_string(&log_path)?.trim()),
            None => Ok(()),
        })
        .await?;
        let id = server.id().unwrap_or_default();
        Ok(format!("started as process {id}, until `hallpass stop`. Its log is {}", log_path.display()))
    }

    async fn until_ready(&self, mut is_alive: impl FnMut() -> Result<()>) -> Result<()> {
        let is_ready = || if Client::connect(self.folder).is_ok() { Ok(true) } else { is_alive().map(|()| false) };
        until(is_ready, "the server has not started").await
    }
}

async fn until(mut is_done: impl FnMut() -> Result<bool>, otherwise: &str) -> Result<()> {
    let deadline = Instant::now() + WITHIN;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "{otherwise} within {} s", WITHIN.as_secs());
        sleep(POLL).await;
    }
    Ok(())
}

/// As a unit file has it.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%"))
}

#[cfg(unix)]
fn terminate(pid: u32) -> Result<()> {
    let process = rustix::process::Pid::from_raw(pid.try_into()?).context("server.json is damaged")?;
    Ok(rustix::process::kill_process(process, rustix::process::Signal::TERM)?)
}

/// A process with no console can only be killed. All that it has acknowledged is durable.
#[cfg(not(unix))]
fn terminate(pid: u32) -> Result<()> {
    let status = Command::new("taskkill").args(["/F", "/PID", &pid.to_string()]).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "taskkill failed");
    Ok(())
}

/// Gives what it printed.
fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").arg("--user").args(arguments).stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`systemctl --user {}` failed: {}", arguments.join(" "), said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
