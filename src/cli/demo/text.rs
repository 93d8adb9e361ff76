//! The demo as text: it plays the user, and prints what the agents really answer.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{from_value, json};

use super::world::World;
use crate::{
    cli::{agents::approval, output::print},
    model::{RunStatus, ThreadId},
    service::{
        self, ReadTx, Service,
        mailbox::timeline,
        requests::approvals::{self, Answer},
    },
    store::tables::RUNS,
};

pub(super) const REQUEST: &str = "Ask api to add a /health route";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn play(world: &World) -> Result<()> {
    let service = &world.server.service;
    let (planner, backend): (ThreadId, ThreadId) = ("planner".parse()?, "backend".parse()?);
    print("Three projects in a scratch folder: hq, api and web, with the threads planner, backend and frontend.")?;
    print("Their agents are scripted and use no model. The server, ACP, MCP and the grant are real.")?;

    print("\n1. With no grant, planner cannot even see api.")?;
    ask(service, &planner).await?;

    print("\n2. You grant it api.\n   $ hallpass grant create planner --to api")?;
    let grant =
        service.create_grant(from_value(json!({"sourceThreadId": planner, "targetProjectIds": ["api"]}))?).await?.id;
    print(&format!("   Granted, as {grant}."))?;

    print("\n3. planner hands the task on.")?;
    let handed_on = ask(service, &planner).await?;

    print("\n4. backend is in approval-required, so its edit waits for you.\n   $ hallpass approval list")?;
    let question = until(service, &backend, |tx| approvals::of_thread(tx, &backend)).await?;
    approval::print(&json!(question), &Default::default(), "   ")?;
    print(&format!("   $ hallpass approval allow {}", question.id))?;
    service.answer_approval(question.id, Answer::Allow { always: false, choice: None }).await?;

    print("\n5. The result comes back, and wakes planner.")?;
    answer(service, &planner, handed_on + 1).await?;
    print(&format!(
        "   $ cat api/routes.txt\n   {}",
        std::fs::read_to_string(world.folder("api").join("routes.txt"))?.trim()
    ))?;

    print(&format!("\n6. You revoke the grant, and planner's next call fails.\n   $ hallpass grant revoke {grant}"))?;
    service.revoke_grant(grant, false).await?;
    ask(service, &planner).await?;
    print("\nFor your own agents: `hallpass serve`, then `hallpass join planner -- claude` in a project's folder.")
}

/// Makes the request as the user, prints the answer, and gives the run's ordinal.
async fn ask(service: &Arc<Service>, thread: &ThreadId) -> Result<u64> {
    print(&format!("   you: {REQUEST}"))?;
    let said = service.say(thread.clone(), from_value(json!({ "text": REQUEST }))?).await?;
    let ordinal = said.run_id.ordinal().context("the run has no ordinal")?;
    answer(service, thread, ordinal).await.map(|()| ordinal)
}

async fn answer(service: &Service, thread: &ThreadId, ordinal: u64) -> Result<()> {
    let ended = |tx: ReadTx| {
        let run = tx.db.get(&RUNS, &(thread.clone(), ordinal))?;
        let ended = run.and_then(|run| Some((run.status, run.result?)));
        ended.map(|(status, text)| Ok((status, timeline::text(tx, thread, text)?))).transpose()
    };
    let (status, text) = until(service, thread, ended).await?;
    ensure!(status == RunStatus::Completed, "the scripted agent's run is {status}: {text}");
    print(&format!("   {thread}: {text}"))
}

async fn until<T>(
    service: &Service,
    thread: &ThreadId,
    find: impl Fn(ReadTx) -> service::Result<Option<T>>,
) -> Result<T> {
    let mut watch = service.store.watch(thread);
    loop {
        if let Some(found) = service.read(&find)? {
            return Ok(found);
        }
        tokio::time::timeout(TIMEOUT, watch.changed())
            .await
            .with_context(|| format!("{thread} has stopped answering"))?;
    }
}
