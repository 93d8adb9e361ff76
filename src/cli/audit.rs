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
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context, Exit,
    client::{Client, given},
    describe::Names,
    output::{self, Column, Output, cell},
    responses::Page,
    time,
};
use crate::{
    grant::PublicKey,
    model::ThreadId,
    service::audit::{chain::Checkpoint, verify},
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
    #[arg(long, value_name = "ID")]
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
    async fn query(&self, api: &Client) -> Result<Value> {
        let mut query =
            json!({ "correlationId": self.correlation, "kind": self.kind, "since": self.since, "until": self.until });
        if let Some(name) = &self.grant {
            query["grantId"] = api.grant(name).await?.into();
        }
        if let Some(name) = &self.thread {
            match api.thread(name).await {
                Ok(id) => query["threadId"] = id.into(),
                Err(unknown) => {
                    let (environment, id) = match name.split_once('/') {
                        Some((link, id)) => match api.link(link, |_| true).await {
                            Ok(link) => (Some(link.environment_id.clone()), id),
                            Err(_) => (link.parse().ok(), id),
                        },
                        None => (None, name.as_str()),
                    };
                    let id = id.parse::<ThreadId>().ok();
                    let thread = given(json!({ "threadId": id, "environmentId": environment, "limit": 1 }));
                    // The log outlives a thread, but a misspelt name must not look like a thread that did nothing.
                    if id.is_none()
                        || api.json(api.request(Method::GET, "/audit").query(&thread)).await?["items"] == json!([])
                    {
                        return Err(unknown);
                    }
                    (query["threadId"], query["environmentId"]) = (json!(id), thread["environmentId"].clone());
                }
            }
        }
        Ok(given(query))
    }
}

async fn list(api: &Client, out: Output, filter: &Filter) -> Result<()> {
    const COLUMNS: &[Column] = &[
        ("SEQ", "seq"),
        ("TIME", "at"),
        ("KIND", "kind"),
        ("ACTOR", "actor"),
        ("THREAD", "thread"),
        ("GRANT", "grantId"),
        ("DETAIL", "detail"),
    ];
    let (mut query, mut items) = (filter.query(api).await?, Vec::new());
    let most = if filter.limit == 0 { usize::MAX } else { filter.limit };
    let cursor = loop {
        query["limit"] = (most - items.len()).min(1000).into();
        let page: Page<Value> = api.fetch(api.request(Method::GET, "/audit").query(&query)).await?;
        items.extend(page.items);
        match page.next_cursor {
            Some(cursor) if items.len() < most => query["cursor"] = cursor.into(),
            last => break last,
        }
    };
    if out.json {
        return Output::print_json(&json!({ "items": items, "nextCursor": cursor }));
    }
    let (here, names) = (format!("{}/", api.info.environment_id), Names::fetch(api, out).await?);
    for entry in &mut items {
        entry["detail"] = names.apply(&summary(entry)).into();
        for key in ["actor", "thread"] {
            entry[key] = names.apply(&cell(&entry[key]).replace(&here, "")).into();
        }
    }
    let none = match &filter.kind {
        Some(kind) => {
            format!("No entries match. If you expected some, check that {kind:?} is a kind, as grant.revoked is.")
        }
        None => "No entries match.".into(),
    };
    out.table(items, COLUMNS, &none)?;
    if cursor.is_some() {
        output::note("There are older entries; --limit 0 shows them all.");
    }
    Ok(())
}

/// The readable part of an entry's detail. `--json` has all of it.
fn summary(entry: &Value) -> String {
    let detail = Some(&entry["detail"]["terms"]).filter(|terms| terms.is_object()).unwrap_or(&entry["detail"]);
    let noise = ["sha256", "saltedSha256", "revocationId", "publicKey", "messageId", "runId", "senderRunId", "firstAt"];
    let fields = detail
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !value.is_null() && !noise.contains(&key.as_str()));
    let fields = fields.map(|(key, value)| format!("{key}={}", cell(value).replace(", ", ",")));
    entry["correlationId"].as_str().map(String::from).into_iter().chain(fields).collect::<Vec<_>>().join(" ")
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
        Command::Checkpoint => output::print(&context.client()?.get("/audit/checkpoint").await?.to_string()),
        Command::Salt { seq } => {
            #[derive(Deserialize)]
            struct Salt {
                salt: String,
            }
            let found = context.client()?.get_as::<Salt>(&format!("/audit/{seq}/salt")).await?;
            out.say(&found, &found.salt)
        }
        Command::Verify { file, keys, checkpoints } => verify(out, &file, &keys, &checkpoints),
    }
}
