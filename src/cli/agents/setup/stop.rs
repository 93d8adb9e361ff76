//! `hallpass stop` and `hallpass restart`

use anyhow::{Result, ensure};
use serde_json::json;

use super::server::Server;
use crate::{
    cli::{Context, client},
    kernel::context::config::Config,
};

pub(crate) async fn stop(context: &Context) -> Result<()> {
    client::refuse_agents()?;
    let stopped = Server::as_last(&context.folder).stop().await?;
    let said = if stopped { "Stopped the server and its agents." } else { "No server was running." };
    context.out.say(&json!({"stopped": stopped}), &format!("{said} `hallpass restart` starts it."))
}

pub(crate) async fn restart(context: &Context) -> Result<()> {
    client::refuse_agents()?;
    let server = Server::as_last(&context.folder);
    // Settings that it would refuse must not cost the user a running server.
    Config::load(&context.folder)?;
    ensure!(
        context.folder.last_options().exists() || !context.folder.is_served() || server.is_service(),
        "the running server has not saved its options, as earlier releases did not; run `hallpass stop`, and start it as \
         you did before"
    );
    server.stop().await?;
    let started =
        if server.is_service() { server.install_service().await? } else { server.start_in_background().await? };
    let info = context.client()?.info;
    context.out.say(&info, &format!("The server is at {}: {started}.", info.url))
}
