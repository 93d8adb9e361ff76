//! The demo in the console. The visitor grants, approves and revokes, in any order. The tour says what to try next, and
//! repeats the planner's task whenever its access has changed.

use anyhow::Result;
use secrecy::ExposeSecret;

use super::{text::REQUEST, world::World};
use crate::{
    cli::{console, output::print},
    kernel::{self, Code, ReadTx, grants, identity::sessions, mailbox::timeline, store::Change},
    model::{MessageKind, ThreadId},
    service::requests::approvals,
};

const GRANT: &str = "1 of 3: Planner cannot see the api project. Open its ⋯ menu, choose Grant access, and pick api.";
const WATCH: &str = "Granted. Planner tries again, and hands the task to Backend.";
const APPROVE: &str = "2 of 3: Backend has the task, and its edit waits for you. Allow it.";
const REVOKE: &str = "3 of 3: Backend's answer came back to Planner. Now press Revoke in its header.";
const NO_ANSWER: &str =
    "3 of 3: No answer came back to Planner, and its page says why. Now press Revoke in its header.";
const DONE: &str = "Revoked, so Planner's next call was refused. That is the tour: look around, or press Ctrl-C in \
                    the terminal. The agents here are scripted, and all else is real.";

fn is_granted(tx: ReadTx, planner: &ThreadId) -> kernel::Result<bool> {
    for record in grants::live_grants(tx, planner)? {
        if grants::describe(tx, record)?.terms.target_project_ids.iter().any(|id| id.as_str() == "api") {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the last message that the planner got is the result of a hand-off.
fn answered(tx: ReadTx, planner: &ThreadId) -> kernel::Result<bool> {
    for item in timeline::after(tx, planner, None).rev() {
        if let Some(message) = item?.message {
            return Ok(message.kind() == MessageKind::Result);
        }
    }
    Ok(false)
}

/// What to do next, and where, while the grant lives.
fn next_step(tx: ReadTx, planner: &ThreadId) -> kernel::Result<(&'static str, ThreadId)> {
    if let Some(approval) = approvals::pending(tx)?.into_iter().next() {
        return Ok((APPROVE, approval.thread_id));
    }
    let busy = tx.db.threads().into_vec()?.iter().any(|thread| thread.active_run.is_some() || thread.ready > 0);
    let hint = match (busy, answered(tx, planner)?) {
        (true, _) => WATCH,
        (false, true) => REVOKE,
        (false, false) => NO_ANSWER,
    };
    Ok((hint, planner.clone()))
}

pub(super) async fn guide(world: &World, launch: bool) -> Result<()> {
    let (service, planner): (_, ThreadId) = (&world.server.service, "planner".parse()?);
    let code = service.new_sign_in_link().await?.code;
    let link = sessions::url(&world.server.url, "/threads/planner", code.expose_secret());
    print("Three projects in a scratch folder, each with a scripted agent. No model is called.")?;
    print(&console::invitation(&link))?;
    let folder = service.folder.path().to_string_lossy();
    print(&format!("For another link: hallpass open --data-dir {}", shell_words::quote(&folder)))?;
    print("Ctrl-C ends the demo and removes the folder. With no browser, try `hallpass demo --play`.")?;
    if launch {
        console::launch(&service.folder, &link)?;
    }

    let (mut changes, mut had_access, mut ever_granted) = (service.store.changes(), None, false);
    loop {
        let granted = service.read(|tx| is_granted(tx, &planner))?;
        ever_granted |= granted;
        if had_access.replace(granted) != Some(granted) {
            match service.say(planner.clone(), super::user::message(REQUEST)).await {
                // The visitor may archive or delete it.
                Err(refusal) if !matches!(refusal.code, Code::ThreadNotFound | Code::ThreadNotSendable) => {
                    return Err(refusal.into());
                }
                _ => {}
            }
        }
        let hint = Some(match (granted, ever_granted) {
            (true, _) => service.read(|tx| next_step(tx, &planner))?,
            (false, true) => (DONE, planner.clone()),
            (false, false) => (GRANT, planner.clone()),
        });
        if std::mem::replace(&mut *service.hint.write(), hint.clone()) != hint {
            service.store.publish(Change::Projects);
        }
        // Missed changes do not matter, since everything is read again.
        let _ = changes.recv().await;
    }
}
