//! `hallpass serve`

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use anyhow::{Context as _, Result, ensure};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tracing::level_filters::LevelFilter;

use super::{Context, console, data_folder, logging, output};
use crate::{
    http,
    kernel::{
        Service, Settings, User,
        context::config::Config,
        store::{Folder, ServerInfo},
    },
    link::{Links, tls},
    managed,
    model::Timestamp,
    t3::Connector,
};

#[derive(Clone, clap::Args)]
pub(super) struct Options {
    /// Port 0 picks a free port
    #[arg(long, default_value = "127.0.0.1:7277", value_name = "ADDRESS", value_parser = socket)]
    pub listen: SocketAddr,
    /// Messages from other projects that a thread takes before it waits for you
    #[arg(long, default_value_t = 10, value_name = "N")]
    pub loop_limit: u32,
    /// Tool calls a second for each thread, with bursts of four times that; 0 is off
    #[arg(long, default_value_t = 50, value_name = "N")]
    pub rate_limit: u32,
    /// Listen off loopback, where tokens cross the network unencrypted unless a tunnel carries them
    #[arg(long)]
    pub allow_plain_http: bool,
    /// Also listen here for linked machines, with TLS. It serves nothing else [default: link_listen in hallpass.toml]
    #[arg(long, value_name = "ADDRESS", value_parser = socket)]
    pub link_listen: Option<SocketAddr>,
    /// Speak plain HTTP on the link listener, for a proxy on this machine that ends TLS
    #[arg(long, requires = "link_listen")]
    pub link_plain_http: bool,
    /// off, error, warn, info, or debug for every request
    #[arg(long, env = "HALLPASS_LOG", default_value = "info", value_name = "LEVEL")]
    pub log: LevelFilter,
}

impl Options {
    /// The defaults, on a free port.
    pub fn scratch() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self {
            listen,
            loop_limit: 10,
            rate_limit: 50,
            allow_plain_http: false,
            link_listen: None,
            link_plain_http: false,
            log: LevelFilter::WARN,
        }
    }

    /// As arguments of `serve`, with the address at which it listens, so that joined agents find it after a restart.
    fn words(&self, listen: SocketAddr) -> Vec<String> {
        let mut words = vec![
            format!("--listen={listen}"),
            format!("--loop-limit={}", self.loop_limit),
            format!("--rate-limit={}", self.rate_limit),
            format!("--log={}", self.log),
        ];
        words.extend(self.link_listen.map(|address| format!("--link-listen={address}")));
        words.extend(self.allow_plain_http.then(|| "--allow-plain-http".into()));
        words.extend(self.link_plain_http.then(|| "--link-plain-http".into()));
        words
    }

    fn check(&self) -> Result<()> {
        let may_be_plain = |address: SocketAddr| address.ip().is_loopback() || self.allow_plain_http;
        ensure!(
            may_be_plain(self.listen),
            "{} is not loopback, and this listener speaks plain HTTP. Keep it on loopback behind a TLS proxy such as \
             `tailscale serve`, or give --allow-plain-http",
            self.listen
        );
        ensure!(
            !self.link_plain_http || self.link_listen.is_none_or(may_be_plain),
            "--link-plain-http is for a proxy on this machine; listen on loopback, or give --allow-plain-http"
        );
        Ok(())
    }
}

pub(super) fn socket(text: &str) -> Result<SocketAddr, String> {
    let found = text.trim().to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write an address and a port, such as 127.0.0.1:7277".into())
}

/// A server that accepts calls.
pub(super) struct Running {
    pub service: User,
    pub url: String,
    tasks: JoinSet<()>,
}

