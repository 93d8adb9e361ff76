//! The stored ends of a link, and the token from which the source makes its threads' grants.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

use super::expiry;
use crate::{
    grant::{Cap, InvalidToken, PublicKey, Scope, Token, VerifiedGrant},
    kernel::{
        Code, ReadTx, Refusal, Result,
        context::{
            Context,
            keyring::{self, RootKeys},
        },
        store::{Table, tables::Holder},
    },
    model::{
        Endpoint, EnvironmentId, GrantId, GrantState, Modes, ProjectId, RemoteProject, Revoked, Terms, ThreadId,
        Timestamp,
    },
};

/// There is at most one link each way between two environments. A new one takes the place of one that has ended.
pub(in crate::kernel) static INBOUND: Table<EnvironmentId, Inbound> = Table::new("links_inbound");
pub(in crate::kernel) static OUTBOUND: Table<EnvironmentId, Outbound> = Table::new("links_outbound");

/// The other end of a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Peer {
    /// The link's id, which is this side's own.
    pub id: String,
    pub name: String,
    pub environment: EnvironmentId,
    /// Its identity key.
    pub key: PublicKey,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Inbound {
    pub peer: Peer,
    pub grant: GrantId,
    /// The number of the last message put in the outbox.
    #[serde(rename = "lastParcel")]
    pub last_number: u64,
    /// Whether the user, on revoking it, had what was queued cancelled.
    pub cancel_queued: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outbound {
    pub peer: Peer,
    pub place: Endpoint,
    pub token: String,
    /// None is ever dropped, since old grants are still shown.
    pub root_keys: RootKeys,
    /// Keys whose ids the destination used again after it was restored from a backup.
    #[serde(default)]
    pub replaced_root_keys: Vec<(u32, String)>,
    pub projects: Vec<RemoteProject>,
    /// The number of the last message collected.
    pub collected: u64,
    #[serde(default)]
    pub backlogs: Vec<Backlog>,
    pub ended: Option<GrantState>,
    #[serde(default)]
    pub revoked: Option<Revoked>,
    /// Whether the destination was paused at the last contact.
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub limits: LinkLimits,
    /// The destination's revision of the protocol, at the last contact.
    #[serde(default)]
    pub revision: u32,
    /// Set, to `cancelQueued`, from when the user here revokes the link until the destination has been told.
    #[serde(rename = "untold")]
    pub unsent_revoke: Option<bool>,
}

/// What the destination's `[limits]` take from a link. The destination enforces them; the source knows them so that it
/// shows and refuses the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LinkLimits {
    pub barred: BTreeSet<ProjectId>,
    pub ceiling: Option<Modes>,
    pub ends_at: Option<Timestamp>,
}

impl From<&Cap> for LinkLimits {
    fn from(cap: &Cap) -> Self {
        Self { barred: cap.barred.clone(), ceiling: Some(cap.ceiling), ends_at: cap.ends_at }
    }
}

impl LinkLimits {
    /// Without the projects that `scope` does not have.
    pub fn within(&self, scope: &Scope) -> Self {
        let barred = scope.projects().into_iter().filter(|project| self.barred.contains(project)).collect();
        Self { barred, ceiling: self.ceiling, ends_at: self.ends_at }
    }

    /// `cap`, with what these take from a token of `scope` too.
    pub(super) fn added_to(&self, mut cap: Cap, scope: &Scope) -> Cap {
        let cuts_short = |end: &Timestamp| scope.expires_at().is_none_or(|own| *end < own);
        let end = Scope::default().with_expiry(self.ends_at).expires_at().filter(cuts_short);
        cap.barred.extend(self.within(scope).barred);
        cap.ceiling = cap.ceiling.meet(self.ceiling.unwrap_or(Modes::BROADEST));
        cap.ends_at = cap.ends_at.into_iter().chain(end).min();
        cap
    }
}

impl Endpoint {
    /// `host:port` or an `https` URL, which may have a path.
    pub fn new(address: &str, behind_proxy: bool) -> Result<Self> {
        let address = address.trim();
        let full = if address.contains("://") { address.into() } else { format!("https://{address}") };
        let url = url::Url::parse(&full).ok().filter(|url| {
            url.scheme() == "https"
                && url.authority().len() <= 300
                && url.path().len() <= 300
                && !url.authority().contains('@')
                && url.query().is_none()
                && url.fragment().is_none()
        });
        let refuse = || Refusal::invalid("a link's address is HOST:PORT or https://HOST[:PORT][/PREFIX]");
        Ok(Self { address: url.ok_or_else(refuse)?.as_str().trim_end_matches('/').into(), behind_proxy })
    }
}

