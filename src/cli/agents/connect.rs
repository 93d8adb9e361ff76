//! `hallpass connect`

use anyhow::Result;
use serde_json::json;

use crate::{
    agents::{SERVER_NAME, TOKEN_VARIABLE, URL_VARIABLE},
    cli::{
        Context,
        output::{self, Output},
    },
    http::api::agents::{Joined, Joining},
    service::hosts::agent_trust::Confinement,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The thread's id or title, or PROJECT/TITLE
    thread: String,
    /// Configure `hallpass mcp`, for a client that can only start a program
    #[arg(long)]
    stdio: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    let (api, program) = (context.client()?, std::env::current_exe()?);
    let path = format!("/threads/{}/join", api.thread(&args.thread).await?);
    let joining = Joining {
        confinement: Confinement::Unconfined,
        runtime_mode: None,
        interaction_mode: None,
        modes_unknown: None,
    };
    let Joined { token } = api.post_as(&path, &joining).await?;
    let url = format!("{}/mcp", api.info.url);
    let server = if args.stdio {
        json!({"command": program.to_string_lossy(), "args": ["mcp"], "env": {URL_VARIABLE: url, TOKEN_VARIABLE: token}})
    } else {
        json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}})
    };
    Output::print_json(&json!({"mcpServers": {SERVER_NAME: server}}))?;
    output::note("The token is shown this once. Tell the agent to call thread_inbox for its messages.");
    Ok(())
}
