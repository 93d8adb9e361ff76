//! Grants and authors in words, with each linked environment under the name that the user gave its link, and each of
//! T3 Code's projects and threads, whose ids are UUIDs, under its name or title.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    client::Client,
    output::{self, Output, cell},
    resolve::{Named, is_active, is_outbound, short_id},
};
use crate::{
    kernel::{grants::GrantView, links::view::LinkView, mailbox::timeline::Provenance},
    model::{CreatedBy, EnvironmentId, GrantId, Operation, Project, ProjectId, text},
    review::{Access, Outcome, is_generated, is_uuid},
};

#[derive(Default)]
pub(super) struct Names {
    links: HashMap<EnvironmentId, String>,
    by_uuid: HashMap<String, String>,
}

/// An agent may have chosen a title, so each is quoted, and has the start of its id beside it.
fn readable(it: &impl Named) -> (String, String) {
    (it.id().into(), format!("{:?} ({})", text::clip(it.name(), 60), short_id(it.id())))
}

fn by_uuid(all: &[impl Named]) -> impl Iterator<Item = (String, String)> {
    all.iter().filter(|it| is_uuid(it.id())).map(readable)
}

async fn names_by_uuid(api: &Client) -> Result<HashMap<String, String>> {
    let mut names = HashMap::from_iter(by_uuid(&api.list::<Project>("/projects").await?));
    if !names.is_empty() {
        names.extend(by_uuid(&api.threads(None).await?));
    }
    Ok(names)
}

impl Names {
    /// JSON keeps the ids, so with `--json` nothing is fetched.
    pub async fn fetch(api: &Client, out: Output) -> Result<Self> {
        if out.json {
            return Ok(Self::default());
        }
        let links: Vec<LinkView> = api.list("/links").await?;
        // A name that has since gone to a link with another environment would mislead.
        let is_reused = |link: &LinkView| {
            let rival = |other: &LinkView| other.name == link.name && other.environment_id != link.environment_id;
            links.iter().any(|other| rival(other) && (is_active(other) || !is_active(link)))
        };
        let mut named = Vec::from_iter(links.iter().filter(|link| !is_reused(link)));
        named.sort_by_key(|link| (is_active(link), is_outbound(link)));
        let remote = links.iter().flat_map(|link| &link.projects).filter(|project| is_generated(project.id.as_str()));
        let mut by_uuid: HashMap<_, _> = remote.map(readable).collect();
        by_uuid.extend(names_by_uuid(api).await?);
        let links = named.into_iter().map(|link| (link.environment_id.clone(), link.name.clone())).collect();
        Ok(Self { links, by_uuid })
    }

    /// A project or a thread: its name if its id is a UUID, else that id.
    pub fn readable<'a>(&'a self, id: &'a str) -> &'a str {
        self.by_uuid.get(id).map_or(id, String::as_str)
    }

    /// From a command on, a line keeps its ids, so that the command can be pasted.
    fn name_uuids(&self, line: &str) -> String {
        let command = ["$ hallpass", "`hallpass"].iter().filter_map(|start| line.find(start)).min();
        let (line, command) = line.split_at(command.unwrap_or(line.len()));
        let ends_id = |it: char| !it.is_ascii_alphanumeric() && !['-', '_'].contains(&it);
        let words = line.split_inclusive(ends_id).map(|word| word.split_at(word.trim_end_matches(ends_id).len()));
        words.flat_map(|(id, rest)| [self.readable(id), rest]).chain([command]).collect()
    }

    /// The link's name, else the id.
    pub fn of<'a>(&'a self, environment: &'a EnvironmentId) -> &'a str {
        self.links.get(environment).map_or(environment.as_str(), String::as_str)
    }

    /// Puts names into text that the server wrote. Only ids of the generated form are replaced: another environment
    /// chooses its own id, and could pick an ordinary word.
    pub fn apply(&self, text: &str) -> String {
        let length = EnvironmentId::generate().as_str().len();
        let generated =
            self.links.iter().filter(|(id, _)| id.as_str().starts_with("env_") && id.as_str().len() == length);
        let text = generated.fold(String::from(text), |text, (id, name)| text.replace(id.as_str(), name));
        text.split_inclusive('\n').map(|line| self.name_uuids(line)).collect()
    }

    pub fn author(&self, author: &Provenance) -> String {
        let project = self.readable(author.sender_project_id.as_ref().map_or("-", ProjectId::as_str));
        let thread = author.sender_thread_id.as_ref().map(|id| self.readable(id.as_str()));
        match (author.created_by, thread, &author.sender_environment_id) {
            (CreatedBy::User, ..) => "you".into(),
            (CreatedBy::Server, None, _) => "hallpass".into(),
            (_, None, _) => "its agent".into(),
            (_, Some(thread), None) => format!("thread {thread} in {project}"),
            (_, Some(thread), Some(environment)) => format!("thread {thread} in {project} on {}", self.of(environment)),
        }
    }

    /// As the user would write it.
    pub fn holder(&self, grant: &GrantView) -> String {
        let any = || format!("any thread on {}", self.of(&grant.source_environment_id));
        grant.source_thread_id.as_ref().map_or_else(any, |id| self.readable(id.as_str()).into())
    }

    pub fn projects(&self, grant: &GrantView) -> Vec<String> {
        let is_remote = grant.source_thread_id.is_some() && grant.environment_id != grant.source_environment_id;
        let link = if is_remote { format!("{}/", self.of(&grant.environment_id)) } else { String::new() };
        grant
            .terms
            .target_project_ids
            .iter()
            .map(|project| format!("{link}{}", self.readable(project.as_str())))
            .collect()
    }
}

/// What calls under a grant get, to follow "may".
pub(super) fn access(Access { terms, project_names, .. }: &Access) -> String {
    if terms.operations.is_empty() || project_names.is_empty() {
        return "do nothing.".into();
    }
    let ceiling = format!(", up to the modes {} and {}", terms.max_runtime_mode, terms.max_interaction_mode);
    format!(
        "{} in {}{}, until {}.",
        cell(&terms.operations),
        cell(project_names),
        if terms.operations.contains(&Operation::Send) { ceiling.as_str() } else { "" },
        terms.expires_at.map_or("you revoke it".into(), output::local_time),
    )
}

/// What the holder loses by a change, and what it keeps by other means.
pub(super) fn what_is_left(outcome: &Outcome) -> Vec<String> {
    let grants = outcome.other_grants.iter().map(|it| format!("Under {}, it may still {}", it.id, access(&it.access)));
    let attached = outcome.attached.iter().map(|it| format!("It may still read {}, which you attached.", it.name));
    let losses = outcome.losses.iter().chain(&outcome.stranded).map(ToString::to_string);
    losses.chain(grants).chain(attached).collect()
}

pub(super) fn revoked(ids: &[GrantId]) -> String {
    match ids {
        [] => "There was no live grant to revoke.".into(),
        ids => format!("Revoked {}.", cell(&ids)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_named_except_in_a_command() {
        let id = "2b6fda91-0000-4000-8000-000000000000";
        let names = Names { by_uuid: [(id.into(), "Plan".into())].into(), ..Names::default() };
        let command = format!("  $ hallpass thread edit {id}");
        assert_eq!(
            names.apply(&format!("é hq/{id} reads {id}.\n{command}")),
            format!("é hq/Plan reads Plan.\n{command}")
        );
    }
}
