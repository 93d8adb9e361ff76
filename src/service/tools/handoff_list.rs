//! `handoff_list`

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::select_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    budget::Budget,
    extras,
    handoff_rows::{Destinations, HandoffRow, HandoffStatus, Rows},
    remote::{RemoteAnswer, RemoteTool, Transport},
    thread_list::Unreachable,
    tool::{Effect, Route, Tool, timeout},
};
use crate::{
    grant::Action,
    kernel::{
        Code, ReadTx, Refusal, Result, Service,
        access::{Actor, Caller},
        grants,
        identity::credentials::ThreadCredential,
        links::{remote_calls::RemoteCall, remote_handoffs},
        mailbox::{
            files::ExtrasView,
            handoffs::{self, Handoff},
            runs,
            timeline::Cut,
        },
    },
    model::{Address, EnvironmentId, GrantId, RunId, Timestamp, string_enum, text},
};

const MAX_LIMIT: usize = 100;
/// The most hand-offs that one call waits on, or looks through for a page.
const MAX_CONSIDERED: usize = 1000;
/// The room for a page's rows without their results and questions, which share the rest.
const ROW_BYTES: usize = 36 * 1024;

/// List the tasks that you handed to other threads, newest first, with their results, changes and open questions. With timeoutMs
/// it first waits until any (or all) of them have ended, or one has a question or needs an approval. withheld means that
/// your grant no longer allows waiting on it. A result that you have had is cut short. For the rest of a cut text, use
/// t3_thread_wait.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HandoffList {
    /// Only these. By default it lists all, and waits on those that are open.
    pub run_ids: Vec<String>,
    /// Only these: queued, starting, running, waiting, completed, failed, cancelled, interrupted, withheld.
    #[schemars(with = "Vec<String>")]
    statuses: Vec<HandoffStatus>,
    /// any by default.
    until: Option<Until>,
    /// How long to block: 0 by default, at most 45000.
    timeout_ms: Option<u64>,
    /// The nextCursor of the page before.
    #[schemars(range(min = 1))]
    pub cursor: Option<u64>,
    /// At most 100, which is the default.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// Where each result starts.
    #[schemars(extend("hidden" = true))]
    pub text_offset: usize,
}

