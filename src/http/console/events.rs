//! The stream that tells a page to fetch itself again. It carries no state, so a lost event loses nothing.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Router,
    extract::State,
    response::{IntoResponse, Sse, sse::Event},
    routing::get,
};
use futures_util::{StreamExt, stream};

use crate::{
    http::{App, listen::Connection},
    kernel::identity::credentials::Identity,
};

/// An event comes at least this often. It keeps times fresh, and lets the page tell silence from a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Changes that come this close together are one event.
const DEBOUNCE: Duration = Duration::from_millis(50);

pub(super) fn routes() -> Router<App> {
    Router::new().route("/events", get(events))
}

fn changed() -> Result<Event, Infallible> {
    Ok(Event::default().data("changed"))
}

fn is_signed_in(app: &App, identity: &Identity) -> bool {
    let Identity::Browser(id, _) = identity else { return true };
    app.browsers().is_ok_and(|all| all.iter().any(|browser| browser.id == *id))
}

async fn events(
    State(app): State<App>,
    Extension(identity): Extension<Identity>,
    Extension(connection): Extension<Connection>,
) -> impl IntoResponse {
    let stopping = app.stopping.clone().cancelled_owned();
    let later = stream::unfold((app.store.changes(), app, identity, connection), |state| async move {
        let (mut changes, app, identity, connection) = state;
        let _busy = connection.mark_busy();
        let _ = tokio::time::timeout(HEARTBEAT, changes.recv()).await;
        tokio::time::sleep(DEBOUNCE).await;
        // What this skips was committed before the event, so the fetch that follows it sees that too.
        let changes = changes.resubscribe();
        is_signed_in(&app, &identity).then(|| (changed(), (changes, app, identity, connection)))
    });
    // nginx would otherwise hold events back until its buffer is full.
    ([("x-accel-buffering", "no")], Sse::new(stream::iter([changed()]).chain(later).take_until(stopping)))
}
