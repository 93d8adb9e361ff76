//! The user's API under `/api/v1`, and its description, which is generated from the handlers.

mod agents;
mod audit;
mod backup;
mod common;
mod grants;
mod handoffs;
mod keys;
mod links;
mod projects;
mod queue;
mod review;
mod sessions;
mod t3;
mod threads;
mod verifiers;

use axum::{Router, routing::get};
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, ObjectBuilder, Ref, Required, ResponseBuilder, Type,
        path::{ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::router::OpenApiRouter;

use self::common::{Created, Paged, Stop, created};
use super::{App, problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "hallpass", description = "The user's API. Send the token in the data folder's admin.token as a bearer."),
    security(("admin" = [])),
    components(schemas(problem::Problem))
)]
struct Description;

pub(super) fn router() -> Router<App> {
    let routes = [
        projects::routes(),
        threads::routes(),
        queue::routes(),
        grants::routes(),
        handoffs::routes(),
        keys::routes(),
        agents::routes(),
        sessions::routes(),
        links::routes(),
        review::routes(),
        audit::routes(),
        backup::routes(),
        verifiers::routes(),
        t3::routes(),
    ];
    let routes = routes.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::merge);
    let (router, description) =
        OpenApiRouter::with_openapi(Description::openapi()).nest("/api/v1", routes).split_for_parts();
    let description = axum::body::Bytes::from(finish(description).to_json().unwrap_or_default());
    router.route("/api/v1/openapi.json", get(async || ([("content-type", "application/json")], description)))
}

/// Adds what is the same for every route: the credential, the ids in its path, and the form of a refusal.
fn finish(mut description: openapi::OpenApi) -> openapi::OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("admin", bearer);
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal = ResponseBuilder::new().description("A refusal").content(problem::CONTENT_TYPE, problem).build();
    let id = |name: &str| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path).required(Required::True);
        parameter.schema(Some(ObjectBuilder::new().schema_type(Type::String))).build().into()
    };
    for (template, path) in &mut description.paths.paths {
        let names = template.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        path.parameters = Some(names.map(id).collect());
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    description
}
