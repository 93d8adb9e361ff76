//! Tokens that a caller presents in place of a grant's id: a linked environment's, or a copy attenuated offline.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    grant::{Denial, Refused, VerifiedGrant},
    kernel::{
        ReadTx, Result, WriteTx,
        context::counters::Usage,
        grants,
        store::{
            self, Table,
            tables::{GRANTS, GrantRecord, Holder},
        },
    },
    model::{EnvironmentId, GrantId},
};

/// By a link's grant, and the id of a source's grant under which a message came.
pub(in crate::kernel) static ORIGINS: Table<(GrantId, GrantId), Origin> = Table::new("link_origins");

/// The last that the source said of one of its grants.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub token: String,
    pub revoked: bool,
}

/// One of the source's grants: its id there, and the link's token attenuated to it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Presented {
    pub grant_id: GrantId,
    pub token: String,
}

impl std::fmt::Debug for Presented {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Presented").field("grant_id", &self.grant_id).finish_non_exhaustive()
    }
}

/// What one call across a link has used of each grant that it presented, by the grant's id at the source.
pub(crate) type Uses = BTreeMap<GrantId, Usage>;
/// Where the access check gathers that during the call.
pub(crate) type UseReport = Arc<Mutex<Uses>>;

/// A presented token counts only if it holds the stored token's last block, so older and wider copies are dead.
pub(super) fn current_copy(
    tx: ReadTx,
    record: &GrantRecord,
    presented: VerifiedGrant,
) -> Result<VerifiedGrant, Refused> {
    let stored = grants::usable(tx, record)?;
    if presented.descends_from(&stored) {
        return Ok(presented.capped(stored.cap().cloned().unwrap_or_default()));
    }
    let denial = stored.check_live(&tx, tx.now).err().unwrap_or(Denial::Superseded);
    Err(Refused::under(record.id.clone(), denial))
}

/// A token that `source` presents, if it is made from the current token of a grant that `source` holds.
pub(crate) fn verify(tx: ReadTx, source: &EnvironmentId, presented: &Presented) -> Result<VerifiedGrant, Refused> {
    let token = tx.context.keys.verifier().verify_text(&presented.token).map_err(Denial::from)?;
    let record = tx.db.get(&GRANTS, token.id())?.filter(|record| record.holder == Holder::Environment(source.clone()));
    let record = record.ok_or(Denial::UnknownGrant)?;
    if is_revoked(tx, &record.id, &presented.grant_id)? {
        return Err(Refused::under(record.id, Denial::Revoked));
    }
    current_copy(tx, &record, token)
}

/// Keeps the token under which a message came, to decide what may go back.
pub(in crate::kernel) fn remember(tx: &mut WriteTx, link: &GrantId, presented: &Presented) -> Result<()> {
    let origin = Origin { token: presented.token.clone(), revoked: false };
    Ok(tx.db.put(&ORIGINS, &(link.clone(), presented.grant_id.clone()), &origin)?)
}

/// The token that decides what may go back under a source's grant. After the link's token has changed, that is the
/// link's own until the source sends its new one; the source checks again either way.
pub(crate) fn for_replies(tx: ReadTx, link: &GrantRecord, grant_id: &GrantId) -> Result<Presented, Refused> {
    let origin = tx.db.need(&ORIGINS, &(link.id.clone(), grant_id.clone()))?;
    let known = Presented { grant_id: grant_id.clone(), token: origin.token };
    match &link.holder {
        Holder::Environment(source) if verify(tx, source, &known).is_err_and(|it| it.denial == Denial::Superseded) => {
            Ok(Presented { token: link.token.clone(), ..known })
        }
        _ => Ok(known),
    }
}

/// Whether the source of the link `link` has said that its grant `origin` is revoked.
pub(crate) fn is_revoked(tx: ReadTx, link: &GrantId, origin: &GrantId) -> Result<bool, store::Error> {
    Ok(tx.db.get(&ORIGINS, &(link.clone(), origin.clone()))?.is_some_and(|origin| origin.revoked))
}
