//! Starts a run as a turn in T3, and stops the turn of a run that was ended here.
//!
//! A run is stored as started before T3 hears of it, and its command's id comes from the run's. So after a crash or a
//! lost answer the same command is sent again, and T3 runs it once.

use super::{
    client::Client,
    failure::{Failure, Result},
};
use crate::{kernel::User, model::Modes, service::hosts::t3::CourierTask};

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
