//! The parts of the OpenAPI description that no handler declares.

use utoipa::{
    OpenApi,
    openapi::{
        self, Content, ObjectBuilder, Ref, Required, ResponseBuilder, Type,
        path::{ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::http::problem;

#[derive(OpenApi)]
#[openapi(
    info(title = "hallpass", description = "The user's API. Send the token in the data folder's admin.token as a bearer."),
    security(("admin" = [])),
    components(schemas(problem::Problem))
)]
pub(super) struct Description;

/// Adds what is the same for every route: the credential, the ids in its path, and the form of a refusal.
pub(super) fn finish(mut description: openapi::OpenApi) -> openapi::OpenApi {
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
