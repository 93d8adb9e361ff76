//! `hallpass review`, `explain` and `token`

mod explain;
mod report;
mod since;
mod token;

use std::path::PathBuf;

use anyhow::Result;
pub(super) use report::dry_run;

use super::{Context, Exit, describe::Names};
use crate::{
    http::api::review::{self as api, WhichFix},
    model::{GrantId, period::Period},
    review::{FindingKind, Report, Severity},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Review every live grant, and see what they allow together
    Review(Options),
    /// Say whether a call would be allowed, and which rule or caveat decides; exits 3 if it is refused
    Explain(explain::Options),
    /// Inspect a grant's token, with no server
    #[command(subcommand)]
    Token(token::Command),
}

#[derive(clap::Args)]
pub(super) struct Options {
    /// Exit with status 3 if there is a finding of this severity or above: low, medium or high
    #[arg(long, value_name = "LEVEL")]
    fail_on: Option<Severity>,
    /// How long a grant may go without a call before that is a finding [default: 30d]
    #[arg(long, value_name = "TIME")]
    unused_for: Option<Period>,
    /// Show every way into this thread, and the most that it can do unasked
    #[arg(long, value_name = "THREAD", conflicts_with_all = ["fail_on", "unused_for", "since"])]
    into: Option<String>,
    /// With --into, show every path. Otherwise, of those that start no work, each project gets one
    #[arg(long, requires = "into")]
    all: bool,
    /// Show only the reach that is new since this file was saved with `hallpass review --json`; exits 3 if there is any
    #[arg(long, value_name = "FILE", conflicts_with_all = ["fail_on", "unused_for"])]
    since: Option<PathBuf>,
    #[command(subcommand)]
    query: Option<Query>,
}

#[derive(clap::Subcommand)]
enum Query {
    /// What a thread can influence and read, itself and through others
    Reach {
        /// The thread's id or title, or PROJECT/TITLE
        thread: String,
        #[command(flatten)]
        detail: report::Detail,
    },
    /// Who can influence and read a project, itself and through others
    Who {
        /// The project's id or name
        project: String,
        #[command(flatten)]
        detail: report::Detail,
    },
    /// What each grant has used and never has, with the command that narrows it to that
    Use,
    /// What a fix of a grant would end, resolve and raise; changes nothing
    Preview {
        /// The grant's id
        grant: GrantId,
        /// The kind of its finding [default: narrowing it to what it has used]
        kind: Option<FindingKind>,
    },
}

async fn review(context: &Context, Options { fail_on, unused_for, into, all, since, query }: Options) -> Result<()> {
    // Otherwise a script could mistake an ignored option for a check that passed.
    let takes_unused_for = matches!(query, Some(Query::Preview { .. }));
    anyhow::ensure!(
        query.is_none()
            || (fail_on.is_none() && into.is_none() && since.is_none() && (unused_for.is_none() || takes_unused_for)),
        "--fail-on, --unused-for, --into and --since do not go with this subcommand; leave them out"
    );
    let saved = since.as_deref().map(since::read).transpose()?;
    let (api, out) = (context.client()?, context.out);
    let names = Names::fetch(&api, out).await?;
    if let Some(saved) = saved {
        let found = since::compare(&saved, &api.get_as("/review").await?);
        let printed = out.say(&found, &names.apply(&found.to_string()));
        return if found.new_reach.is_empty() { printed } else { Err(Exit::BAD_VERDICT.into()) };
    }
    if let Some(thread) = into {
        let who = api.get_as(&format!("/review/into/{}?all={all}", api.thread(&thread).await?)).await?;
        return out.say(&who, &names.apply(&report::who(&who, report::Detail { all })));
    }
    match query {
        Some(Query::Use) => {
            let review = api.get_as("/review").await?;
            out.say(&review, &names.apply(&report::usage(&review)))
        }
        Some(Query::Preview { grant, kind }) => {
            let preview = api.query(&format!("/review/fix/{grant}"), &WhichFix { kind, unused_for }).await?;
            out.say(&preview, &names.apply(&report::fix(&preview)))
        }
        Some(Query::Reach { thread, detail }) => {
            let reach = api.get_as(&format!("/review/reach/{}?all={}", api.thread(&thread).await?, detail.all)).await?;
            out.say(&reach, &names.apply(&report::reach(&reach, detail)))
        }
        Some(Query::Who { project, detail }) => {
            let who = api.get_as(&format!("/review/who/{}?all={}", api.project(&project).await?, detail.all)).await?;
            out.say(&who, &names.apply(&report::who(&who, detail)))
        }
        None => {
            let review: Report = api.query("/review", &api::Options { unused_for }).await?;
            let printed = out.say(&review, &names.apply(&report::review(&review)));
            let worst = review.findings.iter().map(|finding| finding.severity).max();
            // Before `printed`, since a reader that left early would otherwise turn a failure into a success.
            if fail_on.is_some() && worst >= fail_on { Err(Exit::BAD_VERDICT.into()) } else { printed }
        }
    }
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Review(options) => review(context, options).await,
        Command::Explain(options) => explain::run(context, options).await,
        Command::Token(command) => token::run(context, command),
    }
}
