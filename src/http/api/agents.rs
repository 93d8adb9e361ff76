//! `/approvals`, `/allowed-commands` and `/agents`, and joining a thread.

use axum::{Json, extract::State, http::StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Created, Paged, created};
use crate::{
    http::{
        App,
        extract::{Body, Path, Query},
    },
    kernel::{Refusal, Result, User, context::page::Page},
    model::{InteractionMode, RuntimeMode, ThreadId},
    service::{
        admin::queue::QueueEffect,
        hosts::{
            agent_trust::{AgentView, Confinement},
            joined::DeclaredModes,
        },
        requests::{
            allowed_commands::{AllowedCommand, Also},
            approvals::{Answer, Approval},
        },
    },
};

pub(super) fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_approvals))
        .routes(routes!(allow))
        .routes(routes!(refuse))
        .routes(routes!(list_allowed_commands))
        .routes(routes!(forget_command))
        .routes(routes!(list_agents))
        .routes(routes!(join_thread))
        .routes(routes!(new_conversation))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Allowance {
    /// Also allow this exact command in this project from now on.
    pub always: Option<bool>,
    /// Or each simple command in this project that begins with these words of it.
    pub prefix: Option<String>,
    /// Or every command for the rest of this run.
    pub rest_of_run: Option<bool>,
    /// The id, name or number of one of the approval's `choices`. It is required if there are any.
    pub choice: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Refusing {
    /// The agent is given this as your words.
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Joining {
    /// How the caller is about to start the agent. The thread shows this until the token is replaced.
    pub confinement: Confinement,
    /// The agent's own modes. One that is left out stays as it was.
    pub runtime_mode: Option<RuntimeMode>,
    pub interaction_mode: Option<InteractionMode>,
    /// The agent may be broader. Until it reports its modes, the thread takes messages as a `full-access` one.
    pub modes_unknown: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Joined {
    /// Shown this once: only its digest is stored.
    pub token: String,
}

/// List what agents wait to be allowed to do, oldest first
#[utoipa::path(get, path = "/approvals", params(Paged), responses((status = OK, body = Page<Approval>)))]
async fn list_approvals(State(app): State<App>, Query(paged): Query<Paged>) -> Result<Json<Page<Approval>>> {
    app.approvals(&paged.into()).map(Json)
}

/// Let the agent go ahead
#[utoipa::path(post, path = "/approvals/{id}/allow", request_body = Option<Allowance>, responses((status = OK, body = Approval)))]
async fn allow(app: User, Path(id): Path<String>, Body(body): Body<Allowance>) -> Result<Json<Approval>> {
    let also = match (body.always == Some(true), body.prefix, body.rest_of_run == Some(true)) {
        (false, None, false) => None,
        (true, None, false) => Some(Also::Exact),
        (false, Some(prefix), false) => Some(Also::Prefix(prefix)),
        (false, None, true) => Some(Also::Run),
        _ => return Err(Refusal::invalid("give only one of always, prefix and restOfRun")),
    };
    app.answer_approval(id, Answer::Allow { also, choice: body.choice }).await.map(Json)
}

/// Tell the agent no
#[utoipa::path(post, path = "/approvals/{id}/refuse", request_body = Option<Refusing>, responses((status = OK, body = Approval)))]
async fn refuse(app: User, Path(id): Path<String>, Body(body): Body<Refusing>) -> Result<Json<Approval>> {
    app.answer_approval(id, Answer::Refuse { reason: body.reason }).await.map(Json)
}

/// List the commands that run without asking, by project
#[utoipa::path(get, path = "/allowed-commands", params(Paged), responses((status = OK, body = Page<AllowedCommand>)))]
async fn list_allowed_commands(
    State(app): State<App>,
    Query(paged): Query<Paged>,
) -> Result<Json<Page<AllowedCommand>>> {
    app.allowed_commands(&paged.into()).map(Json)
}

/// Have a command ask again
#[utoipa::path(delete, path = "/allowed-commands/{id}", responses((status = NO_CONTENT)))]
async fn forget_command(app: User, Path(id): Path<String>) -> Result<StatusCode> {
    app.forget_command(id).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the agents that a managed thread can name
#[utoipa::path(get, path = "/agents", responses((status = OK, body = Page<AgentView>)))]
async fn list_agents(State(app): State<App>) -> Json<Page<AgentView>> {
    Json(app.agents().into())
}

/// Make an external thread's token, in place of the last one, for an agent that is about to be started
#[utoipa::path(post, path = "/threads/{id}/join", request_body = Joining, responses((status = CREATED, body = Joined)))]
async fn join_thread(app: User, Path(id): Path<ThreadId>, Body(body): Body<Joining>) -> Result<Created<Joined>> {
    let Joining { confinement, runtime_mode, interaction_mode, modes_unknown } = body;
    let modes = DeclaredModes { runtime_mode, interaction_mode, modes_unknown: modes_unknown == Some(true) };
    Ok(created(Joined { token: app.join_thread(id, confinement, modes).await?.expose_secret().into() }))
}

/// Have a managed thread's agent begin a new conversation. The thread keeps its timeline, queue and grants
#[utoipa::path(post, path = "/threads/{id}/new-conversation", responses((status = OK, body = QueueEffect)))]
async fn new_conversation(app: User, Path(id): Path<ThreadId>) -> Result<Json<QueueEffect>> {
    app.start_new_conversation(id).await.map(Json)
}
