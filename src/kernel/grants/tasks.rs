//! How many tasks each grant has been used for, and what they cost. A count changes only in the transaction that stores
//! the task, and the token's own check compares it with the budget.

use serde::{Deserialize, Serialize};

use super::stored;
use crate::{
    grant::{Denial, Refused},
    kernel::{
        ReadTx, Result, WriteTx,
        store::{
            self, Change, Table,
            tables::{GRANTS, GrantRecord},
        },
    },
    model::{GrantId, GrantState, Timestamp, Usage},
};

static USED: Table<GrantId, u64> = Table::new("grant_tasks");
/// The grants whose budget is used up. One that ends leaves with its index.
static EXHAUSTED: Table<GrantId, Exhausted> = Table::new("grants_exhausted");
/// What the agents of each grant's tasks have reported.
static COSTS: Table<GrantId, Usage> = Table::new("grant_costs");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exhausted {
    pub grant: GrantId,
    pub max_tasks: u64,
    pub since: Timestamp,
}

pub(crate) fn used(tx: ReadTx, grant: &GrantId) -> Result<u64, store::Error> {
    Ok(tx.db.get(&USED, grant)?.unwrap_or(0))
}

/// The budget that the user here has given the grant, if they have.
pub(crate) fn budget(tx: ReadTx, grant: &GrantId) -> Result<Option<u64>, Refused> {
    let record = tx.db.need(&GRANTS, grant)?;
    Ok(stored::own_budget(&record, &stored::verified(tx, &record)?))
}

/// The budget, if it is used up.
pub(in crate::kernel) fn used_up(tx: ReadTx, grant: &GrantId) -> Result<Option<u64>, Refused> {
    let used = used(tx, grant)?;
    Ok(budget(tx, grant)?.filter(|&most| used >= most))
}

/// Refuses a task that counts against the grant, where its token is not put to the authorizer here.
pub(crate) fn check_room(tx: ReadTx, grant: &GrantId) -> Result<(), Refused> {
    used_up(tx, grant)?.map_or(Ok(()), |most| Err(Refused::under(grant.clone(), Denial::Exhausted(most))))
}

pub(in crate::kernel) fn count(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    set(tx, grant, used(tx.read(), grant)? + 1)
}

/// Undoes `count`, for a task that another environment certainly did not take under this grant.
pub(in crate::kernel) fn refund(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    set(tx, grant, used(tx.read(), grant)?.saturating_sub(1))
}

/// Starts the grant `new` with all that `old`, which it renews, has used.
pub(in crate::kernel) fn carry_over(tx: &mut WriteTx, old: &GrantId, new: &GrantId) -> Result<()> {
    if let Some(cost) = cost(tx.read(), old)? {
        tx.db.put(&COSTS, new, &cost)?;
    }
    set(tx, new, used(tx.read(), old)?)
}

fn set(tx: &mut WriteTx, grant: &GrantId, count: u64) -> Result<()> {
    tx.db.put(&USED, grant, &count)?;
    update_exhausted(tx, grant)
}

/// Call it whenever the grant's count or its token has changed.
pub(super) fn update_exhausted(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    match (used_up(tx.read(), grant)?, tx.db.has(&EXHAUSTED, grant)?) {
        (Some(max_tasks), _) => {
            tx.db.put(&EXHAUSTED, grant, &Exhausted { grant: grant.clone(), max_tasks, since: tx.now })?;
        }
        (None, true) => forget_exhausted(tx, grant)?,
        (None, false) => return Ok(()),
    }
    tx.db.announce(Change::Projects);
    Ok(())
}

pub(super) fn forget_exhausted(tx: &mut WriteTx, grant: &GrantId) -> Result<()> {
    tx.db.remove(&EXHAUSTED, grant)?;
    Ok(())
}

/// The live grants whose budget is used up.
pub(crate) fn exhausted(tx: ReadTx) -> Result<Vec<(GrantRecord, Exhausted)>> {
    let mut live = Vec::new();
    for row in tx.db.all(&EXHAUSTED) {
        let row = row?;
        let record = tx.db.need(&GRANTS, &row.grant)?;
        if stored::state(tx, &record)? == GrantState::Active {
            live.push((record, row));
        }
    }
    Ok(live)
}

pub(crate) fn cost(tx: ReadTx, grant: &GrantId) -> Result<Option<Usage>> {
    Ok(tx.db.get(&COSTS, grant)?)
}

/// Adds to the grant or, if it was renewed, to its newest successor.
pub(in crate::kernel) fn add_cost(tx: &mut WriteTx, grant: &GrantId, more: &Usage) -> Result<()> {
    let grant = stored::newest_renewal(tx.read(), tx.db.need(&GRANTS, grant)?)?.id;
    let sum = cost(tx.read(), &grant)?.unwrap_or_default().plus(more);
    Ok(tx.db.put(&COSTS, &grant, &sum)?)
}
