//! Keeps a mirror running for as long as there is a connection, across T3's restarts.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{
    client::{Client, Server},
    failure::{Failure, Result},
    files::{Connection, Files},
    follow::follow,
    mirror::Mirror,
};
use crate::kernel::User;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(super) enum Link {
    None,
    /// Also until the server has looked for a stored connection.
    #[default]
    Opening,
    Open {
        mirror: Arc<Mirror>,
        caught_up: bool,
    },
    Broken(Failure),
}

/// Ends only when the pairing does.
pub(super) async fn supervise(service: User, files: Files, connection: Connection, link: watch::Sender<Link>) {
    let mut retry = FIRST_RETRY;
    loop {
        let Err(failure) = mirror(&service, &files, &connection, &link).await;
        if failure == Failure::Unpaired {
            // hallpass no longer sees modes change or threads end, so T3's agents may not act on what it last saw.
            if let Err(refusal) = service.withdraw_t3_tokens().await {
                tracing::error!("cannot end the tokens of T3 Code's threads: {refusal}");
            }
        }
        match link.send_replace(Link::Broken(failure.clone())) {
            Link::Broken(before) if before == failure => {}
            before => {
                tracing::warn!("{failure}");
                if matches!(before, Link::Open { caught_up: true, .. }) {
                    retry = FIRST_RETRY;
                }
            }
        }
        if failure == Failure::Unpaired {
            return;
        }
        tokio::time::sleep(retry).await;
        retry = LAST_RETRY.min(retry * 2);
    }
}

async fn mirror(
    service: &User,
    files: &Files,
    connection: &Connection,
    link: &watch::Sender<Link>,
) -> Result<Infallible> {
    let server = Server::find(&connection.state).await?;
    if server.environment != connection.environment {
        return Err(Failure::Unpaired);
    }
    let client = Client { server, token: files.token()?, connected_at: connection.connected_at };
    // This confirms the pairing and the protocol before anything is stored.
    client.shell().await?;
    let mirror = Arc::new(Mirror::new(service.clone(), client, files.clone()));
    link.send_replace(Link::Open { mirror: Arc::clone(&mirror), caught_up: false });
    let catch_up = |link: &mut Link| match link {
        Link::Open { caught_up, .. } => !std::mem::replace(caught_up, true),
        _ => false,
    };
    follow(&mirror, || _ = link.send_if_modified(catch_up)).await
}
