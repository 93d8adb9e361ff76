//! Makes a started thread in T3, starts a run as a turn there, and stops the turn of a run that was ended here.
//!
//! A run is stored as started before T3 hears of it, and its command's id comes from the run's. So after a crash or a
//! lost answer the same command is sent again, and T3 runs it once.

use super::{
    client::Client,
    failure::{Failure, Result},
    status::AgentStatus,
};
use crate::{
    kernel::User,
    model::{Modes, t3::NewThread},
    service::hosts::t3::CourierTask,
};

/// `agents` are those that T3 has now. A thread is made only with one that starts under the wrapper.
pub(super) async fn create(client: &Client, new: &NewThread, agents: &[AgentStatus]) -> Result<()> {
    let fitting = agents.iter().filter(|it| it.agent.as_ref().is_some_and(|name| new.agents.contains(name)));
    let shell = client.shell().await?;
    let model = shell.latest_model(&new.project, &Vec::from_iter(fitting.map(|agent| agent.id.clone())));
    let none = || {
        let agents = new.agents.join(" or ");
        Failure::Rejected(format!(
            "none of its threads runs {agents} under hallpass, so no model is known. Ask the user to make one"
        ))
    };
    client.create_thread(new, model.ok_or_else(none)?).await
}

pub(super) async fn perform(
    service: &User,
    client: &Client,
    thread: &str,
    modes: Modes,
    task: CourierTask,
) -> Result<()> {
    let protocol = client.server.protocol;
    match task {
        CourierTask::Deliver { message, text } => {
            match client.dispatch(protocol.start_turn(thread, modes, &message, &text)).await {
                Err(refused @ Failure::Rejected(_)) => {
                    Ok(service.fail_t3_delivery(thread.into(), message, refused.to_string()).await?)
                }
                other => other,
            }
        }
        CourierTask::Interrupt { message, turn } => {
            match client.dispatch(protocol.interrupt(thread, &message, &turn)).await {
                // The turn has ended by itself.
                Err(Failure::Rejected(_)) => Ok(()),
                other => other,
            }
        }
    }
}
