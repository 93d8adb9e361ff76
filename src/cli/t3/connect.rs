//! `hallpass t3 connect` and `hallpass t3 disconnect`

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use anyhow::{Result, bail};

use super::status;
use crate::{
    cli::{client, context::Context, output},
    t3::{Change, Connect, Status, T3State, disconnect_offline},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// T3 Code's home folder [default: ~/.t3]
    #[arg(long, env = "T3CODE_HOME", value_name = "DIR")]
    base_dir: Option<PathBuf>,
    /// With `-`, read the pairing code from standard input
    #[arg(long, value_name = "-")]
    code: Option<String>,
    /// Show what would change in T3 Code's settings, and stop
    #[arg(long)]
    dry_run: bool,
}

fn describe(changes: &[Change]) -> String {
    let program = |program: &Option<String>| program.clone().unwrap_or_else(|| "T3's default".into());
    let line = |it: &Change| format!("\n  {}: from {} to {}", it.setting, program(&it.from), program(&it.to));
    changes.iter().map(line).collect()
}

pub(super) async fn connect(context: &Context, args: Args) -> Result<()> {
    if args.code.as_ref().is_some_and(|code| code != "-") {
        bail!("other programs can read a code in an argument; give `--code -`, and the code on standard input");
    }
    let api = context.client()?;
    let base_dir = args.base_dir.map(std::path::absolute).transpose()?;
    let mut request = Connect { base_dir, code: None, dry_run: true };
    let plan: Status = api.post_as("/t3", &request).await?;
    let mut shown = format!("Found {}.\n", status::server(&plan));
    shown += &match plan.changes.as_slice() {
        [] => "Its settings need no change.".into(),
        changes => {
            format!("Connecting changes its settings, which can end turns that are running:{}", describe(changes))
        }
    };
    if args.dry_run {
        let lines = [shown].into_iter().chain(status::version_note(&plan)).chain(status::agent_problems(&plan));
        return context.out.say(&plan, &Vec::from_iter(lines).join("\n"));
    }
    output::note(&shown);
    if stdin().is_terminal() {
        output::note(
            "To go on, paste a pairing code from T3's Settings > Connections, or from `t3 auth pairing create`:",
        );
    }
    request.code = Some(read_code()?);
    request.dry_run = false;
    status::print(context, &api.post_as("/t3", &request).await?)
}

/// A line that is typed, or all that is piped in. `t3 auth pairing create` prints the code among other lines.
fn read_code() -> Result<String> {
    let count = if stdin().is_terminal() { 1 } else { usize::MAX };
    let lines = stdin().lines().take(count).collect::<Result<Vec<_>, _>>()?;
    Ok(lines.iter().find_map(|line| line.strip_prefix("Token:")).map_or_else(|| lines.concat(), Into::into))
}

pub(super) async fn disconnect(context: &Context) -> Result<()> {
    client::refuse_agents()?;
    let (answer, threads) = if context.folder.is_served() {
        (disconnect_served(context).await?, "are archived here, and their grants are revoked")
    } else {
        (
            disconnect_offline(&context.folder)?,
            "will be archived here, and their grants revoked, when hallpass next starts",
        )
    };
    let Some(answer) = answer else {
        return context.out.say(&Status::default(), "T3 Code is not connected, so its settings were not changed.");
    };
    let sentence = format!(
        "Disconnected. T3 Code's threads {threads}.{}\n\
         They go on in T3. An agent that T3 keeps running has no tools until you restart T3.\n\
         hallpass has deleted its credential. You can remove the client \"hallpass\" in T3's Settings > Connections.",
        describe(&answer.changes)
    );
    context.out.say(&answer, &sentence)
}

/// None if T3 was not connected.
async fn disconnect_served(context: &Context) -> Result<Option<Status>> {
    let api = context.client()?;
    let before = status::fetch(&api).await?;
    let answer = api.delete_as("/t3").await?;
    Ok((before.state != T3State::Disconnected).then_some(answer))
}
