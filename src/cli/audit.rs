//! `hallpass audit` and `hallpass trace`

use std::{
    fs::{self, File},
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Context, Exit,
    client::{Client, given, text},
    output::{self, Column, Output, cell, field},
    time,
};
use crate::{
    grant::PublicKey,
    model::ThreadId,
    service::audit::{chain::Checkpoint, trace, verify},
};

/// A chain that goes deeper is not indented further, and each line says its depth.
const MAX_INDENT: u64 = 12;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read, export and verify the audit log
    #[command(subcommand)]
    Audit(Audit),
    /// Show a chain of hand-offs and replies as a tree
    Trace {
        /// The chain's id, which each message and audit entry shows
        correlation_id: String,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum Audit {
    /// List entries, newest first
    #[command(alias = "ls")]
    List(Filter),
    /// Write the whole log to standard output as JSON Lines
    Export,
    /// Print a signed checkpoint of the log as it is now, to keep elsewhere
    Checkpoint,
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
    /// What it did and what was done to it. A deleted thread goes by its id, and a linked one by ENVIRONMENT/ID
    #[arg(long)]
    thread: Option<String>,
    /// The chain's id, which each message and audit entry shows
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// Such as grant.revoked, or grant for all of that family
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
                    let abroad = trace::address(name);
                    let id = abroad.as_ref().map(|it| it.thread.clone()).or_else(|| name.parse::<ThreadId>().ok());
                    let thread =
                        given(json!({ "threadId": id, "environmentId": abroad.map(|it| it.environment), "limit": 1 }));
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
        let mut page = api.json(api.request(Method::GET, "/audit").query(&query)).await?;
        items.append(page["items"].as_array_mut().context("the server's answer is not a list")?);
        if page["nextCursor"].is_null() || items.len() >= most {
            break page["nextCursor"].take();
        }
        query["cursor"] = page["nextCursor"].take();
    };
    if out.json {
        return Output::print_json(&json!({ "items": items, "nextCursor": cursor }));
    }
    let here = format!("{}/", api.info.environment_id);
    for entry in &mut items {
        entry["detail"] = summary(entry).into();
        for key in ["actor", "thread"] {
            entry[key] = cell(&entry[key]).replace(&here, "").into();
        }
    }
    let none = match &filter.kind {
        Some(kind) => {
            format!("No entries fit. If you expected some, check that {kind:?} is a kind, as grant.revoked is.")
        }
        None => "No entries fit.".into(),
    };
    out.table(items, COLUMNS, &none)?;
    if !cursor.is_null() {
        output::note("There are older entries; --limit 0 shows them all.");
    }
    Ok(())
}

/// What a person needs of an entry's detail. `--json` has all of it.
fn summary(entry: &Value) -> String {
    let detail = Some(&entry["detail"]["terms"]).filter(|terms| terms.is_object()).unwrap_or(&entry["detail"]);
    let noise = ["sha256", "revocationId", "publicKey", "messageId", "runId", "senderRunId", "firstAt"];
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
    while let Some(piece) = response.chunk().await.context("the export broke off, and will not verify; run it again")? {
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

    let report = json!(found);
    let mut lines = vec![format!(
        "The {} entries of {} are intact. Key {} signed the last at {}.",
        found.last_seq - found.pruned,
        found.environment_id,
        found.key_id,
        field(&report, "signedAt")
    )];
    if found.pruned > 0 {
        lines.push(format!("Entries 1 to {} are not here: the server says that retention removed them.", found.pruned));
    }
    if kept.is_empty() {
        lines.push(
            "Without --checkpoint, an older export, or a log that the key's holder rewrote, would pass too.".into(),
        );
    }
    out.say(&report, &lines.join("\n"))
}

fn traced(message: &Value) -> String {
    let party = |[environment, project, thread]: [&str; 3]| {
        let parts = [environment, project, thread].map(|key| text(message, key));
        Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
            .filter(|it| !it.is_empty())
    };
    let from = party(["senderEnvironmentId", "senderProjectId", "senderThreadId"]).unwrap_or("you".into());
    let to = party(["environmentId", "projectId", "threadId"]).unwrap_or_default();
    let facts = ["kind", "grantId", "status", "heldReason"].map(|key| text(message, key));
    let facts: Vec<_> = facts.into_iter().filter(|fact| !["", "user"].contains(fact)).collect();
    let depth = message["depth"].as_u64().unwrap_or(0);
    let branch = match depth {
        0 => String::new(),
        1..=MAX_INDENT => format!("{}└ ", "  ".repeat(depth as usize - 1)),
        _ => format!("{}└ ({depth}) ", "  ".repeat(MAX_INDENT as usize - 1)),
    };
    let excerpt =
        message["excerpt"].as_str().map(|it| format!("  {:?}", crate::model::text::clip(it, 60))).unwrap_or_default();
    format!("{}  {branch}{from} → {to} ({}){excerpt}", field(message, "at"), facts.join(", "))
}

pub(super) async fn run(context: &Context, command: Command) -> Result<()> {
    let out = context.out;
    match command {
        Command::Audit(Audit::List(filter)) => list(&context.client()?, out, &filter).await,
        Command::Audit(Audit::Export) => export(&context.client()?).await,
        Command::Audit(Audit::Checkpoint) => {
            output::print(&context.client()?.get("/audit/checkpoint").await?.to_string())
        }
        Command::Audit(Audit::Verify { file, keys, checkpoints }) => verify(out, &file, &keys, &checkpoints),
        Command::Trace { correlation_id } => {
            let api = context.client()?;
            let trace =
                api.json(api.request(Method::GET, "/trace").query(&[("correlationId", correlation_id)])).await?;
            let older = (trace["truncated"] == true).then(|| "Older messages are left out.".to_owned());
            let lines = older.into_iter().chain(trace["messages"].as_array().into_iter().flatten().map(traced));
            out.say(&trace, &lines.collect::<Vec<_>>().join("\n"))
        }
    }
}
