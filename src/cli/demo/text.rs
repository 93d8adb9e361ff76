//! The demo as text: it plays the user, and prints what the agents really answer.

use anyhow::Result;

use super::{
    user::{self, allow, answer, ask},
    workers,
    world::World,
};
use crate::{cli::output::print, model::ThreadId};

pub(super) const REQUEST: &str = "Ask api to add a /health route";

pub(super) async fn play(world: &World) -> Result<()> {
    let service = &world.server.service;
    let (planner, backend): (ThreadId, ThreadId) = ("planner".parse()?, "backend".parse()?);
    print("Three projects in a scratch folder: hq, api and web, with the threads planner, backend and frontend.")?;
    print("Their agents are scripted and use no model. The server, ACP, MCP and the grant are real.")?;

    print("\n1. With no grant, planner cannot even see api.")?;
    ask(service, &planner, REQUEST).await?;

    print("\n2. You grant it api.\n   $ hallpass grant create planner --to api")?;
    let grant = user::grant(service, &planner, "api", None).await?;
    print(&format!("   Granted, as {grant}."))?;

    print("\n3. planner hands the task on.")?;
    let handed_on = ask(service, &planner, REQUEST).await?;

    print("\n4. backend is in approval-required, so its edit waits for you.")?;
    allow(service, &backend).await?;

    print("\n5. The result comes back, and wakes planner.")?;
    answer(service, &planner, |run| run.ordinal == handed_on + 1).await?;
    print(&format!(
        "   $ cat api/routes.txt\n   {}",
        std::fs::read_to_string(world.folder("api").join("routes.txt"))?.trim()
    ))?;

    print(&format!("\n6. You revoke the grant, and planner's next call fails.\n   $ hallpass grant revoke {grant}"))?;
    service.revoke_grant(grant, false).await?;
    ask(service, &planner, REQUEST).await?;

    workers::play(world, &planner).await?;
    print("\nFor your own agents: `hallpass serve`, then `hallpass join planner -- claude` in a project's folder.")
}
