//! `hallpass open` and `hallpass browser`

use std::io::{IsTerminal, Write};

use anyhow::{Context as _, Result, bail, ensure};
use qrcode::{QrCode, render::unicode::Dense1x2};
use secrecy::ExposeSecret;
use serde_json::json;
use url::{Host, Url};

use super::{
    Context,
    output::{self, cell, local_time},
};
use crate::{
    http::api::sessions::SignInLink,
    kernel::{
        User,
        identity::sessions::{self, LINK_LIFE},
        store::Folder,
    },
    model::ThreadId,
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Open the console in a browser, with a one-time link
    Open(Open),
    /// List the browsers that are signed in, and sign them out
    #[command(subcommand)]
    Browser(Browser),
}

#[derive(clap::Args)]
pub(super) struct Open {
    /// Only print the link
    #[arg(long)]
    print: bool,
    /// Show the link as a QR code, for a phone
    #[arg(long)]
    qr: bool,
    /// Where the browser reaches the server [default with --qr: the first of allowed_hosts, over HTTPS]
    #[arg(long, value_parser = base_url)]
    url: Option<Url>,
    /// Accept a --url that would send the link's secret over the network unencrypted
    #[arg(long, requires = "url")]
    allow_plain_http: bool,
}

#[derive(clap::Subcommand)]
pub(super) enum Browser {
    /// List the browsers that are signed in
    #[command(alias = "ls")]
    List,
    /// Sign a browser out, and end unused links
    SignOut {
        // All ids have the syntax of a thread's, which is safe in a URL path.
        /// Its id, as the list shows it
        #[arg(required_unless_present = "all")]
        id: Option<ThreadId>,
        /// Every browser
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
}

fn base_url(text: &str) -> Result<Url, &'static str> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("https://{text}") }).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.username().is_empty())
        .ok_or("write https://HOST or https://HOST:PORT, with no path")
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

pub(super) fn invitation(link: &str) -> String {
    format!("Open the console with this link. It works once, for {} minutes:\n  {link}", LINK_LIFE.as_mins())
}

/// Any process can read another's arguments, so the browser is given a private file that leads to the link.
pub(super) fn launch(folder: &Folder, link: &str) -> Result<()> {
    let page = folder.path().join("sign-in.html");
    let forward = maud::html! {
        (maud::DOCTYPE)
        meta http-equiv="refresh" content={ "0;url=" (link) };
        a href=(link) { "Open hallpass" }
    };
    Folder::write(&page, forward.into_string().as_bytes())?;
    let page = Url::from_file_path(&page).ok().context("the data folder's path is not absolute")?;
    if webbrowser::open(page.as_str()).is_err() {
        output::warn("no browser could be started; open the link yourself");
    }
    Ok(())
}

fn print_qr(link: &str) -> Result<()> {
    let code = QrCode::new(link)?.render::<Dense1x2>().build();
    // Black on white, whatever the terminal's own colours: not every camera reads an inverted code.
    let (on, off) = if std::io::stdout().is_terminal() { ("\x1b[30;107m", "\x1b[0m") } else { ("", "") };
    Ok(code.lines().try_for_each(|line| writeln!(std::io::stdout(), "{on}{line}{off}"))?)
}

async fn open(context: &Context, options: Open) -> Result<()> {
    if let Some(url) = &options.url {
        ensure!(
            url.scheme() == "https" || is_loopback(url) || options.allow_plain_http,
            "{url} is plain HTTP off loopback, where anyone on the network could read the link; use a TLS proxy such as \
             `tailscale serve`, or give --allow-plain-http"
        );
    }
    let api = context.client()?;
    let made: SignInLink = api.act("/sign-in-links").await?;
    let base = match (options.url, made.proxy_url) {
        (Some(url), _) => url.origin().ascii_serialization(),
        (None, _) if !options.qr || !is_loopback(&api.info.url.parse()?) => api.info.url.clone(),
        (None, Some(proxy)) => proxy,
        (None, None) => bail!(
            "a phone cannot reach {}; put a TLS proxy such as `tailscale serve` in front of it, add the proxy's name to \
             allowed_hosts in hallpass.toml, and restart the server",
            api.info.url
        ),
    };
    let link = sessions::url(&base, "/", &made.code);
    if options.qr && !context.out.json {
        print_qr(&link)?;
    }
    context.out.say(&json!({ "url": link, "expiresAt": made.expires_at }), &invitation(&link))?;
    if options.print || options.qr || context.out.json { Ok(()) } else { launch(&context.folder, &link) }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Open(options) => open(context, options).await,
        Command::Browser(Browser::List) => {
            let browsers: Vec<sessions::Browser> = context.client()?.list("/browsers").await?;
            context.out.list(&browsers, "No browser is signed in; `hallpass open` signs one in.", |it| {
                vec![
                    ("ID", cell(&it.id)),
                    ("BROWSER", cell(&it.name)),
                    ("SIGNED IN", local_time(it.created_at)),
                    ("UNTIL", local_time(it.expires_at)),
                ]
            })
        }
        Command::Browser(Browser::SignOut { id, .. }) => {
            let path = id.as_ref().map_or_else(|| "/browsers".into(), |id| format!("/browsers/{id}"));
            context.client()?.delete(&path).await?;
            let who = id.as_ref().map_or("every browser", ThreadId::as_str);
            context.out.say(&json!({ "id": id, "signedOut": true }), &format!("Signed out {who}."))
        }
    }
}

/// What `serve` prints about the console. Output that is not a terminal is a log, and gets no link.
pub(super) async fn sign_in_hint(service: &User, url: &str) -> String {
    if std::io::stdout().is_terminal()
        && let Ok(link) = service.new_sign_in_link().await
    {
        let link = sessions::url(url, "/", link.code.expose_secret());
        return format!("{}\n`hallpass open` makes another.", invitation(&link));
    }
    "Open the console with `hallpass open`.".into()
}
