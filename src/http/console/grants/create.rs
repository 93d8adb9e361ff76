//! The dialog that grants a thread access.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use maud::html;
use serde::Deserialize;

use super::{
    fields::{self, Choice, Expiry},
    preview,
};
use crate::{
    http::{
        App,
        conditional::Idempotent,
        console::{
            form::{self, Form},
            ui::{self, Fragment},
        },
        extract::Path,
    },
    kernel::{
        ReadTx, Refusal, Result, User,
        context::threads,
        grants::{GrantState, NewGrant, Terms, linked},
    },
    model::{EnvironmentId, InteractionMode, Modes, Operation, RuntimeMode, Thread, ThreadId, Timestamp},
    service::requests::grant_requests::DEFAULT_HOURS,
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}/grant", get(dialog).post(mint))
        .route("/threads/{id}/grant/preview", post(preview))
}

/// The grant dialog's fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct GrantForm {
    /// Each is `ENVIRONMENT/PROJECT`.
    #[serde(default)]
    target_project_ids: Vec<String>,
    pub operations: Vec<Operation>,
    max_runtime_mode: Option<RuntimeMode>,
    max_interaction_mode: Option<InteractionMode>,
    expires_at: Option<Timestamp>,
    max_tasks: Option<u64>,
}

impl GrantForm {
    pub fn for_thread(self, source_thread_id: ThreadId) -> Result<NewGrant> {
        let places = self.target_project_ids.iter().map(|value| form::project(value));
        let (mut environments, target_project_ids) = places.collect::<Result<(Vec<EnvironmentId>, Vec<_>)>>()?;
        environments.dedup();
        match environments.len() {
            0 => Err(Refusal::invalid("Choose at least one project.")),
            1 => Ok(NewGrant {
                source_thread_id,
                target_project_ids,
                environment_id: environments.pop(),
                // The default, which for a link's projects is all that the link allows.
                operations: Some(self.operations).filter(|chosen| !fields::are_the_defaults(chosen)),
                max_runtime_mode: self.max_runtime_mode,
                max_interaction_mode: self.max_interaction_mode,
                expires_at: self.expires_at,
                max_tasks: self.max_tasks,
            }),
            _ => Err(Refusal::invalid(
                "One grant reaches one machine. Choose the projects of one, and then grant again.",
            )),
        }
    }
}

/// The ceiling to preselect, if the limits do not allow the thread's own modes.
pub(super) fn limited_ceiling(tx: ReadTx, thread: &Thread, widest: &Terms) -> Option<Modes> {
    let own = thread.modes.as_caller(&tx.context.config.limits);
    (!own.within(widest.ceiling())).then(|| own.meet(widest.ceiling()))
}

async fn dialog(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Fragment> {
    app.read(|tx| {
        let thread = threads::find(tx, &id)?;
        let mut places = vec![(app.environment.clone(), fields::grantable(tx, Some(&thread.project))?)];
        for link in linked::all_outbound(tx)? {
            if link.state(tx)? == GrantState::Active {
                places.push((link.peer.environment, link.projects.into_iter().map(|it| it.id).collect()));
            }
        }
        let mut choices = Vec::new();
        for (environment, ids) in &places {
            for id in ids {
                choices.push(Choice::with_environment(tx, environment, id, false)?);
            }
        }
        let widest = fields::broadest(tx);
        let limited = limited_ceiling(tx, &thread, &widest);
        let body = html! {
            (fields::projects(&choices))
            (fields::expiry(tx, Expiry::AfterHours(DEFAULT_HOURS), None))
            details.fold { summary { "Operations, ceilings and budget" } div.stack { (fields::permissions(&Terms::defaults(thread.modes.as_caller(&tx.context.config.limits)), limited, &widest)) } }
            (preview::slot())
        };
        let path = format!("/threads/{id}/grant");
        Ok(ui::fragment(html! {
            form data-api={ "POST /console" (path) } data-preview={ (path) "/preview" } data-done="Granted" data-failed="NOT granted." {
                (ui::dialog(&format!("Let {} reach…", thread.title), body, ui::confirm("Grant")))
            }
        }))
    })
}

async fn mint(
    app: User,
    Path(id): Path<ThreadId>,
    Idempotent(Form(form), retry): Idempotent<Form<GrantForm>>,
) -> Result<StatusCode> {
    app.create_grant_once(form.for_thread(id)?, retry).await.map(|_| StatusCode::NO_CONTENT)
}

async fn preview(State(app): State<App>, Path(id): Path<ThreadId>, Form(form): Form<GrantForm>) -> Result<Fragment> {
    if form.target_project_ids.is_empty() {
        return Ok(ui::fragment(
            html! { p.sentence.ended { "Choose the projects that this thread may hand work to." } },
        ));
    }
    preview::of_new(&app, form.for_thread(id)?).await
}