/// Messages from one remote thread to one thread here that stay at the destination, since the queue had no room.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Backlog {
    pub from: ThreadId,
    pub to: ThreadId,
    /// The grant of the message that found no room.
    pub grant: GrantId,
    /// Takes the place of the link's `collected` for these two threads.
    pub collected: u64,
}

impl Outbound {
    /// Verifies a token that the destination minted.
    pub fn verify(&self, context: &Context, token: &str) -> Result<VerifiedGrant, InvalidToken> {
        context.keys.verifier_for(&self.peer.environment, &self.root_keys).verify_text(token).or_else(|invalid| {
            let verify = |(id, key): &(u32, String)| keyring::foreign_verifier([(id, key)]).verify_text(token).ok();
            self.replaced_root_keys.iter().find_map(verify).ok_or(invalid)
        })
    }

    /// The link's own token, within the destination's limits.
    pub fn grant(&self, context: &Context) -> Result<VerifiedGrant> {
        let grant = self.verify(context, &self.token).map_err(not_a_link)?;
        let cap = self.limits.added_to(Cap::default(), grant.token_scope());
        Ok(grant.capped(cap))
    }

    pub fn state(&self, tx: ReadTx) -> Result<GrantState> {
        if let Some(ended) = self.ended {
            return Ok(ended);
        }
        let grant = self.grant(tx.context)?;
        let expired = grant.scope().expires_at().is_some_and(|end| expiry::has_passed(tx, grant.id(), end));
        Ok(if expired { GrantState::Expired } else { GrantState::Active })
    }
}

pub(crate) fn not_a_link(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::GrantInvalid, format!("the other environment's answer is not a link: {cause}"))
}

pub(crate) fn inbound(tx: ReadTx, environment: &EnvironmentId) -> Result<Option<Inbound>> {
    Ok(tx.db.get(&INBOUND, environment)?)
}

pub(crate) fn outbound(tx: ReadTx, environment: &EnvironmentId) -> Result<Option<Outbound>> {
    Ok(tx.db.get(&OUTBOUND, environment)?)
}

pub(crate) fn all_outbound(tx: ReadTx) -> Result<Vec<Outbound>> {
    Ok(tx.db.all(&OUTBOUND).into_vec()?)
}

/// The user's name for a linked environment, else its id.
pub(crate) fn name_of(tx: ReadTx, environment: &EnvironmentId) -> Result<String> {
    let peer = outbound(tx, environment)?.map(|link| link.peer).or(inbound(tx, environment)?.map(|link| link.peer));
    Ok(peer.map_or_else(|| environment.to_string(), |peer| peer.name))
}

fn live(tx: ReadTx, environment: &EnvironmentId) -> Result<Outbound> {
    match outbound(tx, environment)? {
        Some(link) if link.state(tx)? == GrantState::Active => Ok(link),
        Some(link) => {
            Err(Refusal::conflict(format!("the link {} has ended; add it again with a new invite", link.peer.name)))
        }
        None => Err(Refusal::invalid(format!("there is no link to {environment}; `hallpass link list` shows them"))),
    }
}

/// Who holds a new grant from `thread` to `environment`, and the most that the link lets it have.
pub(crate) fn offer(tx: ReadTx, thread: ThreadId, environment: &EnvironmentId) -> Result<(Holder, Terms)> {
    let grant = live(tx, environment)?.grant(tx.context)?;
    let holder = Holder::Remote { thread, environment: environment.clone(), first_block: grant.blocks().len() };
    Ok((holder, offered_terms(&grant)))
}

/// The link's budget bounds no grant's own, since each side counts its own.
fn offered_terms(link: &VerifiedGrant) -> Terms {
    Terms { max_tasks: None, ..Terms::of(link.scope()) }
}

/// Refuses terms that the link does not cover. The expiry is cut to the link's, and written into the grant's own block,
/// so that a destination which lengthens the link cannot lengthen what the user here agreed to.
pub(crate) fn within(tx: ReadTx, environment: &EnvironmentId, mut terms: Terms) -> Result<Terms> {
    let link = live(tx, environment)?;
    let most = offered_terms(&link.grant(tx.context)?);
    terms.expires_at = terms.expires_at.into_iter().chain(most.expires_at).min();
    match terms.excess_over(&most) {
        None => Ok(terms),
        Some(excess) => Err(Refusal::invalid(format!(
            "the link {} does not allow {excess}; only its other end can widen it",
            link.peer.name
        ))),
    }
}

/// The link's token, attenuated offline to one thread.
pub(crate) fn attenuate(tx: ReadTx, environment: &EnvironmentId, own: &Scope) -> Result<Result<Token, InvalidToken>> {
    Ok(live(tx, environment)?.token.parse::<Token>().and_then(|token| token.attenuate(own)))
}
