//! Granting, narrowing and editing, each with what it would mean.

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    describe,
    fields::{self, Choice},
};
use crate::{
    http::{
        App,
        console::{
            names, nav, review,
            ui::{self, Fragment},
        },
        extract::{Body, Path},
    },
    model::{EnvironmentId, GrantId, InteractionMode, Operation, RuntimeMode, Thread, ThreadId, Timestamp},
    service::{
        ReadTx, Refusal, Result,
        grant_terms::{GrantChange, Terms},
        grant_view::{self, GrantState, GrantView},
        grants::{self, NewGrant},
        links::{self, outbound},
        projects, threads,
    },
};

const DEFAULT_HOURS: i64 = 24;
const MAX_NAMED: usize = 8;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/threads/{id}/grant", get(grant).post(mint))
        .route("/threads/{id}/grant/preview", post(preview))
        .route("/grants/{id}/narrow", get(narrow))
        .route("/grants/{id}/edit", get(edit))
        .route("/grants/{id}/preview", post(preview_change))
}

/// The grant dialog's fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GrantForm {
    /// Each is `ENVIRONMENT/PROJECT`.
    #[serde(default)]
    target_project_ids: Vec<String>,
    operations: Vec<Operation>,
    max_runtime_mode: Option<RuntimeMode>,
    max_interaction_mode: Option<InteractionMode>,
    expires_at: Option<Timestamp>,
}

impl GrantForm {
    fn for_thread(self, source_thread_id: ThreadId) -> Result<NewGrant> {
        let place =
            |text: &String| text.split_once('/').and_then(|(there, id)| there.parse().ok().zip(id.parse().ok()));
        let places = self.target_project_ids.iter().map(place).collect::<Option<(Vec<EnvironmentId>, Vec<_>)>>();
        let (mut environments, target_project_ids) = places.ok_or_else(|| Refusal::invalid("that is no project"))?;
        environments.dedup();
        match environments.len() {
            0 => Err(Refusal::invalid("Choose at least one project.")),
            1 => Ok(NewGrant {
                source_thread_id,
                target_project_ids,
                environment_id: environments.pop(),
                // The default, which for a link's projects is all that the link allows.
                operations: Some(self.operations).filter(|chosen| !fields::is_every_operation(chosen)),
                max_runtime_mode: self.max_runtime_mode,
                max_interaction_mode: self.max_interaction_mode,
                expires_at: self.expires_at,
            }),
            _ => Err(Refusal::invalid(
                "One grant reaches one machine. Choose the projects of one, and then grant again.",
            )),
        }
    }
}

fn preview_slot() -> Markup {
    html! { div.stack data-result aria-live="polite" {} }
}

async fn grant(State(app): State<App>, Path(id): Path<ThreadId>) -> Result<Fragment> {
    app.read(|tx| {
        let thread = threads::find(tx, &id)?;
        let mut places = vec![(app.environment.clone(), fields::grantable(tx, Some(&thread.project))?)];
        for link in links::all_outbound(tx)? {
            if link.state(tx)? == GrantState::Active {
                places.push((link.peer.environment, link.projects.into_iter().map(|it| it.id).collect()));
            }
        }
        let mut choices = Vec::new();
        for (environment, ids) in &places {
            for id in ids {
                let mut choice = Choice::new(tx, environment, id, false)?;
                choice.value = format!("{environment}/{id}");
                choices.push(choice);
            }
        }
        let widest = fields::broadest(tx);
        let limited = (!thread.modes.within(widest.ceiling())).then(|| thread.modes.meet(widest.ceiling()));
        let body = html! {
            (fields::projects(&choices))
            (fields::expiry(tx, Some(fields::end_after(tx, DEFAULT_HOURS)), None))
            details.fold { summary { "Operations and ceilings" } div.stack { (fields::permissions(&widest, limited, &widest)) } }
            (preview_slot())
        };
        let path = format!("/threads/{id}/grant");
        Ok(ui::fragment(html! {
            form data-api={ "POST /console" (path) } data-preview={ (path) "/preview" } data-done="Granted" {
                (ui::dialog(&format!("Let {} reach…", thread.title), body, ui::confirm("Grant")))
            }
        }))
    })
}

async fn mint(State(app): State<App>, Path(id): Path<ThreadId>, Body(form): Body<GrantForm>) -> Result<Json<Value>> {
    Ok(Json(json!({ "id": app.create_grant(form.for_thread(id)?).await?.id })))
}

