//! One standing request to each destination: it takes the news from here, and comes back with replies and news.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    task::JoinSet,
};

use super::{
    Links,
    client::{ANSWER_TIMEOUT, Client, Failure},
};
use crate::{
    kernel::{
        Code, ReadTx, Result,
        grants::linked,
        links::{inbound::HOLD, outbound, protocol::Synced},
        store::Change,
    },
    model::{Direction, EnvironmentId},
};

/// Between two syncs, which bounds how fast a destination can make this side write.
const REST: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// Until there may be news of a link: of this one, or with `None` of any.
async fn news(changes: &mut Receiver<Change>, of: Option<&EnvironmentId>) {
    loop {
        match changes.recv().await {
            Ok(Change::Link(environment)) if of.is_none_or(|of| *of == environment) => return,
            Err(RecvError::Lagged(_)) => return,
            Err(RecvError::Closed) => std::future::pending().await,
            Ok(_) => {}
        }
    }
}

enum Round {
    Done,
    /// The link is over, and the destination knows.
    Idle,
    Failed(String),
}

impl Links {
    /// Runs until the server stops.
    pub async fn keep_in_touch(self: Arc<Self>) {
        let (mut changes, mut tasks, mut kept) = (self.service.store.changes(), JoinSet::new(), HashMap::new());
        let watch = async {
            loop {
                for link in self.service.read(linked::all_outbound).unwrap_or_default() {
                    let environment = link.peer.environment;
                    kept.entry(environment.clone())
                        .or_insert_with(|| tasks.spawn(Arc::clone(&self).follow(environment)));
                }
                news(&mut changes, None).await;
            }
        };
        self.service.stopping.run_until_cancelled(watch).await;
        tasks.shutdown().await;
    }

    /// Gives the destination what it has not yet heard of an old link, such as `cancelQueued`. A new link wipes that.
    pub(super) async fn settle_old_link(&self, client: &Client, environment: &EnvironmentId) -> Result<()> {
        let next = |tx: ReadTx| match linked::outbound(tx, environment)? {
            Some(link) => outbound::next_sync(tx, &link, None),
            None => Ok(None),
        };
        while let Some(sync) = self.service.read(next)?.filter(|sync| sync.has_news()) {
            match client.post::<Synced>(&self.service, "sync", &sync, ANSWER_TIMEOUT).await {
                Ok(mut synced) => {
                    // No file is fetched over a link that is being replaced.
                    synced
                        .messages
                        .truncate(synced.messages.iter().take_while(|it| it.extras.files.is_empty()).count());
                    self.service.take_synced(self.server, environment.clone(), sync, synced).await?
                }
                Err(Failure::Rejected(_)) => break,
                Err(failure) => return Err(failure.for_user(&client.place)),
            };
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>, environment: EnvironmentId) {
        let (mut seen, mut retry) = (None, FIRST_RETRY);
        loop {
            let mut changes = self.service.store.changes();
            match self
                .round(&environment, &mut seen, &mut changes)
                .await
                .unwrap_or_else(|fault| Round::Failed(fault.message))
            {
                Round::Done => retry = FIRST_RETRY,
                Round::Idle => news(&mut changes, Some(&environment)).await,
                Round::Failed(cause) => {
                    tracing::debug!(%environment, "a sync failed");
                    self.service.note_contact(&environment, Direction::Outbound, Some(cause));
                    let _ = tokio::time::timeout(retry, news(&mut changes, Some(&environment))).await;
                    (seen, retry) = (None, LAST_RETRY.min(retry * 2));
                }
            }
            tokio::time::sleep(REST).await;
        }
    }

    async fn round(
        &self,
        environment: &EnvironmentId,
        seen: &mut Option<String>,
        changes: &mut Receiver<Change>,
    ) -> Result<Round> {
        let service = &self.service;
        let next = || {
            service.read(|tx| {
                let Some(link) = linked::outbound(tx, environment)? else { return Ok(None) };
                Ok(outbound::next_sync(tx, &link, seen.clone())?.map(|sync| (link, sync)))
            })
        };
        let Some((link, sync)) = next()? else { return Ok(Round::Idle) };
        let held = sync.seen.is_some() && !sync.has_news();
        // A held request, and the fetching of files, give way to news from this side.
        let overtaken = async |changes: &mut Receiver<Change>| {
            loop {
                news(changes, Some(environment)).await;
                if !next().is_ok_and(|now| now.is_some_and(|(now, next)| now.place == link.place && next == sync)) {
                    return;
                }
            }
        };
        let client = self.client(&link)?;
        let answer = tokio::select! {
            answer = client.post::<Synced>(service, "sync", &sync, if held { HOLD + ANSWER_TIMEOUT } else { ANSWER_TIMEOUT * 4 }) => answer,
            () = overtaken(changes), if held => return Ok(Round::Done),
        };
        match answer {
            Ok(mut synced) => {
                let _copies = tokio::select! {
                    biased;
                    copies = self.fetch_synced(&link, &mut synced) => copies?,
                    () = overtaken(changes) => return Ok(Round::Done),
                };
                let version = synced.version.chars().take(64).collect();
                if !service.take_synced(self.server, environment.clone(), sync, synced).await? {
                    return Ok(Round::Failed(
                        "replies are waiting there, since too many are queued here; work through them or cancel some"
                            .into(),
                    ));
                }
                *seen = Some(version);
                service.note_contact(environment, Direction::Outbound, None);
                Ok(Round::Done)
            }
            Err(Failure::Rejected(refusal)) if refusal.code == Code::GrantRevoked => {
                service.link_was_replaced(self.server, environment.clone(), sync).await.map(|()| Round::Done)
            }
            Err(failure) => Ok(Round::Failed(failure.cause().into())),
        }
    }
}
