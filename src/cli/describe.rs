//! Grants and authors in words, with each linked environment under the name that the user gave its link.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    client::Client,
    output::{self, Output, joined},
    responses::{Author, Grant, Link, RevokedGrants, Typed},
};
use crate::model::{EnvironmentId, ProjectId};

#[derive(Default)]
pub(super) struct LinkNames(HashMap<EnvironmentId, String>);

impl LinkNames {
    /// JSON keeps the ids, so with `--json` nothing is fetched.
    pub async fn fetch(api: &Client, out: Output) -> Result<Self> {
        let links: Vec<Link> = if out.json { Vec::new() } else { api.items_as("/links", &[]).await? };
        // A name that has since gone to a link with another environment would mislead.
        let is_reused = |link: &Link| {
            let rival = |other: &Link| other.name == link.name && other.environment_id != link.environment_id;
            links.iter().any(|other| rival(other) && (other.is_active() || !link.is_active()))
        };
        let mut named = Vec::from_iter(links.iter().filter(|link| !is_reused(link)));
        named.sort_by_key(|link| (link.is_active(), link.is_outbound()));
        Ok(Self(named.into_iter().map(|link| (link.environment_id.clone(), link.name.clone())).collect()))
    }

    /// The link's name, else the id.
    pub fn of<'a>(&'a self, environment: &'a EnvironmentId) -> &'a str {
        self.0.get(environment).map_or(environment.as_str(), String::as_str)
    }

    /// Puts names into text that the server wrote. Only ids of the generated form are replaced: another environment
    /// chooses its own id, and could pick an ordinary word.
    pub fn apply(&self, text: &str) -> String {
        let length = EnvironmentId::generate().as_str().len();
        let generated = self.0.iter().filter(|(id, _)| id.as_str().starts_with("env_") && id.as_str().len() == length);
        generated.fold(text.into(), |text, (id, name)| text.replace(id.as_str(), name))
    }

    pub fn author(&self, author: &Author) -> String {
        let project = author.sender_project_id.as_ref().map_or("-", ProjectId::as_str);
        match (author.created_by.as_str(), &author.sender_thread_id, &author.sender_environment_id) {
            ("user", ..) => "you".into(),
            ("server", None, _) => "hallpass".into(),
            (_, None, _) => "its agent".into(),
            (_, Some(thread), None) => format!("thread {thread} in {project}"),
            (_, Some(thread), Some(environment)) => format!("thread {thread} in {project} on {}", self.of(environment)),
        }
    }

    fn holder(&self, grant: &Grant) -> String {
        let any = || format!("any thread on {}", self.of(&grant.source_environment_id));
        grant.source_thread_id.as_ref().map_or_else(any, ToString::to_string)
    }

    fn projects(&self, grant: &Grant) -> Vec<String> {
        let is_remote = grant.source_thread_id.is_some() && grant.environment_id != grant.source_environment_id;
        let link = if is_remote { format!("{}/", self.of(&grant.environment_id)) } else { String::new() };
        grant.target_project_ids.iter().map(|project| format!("{link}{project}")).collect()
    }

    /// A grant for a table, with its holder and its projects as the user would write them.
    pub fn grant_row(&self, grant: Typed<Grant>) -> Value {
        let (holder, projects, mut row) = (self.holder(&grant), self.projects(&grant), grant.json);
        (row["sourceThreadId"], row["targetProjectIds"]) = (json!(holder), json!(projects));
        row
    }

    /// What a grant lets its holder do.
    pub fn grant_sentence(&self, grant: &Grant) -> String {
        format!(
            "{} may {} in {}, up to the modes {} and {}, until {}.",
            self.holder(grant),
            joined(&grant.operations),
            joined(&self.projects(grant)),
            grant.max_runtime_mode,
            grant.max_interaction_mode,
            grant.expires_at.map_or("you revoke it".into(), output::local_time),
        )
    }
}

pub(super) fn revoked(answer: &RevokedGrants) -> String {
    match &answer.revoked_grant_ids[..] {
        [] => "There was no live grant to revoke.".into(),
        ids => format!("Revoked {}.", joined(ids)),
    }
}