/// The threads that the grant covers but that take no message from its holder.
fn above_ceiling(tx: ReadTx, holder: Option<&Thread>, environment: &EnvironmentId, terms: &Terms) -> Result<Markup> {
    if !terms.operations.contains(&Operation::Send) {
        return Ok(html! {});
    }
    if *environment != tx.service.environment {
        let there = links::name_of(tx, environment)?;
        return Ok(html! { p.muted.small { "Only " (there) " knows which of its threads are above the ceiling." } });
    }
    let ceiling = holder.map_or(terms.ceiling(), |holder| holder.modes.meet(terms.ceiling()));
    let mut above = Vec::new();
    for id in &terms.target_project_ids {
        for thread in nav::threads_of(tx, &projects::find(tx, id)?) {
            above.extend(Some(thread?).filter(|thread| !thread.archived && !thread.modes.within(ceiling)));
        }
    }
    let named =
        |it: &Thread| html! { b { (ui::name(&it.title)) } " (" (it.modes.runtime) ", " (it.modes.interaction) ")" };
    let rest = (above.len() > MAX_NAMED).then(|| html! { (above.len() - MAX_NAMED) " more" });
    Ok(html! {
        @if ceiling != terms.ceiling() {
            p.muted.small { "Its own modes are narrower than that ceiling, and it cannot message a thread above its own." }
        }
        @if above.is_empty() { p.muted.small { "No thread there is above its ceiling." } } @else {
            p.note.warn {
                "Above its ceiling, so it cannot message them: "
                (ui::list(above.iter().take(MAX_NAMED).map(named).chain(rest))) "."
            }
        }
    })
}

async fn preview(State(app): State<App>, Path(id): Path<ThreadId>, Body(form): Body<GrantForm>) -> Result<Fragment> {
    if form.target_project_ids.is_empty() {
        return Ok(ui::fragment(
            html! { p.sentence.ended { "Choose the projects that this thread may hand work to." } },
        ));
    }
    let preview = app.preview_grant(form.for_thread(id.clone())?).await?;
    let (terms, environment) =
        (&preview.grant.terms, preview.grant.environment_id.as_ref().unwrap_or(&app.environment));
    app.read(|tx| {
        let thread = threads::find(tx, &id)?;
        let holder = html! { b { (ui::name(&thread.title)) } " in " (names::project(tx, None, &thread.project)?) };
        Ok(ui::fragment(html! {
            p.sentence { (describe::sentence(tx, holder, "will be able to", environment, terms)?) }
            (above_ceiling(tx, Some(&thread), environment, terms)?)
            (review::preview(&preview))
        }))
    })
}

fn find(tx: ReadTx, id: &GrantId) -> Result<(GrantView, Option<Thread>)> {
    let grant = grant_view::describe(tx, grants::find(tx, id)?)?;
    let thread = grant.source_thread_id.as_ref().map(|id| threads::find(tx, id)).transpose()?;
    Ok((grant, thread))
}

/// The fields of a grant's terms, with a choice of all that `widest` has.
fn term_fields(tx: ReadTx, grant: &GrantView, widest: &Terms) -> Result<Markup> {
    let now = &grant.terms;
    let choice = |id| Choice::new(tx, &grant.environment_id, id, now.target_project_ids.contains(id));
    Ok(html! {
        (fields::projects(&widest.target_project_ids.iter().map(choice).collect::<Result<Vec<_>>>()?))
        (fields::expiry(tx, now.expires_at, widest.expires_at))
        (fields::permissions(now, Some(now.ceiling()), widest))
        (preview_slot())
    })
}

async fn narrow(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    app.read(|tx| {
        let (grant, _) = find(tx, &id)?;
        let body = html! {
            p.muted { "This adds a block to the token, which can only take away. It holds at once." }
            (term_fields(tx, &grant, &grant.terms)?)
        };
        Ok(ui::fragment(html! {
            form data-api={ "POST /api/v1/grants/" (id) "/attenuate" } data-preview={ "/grants/" (id) "/preview" }
                data-done="Narrowed" data-failed="NOT narrowed." { (ui::dialog("Narrow the grant", body, ui::confirm("Narrow"))) }
        }))
    })
}

async fn edit(State(app): State<App>, Path(id): Path<GrantId>) -> Result<Fragment> {
    app.read(|tx| {
        let (grant, thread) = find(tx, &id)?;
        let widest = match thread {
            Some(thread) if grant.environment_id != app.environment => outbound::offer(tx, thread.id, &grant.environment_id)?.1,
            _ => {
                let projects = fields::grantable(tx, thread.as_ref().map(|thread| &thread.project))?;
                Terms { target_project_ids: projects.into_iter().collect(), ..fields::broadest(tx) }
            }
        };
        let body = html! {
            p.muted { "This makes a new token, which may be wider or last longer. The old one stops working." }
            (term_fields(tx, &grant, &widest)?)
        };
        Ok(ui::fragment(html! {
            form data-api={ "PATCH /api/v1/grants/" (id) } data-preview={ "/grants/" (id) "/preview" }
                data-done="Saved" data-failed="NOT changed." { (ui::dialog("Edit the grant", body, ui::confirm("Save"))) }
        }))
    })
}

async fn preview_change(
    State(app): State<App>,
    Path(id): Path<GrantId>,
    Body(change): Body<GrantChange>,
) -> Result<Fragment> {
    app.read(|tx| {
        let (grant, thread) = find(tx, &id)?;
        let terms = grant.terms.changed(&change, tx.now)?;
        Ok(ui::fragment(html! {
            p.sentence { (describe::sentence(tx, describe::holder(tx, &grant)?, "will be able to", &grant.environment_id, &terms)?) }
            (above_ceiling(tx, thread.as_ref(), &grant.environment_id, &terms)?)
        }))
    })
}