string_enum! {
    enum Until {
        Any = "any",
        All = "all",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Handoffs {
    timed_out: bool,
    pub next_cursor: Option<u64>,
    pub handoffs: Vec<HandoffRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unreachable_environments: Vec<Unreachable>,
}

impl Tool for HandoffList {
    const NAME: &str = "handoff_list";
    const TITLE: &str = "List or wait for your hand-offs";
    const EFFECT: Effect = Effect::ReadOnly;
    const LINK_NAME: Option<&str> = Some(Self::WIRE_NAME);

    type Output = Handoffs;

    async fn call(self, service: &Arc<Service>, caller: Caller, route: Route) -> Result<Handoffs> {
        self.call_with(service, &caller, &route, &()).await
    }

    async fn route(self, links: &impl Transport, credential: &ThreadCredential, route: Route) -> Result<Handoffs> {
        let linked = Linked {
            links,
            credential,
            grant: route.grant.clone(),
            text_offset: self.text_offset,
            counted: Default::default(),
        };
        Box::pin(self.call_with(links.service(), &Caller::Thread(credential.clone()), &route, &linked)).await
    }
}

impl HandoffList {
    /// For the runs with these ids, as they stand.
    fn of_runs(runs: &[RunId], text_offset: usize) -> Self {
        Self { run_ids: runs.iter().map(ToString::to_string).collect(), text_offset, ..Self::default() }
    }

    async fn call_with(
        &self,
        service: &Arc<Service>,
        caller: &Caller,
        route: &Route,
        destinations: &impl Destinations,
    ) -> Result<Handoffs> {
        let mut rows = Rows { service, caller, grant: route.grant.as_deref(), destinations, unreachable: Vec::new() };
        let (sender, named) = service.read(|tx| {
            let sender = Actor::reading(tx, caller, None)?.address().clone();
            let named = self.named(tx, caller, &sender)?;
            Ok((sender, named))
        })?;
        // What was open at the last call is waited on too, so that an end between two calls is not missed.
        let mut open = HashSet::clone(&service.presence.listed_open.get(&sender).unwrap_or_default());
        let (mut timed_out, mut watched) = (false, Vec::new());
        if self.until.is_some() || self.timeout_ms.is_some_and(|milliseconds| milliseconds > 0) {
            let handoffs = match &named {
                Some(named) => named.clone(),
                None => service.read(|tx| open_handoffs(tx, &sender, &open))?,
            };
            let counts = |run: &RunId| named.is_some() || open.contains(run);
            (timed_out, watched) = self.wait(service, &mut rows, &sender, handoffs, counts).await?;
        }
        let (handoffs, next_cursor) = self.page(&mut rows, route, &sender, named).await?;
        for row in watched.iter().chain(&handoffs) {
            if !row.status.is_open() {
                open.remove(&row.run_id);
            } else if open.len() < MAX_CONSIDERED && !open.contains(&row.run_id) {
                open.insert(row.run_id.clone());
            }
        }
        service.presence.listed_open.insert(sender, Arc::new(open));
        if let (Caller::Thread(credential), 0) = (caller, self.text_offset) {
            extras::mark_given(service, credential, handoffs.iter().filter_map(HandoffRow::as_whole).collect()).await;
        }
        Ok(Handoffs { timed_out, next_cursor, handoffs, unreachable_environments: rows.unreachable })
    }

    /// The hand-offs that `runIds` names, newest first, or none if it names none.
    fn named(&self, tx: ReadTx, caller: &Caller, sender: &Address) -> Result<Option<Vec<Handoff>>> {
        let mut named = BTreeMap::new();
        for id in &self.run_ids {
            match id.parse().ok().map(|run| handoffs::find(tx, sender, &run)).transpose()?.flatten() {
                Some(handoff) => drop(named.insert(handoff.number, handoff)),
                // A source may remember runs that this side lost in a restore.
                None if matches!(caller, Caller::Remote { .. }) => {}
                None => {
                    let id = text::one_line(text::clip(id, 64));
                    let message = format!("You sent no run {id}. Leave runIds out to list those that you did.");
                    return Err(Refusal::new(Code::RunNotFound, message));
                }
            }
        }
        Ok((!self.run_ids.is_empty()).then(|| named.into_values().rev().collect()))
    }

    /// Waits on `handoffs`, leaving out those that are over at the start unless `counts` says otherwise. Gives whether
    /// it timed out, and how they stand.
    async fn wait(
        &self,
        service: &Arc<Service>,
        rows: &mut Rows<'_, impl Destinations>,
        sender: &Address,
        mut handoffs: Vec<Handoff>,
        counts: impl Fn(&RunId) -> bool,
    ) -> Result<(bool, Vec<HandoffRow>)> {
        let deadline = Instant::now() + timeout(self.timeout_ms.or(Some(0)));
        // A sync tells the sender's own thread of every change in another environment.
        let local = handoffs.iter().filter(|handoff| handoff.remote.is_none()).map(|handoff| &handoff.thread);
        let threads: BTreeSet<_> = local.chain([&sender.thread]).collect();
        let mut watches: Vec<_> = threads.into_iter().map(|thread| service.store.watch(thread)).collect();
        let (mut standing, mut blocked) = (rows.load(&handoffs, false, 0).await?, None);
        let is_withheld = |row: &HandoffRow| matches!(row.status, HandoffStatus::NotShown(_));
        (handoffs, standing) =
            handoffs.into_iter().zip(standing).filter(|(_, row)| !is_withheld(row) || counts(&row.run_id)).unzip();
        loop {
            let mut needs_caller = false;
            for row in standing.iter().filter(|row| row.status.is_open()) {
                let is_new = |pauses| service.presence.is_new_pause(sender, &row.run_id, Self::NAME, pauses);
                needs_caller |= row.approvals.is_some_and(is_new) || row.question.is_some();
            }
            let open = standing.iter().filter(|row| row.status.is_open()).count();
            let done = needs_caller || open == 0 || (self.until != Some(Until::All) && open < standing.len());
            if done || Instant::now() >= deadline {
                return Ok((!done, standing));
            }
            if blocked.is_none() {
                blocked = Some(service.block_on_thread(rows.caller)?);
            }
            let changed = select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed())));
            let expiry = service.read(|tx| next_expiry(tx, sender))?;
            service.sleep(async { drop(changed.await) }, deadline, expiry).await?;
            standing = rows.load(&handoffs, false, 0).await?;
        }
    }

    /// The rows after the cursor that fit the filters and the size of a result, and the next cursor.
    async fn page(
        &self,
        rows: &mut Rows<'_, impl Destinations>,
        route: &Route,
        sender: &Address,
        named: Option<Vec<Handoff>>,
    ) -> Result<(Vec<HandoffRow>, Option<u64>)> {
        let limit = self.limit.unwrap_or(MAX_LIMIT).min(MAX_LIMIT);
        let most = if self.statuses.is_empty() && route.environment.is_none() { limit } else { MAX_CONSIDERED };
        let mut candidates = match named {
            Some(named) => {
                Vec::from_iter(named.into_iter().filter(|it| self.cursor.is_none_or(|cursor| it.number < cursor)))
            }
            None => rows
                .service
                .read(|tx| handoffs::newest_first(tx, Some(sender), self.cursor).take(most + 1).collect())?,
        };
        let beyond = (candidates.len() > most).then(|| candidates[most - 1].number);
        candidates.truncate(most);
        if let Some(wanted) = &route.environment {
            candidates
                .retain(|it| *it.remote.as_ref().map_or(&rows.service.environment, |it| &it.environment) == *wanted);
        }

        let (mut page, mut next_cursor, mut room) = (Vec::new(), beyond, ROW_BYTES);
        'chunks: for chunk in candidates.chunks(MAX_LIMIT) {
            for (handoff, mut row) in chunk.iter().zip(rows.load(chunk, true, self.text_offset).await?) {
                if !self.statuses.is_empty() && !self.statuses.contains(&row.status) {
                    continue;
                }
                if handoff.result_given && self.run_ids.is_empty() {
                    row.shorten_result();
                }
                let size = row.size_without_texts();
                if page.len() == limit || (size > room && !page.is_empty()) {
                    next_cursor = Some(handoff.number + 1);
                    break 'chunks;
                }
                room = room.saturating_sub(size);
                page.push(row);
            }
        }
        self.cut_texts(&mut page, ROW_BYTES - room, &rows.unreachable);
        Ok((page, next_cursor))
    }

    /// Gives each result and question an equal share of the room that `used` bytes leave, the shortest first.
    fn cut_texts(&self, page: &mut [HandoffRow], used: usize, unreachable: &[Unreachable]) {
        let mut budget = Budget::after(used);
        budget.spend(&unreachable);
        let mut texts = Vec::new();
        for HandoffRow { result, cut, question, .. } in page {
            texts.extend(result.as_mut().map(|text| (text, cut.get_or_insert_default(), self.text_offset)));
            texts.extend(question.as_mut().map(|question| (&mut question.text, &mut question.cut, 0)));
        }
        texts.sort_by_key(|(text, ..)| text.len());
        let count = texts.len();
        for (done, (text, cut, offset)) in texts.into_iter().enumerate() {
            let (shown, here) = budget.share(count - done, |part| part.excerpt(text, 0, usize::MAX));
            // A destination may have cut it already.
            if here.text_truncated {
                *cut = Cut { next_text_offset: here.next_text_offset.map(|end| end + offset), ..here };
            }
            *text = shown;
        }
    }
}

