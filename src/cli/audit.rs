//! `hallpass audit`

use std::{
    fs::{self, File},
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;

use super::{
    Context, Exit,
    client::Client,
    describe::Names,
    output::{self, Output, cell},
    time,
};
use crate::{
    grant::PublicKey,
    http::api::audit::{self as api, Salt},
    kernel::{
        audit::{Entry, Event, chain::Checkpoint, verify},
        context::page::Page,
    },
    model::ThreadId,
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List entries, newest first
    #[command(alias = "ls")]
    List(Filter),
    /// Write the whole log to standard output as JSON Lines
    Export,
    /// Print a signed checkpoint of the log as it is now, to keep elsewhere
    Checkpoint,
    /// Print the salt with which a text can be checked against one entry's digest
    Salt {
        /// The entry's number, from `hallpass audit list`
        seq: u64,
    },
    /// Check an export offline
    Verify {
        /// The export, or - for standard input
        file: PathBuf,
        /// A public key from `hallpass keys list`; give each that is not retired, and any that signed a --checkpoint
        #[arg(long = "key", required = true, value_delimiter = ',', value_name = "KEY")]
        keys: Vec<PublicKey>,
        /// A file from `hallpass audit checkpoint`, whose entries must all still be there
        #[arg(long = "checkpoint", value_name = "FILE")]
        checkpoints: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(super) struct Filter {
    /// A grant's id, or its thread if that has one live grant
    #[arg(long)]
    grant: Option<String>,
    /// Entries by or about this thread. A deleted thread goes by its id, and a linked one by LINK/ID
    #[arg(long)]
    thread: Option<String>,
    /// The chain's id, which each message and audit entry shows
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    correlation: Option<String>,
    /// Such as grant.revoked, or grant for every grant.*
    #[arg(long)]
    kind: Option<String>,
    /// 2h or 7d ago, a date (its start, in local time), or a timestamp
    #[arg(long, value_name = "WHEN", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Before this moment, written as for --since
    #[arg(long, value_name = "WHEN", value_parser = time::past)]
    until: Option<Timestamp>,
    /// The most entries to show; 0 shows all
    #[arg(long, short = 'n', default_value_t = 50, value_name = "N")]
    limit: usize,
}

impl Filter {
    async fn query(&self, api: &Client) -> Result<api::Filter> {
        let mut query = api::Filter {
            correlation_id: self.correlation.clone(),
            kind: self.kind.clone(),
            since: self.since,
            until: self.until,
            ..api::Filter::default()
        };
        if let Some(name) = &self.grant {
            query.grant_id = Some(api.grant(name).await?);
        }
        if let Some(name) = &self.thread {
            match api.thread(name).await {
                Ok(id) => query.thread_id = Some(id),
                Err(unknown) => {
                    let (environment, id) = match name.split_once('/') {
                        Some((link, id)) => match api.link(link, |_| true).await {
                            Ok(link) => (Some(link.environment_id.clone()), id),
                            Err(_) => (link.parse().ok(), id),
                        },
                        None => (None, name.as_str()),
                    };
                    let Ok(id) = id.parse::<ThreadId>() else { return Err(unknown) };
                    let first = api::Filter {
                        thread_id: Some(id),
                        environment_id: environment,
                        limit: Some(1),
                        ..api::Filter::default()
                    };
                    // The log outlives a thread, but a misspelt name must not look like a thread that did nothing.
                    if api.query::<Page<Entry>>("/audit", &first).await?.items.is_empty() {
                        return Err(unknown);
                    }
                    query.thread_id = first.thread_id;
                    query.environment_id = first.environment_id;
                }
            }
        }
        Ok(query)
    }
}

async fn list(api: &Client, out: Output, filter: &Filter) -> Result<()> {
    let (mut query, mut items) = (filter.query(api).await?, Vec::new());
    let most = if filter.limit == 0 { usize::MAX } else { filter.limit };
    let cursor = loop {
        query.limit = Some((most - items.len()).min(1000));
        let page: Page<Entry> = api.query("/audit", &query).await?;
        items.extend(page.items);
        match page.next_cursor {
            Some(cursor) if items.len() < most => query.cursor = Some(cursor),
            last => break last,
        }
    };
    if out.json {
        return Output::print_json(&Page { items, next_cursor: cursor });
    }
    let (here, names) = (format!("{}/", api.info.environment_id), Names::fetch(api, out).await?);
    let party = |address: String| names.apply(&address.replace(&here, ""));
    let row = |Entry { seq, at, event, .. }: &Entry| {
        vec![
            ("SEQ", cell(seq)),
            ("TIME", output::local_time(*at)),
            ("KIND", cell(&event.kind)),
            ("ACTOR", party(cell(&event.actor))),
            ("THREAD", party(cell(&event.thread))),
            ("GRANT", cell(&event.grant_id)),
            ("DETAIL", cell(&names.apply(&summary(event)))),
        ]
    };
    let none = match &filter.kind {
        Some(kind) => {
            format!("No entries match. If you expected some, check that {kind:?} is a kind, as grant.revoked is.")
        }
        None => "No entries match.".into(),
    };
    out.list(&items, &none, row)?;
    if cursor.is_some() {
        output::note("There are older entries; --limit 0 shows them all.");
    }
    Ok(())
}

/// The readable part of an entry's detail. `--json` has all of it.
fn summary(event: &Event) -> String {
    let detail = event.detail.get("terms").filter(|terms| terms.is_object()).unwrap_or(&event.detail);
    let noise = ["sha256", "saltedSha256", "revocationId", "publicKey", "messageId", "runId", "senderRunId", "firstAt"];
    let fields = detail
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !value.is_null() && !noise.contains(&key.as_str()));
    let fields = fields.map(|(key, value)| format!("{key}={}", cell(value).replace(", ", ",")));
    event.correlation_id.iter().cloned().chain(fields).collect::<Vec<_>>().join(" ")
}

async fn export(api: &Client) -> Result<()> {
    let mut response = api.send(api.request(Method::GET, "/audit/export")).await?;
    while let Some(piece) =
        response.chunk().await.context("the export was cut off, and will not verify; run it again")?
    {
        match io::stdout().write_all(&piece) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(Exit(0).into()),
            written => written.context("cannot write the export")?,
        }
    }
    Ok(())
}

fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the checkpoint {}", path.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not what `hallpass audit checkpoint` prints", path.display()))
}

