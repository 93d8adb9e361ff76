//! Commands that the user has allowed for good in a project.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::{
            digest,
            page::{Page, Paging},
        },
        store::{Change, Table},
    },
    model::{ProjectId, Timestamp, random_suffix},
};

/// By project and the command's digest.
static ALLOWED: Table<(ProjectId, String), AllowedCommand> = Table::outside_kernel("allowed_commands");

const MAX_ALLOWED_EACH: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AllowedCommand {
    pub id: String,
    pub project_id: ProjectId,
    pub command: String,
    pub created_at: Timestamp,
}

pub(crate) fn forget_project(tx: &mut WriteTx, project: &ProjectId) -> Result<()> {
    for allowed in tx.db.scan(&ALLOWED, project).into_vec()? {
        record_command(
            tx,
            Fact::CommandForgotten { allowed_command_id: &allowed.id, project_id: &allowed.project_id },
            &allowed,
        )?;
    }
    Ok(tx.db.purge(&ALLOWED, project, MAX_ALLOWED_EACH).map(drop)?)
}

pub(super) fn add(tx: &mut WriteTx, project: &ProjectId, command: Option<String>) -> Result<()> {
    let command = command.ok_or_else(|| {
        Refusal::invalid("only a command that runs in the project's folder can always be allowed; allow this one once")
    })?;
    let key = (project.clone(), digest(&command));
    if tx.db.has(&ALLOWED, &key)? {
        return Ok(());
    }
    if tx.db.scan(&ALLOWED, project).count() >= MAX_ALLOWED_EACH {
        return Err(Refusal::conflict(format!(
            "a project has at most {MAX_ALLOWED_EACH} allowed commands; forget one first"
        )));
    }
    let allowed = AllowedCommand {
        id: format!("cmd_{}", random_suffix()),
        project_id: project.clone(),
        command,
        created_at: tx.now(),
    };
    tx.db.put(&ALLOWED, &key, &allowed)?;
    record_command(
        tx,
        Fact::CommandAllowed { allowed_command_id: &allowed.id, project_id: &allowed.project_id },
        &allowed,
    )
}

fn record_command(tx: &mut WriteTx, fact: Fact, allowed: &AllowedCommand) -> Result<()> {
    tx.db.announce(Change::Projects);
    Event::new(&By::User, fact).record_about(tx, &allowed.command)
}

/// By project.
pub(crate) fn all(tx: ReadTx<'_>) -> impl Iterator<Item = Result<AllowedCommand>> {
    tx.db.all(&ALLOWED).map(|row| Ok(row?))
}

pub(crate) fn in_project(tx: ReadTx, project: &ProjectId) -> Result<Vec<String>> {
    tx.db.scan(&ALLOWED, project).map(|row| Ok(row?.command)).collect()
}

pub(super) fn find(tx: ReadTx, project: &ProjectId, command: &str) -> Result<Option<AllowedCommand>> {
    Ok(tx.db.get(&ALLOWED, &(project.clone(), digest(command)))?)
}

impl Service {
    /// By project.
    pub fn allowed_commands(&self, paging: &Paging) -> Result<Page<AllowedCommand>> {
        let after = paging.after::<String>()?.and_then(|cursor| {
            let (project, digest) = cursor.split_once('/')?;
            Some((project.parse().ok()?, digest.to_owned()))
        });
        self.read(|tx| {
            let rows =
                tx.db.range(&ALLOWED, after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            paging.collect(rows, |allowed| format!("{}/{}", allowed.project_id, digest(&allowed.command)), Ok)
        })
    }
}

impl User {
    /// Has the command ask again.
    pub async fn forget_command(&self, id: String) -> Result<()> {
        self.write(move |tx| {
            let found = tx.db.all(&ALLOWED).find(|row| !row.as_ref().is_ok_and(|allowed| allowed.id != id.trim()));
            let missing =
                || Refusal::new(Code::NotFound, "no allowed command has that id; see `hallpass approval commands`");
            let allowed = found.transpose()?.ok_or_else(missing)?;
            tx.db.remove(&ALLOWED, &(allowed.project_id.clone(), digest(&allowed.command)))?;
            record_command(
                tx,
                Fact::CommandForgotten { allowed_command_id: &allowed.id, project_id: &allowed.project_id },
                &allowed,
            )
        })
        .await
    }
}
