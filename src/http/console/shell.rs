//! All that is served without a credential: the empty shell, its files, and the exchange of a link's code for a key.

use axum::{
    Json, Router,
    body::{self, Body},
    extract::State,
    http::{HeaderMap, HeaderName, HeaderValue, header},
    response::{Html, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, html};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ui;
use crate::{
    http::{App, auth, extract},
    kernel::{Refusal, Result},
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                                       manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const MAX_SIGN_IN_BODY: usize = 1024;

const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/layout.css"),
    include_str!("assets/thread.css"),
    include_str!("assets/review.css"),
);

/// Pairs each file of `assets/` with the path that serves it.
macro_rules! scripts {
    ($($file:literal),* $(,)?) => {
        &[$((concat!("/assets/", $file), include_str!(concat!("assets/", $file)))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = scripts![
    "actions.js",
    "click-guard.js",
    "console.js",
    "dialogs.js",
    "dom.js",
    "draft.js",
    "events.js",
    "forms.js",
    "http.js",
    "morph.js",
    "place.js",
    "preview.js",
    "render.js",
    "vendor/idiomorph-0.8.0/idiomorph.esm.js",
];

const FILES: [(&str, &str, &[u8]); 5] = [
    ("/assets/console.css", "text/css; charset=utf-8", STYLE.as_bytes()),
    ("/assets/icon.svg", "image/svg+xml", include_bytes!("assets/icon.svg")),
    ("/assets/icon-192.png", "image/png", include_bytes!("assets/icon-192.png")),
    ("/assets/icon-512.png", "image/png", include_bytes!("assets/icon-512.png")),
    ("/manifest.webmanifest", "application/manifest+json", include_bytes!("assets/manifest.webmanifest")),
];

pub(super) fn routes() -> Router<App> {
    let router = Router::new().route("/", get(shell)).route("/console/sign-in", post(sign_in));
    let scripts = SCRIPTS.iter().map(|&(path, source)| (path, "text/javascript; charset=utf-8", source.as_bytes()));
    FILES.into_iter().chain(scripts).fold(router, |router, (path, kind, bytes)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], bytes)))
    })
}

pub(super) async fn security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        // Not `no-referrer`, under which a browser may give the `Origin` of the console's own requests as `null`.
        (header::REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignIn {
    code: String,
}

async fn sign_in(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Json<Value>> {
    let too_long = |_| Refusal::invalid("that is not a sign-in link; get one with `hallpass open`");
    let SignIn { code } = extract::json(&body::to_bytes(body, MAX_SIGN_IN_BODY).await.map_err(too_long)?)?;
    let user_agent = headers.get(header::USER_AGENT).and_then(|value| value.to_str().ok());
    let key = app.sign_in(&code, user_agent.unwrap_or_default(), auth::bearer_token(&headers)).await?;
    Ok(Json(json!({ "key": key.expose_secret() })))
}

async fn shell() -> Html<String> {
    ui::fragment(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content";
                meta name="color-scheme" content="light dark";
                meta name="theme-color" media="(prefers-color-scheme: light)" content="#ffffff";
                meta name="theme-color" media="(prefers-color-scheme: dark)" content="#17181c";
                title { "hallpass" }
                link rel="icon" href="/assets/icon.svg";
                link rel="apple-touch-icon" href="/assets/icon-192.png";
                link rel="manifest" href="/manifest.webmanifest";
                link rel="stylesheet" href="/assets/console.css";
                script type="module" src="/assets/console.js" {}
            }
            body {
                noscript { p.note { "The console needs JavaScript. The hallpass command does all that it does." } }
                main #welcome hidden {
                    form #sign-in .card.stack {
                        img src="/assets/icon.svg" alt="" width="44" height="44";
                        h1 { "Sign in to hallpass" }
                        p.muted { "On the machine that runs the server, this command opens a one-time link:" }
                        (ui::command("hallpass open"))
                        label.field {
                            "Or paste a link here"
                            input name="link" required autocomplete="off" autocapitalize="off" spellcheck="false";
                        }
                        (ui::alert())
                        button.button.primary { "Sign in" }
                    }
                }
                div #app hidden {
                    button #skip .button.primary { "Skip to the page" }
                    nav #nav popover aria-label="Threads and pages" {}
                    div #column {
                        div role="status" {
                            p #offline .banner.bad hidden {
                                (ui::icon(ui::Icon::Alert))
                                span { b { "Connection lost." } " What you see may be out of date. Reconnecting…" }
                            }
                        }
                        aside #banners aria-label="Notices" {}
                        main #page tabindex="-1" {}
                    }
                }
                dialog #dialog aria-labelledby="dialog-title" {}
                div #toast role="status" {}
                template #chip {
                    span.chip {
                        input type="hidden" name="attachedThreadIds[]";
                        span.clip { bdi {} }
                        button.button.quiet.square type="button" aria-label="Remove" { (ui::icon(ui::Icon::Close)) }
                    }
                }
                template #failure { (ui::Page::new("Cannot show this page", html! {
                    (ui::empty("Nothing to show", html! { p data-detail {} a.button href="#/" { "Go to the overview" } }))
                })) }
            }
        }
    })
}