fn verify(out: Output, path: &Path, keys: &[PublicKey], checkpoints: &[PathBuf]) -> Result<()> {
    let kept = checkpoints.iter().map(|path| read_checkpoint(path)).collect::<Result<Vec<_>>>()?;
    let (export, bar): (Box<dyn io::Read>, _) = if path == "-" {
        (Box::new(io::stdin()), ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {bytes}")?))
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
        (Box::new(file), bar)
    };
    let export = bar.with_finish(ProgressFinish::AndClear).wrap_read(export);
    let found = match verify::verify(BufReader::with_capacity(1 << 16, export), keys, &kept) {
        Err(verify::Fault::Io(error)) => return Err(error).context("cannot read the export"),
        Err(fault) => {
            if out.json {
                Output::print_json(&json!({ "fault": fault.to_string() }))?;
            }
            output::warn(&fault.to_string());
            return Err(Exit::BAD_VERDICT.into());
        }
        Ok(found) => found,
    };

    let mut lines = vec![format!(
        "The {} entries of {} are intact. Key {} signed the last at {}.",
        found.last_seq - found.pruned,
        found.environment_id,
        found.key_id,
        output::local_time(found.signed_at)
    )];
    if found.pruned > 0 {
        lines.push(format!("Entries 1 to {} are not here: the server says that retention removed them.", found.pruned));
    }
    if kept.is_empty() {
        lines.push(
            "Without --checkpoint, an older export, or a log that the key's holder rewrote, would pass too.".into(),
        );
    }
    out.say(&found, &lines.join("\n"))
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let out = context.out;
    match command {
        Command::List(filter) => list(&context.client()?, out, &filter).await,
        Command::Export => export(&context.client()?).await,
        Command::Checkpoint => {
            let checkpoint: Checkpoint = context.client()?.get_as("/audit/checkpoint").await?;
            output::print(&serde_json::to_string(&checkpoint)?)
        }
        Command::Salt { seq } => {
            let found = context.client()?.get_as::<Salt>(&format!("/audit/{seq}/salt")).await?;
            out.say(&found, &found.salt)
        }
        Command::Verify { file, keys, checkpoints } => verify(out, &file, &keys, &checkpoints),
    }
}
