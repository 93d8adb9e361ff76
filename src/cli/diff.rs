//! `hallpass diff`

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use reqwest::Method;
use serde_json::json;

use super::{
    Context,
    client::Client,
    handoffs::find_worker,
    output::{self, Exit, Output},
};
use crate::http::api::work::{Diff, Place};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The worker's id, title or branch, or what `hallpass handoffs` shows under TO
    thread: String,
    /// Write its commits to this new file instead, as a git bundle. Unlike the diff, it holds binary files
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

async fn save(api: &Client, route: &str, place: &Place, path: &Path) -> Result<()> {
    let mut response = api.send(api.request(Method::GET, route).query(place)).await?;
    let unwritable = || format!("cannot write {}", path.display());
    let mut file = File::create_new(path).with_context(unwritable)?;
    while let Some(piece) = response.chunk().await.context("the bundle was cut off; delete it and run this again")? {
        file.write_all(&piece).with_context(unwritable)?;
    }
    Ok(())
}

pub(super) async fn run(context: &Context, options: Options) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    let (environment_id, thread) = find_worker(api, &options.thread).await?;
    let place = Place { environment_id };
    if let Some(path) = options.bundle {
        save(api, &format!("/threads/{thread}/bundle"), &place, &path).await?;
        let next =
            format!("Wrote {0}. In a clone of that project: git fetch {0} 'refs/heads/*:refs/heads/*'", path.display());
        return out.say(&json!({ "path": path }), &next);
    }
    let answer: Diff = api.query(&format!("/threads/{thread}/diff"), &place).await?;
    if out.json {
        Output::print_json(&answer)
    } else if answer.diff.is_empty() {
        output::note("It has changed nothing.");
        Ok(())
    } else if io::stdout().is_terminal() {
        answer.diff.lines().try_for_each(output::print)
    } else {
        // With no escapes, for `git apply`.
        io::stdout().write_all(answer.diff.as_bytes()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Exit(0).into(),
            _ => error.into(),
        })
    }
}
