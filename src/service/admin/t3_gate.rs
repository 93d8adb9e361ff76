//! The access check for T3 Code's own tools. Ids that are plain strings are T3's.

use serde_json::{Map, Value};

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{Actor, Caller},
        context::projects,
        identity::credentials::ThreadCredential,
    },
    model::{
        Host, T3Tools, Thread,
        t3::{Effect, Named},
    },
    service::hosts::t3::rows::{WRAPPED, find_project, find_thread},
};

fn denied(message: &str) -> Result<()> {
    Err(Refusal::new(Code::CapabilityDenied, message))
}

/// Another project's thread or project gets the refusal that hallpass's own tools would give, and then a narrower one.
fn check_named(tx: ReadTx, actor: &Actor, own: &Thread, effect: Effect, named: &Named) -> Result<()> {
    match named {
        Named::Thread(id) => {
            let (_, thread) = find_thread(tx, id)?.ok_or_else(Refusal::no_such_thread)?;
            if thread.project == own.project {
                return Ok(());
            }
            let _may_read = actor.permit_read(tx, &tx.context.address(&thread.id))?;
            if effect != Effect::Reads {
                return denied("No grant allows that in another project. Ask that thread, with t3_thread_send.");
            }
        }
        Named::Project(id) => {
            let project = find_project(tx, id)?.ok_or_else(Refusal::no_such_project)?;
            if project.id == own.project {
                return Ok(());
            }
            let _may_list = actor.permit_list(tx, &project.id)?;
            return denied("No grant allows that in another project. Use t3_thread_list and t3_thread_read.");
        }
        Named::Agent(id) => {
            if !tx.db.get(&WRAPPED, &())?.unwrap_or_default().contains(id) {
                return denied("That agent does not run under hallpass. Name another, or leave it out.");
            }
        }
        Named::Environment => return denied("hallpass does not pass T3's tools to another machine."),
    }
    Ok(())
}

impl Service {
    /// The tools that the caller's project has chosen. Only a T3 thread that is not archived may call, within its rate.
    pub fn admit_t3_caller(&self, credential: &ThreadCredential) -> Result<Vec<T3Tools>> {
        let (thread, project) = self.read(|tx| {
            let thread = credential.active_thread(tx)?;
            let project = projects::find(tx, &thread.project)?;
            Ok((thread, project))
        })?;
        if !matches!(thread.host, Host::T3(_)) {
            denied("Only a thread of T3 Code has T3's tools.")?;
        }
        self.presence.note_call(credential.thread(), self.now())?;
        Ok(project.sandbox.t3_tools)
    }

    /// Checks a call that T3 is to answer.
    pub fn check_t3_call(&self, credential: &ThreadCredential, effect: Effect, named: &[Named]) -> Result<()> {
        self.read(|tx| {
            let own = credential.active_thread(tx)?;
            if effect == Effect::Starts && !own.may_start_threads() {
                return denied("A thread that an agent started may start no other.");
            }
            let actor = Actor::reading(tx, &Caller::Thread(credential.clone()), None)?;
            named.iter().try_for_each(|named| check_named(tx, &actor, &own, effect, named))
        })
    }

    /// Makes the arguments of T3's tool fit hallpass's own `tool`: T3's ids become hallpass's, where they differ.
    pub fn adapt_t3_arguments(
        &self,
        credential: &ThreadCredential,
        tool: &str,
        arguments: &mut Map<String, Value>,
    ) -> Result<()> {
        self.read(|tx| {
            let given = |name: &str| arguments.get(name).and_then(Value::as_str);
            if given("environmentId").is_some() {
                return Ok(());
            }
            let thread =
                given("threadId").map(|id| find_thread(tx, id)).transpose()?.flatten().map(|(row, _)| row.thread);
            let project = match given("projectId") {
                Some(id) => find_project(tx, id)?.map(|project| project.id),
                None => Some(credential.active_thread(tx)?.project).filter(|_| tool == "handoff_start"),
            };
            arguments.extend(thread.map(|id| ("threadId".into(), id.as_str().into())));
            arguments.extend(project.map(|id| ("projectId".into(), id.as_str().into())));
            Ok(())
        })
    }
}
