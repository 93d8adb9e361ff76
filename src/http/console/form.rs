//! The body of a dialog's form.

use axum::extract::{FromRequest, Request};
use jiff::SignedDuration;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    http::{
        App,
        extract::{self, Body},
    },
    kernel::Refusal,
    model::{EnvironmentId, ProjectId},
};

/// A JSON body whose `expiresAt` may also be a duration, such as `PT8H`. That counts from when the form is submitted,
/// by the server's clock, however long the dialog was open.
pub(super) struct Form<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Form<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Result<Self, Refusal> {
        let Body(mut fields) = Body::<Map<String, Value>>::from_request(request, app).await?;
        let lifetime = fields.get("expiresAt").and_then(|value| value.as_str()?.parse::<SignedDuration>().ok());
        if let Some(end) = lifetime.and_then(|lifetime| app.now().checked_add(lifetime).ok()) {
            fields.insert("expiresAt".into(), end.to_string().into());
        }
        extract::json(Value::Object(fields).to_string().as_bytes()).map(Self)
    }
}

/// The value of a choice among several environments' projects: `ENVIRONMENT/PROJECT`.
pub(super) fn project(value: &str) -> Result<(EnvironmentId, ProjectId), Refusal> {
    let parsed = value.split_once('/').and_then(|(there, id)| there.parse().ok().zip(id.parse().ok()));
    parsed.ok_or_else(|| Refusal::invalid("that is no project"))
}