/// The sender's hand-offs that have not ended, and those of `also`.
pub(super) fn open_handoffs(tx: ReadTx, sender: &Address, also: &HashSet<RunId>) -> Result<Vec<Handoff>> {
    let mut runs: BTreeSet<_> = runs::open_from(tx, sender)?.into_iter().map(|(_, run)| run.id).collect();
    if tx.context.is_local(sender) {
        runs.extend(remote_handoffs::open_from(tx, &sender.thread)?);
    }
    runs.extend(also.iter().cloned());
    runs.iter().take(MAX_CONSIDERED).filter_map(|run| handoffs::find(tx, sender, run).transpose()).collect()
}

/// When the first of a local sender's grants expires.
fn next_expiry(tx: ReadTx, sender: &Address) -> Result<Option<Timestamp>> {
    let mut expiries = Vec::new();
    for record in grants::live_grants(tx, &sender.thread)?.iter().filter(|_| tx.context.is_local(sender)) {
        expiries.extend(grants::verified(tx, record)?.scope().expires_at());
    }
    Ok(expiries.into_iter().min())
}

impl RemoteTool for HandoffList {
    const WIRE_NAME: &str = "handoffs";
    type Answer = Handoffs;
}

/// Its rows are marked as they are merged with the source's own record.
impl RemoteAnswer for Handoffs {
    fn mark(&mut self, _: &EnvironmentId, _: &EnvironmentId) -> Option<GrantId> {
        None
    }
}

/// The most runs that one call asks about.
const MAX_RUNS: usize = 100;

/// One `handoff_list` call's way to the environments in which its caller has runs.
struct Linked<'a, T> {
    links: &'a T,
    credential: &'a ThreadCredential,
    grant: Option<String>,
    text_offset: usize,
    /// The environments whose answer was counted for the audit log.
    counted: parking_lot::Mutex<Vec<EnvironmentId>>,
}

impl<T> Linked<'_, T> {
    fn call_to(&self, environment: &EnvironmentId) -> RemoteCall {
        let (credential, environment, grant) = (self.credential.clone(), environment.clone(), self.grant.clone());
        RemoteCall { credential, environment, grant, action: Action::Wait, target: None }
    }
}

impl<T: Transport> Destinations for Linked<'_, T> {
    async fn fetch_files(&self, environment: &EnvironmentId, offered: &mut ExtrasView) {
        let _ = extras::fetch(self.links, &self.call_to(environment), offered).await;
    }

    async fn rows(&self, environment: &EnvironmentId, runs: Vec<RunId>) -> Result<Vec<HandoffRow>> {
        let (remote, mut rows) = (self.call_to(environment), Vec::new());
        for chunk in runs.chunks(MAX_RUNS) {
            let mut list = HandoffList::of_runs(chunk, self.text_offset);
            // Every page has a row, so there are no more pages than runs.
            for _ in chunk {
                let (page, _) =
                    self.links.fetch(&remote, &list, Duration::ZERO).await.map_err(|failed| failed.refusal)?;
                rows.extend(page.handoffs);
                list.cursor = page.next_cursor;
                if list.cursor.is_none() {
                    break;
                }
            }
        }
        let mut counted = self.counted.lock();
        if !counted.contains(&remote.environment) {
            let service = self.links.service();
            remote.count_allowed(
                service,
                service.read(|tx| remote.prepare(tx))?.grants.first().map(|it| it.grant_id.clone()),
            );
            counted.push(remote.environment);
        }
        Ok(rows)
    }
}
