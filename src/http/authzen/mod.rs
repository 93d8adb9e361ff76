//! The OpenID AuthZEN Authorization API 1.0: evaluation, batches and the discovery document.

mod request;

use axum::{
    Json, Router,
    http::{HeaderMap, HeaderValue},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::request::{Action, Complete, Context, Entity, Item};
use super::{
    App,
    auth::Admitted,
    extract::{self, Object},
    log::REQUEST_ID,
};
use crate::{
    model::string_enum,
    service::{
        ReadTx, Refusal, Result,
        admin::evaluation::{self, Permission},
        identity::credentials::Identity,
    },
};

pub(super) const EVALUATION: &str = "/access/v1/evaluation";
pub(super) const EVALUATIONS: &str = "/access/v1/evaluations";
const MAX_BATCH: usize = 1000;

/// The discovery document, which needs no credential.
pub(super) fn router() -> Router<App> {
    let describe = async |headers: HeaderMap| with_request_id(request_id(&headers), describe(&headers).into_response());
    Router::new().route("/.well-known/authzen-configuration", get(describe))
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
fn asker(request: &Admitted) -> Result<String> {
    if !extract::is_json(&request.parts.headers) {
        return Err(Refusal::invalid("an evaluation is JSON; send `Content-Type: application/json`"));
    }
    Ok(if let Identity::Verifier(id) = &request.identity { ["verifier:", id].concat() } else { "user".into() })
}

fn decide_one(app: &App, asker: &str, item: &Item) -> Result<Response> {
    let complete = item.with_defaults(item)?;
    app.read(|tx| Ok(Json(decide(tx, asker, Ok(complete))).into_response()))
}

pub(super) fn evaluate(app: &App, request: &Admitted) -> Result<Response> {
    // Keeping track of the path to an error takes as long as parsing, so it is done only once there is an error.
    let item =
        serde_json::from_slice(&request.body).map(|Object(item)| item).or_else(|_| extract::json(&request.body))?;
    decide_one(app, &asker(request)?, &item)
}

pub(super) async fn evaluate_batch(app: &App, request: &Admitted) -> Result<Response> {
    let Batch { subject, action, resource, context, evaluations, options } = extract::json(&request.body)?;
    let (asker, defaults) = (asker(request)?, Item { subject, action, resource, context });
    let Some(items) = evaluations.filter(|items| !items.is_empty()) else {
        return decide_one(app, &asker, &defaults);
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
fn describe(headers: &HeaderMap) -> Json<Value> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let secure = text("x-forwarded-proto").split(',').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("https"));
    let base = format!("{}://{}", if secure { "https" } else { "http" }, text("host"));
    Json(json!({
        "policy_decision_point": base,
        "access_evaluation_endpoint": format!("{base}{EVALUATION}"),
        "access_evaluations_endpoint": format!("{base}{EVALUATIONS}"),
    }))
}

pub(super) fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    headers.get(REQUEST_ID).cloned()
}

/// The specification demands the caller's id on every answer, a refusal too.
pub(super) fn with_request_id(id: Option<HeaderValue>, mut response: Response) -> Response {
    if let Some(id) = id {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}
