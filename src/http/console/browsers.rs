//! The browsers that are signed in, and signing in another.

use axum::{
    Extension, Router,
    extract::State,
    routing::{get, post},
};
use maud::{Markup, html};
use qrcode::{Color, QrCode};
use secrecy::ExposeSecret;

use super::ui::{self, Fragment, Page, Tone};
use crate::{
    http::App,
    kernel::{
        Result, User,
        identity::{credentials::Identity, sessions},
    },
};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/browsers", get(page)).route("/new/browser", post(invite))
}

async fn page(State(app): State<App>, Extension(identity): Extension<Identity>) -> Result<Page> {
    let now = app.now();
    let body = html! {
        section {
            p.muted { "Each of these can do all that you can. Signing one out also ends unused sign-in links." }
            ul.rows.card {
                @for browser in app.browsers()? {
                    li id=(browser.id) {
                        div.grow {
                            p.row {
                                b { (browser.name) }
                                @if matches!(&identity, Identity::Browser(id, _) if *id == browser.id) { (ui::pill(Tone::Accent, "this one")) }
                            }
                            p.muted.small {
                                "Signed in " (ui::ago(now, browser.created_at)) " · " (ui::duration(now, browser.expires_at)) " left"
                            }
                        }
                        button.button data-api={ "DELETE /api/v1/browsers/" (browser.id) } data-failed="NOT signed out." { "Sign out" }
                    }
                }
            }
            p { button.button.risky data-api="DELETE /api/v1/browsers" data-failed="NOT signed out." { "Sign out everywhere" } }
        }
    };
    Ok(Page::new("Browsers", body)
        .actions(html! { button.button data-api="POST /console/new/browser" { "Sign in a phone…" } }))
}

fn qr(code: &QrCode) -> Markup {
    const MARGIN: usize = 4;
    let (width, colors) = (code.width(), code.to_colors());
    let dark = (0..colors.len()).filter(|&at| colors[at] == Color::Dark);
    let path: String = dark.map(|at| format!("M{} {}h1v1h-1z", at % width + MARGIN, at / width + MARGIN)).collect();
    let side = width + 2 * MARGIN;
    html! { svg.qr viewBox={ "0 0 " (side) " " (side) } role="img" aria-label="The link as a QR code" { path d=(path) {} } }
}

async fn invite(app: User) -> Result<Fragment> {
    let body = match app.proxy_url() {
        Some(base) => {
            let made = app.new_sign_in_link().await?;
            let link = sessions::url(&base, "/", made.code.expose_secret());
            html! {
                @if let Ok(code) = QrCode::new(&link) { (qr(&code)) }
                (ui::command(&link))
                p.note.warn { "Whoever opens it first is signed in as you. It works once, for " (ui::duration(app.now(), made.expires_at)) "." }
            }
        }
        None => html! {
            p { "A phone needs a TLS proxy in front of this server. With Tailscale, give it the server's port:" }
            (ui::command("tailscale serve --bg 7277"))
            p { "Then name the proxy in hallpass.toml, in the data folder, and restart the server:" }
            (ui::command(r#"allowed_hosts = ["desk.example.ts.net"]"#))
        },
    };
    Ok(ui::notice("Sign in a phone", body))
}
