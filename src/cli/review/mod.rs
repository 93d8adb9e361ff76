//! `hallpass review`, `explain` and `token`

mod explain;
mod report;
mod token;

use anyhow::Result;
pub(super) use report::dry_run;
use reqwest::Method;

use super::{Context, Exit, describe::LinkNames, responses::Typed};
use crate::review::Severity;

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
    unused_for: Option<String>,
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
}

async fn review(context: &Context, Options { fail_on, unused_for, query }: Options) -> Result<()> {
    // Otherwise a script could mistake an ignored --fail-on for a check that passed.
    anyhow::ensure!(
        query.is_none() || (fail_on.is_none() && unused_for.is_none()),
        "--fail-on and --unused-for are about findings, which reach and who do not give; leave them out"
    );
    let (api, out) = (context.client()?, context.out);
    let names = LinkNames::fetch(&api, out).await?;
    match query {
        Some(Query::Reach { thread, detail }) => {
            let reach: Typed<report::Reach> =
                api.get_as(&format!("/review/reach/{}", api.thread(&thread).await?)).await?;
            out.say(&reach, &names.apply(&report::reach(&reach, detail)))
        }
        Some(Query::Who { project, detail }) => {
            let who: Typed<report::Who> = api.get_as(&format!("/review/who/{}", api.project(&project).await?)).await?;
            out.say(&who, &names.apply(&report::who(&who, detail)))
        }
        None => {
            let review: Typed<report::Review> =
                api.fetch(api.request(Method::GET, "/review").query(&[("unusedFor", unused_for)])).await?;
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
