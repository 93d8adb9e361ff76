//! Starts the server: as a systemd user service, or else in the background.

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
    cli::client::Client,
    kernel::store::{Folder, private},
    model::text,
};

const UNIT: &str = include_str!("../../../../examples/hallpass.service");
const START_WITHIN: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
#[cfg(windows)]
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub(super) struct Server<'a> {
    pub folder: &'a Folder,
    pub listen: Option<SocketAddr>,
}

/// Whether this user has a systemd that can run the service.
pub(super) fn has_systemd() -> bool {
    systemctl(&["show-environment"]).is_ok()
}

pub(super) fn unit_path() -> Result<PathBuf> {
    Ok(dirs::config_dir().context("there is no home folder")?.join("systemd/user/hallpass.service"))
}

impl Server<'_> {
    fn command_line(&self) -> Result<Vec<String>> {
        let utf8 =
            |path: &Path| path.to_str().map(String::from).with_context(|| format!("{} is not UTF-8", path.display()));
        let mut words =
            vec![utf8(&std::env::current_exe()?)?, "serve".into(), "--data-dir".into(), utf8(self.folder.path())?];
        words.extend(self.listen.into_iter().flat_map(|address| ["--listen".into(), address.to_string()]));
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
        let quote = |word: &str| {
            format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%"))
        };
        let start = Vec::from_iter(self.command_line()?.iter().map(|word| quote(word).replace('$', "$$"))).join(" ");
        let path = quote(&format!("PATH={}", std::env::var("PATH").context("PATH is not set, or not UTF-8")?));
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
            Some(_) => bail!("the server did not start: {}", text::one_line(fs::read_to_string(&log_path)?.trim())),
            None => Ok(()),
        })
        .await?;
        let id = server.id().unwrap_or_default();
        let stop = if cfg!(windows) { "taskkill /F /PID" } else { "kill" };
        Ok(format!("started as process {id}, until you stop it with `{stop} {id}`. Its log is {}", log_path.display()))
    }

    async fn until_ready(&self, mut is_alive: impl FnMut() -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + START_WITHIN;
        while Client::connect(self.folder).is_err() {
            is_alive()?;
            ensure!(Instant::now() < deadline, "the server did not start within {} s", START_WITHIN.as_secs());
            sleep(POLL).await;
        }
        Ok(())
    }
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").arg("--user").args(arguments).stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`systemctl --user {}` failed: {}", arguments.join(" "), said.trim());
    Ok(())
}
