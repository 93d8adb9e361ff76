//! AuthZEN's entities, and what they mean here. As the specification demands, unknown fields are ignored.

use std::{fmt::Display, str::FromStr};

use serde::Deserialize;

use crate::{
    grant::{Denial, Refused},
    http::extract::Object,
    kernel::{
        Refusal, Result,
        admin::evaluation::{Described, Evaluation, Resource},
    },
    model::string_enum,
    review::Verb,
};

/// Values stay text at first: a request with a value that hallpass does not know is well formed, and is denied.
#[derive(Deserialize)]
pub(super) struct Entity {
    r#type: String,
    id: String,
    properties: Option<Object<EntityProperties>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntityProperties {
    project_id: Option<String>,
    runtime_mode: Option<String>,
    interaction_mode: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Action {
    name: String,
    properties: Option<Object<ActionProperties>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActionProperties {
    mode: Option<String>,
    reply_when_done: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Context {
    grant_id: Option<String>,
    token: Option<String>,
    tasks_used: Option<u64>,
}

/// One evaluation, or the defaults of a batch.
#[derive(Default, Deserialize)]
pub(super) struct Item {
    pub subject: Option<Object<Entity>>,
    pub action: Option<Object<Action>>,
    pub resource: Option<Object<Entity>>,
    pub context: Option<Object<Context>>,
}

/// An evaluation that has all that is required.
pub(super) struct Complete<'a> {
    subject: &'a Entity,
    action: &'a Action,
    resource: &'a Entity,
    context: Option<&'a Context>,
}

string_enum! {
    enum Kind {
        Thread = "thread",
        Project = "project",
    }
}

fn parse<T: FromStr<Err: Display>>(entity: &str, field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error| Refusal::invalid(format!("{entity}.{field}: {error}")))
}

fn property<T: FromStr<Err: Display>>(entity: &str, field: &str, text: Option<&str>) -> Result<Option<T>> {
    text.filter(|text| !text.is_empty()).map(|text| parse(entity, field, text)).transpose()
}

impl Item {
    /// Each of its four keys replaces the default whole; nothing within one is merged.
    pub fn with_defaults<'a>(&'a self, defaults: &'a Self) -> Result<Complete<'a>> {
        fn required<'a, T>(key: &str, own: &'a Option<Object<T>>, default: &'a Option<Object<T>>) -> Result<&'a T> {
            let missing = || Refusal::invalid(format!("{key} is missing; give subject, action and resource"));
            own.as_deref().or(default.as_deref()).ok_or_else(missing)
        }
        Ok(Complete {
            subject: required("subject", &self.subject, &defaults.subject)?,
            action: required("action", &self.action, &defaults.action)?,
            resource: required("resource", &self.resource, &defaults.resource)?,
            context: self.context.as_deref().or(defaults.context.as_deref()),
        })
    }
}

impl Entity {
    fn parse(&self, role: &str) -> Result<Resource> {
        if parse::<Kind>(role, "type", &self.r#type)? == Kind::Project {
            return parse(role, "id", &self.id).map(Resource::Project);
        }
        let none = EntityProperties::default();
        let facts = self.properties.as_deref().unwrap_or(&none);
        Ok(Resource::Thread(Described {
            id: parse(role, "id", &self.id)?,
            project: property(role, "properties.projectId", facts.project_id.as_deref())?,
            runtime: property(role, "properties.runtimeMode", facts.runtime_mode.as_deref())?,
            interaction: property(role, "properties.interactionMode", facts.interaction_mode.as_deref())?,
        }))
    }
}

impl Complete<'_> {
    pub fn parse(&self) -> Result<Evaluation> {
        let Resource::Thread(subject) = self.subject.parse("subject")? else {
            return Err(Refusal::invalid("subject.type: only a \"thread\" makes calls"));
        };
        let (verb, properties) = (parse::<Verb>("action", "name", &self.action.name)?, self.action.properties.as_ref());
        let mode = properties.and_then(|it| it.mode.as_deref()).filter(|_| verb.takes_mode());
        let wants_result = properties.is_some_and(|it| it.reply_when_done == Some(true));
        let action = verb.action(property("action", "properties.mode", mode)?, wants_result);
        // An empty token is a bad one. Taken as absent, it would bring in every grant that the subject holds.
        let token = self.context.and_then(|it| it.token.as_deref()).map(str::parse).transpose();
        Ok(Evaluation {
            subject,
            action,
            reply: verb.answers_a_message(),
            resource: self.resource.parse("resource")?,
            grant: self.context.and_then(|it| it.grant_id.clone()).filter(|id| !id.is_empty()),
            tasks_used: self.context.and_then(|it| it.tasks_used),
            token: token.map_err(|invalid| Refused::from(Denial::Invalid(invalid)))?,
        })
    }
}
