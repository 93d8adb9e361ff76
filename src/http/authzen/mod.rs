//! The OpenID AuthZEN Authorization API 1.0: evaluation, batches and the discovery document.

mod request;

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::HeaderMap,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::request::{Action, Complete, Context, Entity, Item};
use super::{
    App, address,
    auth::{self, CredentialKind},
    extract::{self, Body, Object},
    log::REQUEST_ID,
};
use crate::{
    kernel::{
        ReadTx, Refusal, Result,
        admin::evaluation::{self, Permission},
        identity::credentials::Identity,
    },
    model::string_enum,
};

const EVALUATION: &str = "/access/v1/evaluation";
const EVALUATIONS: &str = "/access/v1/evaluations";
const MAX_BATCH: usize = 1000;

pub(super) fn router(service: &App) -> Router<App> {
    let decisions = address::route(EVALUATION, post(evaluate)).merge(address::route(EVALUATIONS, post(evaluate_batch)));
    auth::require(decisions, service, CredentialKind::Verifier)
        .route("/.well-known/authzen-configuration", get(describe))
        .layer(middleware::from_fn(echo_request_id))
}

#[derive(Deserialize)]
struct Batch {
    subject: Option<Object<Entity>>,
    action: Option<Object<Action>>,
    resource: Option<Object<Entity>>,
    context: Option<Object<Context>>,
    evaluations: Option<Vec<Object<Item>>>,
    options: Option<Object<Options>>,
}

#[derive(Deserialize)]
struct Options {
    evaluations_semantic: Option<Semantic>,
}

string_enum! {
    enum Semantic {
        ExecuteAll = "execute_all",
        DenyOnFirstDeny = "deny_on_first_deny",
        PermitOnFirstPermit = "permit_on_first_permit",
    }
}

#[derive(Serialize)]
struct Decision {
    decision: bool,
    context: Reason,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Reason {
    Allowed(Permission),
    Denied(Refusal),
}

#[derive(Serialize)]
struct Decisions {
    evaluations: Vec<Decision>,
}

fn decide(tx: ReadTx, asker: &str, complete: Result<Complete>) -> Decision {
    let asked = complete.and_then(|it| it.parse()).inspect_err(|it| evaluation::count_unasked(tx, asker, it));
    match asked.and_then(|evaluation| evaluation.decide(tx, asker)) {
        Ok(permission) => Decision { decision: true, context: Reason::Allowed(permission) },
        Err(refusal) => Decision { decision: false, context: Reason::Denied(refusal) },
    }
}

/// The caller as the audit log names it. Refuses a request that is not JSON, as the specification demands.
fn asker(identity: &Identity, headers: &HeaderMap) -> Result<String> {
    if !extract::is_json(headers) {
        return Err(Refusal::invalid("an evaluation is JSON; send `Content-Type: application/json`"));
    }
    Ok(if let Identity::Verifier(id) = identity { ["verifier:", id].concat() } else { "user".into() })
}

fn decide_one(app: &App, asker: &str, item: &Item) -> Result<Response> {
    let complete = item.with_defaults(item)?;
    app.read(|tx| Ok(Json(decide(tx, asker, Ok(complete))).into_response()))
}

async fn evaluate(
    State(app): State<App>,
    Extension(identity): Extension<Identity>,
    headers: HeaderMap,
    Body(item): Body<Item>,
) -> Result<Response> {
    decide_one(&app, &asker(&identity, &headers)?, &item)
}

async fn evaluate_batch(
    State(app): State<App>,
    Extension(identity): Extension<Identity>,
    headers: HeaderMap,
    Body(batch): Body<Batch>,
) -> Result<Response> {
    let asker = asker(&identity, &headers)?;
    let Batch { subject, action, resource, context, evaluations, options } = batch;
    let defaults = Item { subject, action, resource, context };
    let Some(items) = evaluations.filter(|items| !items.is_empty()) else {
        return decide_one(&app, &asker, &defaults);
    };
    if items.len() > MAX_BATCH {
        return Err(Refusal::invalid(format!("a batch has at most {MAX_BATCH} evaluations; split it")));
    }
    let last = match options.and_then(|options| options.evaluations_semantic) {
        None | Some(Semantic::ExecuteAll) => None,
        Some(Semantic::DenyOnFirstDeny) => Some(false),
        Some(Semantic::PermitOnFirstPermit) => Some(true),
    };
    // Each item may bring a token whose signatures must be checked, and that must hold up no call.
    let decided = app.read_long(move |tx| {
        let mut evaluations = Vec::with_capacity(items.len());
        for item in &items {
            let decision = decide(tx, &asker, item.with_defaults(&defaults));
            let done = last == Some(decision.decision);
            evaluations.push(decision);
            if done {
                break;
            }
        }
        Ok(Json(Decisions { evaluations }).into_response())
    });
    decided.await
}

/// A client must refuse a document that names another base than the one it asked, so the base comes from the request,
/// whose `Host` the guard has checked.
async fn describe(headers: HeaderMap) -> Json<Value> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let secure = text("x-forwarded-proto").split(',').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("https"));
    let base = format!("{}://{}", if secure { "https" } else { "http" }, text("host"));
    Json(json!({
        "policy_decision_point": base,
        "access_evaluation_endpoint": format!("{base}{EVALUATION}"),
        "access_evaluations_endpoint": format!("{base}{EVALUATIONS}"),
    }))
}

/// The specification demands the caller's id on every answer, a refusal too.
async fn echo_request_id(request: Request, next: Next) -> Response {
    let id = request.headers().get(REQUEST_ID).cloned();
    let mut response = next.run(request).await;
    if let Some(id) = id {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}
