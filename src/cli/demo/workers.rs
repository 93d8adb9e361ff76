//! The second half of the demo as text: the planner starts its own workers, and its grant expires meanwhile.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::SignedDuration;

use super::{
    user::{self, allow, answer, ask, until},
    world::World,
};
use crate::{
    cli::{
        handoffs,
        output::{Output, print},
    },
    kernel::{
        self, ReadTx,
        admin::renewal::Renewal,
        context::{page::Paging, preconditions::IfMatch},
        grants::GrantChange,
    },
    model::{GrantId, MessageKind, Operation, ThreadId},
    service::{
        admin::handoffs::{self as board, HandoffFilter, HandoffView},
        requests::approvals,
    },
};

const FIRST: &str = "Start web to Question May /login be public?; Write routes.txt GET /login";
const SECOND: &str = "Start web to add a /signup route";
/// Expiries are in whole seconds, so a shorter time could be over before it is stored.
const SOON: Duration = Duration::from_secs(2);

/// Newest first.
fn handoffs_under(tx: ReadTx, grant: &GrantId) -> kernel::Result<Vec<HandoffView>> {
    let filter = HandoffFilter { grant: Some(grant.clone()), ..HandoffFilter::default() };
    Ok(board::list(tx, &filter, &Paging::new(None, None))?.items)
}

pub(super) async fn play(world: &World, planner: &ThreadId) -> Result<()> {
    let service = &world.server.service;
    print("\n7. You let planner start and cancel its own workers in web.")?;
    let operations = Operation::WORDS;
    print(&format!("   $ hallpass grant create planner --to web --operations {}", operations.join(",")))?;
    let grant = user::grant(service, planner, "web", Some(Operation::ALL.into())).await?;

    print(if world.init_repository("web") {
        "\n8. It starts two. web is a git repository, so each gets its own workspace and branch."
    } else {
        "\n8. It starts two. With git installed, each would get its own workspace and branch."
    })?;
    ask(service, planner, FIRST).await?;
    ask(service, planner, SECOND).await?;
    let [second, first] = &service.read(|tx| handoffs_under(tx, &grant))?[..] else {
        bail!("planner did not start two workers");
    };

    print("\n9. The first asks planner whether /login may be public, and needs no word from you.")?;
    answer(service, planner, |run| run.message.kind() == MessageKind::Question).await?;

    print("\n10. planner takes the second task back, while that worker waits to edit.")?;
    for worker in [&first.thread_id, &second.thread_id] {
        until(service, worker, |tx| approvals::of_thread(tx, worker)).await?;
    }
    ask(service, planner, "Cancel").await?;

    print("\n11. The grant expires before you approve the first one's edit, so its result is withheld.")?;
    print(&format!("   $ hallpass grant narrow {grant} --expires {}s", SOON.as_secs()))?;
    let soon = GrantChange { expires_at: Some(Some(service.now().checked_add(SOON)?)), ..GrantChange::default() };
    service.narrow_grant(grant.clone(), soon, IfMatch::default()).await?;
    tokio::time::sleep(SOON).await;
    allow(service, &first.thread_id).await?;
    let ended =
        |tx: ReadTx| Ok(Some(handoffs_under(tx, &grant)?).filter(|all| all.iter().all(|it| it.status.has_ended())));
    let all = until(service, &first.thread_id, ended).await?;
    print("   $ hallpass handoffs --project web")?;
    handoffs::print_table(Output { json: false }, &all, &Default::default())?;

    print(&format!(
        "\n12. You renew the grant, and the result arrives.\n   $ hallpass grant renew {grant} --expires 8h"
    ))?;
    let expires_at = service.now().checked_add(SignedDuration::from_hours(8))?;
    service.renew_grant(grant, Renewal { expires_at }).await?;
    answer(service, planner, |run| run.message.in_reply_to() == Some(&first.run_id)).await
}
