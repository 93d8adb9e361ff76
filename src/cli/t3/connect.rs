//! `hallpass t3 connect` and `hallpass t3 disconnect`

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use anyhow::{Result, bail};
use url::Url;

use super::status;
use crate::{
    cli::{context::Context, output},
    t3::{Change, Connect, Status, T3State},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// T3 Code's home folder [default: ~/.t3]
    #[arg(long, env = "T3CODE_HOME", value_name = "DIR")]
    base_dir: Option<PathBuf>,
    /// The server's address, if several run from that folder
    #[arg(long, value_parser = address)]
    url: Option<Url>,
    /// With `-`, read the pairing code from standard input
    #[arg(long, value_name = "-")]
    code: Option<String>,
    /// Show what would change in T3 Code's settings, and stop
    #[arg(long)]
    dry_run: bool,
}

fn address(text: &str) -> Result<Url, url::ParseError> {
    if text.contains("://") { text.parse() } else { format!("http://{}", text.trim()).parse() }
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
    let mut request = Connect { base_dir, url: args.url, code: None, dry_run: true };
    let plan: Status = api.post_as("/t3", &request).await?;
    let mut shown = format!("Found {}.\n", status::server(&plan));
    shown += &match plan.changes.as_slice() {
        [] => "Its settings need no change.".into(),
        changes => {
            format!("Connecting changes its settings, which can end turns that are running:{}", describe(changes))
        }
    };
    if args.dry_run {
        return context
            .out
            .say(&plan, &[shown].into_iter().chain(status::agent_problems(&plan)).collect::<Vec<_>>().join("\n"));
    }
    output::note(&shown);
    if stdin().is_terminal() {
        output::note(
            "To go on, paste a pairing code from T3's Settings > Connections, or from `t3 auth pairing create`:",
        );
    }
    let mut code = String::new();
    stdin().read_line(&mut code)?;
    request.code = Some(code);
    request.dry_run = false;
    status::print(context, &api.post_as("/t3", &request).await?)
}

pub(super) async fn disconnect(context: &Context) -> Result<()> {
    let api = context.client()?;
    let before = status::fetch(&api).await?;
    let answer: Status = api.delete_as("/t3").await?;
    let changes = describe(&answer.changes);
    if before.state == T3State::Disconnected && changes.is_empty() {
        return context.out.say(&answer, "T3 Code is not connected to this server, so its settings were not changed.");
    }
    let sentence = format!(
        "Disconnected. T3 Code's threads are archived here, and their grants are revoked.{changes}\n\
         What agents remember of turns under hallpass stays in their projects' homes, until you connect again.\n\
         hallpass has deleted its credential. You can remove the client \"hallpass\" in T3's Settings > Connections."
    );
    context.out.say(&answer, &sentence)
}