/// Everything that can be refused is tried before the folder is opened, so that a failed start changes nothing.
pub(super) async fn start(folder: Folder, options: &Options) -> Result<Running> {
    options.check()?;
    logging::init(options.log);
    // Before the bind, which would blame the port.
    folder.check_free()?;
    let listener = bind(options.listen, "--listen").await?;
    let link_listener = match options.link_listen.or(Config::load(&folder)?.link_listen) {
        Some(address) => Some(bind(address, "--link-listen").await?),
        None => None,
    };
    for problem in [data_folder::foreign_files(&folder), data_folder::write_problem(&folder)].into_iter().flatten() {
        tracing::warn!("{problem}");
    }

    let settings =
        Settings { loop_limit: options.loop_limit, rate_limit: options.rate_limit, clock: Arc::new(Timestamp::now) };
    let address = listener.local_addr()?;
    let url = local_url(address);
    let mut running = Running { service: Service::open(folder, settings)?, url, tasks: JoinSet::new() };
    if let Err(error) =
        Folder::write(&running.service.folder.last_options(), &serde_json::to_vec(&options.words(address))?)
    {
        tracing::warn!(%error, "the options could not be saved for `hallpass restart`");
    }
    match running.serve(listener, link_listener, options.link_plain_http).await {
        Ok(()) => Ok(running),
        Err(error) => {
            running.stop().await;
            Err(error)
        }
    }
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

/// Where a client on this machine reaches a listener.
fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}")
}

impl Running {
    async fn serve(
        &mut self,
        listener: TcpListener,
        link_listener: Option<TcpListener>,
        plain_links: bool,
    ) -> Result<()> {
        let (service, address) = (&self.service, listener.local_addr()?);
        let link_address = link_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let link_url =
            link_address.map(|address| format!("{}://{address}", if plain_links { "http" } else { "https" }));
        let acceptor = match link_address {
            Some(_) if !plain_links => Some(TlsAcceptor::from(Arc::new(tls::server(&service.identity)?))),
            _ => None,
        };
        let info = ServerInfo {
            url: self.url.clone(),
            environment_id: service.environment.clone(),
            pid: std::process::id(),
            link_url: link_url.clone(),
        };
        // Connections wait in the listeners' backlogs until the tasks below accept them.
        Folder::write(&service.folder.server_info(), &serde_json::to_vec(&info)?)
            .context("cannot write server.json")?;
        service.start().await?;

        if let (Some(listener), Some(address), Some(url)) = (link_listener, link_address, link_url) {
            tracing::info!("listening for links at {url}");
            service.link_listener.get_or_init(|| (!plain_links && !address.ip().is_unspecified()).then_some(url));
            let (router, stopping) = (http::link::router(service, service.server()), service.stopping.clone());
            match acceptor {
                Some(tls) => {
                    self.tasks.spawn(http::listen::serve(listener, router, stopping, move |it| tls.accept(it)))
                }
                None => self.tasks.spawn(http::listen::serve(listener, router, stopping, async |stream| Ok(stream))),
            };
        }
        let links = Links::new(Arc::clone(service), service.server());
        let t3 = Connector::open(service.clone()).await?;
        let router = http::router(service, &links, &t3, address);
        self.tasks.spawn(http::listen::serve(listener, router, service.stopping.clone(), async |stream| Ok(stream)));
        self.tasks.spawn(links.keep_in_touch());
        self.tasks.spawn(t3.run());
        self.tasks.spawn(service.clone().run_maintenance());
        self.tasks.spawn(managed::run(Arc::clone(service), service.server(), self.url.clone()));
        Ok(())
    }

    /// Ends open waits and agents, lets answers go out, and closes the database.
    pub async fn stop(self) {
        let _ = std::fs::remove_file(self.service.folder.server_info());
        self.service.stopping.cancel();
        self.tasks.join_all().await;
        self.service.close().await;
    }
}

/// Ctrl-C or SIGTERM. They are caught from this call on, not from the first poll.
#[cfg(unix)]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Ctrl-C, Ctrl-Break, or the end of the console or of the system.
#[cfg(windows)]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
    let mut signals = (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            _ = signals.0.recv() => {}
            _ = signals.1.recv() => {}
            _ = signals.2.recv() => {}
            _ = signals.3.recv() => {}
        }
    })
}

pub(super) async fn run(context: &Context, options: Options) -> Result<()> {
    let stop = stop_signal()?;
    let running = start(context.folder.clone(), &options).await?;
    let (environment, folder) = (&running.service.environment, context.folder.path().display());
    let hint = console::sign_in_hint(&running.service, &running.url).await;
    let greeting = format!("hallpass is serving {environment} at {}\nData folder: {folder}\n{hint}", running.url);
    // On another thread, so that a standard output that nobody reads cannot keep the server from stopping.
    tokio::task::spawn_blocking(move || output::print(&greeting));
    stop.await;
    tracing::info!("stopping");
    running.stop().await;
    Ok(())
}
