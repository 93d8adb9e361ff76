//! `/mcp`, the agents' tools.

mod batch;
mod omissions;
mod tools;
mod transport;

use std::sync::Arc;

use axum::{Router, body::Bytes, extract::State, http::request::Parts, response::Response, routing::any};

pub(super) use self::tools::Tools;
use self::transport::Transport;
use super::{App, address};
use crate::{kernel::Result, link::Links};

pub(super) fn router(service: &App, links: &Arc<Links>) -> Router<App> {
    let transport = Transport::new(Tools { service: Arc::clone(service), links: Arc::clone(links) });
    address::route("/mcp", any(serve).with_state(Arc::new(transport)))
}

async fn serve(State(transport): State<Arc<Transport>>, parts: Parts, body: Bytes) -> Result<Response> {
    match batch::split(&parts.headers, &body) {
        Some(messages) => batch::answer(&transport, &parts, messages).await,
        None => Ok(transport.answer(parts, body).await),
    }
}
